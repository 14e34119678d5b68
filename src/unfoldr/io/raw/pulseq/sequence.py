"""What a Pulseq sequence encodes: its plane, and the slice, echo and partition of each readout."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import (
    COUNTERS,
    LINE,
    Lines,
    Role,
    grouped,
    having,
    numbered,
    ranks,
    unsupported,
)
from unfoldr.io.raw.pulseq.playback import Floats, Playback, played
from unfoldr.io.reading import damaged, parsing
from unfoldr.mri.data.scan import MAX_PLANE_SAMPLES
from unfoldr.mri.noncartesian.units import FLAT, GivenTrajectory

_LABELS = {"set": "SET", "repetition": "REP", "time": "PHS", "average": "AVG"}
_SAME = 2e-4
"""Points this share of the reach apart are one. A file rounds its gradients to six digits."""


@dataclass(frozen=True, kw_only=True)
class PulseSequence(GivenTrajectory):
    """A trajectory that also tells its shots apart. Its `points` are those of the lines in use.

    Attributes:
        lines: Every readout in its order. The address of one in use is its row in the arrays.
        k: ``(shot, sample, 3)`` in 1/m, along the image's x and y, and its normal.
        paths: A number that is equal for shots that visit the same points in the same order.
        echo_times: The milliseconds from each shot's excitation until it is nearest to k = 0.
        settings: TR in milliseconds and the flip angle, if the sequence keeps to one.
        echo_spacing: The milliseconds between the lines of an echo train, or 0 if it is no EPI.
    """

    lines: Lines
    k: Floats
    paths: NDArray[np.intp]
    echo_times: Floats
    settings: dict[str, tuple[float, ...]]
    echo_spacing: float

    @property
    def single(self) -> bool:
        """Whether its shots are all of one image or volume, and need no correction."""
        lines = self.lines[having(self.lines, Role.ENCODED)]
        repeated = np.unique(self.paths, return_counts=True)[1].min() > 1
        several = repeated or self.stacked or len(grouped(lines, *COUNTERS)) > 1
        return not (several or self.echo_spacing)

    @property
    def stacked(self) -> bool:
        """Whether it encodes partitions, each with a trajectory in its plane."""
        planar = self.points.shape[-1] == 2
        return planar and bool(np.ptp(self.k[:, 0, 2]) > FLAT * abs(self.k[..., :2]).max())


def read_sequence(path: Path) -> PulseSequence:
    with parsing():
        playback = played(path)
    lines = _lines(playback)
    used = np.flatnonzero(having(lines, Role.ENCODED))
    adcs, pulses = playback.adcs[used], playback.pulses
    if (count := int(adcs["samples"].sum())) > MAX_PLANE_SAMPLES or adcs["samples"][0] < 2:
        raise UnfoldrError(
            f"The sequence claims {count:,} samples in {len(adcs)} readouts, which no image has.",
            "The file may be damaged. Give the .seq file that the scan was acquired with.",
        )
    times = adcs["start"][:, None] + adcs["dwell"][:, None] * (np.arange(adcs["samples"][0]) + 0.5)
    if not np.isfinite(k := playback.k(times)).all() or not np.diff(k, axis=1).any():
        raise damaged("its gradients or times are not usable numbers")
    # With no pulse at all, the sequence starts excited.
    excitations = pulses[pulses["excites"]] if len(pulses) else np.zeros(1, pulses.dtype)
    shot = (np.searchsorted(excitations["time"], adcs["start"]) - 1).clip(0)
    excitations = excitations[shot]
    selecting = playback.gradient(excitations["time"])
    axes = _axes(k, selecting[0])
    k = k @ axes.T
    own, reach = lines[used], abs(k[..., :2]).max()
    along = 2 + bool(
        np.ptp(k[..., 2], axis=1).max() > FLAT * reach
    )  # The axes that shots move along.
    slopes = selecting @ axes[2]
    places = np.divide(excitations["hertz"], slopes, out=0 * slopes, where=abs(slopes) > 1)
    own["slice"] = numbered(_clusters(places, 1e-5), playback.label("SLC")[used])
    ends = k[:, [0, k.shape[1] // 2, -1]].reshape(len(k), -1)
    # A volume's many spokes leave no wider gap along any one axis.
    paths = numbered(*(_clusters(each, _SAME * reach / 100 ** (along - 2)) for each in ends.T))
    echo_times = _nearest_times(k[..., :along], times) - excitations["time"]
    interval = np.searchsorted(pulses["time"], adcs["start"])
    spin = interval - np.searchsorted(pulses["time"], excitations["time"], "right")
    own["echo"] = playback.label("ECO")[used]
    kept = ~_navigators(k, paths, shot)
    trains = numbered(interval, own["echo"])
    if epi := along == 2 and _is_epi(k[kept], paths[kept], trains[kept]):
        turn = _along_readout(k)
        k, axes = k @ turn.T, turn @ axes
        rows = _clusters(k[:, k.shape[1] // 2, 1], _SAME * reach)
        kept = ~_unblipped(k, rows, shot)
    own["role"][~kept] = Role.NAVIGATOR
    lines[used] = own
    own, k, paths, echo_times = own[kept], k[kept], paths[kept], echo_times[kept]
    spacing = 0.0
    if epi:
        spacing = float(np.median(np.diff(adcs["start"])[np.diff(trains) == 0]))
        _mark_polarity(lines, playback, axes[0])
        own["echo"] = own["echo"] if np.ptp(own["echo"]) else _revisits(shot[kept], rows[kept])
    elif not np.ptp(own["echo"]):
        own["echo"] = _echoes(
            k[..., :along], paths, spin[kept], echo_times, 1.5 * adcs["dwell"].max()
        )
    own["address"] = np.arange(len(own))
    lines[used[kept]], excitations = own, excitations[kept]

    fov = _view(playback.definitions, axes, np.unique(places.round(6)))
    scale = np.divide(fov, 1000) if fov else 1
    first = np.unique(excitations["time"][own["slice"] == own["slice"][0]])
    settings = {"TR": 1000 * np.diff(first), "flip": excitations["flip"].round(1)}
    return PulseSequence(
        (k * scale)[..., along - 1 :: -1].astype(np.float32),
        in_cycles=fov is not None,
        fov=fov,
        lines=lines,
        k=k,
        paths=paths,
        echo_times=1000 * echo_times,
        echo_spacing=round(1000 * spacing, 6),
        settings={
            name: (round(float(values[0]), 4),)
            for name, values in settings.items()
            if values.any() and np.ptp(values) < 1e-3
        },
    )


def _lines(playback: Playback) -> Lines:
    """The readouts with their labels and roles. Those that encode an image have one length."""
    adcs, pulses = playback.adcs, playback.pulses
    lines = np.zeros(len(adcs), LINE)
    lines["samples"], lines["dwell"] = adcs["samples"], 1e6 * adcs["dwell"]
    for counter, name in _LABELS.items():
        lines[counter] = playback.label(name)
    noise, navigator, reference, both, offline = (
        playback.label(name) != 0 for name in ("NOISE", "NAV", "REF", "IMA", "OFF")
    )
    noise |= adcs["start"] < (pulses["time"][0] if len(pulses) else 0)
    spans = adcs["start"][:, None] + (adcs["dwell"] * adcs["samples"])[:, None] * [0.3, 0.5, 0.9]
    encoding = ~noise & ~navigator & (abs(playback.gradient(spans)).max((1, 2), initial=0) > 1)
    # OFF keeps a readout from the scanner's reconstruction: a stray one, or all of a scan that
    # the scanner cannot reconstruct.
    if (encoding & offline).sum() < (encoding & ~offline).sum():
        encoding &= ~offline
    if not (image := encoding & (both | ~reference)).any():
        raise UnfoldrError(
            f"The sequence has {len(adcs) or 'no'} readouts (ADC events), and encodes no image.",
            "Give the .seq file that the imaging scan was acquired with.",
        )
    lengths, which = np.unique(adcs["samples"][image], return_inverse=True)
    encoding &= adcs["samples"] == lengths[(np.bincount(which) * lengths).argmax()]
    lines["role"] = encoding * (image * Role.IMAGE + reference * Role.REFERENCE)
    lines["role"][navigator] = Role.NAVIGATOR
    lines["role"][noise] = Role.NOISE
    return lines


def _axes(k: Floats, selecting: Floats) -> Floats:
    """The image's x, y and normal, as rows. They keep to the sequence's axes where they can."""
    along = (k - k[:, :1])[:, :: max(k.shape[1] // 16, 1)].reshape(-1, 3)
    across = k[:, 0] - k[0, 0]
    readouts, encoded = _span(along), _span(np.concatenate([along, across]))
    if len(readouts) == 3:
        return np.eye(3)
    if len(readouts) == 1 and len(encoded) != 2:  # Lines along one axis fill a volume, or nothing.
        others = np.eye(3) - np.outer(readouts[0], readouts[0])
        normal = others @ selecting
        if np.linalg.norm(normal) < 1:
            normal = others[2 if abs(readouts[0, 2]) < 0.9 else 1]
        first = readouts[0]
    else:
        normal = np.cross(*(encoded if len(readouts) == 1 else readouts)[:2])
        first = np.eye(3)[int(abs(normal).argmax() == 0)]
        if len(readouts) == 1 and abs(normal).argmax() != 2:
            first = readouts[0]
    normal = normal / np.linalg.norm(normal)
    first = first - normal * (first @ normal)
    axes = np.stack([first / np.linalg.norm(first), np.cross(normal, first), normal])
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    if (abs(axes).max(1) > 1 - FLAT**2).all():
        axes = axes.round()
    return np.asarray(axes * np.sign(axes[range(3), abs(axes).argmax(1)])[:, None])


def _span(vectors: Floats) -> Floats:
    """The directions in which the `vectors` reach, as rows, the strongest first."""
    directions = np.linalg.eigh(vectors.T @ vectors)[1].T[::-1]
    reaches = abs(vectors @ directions.T).max(0)
    return np.asarray(directions[reaches >= FLAT * reaches.max()])


def _clusters(values: Floats, gap: float) -> NDArray[np.intp]:
    """Numbers that rise with the values, and are equal unless a `gap` lies between them."""
    ascending = np.sort(values)
    return np.searchsorted(ascending[1:][np.diff(ascending) > gap], values, "right")


def _nearest_times(k: Floats, times: Floats) -> Floats:
    """When each shot is nearest to k = 0, which may be between two samples."""
    shots = np.arange(len(k))
    at = np.linalg.norm(k, axis=-1).argmin(1).clip(0, k.shape[1] - 2)
    point, step = k[shots, at], k[shots, at + 1] - k[shots, at]
    share = (-(point * step).sum(1) / np.square(step).sum(1).clip(1e-12)).clip(-1, 1)
    return np.asarray(times[shots, at] + share * (times[:, 1] - times[:, 0]))


def _navigators(k: Floats, paths: NDArray[np.intp], shot: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Readouts that cross k = 0 in the same way after most excitations, while the others vary."""
    places = np.arange(len(shot)) - np.searchsorted(shot, shot)
    kinds = np.bincount(np.unique([places, paths], axis=1)[0])
    usual = 2 * np.bincount(places) > len(np.unique(shot))
    radii = np.linalg.norm(k, axis=-1)
    central = radii.min(1) <= np.linalg.norm(np.diff(k[:, :2], axis=1)[:, 0], axis=-1)
    return np.asarray(((kinds == 1) & usual)[places] & central & (kinds.max() > 2))


