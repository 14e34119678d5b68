"""The recipes of the default method, and of its denoiser and its merger alone."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from unfoldr.models.family import Family, Recipe
from unfoldr.models.settings import Section
from unfoldr.mri.auto.admm import Constants, UnrolledAdmm
from unfoldr.mri.auto.denoiser import Denoiser
from unfoldr.mri.auto.merger import Merger


class DenoiserShape(Section):
    widths: tuple[PositiveInt, ...] = Field((24, 48, 96), min_length=1, max_length=6)
    recurrent: bool = False
    """Whether the denoiser carries its features from one call to the next."""


class PatchSettings(Section):
    patch: int = Field(64, ge=16, le=512, multiple_of=4)
    least_noise: float = Field(0.004, gt=0)
    most_noise: float = Field(0.25, gt=0)
    exclude: tuple[str, ...] = ()
    """Files whose path contains one of these words are left out."""


class DenoiserRecipe(Recipe):
    passes: tuple[PositiveInt, ...] = Field((1, 2, 2, 3), min_length=1)
    """A step calls a recurrent denoiser one of these numbers of times."""
    magnitudes: float = Field(0.0, ge=0, le=1)
    """The share of the loss that ignores the phase."""
    model: DenoiserShape = DenoiserShape()
    data: PatchSettings = PatchSettings()


def build_denoiser(recipe: DenoiserRecipe) -> Denoiser:
    return Denoiser(recipe.model.widths, recipe.model.recurrent)


class AdmmShape(DenoiserShape):
    rounds: int = Field(8, ge=2, le=64)
    steps: int = Field(6, ge=1, le=100)
    """The most steps of conjugate gradients in a round; twice as many in the first."""
    constants: Constants = Constants()


class PracticeSettings(Section):
    source: Literal["scans", "pictures"] = "scans"
    """K-space, or pictures to simulate it from."""
    pixels: int = Field(7680, ge=1024)
    """The size of the strip of a slice that a step learns from."""
    trajectories: float = Field(0.0, ge=0, le=1)
    """The share of the default method's steps that sample along spokes or spirals."""
    axes: str | None = None
    exclude: tuple[str, ...] = ()
    """Pictures whose path contains one of these words are left out."""


class AutoSettings(PracticeSettings):
    """Its scans may be undersampled, and on a trajectory."""

    trajectory: str | None = None
    """For scans that do not hold theirs: a file, or the name of plain spokes."""
    matrix: PositiveInt | None = None

    @model_validator(mode="after")
    def _describes_scans(self) -> Self:
        if self.source != "scans" and (self.trajectory or self.matrix):
            raise ValueError("pictures take no trajectory or matrix")
        return self


class AutoRecipe(Recipe):
    start: str | None = None
    """A model to start from: a denoiser, or a whole default method such as the shipped ``auto``."""
    model: AdmmShape = AdmmShape()
    data: AutoSettings = AutoSettings()


def build_admm(recipe: AutoRecipe) -> UnrolledAdmm:
    model = recipe.model
    return UnrolledAdmm(
        Denoiser(model.widths, model.recurrent), model.rounds, model.steps, model.constants
    )


class MergerShape(Section):
    width: PositiveInt = Field(32, le=1024)


class RivalSettings(Section):
    scans: int = Field(480, ge=2)
    """How many are simulated and kept in memory, at about 3 MB each. A tenth more validate."""
    side: int = Field(192, ge=64, le=1024)
    """The most samples along an axis of one."""
    exclude: tuple[str, ...] = ()
    """Pictures whose path contains one of these words are left out."""


class MergerRecipe(Recipe):
    network: str = "auto"
    """The model of the default method whose results it learns to merge with GRAPPA's."""
    model: MergerShape = MergerShape()
    data: RivalSettings = RivalSettings()


def build_merger(recipe: MergerRecipe) -> Merger:
    return Merger(recipe.model.width)


MERGER = Family(MergerRecipe, build_merger)
DENOISER = Family(DenoiserRecipe, build_denoiser)
AUTO = Family(AutoRecipe, build_admm)
