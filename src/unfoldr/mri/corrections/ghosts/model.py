"""An echo train, the phase errors that give it ghosts, and their removal."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Complex = NDArray[np.complex64]
Floats = NDArray[np.float64]

POWERS = (0, 0), (1, 0), (2, 0), (3, 0), (0, 1), (1, 1), (0, 2), (2, 1)
"""Of x and y, in the terms of the phase between the polarities."""
LINEAR, ALONG_X = 2, 4


@dataclass(frozen=True)
class Train:
    """The lines of one EPI image, all running forwards.

    Attributes:
        samples: ``(line, coil, kx)``, on an even grid.
        rows: Each line's ky, counted from the centre.
        backward: Whether it was read from +kx to -kx.
        shots: Its shot, counted from 0.
        navigator: What `navigator_phase` gives, if there are navigators.
        turns: Each shot's phase as its navigators have it, if they do.
        folded: Whether several slices lie on each other.
    """

    samples: Complex
    rows: NDArray[Any]
    backward: NDArray[np.bool_]
    shots: NDArray[Any]
    navigator: Complex | None = None
    turns: tuple[float, ...] = ()
    folded: bool = False

    @cached_property
    def profiles(self) -> Complex:
        """The lines along x, in the plain transform's order."""
        return np.asarray(np.fft.ifft(self.samples), np.complex64)

    @property
    def is_full(self) -> bool:
        """Whether it is one shot of neighbouring lines, each ghost falling on one other pixel."""
        steps = abs(np.diff(self.rows)) == 1
        turns = np.diff(self.backward)
        return bool(steps.all() and turns.all() and not self.shots.any() and not self.folded)


def navigator_phase(samples: Complex, backward: NDArray[np.bool_]) -> Complex | None:
    """For each x, the backward navigators times the conjugate of the forward ones.

    The mean of the first and third has the off-resonance phase of the second.
    """
    if backward.all() or not backward.any():
        return None
    forth, back = (np.fft.ifft(samples[side].mean(0)) for side in (~backward, backward))
    product = (back * forth.conj().astype(complex)).sum(0)
    return product / peak if 0 < (peak := abs(product).max()) < np.inf else None


@dataclass(frozen=True)
class Ghost:
    """The phase errors of one image.

    Attributes:
        polarity: The backward lines' phase less the forward ones', in radians for each `POWERS`.
            x and y run from -1 to 1.
        shots: ``(shot, 2)``: the constant and the slope along x of each shot's phase.
    """

    polarity: Floats
    shots: Floats

    def removed(self, train: Train) -> Complex:
        """The train's samples without it."""
        x, sign = positions(train.samples.shape[-1]), np.where(train.backward, 0.5, -0.5)
        phases = sign[:, None] * np.polyval(self.polarity[:ALONG_X][::-1], x)
        if len(self.shots) > 1:
            phases += self.shots[train.shots] @ [x**0, x]
        profiles = train.profiles * unturn(phases)[:, None]
        if self.polarity[ALONG_X:].any() and train.is_full:
            profiles = self._unmixed(profiles, train)
        return np.asarray(np.fft.fft(profiles), np.complex64)

    def _unmixed(self, profiles: Complex, train: Train) -> Complex:
        """Solve each pair of pixels half a view apart, whose phases differ, from both polarities.

        Turned by the other pixel's phase, the polarities' images cancel that pixel, and leave this
        one times the cosine of the difference.
        """
        height = 2 * int(max(-train.rows.min(), train.rows.max() + 1))
        sides = np.zeros((2, height, *profiles.shape[1:]), np.complex64)
        sides[train.backward.astype(int), train.rows] = profiles
        terms = phase_terms(positions(profiles.shape[-1]), positions(height))[ALONG_X:]
        half = np.tensordot(self.polarity[ALONG_X:], terms, 1)[:, None] / 2
        gain = 1 / np.cos(half - np.roll(half, height // 2, 0)).clip(0.5).astype(np.float32)
        forth, back = np.fft.ifft(sides, axis=1)
        image = forth * (gain * unturn(-half)) + back * (gain * unturn(half))
        return np.asarray(np.fft.fft(image, axis=0)[train.rows])


def positions(size: int) -> Floats:
    """From -1 to 1 across the view, in the plain transform's order."""
    return 2 * np.fft.fftfreq(size)


def phase_terms(x: Floats, y: Floats) -> Floats:
    """``(term, y, x)``. A pixel is turned by the phase of the one whose ghost falls on it."""
    return np.array([np.outer(np.roll(y, len(y) // 2) ** b, x**a) for a, b in POWERS])


def unturn(phases: Floats) -> Complex:
    """``exp(-i phases)``. In single precision the sine and cosine are many times as fast."""
    single = phases.astype(np.float32)
    return np.asarray(np.cos(single) - 1j * np.sin(single))


def fitted_line(values: NDArray[Any]) -> Floats:
    """The constant and slope of the linear phase that fits `values` along x best."""
    x, fine = positions(len(values)), 16 * len(values)
    spectrum = np.fft.fft(np.fft.fftshift(values), fine)
    slope = np.pi * np.fft.fftfreq(fine)[abs(spectrum).argmax()] * len(values)
    line = np.array([np.angle(values @ np.exp(-1j * slope * x)), slope])
    return line + regression(values * np.exp(-1j * (line[0] + slope * x)))[0]


def regression(values: NDArray[Any]) -> tuple[Floats, float]:
    """The line through small phases, weighted by the magnitudes, and its χ² against none."""
    root, phases = np.sqrt(abs(values)), np.angle(values)
    design = root[:, None] * np.vander(positions(len(values)), LINEAR, increasing=True)
    line = np.linalg.lstsq(design, root * phases)[0]
    fitted = design @ line
    points = (root**2).sum() ** 2 / ((root**4).sum() or 1)
    return line, points * (fitted @ fitted) / (np.square(root * phases - fitted).sum() + 1e-300)
