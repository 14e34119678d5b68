"""The recipe of the MRI paper's networks."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from unfoldr.errors import UnfoldrError
from unfoldr.models.family import Family, Recipe
from unfoldr.models.settings import Section
from unfoldr.mri.data.scan import MAX_COILS

if TYPE_CHECKING:
    from torch import nn

    from unfoldr.mri.network.model import Network
    from unfoldr.mri.network.schemes import Scheme

Coils = Annotated[int, Field(ge=1, le=MAX_COILS)]

_MOST_COMPONENTS = 32
_MOST_FEATURES = 2048


class ModelSettings(Section):
    """The ``[model]`` table. `Network` explains the fields that it takes."""

    scheme: Literal["standard", "bootstrap", "residual", "iterative"] = "iterative"
    domain: Literal["image", "kspace"] = "image"
    width: int = Field(32, ge=1)
    """The U-Net's first width, which doubles with each stage."""
    stages: int = Field(2, ge=1, le=7)
    iterations: int = Field(4, ge=2, le=64)
    """N of the iterative scheme."""
    bootstraps: int = Field(4, ge=2, le=64)
    """N of the bootstrap scheme."""
    keep: float = Field(0.92, gt=0, le=1)
    """The share of the samples outside the calibration region that a bootstrap mask keeps."""
    attention: Literal["paper", "branches", "none"] = "paper"
    """``paper`` is ``branches`` (equation 44) for bootstrap, and otherwise a 1×1 convolution.
    ``none`` is the plain sum or mean."""
    turn: Literal["none", "principal", "local"] = "local"
    """How the coils are rotated: onto principal components, and with ``local`` also in each
    pixel."""
    consistent: bool = True
    """Put the measured samples back, after each iteration and at the end."""
    coils: tuple[Coils, Coils] | None = None
    """The least and the greatest number that the model takes; by default the training data's."""
    components: Coils | None = None
    """By default the greatest number of coils, and at most 32 if they are turned. Weaker components
    stay as measured."""

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if self.width * 2 ** (self.stages - 1) > _MOST_FEATURES:
            raise ValueError(f"the last stage would have more than {_MOST_FEATURES} features")
        return self


class DataSettings(Section):
    """The ``[data]`` table."""

    mask: str | None = None
    """With `accel` and `acs`, as for ``undersample``. Random masks are drawn anew for each step."""
    accel: float | str = 4.0
    acs: int | None = Field(24, ge=0)
    vary: bool = True
    """Vary the phase axis, the matrix and the field of view. Validation takes scans as they are."""
    pixels: int = Field(6144, ge=0)
    """The size of the strip of a slice that a step learns from; 0 for the whole slice. In the image
    domain, only line masks allow strips."""
    epochs: int | None = Field(None, ge=1)
    """Passes over the training slices. It sets the steps, unless those are given."""
    axes: str | None = None
    validation_share: float = Field(0.15, gt=0, lt=1)
    """Of the subjects. With one subject, files are held out; with one file, slices."""
    validation_slices: int = Field(16, ge=1)


class MriRecipe(Recipe):
    model: ModelSettings = ModelSettings()
    data: DataSettings = DataSettings()
    loss: Literal["l2", "relative"] = "relative"
    """The l2 norm of the error (62), per pixel or over that of the zero-filled input."""


def make_scheme(backbone: "nn.Module", channels: int, settings: ModelSettings) -> "Scheme":
    """Wrap any `backbone` of that many real `channels` in the scheme that `settings` name."""
    from unfoldr.mri.network.attention import BranchAttention, ConvolutionAttention, NoAttention
    from unfoldr.mri.network.schemes import Bootstrap, Iterative, Residual, Standard

    if settings.scheme == "standard":
        return Standard(backbone, NoAttention(1.0))
    counts = {"residual": 2, "iterative": settings.iterations, "bootstrap": settings.bootstraps}
    count = counts[settings.scheme]
    start = 1.0 if settings.scheme == "residual" else 1 / count
    attention: nn.Module
    if settings.attention == "none":
        attention = NoAttention(start)
    elif settings.attention == "branches" or settings.scheme == "bootstrap":
        attention = BranchAttention(count, start)
    else:
        attention = ConvolutionAttention(count, start, channels)
    if settings.scheme == "residual":
        return Residual(backbone, attention)
    if settings.scheme == "iterative":
        return Iterative(backbone, attention, count)
    return Bootstrap(backbone, attention, count, settings.keep)


def build_network(recipe: MriRecipe) -> "Network":
    from unfoldr.mri.network.model import Network
    from unfoldr.mri.network.unet import UNet

    model = recipe.model
    if model.coils is None:
        raise UnfoldrError("The recipe has no number of coils.", "Set model.coils, as in [8, 8].")
    most = model.coils[1]
    components = model.components or (most if model.turn == "none" else min(most, _MOST_COMPONENTS))
    scheme = make_scheme(UNet(2 * components, model.width, model.stages), 2 * components, model)
    return Network(scheme, components, model.coils, model.domain, model.turn, model.consistent)


MRI = Family(MriRecipe, build_network, "tasks.mri:mri_job", "pipeline.catalogue:scheme_method")
