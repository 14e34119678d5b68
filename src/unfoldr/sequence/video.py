"""The l1-l1-RNN for real video: one code for the whole frame, and a guess that follows motion."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from unfoldr.core.operators import Product
from unfoldr.core.solvers import gradient_step, l1_l1_step
from unfoldr.sequence.blocks import BlockSensing, from_blocks, to_blocks
from unfoldr.sequence.dictionaries import Block, dct_by_frequency
from unfoldr.sequence.model import SequenceModel, State, whitening
from unfoldr.sequence.motion import CELL, estimate_flow, warp
from unfoldr.sequence.unfolded import Positive

_HOP = 4
_ATOM = (2 * _HOP, 2 * _HOP)
_BANDS = 12
_KEPT = 0.6  # The share of what no phase measures that passes to the next frame.
_QUIET = 1e-3  # Smaller code entries look alike to the gate.


@dataclass(frozen=True)
class Lapped:
    """A dictionary of 8×8 atoms at every fourth pixel. They span block borders, so none shows.

    Codes are ``(batch, y/4 + 1, x/4 + 1, atom)``, and pictures ``(batch, 1, y, x)``.
    """

    analysis: Tensor
    synthesis: Tensor

    @classmethod
    def of(cls, atoms: Tensor) -> "Lapped":
        """As 2×2 convolutions between 4×4 cells, which run faster than strided 8×8 ones."""
        cells = functional.pixel_unshuffle(atoms[:, None], _HOP)
        kernels = (cells, cells.transpose(0, 1).flip(2, 3))
        return cls(*(kernel.contiguous(memory_format=torch.channels_last) for kernel in kernels))

    def forward(self, code: Tensor) -> Tensor:
        cells = functional.conv2d(code.movedim(-1, 1), self.synthesis).movedim(1, -1)
        return from_blocks(cells, (_HOP, _HOP))[:, None]

    def adjoint(self, picture: Tensor) -> Tensor:
        cells = to_blocks(picture[:, 0], (_HOP, _HOP)).movedim(-1, 1)
        return functional.conv2d(cells, self.analysis, padding=1).movedim(1, -1)


class Gate(nn.Module):
    """Reads the local size of three codes, and says how far to trust two of them."""

    def __init__(self, atoms: int, width: int, phases: int) -> None:
        super().__init__()
        members = torch.eye(_BANDS)[torch.arange(atoms) * _BANDS // atoms]
        self.bands = nn.Parameter((members * _BANDS / atoms).repeat(3, 1, 1))
        self.phase = nn.Parameter(torch.zeros(phases, width))
        self.entry = nn.Linear(3 * _BANDS, width)
        self.context = nn.ModuleList(
            nn.Conv2d(width, width, 3, padding=reach, dilation=reach) for reach in (1, 2)
        )
        self.shares = nn.ModuleList(nn.Linear(width, atoms) for _ in range(2))
        self.scales = nn.Linear(width, 2)
        for layer in (*self.shares, self.scales):
            nn.init.constant_(layer.bias, -3 if layer is self.scales else 2)

    def forward(self, codes: tuple[Tensor, ...], phase: int) -> tuple[list[Tensor], Tensor]:
        """Two shares in 0..1 for each unit, and a factor on each threshold for each place."""
        sizes = [code.abs() @ bands for code, bands in zip(codes, self.bands.abs(), strict=True)]
        levels = torch.cat(sizes, dim=-1).add_(_QUIET).log() + 4
        hidden = (self.entry(levels) + self.phase[phase]).relu_()
        for layer in self.context:
            hidden = hidden + layer(hidden.movedim(-1, 1)).movedim(1, -1).relu()
        shares = [layer(hidden).sigmoid() for layer in self.shares]
        return shares, 20 * self.scales(hidden).sigmoid()


class VideoRNN(SequenceModel):
    """Recovers ``(batch, time, row, column, m)``, a whole frame at a time.

    The last output is moved along the estimated flow. The guess v is the code of what this frame
    measures, plus the code of what only the moved picture knows, each scaled by the `Gate`. Shares
    below 1 make old errors fade, and drop the past at a cut. Then come `layers` l1-l1 steps, and a
    last step that puts the measurements back. The smooth part of the frame bypasses the code.
    """

    def __init__(
        self, sensing: Tensor, block: Block, layers: int, atoms: int, width: int, compensate: bool
    ) -> None:
        super().__init__(sensing)
        self.block, self.compensate = block, compensate
        # Under a sine window, all 64 overlapping cosines would give D Dᵀ = I.
        window = torch.sin((torch.arange(_ATOM[0]) + 0.5) * math.pi / _ATOM[0])
        waves = dct_by_frequency(_ATOM).T[:atoms].unflatten(1, _ATOM)
        self.atoms = nn.Parameter(waves * torch.outer(window, window))
        self.gate = Gate(atoms, width, len(self.sensing))
        self.step = Positive(1.0, layers + 1)
        self.sparsity = Positive(0.001, layers, atoms)
        self.closeness = Positive(0.001, layers, atoms)

    def recover(self, measurements: Tensor, state: State) -> tuple[Tensor, tuple[Tensor, ...]]:
        weights = whitening(self.sensing)
        matrices, dictionary = weights @ self.sensing, Lapped.of(self.atoms)
        fading = _fading(matrices)
        last = state.memory[0] if state.memory else None
        frames = []
        for number, frame in enumerate(measurements.unbind(1), state.frames):
            phase = number % len(matrices)
            sensing = BlockSensing(matrices[phase], self.block)
            last = self._frame(frame[:, None] @ weights[phase].T, last, sensing, dictionary, phase)
            frames.append(to_blocks(last, self.block))
            last = from_blocks(frames[-1] @ fading, self.block)
        assert last is not None
        return torch.cat(frames, dim=1), (last,)

    def _frame(
        self, x: Tensor, last: Tensor | None, sensing: BlockSensing, dictionary: Lapped, phase: int
    ) -> Tensor:
        seen = sensing.adjoint(x)
        smooth = functional.interpolate(
            functional.avg_pool2d(seen, CELL), scale_factor=CELL, mode="bilinear"
        )
        if last is None:
            last = smooth
        elif self.compensate:
            last = warp(last, estimate_flow(last, seen, sensing))
        expected = sensing.adjoint(sensing.forward(last))
        parts = (seen - smooth, last - expected, seen - expected)
        measured, remembered, surprise = map(dictionary.adjoint, parts)
        shares, scales = self.gate((measured, remembered, surprise), phase)
        code = guess = torch.addcmul(shares[0] * measured, shares[1], remembered)
        operator, detail = Product(sensing, dictionary), x - sensing.forward(smooth)
        *steps, final = self.step()
        for step, sparsity, closeness in zip(steps, self.sparsity(), self.closeness(), strict=True):
            thresholds = (sparsity * scales[..., :1], closeness * scales[..., 1:])
            code = l1_l1_step(code, operator, detail, step, thresholds, guess)
        return gradient_step(smooth + dictionary.forward(code), sensing, x, final).clamp(0, 1)


def _fading(matrices: Tensor) -> Tensor:
    """The map that shrinks the part of a block which no phase measures, and keeps the rest.

    No measurement ever corrects that part. Interpolation and the learned atoms can each amplify it
    a little, which a short training clip does not show, and which adds up over a long still scene.
    """
    rows = matrices.flatten(0, 1)
    identity = torch.eye(rows.shape[1]).to(rows)
    unmeasured = torch.linalg.inv(identity + 1e3 * rows.T @ rows)
    return identity - (1 - _KEPT) * unmeasured
