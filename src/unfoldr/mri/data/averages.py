"""The phase by which each average has drifted, so that merging them loses no signal."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from unfoldr.core.filters import blur
from unfoldr.core.fourier import fft, ifft
from unfoldr.mri.data.plane import Plane

Samples = NDArray[Any]
"""Complex ``(coil, ky, kx)``, zero where nothing was measured."""

_TAPS = 3
_REACH = 4
_CENTRE = 64


def merged(averages: Sequence[Plane[Any]], factors: Sequence[complex]) -> Samples:
    """The mean of the `averages` that measured each sample, each times its factor."""
    total = sum(by * each.samples for by, each in zip(factors, averages, strict=True))
    return np.asarray(total / np.maximum(sum(each.mask for each in averages), 1, dtype="f4"))


def drift_corrections(averages: Iterable[Samples], reference: Samples | None) -> list[complex]:
    """For each average, the unit factor that gives it the phase of those before it.

    Averages that share samples are compared there. One that shares none is compared with what a
    GRAPPA kernel, fitted to the fully sampled `reference`, predicts from the others' lines. That
    holds whatever the reference's own contrast and phase are.
    """
    factors: list[complex] = []
    total: Any = None
    counts: Any = None
    for plane in averages:
        average = np.nan_to_num(plane.astype(complex), posinf=0, neginf=0)
        measured, factor = average.any(0), 1 + 0j
        if total is None:
            total, counts = np.zeros_like(average), np.zeros(measured.shape)
        elif (shared := measured & (counts > 0)).any():
            # A mask as an index gives Fortran's order, which each product would copy.
            before, now = (
                v.reshape(len(v), -1).compress(shared.ravel(), 1) for v in (total, average)
            )
            factor = _turn(before / counts[shared], now)
        elif reference is not None:
            factor = _turn(*_predicted(total / np.maximum(counts, 1), average, reference))
        total += factor * average
        counts += measured
        factors.append(factor)
    return factors


def in_phase(lines: Samples, first: Samples) -> Samples:
    """Neighbouring `lines` ``(line, coil, kx)`` whose image has the smooth phase of the `first`'s.

    In one shot of EPI, motion gives each average a phase that varies across the image.
    """
    if lines.shape != first.shape:
        return lines
    own, wanted = (ifft(each, (0, 2)) for each in (lines, first))
    product = (own.conj() * wanted).sum(1, complex)
    # Much less smoothing would align the noise too, and so raise its floor.
    turn = np.exp(1j * np.angle(blur(product.real, 1.5) + 1j * blur(product.imag, 1.5)))
    return fft(own * turn[:, None].astype(np.complex64), (0, 2))


def _turn(wanted: Samples, found: Samples) -> complex:
    """``exp(i arg⟨found, wanted⟩)``, or 1 unless that angle is well clear of its standard error."""
    product = np.vdot(found, wanted)
    if not product:
        return 1
    coherence = min(float(abs(product) / np.linalg.norm(wanted) / np.linalg.norm(found)), 1.0)
    spread = np.sqrt((1 - coherence**2) / (2 * found.size)) / coherence
    clear = spread < 0.1 and abs(np.angle(product)) > max(3 * spread, 1e-5)
    return complex(product / abs(product)) if clear else 1


def _predicted(known: Samples, average: Samples, reference: Samples) -> tuple[Samples, Samples]:
    """The average's central lines as predicted from the `known` lines, and as measured."""
    known, average, reference = map(_middle, (known, average, reference))
    sources, targets = (np.flatnonzero(plane.any((0, 2))) for plane in (known, average))
    kernels = defaultdict(list)
    for row in targets:
        beside = [*sources[sources < row][-1:], *sources[sources > row][:1]]
        if offsets := tuple(at - row for at in beside if abs(at - row) <= _REACH):
            kernels[offsets].append(row)
    pairs = [np.zeros((2, 0, len(known)), complex)]
    for offsets, rows in kernels.items():
        places = np.arange(max(-offsets[0], 0), reference.shape[1] - max(offsets[-1], 0))
        if len(places) < _TAPS or min(reference.shape[2], known.shape[2]) < _TAPS:
            continue
        matrix = _patches(reference, places, offsets)
        gram = matrix.conj().T @ matrix
        gram += (1e-4 * gram.trace() / len(gram) or 1) * np.eye(len(gram))
        weights = np.linalg.solve(gram, matrix.conj().T @ _targets(reference, places))
        at = np.array(rows)
        pairs.append(np.stack([_patches(known, at, offsets) @ weights, _targets(average, at)]))
    predicted, measured = np.concatenate(pairs, 1)
    return predicted, measured


def _middle(plane: Samples) -> Samples:
    rows, columns = (slice(max(n - _CENTRE, 0) // 2, (n + _CENTRE) // 2) for n in plane.shape[1:])
    return np.nan_to_num(plane[:, rows, columns].astype(complex), posinf=0, neginf=0)


def _patches(plane: Samples, rows: NDArray[np.intp], offsets: tuple[int, ...]) -> Samples:
    """A row for each target sample, with its neighbours in all coils at these `offsets` of ky."""
    windows = sliding_window_view(plane[:, rows[:, None] + offsets], _TAPS, -1)
    return windows.transpose(1, 3, 0, 2, 4).reshape(-1, len(plane) * len(offsets) * _TAPS)


def _targets(plane: Samples, rows: NDArray[np.intp]) -> Samples:
    return plane[:, rows, _TAPS // 2 : -(_TAPS // 2)].reshape(len(plane), -1).T
