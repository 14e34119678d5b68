"""EPI. Its made-up lines are direct sums over the object, with known ramps and phases."""

import json

import h5py
import nibabel
import numpy as np
import pytest

from benchmarks.epi import REAL, ghost_levels
from benchmarks.epi_files import ghosted, phased, train, write_epi
from benchmarks.raw_files import coil_images, combined, error, lines_of, transform
from tests.io.test_bids import sidecar
from tests.io.test_pulseq import HALF, OBJECTS, N, Sequence, made, magnitudes, sampled, saved
from unfoldr import UnfoldrError, open_scan, reconstruct
from unfoldr.io.raw.corrections import ramps
from unfoldr.io.raw.stream import ReadoutStream

__all__ = ["saved"]
IMAGES = coil_images((32, 32), 6)
TRUTH = np.linalg.norm(IMAGES, axis=0)
PLAIN = {"method": "zero-filled"}
AXIAL = {"read_dir": (1, 0, 0), "phase_dir": (0, 1, 0), "slice_dir": (0, 0, 1)}


def linear(_, x):
    return 0.7 + 2.1 * x


def pixels(path, **options):
    return reconstruct(path, **PLAIN | options).pixels


@pytest.mark.parametrize("name", REAL)
def test_a_real_ghost_is_no_stronger_than_under_the_best_linear_phase(data, name):
    uncorrected, best_linear, ours = ghost_levels(data, name)
    assert ours < 1.005 * best_linear < uncorrected


@pytest.mark.parametrize(("suffix", "sine"), [(".dat", False), (".dat", True), (".h5", False)])
def test_ramps_ghosts_and_the_receivers_tuning_are_undone(tmp_path, suffix, sine):
    twix = suffix == ".dat"
    off = {"ReadOutOffcentre": -16} if twix else {"position": (16, 0, 0), **AXIAL}
    lines = train(IMAGES, lambda y, x: 2.5 - 3 * x, range(32), twix, sine=sine, shift=0.25, **off)
    assert error(pixels(write_epi(tmp_path / f"a{suffix}", lines, (32, 32), sine)), TRUTH) < 0.005


def test_the_real_receivers_tuning_has_the_sign_that_sharpens(data, monkeypatch):
    matrix, sharpness = ramps._matrix, []
    for sign in (1, 0):
        monkeypatch.setattr(ramps, "_matrix", lambda *a, s=sign: matrix(*a[:2], s * a[2]))
        sharpness.append((np.diff(pixels(data / REAL[0])) ** 4).sum())
    assert sharpness[0] > sharpness[1]


def test_navigators_place_an_object_that_lies_across_the_edge(tmp_path):
    lines = train(np.roll(IMAGES, 16, 1), lambda y, x: 2.9 + x, range(32))
    found = pixels(write_epi(tmp_path / "a.h5", lines, (32, 32)))
    assert error(found, np.roll(TRUTH, 16, 0)) < 0.005


@pytest.mark.parametrize(
    ("phase", "rows", "shots"),
    [
        (lambda y, x: 0 * x, range(32), [0]),
        (lambda y, x: 0.4 + x + 0.6 * x**2 + 0.4 * y + 0.3 * x * y, range(32), [0]),
        (linear, range(8, 32), [0]),
        (linear, range(32), [0, 1.9]),
        (linear, range(32), [0, 0.5, -0.6, 0.3]),
        (linear, sorted({*range(0, 32, 2), *range(10, 22)}), [0]),
    ],
    ids=["none", "2-D", "partial Fourier", "2 shots", "4 shots", "ACS"],
)
def test_an_array_is_corrected_by_its_samples_alone(phase, rows, shots):
    found = reconstruct(ghosted(IMAGES, phase, rows, shots), epi=True, shots=len(shots), **PLAIN)
    assert error(found, combined(ghosted(IMAGES, lambda y, x: 0 * x, rows))) < 0.01


@pytest.mark.parametrize("kind", ["gradient echo", "EPI", "EPI in shots"])
def test_an_accelerated_scan_is_unfolded_on_its_reference(tmp_path, kind):
    wide = transform(np.pad(IMAGES, [(0, 0), (0, 0), (16, 16)]))
    reference = lines_of(wide[..., 8:-8], range(6, 26), ["PATREFSCAN"])
    if kind != "gradient echo":
        shots = 1 + (kind != "EPI")
        reference = [
            line
            for at in range(shots)
            for line in train(
                IMAGES * 1j**at, linear, range(6 + at, 26, shots), True, reference=True
            )
        ]
    # The navigators are off, as eddy currents that build up along the train leave them.
    lines = train(IMAGES, lambda y, x: 1.1 + 1.6 * x, [], True)
    lines += train(IMAGES, linear, range(0, 32, 2), True, navigators=False)
    path = write_epi(tmp_path / "a.dat", reference + lines, (32, 32))
    assert error(pixels(path, method="grappa"), TRUTH) < 0.03


