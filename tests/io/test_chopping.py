"""GE's alternating signs, which the user parameters ChopY and ChopZ tell of."""

import h5py
import numpy as np
import pytest

from benchmarks.raw_files import coil_images, combined, error, lines_of, transform, write_mrd
from unfoldr.io.raw.stream import ReadoutStream

SPACE = (1, 2, 3)
KSPACE = transform(coil_images((6, 16, 12)), SPACE)


def parameters(**values):
    entries = "".join(
        f"<userParameterLong><name>{name}</name><value>{value}</value></userParameterLong>"
        for name, value in values.items()
    )
    return f"<userParameters>{entries}</userParameters>"


def chopped(values):
    _, kz, ky, _ = np.indices(KSPACE.shape)
    return KSPACE * (-1) ** (ky * (values.get("ChopY") == 0) + kz * (values.get("ChopZ") == 0))


@pytest.fixture(
    params=[{"ChopY": 0, "ChopZ": 1}, {"ChopY": 1, "ChopZ": 0}, {"ChopY": 0, "ChopZ": 0}, {}]
)
def values(request):
    return request.param


def test_the_signs_are_undone_in_a_file_and_in_its_stream(recon, tmp_path, values):
    planes = enumerate(chopped(values).swapaxes(0, 1))
    lines = [line for kz, plane in planes for line in lines_of(plane, kspace_encode_step_2=kz)]
    source = write_mrd(tmp_path / "a.h5", lines, (12, 16, 6), extra=parameters(**values))
    assert error(recon(source), combined(KSPACE, SPACE)) < 1e-5
    with h5py.File(source) as file:
        stream, records = ReadoutStream(file["dataset/xml"][0]), file["dataset/data"][()]
    parts = [
        part
        for head, _, samples in records
        for part in stream.push(head, samples.view("c8").reshape(4, 12))
    ]
    with [*parts, *stream.close()][-1].open() as scan:
        found = np.stack([combined(plane.samples.numpy()) for plane in scan])
    assert error(found.T, combined(KSPACE, SPACE)) < 1e-5


def test_a_fastmri_header_can_tell_of_them_too(recon, tmp_path, values):
    with h5py.File(source := tmp_path / "a.h5", "w") as file:
        file["kspace"] = chopped(values)
        file["ismrmrd_header"] = f"<ismrmrdHeader>{parameters(**values)}</ismrmrdHeader>"
    assert error(recon(source, "--axes", "coil,kz,ky,kx"), combined(KSPACE, SPACE)) < 1e-5


def test_a_scan_as_mridata_has_them(recon, data):
    right = np.load(data / "failing" / "ge_chopped_lines_right.npy")
    assert error(recon(data / "failing" / "ge_chopped_lines.h5"), right) < 0.01
