"""Reconcile a header's matrix with the lines. Where they disagree, the lines are believed."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.corrections.ramps import missing_ramps
from unfoldr.io.raw.corrections.screening import check_labelled
from unfoldr.io.raw.lines import (
    PROBED_IMAGES,
    Fetch,
    Lines,
    Role,
    commonest,
    grouped,
    having,
    image_lines,
    kept_samples,
    some_images,
)
from unfoldr.io.raw.readouts import Encoding, Readouts

_PHASE_AXES = "ky", "kz"
_MOST_EXTRA = 1.4  # Whole shots add fewer lines than this to a matrix.
_EPI_MS = 1.3  # Lines that follow each other faster than this share one excitation.


@np.errstate(all="ignore")
def reconcile(readouts: Readouts) -> Readouts:
    """With encodings that fit the lines, and a note on each disagreement."""
    if not readouts.cartesian or readouts.paired:
        return readouts
    lines, fetch, header = readouts.lines.copy(), readouts.fetch, readouts.header
    x, y, z = readouts.encodings
    if not np.ptp(image_lines(lines)["kz"]):
        z = Encoding(1, 1, z.shown_fov, z.shown_fov, int(image_lines(lines)["kz"][0]))
    notes = list(_skip_strays(lines, y, z))
    image = image_lines(lines)
    peaks = _peaks(image, fetch, (y.centre, z.centre))
    central = _central_lines(lines, peaks, (y.centre, z.centre))
    notes += _centre_echoes(lines, fetch, central, x.encoded if readouts.trusted else 0)
    image = image_lines(lines)
    width = _width(image)

    found: list[str] = []
    if readouts.trusted:
        readout = _readout(x, y, width, central, fetch, found)
        rows = _phase_axis(y, image, "ky", peaks[0], found, room=readout is not None)
        short = readout == x and width <= x.encoded / 2
        if rows and rows.centre != y.centre and (short or not readout):
            rows = None  # It is wrong about both axes, so it is the header of another scan.
    else:
        rows = _spanned(image["ky"], peaks[0], width)
        agree = (x.encoded, y.encoded) == (width, rows.encoded)
        readout, rows = (x, replace(y, centre=rows.centre)) if agree else (None, rows)
    if not readouts.trusted or not readout or not rows:
        # A sequence that leaves the protocol behind is also free to swap and invert the gradients.
        if not readouts.epi:
            _refuse_echo_trains(image)
        lines["directions"], header = 0, replace(header, sequence={})
    elif readouts.last_line:
        _check_finished(image, readouts.last_line)
    if not readout or not rows:
        rows = rows or _spanned(image["ky"], peaks[0], width)
        rows = Encoding(rows.encoded, rows.encoded, centre=rows.centre, limits=rows.limits)
        readout = Encoding(width, width)
        found = [
            f"The header's matrix of {x.encoded}×{y.encoded} does not describe the lines, so "
            f"their own {width}×{rows.encoded} is used."
        ]
    notes += found
    if np.ptp(image["kz"]):
        depth = _phase_axis(z, image, "kz", peaks[1], notes, room=readouts.trusted)
        if not depth:
            depth = _spanned(image["kz"], peaks[1], width)
            notes.append(f"The header has {z.encoded} partitions, and the lines {depth.encoded}.")
        z = depth
    _centre_reference(lines, fetch, (rows.centre, z.centre))
    # A sequence that leaves the header behind may have left its lines unlabelled too.
    if np.ptp(image["ky"]) >= 2 * y.encoded - 1 or (
        len(image) != y.encoded and not readouts.trusted
    ):
        check_labelled(image, fetch)
    return replace(readouts, lines=lines, encodings=(readout, rows, z), header=header).noted(*notes)


def _skip_strays(lines: Lines, *axes: Encoding) -> Iterable[str]:
    """A wide gap parts a stray counter from the rest, and the header has no room for it."""
    image = having(lines, Role.IMAGE)
    stray = np.zeros(len(lines), bool)
    for name, axis in zip(_PHASE_AXES, axes, strict=True):
        values = np.unique(lines[name][image])
        gap = max(axis.encoded / 4, 4 * np.median(np.diff(values)) if values[1:].size else 0, 16)
        runs = np.split(values, np.flatnonzero(np.diff(values) > gap) + 1)
        outside = [run for run in runs if not axis.holds(run).any()]
        if len(outside) < len(runs):
            stray |= image & np.isin(lines[name], np.concatenate([[], *outside]))
    if stray.sum() > 0.1 * image.sum():
        raise UnfoldrError(
            f"{stray.sum()} lines have counters far from the others, which do not fit any matrix.",
            "The file is damaged. Export it again.",
        )
    lines["role"][stray] = 0
    return [f"{stray.sum()} lines that lie outside the matrix were skipped."] if stray.any() else []


def _peaks(lines: Lines, fetch: Fetch, guess: tuple[int, int]) -> list[int | None]:
    """The counters of ky and kz where several images together are strongest, if that is plain."""
    images, found = some_images(lines, PROBED_IMAGES), list[int | None]((None, None))
    for at in (0, 1, 0) if np.ptp(lines["kz"]) else (0,):
        name, other = _PHASE_AXES[at], _PHASE_AXES[1 - at]
        through = guess[1 - at] if found[1 - at] is None else found[1 - at]
        picked = []
        for own in images:
            nearest = own[np.argsort(abs(own[other] - through), kind="stable")]
            picked.append(nearest[np.unique(nearest[name], return_index=True)[1]])
        probes = np.concatenate(picked)
        heights = [np.linalg.norm(line, axis=0).max() for line in kept_samples(probes, fetch)]
        counters, which = np.unique(probes[name], return_inverse=True)
        profile = np.bincount(which, heights) / np.bincount(which)
        plain = profile.max() > 2 * np.quantile(profile, 0.25)
        found[at] = int(counters[profile.argmax()]) if plain else None
    return found


def _central_lines(lines: Lines, peaks: list[int | None], guess: tuple[int, int]) -> Lines:
    """The line nearest to k = 0, of several forward images and several reversed ones."""
    ky, kz = (other if peak is None else peak for peak, other in zip(peaks, guess, strict=True))
    image = image_lines(lines)
    return np.array(
        [
            own[np.hypot(own["ky"] - ky, own["kz"] - kz).argmin()]
            for side in grouped(image, "reversed").values()
            for own in some_images(image[side], PROBED_IMAGES)
        ]
    )


def _centre_echoes(lines: Lines, fetch: Fetch, central: Lines, encoded: int) -> Iterable[str]:
    """Count each echo's centre as it will lie once the line is forward, and where the echo is.

    Writers disagree on whether a reversed line's centre counts from its end. Some give the middle
    of the line or of the matrix as the centre of an asymmetric echo.
    """
    notes = []
    for (backward, samples, stated), at in grouped(lines, "reversed", "samples", "centre").items():
        mirrored = samples - 1 - stated
        centre = samples // 2 if backward and abs(mirrored - stated) <= 1 else stated
        same = central[(central["samples"] == samples) & (central["centre"] == stated)]
        same = same[same["reversed"] == backward]
        heights = sum(np.linalg.norm(line, axis=0) for line in kept_samples(same, fetch))
        if np.max(heights) > 2 * np.median(heights):
            echo = int(np.argmax(np.flip(heights) if backward else heights))
            if backward and abs(mirrored - stated) > 1:
                centre = _nearest([stated, mirrored], echo)
            implied = (
                [samples - encoded // 2, encoded // 2] if encoded / 2 < samples < encoded else []
            )
            if abs(centre - echo) > _tolerance(samples) and implied:
                best = _nearest(implied, echo)
                if abs(best - echo) <= _tolerance(samples):
                    notes.append(f"The echo lies at sample {best}, not at the stated {centre}.")
                    centre = best
        lines["centre"][at] = centre
    return notes


def _width(image: Lines) -> int:
    """The size of the centred matrix that the usual readout needs."""
    before, after = np.where(image["reversed"], image["discard"].T[::-1], image["discard"].T)
    left, right = image["centre"] - before, image["samples"] - after - image["centre"]
    return commonest(np.maximum(2 * left, 2 * right - (right == left + 1)))


def _readout(
    x: Encoding, y: Encoding, width: int, central: Lines, fetch: Fetch, notes: list[str]
) -> Encoding | None:
    """The header's readout, with the lines' own oversampling, or None if it is not theirs."""
    if x.encoded / 2 < width <= 1.1 * x.encoded:
        if width > x.encoded + 2:
            notes.append(f"The readouts' {width} samples are cut to the header's {x.encoded}.")
        return x
    if min(x.encoded, x.shown, y.grid) < 1:
        return None
    factor = width / x.encoded
    changed = replace(
        x, encoded=width, encoded_fov=x.encoded_fov * factor, length=round(x.grid * factor)
    )
    if factor < 1 and changed.grid == x.shown:
        notes.append("The readouts lack the oversampling that the header gives them.")
        return changed
    if factor < 1:
        return x  # The resolution is reduced.
    square = x.has_fov and y.has_fov and np.isclose(x.pixel, y.pixel, rtol=0.02)
    if factor == 2 and x.grid == x.shown and square and _margins_are_empty(central, fetch):
        notes.append("The readouts are oversampled twice, which the header does not say.")
        return changed
    return None


def _margins_are_empty(central: Lines, fetch: Fetch) -> bool:
    """Whether the object keeps to the middle half of the view along the readout."""
    power = np.zeros(2)
    for line in kept_samples(central, fetch):
        outside = abs(np.fft.fftfreq(line.shape[1])) > 0.25
        power += np.bincount(outside, np.square(abs(np.fft.ifft(line))).sum(0), 2)
    return bool(power[1] < 0.01 * power[0])


def _phase_axis(
    axis: Encoding, image: Lines, name: str, peak: int | None, notes: list[str], room: bool
) -> Encoding | None:
    """The header's axis, about the lines' centre and with `room` for a few more, or else None."""
    measured = np.unique(image[name])
    first, last = int(measured[0]), int(measured[-1])
    if last - first >= axis.encoded * (_MOST_EXTRA if room else 1):
        return None
    claims = [*_stated(image, name), axis.centre]
    centre = claims[0] if peak is None else _nearest(claims, peak)
    step = int(np.diff(measured).max())
    fills = axis.holds(measured).all() and last - first + 2 * step > axis.encoded + 1
    if peak is not None and not fills and abs(centre - peak) > _tolerance(axis.encoded):
        # A partial Fourier scan runs to one edge of its matrix.
        end = max(last, axis.limits[1]) if axis.limits and axis.limits[1] < last + step else last
        implied = end - (axis.encoded - 1) // 2, first + axis.encoded // 2, (first + end + 1) // 2
        best = _nearest(implied, peak)
        if abs(best - peak) <= _tolerance(axis.encoded):
            centre = best
        elif abs(centre - peak) > axis.encoded / 8:
            centre = peak
    middle = first + axis.encoded // 2
    if last + 1 - first == axis.encoded and abs(centre - middle) == 1:
        centre = middle  # Counted from 1, or rounded down. No line of a full matrix is given up.
    if centre != axis.centre:
        notes.append(f"The centre of {name} is line {centre}, not the header's {axis.centre}.")
        axis = replace(axis, centre=centre)
    if extra := (~axis.holds(measured)).sum():
        notes.append(f"{extra} steps of {name} lie beyond the header's matrix of {axis.encoded}.")
        size = 2 * max(centre - first, last + 1 - centre)
        axis = replace(axis, encoded=size, length=axis.grid)
    return axis


def _spanned(counters: NDArray[np.int32], peak: int | None, width: int) -> Encoding:
    """The matrix that the counters span, with no header to go by."""
    measured = np.unique(counters)
    size, step = int(measured[-1]) + 1, int(np.diff(measured).max(initial=1))
    # The last lines may be missing only because they fall between an undersampled scan's steps.
    likely = (width, width // 2, size + size % 2)
    size = next((guess for guess in likely if size <= guess < size + step), size)
    # An echo may peak off the centre, so a square matrix needs more proof of partial Fourier.
    leeway = size / 8 if size in likely[:2] else _tolerance(size)
    if peak is None or abs(peak - size // 2) <= leeway:
        return Encoding(size, size, centre=size // 2)
    size = 2 * max(peak, size - peak)  # Partial Fourier.
    return Encoding(size, size, centre=peak)


def _centre_reference(lines: Lines, fetch: Fetch, centres: tuple[int, int]) -> None:
    """Renumber a separate reference scan, which may count its lines from 0, like the image."""
    which = having(lines, Role.REFERENCE)
    reference = lines[which]
    if not len(reference) or having(reference, Role.IMAGE).any():
        return
    middles = [
        (int(reference[name].min() + reference[name].max()) + 1) // 2 for name in _PHASE_AXES
    ]
    peaks = _peaks(reference, fetch, (middles[0], middles[1]))
    for name, centre, middle, peak in zip(_PHASE_AXES, centres, middles, peaks, strict=True):
        reach = np.ptp(reference[name]) / 4
        claims = [at for at in (*_stated(reference, name), centre) if abs(at - middle) <= reach]
        own = [*claims, middle][0] if peak is None else _nearest([*claims, middle], peak)
        lines[name][which] += centre - own


def _stated(lines: Lines, name: str) -> list[int]:
    """The centre that the lines themselves give, if they give one."""
    centre = commonest(lines[f"{name}_centre"])
    return [centre] if centre and lines[name].min() <= centre <= lines[name].max() else []


def _nearest(claims: Iterable[int], peak: int) -> int:
    """The first claim that is about as near to the peak as any."""
    distances = {claim: abs(claim - peak) for claim in claims}
    return next(at for at, far in distances.items() if far <= min(distances.values()) + 1)


def _tolerance(size: int) -> float:
    """How far from k = 0 the object's phase may put the strongest sample."""
    return 2 + size / 32


def _refuse_echo_trains(image: Lines) -> None:
    intervals = [
        np.median(own["clock"][8:] - own["clock"][:-8]) / 8
        for own in some_images(image, PROBED_IMAGES)
        if len(own) > 8 and np.ptp(own["clock"])
    ]
    if intervals and max(intervals) < _EPI_MS:
        raise missing_ramps("and polarities are missing")


def _check_finished(image: Lines, last: int) -> None:
    """Refuse a scan that stops well before its `last` line, lest it pass for partial Fourier.

    The frames of a gated scan are acquired together, so they are judged together.
    """
    final = [image[name] == image[name][-1] for name in ("set", "repetition", "slice")]
    measured = np.unique(image["ky"][np.all(final, 0)])
    if measured[-1] + 2 * np.diff(measured).max(initial=1) < last:
        raise UnfoldrError(
            f"The scan is cut off: it stops at line {measured[-1]} of {last}, with no end mark.",
            "Export or acquire it again.",
        )
