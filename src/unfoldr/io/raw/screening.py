"""Weigh what each line's flags and counters claim: is it image data, of which image, which way?

Every step edits the table in place, and yields a note on what it changed.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import (
    COUNTERS,
    Fetch,
    Lines,
    Role,
    commonest,
    grouped,
    having,
    image_lines,
    kept_samples,
    some_images,
    unsupported,
)

_PROBED_LINES = 16


def screen(lines: Lines, fetch: Fetch, trusted: bool) -> Iterator[str]:
    """Leave a role only to the lines that can be used, and make their counters tell the truth."""
    if skipped := (lines["role"] == 0).sum():
        yield (
            f"{skipped} navigator, feedback or other lines that are not part of the image were "
            "skipped."
        )
    yield from _skip_unusable(lines)
    yield from _split_sets(lines)
    yield from _skip_navigators(lines, fetch, trusted)
    lines["centre"] = np.where(lines["centre"], lines["centre"], lines["samples"] // 2)
    yield from _mark_reversed(lines)
    yield from _unmark_forward(lines, fetch)


def _skip_unusable(lines: Lines) -> Iterator[str]:
    image_lines(lines)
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


def _skip(lines: Lines, which: NDArray[np.bool_], what: str) -> Iterator[str]:
    if count := (which & (lines["role"] != 0)).sum():
        lines["role"][which] = 0
        yield f"{count} {what} were skipped."


def _split_sets(lines: Lines) -> Iterator[str]:
    """A sequence's own counter names images if it repeats the same lines, and else only shots."""
    for counter in lines["user"].T:
        image = having(lines, Role.IMAGE)
        if len(values := np.unique(counter[image])) == 1:
            continue
        keys = [lines[name][image] for name in (*COUNTERS, "average", "ky", "kz")]
        merged, split = (np.unique(k, axis=1).shape[1] for k in (keys, [*keys, counter[image]]))
        if split > merged and 2 * split > len(values) * merged:
            pairs = np.stack([lines["set"], counter])
            lines["set"] = np.unique(pairs, axis=1, return_inverse=True)[1].ravel()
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
        yield from _skip(lines, navigator, "navigator lines, labelled as image lines,")


def _likeness(lines: Lines, fetch: Fetch) -> tuple[float, float, float]:
    """How lines of one length compare across ky, as the least that any probed image shows.

    Returns:
        The weak lines' peaks over the strong ones', the correlation of lines far apart, and a
        line's peak over its median.
    """
    found = []
    for own in some_images(lines, 2):
        if len(own) <= _PROBED_LINES // 2:
            return 0.0, 0.0, 0.0
        own = own[np.argsort(own["ky"], kind="stable")]
        spread = np.unique(np.linspace(0, len(own) - 1, _PROBED_LINES).astype(int))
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
    used = np.flatnonzero(having(lines, Role.IMAGE | Role.REFERENCE))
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
        lines["reversed"] = False


def _outline(lines: Lines, fetch: Fetch) -> NDArray[np.float64]:
    """The ``(coil, x)`` projection of the first image's central lines, at unit length."""
    own = lines[next(iter(grouped(lines, *COUNTERS).values()))]
    distance = np.hypot(*(own[axis] - np.median(own[axis]) for axis in ("ky", "kz")))
    central = own[np.argsort(distance, kind="stable")[:128]]
    outline = np.sqrt(sum(abs(np.fft.ifft(line)) ** 2 for line in kept_samples(central, fetch)))
    return np.asarray(outline / (np.linalg.norm(outline) or 1))
