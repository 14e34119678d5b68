"""All that the training loop sees of a problem."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np
from torch import Tensor, nn

Batch = tuple[Tensor, ...]


class Task(nn.Module):
    """A module whose ``forward(*batch)`` is the loss of `model`, the part that users keep."""

    model: nn.Module


class Data(Protocol):
    """A source of batches with no state, so that resuming needs only a position."""

    def batch(self, index: int, rng: np.random.Generator) -> Batch:
        """Training batch number `index`. All its randomness must come from `index` and `rng`."""
        ...

    def validation(self) -> Iterable[Batch]:
        """The same held-out batches on every call."""
        ...
