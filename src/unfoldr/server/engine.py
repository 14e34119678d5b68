"""What all connections share: the loaded methods, and the one thread that computes."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from typing import TypeVar

import numpy as np

from unfoldr.core.devices import Device, pick_device
from unfoldr.errors import UnfoldrError
from unfoldr.io.images.mrd import ismrmrd_package
from unfoldr.models.loading import ModelSource, as_model
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.simulation.phantom import head_phantom
from unfoldr.mri.simulation.simulator import Simulator
from unfoldr.options.groups import MethodSource
from unfoldr.pipeline.catalogue import choose
from unfoldr.pipeline.method import DefaultMethod, Method

T = TypeVar("T")

_WARM_UP_SHAPE = 64, 64


class Engine:
    """Computes for one connection at a time, in turn and on all cores.

    So the working memory does not grow with the connections, and no method needs to be thread-safe.
    """

    def __init__(
        self, method: MethodSource | None, model: ModelSource | None, device: Device | None
    ) -> None:
        self._method, self._device = method, pick_device(device)
        self._model = None if model is None else as_model(model)
        self._thread = ThreadPoolExecutor(1, "unfoldr-engine")
        self.served = cache(self._load)
        # Beside a second team of OpenMP threads, both would sleep between all operations.
        self.compute(partial(self.served, None, False))

    def compute(self, work: Callable[[], T]) -> T:
        """Wait for the turn of `work`, and for its result."""
        return self._thread.submit(work).result()

    def close(self) -> None:
        self._thread.shutdown()

    def warm_up(self) -> None:
        """Pay now for what libraries set up on first use, and not with the first scan."""
        self.compute(self._rehearse)

    def _load(self, name: str | None, uncertainty: bool) -> Method:
        """The method of this name, or with None the server's own."""
        source, model = (name, None) if name else (self._method, self._model)
        return replace(choose(source, model, uncertainty), device=self._device)

    def _rehearse(self) -> None:
        ismrmrd_package()
        method, rng = self.served(None, False), np.random.default_rng(0)
        samples = Simulator(8, _WARM_UP_SHAPE, 0.01)(head_phantom(max(_WARM_UP_SHAPE), rng), rng)
        frame = KSpace.of(samples, make_mask("line", _WARM_UP_SHAPE, 4, 24)).to(self._device)
        temporal = method
        if isinstance(method, DefaultMethod):
            method.dynamic(False)
            temporal = method.dynamic(True)
        if temporal.causal:
            temporal.causal([frame])
        with suppress(UnfoldrError):  # A model may be for other coils, or only for series.
            method(frame).magnitude()
