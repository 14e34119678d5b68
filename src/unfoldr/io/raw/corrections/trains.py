"""EPI's echo trains: their shots and navigators, and the ghosts that they leave."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.raw.corrections.lengths import on_matrix
from unfoldr.io.raw.lines import COUNTERS, Lines, Role, Samples, commonest, grouped, having
from unfoldr.io.raw.readouts import Readouts
from unfoldr.io.raw.siemens import TICK_MS
from unfoldr.io.raw.sorting import spans
from unfoldr.mri.corrections.ghosts.model import Train, navigator_phase
from unfoldr.mri.corrections.ghosts.tracking import GhostTracker
from unfoldr.mri.data.averages import in_phase
from unfoldr.mri.data.header import EchoPlanar

_MOST_SHOTS = 16


def shots_of(rows: NDArray[Any]) -> NDArray[np.intp]:
    """The shot of each of an image's lines, in their order. A new one starts where ky goes back."""
    steps = np.diff(rows)
    back = steps * np.sign(np.median(steps) if len(steps) else 0) < 0
    back[1:] &= ~back[:-1]  # A shot may run the other way.
    return np.cumsum([0, *back])


def separate_volumes(readouts: Readouts) -> Readouts:
    """Make each average a volume where it has a phase of its own that cannot be undone here.

    Diffusion volumes lie along ``repetition``, in the order of acquisition.
    """
    if not (train := readouts.epi):
        return readouts
    lines, imaging = readouts.lines.copy(), having(readouts.lines, Role.IMAGE)
    image = lines[imaging]
    weighted = train.diffusion or image["diffusion"][:, 0].any()
    averages = len(np.unique(image["average"]))
    if not weighted and (averages == 1 or _is_one_full_shot(image)):
        return readouts
    names = ("set", "repetition", "time", "average") if readouts.whole else ("set", "average")
    volumes = sorted(grouped(image, *names).values(), key=lambda at: at[0])
    for name in names:
        lines[name] = 0
    for number, at in enumerate(volumes):
        lines["repetition" if readouts.whole else "set"][np.flatnonzero(imaging)[at]] = number
    weightings = np.nan_to_num(image["diffusion"][[at[0] for at in volumes]])
    known = tuple(map(tuple, weightings.tolist())) if weightings.any() else ()
    readouts = replace(readouts, lines=lines, header=replace(readouts.header, diffusion=known))
    note = f"Its {averages} averages may each have a phase of their own, and are kept as volumes."
    return readouts.noted(note) if averages > 1 else readouts


def _is_one_full_shot(image: Lines) -> bool:
    first = next(iter(grouped(image, *COUNTERS, "average").values()))
    return bool((abs(np.diff(image["ky"][first])) == 1).all() and not np.ptp(image["kz"]))


def describe_train(readouts: Readouts) -> Readouts:
    """With `Header.epi`, as the order of the first image's lines shows it."""
    if not (train := readouts.epi):
        return readouts
    image, y, header = readouts.of_role(Role.IMAGE), readouts.encodings[1], readouts.header
    rows = image["ky"][next(iter(grouped(image, *COUNTERS, "average", "kz").values()))]
    if not np.ptp(rows):
        return readouts
    step, shots = commonest(np.diff(rows)) or 1, int(shots_of(rows).max()) + 1
    stride = commonest(np.diff(np.unique(rows)))
    epi = EchoPlanar(
        direction=header.flips[1] * int(np.sign(step)),
        spacing=train.spacing / abs(step) * y.grid / y.kept,
        acceleration=stride,
        shots=shots,
        partial_fourier=min(1.0, int(np.ptp(rows) + 2 * stride - 1) / y.encoded),
    )
    if shots > 1 and (train.diffusion or header.diffusion):
        note = (
            "Only a constant and a slope along x are taken from the phase of each diffusion shot."
        )
        header = readouts.noted(note).header
    # The clock's ticks are coarser than the protocol's TR.
    stated = [shots * each for each in header.sequence.get("TR", ())]
    steps = {
        axis: next((each for each in stated if abs(each - found) <= TICK_MS), found)
        for axis, found in header.time_steps.items()
    }
    return replace(readouts, header=replace(header, epi=epi, time_steps=steps))


