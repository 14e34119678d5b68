"""Linear maps that are known only by what they and their adjoints do."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor


class LinearOperator(Protocol):
    """A map B with ``⟨B u, w⟩ = ⟨u, Bᴴ w⟩``: a matrix, a convolution or the MRI encoding."""

    def forward(self, signal: Tensor, /) -> Tensor: ...

    def adjoint(self, measurements: Tensor, /) -> Tensor: ...


@dataclass(frozen=True)
class Matrix:
    """A matrix that acts on the last axis."""

    entries: Tensor

    def forward(self, signal: Tensor) -> Tensor:
        return signal @ self.entries.mT

    def adjoint(self, measurements: Tensor) -> Tensor:
        return measurements @ self.entries.conj()


@dataclass(frozen=True)
class Product:
    """`outer` after `inner`, never multiplied out."""

    outer: LinearOperator
    inner: LinearOperator

    def forward(self, signal: Tensor) -> Tensor:
        return self.outer.forward(self.inner.forward(signal))

    def adjoint(self, measurements: Tensor) -> Tensor:
        return self.inner.adjoint(self.outer.adjoint(measurements))


def largest_eigenvalue(operator: LinearOperator, like: Tensor, iterations: int = 50) -> Tensor:
    """The largest eigenvalue of ``BᴴB``, for inputs shaped and typed `like` this tensor.

    It is exact and differentiable for a `Matrix`. Otherwise it comes from the power method, which
    approaches it from below.
    """
    if isinstance(operator, Matrix):
        wide = min(operator.entries, operator.entries.mH, key=len)
        return torch.linalg.eigvalsh(wide @ wide.mH)[-1]
    generator = torch.Generator().manual_seed(0)
    vector = torch.randn(like.shape, dtype=like.dtype, generator=generator).to(like.device)
    for _ in range(iterations):
        length = torch.linalg.vector_norm(vector)
        vector = operator.adjoint(operator.forward(vector / length.clamp(min=1e-30)))
    return torch.linalg.vector_norm(vector)
