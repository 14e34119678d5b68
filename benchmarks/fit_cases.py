"""Simulated echo trains with known maps. They share no code with the fits."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Values = NDArray[Any]

PPM = np.array([1.3, 2.1, 0.9, 5.3, 4.2, 2.75]) - 4.7
WEIGHTS = np.array([0.70, 0.12, 0.088, 0.047, 0.039, 0.006])


class Body(NamedTuple):
    """A trunk in a layer of fat, with organs, a lung, and two arms that do not touch it."""

    density: Values
    fraction: Values
    rate: Values
    field: Values
    phase: Values

    @classmethod
    def random(cls, side: int, seed: int, hertz: float = 700) -> "Body":
        rng = np.random.default_rng(seed)
        y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
        maps = np.zeros((3, side, side))

        def paint(cy: float, cx: float, ry: float, rx: float, *values: float) -> None:
            maps[:, np.hypot((y - cy) / ry, (x - cx) / rx) < 1] = np.array(values)[:, None]

        for cx, ry, rx in ((0, 0.8, 0.68), (-0.85, 0.2, 0.12), (0.85, 0.2, 0.12)):
            paint(0, cx, ry, rx, 1, 0.92, 45)
            paint(0, cx, 0.85 * ry, 0.85 * rx, 0.7, 0.02, 35)
        for fraction in (0, 0.1, 0.25, 0.5, 0.75, 1):
            place, radii = rng.uniform(-0.35, 0.35, 2), rng.uniform(0.08, 0.2, 2)
            paint(*place, *radii, rng.uniform(0.5, 1), fraction, rng.uniform(25, 150))
        paint(-0.35, 0.2, 0.15, 0.12, 0, 0, 0)
        field = np.tensordot(rng.normal(size=5), [x, y, x * y, x * x, y * y], 1)
        for cy, cx, height in rng.uniform(-0.7, 0.7, (3, 3)):
            field += 2 * height * np.exp(-((y - cy) ** 2 + (x - cx) ** 2) / 0.08)
        inside = field[maps[0] > 0]
        field = hertz * (2 * (field - inside.min()) / np.ptp(inside) - 1)
        return cls(maps[0] * (1 + 0.3 * y), maps[1], maps[2], field, 1 + 2 * x - y * y)

    def echoes(self, times: Values, tesla: float = 3, bipolar: float = 0) -> Values:
        """At `times` in ms. Odd and even echoes lie `bipolar` samples apart in k-space."""
        seconds = np.asarray(times)[:, None, None] / 1000
        fat = np.exp(2j * np.pi * 42.577478 * tesla * seconds[..., None] * PPM) @ WEIGHTS
        mixture = self.density * (1 - self.fraction + self.fraction * fat)
        ramp = bipolar * (0.3 + np.pi * np.linspace(-0.5, 0.5, self.field.shape[1]))
        phase = self.phase + ramp * (-1) ** np.arange(len(seconds))[:, None, None]
        return mixture * np.exp(1j * phase + (2j * np.pi * self.field - self.rate) * seconds)


def noisy(images: Values, deviation: float, seed: int = 0) -> Values:
    """With complex noise of this `deviation` in each part."""
    noise = np.random.default_rng(seed).normal(0, deviation, (2, *images.shape))
    return (images + noise[0] + 1j * noise[1]).astype(np.complex64)
