"""The recipes of the default method, and of its denoiser and its merger alone."""

from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from unfoldr.models.family import Family, Recipe, imported
from unfoldr.models.settings import Section
from unfoldr.mri.auto.constants import Constants

if TYPE_CHECKING:
    from unfoldr.mri.auto.admm import UnrolledAdmm
    from unfoldr.mri.auto.merger import Merger
    from unfoldr.mri.auto.prior import Prior

PRIORS = {
    "plain": "mri.auto.earlier_denoisers:PlainDenoiser",
    "recurrent": "mri.auto.earlier_denoisers:RecurrentDenoiser",
    "joint": "mri.auto.denoiser:Denoiser",
}
"""What ``model.prior`` may name. Each is built from ``model.widths``."""

_RENAMED = {"patience": "steps_per_ratio"}


class DenoiserShape(Section):
    widths: tuple[PositiveInt, ...] = Field((24, 48, 96), min_length=1, max_length=6)
    """The denoiser's width at each level."""
    prior: str = "plain"
    """One of `PRIORS`: ``joint`` lets the planes of a stack exchange features."""

    @field_validator("prior")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in PRIORS:
            raise ValueError(f"use one of: {', '.join(PRIORS)}")
        return name

    @model_validator(mode="before")
    @classmethod
    def _migrated(cls, fields: Any) -> Any:
        """The table as releases up to 0.6.0 wrote it, in today's terms."""
        if not isinstance(fields, dict):
            return fields
        fields = dict(fields)
        if isinstance(fields.get("recurrent"), bool):
            fields["prior"] = "recurrent" if fields.pop("recurrent") else "plain"
        if isinstance(old := fields.get("constants"), dict):
            new = {"converged_rounds": 2 if old.get("coarse_rounds") else 0, **old}
            fields["constants"] = {_RENAMED.get(key, key): each for key, each in new.items()}
        return fields


class PatchSettings(Section):
    patch: int = Field(64, ge=16, le=512, multiple_of=4)
    """The side of a training patch."""
    least_noise: float = Field(0.004, gt=0)
    most_noise: float = Field(0.25, gt=0)
    """With `least_noise`, the range of noise levels, where bright tissue is 1."""
    stacks: float = Field(0.0, ge=0, le=1)
    """The share of the steps whose patches are contrasts or neighbouring planes."""
    replay: int = Field(0, ge=0)
    """For a GPU: fill each step up to this many pixels with recent patches."""
    exclude: tuple[str, ...] = ()
    """Files whose path contains one of these words are left out."""


class DenoiserRecipe(Recipe):
    passes: tuple[PositiveInt, ...] = Field((1, 2, 2, 3), min_length=1)
    """A step calls the denoiser one of these numbers of times."""
    magnitudes: float = Field(0.0, ge=0, le=1)
    """The share of the loss that ignores the phase."""
    model: DenoiserShape = DenoiserShape()
    data: PatchSettings = PatchSettings()


def build_denoiser(recipe: "DenoiserRecipe | AutoRecipe") -> "Prior":
    prior: Prior = imported(PRIORS[recipe.model.prior])(recipe.model.widths)
    return prior


class AdmmShape(DenoiserShape):
    rounds: int = Field(8, ge=2, le=64)
    steps: int = Field(6, ge=1, le=100)
    """The most steps of conjugate gradients in a round; twice as many in the first."""
    constants: Constants = Constants()
    """The fixed numbers of the rounds, which `Constants` explains."""


class PracticeSettings(Section):
    source: Literal["scans", "pictures"] = "scans"
    """K-space, or images to simulate it from. Each folder of those is a subject, and all subjects
    are drawn as often. Videos must be named one by one."""
    pixels: int = Field(7680, ge=1024)
    """The size of the strip of a slice that a step learns from."""
    trajectories: float = Field(0.0, ge=0, le=1)
    """The share of the default method's steps that sample along spokes or spirals."""
    axes: str | None = None
    """As for ``--axes``."""
    exclude: tuple[str, ...] = ()
    """Images whose path contains one of these words are left out."""


class AutoSettings(PracticeSettings):
    """Its scans may be undersampled, and on a trajectory."""

    trajectory: str | None = None
    """For scans that do not hold theirs: a file, or the name of plain spokes."""
    matrix: PositiveInt | None = None
    replay: int = Field(0, ge=0)
    """For a GPU: fill each step up to this many pixels with recent examples of its kind.
    They take up to 50 kB of its memory for each pixel. A resumed run starts without them."""

    @model_validator(mode="after")
    def _describes_scans(self) -> Self:
        if self.source != "scans" and (self.trajectory or self.matrix):
            raise ValueError("images take no trajectory or matrix")
        return self


class AutoRecipe(Recipe):
    start: str | None = None
    """A denoiser or a whole default method to start from. It gives what ``[model]`` leaves out."""
    guide: str | None = None
    """A default method of as many rounds, from which all but the denoiser starts."""
    model: AdmmShape = AdmmShape()
    data: AutoSettings = AutoSettings()


def build_admm(recipe: AutoRecipe) -> "UnrolledAdmm":
    from unfoldr.mri.auto.admm import UnrolledAdmm

    model = recipe.model
    return UnrolledAdmm(build_denoiser(recipe), model.rounds, model.steps, model.constants)


class MergerShape(Section):
    width: PositiveInt = Field(32, le=1024)


class RivalSettings(Section):
    scans: int = Field(480, ge=2)
    """How many are simulated and kept in memory, at about 3 MB each. A tenth more validate."""
    side: int = Field(192, ge=64, le=1024)
    """The most samples along an axis of one."""
    exclude: tuple[str, ...] = ()
    """Images whose path contains one of these words are left out."""


class MergerRecipe(Recipe):
    network: str = "auto"
    """The model of the default method whose results it learns to merge with GRAPPA's."""
    model: MergerShape = MergerShape()
    data: RivalSettings = RivalSettings()


def build_merger(recipe: MergerRecipe) -> "Merger":
    from unfoldr.mri.auto.merger import Merger

    return Merger(recipe.model.width)


MERGER = Family(MergerRecipe, build_merger, "tasks.merger:merger_job", material="pictures")
DENOISER = Family(
    DenoiserRecipe, build_denoiser, "tasks.denoiser:denoiser_job", material="pictures"
)
AUTO = Family(AutoRecipe, build_admm, "tasks.auto:auto_job", "pipeline.catalogue:admm_method")
