"""Images as a scanner's console takes them."""

import ismrmrd
import numpy as np
import pytest

import unfoldr
from benchmarks.raw_files import coil_images, combined, error, lines_of, transform, write_mrd
from tests.server.scans import SIDE, kspace, pixels, series_file, served

AXIAL = {"read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}
SIEMENS = """<acquisitionSystemInformation>
<systemVendor>SIEMENS</systemVendor></acquisitionSystemInformation>"""


@pytest.fixture
def slab(tmp_path):
    volume = transform(coil_images((4, 12, 16)), (-3, -2, -1))
    fields = {"position": (1, 2, 3), **AXIAL}
    lines = [
        line
        for kz in range(4)
        for line in lines_of(volume[:, kz], kspace_encode_step_2=kz, **fields)
    ]
    navigator = lines_of(volume[:, 0], [0], [23])
    return write_mrd(tmp_path / "a.h5", navigator + lines, (16, 12, 4), extra=SIEMENS)


def test_a_series_is_integers_on_one_scale(tmp_path):
    frames = 1e-5 * np.array([0, 1, 0.3, 9])[:, None, None, None] * kspace()
    path = series_file(tmp_path / "a.h5", frames, lambda _: None)
    with unfoldr.serve(0, method="zero-filled", scanner=True, background=True) as server:
        images = served(server.address, path)
        floats = served(server.address, path, "default", '{"scanner": false}')
    found, scale = pixels(images), float(images[-1].meta["scale"])
    assert (found.dtype, found.shape, floats[0].data.dtype) == ("u2", (4, SIDE, SIDE), "f4")
    assert abs(found - scale * combined(frames)).max() < 0.51
    assert int(images[1].meta["WindowCenter"]) * 2 == pytest.approx(found[1].max(), rel=0.5)
    assert 1000 < int(images[1].meta["WindowWidth"]) < 4096


def test_a_complex_slab_is_a_magnitude_and_a_phase_for_each_partition(address, slab):
    images = served(address, slab, "auto", '{"parameters": {"scanner": "True", "complex": true}}')
    magnitudes, phases = images[::2], images[1::2]
    found = pixels(magnitudes) * np.exp(1j * np.pi * (pixels(phases) / 2048 - 1))
    wanted = unfoldr.reconstruct(slab, complex=True).pixels
    assert error(found / float(images[0].meta["scale"]), wanted) < 2e-3
    for series, kind, number in ((magnitudes, 1, 0), (phases, 2, 2)):
        assert {(i.image_type, i.image_series_index) for i in series} == {(kind, number)}
        assert [(i.slice, i.image_index) for i in series] == [(z, z + 1) for z in range(4)]
        assert [i.position[2] for i in series] == [7, 5, 3, 1]  # Siemens' run against slice_dir.
        assert {(*i.field_of_view, *i.data.shape) for i in series} == {(32, 24, 2, 1, 1, 12, 16)}


def test_only_the_attributes_carry_siemens_flips(address, slab, tmp_path):
    unfoldr.reconstruct(slab, tmp_path / "b.mrd")
    with ismrmrd.Dataset(tmp_path / "b.mrd", mode="r") as dataset:
        images = [dataset.read_image("image_0", 0), *served(address, slab)]
    for image in images:
        assert {name: tuple(getattr(image, name)) for name in AXIAL} == AXIAL
        directions = [image.meta[f"Image{name}Dir"] for name in ("Row", "Column", "Slice")]
        assert np.array_equal(np.array(directions, float), -np.eye(3))
        assert image.meta["Keep_image_geometry"] == "1"
        assert "navigator" in str(image.meta["ImageComments"])
