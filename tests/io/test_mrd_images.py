"""ISMRMRD images, as the ``ismrmrd`` package reads them back."""

import ismrmrd
import numpy as np
import pytest

from benchmarks.raw_files import coil_images, lines_of, transform, write_mrd

KSPACE = transform(coil_images((12, 16)))
SAGITTAL = {"read_dir": (0, 0, 1), "phase_dir": (0, 1, 0), "slice_dir": (-1, 0, 0)}
EXTRA = """<subjectInformation><patientName>Doe^Jane</patientName></subjectInformation>
<sequenceParameters><TE>2</TE><TE>5</TE></sequenceParameters>"""


@pytest.fixture
def scan(tmp_path):
    lines = [
        line
        for at, echo in np.ndindex(2, 2)
        for line in lines_of(
            KSPACE * (1 + at + 2j * echo), slice=at, contrast=echo, position=(at, 2, 3), **SAGITTAL
        )
    ]
    (tmp_path / "in").mkdir()
    return write_mrd(tmp_path / "in" / "scan.mrd", lines, (16, 12, 1), extra=EXTRA)


@pytest.mark.parametrize(("options", "kind"), [((), 1), (("--complex",), 5)])
def test_pixels_counters_and_geometry(run, recon, scan, tmp_path, options, kind):
    run("recon", scan, "-o", output := tmp_path / "out.mrd", "--keep-patient", *options)
    wanted = recon(scan, *options)
    with ismrmrd.Dataset(output, mode="r") as dataset:
        ismrmrd.xsd.CreateFromDocument(dataset.read_xml_header())
        images = [dataset.read_image("image_0", at) for at in range(4)]
    for number, (image, (echo, at)) in enumerate(zip(images, np.ndindex(2, 2), strict=True), 1):
        assert np.array_equal(image.data[0, 0], wanted[echo, at])
        assert (image.contrast, image.slice, image.image_index) == (echo, at, number)
        assert (image.image_type, image.meta["EchoTime"]) == (kind, "25"[echo])
        assert [*image.position, *image.field_of_view] == [1 - at, 2, 3, 32, 24, 2]
        assert {name: tuple(getattr(image, name)) for name in SAGITTAL} == SAGITTAL
    assert b"Doe" not in output.read_bytes()


def test_images_and_raw_data_are_told_apart(run, refused, scan, tmp_path):
    arguments = "recon", scan, "--method", "zero-filled", "--complex", "-o"
    for _ in range(2):
        run(*arguments, images := scan.with_name("images.mrd"))
    assert "holds ISMRMRD images" in refused("info", images)
    raw = write_mrd(tmp_path / "raw.mrd", lines_of(KSPACE), (16, 12, 1))
    assert "is not unfoldr's output" in refused(*arguments, raw)
    run("recon", scan.parent, "-o", tmp_path / "out", "--method", "zero-filled")
    assert {file.name for file in (tmp_path / "out").iterdir()} == {"scan.nii.gz", "scan.json"}
