"""When the frames of a video are shown, and how wide its pixels are."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from unfoldr.errors import UnfoldrError

USUAL_RATE = Fraction(25)

_WIDEST = 16
_JITTER = 0.25  # Of a frame's time. Containers round times, some to a hundredth of a second.
_LONGEST = 1e7  # Seconds.


@dataclass(frozen=True)
class Playback:
    """How frames are shown.

    Attributes:
        rate: Frames a second; their mean if it varies.
        times: If it varies, the second at which each frame starts, and then the end of the last.
        aspect: A pixel's width over its height: the sample aspect ratio.
    """

    rate: Fraction = USUAL_RATE
    times: tuple[float, ...] = ()
    aspect: Fraction = Fraction(1)

    def __post_init__(self) -> None:
        rising = all(0 <= a < b < _LONGEST for a, b in itertools.pairwise(self.times))
        if self.rate <= 0 or not rising:
            raise UnfoldrError("The frames' times do not increase.", "Copy or export it again.")
        if not 1 <= _WIDEST * self.aspect <= _WIDEST**2:
            raise UnfoldrError(
                f"It claims pixels {self.aspect} times as wide as high.",
                "Export it again with its true aspect ratio.",
            )

    @classmethod
    def timed(
        cls, starts: Sequence[Fraction], end: Fraction, rates: Sequence[Fraction]
    ) -> "Playback":
        """At the first of `rates` that fits the frames' times, and if none does, at those times."""
        times = np.array([time - starts[0] for time in (*starts, end)], float)
        for rate in rates:
            if abs(times * float(rate) - np.arange(len(times))).max() <= _JITTER:
                return cls(rate)
        mean = (len(starts) / (end - starts[0])).limit_denominator(2**20)
        return cls(mean, tuple(times.tolist()))

    def clock(self) -> tuple[Fraction, Sequence[int]]:
        """The time base to encode in, and `times` in its ticks."""
        if not self.times:
            return 1 / (self.rate.limit_denominator(1001) or self.rate), range(2**62)
        per_second = 1000 * math.ceil(1.01e-3 / np.diff(self.times).min())
        ticks = [round(time * per_second) for time in self.times]
        step = math.gcd(*ticks)  # AVI spends some bytes on every tick.
        return Fraction(step, per_second), [tick // step for tick in ticks]

    def shown_size(self, height: int, width: int) -> tuple[int, int]:
        """A frame's height and width in square pixels. Neither shrinks."""
        return max(height, round(height / self.aspect)), max(width, round(width * self.aspect))
