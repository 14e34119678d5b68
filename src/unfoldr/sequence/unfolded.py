"""Solvers unfolded into recurrent networks: each layer is one step, and its constants are learned.

Steps and thresholds are stored as logarithms, which keeps them positive. Each step is a factor on
``1/a`` for the current matrices, since a fixed a diverges once they have grown.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from unfoldr.core.operators import Matrix, largest_eigenvalue
from unfoldr.core.prox import soft_threshold
from unfoldr.core.solvers import l1_l1_step
from unfoldr.sequence.model import SequenceModel, State, ridged_inverse, whitening
from unfoldr.sequence.shared import SharedMatrix

# Adam moves every parameter at about the same pace, which suits matrix entries but is too slow
# for a logarithm. The logarithms are therefore stored divided by this.
_PACE = 10.0
_NOUGHT = -100.0  # Its exponential is exactly zero, and so is its gradient.


@dataclass(frozen=True)
class Start:
    """The values that an unfolded network has before training.

    Attributes:
        transition: G or F, as a factor on the identity.
        step: In units of ``1/a``. Repeated without end, steps above 2 would diverge.
        sparsity: The threshold ``λ₁/a``.
        closeness: The threshold ``λ₂/a``; in SISTA, the pull's curvature over that of the fit.
            Zero leaves the temporal term out for good.
    """

    transition: float = 1.0
    step: float = 1.0
    sparsity: float = 0.02
    closeness: float = 0.005


class Positive(nn.Module):
    """Learned positive numbers. Those that start at zero stay there."""

    def __init__(self, value: float, *shape: int) -> None:
        super().__init__()
        self.log = nn.Parameter(torch.full(shape, math.log(value) / _PACE if value else _NOUGHT))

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
        self,
        sensing: Tensor,
        dictionary: Tensor,
        layers: int,
        changes: Changes | None = None,
        start: Start = Start(),
    ) -> None:
        super().__init__(sensing, dictionary, layers)
        self.changes = changes = changes or Changes()
        atoms = dictionary.shape[1]
        shape = (layers, atoms) if changes.per_layer else (1, 1)
        self.first = nn.Parameter(torch.zeros(atoms))
        self.transition = nn.Parameter(
            torch.zeros(atoms) if changes.contractive else start.transition * torch.eye(atoms)
        )
        self.step = Positive(start.step, shape[0], 1)
        self.sparsity = Positive(start.sparsity, *shape)
        self.closeness = Positive(start.closeness, *shape)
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

    def predictor(self) -> Callable[[Tensor], Tensor]:
        """The map from h to ``v = G h``."""
        if self.changes.contractive:
            return torch.sigmoid(_PACE * self.transition).mul
        return SharedMatrix(self.transition).forward

    def merged(self, codes: list[Tensor]) -> Tensor:
        """The frame's code, from those of all its layers."""
        if self.changes.summed:
            return torch.tensordot(self.shares, torch.stack(codes), dims=1)
        return codes[-1]

    def recover(self, measurements: Tensor, state: State) -> tuple[Tensor, tuple[Tensor, ...]]:
        operator, measurements, steps = self.system(measurements)
        layers = list(zip(steps, self.thresholds(), strict=True))
        (code,) = state.memory or (self.first,)
        predict, codes = self.predictor(), []
        for frame in measurements.unbind(1):
            code = guess = predict(code)
            visited = []
            for step, thresholds in layers:
                code = l1_l1_step(code, operator, frame, step, thresholds, guess)
                visited.append(code)
            code = self.merged(visited)
            codes.append(code)
        return torch.stack(codes, 1) @ self.dictionary.T, (code,)


class SistaRNN(Unfolded):
    """SISTA unfolded (Wisdom and others, 2016): each frame is drawn towards ``p = F D h_{t−1}``.

    A layer is ``h ← soft(h + Dᵀ(Aᵀ(x − A s) + λ₂(p − s))/a, λ₁/a)`` with ``s = D h``: both squares
    share its two products with D. The first starts from ``h = Dᵀ(DDᵀ + εI)⁻¹p``, and needs one.
    """

    def __init__(
        self, sensing: Tensor, dictionary: Tensor, layers: int, start: Start = Start(closeness=0.05)
    ) -> None:
        super().__init__(sensing, dictionary, layers)
        self.first = nn.Parameter(torch.zeros(dictionary.shape[1]))
        self.transition = nn.Parameter(start.transition * torch.eye(len(dictionary)))
        self.step = Positive(start.step)
        self.sparsity = Positive(start.sparsity)
        self.closeness = Positive(start.closeness)

    def constants(self, gram: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """``1/a``, ``λ₁/a`` and ``λ₂/a``, given ``DDᵀ``."""
        sensing = self.sensing[0]
        fit, size = (torch.linalg.eigvalsh(m)[-1] for m in (sensing @ gram @ sensing.T, gram))
        step = self.step() / (1 + self.closeness())
        return step / fit, self.step() * self.sparsity(), step * self.closeness() / size

    def recover(self, measurements: Tensor, state: State) -> tuple[Tensor, tuple[Tensor, ...]]:
        with torch.autocast(measurements.device.type, enabled=False):
            gram = self.dictionary @ self.dictionary.T
            step, threshold, pull = self.constants(gram)
        sensing, dictionary, transition, inverse, square = map(
            SharedMatrix,
            (self.sensing[0], self.dictionary, self.transition, ridged_inverse(gram), gram),
        )
        (signal,) = state.memory or (self.dictionary @ self.first,)
        signals = []
        for frame in measurements.unbind(1):
            prediction = transition.forward(signal)
            dual = inverse.forward(prediction)
            signal, code = square.forward(dual), None
            for _ in range(self.layers):
                move = sensing.adjoint(step * (frame - sensing.forward(signal)))
                move = move + pull * (prediction - signal)
                if code is None:
                    code = soft_threshold(dictionary.adjoint(dual + move), threshold)
                else:
                    code = soft_threshold(code + dictionary.adjoint(move), threshold)
                signal = dictionary.forward(code)
            signals.append(signal)
        return torch.stack(signals, 1), (signal,)


class Lista(Unfolded):
    """``h ← soft(Ξh + Zx, γ)`` from zero (Gregor and LeCun, 2010). It recovers each frame alone."""

    def __init__(
        self, sensing: Tensor, dictionary: Tensor, layers: int, start: Start = Start()
    ) -> None:
        super().__init__(sensing, dictionary, layers)
        encoding = self.encoding().detach()
        entry = start.step * encoding.T / largest_eigenvalue(Matrix(encoding), encoding[0])
        self.entry = nn.Parameter(entry.contiguous())
        self.mixing = nn.Parameter(torch.eye(len(entry)) - entry @ encoding)
        self.threshold = Positive(start.sparsity)

    def recover(self, measurements: Tensor, state: State) -> tuple[Tensor, tuple[Tensor, ...]]:
        drive, threshold = measurements @ self.entry.T, self.threshold()
        code = soft_threshold(drive, threshold)
        for _ in range(self.layers - 1):
            code = soft_threshold(code @ self.mixing.T + drive, threshold)
        return code @ self.dictionary.T, ()
