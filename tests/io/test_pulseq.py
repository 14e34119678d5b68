"""Pulseq scans. PyPulseq writes each sequence and gives its k, where a direct sum samples."""

import re
import warnings
from contextlib import nullcontext

import numpy as np
import pypulseq as pp
import pytest

from benchmarks.raw_files import Line, coil_images, error, protocol, transform, write_twix
from unfoldr import UnfoldrError, open_scan, reconstruct
from unfoldr.io.trajectories import read_trajectory

N, FOV = 24, 0.24
RAMP = np.linspace(0, 2, N)
OBJECTS = [coil_images((N, N), 2) * weight for weight in (1, RAMP[:, None] ** 2, 3 - RAMP)]
PLAIN = {"method": "zero-filled"}
PULSEQ = protocol(64, 64, tSequenceFileName='"%CustomerSeq%\\pulseq"')
ANGLES = np.arange(40) * np.pi / 40


def gradients(areas, axes="xyz", **shape):
    shape = shape or {"duration": 1e-3}
    pairs = zip(axes, areas, strict=False)
    return [pp.make_trapezoid(axis, area=a / FOV, **shape) for axis, a in pairs if abs(a) > 1e-9]


class Sequence(pp.Sequence):
    def __init__(self, fov=(FOV, FOV, 0.005), axes="xyz"):
        super().__init__()
        self.set_definition("FOV", list(fov))
        self.axes = axes

    def excite(self, place=0.0):
        slope = 2e5
        select = pp.make_trapezoid(self.axes[2], amplitude=slope, flat_time=2e-4, rise_time=1e-4)
        pulse = pp.make_block_pulse(0.3, duration=2e-4, delay=1e-4, freq_offset=slope * place)
        self.add_block(pulse, select)
        self.move(0, 0, -select.area * FOV / 2)

    def move(self, *cycles):
        self.add_block(pp.make_delay(1e-3), *gradients(cycles, self.axes))

    def read_out(self, x, y, *labels, samples=2 * N):
        """It samples `x` and `y` cycles. With its ramps, it moves 2 * HALF times as far."""
        ramps = {"rise_time": 1e-4, "flat_time": 96e-5}
        waves = [
            pp.make_trapezoid(axis, amplitude=area / FOV / 96e-5, **ramps)
            for axis, area in zip(self.axes, (x, y), strict=False)
            if abs(area) > 1e-9
        ]
        self.add_block(pp.make_adc(samples, duration=96e-5, delay=1e-4), *waves, *labels)

    def shot(self, angle=0.0, ky=0, kz=0, echoes=1, bipolar=True, place=0.0, wait=0.0):
        way = N * np.array([np.cos(angle), np.sin(angle)])
        self.excite(place)
        self.move(*(-HALF * way + [0, ky]), kz)
        if wait:
            self.add_block(pp.make_delay(wait))
        for echo in range(echoes):
            if echo and not bipolar:
                self.move(*(-2 * HALF * way))
            self.read_out(*(way * (-1) ** (echo * bipolar)))