def test_an_arrays_reference_may_have_a_ghost_too():
    reference = ghosted(IMAGES, lambda y, x: 0.5 - x)[:, 6:26]
    kspace = ghosted(IMAGES, lambda y, x: 2.8 + x, range(0, 32, 2))
    assert error(reconstruct(kspace, epi=True, reference=reference, method="grappa"), TRUTH) < 0.03


def test_a_run_does_not_flicker_and_follows_a_drift():
    rng = np.random.default_rng(0)
    noise = 0.05 * rng.normal(size=(12, *IMAGES.shape, 2)).view(complex)[..., 0]
    plain = combined(transform(IMAGES + noise))
    options = {"axes": "time,coil,ky,kx", "epi": True, **PLAIN}
    still = reconstruct(ghosted(IMAGES + noise, linear), **options)
    assert (still - plain).std(0).mean() < 0.03 * plain.std(0).mean()
    frames = [
        ghosted(IMAGES + each, lambda y, x, t=t: linear(y, x) + 0.03 * t * (1 - x))
        for t, each in enumerate(noise)
    ]
    assert error(reconstruct(np.array(frames), **options), plain) < 0.01


def run_lines(echoes=1):
    """Two volumes of three interleaved slices, read from the top down."""
    lines = []
    for volume, (at, place), echo in (
        (v, s, e) for v in range(2) for s in enumerate([0, 2, 1]) for e in range(echoes)
    ):
        fields = {"slice": at, "repetition": volume, "contrast": echo, **AXIAL}
        fields |= {"position": (0, 0, 2 * place), "acquisition_time_stamp": 600 * volume + 200 * at}
        images = IMAGES * (1 + place) / (1 + echo)
        lines += train(images, linear, range(31, -1, -1), navigators=not echo, **fields)
    return lines


def test_a_run_is_ready_for_bids(tmp_path):
    times = "<TR>1500</TR><TE>20</TE><TE>45</TE><echo_spacing>0.6</echo_spacing>"
    extra = f"<sequenceParameters>{times}</sequenceParameters>"
    path = write_epi(tmp_path / "a.h5", run_lines(2), (32, 32), extra=extra)
    reconstruct(path, tmp_path / "sub-1_task-rest_bold.nii.gz", **PLAIN)
    volume = nibabel.load(tmp_path / "sub-1_task-rest_echo-2_bold.nii.gz")
    assert nibabel.aff2axcodes(volume.affine) == ("L", "A", "S")
    wanted = TRUTH.T[:, ::-1, None, None] * np.array([0.5, 1, 1.5])[:, None] * np.ones(2)
    assert error(volume.get_fdata(), wanted) < 0.005
    assert (
        sidecar(tmp_path / "sub-1_task-rest_echo-2_bold.json").items()
        >= {
            "TaskName": "rest",
            "RepetitionTime": 1.5,
            "SliceTiming": [0, 1, 0.5],
            "PhaseEncodingDirection": "j",  # Against phase_dir, which points to the back.
            "EffectiveEchoSpacing": 0.0006,
            "TotalReadoutTime": 0.0186,
            "ParallelReductionFactorInPlane": 1,
        }.items()
    )


def test_the_real_protocol_from_front_to_back_is_named_as_dcm2niix_names_it(data, tmp_path):
    reconstruct(data / "scanner-files" / "ve11_epi.dat", tmp_path / "a.nii", **PLAIN)
    fields = json.loads((tmp_path / "a.json").read_text())
    assert (fields["PhaseEncodingDirection"], fields["EffectiveEchoSpacing"]) == ("j-", 0.00056)


def test_a_stream_gives_the_samples_of_its_file(tmp_path):
    path = write_epi(tmp_path / "a.h5", run_lines(), (32, 32), counts={"slice": 3, "repetition": 2})
    with h5py.File(path) as file:
        stream, records = ReadoutStream(file["dataset/xml"][0]), file["dataset/data"][()]
    parts = [p for head, _, at in records for p in stream.push(head, at.view("c8").reshape(6, -1))]
    assert len(parts) == 6
    with open_scan(path) as scan:
        for part in parts:
            position = {"repetition": part.place.repetition, "slice": [0, 2, 1][part.place.slice]}
            with part.open() as alone:
                assert error(alone.plane(0).samples, scan.read(position).samples) < 1e-5


