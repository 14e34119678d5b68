"""Linear maps that are known only by what they and their adjoints do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Protocol, TypeVar, cast, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.filters import power
from unfoldr.errors import UnfoldrError

_ADJOINT_TOLERANCE = 1e-2

_Call = TypeVar("_Call", bound=Callable[..., Any])


def as_tensor(values: Any) -> Tensor:
    """A tensor as it is, or a copy of an array, which may be read-only or reversed."""
    return values if isinstance(values, Tensor) else torch.from_numpy(np.array(values, order="C"))


def in_kind(call: _Call) -> _Call:
    """Let a function of tensors take NumPy arrays too. It then returns an array."""

    @wraps(call)
    def converting(*args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(each, np.ndarray) for each in args):
            return call(*args, **kwargs)
        tensors = (as_tensor(each) if isinstance(each, np.ndarray) else each for each in args)
        return call(*tensors, **kwargs).numpy(force=True)

    return cast(_Call, converting)


@runtime_checkable
class LinearOperator(Protocol):
    """Any object with a map A and its adjoint, so that ``⟨A u, w⟩ = ⟨u, Aᴴ w⟩``."""

    def forward(self, signal: Tensor, /) -> Tensor: ...

    def adjoint(self, measurements: Tensor, /) -> Tensor: ...


class Operator(ABC):
    """A `LinearOperator` that composes. A subclass writes `forward` and `adjoint` for tensors.

    ``A(x)`` and ``A @ x`` apply it to a tensor or a NumPy array, and answer in kind. ``A @ B`` is A
    after B, where one of the two may be any `LinearOperator`.
    """

    def __init_subclass__(cls) -> None:
        for name in {"forward", "adjoint", "normal"} & set(vars(cls)):
            setattr(cls, name, in_kind(vars(cls)[name]))

    @abstractmethod
    def forward(self, signal: Tensor, /) -> Tensor:
        """``A x``."""

    @abstractmethod
    def adjoint(self, measurements: Tensor, /) -> Tensor:
        """``Aᴴ y``."""

    @in_kind
    def normal(self, signal: Tensor, /) -> Tensor:
        """``AᴴA x``."""
        return self.adjoint(self.forward(signal))

    @property
    def H(self) -> "Operator":
        """The adjoint, as an operator."""
        return _Adjoint(self)

    @property
    def gram(self) -> "Operator":
        """The normal operator ``AᴴA``."""
        return Product(self.H, self)

    def __call__(self, signal: Any) -> Any:
        return self.forward(signal)

    def __matmul__(self, other: Any) -> Any:
        return Product(self, other) if hasattr(other, "forward") else self(other)

    def __rmatmul__(self, other: LinearOperator) -> "Product":
        return Product(other, self) if hasattr(other, "forward") else NotImplemented


@dataclass(frozen=True)
class _Adjoint(Operator):
    operator: LinearOperator

    def forward(self, signal: Tensor) -> Tensor:
        return self.operator.adjoint(signal)

    def adjoint(self, measurements: Tensor) -> Tensor:
        return self.operator.forward(measurements)


@dataclass(frozen=True)
class Matrix(Operator):
    """A matrix that acts on the last axis."""

    entries: Tensor

    def forward(self, signal: Tensor) -> Tensor:
        return signal @ self.entries.mT

    def adjoint(self, measurements: Tensor) -> Tensor:
        return measurements @ self.entries.conj()


class Product(Operator):
    """`outer` after `inner`, never multiplied out. `inner` is always the first single factor."""

    def __init__(self, outer: LinearOperator, inner: LinearOperator) -> None:
        if isinstance(inner, Product):
            outer, inner = Product(outer, inner.outer), inner.inner
        self.outer: LinearOperator = outer
        self.inner: LinearOperator = inner

    def forward(self, signal: Tensor) -> Tensor:
        return self.outer.forward(self.inner.forward(signal))

    def adjoint(self, measurements: Tensor) -> Tensor:
        return self.inner.adjoint(self.outer.adjoint(measurements))


def white_noise(like: Tensor) -> Tensor:
    """Gaussian noise of unit variance, which is the same in every call and on every device."""
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(like.shape, dtype=like.dtype, generator=generator, device="cpu")
    return noise.to(like.device)


def checked_adjoint(operator: LinearOperator, samples: Tensor) -> Tensor:
    """``Aᴴy``, if the operator fits the samples and its adjoint fits its forward map."""
    image = operator.adjoint(samples)
    probe = operator.forward(white := white_noise(image)) if image.ndim > 1 else image
    if image.ndim < 2 or probe.shape != samples.shape:
        found = f"{'an image' if image.ndim < 2 else 'samples'} of {tuple(probe.shape)}"
        raise UnfoldrError(
            f"For samples of {tuple(samples.shape)}, the operator gives {found}.",
            "Its adjoint must give images (..., y, x), and its forward map the samples' shape.",
        )
    energy, mirrored = power(probe).sum(), (operator.adjoint(probe) * white.conj()).sum()
    if not abs(mirrored - energy) < _ADJOINT_TOLERANCE * energy:
        raise UnfoldrError(
            "The operator's adjoint is not that of its forward map.",
            "Check its scale and its conjugates: ⟨A x, y⟩ must equal ⟨x, Aᴴ y⟩.",
        )
    return image.to(torch.complex64)


def largest_eigenvalue(operator: LinearOperator, like: Tensor, iterations: int = 50) -> Tensor:
    """The largest eigenvalue of ``AᴴA``, for inputs shaped and typed `like` this tensor.

    It is exact and differentiable for a `Matrix`. Otherwise it comes from the power method, which
    approaches it from below.
    """
    if isinstance(operator, Matrix):
        wide = min(operator.entries, operator.entries.mH, key=len)
        return torch.linalg.eigvalsh(wide @ wide.mH)[-1]
    vector = white_noise(like)
    for _ in range(iterations):
        length = torch.linalg.vector_norm(vector)
        vector = operator.adjoint(operator.forward(vector / length.clamp(min=1e-30)))
    return torch.linalg.vector_norm(vector)
