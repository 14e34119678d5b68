"""What a scan has whatever its sampling: its axes, its slices' order and places, and its noise."""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.raw.lines import COUNTERS, NOISE_LINES, Fetch, Key, Lines, Role, Samples, grouped
from unfoldr.io.raw.readouts import Readouts
from unfoldr.mri.data.geometry import Geometry
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.scan import Position


@dataclass(frozen=True)
class Layout:
    """The images among corrected readouts.

    Attributes:
        image: Their lines.
        counters: The values that each counter takes, in the order of its axis.
        header: With the slices' geometry.
        noise: The covariance of one measured sample, if a noise scan gives it.
    """

    image: Lines
    counters: Mapping[str, NDArray[np.int32]]
    header: Header
    noise: Samples | None

    @classmethod
    def of(cls, readouts: Readouts, only: Mapping[str, int]) -> Self:
        """Of the images that have the counters in `only`."""
        image = readouts.of_role(Role.IMAGE)
        for counter, value in only.items():
            image = image[image[counter] == value]
        counters = {counter: np.unique(image[counter]) for counter in COUNTERS}
        counters["slice"], geometry = slices_of(image, readouts)
        count = math.prod(map(len, counters.values()))
        if empty := count - len(grouped(image, *COUNTERS)):
            note = f"{empty} of the {count} images have no lines, and are left empty."
            readouts = readouts.noted(note)
        dwell = float(image["dwell"][0])
        noise = _noise_covariance(readouts.of_role(Role.NOISE), readouts.fetch, dwell)
        if noise is not None:
            readouts = readouts.noted("Its noise scan is used to whiten the coils.")
        header = replace(readouts.header, geometry=geometry)
        if header.epi and not np.ptp(image["kz"]):
            times = _slice_times(image, counters["slice"])
            header = replace(header, epi=replace(header.epi, slice_times=times))
        return cls(image, counters, header, noise)

    @property
    def axes(self) -> dict[str, int]:
        return {name: len(values) for name, values in self.counters.items() if len(values) > 1}

    def key(self, position: Position) -> Key:
        return tuple(int(self.counters[name][position.get(name, 0)]) for name in COUNTERS)


def slices_of(image: Lines, readouts: Readouts) -> tuple[NDArray[np.int32], Geometry]:
    """The slice counters in anatomical order, and the geometry of those slices."""
    counters, first = np.unique(image["slice"], return_index=True)
    encodings, flips = readouts.encodings, np.array(readouts.header.flips)[:, None]
    x, y, z = (axis.pixel for axis in encodings)
    spacing = (x, y, z or 1.0) if x and y and (z or encodings[2].encoded == 1) else None
    centres, directions = image["position"][first], image["directions"][first]
    if not ((abs(centres) < 1e5).all() and (abs(directions) < 2).all()):
        return counters, Geometry(spacing)
    centres, directions = centres.astype(float), directions.astype(float) * flips
    orthonormal = np.allclose(directions @ directions.mT, np.eye(3), atol=1e-3)
    places = np.unique(np.concatenate([centres, directions[:, 2]], 1), axis=0)
    if not orthonormal or len(places) < len(counters):
        return counters, Geometry(spacing)
    parallel = np.allclose(directions, directions[0], atol=1e-3)
    order = np.argsort(centres @ directions[0, 2] if parallel else counters, kind="stable")
    placed = Geometry(spacing, centres[order], directions[order]) if spacing else Geometry()
    return counters[order], placed


def _slice_times(image: Lines, slices: NDArray[np.int32]) -> tuple[float, ...]:
    """The milliseconds from the first slice's first line to each slice's, if there is a clock."""
    starts = np.array([image["clock"][(image["slice"] == each).argmax()] for each in slices])
    return tuple((starts - starts.min()).tolist()) if np.ptp(image["clock"]) else ()


def _noise_covariance(lines: Lines, fetch: Fetch, dwell: float) -> Samples | None:
    """``E[n nᴴ]`` of one sample that took `dwell`, or None if the noise lines cannot tell it.

    Noise power goes as 1 / dwell. Only the central half of each line's spectrum is used: the
    receiver's filter rolls off outside it, and the object lies inside.
    """
    lines = lines[:NOISE_LINES]
    spectra = []
    for line, samples in zip(lines, fetch(lines), strict=True):
        before, after = line["discard"]
        if not np.isfinite(kept := samples[:, before : -after or None].astype(complex)).all():
            return None
        band = abs(np.fft.fftfreq(kept.shape[1])) <= 0.25
        timed = 0 < dwell < np.inf and 0 < line["dwell"] < np.inf
        scale = (float(line["dwell"]) / dwell) ** 0.5 if timed else 1.0
        spectra.append(np.fft.fft(kept, norm="ortho")[:, band] * scale)
    if not spectra or (noise := np.concatenate(spectra, 1)).shape[1] < 2 * len(noise):
        return None
    covariance = (noise @ noise.conj().T / noise.shape[1]).astype(np.complex64)
    with suppress(np.linalg.LinAlgError):
        return covariance if np.isfinite(np.linalg.cholesky(covariance)).all() else None
    return None
