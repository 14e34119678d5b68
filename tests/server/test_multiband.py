import numpy as np

from tests.bands import COUNTERS, error, mrd_file, slices
from tests.server.scans import pixels, served
from unfoldr.mri import slice_grappa


def test_each_band_of_each_frame_comes_back_with_its_own_counter_and_position(
    address, tmp_path, monkeypatch
):
    fits, fit = [], slice_grappa.SliceGrappa
    monkeypatch.setattr(slice_grappa, "SliceGrappa", lambda plane: fits.append(1) or fit(plane))
    frames = np.stack([slices() * gain for gain in (1, 1.02, 0.97 * np.exp(0.1j))])
    images = served(address, mrd_file(tmp_path / "a.h5", frames))
    assert len(fits) <= 4  # One for each slice, however many frames follow.
    images.sort(key=lambda image: (image.repetition, image.position[2]))
    assert [(image.slice, image.position[2]) for image in images] == [
        (counter, 5 * at) for at, counter in enumerate(COUNTERS)
    ] * 3
    made = pixels(images).reshape(3, 4, *frames.shape[-2:])
    assert error(made, frames) < 0.06
    np.testing.assert_allclose(made[2].sum((1, 2)) / made[1].sum((1, 2)), 0.97 / 1.02, rtol=5e-3)