def remove_ghosts(readouts: Readouts) -> Readouts:
    """Give the lines of each EPI image one phase, and those of each EPI reference scan too."""
    if not readouts.epi or not readouts.cartesian:
        return readouts
    table, (x, y, z) = readouts.lines, readouts.encodings
    used = np.flatnonzero(having(table, Role.ENCODED))
    kinds = table[used]
    kinds["role"] = having(kinds, Role.IMAGE)
    found = grouped(kinds, "role", "slice", "echo", "kz", *COUNTERS[:3], "average")
    keys, images = list(found), [used[at] for at in found.values()]
    image_of, place = np.full((2, len(table)), -1, np.int32)
    for number, at in enumerate(images):
        image_of[at], place[at] = number, np.arange(len(at))
    # A run starts with its first frame, at the centre of kz.
    firsts: dict[tuple[int, ...], int] = {}
    for n in sorted(range(len(keys)), key=lambda n: (abs(keys[n][3] - z.centre), images[n][0])):
        firsts.setdefault(keys[n][:3], n)
    references = {key[1]: number for key, number in reversed(firsts.items()) if not key[0]}
    averages = {key[:-1]: number for number, key in reversed(list(enumerate(keys)))}
    navigators = _navigators(table, readouts.coils)

    def read(at: NDArray[np.intp]) -> Samples:
        return on_matrix(table[at], readouts.fetch(table[at]), x.encoded)

    def train(number: int) -> Train:
        lines = table[at := images[number]]
        samples, backward, shots = read(at), lines["turned"], shots_of(lines["ky"])
        shots *= shots.max() < _MOST_SHOTS
        navigator, turns = None, ()
        if blocks := navigators.get(int(lines["slice"][0])):
            starts = at[np.unique(shots, return_index=True)[1]]
            before = (np.searchsorted([each[0] for each in blocks], starts) - 1).clip(0)
            own = [read(blocks[each]) for each in before]
            navigator = navigator_phase(own[0], table["turned"][blocks[before[0]]])
            if len(set(before)) > 1:
                products = np.nan_to_num([np.vdot(own[0][0], each[0]) for each in own])
                turns = tuple(np.angle(products))
        elif np.array_equal(lines["ky"][backward], lines["ky"][~backward]):
            navigator = navigator_phase(samples, backward)  # Each line is read both ways.
        folded = bool(keys[number][0]) and readouts.bands > 1
        return Train(samples, lines["ky"] - y.centre, backward, shots, navigator, turns, folded)

    @lru_cache(maxsize=4)
    def corrected(number: int) -> Samples:
        own, key = train(number), keys[number][:3]
        if not key[0] and not own.backward.any():
            return own.samples  # A gradient-echo reference.
        guide = references.get(key[1]) if key[0] and not own.folded else None
        if (tracker := readouts.learnt.get(name := ("ghost", *key, guide is None))) is None:
            reference = None
            if guide is not None:
                reference = corrected(guide), table["ky"][images[guide]] - y.centre
            first = own if number == firsts[key] else train(firsts[key])
            tracker = GhostTracker(first, reference)
            tracker = readouts.learnt.setdefault(name, tracker) if first.samples.any() else tracker
        samples, first_average = tracker.corrected(own), averages[keys[number][:-1]]
        if number == first_average or not own.is_full:
            return samples
        return in_phase(samples, corrected(first_average))

    def fetch(lines: Lines) -> Iterator[Samples]:
        for address in lines["address"].tolist():
            if image_of[address] < 0:
                yield from readouts.fetch(table[address : address + 1])
            else:
                yield corrected(int(image_of[address]))[place[address]]

    lines = table.copy()
    start, stop, _ = spans(table[used], x.encoded)
    lines["address"] = np.arange(len(lines))
    lines["samples"][used], lines["centre"][used] = x.encoded, x.encoded // 2
    lines["discard"][used] = np.stack([start, x.encoded - stop], 1)
    means = "its navigators and its samples" if navigators else "its samples"
    note = f"This is EPI. Its ghosts are corrected by {means}."
    return replace(readouts, lines=lines, fetch=fetch).noted(note)


def _navigators(table: Lines, coils: int) -> dict[int, list[NDArray[np.intp]]]:
    """For each slice, the navigators that come between two of its trains, in their order."""
    wanted = having(table, Role.POLARITY) & (table["coils"] == coils) & (table["samples"] > 1)
    used, blocks = np.flatnonzero(wanted | having(table, Role.ENCODED)), {}
    for (place,), members in grouped(table[used], "slice").items():
        at = used[members]
        runs = np.split(at, np.flatnonzero(np.diff(table["role"][at] * wanted[at])) + 1)
        if own := [run for run in runs if wanted[run[0]]]:
            blocks[place] = own
    return blocks
