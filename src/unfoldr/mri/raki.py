"""RAKI (Akçakaya and others, 2019): small networks fitted on one scan's calibration region.

Its inventors have filed for patents (US 16/603,336 and 16/858,922). No other method uses it.
"""

import cmath
import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from unfoldr import progress
from unfoldr.core.arrays import as_numpy
from unfoldr.core.filters import blur, power
from unfoldr.core.fourier import at_most
from unfoldr.errors import UnfoldrError
from unfoldr.mri.conditioning import whiten
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.grappa import white_grappa

_REACH = 3  # How far along the readout the layers look, each way.
_PEAK = 0.015
_WIDEST = 128
_CHECK_EVERY = 25
_PATIENCE = 3


def raki(kspace: KSpace, *, paper: bool = False, steps: int = 1000) -> Reconstruction:
    """Fill the gaps between evenly spaced lines, along either axis.

    By default it is residual RAKI: GRAPPA is a linear branch, and the networks learn what it leaves
    until they stop early. With `paper` it is RAKI as published: they work alone, for all `steps`.
    """
    if kspace.sampling.skipped_axis == 1:
        result = raki(kspace.transposed(), paper=paper, steps=steps)
        return replace(result, kspace=result.kspace.mT)
    stride, offset = _lattice(kspace)
    if paper:
        network = _fit_alone(kspace.calibration(1).detach(), stride, steps)
        return Reconstruction(kspace.completed(network.fill(kspace.samples, offset)))
    white = whiten(kspace)
    linear = white_grappa(white.kspace)
    network = _fit_beside_grappa(white.kspace.calibration(1).detach(), stride, steps)
    estimate = linear.kspace + network.fill(white.kspace.samples, offset)
    return white.restore(replace(linear, kspace=estimate))


def _lattice(kspace: KSpace) -> tuple[int, int]:
    """The stride and the offset of the measured rows."""
    if not (lattice := kspace.sampling.lattice):
        raise UnfoldrError(
            "RAKI needs evenly spaced whole lines, and this scan is sampled otherwise.",
            "Use --method grappa, or the default.",
        )
    height, stride = kspace.calibration(2 * _REACH + 2).shape[1], lattice[0]
    if height < 3 * stride:
        raise UnfoldrError(
            f"At {stride}× RAKI needs {3 * stride} calibration lines, and this scan has {height}.",
            "Keep more central lines, or use --method grappa.",
        )
    return lattice


class Interpolator(nn.Module):
    """A network for each real channel, side by side as the groups of three convolutions.

    It takes the measured rows alone, which is a dilation by the stride. From each three of them
    it gives the rows between the first two.
    """

    def __init__(self, coils: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        channels, outputs = 2 * coils, 2 * coils * (stride - 1)
        convolution = partial(nn.utils.skip_init, nn.Conv2d, bias=False)
        self.layers = nn.Sequential(
            convolution(channels, 32 * channels, (2, 5)),
            nn.ReLU(inplace=True),
            convolution(32 * channels, 8 * channels, 1, groups=channels),
            nn.ReLU(inplace=True),
            convolution(8 * channels, outputs, (2, 3), groups=channels),
        )
        generator = torch.Generator().manual_seed(0)  # As torch starts them, but from our own.
        for weight in self.parameters():
            nn.init.kaiming_uniform_(weight, 5**0.5, generator=generator)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, rows: Tensor) -> Tensor:
        """``(batch, coil, n, kx)`` to ``(batch, coil, n − 2, stride − 1, kx − 6)``."""
        z = torch.cat([rows.real, rows.imag], 1).contiguous(memory_format=torch.channels_last)
        gaps = self.layers(z).unflatten(1, (z.shape[1], -1)).transpose(2, 3)
        return torch.complex(*gaps.chunk(2, 1))

    def fill(self, samples: Tensor, offset: int) -> Tensor:
        """The estimate of all rows off the lattice, with zeros assumed beyond the borders."""
        rows = functional.pad(samples[None, :, offset :: self.stride], (_REACH, _REACH, 1, 2))
        estimate = functional.pad(self(rows)[0], (0, 0, 1, 0)).flatten(1, 2)
        return estimate[:, self.stride - offset :][:, : samples.shape[1]]


def _examples(blocks: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """An `Interpolator`'s sources and targets, from a block for each offset of the lattice."""
    stride = len(blocks)
    height = blocks[0].shape[1] // stride * stride
    shifted = [block.roll(-offset, 1)[:, :height] for offset, block in enumerate(blocks)]
    rows = torch.stack(shifted).unflatten(2, (-1, stride))
    return rows[:, :, :, 0], rows[:, :, :-2, 1:, _REACH:-_REACH]


@torch.enable_grad()
def _fit_alone(block: Tensor, stride: int, steps: int) -> Interpolator:
    """The networks have no biases, so they apply at any scale once they are fitted at this one."""
    sources, targets = _examples([block / block.abs().max() * _PEAK] * stride)
    network = Interpolator(len(block), stride).to(block.device)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in progress.track(range(steps), "Fitting RAKI"):
        optimiser.zero_grad()
        errors = torch.view_as_real(network(sources) - targets)
        # Each real channel's network has its own loss, the l2 norm of its error.
        torch.linalg.vector_norm(errors, dim=(0, 2, 3, 4)).sum().backward()
        optimiser.step()
    return network.requires_grad_(False)


@torch.enable_grad()
def _fit_beside_grappa(calibration: Tensor, stride: int, steps: int) -> Interpolator:
    """Fit to GRAPPA's errors, in white noise of unit variance, until held-out columns get worse."""
    block = at_most(calibration, _WIDEST)
    sources = _examples([block] * stride)[0]
    targets = _examples([_left(block, calibration, stride, n) for n in range(stride)])[1]
    # Most samples to fill are faint, so the bright centre must not decide the fit.
    weights = _examples([1 / (blur(power(block).mean(0, keepdim=True), 2.0) + 30)] * stride)[1]
    held_out = torch.arange(targets.shape[-1], device=block.device) // 4 % 5 == 1
    network = Interpolator(len(block), stride).to(block.device)
    nn.init.zeros_(network.get_parameter("layers.4.weight"))
    optimiser = torch.optim.Adam(network.parameters(), 1e-3)
    checks: list[float] = []
    best = network
    for step in range(steps):
        # The physics ignores a common phase, so each step sees the data at another one.
        n, turn = step % stride, cmath.exp(1j * step)
        optimiser.zero_grad()
        errors = network(turn * sources[n : n + 1]) - turn * targets[n]
        (weights[n] * power(errors))[..., ~held_out].mean().backward()
        optimiser.step()
        if (step + 1) % _CHECK_EVERY == 0:
            with torch.no_grad():
                errors = network(sources) - targets
            checks.append(float((weights * power(errors))[..., held_out].sum()))
            if checks[-1] == min(checks):
                best = copy.deepcopy(network)
            if min(checks) not in checks[-_PATIENCE:]:
                break
    return best.requires_grad_(False)


def _left(block: Tensor, calibration: Tensor, stride: int, offset: int) -> Tensor:
    """What GRAPPA misses of `block` from its rows on this lattice."""
    mask = torch.zeros_like(block[0], dtype=torch.bool)
    mask[offset::stride] = True
    sampling = Cartesian(as_numpy(mask), (slice(0, mask.shape[0]), slice(0, mask.shape[1])))
    return block - white_grappa(KSpace(block * mask, sampling, calibration)).kspace
