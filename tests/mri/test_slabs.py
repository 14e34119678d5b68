"""`Sampler.around` gives slab by slab what the transform and its adjoint give at once."""

import numpy as np
import pytest
import torch

from unfoldr.mri.encoding import Fourier, Stacked
from unfoldr.mri.multiband import Overlap

RNG = np.random.default_rng(0)
COLUMNS, POINTS = np.broadcast_to(RNG.random(6) < 0.5, (7, 6)).copy(), RNG.random((7, 6)) < 0.5
PHASES = torch.from_numpy(np.exp(6j * RNG.random((5, POINTS.sum()))).astype(np.complex64))
SAMPLERS = {
    "rows": (Fourier(COLUMNS, hybrid=True), (7, 6)),
    "planes of lines": (Fourier(COLUMNS, hybrid=True), (5, 7, 6)),
    "planes of points": (Fourier(POINTS), (5, 7, 6)),
    "masks that differ": (Stacked([Fourier(POINTS), Fourier(COLUMNS, hybrid=True)]), (2, 7, 6)),
    "bands": (Overlap(Fourier(POINTS), PHASES), (5, 7, 6)),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_each_slab_is_changed_in_its_own_place(monkeypatch, name):
    monkeypatch.setattr("unfoldr.mri.encoding._SLAB", 40)
    (sampler, space), seen = SAMPLERS[name], []
    gains, images = torch.randn(space), torch.randn(3, *space, dtype=torch.complex64)

    def change(slab, at):
        seen.append(at)
        return slab * gains[at.start : at.stop]

    samples = sampler.forward(images)
    wanted = sampler.forward(sampler.adjoint(samples) * gains)
    torch.testing.assert_close(sampler.around(change, samples), wanted)
    assert len(seen) > 1
