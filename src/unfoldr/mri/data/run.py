"""The frames of one slice that are calibrated once: an fMRI or diffusion run."""

from collections.abc import Callable
from dataclasses import dataclass, field
from threading import RLock
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

if TYPE_CHECKING:
    from unfoldr.mri.data.kspace import KSpace

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Run:
    """What the frames have in common. Each thing is found when a method first asks for it.

    Attributes:
        first: The frame that is calibrated on.
        steady: Whether the frames have its contrast and phase, and so the same GRAPPA kernels.
        mean: The mean of some steady frames. In a stream they are the first.
        count: Their number.
    """

    first: "KSpace"
    steady: bool
    mean: Any = None
    count: int = 0
    _found: dict[str, Any] = field(default_factory=dict)
    _lock: Any = field(default_factory=RLock)

    def once(self, name: str, find: Callable[[], T]) -> T:
        """What `find` gives. Frames that are solved side by side wait for the first that asks."""
        with self._lock:
            if name not in self._found:
                self._found[name] = find()
            found: T = self._found[name]
            return found


def run_of(kspace: "KSpace") -> Run | None:
    """Its run, unless it has been given another mask than the run's."""
    run = kspace.run
    return run if run and np.array_equal(kspace.sampling.mask, run.first.sampling.mask) else None
