"""`serve` and `eval` combine the coils as `recon` does, where the header tells of a fit."""

from contextlib import ExitStack

import numpy as np
import pytest

from tests.server.scans import SIDE, kspace, pixels, series_file, served
from unfoldr import reconstruct
from unfoldr.options.groups import Reading
from unfoldr.pipeline.bench.running import plain_image
from unfoldr.pipeline.stages.open import opened

SETTINGS = {
    "inversions": "<TI>50</TI><TI>400</TI>",
    "b-values": "".join(f"<diffusion><bvalue>{b}</bvalue></diffusion>" for b in (0, 1000)),
}


@pytest.mark.parametrize("counter", ["repetition", "set"])
@pytest.mark.parametrize("name", SETTINGS)
def test_none_has_a_noise_floor(address, tmp_path, name, counter):
    signal = kspace()
    noise = np.random.default_rng(0).normal(size=(2, *signal.shape, 2)) @ [1, 1j]
    frames = np.multiply.outer([1, 0], signal) + 0.05 * signal.std() * noise
    extra = f"<sequenceParameters>{SETTINGS[name]}</sequenceParameters>"
    header = {"extra": extra, "counts": {counter: 2}}
    file = series_file(tmp_path / "scan.h5", frames, lambda _: range(SIDE), counter, **header)
    image, floor = reconstruct(file).pixels, reconstruct(file, combine="rss").pixels[1].mean()
    assert image[1].mean() < 0.7 * floor
    assert abs(pixels(served(address, file))[1] - image[1]).mean() < 0.03 * floor
    with ExitStack() as resources:
        assert np.allclose(plain_image(opened(file, Reading(), resources)).pixels, image)