def _is_epi(k: Floats, paths: NDArray[np.intp], train: NDArray[np.intp]) -> bool:
    """EPI takes several parallel lines of one image in one `train`. Refuses what has no image."""
    near = _SAME * abs(k).max()
    sweeps, moves = k[:, -1, :2] - k[:, 0, :2], np.diff(k[:, k.shape[1] // 2, :2], axis=0)
    lengths = np.linalg.norm(sweeps, axis=1)
    ways = sweeps / lengths.clip(near)[:, None]
    straight = np.linalg.norm(np.diff(k[..., :2], axis=1), axis=-1).sum(1) < 1.1 * lengths
    # A blip that overlaps the readout's ends tilts it a little.
    parallel = abs((ways[1:] * ways[:-1]).sum(1)) > np.cos(4 / k.shape[1])
    aside = abs(moves[:, 0] * ways[1:, 1] - moves[:, 1] * ways[1:, 0])
    radial = abs(k[:, k.shape[1] // 2, :2] * ways[:, ::-1] @ [1, -1]).max() < 10 * near
    following = (np.diff(train) == 0) & straight[1:] & parallel
    unencoded = straight.all() and len(np.unique(paths)) <= 2
    steps = np.diff(k[0, :, :2], axis=0).T
    turns = sorted(np.count_nonzero(np.diff(np.sign(s[abs(s) > near]))) for s in steps)
    zigzag = turns[0] == 0 and turns[1] > 4
    if zigzag:
        raise unsupported("EPI (a whole echo train in one readout)")
    if unencoded and following.any():
        raise UnfoldrError(
            "This is EPI with no phase encoding, which only calibrates another scan.",
            "Give that scan. Its ghosts are corrected without this one.",
        )
    if unencoded:
        raise unsupported("spectroscopy or other phase-less (one line of k-space)")
    return bool((following & (aside > near) & (not radial)).any())


def _along_readout(k: Floats) -> Floats:
    """The turn in the plane after which the lines run along x."""
    x, y, _ = k[0, k.shape[1] // 2] - k[0, k.shape[1] // 2 - 1]
    x, y = np.array([x, y]) / np.hypot(x, y) * np.sign(max(x, y, key=abs))
    sign = 1 if abs(x) >= abs(y) else -1
    return np.array([[x, y, 0], [-sign * y, sign * x, 0], [0, 0, 1]])


def _unblipped(k: Floats, rows: NDArray[np.intp], shot: NDArray[np.intp]) -> NDArray[np.bool_]:
    """EPI's navigators: two or more readouts through k = 0, before the shot's first blip."""
    first = np.searchsorted(shot, shot)
    blips = np.cumsum(np.diff(rows, prepend=rows[0]) != 0)
    leading = (blips == blips[first]) & (abs(k[:, k.shape[1] // 2, 1]) < 10 * _SAME * abs(k).max())
    return np.asarray(leading & (np.bincount(shot, leading)[shot] > 1))


def _mark_polarity(lines: Lines, playback: Playback, readout: Floats) -> None:
    """Navigators that are read like the image's lines tell the phase between its polarities."""
    adcs, length = playback.adcs, lines["samples"][having(lines, Role.IMAGE)][0]
    slopes = playback.gradient(adcs["start"] + adcs["dwell"] * adcs["samples"] / 2) @ readout
    alike = having(lines, Role.NAVIGATOR) & (lines["samples"] == length) & (abs(slopes) > 1)
    lines["role"][alike], lines["reversed"] = Role.PHASE_CORRECTION, slopes < 0
    # A navigator is of the slice whose lines follow it.
    encoded = np.flatnonzero(having(lines, Role.ENCODED))
    following = np.searchsorted(encoded, np.flatnonzero(alike)).clip(max=len(encoded) - 1)
    lines["slice"][alike] = lines["slice"][encoded[following]]


def _revisits(shot: NDArray[np.intp], rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """How often each line's shot has been at its ky before: its echo, in EPI."""
    table = np.zeros(len(shot), LINE)
    table["set"], table["ky"] = shot, rows
    return ranks(table, "set", "ky")


def _echoes(
    k: Floats, paths: NDArray[np.intp], spin: NDArray[np.intp], times: Floats, gap: float
) -> NDArray[np.intp]:
    """The image that each shot belongs to, among those of its slice that differ in echo time.

    Args:
        k: The shots.
        paths: Which of them are the same.
        spin: How many refocusing pulses each has had.
        times: Their echo times.
        gap: How far apart two echo times must be to differ.
    """
    radii = np.linalg.norm(k, axis=-1)
    nearest = radii.min(1)
    spin_echo, delay = np.zeros((2, len(k)), np.intp)
    seen: set[int] = set()
    for number in np.unique(spin):
        # A turbo spin echo goes on with its image until it comes back to lines that it has.
        own = set(paths[members := spin == number].tolist())
        if 2 * len(own & seen) > len(own):
            spin_echo[spin >= number] += 1
            seen = set()
        seen |= own
        delay[members] = _clusters(times[members], gap)
    # Times tell images apart only if each has the centre. Else they are parts of one image.
    centres = [nearest[delay == number].min() for number in np.unique(delay)]
    whole = np.ptp(centres) < 5 * FLAT * radii.max() and np.bincount(delay).min() >= len(k) / (
        2 * len(centres)
    )
    return numbered(spin_echo, delay * whole)


def _view(definitions: Any, axes: Floats, places: Floats) -> tuple[float, float, float] | None:
    """The field of view in millimetres along the image's `axes`, if the sequence defines it."""
    sizes = np.ravel(definitions.get("FOV", ()))
    if len(sizes) != 3 or sizes.dtype.kind != "f" or not sizes[:2].all():
        return None
    sizes = sizes * (1000 if sizes.max() < 2 else 1)  # Old files give millimetres.
    turned = sizes[abs(axes).argmax(1)]
    # Some authors give the slice's thickness last, whichever axis selects it.
    x, y, z = (turned if turned[2] <= 4 * turned[:2].min() else sizes).tolist()
    return x, y, 1000 * float(np.median(np.diff(places))) if len(places) > 1 else z or 1.0