HALF = (96 + 10) / 96 / 2
ROWS = range(-N // 2, N // 2)


def sampled(sequence, objects=lambda readout: OBJECTS[0]):
    """``(readout, coil, sample)``. A 3-D object has its slices 5 mm apart."""
    lengths = [b.adc.num_samples for b in map(sequence.get_block, sequence.block_events) if b.adc]
    k = sequence.calculate_kspace()[0][["xyz".index(axis) for axis in sequence.axes]] * FOV
    readouts = []
    for at, (kx, ky, kz) in enumerate(np.split(k, np.cumsum(lengths)[:-1], 1)):
        x, y = (np.exp(-2j * np.pi * np.outer(c, np.arange(N) - N // 2) / N) for c in (kx, ky))
        if (images := objects(at)).ndim == 4:
            z = (np.arange(depth := images.shape[1]) - depth // 2) * 0.005 / FOV
            images = np.einsum("czyx,z->cyx", images, np.exp(-2j * np.pi * kz[0] * z) / depth**0.5)
        readouts.append((images @ x.T * y.T).sum(1) / N)
    return readouts


@pytest.fixture
def saved(tmp_path):
    """Write a sequence, and its scan as an interpreter does that only counts the readouts."""

    def save(sequence, readouts, edit=lambda text: text, flags=lambda at: ()):
        with warnings.catch_warnings(action="ignore"):
            sequence.write(str(file := tmp_path / "a.seq"), check_timing=False)
        file.write_text(edit(file.read_text()))
        lines = [Line(each, at, flags(at), {"CenterLin": 0}) for at, each in enumerate(readouts)]
        return write_twix(tmp_path / "a.dat", (PULSEQ, lines)), file

    return save


def made(files, **options):
    return reconstruct(files[0], trajectory=files[1], **PLAIN, **options)


def magnitudes(objects):
    """The transform is orthonormal on the readout's own samples, which are twice as many."""
    return 2**0.5 * np.linalg.norm(objects, axis=1)


def spokes(**options):
    sequence = Sequence(**options)
    for angle in ANGLES:
        sequence.shot(angle)
    return sequence


@pytest.fixture(scope="module")
def star():
    """One image's spokes, and the samples and the image of each object, along a plain array."""
    sequence = spokes()
    points = sequence.calculate_kspace()[0][1::-1].T.reshape(len(ANGLES), -1, 2) * FOV
    samples = [sampled(sequence, lambda _, each=each: each) for each in OBJECTS]
    images = [reconstruct(np.stack(each, 1), trajectory=points, **PLAIN) for each in samples]
    return sequence, samples, np.array(images)


@pytest.mark.parametrize("bipolar", [True, False])
def test_cartesian_echoes_go_the_cartesian_way_with_their_times(saved, bipolar):
    sequence = Sequence()
    for ky in ROWS:
        sequence.shot(ky=ky, echoes=3, bipolar=bipolar)
    gains = np.exp((-0.3 + 0.8j) * np.arange(3))
    files = saved(sequence, sampled(sequence, lambda at: OBJECTS[0] * gains[at % 3]))
    with open_scan(files[0], trajectory=files[1]) as scan:
        assert (scan.axes, scan.shots) == ({"echo": 3}, None)
    image = made(files, complex=True)
    assert error(image.pixels, gains[:, None, None] * image.pixels[0]) < 2e-3
    assert error(made(files).pixels[0], magnitudes(OBJECTS)[0]) < 2e-3
    assert image.header.geometry.spacing == pytest.approx((10, 10, 5), rel=1e-4)
    assert image.header.sequence["TE"] == pytest.approx(
        2.78 + np.arange(3) * (1.16 if bipolar else 2.16), abs=1e-3
    )
    with pytest.raises(UnfoldrError, match="several echoes"):
        reconstruct(files[0], **PLAIN)


@pytest.mark.parametrize(
    ("axis", "inner"), [("slice", True), ("slice", False), ("repetition", False), ("echo", True)]
)
def test_unlabelled_images_are_told_apart(saved, axis, inner):
    order = [(ky, n) for ky in ROWS for n in (2, 0, 1)]
    order = order if inner else sorted(order, key=lambda each: each[1])
    sequence = Sequence()
    for ky, n in order:
        sequence.shot(
            ky=ky, place=(axis == "slice") * (n - 1) / 100, wait=(axis == "echo") * n / 1e3
        )
    files = saved(sequence, sampled(sequence, lambda at: OBJECTS[order[at][1]]))
    image = made(files)
    assert error(image.arranged(axis, "y", "x"), magnitudes(OBJECTS)) < 2e-3
    with pytest.raises(UnfoldrError, match="several echoes"):
        reconstruct(files[0], **PLAIN)


@pytest.mark.parametrize(("train", "images"), [(4, 1), (1, 2), (2, 2)])
def test_spin_echoes_fill_one_image_until_their_lines_come_again(saved, train, images):
    sequence = Sequence()
    for rows in np.reshape(ROWS, (train, -1)).T:
        sequence.excite()
        sequence.move(HALF * N)
        for ky in np.tile(rows, images):
            sequence.add_block(pp.make_block_pulse(np.pi, duration=1e-3, use="refocusing"))
            sequence.move(0, ky)
            sequence.read_out(N, 0)
            sequence.move(0, -ky)
    readouts = sampled(sequence, lambda at: OBJECTS[at // train % images])
    files = saved(sequence, readouts, lambda text: re.sub(r" [re]$", " u", text, flags=re.M))
    image = made(files)
    assert error(image.pixels, magnitudes(OBJECTS)[:images].squeeze()) < 5e-3
    assert len(image.header.sequence["TE"]) == images


def test_partitions_and_missing_lines_keep_their_places(saved):
    volume, sequence = np.stack([*OBJECTS, OBJECTS[0] / 2], 1), Sequence((FOV, FOV, 0.02))
    for kz in range(-2, 2):
        for ky in range(-8, N // 2):
            sequence.shot(ky=ky, kz=kz * FOV / 0.02)
    image = made(saved(sequence, sampled(sequence, lambda _: volume)))
    kept = np.fft.fftfreq(N, 1 / N)[:, None] >= -8
    wanted = magnitudes(np.fft.ifft(np.fft.fft(volume, axis=2) * kept, axis=2).swapaxes(0, 1))
    assert error(image.arranged("z", "y", "x"), wanted) < 2e-3
    assert image.header.geometry.spacing == pytest.approx((10, 10, 5), rel=1e-3)


@pytest.mark.parametrize("bipolar", [True, False])
def test_radial_echoes_in_a_file_or_an_array(saved, star, bipolar):
    sequence = Sequence()
    for angle in ANGLES:
        sequence.shot(angle, echoes=2, bipolar=bipolar)
    readouts = sampled(sequence, lambda at: OBJECTS[0] / (1 + at % 2))
    files, wanted = saved(sequence, readouts), star[2][0] / [[[1]], [[2]]]
    assert error(made(files).arranged("echo", "y", "x"), wanted) < 0.02
    assert error(made((np.stack(readouts, 1), files[1])), wanted) < 0.02


def test_a_sequence_that_the_scanner_runs_again_and_splits_into_segments(saved, star):
    sequence, samples, images = star
    segments = [part for run in samples for each in run for part in np.split(each, 3, 1)]
    assert error(made(saved(sequence, segments)).arranged("repetition", "y", "x"), images) < 0.02
    files = saved(sequence, segments[: 3 * len(ANGLES)])
    assert error(made((files[0], read_trajectory(files[1]).points)).pixels, images[0]) < 5e-3


@pytest.mark.parametrize(("axes", "fov"), [("xzy", (FOV, 0.005, FOV)), ("yzx", (FOV, FOV, 0.005))])
def test_spokes_may_lie_in_any_plane(saved, star, axes, fov):
    image = made(saved(spokes(axes=axes, fov=fov), star[1][0]))
    assert error(image.pixels, star[2][0]) < 5e-3
    assert image.header.geometry.spacing == pytest.approx((10, 10, 5))


def test_rotations_turn_the_gradients(saved, star):
    sequence = Sequence()
    for _ in ANGLES:
        sequence.shot()

    def rotated(text):
        head, blocks, rest = re.split(r"(?s)(?<=\[BLOCKS\]\n)(.*?)(?=\n\n)", text)
        rows = [f"{row[:-1]}{at // 4 + 1}" for at, row in enumerate(blocks.splitlines())]
        links = [f"{n + 1} 7 {n + 1} 0" for n in range(len(ANGLES))]
        turns = [f"{n + 1} {np.cos(a / 2)} 0 0 {np.sin(a / 2)}" for n, a in enumerate(ANGLES)]
        added = "\n".join(["", "", "[EXTENSIONS]", *links, "", "extension ROTATIONS 7", *turns])
        return head + "\n".join(rows) + added + rest

    assert error(made(saved(sequence, star[1][0], rotated)).pixels, star[2][0]) < 5e-3


@pytest.mark.parametrize("flagged", [True, False])
def test_noise_and_offline_readouts_are_no_shots(saved, star, flagged):
    sequence = Sequence()
    sequence.add_block(pp.make_adc(256, dwell=4e-5), pp.make_label("NOISE", "SET", 1))
    sequence.add_block(pp.make_label("NOISE", "SET", 0), pp.make_label("PMC", "SET", 1))
    sequence.shot()
    sequence.add_block(pp.make_label("PMC", "SET", 0))
    for angle in ANGLES:
        sequence.shot(angle)
    noise = np.random.default_rng(0).normal(size=(2, 256, 2)) @ [1e-3, 1e-3j]
    files = saved(
        sequence,
        [noise, np.full((2, 2 * N), 1e3), *star[1][0]],
        lambda text: text.replace("PMC", "OFF"),
        lambda at: ["NOISEADJSCAN"] * (flagged and not at),
    )
    assert error(made(files).pixels, star[2][0]) < 5e-3
    with open_scan(files[0], trajectory=files[1]) as scan:  # It dwelt twice as long.
        assert scan[0].noise.diagonal().real.mean() == pytest.approx(4e-6, rel=0.2)


def test_a_stack_of_stars_gives_its_slices(saved, star):
    sequence = Sequence((FOV, FOV, 0.015))
    for angle in ANGLES:
        for kz in (-1, 0, 1):
            sequence.shot(angle, kz=kz * FOV / 0.015)
    image = made(saved(sequence, sampled(sequence, lambda _: np.stack(OBJECTS, 1))))
    assert error(image.pixels, star[2]) < 5e-3
    assert image.header.geometry.spacing == pytest.approx((10, 10, 5), rel=1e-3)


@pytest.mark.parametrize("flyback", [False, True])
def test_segmented_epi_is_sorted(saved, flyback):
    sequence = Sequence()
    for first in range(-N // 2, 0):
        sequence.shot(ky=first)
        sequence.move(-2 * HALF * N * flyback, N // 2)
        sequence.read_out(N if flyback else -N, 0)
    image = made(saved(sequence, sampled(sequence)))
    assert error(image.pixels, magnitudes(OBJECTS)[0]) < 5e-3


def test_an_unlabelled_navigator_is_skipped(saved):
    sequence = Sequence()
    for ky in ROWS:
        sequence.shot(ky=ky)
        sequence.move(-2 * HALF * N, -ky)
        sequence.read_out(N, 0)
    readouts = sampled(sequence, lambda at: OBJECTS[at % 2])
    assert error(made(saved(sequence, readouts)).pixels, magnitudes(OBJECTS)[0]) < 2e-3


def test_another_scans_sequence_is_refused(saved, star):
    linear, centric = Sequence(), Sequence()
    for ky, other in zip(ROWS, sorted(ROWS, key=abs), strict=True):
        linear.shot(ky=ky)
        centric.shot(ky=other)
    for samples in (sampled(centric), star[1][0][:N]):
        with pytest.raises(UnfoldrError, match="does not explain"):
            made(saved(linear, samples))
    with pytest.raises(UnfoldrError, match=r"24 readouts of 48.*40 readouts of 48"):
        made(saved(linear, star[1][0]))


def test_one_unlabelled_image_with_periodic_lines_needs_no_sequence(saved):
    """A box that fills half of the view has no signal on every second line."""
    box = np.pad(np.ones((1, N, N)), [(0, 0), (N // 2, N // 2), (N // 2, N // 2)])
    file, _ = saved(spokes(), transform(box).swapaxes(0, 1))
    assert error(reconstruct(file, **PLAIN).pixels, box[0]) < 1e-5


@pytest.mark.parametrize("gain", [1j, 0.6])
def test_lines_that_come_twice_are_averages_only_if_they_agree(tmp_path, gain):
    kspace = transform(OBJECTS[0])
    lines = [Line(kspace[:, ky] * each, ky) for ky in range(N) for each in (1, gain)]
    file = write_twix(tmp_path / "a.dat", (PULSEQ, lines))
    with nullcontext() if abs(gain) == 1 else pytest.raises(UnfoldrError, match="several echoes"):
        assert reconstruct(file, **PLAIN).pixels.shape == (N, N)


def test_the_real_bipolar_echoes(data):
    file = data / "echoes" / "pulseq_bipolar_echoes.dat"
    image = made((file, file.with_suffix(".seq")))
    assert image.pixels.shape == (3, 256, 256)
    assert np.diff(image.header.sequence["TE"]) == pytest.approx([5, 6], abs=1e-3)
    assert np.corrcoef(image.pixels.reshape(3, -1)).min() > 0.95
    with pytest.raises(UnfoldrError, match="several echoes"):
        reconstruct(file, **PLAIN)


@pytest.mark.parametrize("name", ["ramps_4ch", "ramps_4ch_unencoded", "distorted"])
def test_real_epi_is_refused_without_its_sequence(data, name):
    with pytest.raises(UnfoldrError, match=r"(?s)EPI.*\.seq"):
        made((data / "epi" / f"pulseq_{name}.dat", None))


def test_an_old_sequences_refocusing_pulses_are_told_by_their_flip_angle(data):
    old, new = (read_trajectory(data / "failing" / f"spin_echo_v{n}.seq").points for n in (14, 15))
    assert old[0, [0, -1], 1] == pytest.approx([-15.75, 15.75], abs=0.1)
    assert old == pytest.approx(new, abs=1e-3)


def test_a_sequence_without_readouts_is_named_so(data):
    with pytest.raises(UnfoldrError, match="no readouts"):
        read_trajectory(data / "failing" / "rotations.seq")
