"""Attention that merges the network's estimate with GRAPPA's.

The network is held to two sets of maps, and GRAPPA to a short linear kernel, so they err apart.
With d the difference between their filled-in samples, the result is::

    own + α F⁻¹(s d) + β F⁻¹((1 − s) d)

The share s varies over k-space, and α and β over the image. Each comes from a few local powers,
read in its own domain by a small network that also sees their means over the whole scan.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from unfoldr.core.filters import blur, total_power
from unfoldr.core.fourier import fft, ifft
from unfoldr.mri.conditioning import FEW_COILS
from unfoldr.mri.encoding import Sensitivities
from unfoldr.mri.maps import CoilMaps

_CELL = 4
_REACHES = (0.7, 2.5)  # In cells.
_FEATURES = 9 * len(_REACHES) + 7
_FAINT = 1e-2
_SURVEYED = 8.0  # In samples. One alone says little of their power.
_EXTREME = 3.0  # Few scans have a larger feature, so it could not learn what one means.


class Estimates(NamedTuple):
    """Two estimates of one plane, in units of the noise, and the evidence on each cell of 4×4.

    Attributes:
        own: The network's coil images.
        change: d, in k-space.
        floor: The network's noise power ``(y, x)``.
        in_kspace, in_image: ``(y, x, feature)``. The last feature is the cell's weight.
    """

    own: Tensor
    change: Tensor
    floor: Tensor
    in_kspace: Tensor
    in_image: Tensor

    @classmethod
    def of(
        cls,
        own: Tensor,
        other: Tensor,
        floor: Tensor,
        expected: Tensor,
        mask: Tensor,
        maps: CoilMaps,
    ) -> "Estimates":
        """From both k-spaces, and the squared error ``(ky, kx)`` that is `expected` of GRAPPA."""
        images, change = ifft(own), other - own
        with torch.no_grad():
            span, coils, gaps = Sensitivities(maps.vectors[: maps.needed]), len(own), ~mask
            stray, beside = (fft(x - span.forward(span.adjoint(x))) for x in (images, ifft(change)))
            fields = [change, beside, own * gaps, own * mask, stray * gaps, stray * mask]
            y, x = (torch.linspace(-1, 1, size, device=mask.device).abs() for size in mask.shape)
            lines, missing = (each.float().mean() for each in (mask.all(0), gaps))
            facts = [
                floor.new_tensor(min(coils, FEW_COILS) / 6).log(),
                4 * missing - 3,
                floor.mean() / coils,
                lines,
            ]
            in_kspace = _evidence(fields, expected, [y[:, None], x, gaps.float(), *facts])
            places = [maps.values[0], maps.values[-1], floor / coils]
            in_image = _evidence([*map(ifft, fields)], expected.mean(), places + facts)
        return cls(images, change, floor, in_kspace, in_image)


class Merger(nn.Module):
    """It gives the merged coil images."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.readers = nn.ModuleList(
            nn.Sequential(nn.Linear(_FEATURES, width), nn.SiLU()) for _ in range(2)
        )
        self.context = nn.Linear(2 * width, 2 * width, bias=False)
        self.judges = nn.ModuleList(_judge(width, outputs) for outputs in (1, 2))

    def forward(self, estimates: Estimates) -> Tensor:
        evidence = [each.clamp_max(_EXTREME) for each in (estimates.in_kspace, estimates.in_image)]
        local = [read(each[..., :-1]) for read, each in zip(self.readers, evidence, strict=True)]
        means = [(a * b[..., -1:]).sum((0, 1)) for a, b in zip(local, evidence, strict=True)]
        contexts = self.context(torch.cat(means)).chunk(2)
        (share,), (first, second) = (
            _spread(judge(features + context), estimates.floor.shape)
            for judge, features, context in zip(self.judges, local, contexts, strict=True)
        )
        chosen = estimates.change * (share - 1).sigmoid()
        first, second = 2 * first.sigmoid(), (second - 3).sigmoid()
        return estimates.own + first * ifft(chosen) + second * ifft(estimates.change - chosen)


@torch.no_grad()
def lost_power(kspace: Tensor, measured: Tensor, filled: Tensor) -> Tensor:
    """The signal power ``(ky, kx)`` that `filled` samples lack, beside the `measured` among them.

    A linear estimate errs by as much. Its fit cannot show that for signal too faint for the ACS.
    """
    powers = total_power(kspace)
    local = blur(powers, 2.0) + _FAINT

    def usual(values: Tensor, among: Tensor) -> Tensor:
        return blur(values * among / local, _SURVEYED) / blur(among.float(), _SURVEYED).clamp(1e-6)

    among = measured & (blur(filled.float(), 1.0) > 0.05)
    return filled * local * (usual(powers - len(kspace), among) - usual(powers, filled))


def _judge(width: int, outputs: int) -> nn.Module:
    last = nn.Linear(width, outputs)
    for parameter in last.parameters():
        nn.init.zeros_(parameter)
    return nn.Sequential(nn.Linear(width, width), nn.SiLU(), last)


def _evidence(fields: list[Tensor], expected: Tensor, facts: list[Tensor]) -> Tensor:
    """The features of each cell, in either domain.

    The `fields` are d, what the maps cannot hold of it, the network's filled-in samples, the
    measured ones, and what the maps cannot hold of those two.
    """
    change, _, filled, measured, *_ = fields
    whole = filled + measured
    powers = [*map(total_power, fields), expected, total_power(whole)]
    sums = [*powers, *((change.conj() * each).real.sum(0) for each in (filled, whole))]
    planes = torch.stack(torch.broadcast_tensors(*sums, *facts))
    cells, known = functional.avg_pool2d(planes, _CELL, ceil_mode=True).split(
        [len(sums), len(facts)]
    )
    features = []
    for reach in _REACHES:
        near, products = (blur(cells, reach) / len(change)).split(len(powers))
        gap, *others, _ = logs = (near + _FAINT).log()
        cosines = products / ((gap + logs[[2, -1]]) / 2).exp()
        features += [gap / 4 - 0.5, *((each - gap) / 2 for each in others), *2 * cosines]
    return torch.stack([*features, *known, cells[0] / cells[0].sum().clamp_min(1e-30)], -1)


def _spread(cells: Tensor, shape: torch.Size) -> Tensor:
    """From ``(y, x, channel)`` for each cell to ``(channel, y, x)`` for each pixel."""
    planes = functional.interpolate(cells.movedim(-1, 0)[None], None, _CELL, "bilinear")
    return planes[0, :, : shape[0], : shape[1]]
