import nibabel
import numpy as np
import pytest

from benchmarks.raw_files import lines_of, protocol, write_twix
from tests.bands import COUNTERS, SIDE, error, mrd_file, slices, summed
from unfoldr import info
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.io.scans import open_scan
from unfoldr.mri.grappa import grappa

FACTOR = {"sSliceAcceleration__lMultiBandFactor": 2}


def twix_file(path, rate=1, present=4, **settings):
    """The single-band scans skip lines as the image does, and then the ACS is a further scan."""
    wide = fft(resize(ifft(slices()), (SIDE, 2 * SIDE)))
    lines, rows = [], range(0, SIDE, rate)

    def of_slice(kspace, at, rows, *flags, counter=None):
        place = ((0, 0, 5 * at), (0.5**0.5, 0, 0, 0.5**0.5))
        counter = COUNTERS[at] if counter is None else counter
        return lines_of(kspace, rows, flags, Sli=counter, SliceData=place)

    for at in range(present):
        lines += of_slice(wide[at], at, range(8, 33), "PATREFSCAN") * (rate > 1)
        lines += of_slice(wide[at], at, rows, "SLICE_ACCEL_REFSCAN")
        lines += of_slice(9 * wide[at], at, [20], "SLICE_ACCEL_PHASCOR")
    groups = summed(wide, 2, 3, rate)
    lines += of_slice(groups[1], 1, rows, counter=0) + of_slice(groups[0], 0, rows, counter=1)
    return write_twix(path, (protocol(SIDE, SIDE, **settings), lines))


@pytest.mark.parametrize(("rate", "settings"), [(1, {}), (2, FACTOR)])
def test_twix_gives_all_slices_in_their_order(recon, tmp_path, rate, settings):
    path = twix_file(tmp_path / "a.dat", rate, **settings)
    assert error(recon(path, method="grappa"), slices()) < 0.06
    assert (info(path).bands, info(path).slices) == (2, 4)


@pytest.mark.parametrize(
    "options",
    [{"heights": (5, 10)}, {"marked": {"user": (1, 0, 0, 0, 0, 0, 0, 0)}, "parallel": ""}],
    ids=["at the groups' middles", "marked by a user counter"],
)
def test_ismrmrd_gives_each_slice_in_its_place(run, tmp_path, options):
    path = mrd_file(tmp_path / "a.h5", slices()[None], **options)
    run("recon", path, "-o", tmp_path / "a.nii", "--method", "zero-filled")
    volume = nibabel.load(tmp_path / "a.nii")
    assert volume.shape[2] == 4
    np.testing.assert_allclose(volume.affine[2, 2:], [5, 0])
    with open_scan(path) as scan:
        assert error(grappa(scan[3]).magnitude().numpy(), slices()[3]) < 0.06


@pytest.mark.parametrize(("present", "words"), [(0, "none"), (3, "3")])
def test_a_missing_reference_is_named(rejected, tmp_path, present, words):
    message = rejected(twix_file(tmp_path / "a.dat", present=present, **FACTOR))
    assert f"single-band reference of {words} of them" in message
