"""EPI samples its gradients' ramps too. One least-squares matrix takes such a line to the grid."""

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.fourier import fft, resize
from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.lines import Lines, Role, Samples, grouped, having
from unfoldr.io.raw.readouts import Encoding, Readouts
from unfoldr.io.reading import damaged

Floats = NDArray[np.float64]

_WEAKEST = 0.2  # A singular value this far below the flat top's would amplify noise five times.
_MOST_SAMPLES = 2048


def lobe(
    times: tuple[float, float, float, float, float], samples: int, steps: int, sine: bool = False
) -> Floats:
    """`EchoTrain.kx` under a trapezoid, or under a lobe whose ramps are quarters of a `sine`.

    Args:
        times: The ramp up, the flat top, the ramp down, the first sample's delay and the readout.
        samples: How many the readout has.
        steps: How many steps of k it spans.
        sine: The ramps' shape.

    Returns:
        No positions at all, if the times are missing or do not hold the readout.
    """
    up, flat, down, delay, duration = times
    if not (min(times) >= 0 and 0 < duration <= 1.01 * (up + flat + down - delay) < np.inf):
        return np.zeros(0)

    def ramp(time: Floats, length: float) -> Floats:
        share = time.clip(0, length) / (length or 1)
        return length * (2 / np.pi * (1 - np.cos(np.pi / 2 * share)) if sine else share**2 / 2)

    def area(time: Floats) -> Floats:
        """Counted from the middle of the lobe's."""
        before = ramp(time, up) + (time - up).clip(0, flat)
        return before - ramp(up + flat + down - time, down)

    whole, read = area(np.array([0, up + flat + down])), area(np.array([delay, delay + duration]))
    middles = delay + (np.arange(samples) + 0.5) * duration / samples
    return np.asarray((area(middles) - whole.mean()) * steps / np.ptp(read))


def missing_ramps(evidence: str) -> UnfoldrError:
    return UnfoldrError(
        f"This is EPI, and its ramp times {evidence}.",
        "They are twix's alRegridRampupTime and the like, ISMRMRD's rampUpTime and flatTopTime, or "
        "Pulseq's .seq (--trajectory). Export the scan with them.",
    )


def resample_ramps(readouts: Readouts) -> Readouts:
    """Put an EPI scan's lines on an even grid, forwards, and without their oversampling."""
    train, (x, y, z) = readouts.epi, readouts.encodings
    if not train or train.kx is None:
        return readouts
    if not len(train.kx):
        raise missing_ramps("are missing, or do not hold the readout")
    if min(x.encoded, x.kept) < 2 or not x.grid / 2 <= x.encoded * x.kept <= _MOST_SAMPLES * x.grid:
        raise damaged(f"its header claims a readout of {x.encoded} steps for {x.shown} pixels")
    table, forward = readouts.lines, train.kx
    backward = -forward if train.kx_reversed is None else train.kx_reversed
    image = having(table, Role.IMAGE)
    if (table["samples"][image] != len(forward)).any() or len(forward) > _MOST_SAMPLES:
        raise missing_ramps(
            f"are for {len(forward)} samples, while its lines have {table['samples'][image].max()}"
        )
    reference = having(table, Role.REFERENCE) & ~image
    alternate = table["reversed"] | table["turned"]
    gradient_echo = reference & (alternate[image].any() and not alternate[reference].any())
    which = having(table, Role.ENCODED | Role.POLARITY) & (table["samples"] == len(forward))
    which |= gradient_echo
    view = x.grid / x.kept
    width = round(x.encoded / view)

    # The kinds of line, each with its matrix.
    kinds, matrices, spans = np.zeros(len(table), int), list[Samples](), []
    marked = table[which]
    marked["role"], marked["tuned"] = gradient_echo[which], np.nan_to_num(marked["tuned"]).round(1)
    for at in grouped(marked, "role", "reversed", "turned", "samples", "centre", "tuned").values():
        line = marked[at[0]]
        if line["role"]:
            k = (np.arange(line["samples"]) - line["centre"]) * train.reference_step
        else:
            k = backward if line["reversed"] else backward[::-1] if line["turned"] else forward
        shift = float(line["tuned"]) / (x.pixel * x.kept) if x.pixel else 0.0
        kinds[np.flatnonzero(which)[at]] = len(matrices)
        matrices.append(_matrix(tuple(k / view), width, shift) * np.float32(view**0.5))
        reached = np.array([k.min() / view - 0.75, k.max() / view + 0.75]) + width // 2
        spans.append(np.ceil(reached).clip(0, width) * [1, -1] + [0, width])

    def resampled(lines: Lines, samples: Samples) -> Samples:
        own, result = kind_of(lines), np.empty((*samples.shape[:2], width), np.complex64)
        for kind in np.unique(own):
            chosen = samples[own == kind]
            made = chosen.reshape(-1, chosen.shape[-1]) @ matrices[kind]
            result[own == kind] = made.reshape(*chosen.shape[:2], width)
        return result

    order = np.argsort(table["address"], kind="stable")
    addresses = table["address"][order]

    def kind_of(lines: Lines) -> NDArray[Any]:
        return kinds[order[np.searchsorted(addresses, lines["address"])]]

    result = readouts.mapped(resampled, which)
    lines = result.lines
    lines["role"][~which & having(lines, Role.ENCODED | Role.POLARITY)] = 0
    lines["samples"][which], lines["centre"][which] = width, width // 2
    lines["discard"][which] = np.array(spans)[kinds[which]]
    # A column that only one polarity reaches would pass for undersampling.
    lines["discard"][image] = lines["discard"][image].max(0)
    # Noise goes as 1 / dwell, so this keeps a noise scan true to the new samples.
    gains = np.array([np.square(abs(matrix)).sum() / width for matrix in matrices])
    lines["dwell"][which] /= gains[kinds[which]]
    lines["turned"] |= lines["reversed"]
    lines["reversed"] = False
    fov = x.pixel * x.kept
    return replace(result, encodings=(Encoding(width, x.kept, fov, fov, length=x.kept), y, z))


@lru_cache(maxsize=16)
def _matrix(places: tuple[float, ...], width: int, shift: float) -> Samples:
    """``(sample, width)``: from samples at these `places` in k to whole steps about k = 0.

    The profile is fitted over as wide a view as the samples resolve, so that what lies outside
    the image does not fold into it. A receiver that is tuned to a `shift`, in views along -x,
    turns the phase evenly in time, where it should turn with k.
    """
    k = np.array(places)
    steps = np.diff(k)
    fastest = steps[abs(steps).argmax()]
    size = max(width, min(int(width / abs(fastest) + 1e-6), 4 * width))
    waves = np.exp(-2j * np.pi * np.outer(k, np.arange(size) - size // 2) / width) / width**0.5
    left, values, right = np.linalg.svd(waves, full_matrices=False)
    kept = values > _WEAKEST / max(abs(fastest), 1) ** 0.5
    inverse = (left[:, kept].conj() / values[kept]) @ right[kept].conj()
    lag = k - fastest * np.arange(len(k))
    tuning = np.exp(-2j * np.pi * shift * (lag - lag[abs(k).argmin()]))
    return np.asarray(tuning[:, None] * fft(resize(inverse, [width]), [-1]), np.complex64)
