"""Recent examples, kept on the device, for a GPU that learns faster than workers can simulate."""

from collections.abc import Hashable, Sequence

import torch
from torch import Tensor

_MOST_STEPS = 130  # Their examples take about as much memory as the work of one step.


class Replay:
    """The newest examples of each kind, along an `axis` of its tensors. No checkpoint has them."""

    def __init__(self, axis: int) -> None:
        self._axis = axis
        self._kept: dict[Hashable, tuple[Sequence[Tensor], int]] = {}

    def add(self, kind: Hashable, fresh: Sequence[Tensor], count: int) -> None:
        """Keep `count` of this kind at most. The kinds that have long had none make room."""
        if earlier := self._kept.pop(kind, None):
            room = max(0, count - self._length(fresh))
            older = (
                each.narrow(self._axis, 0, min(room, self._length([each]))) for each in earlier[0]
            )
            fresh = [torch.cat(pair, self._axis) for pair in zip(fresh, older, strict=True)]
        self._kept[kind] = fresh, count
        while sum(self._length(each) / full for each, full in self._kept.values()) > _MOST_STEPS:
            del self._kept[next(iter(self._kept))]

    def newest(self, kind: Hashable) -> list[Tensor]:
        """Always the whole count, if need be with repeats, since a new shape costs a GPU a plan."""
        kept, count = self._kept[kind]
        picks = torch.arange(count, device=kept[0].device) % self._length(kept)
        return [each.index_select(self._axis, picks) for each in kept]

    def _length(self, fields: Sequence[Tensor]) -> int:
        return fields[0].shape[self._axis]
