"""Batches that depend only on the seed and their number, wherever and whenever they are made."""

import os
import signal
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from unfoldr.errors import UnfoldrError
from unfoldr.training.group import ProcessGroup
from unfoldr.training.task import Batch, Data


def batches(
    data: Data, seed: int, steps: range, group: ProcessGroup, workers: int = 0
) -> Iterator[Batch]:
    """This rank's batch for each of `steps`, with torch seeded for the step that will use it.

    Step ``s`` of rank ``r`` gets batch ``s · size + r``, so no two ranks ever draw the same one.
    """
    numbers = range(steps.start * group.size + group.rank, steps.stop * group.size, group.size)
    loader = DataLoader(
        _Numbered(data, seed),
        None,
        sampler=numbers,
        num_workers=workers,
        collate_fn=_unchanged,
        worker_init_fn=_end_quietly,
    )
    for item in loader:
        if isinstance(item, Exception):
            raise item
        step_seed, batch = item
        torch.manual_seed(step_seed)
        yield tuple(tensor.to(group.device) for tensor in batch)


_Item = tuple[int, Batch] | Exception


@dataclass(frozen=True)
class _Numbered(Dataset[_Item]):
    data: Data
    seed: int

    def __getitem__(self, number: int) -> _Item:
        rng = np.random.default_rng([self.seed, number])
        torch_seed = int(rng.integers(2**63))
        torch.manual_seed(torch_seed)
        try:
            return torch_seed + 1, self.data.batch(number, rng)
        except (UnfoldrError, OSError) as error:
            return error  # Raised in a worker, it would reach the user as a traceback.


def _end_quietly(_: int) -> None:
    """A scheduler's SIGTERM reaches the workers too, and torch would report theirs as a crash."""
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))


def _unchanged(item: object) -> object:
    return item
