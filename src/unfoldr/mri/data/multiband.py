"""A multiband scan as a `Scan` of all its slices, and its CAIPI shift as the samples show it.

With G groups, group g holds the slices g, g + G, ... Each slice's plane has the samples of its
group, turned so that its own band lies in place.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from unfoldr.core.arrays import as_numpy, like
from unfoldr.core.filters import divided, peak_of, total_power
from unfoldr.core.fourier import at_most, resize
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.bands import Bands
from unfoldr.mri.data.cartesian import STRAY
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.plane import PHASE_ACS, Plane
from unfoldr.mri.data.sampling import Mask
from unfoldr.mri.data.scan import Position, Scan

_WIDEST_REFERENCE = 96  # No method calibrates on more.
_MATCHED = 32  # The central samples each way on which the shift is judged.
_GROUPS_MATCHED = 3
_MOST_SHIFT = 8
_MOST_MISSED = 0.4  # Of the energy. Another contrast misses a few percent, and other coils 90%.


class Caipi(NamedTuple):
    """From line to line, band m gains the phase ``2π (m − still) / shift``.

    Attributes:
        shift: The bands lie one over this of the view apart, either way.
        still: The band that stays in place. It may lie between two.
        counts_skipped: Whether the lines that were not measured count as steps.
    """

    shift: int
    still: float
    counts_skipped: bool

    def phases(self, count: int, mask: Mask) -> NDArray[np.complex64]:
        """``(band, ky)``, which are 1 on the central line."""
        steps = np.arange(len(mask), dtype=float)
        if not self.counts_skipped and len(lines := np.flatnonzero(mask.any(1))) > 1:
            at = (lines.searchsorted(steps) - 1).clip(0, len(lines) - 2)
            steps = at + (steps - lines[at]) / np.diff(lines)[at]
        turns = np.outer(np.arange(count) - self.still, steps - steps[len(mask) // 2]) / self.shift
        return np.exp(2j * np.pi * turns).astype(np.complex64)

    def __str__(self) -> str:
        if abs(self.shift) == 1:
            return "no CAIPI shift"
        return f"a CAIPI phase that steps by {'−' * (self.shift < 0)}2π/{abs(self.shift)}"


def as_multiband(scan: Scan, count: int) -> Scan:
    """The slices of a `scan` that has a plane for each group of `count` bands.

    Cartesian ones still need their references, and then `with_caipi`.
    """
    if count in (1, scan.bands):
        return scan
    if scan.bands > 1:
        raise UnfoldrError(f"The file has {scan.bands} bands.", "Leave out --multiband.")
    if scan.decoupled:
        raise UnfoldrError(
            "The scan is both 3-D and multiband.", "Give 2-D slices, or leave out --multiband."
        )
    groups = scan.axes.get("slice", 1)
    read = lru_cache(count)(lambda *place: scan.read(dict(zip(scan.axes, place, strict=True))))

    def of_group(position: Position, group: int) -> Plane[Any]:
        return read(*(group if name == "slice" else position[name] for name in scan.axes))

    if scan.shots:
        return _decoded(scan, count, of_group)
    order = list(scan.order)
    if "slice" not in order:
        order.insert(max((1 + order.index(name) for name in scan.axes), default=0), "slice")
    geometry = replace(scan.header.geometry, centres=None, directions=None)
    return replace(
        scan,
        header=replace(scan.header, geometry=geometry),
        axes={**scan.axes, "slice": groups * count},
        order=tuple(order),
        read=lambda position: of_group(position, position["slice"] % groups),
        bands=count,
    )


def _decoded(scan: Scan, count: int, read: Callable[[Position, int], Plane[Any]]) -> Scan:
    """On a trajectory, each group is measured `count` times, under the phases of a DFT."""
    groups, left = divmod(scan.axes.get("slice", 1), count)
    refusal = UnfoldrError(
        f"On a trajectory, {count} bands need {count} Fourier encodings of the same shots.",
        "Give them one after another along the slice axis, as BART's axis 13 has them.",
    )
    if left:
        raise refusal

    def decoded(position: Position) -> Plane[Any]:
        band, group = divmod(position["slice"], groups)
        first, *_ = planes = [read(position, group * count + at) for at in range(count)]
        if any(first.sampling.differs_from(each.sampling) for each in planes):
            raise refusal
        factors = (np.exp(2j * np.pi * band * np.arange(count) / count) / count).tolist()
        samples = sum(each.samples * factor for each, factor in zip(planes, factors, strict=True))
        noise = None if first.noise is None else first.noise / count
        return replace(first, samples=samples, noise=noise)

    note = f"Its {count} bands are separated by their Fourier encoding."
    return replace(scan, read=decoded, header=_noted(scan, note))


def with_caipi(scan: Scan, shots: int, found: dict[str | int, Any]) -> Scan:
    """A multiband `scan` whose planes have their single-band references, ready to be solved.

    Args:
        scan: Its planes have the samples of their groups.
        shots: Those of EPI, and else 0.
        found: Keeps the shift and each group's constants, for the later frames of a stream.
    """
    count, groups = scan.bands, scan.axes["slice"] // scan.bands
    if scan.coils < count:
        raise UnfoldrError(
            f"The scan has {count} bands, and too few coils to tell them apart: {scan.coils}.",
            "Give the samples of each coil, before they are combined.",
        )
    others = [name for name in scan.axes if name not in ("slice", scan.time_axis)]

    @lru_cache(2)
    def first_frame(group: int, *place: int) -> tuple[Plane[Any], NDArray[np.complex64]]:
        at = dict.fromkeys(scan.axes, 0) | dict(zip(others, place, strict=True))
        planes = [scan.read(at | {"slice": group + band * groups}) for band in range(count)]
        return planes[0], _references(planes)

    def match(group: int) -> _Match:
        return _Match(*first_frame(group, *[0] * len(others)))

    if "shift" not in found:
        start = dict.fromkeys(scan.axes, 0)
        spread = {(2 * n + 1) * groups // (2 * _GROUPS_MATCHED) for n in range(_GROUPS_MATCHED)}
        probed = [at for at in spread if scan.read(start | {"slice": at}).mask.any()] or spread
        found["shift"] = _best_match(list(map(match, probed)), count)
    caipi: Caipi = found["shift"]

    def constants(group: int) -> Any:
        """Echoes and frames share them, so that their phase differences survive."""
        if group not in found:
            found[group] = match(group).constants(caipi)
        return found[group]

    def turned(position: Position) -> Plane[Any]:
        band, group = divmod(position["slice"], groups)
        plane = scan.read({**position, "slice": group})
        if not plane.mask.any():
            return plane
        references = first_frame(group, *(position[name] for name in others))[1]
        order = (mask := _whole_lines(plane)).any(1).cumsum() - 1
        polarity = (1 - order // shots % 2 * 2).astype(np.float32) if shots else None
        phases = caipi.phases(count, mask) * constants(group)[:, None]
        back, own_first = phases[band].conj(), np.roll(np.arange(count), -band)
        bands = Bands(references[:, own_first], phases[own_first] * back, band, polarity)
        samples = plane.samples * like(back[:, None], plane.samples)
        reference = like(bands.references[:, 0], samples)
        return replace(plane, samples=samples, reference=reference, bands=bands)

    note = f"Its slices were excited {count} at a time, and the samples show {caipi}."
    return replace(scan, read=turned, header=_noted(scan, note))


def check_single_band(scan: Scan) -> None:
    """For what takes a scan as its own truth."""
    if scan.bands > 1:
        raise UnfoldrError(
            "The scan is multiband, so none of its samples shows one slice alone.",
            "Give a single-band scan, or use recon.",
        )


def _noted(scan: Scan, note: str) -> Header:
    return replace(scan.header, notes=(*scan.header.notes, note))


def _references(planes: Sequence[Plane[Any]]) -> NDArray[np.complex64]:
    """``(coil, band, ky, kx)``, of the size that all bands have."""
    blocks = [as_numpy(plane.reference) for plane in planes if plane.reference is not None]
    if len(blocks) < len(planes):
        raise UnfoldrError(
            "The scan is multiband, and the single-band reference of a slice is missing.",
            "Give the reference scans of all slices with --reference, as (slice, coil, ky, kx).",
        )
    shape = np.min([at_most(block, _WIDEST_REFERENCE).shape[1:] for block in blocks], 0).tolist()
    if min(shape) < PHASE_ACS:
        raise UnfoldrError(
            f"The single-band reference has a fully sampled centre of {shape[0]}×{shape[1]}.",
            f"Give one of at least {PHASE_ACS}×{PHASE_ACS}, and better 24 whole lines.",
        )
    return np.stack([resize(block, shape) for block in blocks], 1)


def _whole_lines(plane: Plane[Any]) -> Mask:
    """Its mask, which may skip nothing but lines."""
    mask = plane.sampling.mask
    lines = mask[mask.any(1), plane.sampling.extent[1]]
    if lines.size and lines.mean() < 1 - STRAY:
        raise UnfoldrError(
            "The multiband scan is undersampled along kx, which should be its readout.",
            "Use --axes to give the name ky to the axis that has the CAIPI phase.",
        )
    return mask


class _Match:
    """How well a group's summed references explain the centre of its samples."""

    def __init__(self, plane: Plane[Any], references: NDArray[np.complex64]) -> None:
        self._mask, self._count = _whole_lines(plane), references.shape[1]
        block = at_most(references, _MATCHED)
        # A small kernel for each band lets its reference differ smoothly in contrast and phase.
        side = 5 if min(block.shape[2:]) >= 2 * PHASE_ACS else 3
        self._taps, shape = side**2, [size - side + 1 for size in block.shape[2:]]
        self._lines = resize(np.arange(len(self._mask)), shape[:1])
        samples, mask = resize(as_numpy(plane.samples), shape), resize(self._mask, shape)
        samples, block = (divided(each, peak_of(each) or 1.0) for each in (samples, block))
        # The edges of the objects tell the shift, and would be lost beside the peak of k-space.
        energy = total_power(samples)
        weights = mask * (energy + np.median(energy[mask]) + 1e-20) ** -0.25
        shifted = sliding_window_view(block, (side, side), (2, 3)) * weights[..., None, None]
        sources = shifted.transpose(2, 0, 3, 1, 4, 5).reshape(
            shape[0], -1, self._count * self._taps
        )
        targets = (samples * weights).swapaxes(0, 1).reshape(shape[0], -1, 1)
        self._grams, self._rights = (sources.conj().mT @ each for each in (sources, targets))
        self.energy = float(total_power(targets).sum())

    def _equations(self, caipi: Caipi) -> tuple[NDArray[Any], NDArray[Any]]:
        phases = caipi.phases(self._count, self._mask)[:, self._lines].T.repeat(self._taps, 1)
        gram = np.einsum("li,lij,lj->ij", phases.conj(), self._grams, phases)
        ridge = 1e-6 * gram.trace().real / len(gram) + 1e-20
        return gram + ridge * np.eye(len(gram)), (phases.conj() * self._rights[..., 0]).sum(0)

    def explained(self, caipi: Caipi) -> float:
        gram, right = self._equations(caipi)
        return float(np.vdot(right, np.linalg.solve(gram, right)).real)

    def constants(self, caipi: Caipi) -> NDArray[np.complex64]:
        """The phase that each band has in the scan, beyond that of its reference."""
        (gram, right), middle = self._equations(caipi), slice(self._taps // 2, None, self._taps)
        gains = np.linalg.solve(gram[middle, middle], right[middle])
        return np.exp(1j * np.angle(gains)).astype(np.complex64)


def _candidates(count: int) -> Iterator[Caipi]:
    """The plainest come first, since several may give the measured lines the same phases."""
    stills = dict.fromkeys([0, count - 1, count // 2, (count - 1) // 2, (count - 1) / 2, -1])
    shifts = range(1, max(_MOST_SHIFT, count) + 1)
    for still, shift, skipped, sign in product(stills, shifts, (False, True), (1, -1)):
        yield Caipi(sign * shift, still, skipped)


def _best_match(matches: list[_Match], count: int) -> Caipi:
    energy = sum(match.energy for match in matches)
    shares = {
        caipi: sum(match.explained(caipi) for match in matches) / energy if energy else 1.0
        for caipi in _candidates(count)
    }
    if (missed := 1 - max(shares.values())) > _MOST_MISSED:
        raise UnfoldrError(
            f"The single-band reference does not fit the scan: under any CAIPI shift, the sum of "
            f"its {count} bands misses {missed:.0%} of the samples' energy.",
            "Check the number of bands, the order of the slices, the coils and the field of view.",
        )
    return next(caipi for caipi, share in shares.items() if share > 1 - missed - 1e-4)
