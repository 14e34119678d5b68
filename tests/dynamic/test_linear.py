"""An interleaved series that hardly changes is solved linearly in its change."""

import numpy as np
import pytest
import torch

from tests.simulated import activated, beating, picture_of
from unfoldr import reconstruct
from unfoldr.core.metrics import psnr


def skipping(samples, rate, shift=1):
    line, frame = np.arange(samples.shape[-2]), np.arange(len(samples))[:, None]
    mask = ((line - shift * frame) % rate == 0) | (abs(line + 0.5 - len(line) // 2) < 2)
    return samples * mask.reshape(len(samples), *[1] * (samples.ndim - 3), -1, 1)


def model_of(samples, path, axes="time,coil,ky,kx"):
    np.save(path, samples)
    return reconstruct(path, axes=axes).provenance["model"].split()[0]


@pytest.mark.parametrize(("rate", "coils", "axis"), [(4, 4, "time"), (6, 8, "repetition")])
def test_a_small_activation_keeps_its_size_at_high_rates(rate, coils, axis):
    (on, kept), (off, _) = (activated(size, coils, 36) for size in (0.02, 0))
    films = [reconstruct(skipping(each, rate), axes=f"{axis},coil,ky,kx") for each in (on, off)]
    assert 0.9 < kept(*films) < 1.05


def test_a_drift_in_phase_and_gain_is_no_motion():
    still, _ = activated(0, frames=12)
    drifting = still * np.exp((0.04j - 0.01) * np.arange(12))[:, None, None, None]
    found, steady = (
        psnr(
            picture_of(each),
            torch.from_numpy(reconstruct(skipping(each, 4), axes="time,coil,ky,kx")),
        )
        for each in (drifting, still)
    )
    assert found > steady - 2


def test_outputs_name_the_model_that_ran_and_every_slice_has_its_say(tmp_path):
    path, (still, _) = tmp_path / "a.npy", activated(0, 6, frames=8)
    assert model_of(skipping(still, 4), path) == "none"
    assert model_of(skipping(still, 4, shift=2), path) == "auto"  # It fills the average.
    slices = np.stack([beating(8, 6, (32, 32)).numpy(), 0 * still, still], 1)
    assert model_of(skipping(slices, 4), path, "time,slice,coil,ky,kx") == "cine"
