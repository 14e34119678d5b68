"""The four fits, from a slice's images to its maps in BIDS's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from unfoldr.relaxometry.exponentials import fit_decay, fit_recovery, time_constant
from unfoldr.relaxometry.fat_water import conjugated, fat_and_water, fit_fat_water, is_reversed
from unfoldr.relaxometry.least_squares import Values
from unfoldr.relaxometry.pixels import Estimate, Pixels
from unfoldr.relaxometry.precession import alias_period

ERROR = "_stderr"
"""What ends the name of a map's standard error."""

UNITS = {
    **dict.fromkeys(("T1map", "T2map", "T2starmap"), "s"),
    "R2starmap": "1/s",
    "fieldmap": "Hz",
    "PDFFmap": "%",
    **dict.fromkeys(("S0map", "water", "fat"), "arbitrary"),
}


@dataclass(frozen=True)
class Mapper:
    """What is the same for all the slices of a scan.

    Attributes:
        model: ``t1``, ``t2``, ``t2star`` or ``fat-water``.
        times: In milliseconds, ascending.
        bright: The scan's bright signal.
        tesla: The field strength, for fat and water.
        bipolar: Whether odd and even echoes may differ in phase.
        reversed: Whether the images are to be conjugated, for fat to lie below water.
    """

    model: str
    times: Values
    bright: float
    tesla: float = 0.0
    bipolar: bool = True
    reversed: bool = False

    def names(self, phased: bool) -> list[str]:
        """Its maps, the chief one first."""
        return {
            "t1": ["T1map", "S0map"],
            "t2": ["T2map", "S0map"],
            "t2star": ["R2starmap", "T2starmap", *["fieldmap"] * phased, "S0map"],
            "fat-water": ["PDFFmap", "water", "fat", "R2starmap", "fieldmap"],
        }[self.model]

    def oriented(self, slices: Sequence[Values]) -> "Mapper":
        """With the sense of precession that these `slices` show."""
        model = fat_and_water(self.times, self.tesla)
        filled = (pixels for pixels in map(self._pixels, slices) if pixels.mask.any())
        return replace(self, reversed=is_reversed(model, filled, self.bipolar))

    def __call__(self, images: Values, beside: Values | None = None) -> dict[str, Values]:
        """Each map and its standard error, with NaN where there is no signal.

        Args:
            images: ``(time, y, x)``.
            beside: The field map of a neighbouring slice, which this one's will continue.
        """
        pixels, maps = self._pixels(images), {}
        found = self._fitted(pixels) if pixels.mask.any() else {}
        for name in self.names(np.iscomplexobj(images)):
            scale = self.bright if UNITS[name] == "arbitrary" else 1
            for end, values in zip(("", ERROR), found.get(name, np.zeros((2, 0))), strict=True):
                maps[name + end] = pixels.image(scale * values, np.nan)
        if beside is not None and (period := 1000 * alias_period(self.times)):
            steps = maps["fieldmap"] - beside
            if len(steps := steps[np.isfinite(steps)]):
                maps["fieldmap"] -= period * np.round(np.median(steps) / period)
        return maps

    def _pixels(self, images: Values) -> Pixels:
        precision = np.complex64 if np.iscomplexobj(images) else np.float32
        with np.errstate(invalid="ignore"):
            pixels = Pixels.of((images / self.bright).astype(precision))
        return conjugated(pixels) if self.reversed else pixels

    def _fitted(self, pixels: Pixels) -> dict[str, Estimate]:
        if self.model == "fat-water":
            model = fat_and_water(self.times, self.tesla)
            return fit_fat_water(pixels, model, model.trial(pixels, self.bipolar).ramp)
        if self.model == "t1":
            found = fit_recovery(pixels, self.times)
        else:
            found = fit_decay(pixels, self.times, self.bipolar)
        rates = {"R2starmap": "rate", "fieldmap": "field"}
        return {
            **dict.fromkeys(self.names(False), time_constant(found["rate"], self.times)),
            "S0map": Estimate(abs(found["S0"].value), found["S0"].error),
            **{n: Estimate(*np.multiply(1000, found[k])) for n, k in rates.items() if k in found},
        }
