"""Maps and reference scans must explain the samples."""

from functools import cache

import numpy as np
import pytest
import torch

from benchmarks.raw_files import lines_of, write_mrd
from benchmarks.reference_scans import other_contrast
from tests.shots import scanned
from tests.simulated import sampled
from unfoldr import UnfoldrError, reconstruct
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.noncartesian.retrospective import designed
from unfoldr.mri.simulation.coils import coil_maps
from unfoldr.mri.simulation.phantom import head_phantom

SHAPE = 48, 48


def noise(*shape, seed=0):
    return torch.randn(*shape, dtype=torch.cfloat, generator=torch.manual_seed(seed))


@cache
def slices(coils=8):
    """K-space of an empty slice and of two heads under one array, and its true sensitivities."""
    rng = np.random.default_rng(2)
    maps = coil_maps(coils, SHAPE, (0.8, 0.8), rng)
    heads = [torch.zeros(SHAPE), *(resize(head_phantom(size, rng), SHAPE) for size in (30, 48))]
    return fft(maps * torch.stack(heads)[:, None]) + 0.004 * noise(3, *maps.shape), maps


def check(full, accel=3, acs=0, **given):
    mask = sampled(full.flatten(0, -3), accel=accel, acs=acs).mask
    reconstruct(full * mask, method=lambda kspace: ifft(kspace.samples), **given)


def centre(samples):
    return resize(samples, (20, 48))


@pytest.mark.parametrize(("coils", "accel", "acs"), [(4, 2, 0), (8, 3, 0), (8, 3, 12), (32, 4, 0)])
def test_only_sensitivities_in_the_scans_orientation_pass(coils, accel, acs):
    (*_, full), maps = slices(coils)
    other = 1e4 * (other_contrast(full) + 0.02 * noise(*full.shape, seed=1))
    check(full, accel, acs, maps=maps)
    check(full, accel, acs, reference=resize(other, (14, 14)))
    for given in ({"maps": maps.flip(1)}, {"reference": centre(full).flip(1)}):
        with pytest.raises(UnfoldrError, match="better mirrored along y"):
            check(full, accel, acs, **given)
    with pytest.raises(UnfoldrError, match="do not fit"):
        check(full, accel, acs, reference=ifft(full))


def test_a_reference_of_a_far_harder_contrast_passes(data):
    full = torch.from_numpy(np.load(data / "scans" / "heart10.npy"))
    harder = fft(ifft(full) * ifft(full).norm(dim=0))
    check(full, reference=resize(harder, (24, 24)))


def test_all_slices_are_judged():
    full, maps = slices()
    check(full, reference=centre(full))
    with pytest.raises(UnfoldrError, match="better in reverse order along slice"):
        check(full[[1, 1, 2]], reference=centre(full[[2, 1, 1]]))
    with pytest.raises(UnfoldrError, match="miss up to"):
        check(full[[1, 2, 1]], maps=torch.stack([maps.roll(3, 0), maps, maps]))


def test_noise_a_spike_and_a_dead_channel_are_no_fault_of_the_reference():
    full = slices()[0][2]
    spiked, dead = full.clone(), full.clone()
    spiked[:, 9, 40], dead[3] = full.abs().max(), 0
    for samples in (noise(*full.shape), full + 0.2 * noise(*full.shape), spiked, dead):
        check(samples, reference=centre(full))


def test_maps_are_judged_on_a_trajectory():
    (*_, full), maps = slices()
    trajectory = designed(MaskSpec("golden", 3), SHAPE)
    samples = scanned(full, trajectory).samples
    options = {"trajectory": trajectory, "matrix": 48, "method": "zero-filled", "complex": True}
    reconstruct(samples, maps=maps, **options)
    with pytest.raises(UnfoldrError, match="do not fit"):
        reconstruct(samples, maps=maps.flip(1), **options)


def test_a_reference_may_have_another_resolution_but_no_other_field_of_view(tmp_path):
    full = slices()[0][2].numpy()
    scan = write_mrd(tmp_path / "scan.h5", lines_of(full, range(0, 48, 2)), (48, 48, 1))

    def reference(*fov):
        lines = lines_of(full[:, 12:36, 8:40])
        return write_mrd(tmp_path / f"{fov[1]}.h5", lines, (32, 24, 1), fov=fov)

    reconstruct(scan, method="grappa", reference=reference(96, 96, 5))
    with pytest.raises(UnfoldrError, match="view is 96×110 mm, and the scan's 96×96"):
        reconstruct(scan, method="grappa", reference=reference(96, 110, 5))


def test_a_real_liver_fits_its_reference_and_not_the_mirror_image(data):
    samples, block = (
        np.load(data / "failing" / f"liver_4x{end}.npy") for end in ("", "_reference")
    )
    reconstruct(samples, method="zero-filled", reference=block)
    with pytest.raises(UnfoldrError, match="mirrored along y"):
        reconstruct(samples, method="zero-filled", reference=block[:, ::-1])
