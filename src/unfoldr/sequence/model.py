"""What all the sequence networks share: the sensing matrix, and a state between pieces."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

_RIDGE = 1e-4


@dataclass(frozen=True)
class State:
    """All that a network keeps of a stream: how many frames it has seen, and its memory of them."""

    frames: int = 0
    memory: tuple[Tensor, ...] = ()


class SequenceModel(nn.Module):
    """Maps measurements ``(batch, time, ..., m)`` to signals ``(batch, time, ..., n)``.

    Attributes:
        sensing: The matrices A, ``(phases, m, n)``. Frame t is measured by number t mod phases.
    """

    def __init__(self, sensing: Tensor) -> None:
        super().__init__()
        self.sensing = nn.Parameter(sensing.reshape(-1, *sensing.shape[-2:]).clone())

    def measure(self, signals: Tensor, first: int = 0) -> Tensor:
        """``x_t = A s_t``, for signals whose first frame is number `first` of its stream."""
        phases = torch.arange(first, first + signals.shape[1]) % len(self.sensing)
        if len(self.sensing) == 1:
            return signals @ self.sensing[0].T
        return torch.einsum("bt...n,tmn->bt...m", signals, self.sensing[phases])

    def forward(self, measurements: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        """Recover the next piece of a stream. Hand the returned state to the following call."""
        state = state or State()
        signals, memory = self.recover(measurements, state)
        return signals, State(state.frames + measurements.shape[1], memory)

    def recover(self, measurements: Tensor, state: State) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The signals, and the memory that follows them."""
        raise NotImplementedError


class LeastNorm(SequenceModel):
    """The linear baseline ``Aᵀx``, for one matrix with orthonormal rows."""

    def recover(self, measurements: Tensor, state: State) -> tuple[Tensor, tuple[Tensor, ...]]:
        return measurements @ self.sensing[0], ()


def whitening(matrix: Tensor) -> Tensor:
    """The W with ``WᵀW = (BBᵀ + εI)⁻¹``, which makes the rows of ``W B`` orthonormal.

    A gradient step on ``‖W x − W B h‖²`` uses ``Bᵀ(BBᵀ + εI)⁻¹`` in place of ``Bᵀ/a``, and so
    meets the measurements at once.
    """
    factor = torch.linalg.cholesky(_ridged(matrix @ matrix.mT))
    identity = torch.eye(factor.shape[-1]).to(factor)
    return torch.linalg.solve_triangular(factor, identity, upper=False).to(matrix.dtype)


def least_norm(matrix: Tensor) -> Tensor:
    """``Bᵀ(BBᵀ + εI)⁻¹``, which gives the smallest h with ``B h = x``."""
    weights = whitening(matrix)
    return (weights @ matrix).mT @ weights


def ridged_inverse(gram: Tensor) -> Tensor:
    """``(BBᵀ + εI)⁻¹``, from ``BBᵀ``."""
    return torch.linalg.inv(_ridged(gram).to(gram.dtype))


def _ridged(gram: Tensor) -> Tensor:
    gram = gram.double()
    ridge = _RIDGE * gram.diagonal(dim1=-2, dim2=-1).mean()
    return gram + ridge * torch.eye(gram.shape[-1]).to(gram)
