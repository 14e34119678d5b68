"""The options of ``fit``, and what each of its models needs."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal, NamedTuple

from unfoldr.errors import UnfoldrError
from unfoldr.io.images.bids import is_nifti
from unfoldr.options.groups import (
    Computing,
    MethodSource,
    Name,
    Reading,
    Source,
    Writing,
    known_methods,
    listed,
    to_read,
)
from unfoldr.options.record import folder_to_write, positive


class Needs(NamedTuple):
    """What a model needs.

    Attributes:
        setting: What varies between its images, as a header names it.
        least: The fewest images.
        shortest: If no time reaches so many milliseconds, they were given in seconds.
    """

    setting: str
    least: int
    shortest: float

    @property
    def words(self) -> str:
        return {"TE": "echo times", "TI": "inversion times"}[self.setting]


NEEDS = {
    "t1": Needs("TI", 3, 20),
    "t2": Needs("TE", 2, 1),
    "t2star": Needs("TE", 2, 0.2),
    "fat-water": Needs("TE", 3, 0.2),
}


def _known(flag: str, model: str) -> None:
    if model not in NEEDS:
        raise UnfoldrError(f"There is no fit {model!r}.", f"Use one of: {', '.join(NEEDS)}.")


@dataclass(frozen=True)
class FitOptions(Reading, Computing, Writing):
    """Map T1, T2, R2* or the fat fraction, from a scanner's file or from images."""

    model: Annotated[str, _known]
    """t1 for inversion recovery, t2 for spin echoes, or t2star or fat-water for gradient echoes."""
    source: Source | Sequence[Name]
    """A scanner's file; NIfTI with its sidecars, as one file of the series or as its folder; or a
    .npy of images (echo, [slice,] y, x). A .npy is k-space if --axes or --trajectory is given.

    Or such an array, or a list of NIfTI files."""
    output: Annotated[Name | None, folder_to_write] = None
    """The folder for the maps, their standard errors and report.html."""
    _: KW_ONLY
    times: str | Sequence[float] | None = None
    """The echo or inversion times in ms, such as 1.2,2.4,3.6. By default the header's."""
    tesla: Annotated[float | None, positive(30)] = None
    """The field strength, for fat-water. By default the header's."""
    precession: Literal["auto", "as-stored", "reversed"] = "auto"
    """For fat-water: whether the phase of fat falls behind that of water as the images are stored,
    or when they are conjugated. By default the better fit decides."""
    bipolar: bool = True
    """Look for a phase between odd and even echoes that is linear along the readout, and remove
    it."""
    method: Annotated[MethodSource | None, known_methods] = None
    """How k-space is reconstructed first, as for recon."""

    def __post_init__(self) -> None:
        super().__post_init__()
        # recon splits a BIDS name into a file for each echo, so that name itself may not exist.
        names = [each for each in listed(self.source) if isinstance(each, Name)]
        to_read("--source", [each for each in names if names[1:] or not is_nifti(each)])
        if self.times is not None:
            self.check(self.given_times, "--times")

    @property
    def needs(self) -> Needs:
        return NEEDS[self.model]

    @property
    def given_times(self) -> list[float]:
        times = () if self.times is None else self.times
        try:
            return [
                *map(float, times.replace(",", " ").split() if isinstance(times, str) else times)
            ]
        except ValueError:
            raise UnfoldrError(
                f"--times {times} is not a list of numbers.", "Give milliseconds, such as 10,20,40."
            ) from None

    def check(self, times: Sequence[float], giver: str) -> None:
        """Refuse `times` that cannot determine the model. The `giver` is named."""
        needs, shown = self.needs, f"{giver} gives {', '.join(f'{t:g}' for t in times)} ms"
        if not all(0 <= time < math.inf for time in times):
            raise UnfoldrError(f"{shown}.", "Give --times that are finite, and not negative.")
        if len(set(times)) < len(times):
            raise UnfoldrError(
                f"{shown}, so the {needs.words} are repeated.",
                "Give --times with one time for each image, and average images that share one.",
            )
        if len(times) < needs.least:
            raise UnfoldrError(
                f"{shown}, which is too few: {self.model} needs at least {needs.least} times.",
                f"Give images at {needs.least} or more {needs.words}.",
            )
        if max(times) < needs.shortest:
            raise UnfoldrError(
                f"{shown}, too short for {needs.words}: they seem to be seconds.",
                "Give --times in milliseconds.",
            )
