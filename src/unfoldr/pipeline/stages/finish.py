"""Finish: what the user wants done to the picture, beyond recovering it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from unfoldr.core.fastpath import inference_copy
from unfoldr.errors import UnfoldrError
from unfoldr.models.loading import load_model, shipped
from unfoldr.mri.auto.denoiser import Denoiser
from unfoldr.mri.auto.denoising import NoiseRemoval
from unfoldr.mri.corrections.ringing import interpolated, without_ringing
from unfoldr.mri.corrections.shading import normalised
from unfoldr.mri.data.image import Image
from unfoldr.pipeline.method import Method

_STRONGEST = 4.0
_FINEST = 4


@dataclass(frozen=True)
class Finish:
    """The options of `reconstruct` that change the picture."""

    repair: bool = True
    denoise: NoiseRemoval | None = None
    normalise: bool = False
    unring: bool = False
    interpolate: int = 1

    def __post_init__(self) -> None:
        if not 1 <= self.interpolate <= _FINEST:
            raise UnfoldrError(
                f"The interpolation factor is {self.interpolate}.", f"Give 1 to {_FINEST}."
            )

    @property
    def needs_image(self) -> bool:
        """Whether any step comes after the pictures are gathered, where gradients do not reach."""
        return self.normalise or self.unring or self.interpolate > 1

    @property
    def record(self) -> dict[str, str]:
        """What the outputs say of it."""
        steps = [f"denoised at {self.denoise.strength:g}"] if self.denoise else []
        steps += ["normalised"] * self.normalise + ["ringing removed"] * self.unring
        steps += [f"interpolated by {self.interpolate}"] * (self.interpolate > 1)
        return {"processing": ", ".join(steps)} if steps else {}

    def around(self, method: Method) -> Method:
        """`method`, with the steps that need the coils."""
        return method.then(self.denoise) if self.denoise else method

    def image(self, image: Image, notes: Sequence[str]) -> Image:
        """`image`, after the steps that need all its pictures, and with further `notes`."""
        image = normalised(image) if self.normalise else image
        image = without_ringing(image) if self.unring else image
        image = interpolated(image, self.interpolate) if self.interpolate > 1 else image
        return replace(image, header=replace(image.header, notes=(*image.header.notes, *notes)))


def denoising(wanted: bool, strength: float | None) -> NoiseRemoval | None:
    """The step for the options ``denoise`` and ``denoise_strength``."""
    if strength is None:
        if not wanted:
            return None
        strength = 1.0
    if not 0 < strength <= _STRONGEST:
        raise UnfoldrError(
            f"The denoising strength is {strength}.",
            f"Give one above 0 and up to {_STRONGEST:g}. The default is 1.",
        )
    return NoiseRemoval(
        cast(Denoiser, inference_copy(load_model(shipped("denoiser")).network)), strength
    )
