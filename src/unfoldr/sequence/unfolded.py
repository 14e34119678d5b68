"""Solvers unfolded into recurrent networks: each layer is one step, and its constants are learned.

Steps and thresholds are stored as logarithms, which keeps them positive. Each step is a factor on
``1/a`` for the current matrices, since a fixed a diverges once they have grown.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from unfoldr.core.operators import Matrix, largest_eigenvalue
from unfoldr.core.prox import soft_threshold
from unfoldr.core.solvers import l1_l1_step
from unfoldr.sequence.model import SequenceModel, State, least_norm, whitening
from unfoldr.sequence.solvers import sista_step

# Adam moves every parameter at about the same pace, which suits matrix entries but is too slow
# for a logarithm. The logarithms are therefore stored divided by this.
_PACE = 10.0


class Positive(nn.Module):
    """Learned positive numbers."""

    def __init__(self, value: float, *shape: int) -> None:
        super().__init__()
        self.log = nn.Parameter(torch.full(shape, math.log(value) / _PACE))

    def forward(self) -> Tensor:
        return (_PACE * self.log).exp()


@dataclass(frozen=True)
class Changes:
    """How an `L1L1RNN` departs from the paper.

    Attributes:
        per_layer: Each layer has its own step, and its own two thresholds for every unit.
        summed: The code is a learned sum of all the layers' codes.
        whitened: Steps use ``Bᵀ(BBᵀ + εI)⁻¹`` in place of ``Bᵀ/a``.
        contractive: G is diagonal and below 1, so that errors fade over a long stream.
    """

    per_layer: bool = False
    summed: bool = False
    whitened: bool = False
    contractive: bool = False


class Unfolded(SequenceModel):
    """A network of `layers` steps on the code h of ``s = D h``, for D of shape ``(n, d)``."""

    def __init__(self, sensing: Tensor, dictionary: Tensor, layers: int) -> None:
        super().__init__(sensing)
        self.layers = layers
        self.dictionary = nn.Parameter(dictionary.clone())

    def encoding(self) -> Tensor:
        """``B = A D``."""
        return self.sensing[0] @ self.dictionary


class L1L1RNN(Unfolded):
    """The l1-l1-RNN of Le, Van Luong and Deligiannis (2019), with optional `Changes`.

    Each frame starts from ``v = G h_{t−1}``. A layer takes two thin products with B, where the
    paper multiplies by the d×d matrix ``I − BᵀB/a``.
    """

    def __init__(
        self, sensing: Tensor, dictionary: Tensor, layers: int, changes: Changes | None = None
    ) -> None:
        super().__init__(sensing, dictionary, layers)
        self.changes = changes = changes or Changes()
        atoms = dictionary.shape[1]
        shape = (layers, atoms) if changes.per_layer else (1, 1)
        self.first = nn.Parameter(torch.zeros(atoms))
        self.transition = nn.Parameter(
            torch.zeros(atoms) if changes.contractive else torch.eye(atoms)
        )
        self.step = Positive(1.0, shape[0], 1)
        self.sparsity = Positive(0.02, *shape)
        self.closeness = Positive(0.005, *shape)
        if changes.summed:
            self.shares = nn.Parameter(torch.eye(layers)[-1].clone())

    def system(self, measurements: Tensor) -> tuple[Matrix, Tensor, Tensor]:
        """B, x and each layer's step."""
        encoding, steps = self.encoding(), self.step().expand(self.layers, 1)
        if self.changes.whitened:
            weights = whitening(encoding)
            return Matrix(weights @ encoding), measurements @ weights.T, steps
        operator = Matrix(encoding)
        return operator, measurements, steps / largest_eigenvalue(operator, self.first)

    def thresholds(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's ``λ₁/a`` and ``λ₂/a``."""
        pair = (self.sparsity(), self.closeness())
        return list(zip(*(values.expand(self.layers, -1) for values in pair), strict=True))

    def guess(self, code: Tensor) -> Tensor:
        """``v = G h``."""
        if self.changes.contractive:
            return code * torch.sigmoid(_PACE * self.transition)
        return code @ self.transition.T

    def merged(self, codes: list[Tensor]) -> Tensor:
        """The frame's code, from those of all its layers."""
        if self.changes.summed:
            return torch.tensordot(self.shares, torch.stack(codes), dims=1)
        return codes[-1]

    def recover(self, measurements: Tensor, state: State) -> tuple[Tensor, tuple[Tensor, ...]]:
        operator, measurements, steps = self.system(measurements)
        layers = list(zip(steps, self.thresholds(), strict=True))
        (code,) = state.memory or (self.first,)
        codes = []
        for frame in measurements.unbind(1):
            code = guess = self.guess(code)
            visited = []
            for step, thresholds in layers:
                code = l1_l1_step(code, operator, frame, step, thresholds, guess)
                visited.append(code)
            code = self.merged(visited)
            codes.append(code)
        return torch.stack(codes, 1) @ self.dictionary.T, (code,)


class SistaRNN(Unfolded):
    """SISTA unfolded (Wisdom and others, 2016): each frame is drawn towards ``F D h_{t−1}``."""

    def __init__(self, sensing: Tensor, dictionary: Tensor, layers: int) -> None:
        super().__init__(sensing, dictionary, layers)
        self.first = nn.Parameter(torch.zeros(dictionary.shape[1]))
        self.transition = nn.Parameter(torch.eye(len(dictionary)))
        self.step = Positive(1.0)
        self.sparsity = Positive(0.02)
        self.closeness = Positive(0.05)

    def constants(self) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """The step, and λ₁ and λ₂ in the units of the measurements."""
        fit, size = (
            largest_eigenvalue(Matrix(matrix), self.first)
            for matrix in (self.encoding(), self.dictionary)
        )
        bound = fit * (1 + self.closeness())
        return self.step() / bound, (self.sparsity() * bound, self.closeness() * fit / size)

    def recover(self, measurements: Tensor, state: State) -> tuple[Tensor, tuple[Tensor, ...]]:
        operator, dictionary = Matrix(self.encoding()), Matrix(self.dictionary)
        analysis = Matrix(least_norm(self.dictionary))
        step, weights = self.constants()
        (signal,) = state.memory or (dictionary.forward(self.first),)
        signals = []
        for frame in measurements.unbind(1):
            prediction = signal @ self.transition.T
            code = analysis.forward(prediction)
            for _ in range(self.layers):
                code = sista_step(code, operator, frame, step, weights, dictionary, prediction)
            signal = dictionary.forward(code)
            signals.append(signal)
        return torch.stack(signals, 1), (signal,)


class Lista(Unfolded):
    """``h ← soft(Ξh + Zx, γ)`` from zero (Gregor and LeCun, 2010). It recovers each frame alone."""

    def __init__(self, sensing: Tensor, dictionary: Tensor, layers: int) -> None:
        super().__init__(sensing, dictionary, layers)
        encoding = self.encoding().detach()
        entry = encoding.T / largest_eigenvalue(Matrix(encoding), encoding[0])
        self.entry = nn.Parameter(entry.contiguous())
        self.mixing = nn.Parameter(torch.eye(len(entry)) - entry @ encoding)
        self.threshold = Positive(0.02)

    def recover(self, measurements: Tensor, state: State) -> tuple[Tensor, tuple[Tensor, ...]]:
        drive, threshold = measurements @ self.entry.T, self.threshold()
        code = soft_threshold(drive, threshold)
        for _ in range(self.layers - 1):
            code = soft_threshold(code @ self.mixing.T + drive, threshold)
        return code @ self.dictionary.T, ()
