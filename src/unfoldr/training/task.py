"""All that the training loop sees of a problem."""

from collections.abc import Iterable, Iterator
from typing import Protocol

import numpy as np
from torch import Tensor, nn

Batch = tuple[Tensor, ...]


def examples(batch: Batch, size: int) -> Iterator[Batch]:
    """Split a batch that holds `size` tensors for each example in turn, since shapes may differ."""
    return (batch[start : start + size] for start in range(0, len(batch), size))


class Task(nn.Module):
    """A module whose ``forward(*batch)`` is the loss of `model`, the part that users keep.

    Attributes:
        sparse: Whether a step may leave some of the weights unused.
    """

    model: nn.Module
    sparse = False


class Data(Protocol):
    """A source of batches with no state, so that resuming needs only a position."""

    def batch(self, index: int, rng: np.random.Generator) -> Batch:
        """Training batch number `index`. All its randomness must come from `index` and `rng`."""
        ...

    def validation(self) -> Iterable[Batch]:
        """The same held-out batches on every call."""
        ...
