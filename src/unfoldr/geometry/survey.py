"""The paper's geometry, measured on one trained MRI network and one slice.

A line between two real inputs crosses far more regions than could be sampled, so the neurons that
switch along it are counted. The maps are zoomed in until the boundaries are all but straight, and
so can be interpolated from 3×3 points.
"""

import copy
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unfoldr.core.fourier import fft, ifft
from unfoldr.geometry import frozen
from unfoldr.geometry.hyperplanes import Hyperplane
from unfoldr.geometry.regions import Partition
from unfoldr.mri.data.kspace import root_sum_of_squares
from unfoldr.mri.network.attention import NoAttention
from unfoldr.mri.network.model import Network, NetworkInput
from unfoldr.mri.network.schemes import Bootstrap, Iterative, Residual, Standard
from unfoldr.mri.network.unet import UNet

Pixel = tuple[int, int]

_PAIRS = 3
_COLUMNS = 16
_BOUNDARIES = 3.0  # Of the standard scheme, from a map's centre to its edge.


def network_frozen_error(network: Network, problem: NetworkInput) -> float:
    """`frozen.frozen_error` of the whole network, in float64."""
    network, problem = _in_float64(network, problem)
    with torch.no_grad():
        exact = network(problem)
    return frozen.frozen_error(exact, _frozen_map(network, problem), problem.samples)


def pixel_images(network: Network, problem: NetworkInput, pixel: Pixel) -> dict[str, Tensor]:
    """The frozen map at one pixel: the inputs that it draws on, and where its own input goes."""
    affine = _frozen_map(network, problem)
    measured = (problem.samples != 0).any(0)
    output = ifft(affine(problem.samples))
    impulse = torch.zeros_like(output)
    impulse[:, *pixel] = output[:, *pixel]
    images = {
        "Input": problem.samples,
        "Output": fft(output),
        "Row of the frozen map": frozen.row(affine, problem.samples, fft(impulse)) * measured,
        "Column of the frozen map": frozen.column(affine, fft(impulse) * measured),
    }
    return {name: root_sum_of_squares(ifft(kspace)) for name, kspace in images.items()}


@dataclass(frozen=True)
class Backbone:
    """The U-Net, with batch norm folded, and the input `z` of its first call."""

    unet: UNet
    z: Tensor

    @classmethod
    @torch.no_grad()
    def of(cls, network: Network, problem: NetworkInput) -> "Backbone":
        unet = network.scheme.backbone
        assert isinstance(unet, UNet)
        with frozen.watched([unet]) as inputs:
            network(problem)
        return cls(unet, inputs[0])

    def basis_pairs(self, pixel: Pixel) -> list[tuple[Tensor, Tensor]]:
        """The sizes of ``b_i`` and ``b̃_i`` for the strongest deepest neurons under `pixel`."""
        unet = frozen.freeze(self.unet, self.z)
        deepest = unet.encoder[-1]
        y, x = (index // 2 ** len(unet.decoder) for index in pixel)
        features = self.unet.encoder[-1](self._input_of(self.unet.encoder[-1]))
        strongest = features[0, :, y, x].argsort(descending=True)[:_PAIRS].tolist()
        pairs = (frozen.basis_pair(unet, deepest, self.z, (0, i, y, x)) for i in strongest)
        return [(first[0].norm(dim=0), second[0].norm(dim=0)) for first, second in pairs]

    @torch.no_grad()
    def distances(self, pixel: Pixel) -> tuple[list[float], list[float]]:
        """For the second layer's neurons at `pixel`: ``‖n‖ ·`` signed distance, and the feature."""
        layer = self.unet.get_submodule("encoder.0.1")
        convolution = self.unet.get_submodule("encoder.0.1.0")
        assert isinstance(convolution, nn.Conv2d)
        point = self._input_of(layer)
        features = layer(point)[0, :, *pixel].tolist()
        planes = (
            Hyperplane.of(convolution, point.shape, (channel, *pixel))
            for channel in range(len(features))
        )
        return [plane.distance(point[0]) * float(plane.normal.norm()) for plane in planes], features

    def chosen_share(self) -> Tensor:
        """In each pixel, the share of the last synthesis frame that the ReLUs leave on (41)."""
        height, width = self.z.shape[-2:]
        features = self._input_of(self.unet.output)
        return (features[0, :, :height, :width] > 0).float().mean(0)

    @torch.no_grad()
    def _input_of(self, part: nn.Module) -> Tensor:
        with frozen.watched([part]) as inputs:
            self.unet(self.z)
        return inputs[0]


def count_regions(network: Network, problem: NetworkInput) -> int:
    """The regions between a low-resolution cut of the slice and the same shifted by a pixel."""
    problem = _cut(problem)
    return _partition(network, problem).count_along(problem.samples, _shifted(problem.samples, -2))


def scheme_regions(
    network: Network, problem: NetworkInput, iterations: int, bootstraps: int, keep: float
) -> dict[str, tuple[int, NDArray[np.int64]]]:
    """For each scheme around this network's backbone: `count_regions`, and a map of one plane.

    The plane passes through the cut and its shifts along either axis. The attention plays no
    part, as it has no say in the backbone's patterns.
    """
    backbone, plain = network.scheme.backbone, NoAttention(1.0)
    schemes = {
        "standard": Standard(backbone, plain),
        "bootstrap": Bootstrap(backbone, plain, bootstraps, keep),
        "residual": Residual(backbone, plain),
        "iterative": Iterative(backbone, plain, iterations),
    }
    variant, results, reach = copy.deepcopy(network), {}, 0.0
    for name, scheme in schemes.items():
        variant.scheme = scheme.eval()
        regions = count_regions(variant, problem)
        reach = reach or _BOUNDARIES / regions
        exact, cut = _in_float64(variant, _cut(problem))
        down, across = (reach * (_shifted(cut.samples, axis) - cut.samples) for axis in (-2, -1))
        results[name] = regions, _partition(exact, cut).map_over(cut.samples, down, across, knots=3)
    return results


def _cut(problem: NetworkInput) -> NetworkInput:
    """Few enough samples to run often, yet with as many rows outside the calibration as in it."""
    return problem.cropped((max(2 * int(problem.centre.any(1).sum()), _COLUMNS), _COLUMNS))


def _shifted(samples: Tensor, axis: int) -> Tensor:
    """The k-space of the image moved by one pixel, which has the same mask."""
    return fft(ifft(samples).roll(1, axis))


def _partition(network: Network, problem: NetworkInput) -> Partition:
    return Partition(network, lambda samples: network(problem._replace(samples=samples)))


def _frozen_map(network: Network, problem: NetworkInput) -> frozen.Map:
    """Samples to completed samples. The scale and the turns stay as they are for `problem`."""
    fixed = frozen.freeze(network, problem)
    return lambda samples: fixed(problem._replace(samples=samples))


def _in_float64(network: Network, problem: NetworkInput) -> tuple[Network, NetworkInput]:
    samples, guide = (part.to(torch.complex128) for part in problem[:2])
    return copy.deepcopy(network).double(), problem._replace(samples=samples, guide=guide)
