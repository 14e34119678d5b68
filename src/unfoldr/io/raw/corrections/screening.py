"""Check what each line's flags and counters claim: is it image data, of which image, which way?

Every step edits the table in place, and yields a note on what it changed.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import (
    COUNTERS,
    PLAIN,
    PROBED_LINES,
    Fetch,
    Lines,
    Role,
    commonest,
    count_distinct,
    grouped,
    having,
    image_lines,
    kept_samples,
    numbered,
    some_images,
    unsupported,
)
from unfoldr.io.raw.readouts import Readouts

_PROBED_COILS = 8
_OBLONG = 2.8
"""No image has this many more lines than samples, nor samples than lines."""


@np.errstate(all="ignore")
def screen(readouts: Readouts) -> Readouts:
    """Leave a role only to the lines that can be used, and make their counters tell the truth."""
    lines, fetch = readouts.lines.copy(), readouts.fetch
    notes = list(
        _skip_unusable(lines, Role.SORTED | Role.POLARITY if readouts.epi else Role.SORTED)
    )
    if readouts.cartesian and not readouts.paired:
        notes += _split_sets(lines)
        notes += _skip_navigators(lines, fetch, readouts.trusted)
        lines["centre"] = np.where(lines["centre"], lines["centre"], lines["samples"] // 2)
        notes += _mark_reversed(lines)
        notes += _unmark_forward(lines, fetch)
    return replace(readouts, lines=lines).noted(*notes)


def _skip_unusable(lines: Lines, used: Role) -> Iterator[str]:
    image_lines(lines)
    if skipped := (~having(lines, used)).sum():
        yield (
            f"{skipped} navigator, feedback or other lines that are not part of the image were "
            "skipped."
        )
    empty = (lines["discard"].sum(1) >= lines["samples"]) | (lines["coils"] < 1)
    if empty[having(lines, Role.IMAGE)].all():
        raise UnfoldrError(
            "Its image lines hold no samples: their counts of samples or channels are 0.",
            "Only the headers were saved. Export the scan again.",
        )
    yield from _skip(lines, empty, "lines that hold no samples")
    foreign = lines["coils"] != image_lines(lines)["coils"][0]
    yield from _skip(
        lines, foreign, "lines with another number of channels, such as a body coil's,"
    )


def _skip(lines: Lines, which: NDArray[np.bool_], what: str, role: int = 0) -> Iterator[str]:
    if count := (which & having(lines, Role.SORTED)).sum():
        yield f"{count} {what} were skipped."
    lines["role"][which] = role


def _split_sets(lines: Lines) -> Iterator[str]:
    """A sequence's own counter names images if it repeats the same lines, and else only shots."""
    for counter in lines["user"].T:
        image = having(lines, Role.IMAGE)
        if len(values := np.unique(counter[image])) == 1:
            continue
        merged, split = count_distinct(lines[image]), count_distinct(lines[image], counter[image])
        if split > merged and 2 * split > len(values) * merged:
            lines["set"] = numbered(lines["set"], counter)
            yield f"A user counter tells {len(values)} images apart, and they are read as sets."


def _skip_navigators(lines: Lines, fetch: Fetch, trusted: bool) -> Iterator[str]:
    """An echo or set with no phase encoding is a navigator. If all lack it, there is no image."""
    image = np.flatnonzero(having(lines, Role.IMAGE))
    if not np.ptp(lines["ky"][image]):
        if trusted:
            raise unsupported("spectroscopy or other phase-less (one line of k-space)")
        raise UnfoldrError(
            "All lines have the same counter, as in spectroscopy or an unlabelled Pulseq sequence.",
            "Give the sequence's .seq file with --trajectory, or label the lines (LIN).",
        )
    kinds = [image[at] for at in grouped(lines[image], "set", "echo", "samples").values()]
    level, alike, peaked = np.transpose([_likeness(lines[kind], fetch) for kind in kinds])
    flat = level > 0.5
    # Only a sheet one pixel thin gives Cartesian lines that are so level, and they are all alike.
    if (flat & (peaked > 4) & ((alike < 0.98) | (not trusted))).all():
        raise UnfoldrError(
            "This is non-Cartesian data: every line crosses the centre, as radial shots do.",
            "Give its trajectory with --trajectory: a file, or radial180, radial360 or golden.",
        )
    unencoded = flat & (alike > 0.7)
    if not unencoded.all():
        navigator = np.zeros(len(lines), bool)
        for kind, skipped in zip(kinds, unencoded, strict=True):
            navigator[kind] = skipped
        yield from _skip(
            lines, navigator, "navigator lines, labelled as image lines,", Role.NAVIGATOR
        )


