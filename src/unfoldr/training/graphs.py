"""CUDA graphs. A step of thousands of small kernels takes longer to launch than to run."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

Results = Sequence[Tensor | None]


class Graphs:
    """Calls that a GPU replays from the second of each kind on. Elsewhere they are plain calls.

    A call must not read values back from the GPU, and all of its kind and shapes must launch the
    same kernels. Its results last until the next call.
    """

    def __init__(self) -> None:
        self._seen: set[Hashable] = set()
        self._inputs: dict[Hashable, list[Tensor]] = {}
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Results]] = {}
        self._pool: Any = None

    def __call__(self, kind: Hashable, call: Callable[..., Results], *tensors: Tensor) -> Results:
        shapes = tuple(each.shape for each in tensors)
        # A process group ties the weights' gradients to a stream that no graph may wait for.
        if not tensors[0].is_cuda or torch.distributed.is_initialized():
            return call(*tensors)
        if (key := (kind, shapes)) not in self._seen:  # The libraries make their plans first.
            self._seen.add(key)
            return call(*tensors)
        if shapes not in self._inputs:
            self._inputs[shapes] = [each.clone() for each in tensors]
        for kept, fresh in zip(inputs := self._inputs[shapes], tensors, strict=True):
            kept.copy_(fresh)
        if key not in self._graphs:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), self._pool):
                self._graphs[key] = graph, call(*inputs)
            self._pool = graph.pool()
        graph, results = self._graphs[key]
        graph.replay()
        return results

    def loss(
        self, kind: Hashable, loss: Callable[..., Tensor], model: nn.Module, *tensors: Tensor
    ) -> Tensor:
        """``loss(*tensors)``, whose gradient in the `model`'s weights is found with it."""
        weights = list(model.parameters())

        def both(*inputs: Tensor) -> Results:
            value = loss(*inputs)
            torch.clear_autocast_cache()  # Its casts would tie the weights to this call's stream.
            with torch.autocast(value.device.type, enabled=False):
                return value.detach(), *torch.autograd.grad(value, weights, allow_unused=True)

        found: Tensor = _Known.apply(self(kind, both, *tensors), *weights)
        return found


class _Known(torch.autograd.Function):
    """A value whose gradients are at hand."""

    @staticmethod
    def forward(context: Any, results: Sequence[Any], *weights: Tensor) -> Any:
        value, *context.gradients = results
        return value.clone()

    @staticmethod
    def backward(context: Any, *factors: Tensor) -> Any:
        return None, *(each if each is None else each * factors[0] for each in context.gradients)
