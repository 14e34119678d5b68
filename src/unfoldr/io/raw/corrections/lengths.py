"""The length of a readout: as a scanner splits it, as the matrix needs it, and oversampled."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import COUNTERS, Fetch, Lines, Role, Samples, commonest, having
from unfoldr.io.raw.readouts import Encoding, Readouts
from unfoldr.io.raw.sorting import spans
from unfoldr.mri.data.scan import check_size
from unfoldr.mri.noncartesian.units import GivenTrajectory

_MAX_EMPTINESS = 512
"""How many times more samples a header's matrix may have than the file holds."""


def join_segments(readouts: Readouts) -> Readouts:
    """Keep the shots of the usual length, and join them if the user's trajectory is longer."""
    if readouts.cartesian:
        return readouts
    lines, fetch = readouts.lines.copy(), readouts.fetch
    image = having(lines, Role.IMAGE)
    lines["role"][image & (lines["samples"] != commonest(lines["samples"][image]))] = 0
    if isinstance(given := readouts.choices.trajectory, GivenTrajectory):
        image, length = having(lines, Role.IMAGE), given.points.shape[-2]
        lengths = np.full(max(int(lines["samples"][image].sum()) // length, 1), length)
        shots, fetch = joined(lines[image], fetch, lengths) or (lines[image], fetch)
        lines = np.concatenate([shots, lines[~image]])
    return replace(readouts, lines=lines, fetch=fetch)


def joined(lines: Lines, fetch: Fetch, lengths: NDArray[Any]) -> tuple[Lines, Fetch] | None:
    """The readouts of these `lengths` that a scanner has split into `lines`, if they add up."""
    ends, wanted = (np.cumsum(each, dtype=np.int64) for each in (lines["samples"], lengths))
    if ends[-1] != wanted[-1] or not np.isin(wanted, ends).all():
        return None
    if len(lines) == len(lengths):
        return lines, fetch
    segments = np.split(lines, np.searchsorted(ends, wanted[:-1]) + 1)
    whole = np.concatenate([each[:1] for each in segments])
    whole["samples"], whole["discard"][:, 1] = lengths, [own["discard"][-1, 1] for own in segments]
    parts = dict(zip(whole["address"].tolist(), segments, strict=True))

    def fetch_whole(lines: Lines) -> Iterator[Samples]:
        for at, address in enumerate(lines["address"].tolist()):
            yield np.concatenate(list(fetch(parts.get(address, lines[at : at + 1]))), 1)

    return whole, fetch_whole


def check_fit(readouts: Readouts) -> Readouts:
    """Refuse a Cartesian matrix that the lines cannot fill, before anything is allocated for it."""
    if not readouts.cartesian:
        return readouts
    image = readouts.of_role(Role.IMAGE)
    coils = int(image["coils"][0])
    count = math.prod(len(np.unique(image[counter])) for counter in COUNTERS)
    for x, y, z in product(*((axis.encoded, axis.grid) for axis in readouts.encodings)):
        check_size(coils, (y, x), count * z)
        if count * x * y * z > _MAX_EMPTINESS * int(image["samples"].sum()):
            raise UnfoldrError(
                f"The header claims {count} images of {x}×{y}×{z}, far more than the file holds.",
                "The file is damaged. Export it again.",
            )
    start, stop, _ = spans(image, width := readouts.encodings[0].encoded)
    if (stop - start < image["samples"] / 4).mean() > 0.1:
        raise UnfoldrError(
            f"The readouts have {image['samples'][0]} samples, centred on sample "
            f"{image['centre'][0]}, which do not fit the header's matrix of {width}.",
            "If this is not spectroscopy or non-Cartesian data, export the scan again.",
        )
    return readouts


def on_matrix(lines: Lines, samples: Iterable[Samples], width: int) -> Samples:
    """``(line, coil, width)``, with k = 0 in the middle and zeros where nothing was measured."""
    whole = np.zeros((len(lines), lines["coils"][0], width), np.complex64)
    places = np.transpose(spans(lines, width)).tolist()
    for line, own, (start, stop, shift) in zip(whole, samples, places, strict=True):
        line[:, start:stop] = own[:, start - shift : stop - shift]
    return whole


def remove_oversampling(readouts: Readouts) -> Readouts:
    """Crop the view of a 2-D scan's lines. The transforms are unitary: noise keeps its power.

    An asymmetric echo is left alone, since cropping would smear samples into its unmeasured side.
    A 3-D scan is cropped when it is sorted, which transforms its readouts anyway.
    """
    image, (x, y, z) = readouts.of_role(Role.IMAGE), readouts.encodings
    if not readouts.cartesian or np.ptp(image["kz"]):
        return readouts
    old, (new, rest) = x.encoded, divmod(x.encoded * x.kept, x.grid)
    start, stop, _ = spans(image, old)
    if rest or new == old or new > x.kept or start.any() or (stop < old).any():
        return readouts

    # The kept pixels, in the plain transform's order. One phase stands for all four shifts.
    pixels = np.fft.ifftshift(np.arange(new) - new // 2)
    phase = np.exp(2j * np.pi * pixels * (new // 2 / new - old // 2 / old)).astype(np.complex64)

    def cropped(lines: Lines, samples: Samples) -> Samples:
        profiles = (
            np.fft.ifft(on_matrix(lines, samples, old), norm="ortho").take(pixels, -1) * phase
        )
        return np.asarray(np.fft.fft(profiles, norm="ortho"))

    which, view = having(readouts.lines, Role.ENCODED), x.pixel * x.kept
    start, stop, _ = spans(readouts.lines[which], old)
    columns = (np.arange(new) - new // 2) * old // new + old // 2
    start, stop = np.searchsorted(columns.clip(0, old - 1), [start, stop])
    result = readouts.mapped(cropped, which)
    result.lines["samples"][which], result.lines["centre"][which] = new, new // 2
    result.lines["discard"][which] = np.stack([start, new - stop], 1)
    return replace(result, encodings=(Encoding(new, x.kept, view, view, length=x.kept), y, z))
