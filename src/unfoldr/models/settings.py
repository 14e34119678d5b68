"""The part of a recipe that the training loop reads."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class Section(BaseModel):
    """A table of a recipe: frozen, with unknown keys refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class TrainSettings(Section):
    """The ``[train]`` table."""

    steps: int = Field(600, ge=1)
    minutes: float | None = Field(None, gt=0)
    """Stop after so many minutes of steps, if that is sooner. The rate follows the nearer end."""
    seed: int = Field(0, ge=0, lt=2**63)
    batch: int = Field(1, ge=1, le=65536)
    """Examples per step and device. For video it counts blocks, so a 64×64 crop is 16."""
    optimiser: Literal["adam", "muon"] = "adam"
    """``muon`` takes orthogonalised steps in the hidden layers."""
    rate: float = Field(1e-3, gt=0)
    """The peak learning rate."""
    schedule: Literal["linear", "halving", "constant"] = "linear"
    """``linear`` warms up, holds, and falls to zero over the last 60% of the steps."""
    halvings: int = Field(2, ge=0)
    """For ``halving``: how many times the rate halves, at even intervals."""
    least_rate: float = Field(0.0, ge=0)
    weight_decay: float = Field(0.0, ge=0)
    """β of the penalty β‖θ‖²."""
    clip: float = Field(1.0, ge=0)
    """The largest norm of the gradient; 0 for no limit."""
    batch_norm_until: float = Field(1.0, ge=0, le=1)
    """The share of the steps after which batch norm is frozen, as it is in inference."""
    precision: Literal["float32", "bfloat16"] = "float32"
    """``bfloat16`` is mixed precision: the weights, the optimiser and validation stay float32."""
    validate_every: int = Field(100, ge=1)
    """Steps between validations. Each one writes a checkpoint."""

    def time_spent(self, seconds: float) -> float:
        """The share of `minutes`."""
        return seconds / (60 * self.minutes) if self.minutes else 0.0

    def rate_at(self, step: int, seconds: float = 0.0) -> float:
        """The learning rate of a step, counted from zero, which begins after these `seconds`."""
        share, way = 1.0, max(step / self.steps, self.time_spent(seconds))
        if self.schedule == "linear":
            warm_up = min(100, 1 + self.steps // 20)
            share = min(1.0, (step + 1) / warm_up, (1 - way) / 0.6)
        elif self.schedule == "halving":
            share = 0.5 ** int(way * (self.halvings + 1) + 1e-9)
        return max(self.rate * share, self.least_rate)
