"""Sizes for a scan whose header does not describe it, as with Pulseq's sequences."""

import numpy as np

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import COUNTERS, Encoding, Fetch, Lines, grouped, unsupported
from unfoldr.io.raw.sorting import Encodings

_MOST_PROBED = 4096


def encodings_from_lines(image: Lines, fetch: Fetch, claimed: Encodings | None) -> Encodings:
    """The matrix that the lines span. The `claimed` field of view holds only if its matrix does."""
    if np.ptp(image["ky"]) == 0:
        raise UnfoldrError(
            "All lines have the same counter, as in spectroscopy or an unlabelled Pulseq sequence.",
            "For a Cartesian scan, label the lines (LIN) or sort them into a .npy array.",
        )
    volumes = list(grouped(image, *COUNTERS).values())
    lines = image[volumes[len(volumes) // 2]]
    lines = lines[:: len(lines) // _MOST_PROBED + 1]
    peaks = np.array([np.abs(samples).sum(0, dtype=float).max() for samples in fetch(lines)])
    if len(peaks) > 8 and np.median(peaks) > 0.6 * peaks.max() > 0:
        raise unsupported("non-Cartesian (radial or spiral: every line crosses the centre)")
    strongest = lines[peaks.argmax()]
    samples, centre = int(strongest["samples"]), int(strongest["centre"])
    width = samples if centre == samples // 2 else 2 * max(centre, samples - centre)
    y, z = (_phase_axis(image[axis], int(strongest[axis]), width) for axis in ("ky", "kz"))
    if claimed and (claimed[0].encoded, claimed[1].encoded) == (width, y.encoded):
        depth = claimed[2] if z.encoded in (1, claimed[2].encoded) else z
        return claimed[0], claimed[1], depth
    return Encoding(width, width), y, z


def _phase_axis(counters: Lines, strongest: int, width: int) -> Encoding:
    measured = np.unique(counters)
    size, step = int(measured[-1]) + 1, int(np.diff(measured).max(initial=1))
    # The last lines may be missing only because they fall between an undersampled scan's steps.
    likely = (width, width // 2, size + size % 2)
    size = next((guess for guess in likely if size <= guess < size + step), size)
    # An echo may peak off the centre, so a square matrix needs more proof of partial Fourier.
    if abs(strongest - size // 2) <= (size / 8 if size in likely[:2] else 2 + size / 32):
        return Encoding(size, size, centre=size // 2)
    size = 2 * max(strongest, size - strongest)  # Partial Fourier.
    return Encoding(size, size, centre=strongest)
