import numpy as np
import pytest

import unfoldr
from tests.bands import SIDE, centre, error, magnitude, slices, summed
from tests.simulated import centred_ifft
from unfoldr.core.fourier import fft, ifft
from unfoldr.errors import UnfoldrError
from unfoldr.mri import slice_grappa


def separated(scan, truth, bands, **options):
    return unfoldr.reconstruct(scan, multiband=bands, reference=centre(truth), **options)


@pytest.mark.parametrize(
    ("bands", "shift", "options"),
    [
        (2, 1, {}),
        (2, -3, {"rate": 2, "constants": [1, -2]}),
        (2, 4, {"rate": 2, "counts_skipped": True}),
        (4, 3, {"still": 1.5}),
    ],
)
def test_the_shift_is_found_and_each_slice_lies_in_its_place(bands, shift, options):
    scan = summed(slices(), bands, shift, **options)
    assert error(separated(scan, slices(), bands, method="grappa"), slices()) < 0.06


@pytest.mark.parametrize("method", ["auto", "sense", "l1-wavelet"])
def test_the_methods_separate_bands_whose_reference_has_another_contrast(method):
    truth = slices()[:2]
    images = centred_ifft(truth)
    shading = (1.5 - magnitude(truth) / magnitude(truth).max()) * np.exp(0.05j * np.arange(SIDE))
    other = fft(30 * images * shading[:, None])
    assert error(separated(summed(truth, 2, 2, 2), other, 2, method=method), truth) < 0.07


def test_the_command_gives_each_band_its_own_kspace_maps_and_uncertainty(run, tmp_path):
    truth, files = slices()[:2], [tmp_path / f"{name}.npy" for name in "srikum"]
    scan, reference, image, kspace, uncertainty, maps = files
    np.save(scan, summed(truth, 2, 3, constants=[0.5, 2]))
    np.save(reference, centre(truth))
    outputs = "--kspace", kspace, "--uncertainty", uncertainty, "--save-maps", maps, "--complex"
    run("recon", scan, "--multiband", 2, "--reference", reference, "-o", image, *outputs)
    assert np.linalg.norm(np.load(kspace) - truth) < 0.04 * np.linalg.norm(truth)
    assert error(abs(np.load(image)), truth) < 0.04
    held = (np.load(maps)[:, 0].conj() * centred_ifft(truth)).sum(1)
    assert error(abs(held), truth) < 0.05
    left = np.sqrt(np.mean((abs(np.load(image)) - magnitude(truth)) ** 2))
    assert left / 3 < np.sqrt(np.mean(np.load(uncertainty) ** 2)) < 3 * left
    described = run("info", scan, "--multiband", 2).out
    assert "2 slices at a time" in described
    assert "10 coils, 2 slices" in described


def test_auto_recovers_partial_fourier():
    truth = slices()[:2]
    scan = summed(truth, 2, 2) * (np.arange(SIDE) >= 14)[:, None]
    auto, linear = (error(separated(scan, truth, 2, method=m), truth) for m in ("auto", "grappa"))
    assert auto < 0.85 * linear


def test_a_series_is_calibrated_once_and_keeps_a_faint_activation(monkeypatch):
    truth, spot = slices()[:2], np.zeros((2, SIDE, SIDE), bool)
    spot[0, 16:20, 18:22] = True
    active = fft(centred_ifft(truth) * (1 + 0.02 * spot[:, None]))
    fits, fit = [], slice_grappa.SliceGrappa
    monkeypatch.setattr(slice_grappa, "SliceGrappa", lambda plane: fits.append(1) or fit(plane))
    scan = summed(np.stack([truth, active] * 2), 2, 2, 2)
    frames = separated(scan, truth, 2, axes="time,slice,coil,ky,kx")
    change, size = frames[3] - frames[0], 0.02 * magnitude(truth)[spot].mean()
    assert len(fits) == 1
    assert 0.9 < change[spot].mean() / size < 1.05
    assert max(abs(change[1][np.roll(spot[0], by, 0)].mean()) for by in (10, 30)) < 0.05 * size
    assert error(frames[0], truth) < 0.05


def test_diffusion_volumes_keep_their_own_contrast_and_phase():
    truth, ramp = slices()[:2], np.linspace(-1, 1, SIDE)
    weighted = fft(centred_ifft(truth) * (0.5 + 0.3 * ramp) * np.exp(3j * ramp[:, None] ** 2))
    series = np.stack([truth, weighted])
    frames = separated(summed(series, 2, 2), truth, 2, axes="time,slice,coil,ky,kx")
    assert error(frames, series) < 0.05


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"reference": None}, "single-band reference of a slice is missing"),
        ({"reference": centre(slices())[:3]}, "slice 3, and the scan"),
        ({"reference": centre(slices())[[1, 0, 3, 2]]}, "does not fit the scan"),
        ({"reference": centre(slices(), 4)}, "fully sampled centre of 4"),
        ({"method": "raki"}, "raki cannot separate the bands"),
    ],
)
def test_what_cannot_be_separated_is_refused(options, cause):
    options = {"reference": centre(slices()), **options}
    with pytest.raises(UnfoldrError, match=cause):
        unfoldr.reconstruct(summed(slices(), 2, 2), multiband=2, **options)


def test_the_real_radial_scan_gives_its_two_slices(data):
    options = {"trajectory": "radial360", "matrix": 192, "method": "zero-filled"}
    both = unfoldr.reconstruct(data / "multiband/radial_two_bands.cfl", multiband=2, **options)
    for at, name in enumerate(["multiband/radial_top_band", "trajectories/radial_delays_16ch"]):
        alone = unfoldr.reconstruct(data / f"{name}.cfl", **options).pixels.ravel()
        same, other = (np.corrcoef(both.pixels[n].ravel(), alone)[0, 1] for n in (at, 1 - at))
        assert same > 0.99 > other


def test_each_band_of_an_epi_scan_loses_its_own_ghost():
    truth, x = slices()[:2], np.linspace(-1, 1, SIDE)
    phases = np.stack([0.3 + 0.5 * x, 0.6 + 0.9 * x])[:, None, None]
    ghosted = np.where(np.arange(SIDE)[:, None] % 2, fft(ifft(truth) * np.exp(1j * phases)), truth)
    made = separated(summed(ghosted, 2, 3), truth, 2, epi=True, method="grappa")
    assert error(made, truth) < 0.015