def moved(at):
    return phased(IMAGES, lambda y, x: at * (2 + 3 * y * (-1) ** at + 2 * x**2))


def test_averages_are_merged_without_their_own_phases(tmp_path):
    lines = [line for at in range(3) for line in train(moved(at), linear, range(32), average=at)]
    assert error(pixels(write_epi(tmp_path / "a.h5", lines, (32, 32))), TRUTH) < 0.03


@pytest.mark.parametrize("suffix", [".h5", ".dat"])
def test_diffusion_volumes_stay_apart_and_get_their_gradients(tmp_path, suffix):
    table, lines, twix = (
        [(0, 0, 0, 0), (1000, 0.6, 0, -0.8), (2000, 0, -1, 0)],
        [],
        suffix == ".dat",
    )
    for at, (volume, average) in enumerate([(0, 0), (1, 0), (1, 1), (2, 0)]):
        b, *g = table[volume]
        matrix = b * np.outer(g, g)
        ice = (
            np.array([*matrix.diagonal() * np.sign(g), *matrix[[0, 0, 1], [1, 2, 2]], b]) + 16384.5
        )
        fields = {"repetition": volume, "average": average, **AXIAL}
        if twix:
            fields = {"Rep": volume, "Ave": average, "IceProgramPara": np.pad(ice, (0, 17))}
        lines += train(moved(at), linear, range(32), twix, **fields)
    listed = "".join(
        f"<diffusion><gradientDirection><rl>{x}</rl><ap>{y}</ap><fh>{z}</fh></gradientDirection>"
        f"<bvalue>{b}</bvalue></diffusion>"
        for b, x, y, z in table
    )
    header = {} if twix else {"extra": f"<sequenceParameters>{listed}</sequenceParameters>"}
    path = write_epi(tmp_path / f"a{suffix}", lines, (32, 32), **header)
    for _ in range(2):  # Its own tables are replaced.
        image = reconstruct(path, tmp_path / "sub-1_dwi.nii.gz", **PLAIN, combine="rss")
    assert error(image.pixels, np.array([TRUTH] * 4)) < 0.005
    assert np.loadtxt(tmp_path / "sub-1_dwi.bval").tolist() == [0, 1000, 1000, 2000]
    wanted = [[0, 0.6, 0.6, 0], [0, 0, 0, 1], [0, -0.8, -0.8, 0]]  # The voxels run L, A, S.
    assert np.loadtxt(tmp_path / "sub-1_dwi.bvec") == pytest.approx(np.array(wanted), abs=1e-3)
    (tmp_path / "sub-1_dwi.bvec").write_text("The user's own.")
    with pytest.raises(UnfoldrError, match="not unfoldr's"):
        reconstruct(path, tmp_path / "sub-1_dwi.nii.gz", **PLAIN)


@pytest.mark.parametrize("axes", ["xyz", "yxz"])
def test_a_pulseq_train_has_navigators_echoes_and_slices(saved, axes):
    sequence, turns = Sequence(axes=axes), []
    for place in (0.0, 0.005):
        sequence.excite(place)
        sequence.move(-HALF * N)
        for at, blip in enumerate([0] * 4 + ([-N // 2] + [1] * (N - 1) + [1 - N] + [1] * (N - 1))):
            if blip:
                sequence.move(0, blip)
            sequence.read_out(N * (-1) ** at, 0)
            turns.append(np.exp(2.8j * (at % 2)) / (1 + (at >= N + 4)))
    image = made(saved(sequence, sampled(sequence, lambda at: OBJECTS[0] * turns[at])))
    wanted = magnitudes(OBJECTS)[0] * np.array([[1, 1], [0.5, 0.5]])[..., None, None]
    assert error(image.pixels, wanted) < 0.03


def test_what_is_missing_is_named(tmp_path):
    lines = train(IMAGES, linear, range(32), True)
    with pytest.raises(UnfoldrError, match="ramp times are missing"):
        pixels(write_epi(tmp_path / "a.dat", lines, (32, 32), **{"alRegridRampupTime[0]": 0}))
    sparse = train(IMAGES, linear, range(0, 32, 2), True)
    with pytest.raises(UnfoldrError, match="reference"):
        pixels(write_epi(tmp_path / "b.dat", sparse, (32, 32)), method="auto")
    with pytest.raises(UnfoldrError, match="--epi"):
        reconstruct(transform(IMAGES), shots=2)
