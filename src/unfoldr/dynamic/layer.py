"""One layer of the dynamic networks: the l1-l1 proximal map in a convolutional dictionary.

For a frame x and the differences ``e_j`` from it to its neighbours in time::

    u = W x                                     the code
    v = u + G Σ g_j e_j + c                     the guess, from the temporal map G
    h = argmin ½‖h − u‖² + γ₁‖h‖₁ + γ₂‖h − v‖₁
    z = x + D (h − u)

A guide network gives each pixel and atom its own γ₁, γ₂, gates g and correction c, in units of the
local change. All of it works on cells of 2×2 pixels, laid out as ``(time, set, y, x, channel)``.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unfoldr.core.filters import blur, halved, padded
from unfoldr.core.prox import l1_l1
from unfoldr.sequence.dictionaries import cosines

Neighbours = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]
"""From a value for each frame, to those of two other frames and the mean over time."""

VARIANCES = 3

_CELL = 8  # Numbers in a cell: 2×2 pixels of two parts.
_ATOMS = 32
_FACTS = 8
_PACE = 8.0  # A layer's own few numbers learn this much faster than the shared weights.
_CACHED = 2**17  # Numbers in the frames that are worked on together.
_GATES = (0.0, 0.35, 0.35, 0.15)


class Estimate(NamedTuple):
    """What a layer gives.

    Attributes:
        cells: The frames z.
        memory: The guide's features, between −1 and 1, for the next layer.
        variances: How far z is expected to be off, for the next step towards the measurements.
        logit: The layer's claim on the attention.
    """

    cells: Tensor
    memory: Tensor
    variances: Tensor
    logit: Tensor


class L1L1Layer(nn.Module):
    """All `count` layers share these weights, and differ by the guide's biases."""

    def __init__(self, count: int, width: int, causal: bool) -> None:
        super().__init__()
        atoms = _tight_frame()
        self.analysis, self.temporal = _Convolution(_CELL, _ATOMS), _Convolution(_CELL, _ATOMS)
        self.dictionary = _Convolution(_ATOMS, _CELL)
        self.analysis.weight.data.copy_(atoms)
        self.temporal.weight.data.copy_(atoms)
        self.dictionary.weight.data.copy_(atoms.transpose(0, 1).flip(2, 3))
        self.guide = _Guide(width, causal)
        self.codes = nn.Linear(width, 3 * _ATOMS)
        self.advice = nn.Linear(width, len(_GATES) + VARIANCES + 1, bias=False)
        for parameter in (*self.codes.parameters(), *self.advice.parameters()):
            nn.init.zeros_(parameter)
        self.biases = nn.Parameter(torch.zeros(count, width))
        self.dials = nn.Parameter(torch.zeros(count, self.advice.out_features))

    def forward(
        self,
        index: int,
        cells: Tensor,
        last: Estimate,
        neighbours: Neighbours,
        facts: Tensor,
        noise: Tensor,
    ) -> Estimate:
        """`cells` is the `last` estimate, moved towards the measurements.

        Features take many times a frame's memory, so they are made for a few frames at a time, in
        three passes. Between those, the frames exchange what they need of each other.
        """
        others = torch.broadcast_tensors(last.cells, *neighbours(cells))
        most = len(cells) if self.training else max(1, _CACHED // cells[0].numel())
        clips = [slice(at, at + most) for at in range(0, len(cells), most)]
        differences = [
            torch.stack([other[clip] - cells[clip] for other in others], -2) for clip in clips
        ]
        with torch.no_grad():
            energies = _joined([_mean(each.square()) for each in differences])
            energies = blur(energies.movedim(-1, 0), 1.0).movedim(0, -1) + noise**2 / 4 + 1e-7
            energy = _mean(energies)[..., None]
            level, usual = energy.sqrt(), energy.mean(0, keepdim=True).expand_as(energy)
            scales = torch.cat([energies, usual], -1).log() / 4 + 2

        def descend(clip: slice, gaps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            code, unit = self.analysis(cells[clip]), 1 / level[clip]
            relative = code / code.abs().add_(4 * level[clip])
            seen = [gaps.flatten(-2) * unit, relative, scales[clip], facts[clip]]
            return code, *self.guide.descend(seen, last.memory[clip] + _PACE * self.biases[index])

        codes, fines, coarses = zip(*map(descend, clips, differences), strict=True)
        coarse = self.guide.exchange(_joined(coarses), neighbours)

        def ascend(clip: slice, gaps: Tensor, code: Tensor, fine: Tensor) -> tuple[Tensor, ...]:
            features = self.guide.ascend(fine, coarse[clip])
            advice = functional.linear(features, self.advice.weight, _PACE * self.dials[index])
            gates, variances, logit = advice.split([len(_GATES), VARIANCES, 1], -1)
            pull = ((gates + gates.new_tensor(_GATES))[..., None] * gaps).sum(-2)
            change = self._change(code, self.temporal(pull), features, level[clip])
            variances = (energy[clip] + usual[clip]) * (6 * _tanh(variances / 3)).exp()
            return cells[clip] + change, _tanh(features), variances, logit + index

        made = map(ascend, clips, differences, codes, fines)
        return Estimate(*map(_joined, zip(*made, strict=True)))

    def _change(self, code: Tensor, pull: Tensor, features: Tensor, level: Tensor) -> Tensor:
        """``D (h − u)``. One product for each of the guide's terms keeps it contiguous."""
        terms = zip(self.codes.weight.chunk(3), self.codes.bias.chunk(3), (2, 2, 1), strict=True)
        sparsity, closeness, correction = (
            functional.linear(features, gain * weight, gain * bias) for weight, bias, gain in terms
        )
        guess = torch.addcmul(pull.add_(code), level, correction)
        sparsity, closeness = 0.05 * level * sparsity.sigmoid_(), 3 * level * closeness.sigmoid_()
        return self.dictionary(l1_l1(code, sparsity, closeness, guess) - code)


class _Guide(nn.Module):
    """A U-Net of two levels. Unless it is causal, the coarse level also looks along time."""

    def __init__(self, width: int, causal: bool) -> None:
        super().__init__()
        wide = width * 3 // 2
        self.enter = nn.Linear(len(_GATES) * _CELL + _ATOMS + 5 + _FACTS, width)
        self.first, self.last = _Convolution(width, width), _Convolution(width, width)
        self.down, self.up = nn.Linear(4 * width, wide), nn.Linear(wide, 4 * width, bias=False)
        self.across = None if causal else nn.Linear(3 * wide, wide, bias=False)
        self.coarse = _Convolution(wide, wide)

    def descend(self, inputs: list[Tensor], memory: Tensor) -> tuple[Tensor, Tensor]:
        fine = self.enter(torch.cat(inputs, -1)).add_(memory)
        fine = self.first(fine.relu()).add_(fine)
        return fine, self.down(_gathered(fine).relu())

    def exchange(self, coarse: Tensor, neighbours: Neighbours) -> Tensor:
        if self.across:
            weights = self.across.weight.chunk(3, 1)
            for other, weight in zip(neighbours(coarse.relu()), weights, strict=True):
                coarse = coarse + functional.linear(other, weight)
        return coarse

    def ascend(self, fine: Tensor, coarse: Tensor) -> Tensor:
        coarse = self.coarse(coarse.relu()).add_(coarse)
        fine = fine + _scattered(self.up(coarse.relu_()))
        return self.last(fine.relu()).add_(fine)


class _Convolution(nn.Conv2d):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, 3, padding=1, bias=False)

    def forward(self, input: Tensor) -> Tensor:
        result = super().forward(input.flatten(0, 1).permute(0, 3, 1, 2))
        return result.permute(0, 2, 3, 1).unflatten(0, input.shape[:2])


def to_cells(images: Tensor) -> Tensor:
    """From ``(time, set, channel, y, x)``, whose sides are padded to multiples of 4."""
    return _gathered(padded(images, 4).movedim(2, -1))


def cell_means(images: Tensor) -> Tensor:
    """``(time, set, y, x)``, for `images` with one channel."""
    return halved(padded(images, 4)[:, :, 0])


def to_images(cells: Tensor, shape: torch.Size) -> Tensor:
    """The inverse of `to_cells`, for images of this `shape`."""
    split = cells.unflatten(-1, (2, 2, -1)).permute(0, 1, 6, 2, 4, 3, 5)
    return split.flatten(5).flatten(3, 4)[..., : shape[-2], : shape[-1]]


def _gathered(values: Tensor) -> Tensor:
    """Each 2×2 block's channels, side by side."""
    return values.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).transpose(3, 4).flatten(4)


def _scattered(values: Tensor) -> Tensor:
    return values.unflatten(-1, (2, 2, -1)).transpose(3, 4).flatten(4, 5).flatten(2, 3)


def _tight_frame() -> Tensor:
    """The 4×4 cosine transform at every other pixel, for each part: ``(atom, cell, 3, 3)``."""
    waves = functional.pad(cosines(4, 4).T, (1, 1)).unflatten(1, (3, 2))
    atoms = torch.einsum("ayi,bxj,pq->pabijqyx", waves, waves, torch.eye(2)) / 2
    return atoms.reshape(_ATOMS, _CELL, 3, 3)


def _mean(values: Tensor) -> Tensor:
    """Over the last axis. So short a one is far slower to reduce than to multiply."""
    return values @ values.new_full(values.shape[-1:], 1 / values.shape[-1])


def _tanh(values: Tensor) -> Tensor:
    """On some processors this takes a third of the time of ``tanh``."""
    return (2 * values).sigmoid_().mul(2).sub_(1)


def _joined(clips: Sequence[Tensor]) -> Tensor:
    return torch.cat(list(clips)) if clips[1:] else clips[0]
