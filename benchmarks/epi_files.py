"""Made-up EPI: echo trains with known errors, as arrays, ISMRMRD files and twix files."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.raw_files import Array, Line, protocol, transform, write_mrd, write_twix

RAMPS = {"rampUpTime": 120, "flatTopTime": 300, "rampDownTime": 120, "acqDelayTime": 30}
READOUT = 480.0
Phase = Callable[[Array, Array], Array]
"""Radians at y and x, which run from -1 to 1."""


def phased(images: Array, phase: Phase) -> Array:
    y, x = ((np.arange(n) - n // 2) / (n / 2) for n in images.shape[-2:])
    return np.asarray(images * np.exp(1j * phase(y[:, None], x)))


def ghosted(
    images: Array, phase: Phase, rows: Iterable[int] | None = None, shots: Sequence[float] = (0,)
) -> Array:
    """K-space as ``--epi`` takes it. Backward lines have the `phase`, and each shot its own."""
    sides = transform(images), transform(phased(images, phase))
    kspace = np.zeros(images.shape, np.complex64)
    for at, row in enumerate(range(images.shape[-2]) if rows is None else rows):
        turn = np.exp(1j * shots[at % len(shots)])
        kspace[..., row, :] = sides[at // len(shots) % 2][..., row, :] * turn
    return kspace


def ramp_positions(width: int, sine: bool = False) -> Array:
    """Of twice `width` samples, in cycles per view, by summing the gradient in small steps."""
    up, flat, down, delay = RAMPS.values()
    times = np.linspace(0, up + flat + down, 54001)
    gradient = np.interp(times, np.cumsum([0, up, flat, down]), [0, 1, 1, 0])
    area = np.cumsum(np.sin(np.pi / 2 * gradient) if sine else gradient)
    read = np.ptp(np.interp([delay, delay + READOUT], times, area))
    at = delay + (np.arange(2 * width) + 0.5) * READOUT / (2 * width)
    return np.asarray((np.interp(at, times, area) - area[-1] / 2) * width / read)


def train(
    images: Array,
    phase: Phase,
    rows: Iterable[int],
    twix: bool = False,
    *,
    reference: bool = False,
    navigators: bool = True,
    sine: bool = False,
    shift: float = 0.0,
    **fields: Any,
) -> list[Line]:
    """One shot with its ramps sampled, after three navigators.

    `shift` is how many views along the image's x the receiver is tuned.
    """
    height, width = images.shape[-2:]
    k, x = ramp_positions(width, sine), (np.arange(width) - width // 2) / width
    lag = k - np.diff(k).max() * (np.arange(len(k)) - (len(k) - 1) / 2)
    waves = np.exp(-2j * np.pi * (np.outer(x, k) + shift * lag)) / (2 * width) ** 0.5
    sides = (
        transform(images, [-2]) @ waves,
        transform(phased(images, phase), [-2]) @ waves.conj(),
    )
    reverse, navigator, calibration = ("REFLECT", "PHASCOR", "PATREFSCAN") if twix else (22, 24, 20)
    flags = [calibration] * reference
    order = [(height // 2, back, [navigator]) for back in (1, 0, 1) if navigators]
    order += [(row, at % 2, []) for at, row in enumerate(rows)]
    return [
        Line(sides[back][:, row], row, [*flags, *own, *[reverse] * back], fields)
        for row, back, own in order
    ]


def write_epi(
    path: Path, lines: Iterable[Line], shape: Sequence[int], sine: bool = False, **options: Any
) -> Path:
    """Twix with the `options` in its protocol, or ISMRMRD with them for `write_mrd`."""
    height, width = shape[-2:]
    if path.suffix == ".dat":
        names = "RampupTime", "FlattopTime", "RampdownTime", "DelaySamplesTime"
        ramps = {f"alRegrid{n}[0]": v for n, v in zip(names, RAMPS.values(), strict=True)}
        ramps |= {"alRegridMode[0]": 4 if sine else 2, "aflRegridADCDuration[0]": READOUT}
        return write_twix(path, (protocol(width, height, **ramps | options), lines))
    stated = RAMPS | {"numSamples": 2 * width, "dwellTime": READOUT / (2 * width)}
    parameters = "".join(
        f"<userParameter{kind}><name>{name}</name><value>{value}</value></userParameter{kind}>"
        for name, value in stated.items()
        for kind in ["Double" if name == "dwellTime" else "Long"]
    )
    trajectory = (
        "epi</trajectory><trajectoryDescription><identifier>ConventionalEPI</identifier>"
        f"{parameters}</trajectoryDescription><trajectory>epi"
    )
    sizes = (2 * width, height, 1), (width, height, 1)
    return write_mrd(path, lines, *sizes, trajectory=trajectory, **options)
