"""Which study and series a DICOM belongs to, and what it tells of the patient."""

import pydicom
import pytest

import unfoldr
from benchmarks.raw_files import coil_images, lines_of, transform, write_mrd
from tests.io.test_viewers import check_with_dciodvfy

HEADER = """<subjectInformation><patientName>Doe^Jane</patientName></subjectInformation>
<studyInformation><studyDate>2019-03-14</studyDate><studyTime>22:34:35</studyTime>
</studyInformation><measurementInformation><measurementID>45387_71_{}_{}</measurementID>
<protocolName>{}</protocolName>
<frameOfReferenceUID>1.3.12.2.1107.5.2.19.45387.1.20190314222831082.0.0.0</frameOfReferenceUID>
</measurementInformation>"""


@pytest.fixture
def written(tmp_path):
    def call(source, **options):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        unfoldr.reconstruct(source, folder / "a.dcm", method="zero-filled", **options)
        return [pydicom.dcmread(file) for file in sorted(folder.iterdir())]

    return call


@pytest.fixture
def scan(tmp_path):
    def call(study, number, protocol):
        lines = lines_of(number * transform(coil_images((16, 12))))
        extra = HEADER.format(study, number, protocol)
        return write_mrd(tmp_path / f"{study}-{number}.h5", lines, (12, 16, 1), extra=extra)

    return call


def test_an_examination_is_one_study_with_a_number_for_each_series(written, scan):
    magnitude, phase = written(scan(5, 7, "t1_flash"), complex=True)
    [second], [other] = written(scan(5, 8, "t2_" * 30)), written(scan(6, 7, "t1_flash"))
    assert magnitude.StudyInstanceUID == phase.StudyInstanceUID == second.StudyInstanceUID
    assert other.StudyInstanceUID != magnitude.StudyInstanceUID
    assert other.SeriesInstanceUID != magnitude.SeriesInstanceUID
    assert (magnitude.SeriesNumber, second.SeriesNumber) == (7, 8)
    assert phase.SeriesNumber not in (7, 8)
    assert magnitude.ProtocolName == "t1_flash"
    assert magnitude.SeriesDescription.startswith("t1_flash unfoldr zero-filled")
    check_with_dciodvfy([second.filename])


def test_dates_come_only_with_the_patient(written, scan):
    source = scan(5, 7, "t1_JANE_doe")
    [plain], [named] = written(source), written(source, keep_patient=True)
    for word in ("20190314", "2019-03", "223435", "45387", "jane", "doe"):
        assert word not in str(plain).lower().replace(plain.SOPInstanceUID, "")
    assert (named.StudyDate, named.StudyTime) == ("20190314", "223435")
    check_with_dciodvfy([named.filename])


def test_real_twix_files_of_one_examination_share_a_study(written, data):
    names = (
        "more-files/vb19_sagittal",
        "scanner-files/vb19_pulseq_4ch",
        "scanner-files/ve11_gre_2ch",
    )
    first, second, other = (written(data / f"{name}.dat", keep_patient=True)[0] for name in names)
    assert first.StudyInstanceUID == second.StudyInstanceUID != other.StudyInstanceUID
    assert (first.SeriesNumber, second.SeriesNumber, other.ProtocolName) == (111, 113, "gre")
    assert first.StudyDate == "20240322"