def _likeness(lines: Lines, fetch: Fetch) -> tuple[float, float, float]:
    """How lines of one length compare across ky, as the least that any probed image shows.

    Returns:
        The weak lines' peaks over the strong ones', the correlation of lines far apart, and a
        line's peak over its median.
    """
    found = []
    for own in some_images(lines, 2):
        if len(own) <= PROBED_LINES // 2:
            return 0.0, 0.0, 0.0
        own = own[np.argsort(own["ky"], kind="stable")]
        spread = np.unique(np.linspace(0, len(own) - 1, PROBED_LINES).astype(int))
        samples = np.stack(list(kept_samples(own[spread], fetch)))
        heights = np.linalg.norm(samples, axis=1)
        peaks = heights.max(1)
        if not peaks.all():
            return 0.0, 0.0, 0.0
        units = samples.reshape(len(spread), -1) / np.linalg.norm(heights, axis=1)[:, None]
        alike = np.median(abs((units.conj() * np.roll(units, len(spread) // 3, 0)).sum(1)))
        weak, strong = np.quantile(peaks, [0.25, 0.9])
        found.append([weak / strong, alike, np.median(peaks) / (np.median(heights) or np.inf)])
    level, alike, peaked = np.min(found, 0)
    return level, alike, peaked


def _mark_reversed(lines: Lines) -> Iterator[str]:
    """Some writers mark a reversed readout only by negating its direction."""
    used = np.flatnonzero(having(lines, Role.ENCODED))
    marked = 0
    for at in grouped(lines[used], "slice").values():
        own = lines[used[at]]
        first = own[np.lexsort([own["echo"], own["reversed"], ~having(own, Role.IMAGE)])[0]]
        readout, phase, _ = (own["directions"] * first["directions"]).sum(2).T
        negated = used[at[(readout < -0.99) & (phase > 0.99)]]
        marked += (~lines["reversed"][negated]).sum()
        lines["reversed"][negated], lines["directions"][negated] = True, first["directions"]
    if marked:
        yield f"{marked} lines with a negated readout direction were turned round."


def _unmark_forward(lines: Lines, fetch: Fetch) -> Iterator[str]:
    """Others have turned the samples round, and left the mark. The object's outline shows it."""
    image = image_lines(lines)
    image = image[image["samples"] == commonest(image["samples"])]
    image = image[np.isin(image["slice"], image["slice"][image["reversed"]])]
    forward = image[~image["reversed"]]
    if not len(forward):
        return
    outlines = []
    for place in np.unique([own["slice"][0] for own in some_images(forward, 3)]):
        own = image[image["slice"] == place]
        sides = own[~own["reversed"]], own[own["reversed"]]
        outlines.append([_outline(side, fetch) for side in sides])
    known, doubtful = np.swapaxes(outlines, 0, 1)
    mirrored = np.roll(doubtful[..., ::-1], 1, -1)
    if 3 * np.linalg.norm(doubtful - known) < np.linalg.norm(mirrored - known):
        yield f"{lines['reversed'].sum()} lines marked as reversed are stored forwards."
        lines["turned"] = lines["reversed"]
        lines["reversed"] = False


def _outline(lines: Lines, fetch: Fetch) -> NDArray[np.float64]:
    """The ``(coil, x)`` projection of the first image's central lines, at unit length."""
    own = lines[next(iter(grouped(lines, *COUNTERS).values()))]
    distance = np.hypot(*(own[axis] - np.median(own[axis]) for axis in ("ky", "kz")))
    central = own[np.argsort(distance, kind="stable")[:128]]
    outline = np.sqrt(sum(abs(np.fft.ifft(line)) ** 2 for line in kept_samples(central, fetch)))
    return np.asarray(outline / (np.linalg.norm(outline) or 1))


def check_labelled(image: Lines, fetch: Fetch) -> None:
    """Refuse lines that no counter tells apart, if they are of several images."""
    if _run_on(image, fetch) or _differ(some_images(image, 1)[0], fetch):
        raise UnfoldrError(
            f"Its {len(image)} lines are of several echoes, slices, repetitions or partitions, "
            "and have no labels that say which.",
            "Give the sequence's .seq file with --trajectory, which tells them apart.",
        )


def _differ(image: Lines, fetch: Fetch) -> bool:
    """Whether every line comes again, and the strongest then differs by more than its phase."""
    repeats = list(grouped(image, "average", "ky", "kz", "samples").values())
    if min(map(len, repeats)) < 2:
        return False
    firsts = kept_samples(image[[at[0] for at in repeats]], fetch)
    heights = np.array([np.linalg.norm(line) for line in firsts])
    first, *others = kept_samples(image[repeats[heights.argmax()]], fetch)
    turned = (line * np.exp(1j * np.angle(np.vdot(line, first))) for line in others)
    # The weakest line bounds the noise.
    allowed = 0.1 * heights.max() + 2 * heights.min()
    return any(np.linalg.norm(line - first) > allowed for line in turned)


def _run_on(image: Lines, fetch: Fetch) -> bool:
    """Whether the line counter only counts readouts, and runs on through several images."""
    rows, columns = len(image), int(image["samples"][0])
    if (np.diff(image["ky"]) != 1).any() or np.ptp(image["samples"]):
        return False
    if rows > _OBLONG * columns:
        return True
    lines = np.array([line[:_PROBED_COILS] for line in kept_samples(image, fetch)])
    most = int(rows / max(columns / _OBLONG, PROBED_LINES))
    counts = [count for count in range(2, most + 1) if not rows % count]
    return any(_in_turn(lines, count) or _interleaved(lines, count) for count in counts)


def _in_turn(lines: NDArray[np.complex128], count: int) -> bool:
    """Whether the lines are `count` runs that peak at one place. One image has one centre."""
    runs = np.linalg.norm(lines, axis=1).max(1).reshape(count, -1)
    ends = runs[:, [0, 1, -2, -1]].max(1)
    places = runs[runs.max(1) > PLAIN * ends].argmax(1)
    return len(places) > 1 and bool(np.ptp(places) <= 2)


def _interleaved(lines: NDArray[np.complex128], count: int) -> bool:
    """Whether ``(line, coil, sample)`` takes a line from each of `count` images in turn.

    Read as one image, that shows `count` copies. The lines' profiles, or their likeness to the
    next, then vary with exactly that period; or a line is more like its own image's next.
    """
    profiles, at = np.fft.ifft(lines).reshape(len(lines), -1), len(lines) // count
    image = abs(np.fft.ifft(profiles, axis=0))
    if (image * np.roll(image, at, 0)).sum() < 0.15 * np.square(image).sum():
        return False  # Where a copy would lie, there is nothing.
    heights = np.linalg.norm(profiles, axis=1, keepdims=True)
    envelope = np.max([np.roll(heights, by) for by in range(-count, count + 1)], 0)
    units = profiles / envelope.clip(1e-30)
    same, following, own = (
        np.square(abs(np.fft.fft(units.conj() * np.roll(units, lag, 0), axis=0))).sum(1)
        for lag in (0, 1, count)
    )
    around = at + np.array([-3, -2, -1, 1, 2, 3])
    periodic = any(power[at] > 2.5 * power[around].max() for power in (same, following))
    # Two objects side by side have that likeness too, so it needs a surplus of lines.
    return periodic or bool(len(lines) > lines.shape[2] and own[0] > 2 * following[0])
