"""Counting and mapping a network's linear regions: the inputs that share an activation pattern."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from unfoldr.geometry.frozen import switches, watched


@dataclass(frozen=True)
class Partition:
    """How the ReLUs of `network` divide the inputs of `call`, a function that runs it."""

    network: nn.Module
    call: Callable[[Tensor], object]

    @torch.no_grad()
    def levels(self, z: Tensor) -> Tensor:
        """Every neuron's value before its ReLU. Their signs are the activation pattern."""
        with watched(switches(self.network)) as inputs:
            self.call(z)
        return torch.cat([values.flatten() for values in inputs])

    def count_along(self, start: Tensor, end: Tensor, steps: int = 32) -> int:
        """The number of regions on a segment.

        A real network has far more of them than could be sampled. But each neuron that switches
        between two samples begins a new one, so the switches are counted. That misses only
        neurons which switch twice within one of the `steps`.
        """
        count, pattern = 1, self.levels(start) > 0
        for step in range(1, steps + 1):
            earlier, pattern = pattern, self.levels(start + (end - start) * step / steps) > 0
            count += int((earlier != pattern).sum())
        return count

    def map_over(
        self, centre: Tensor, down: Tensor, across: Tensor, size: int = 192, knots: int = 5
    ) -> NDArray[np.int64]:
        """Number the regions, from 0, on a `size`² grid over ``centre ± down ± across``.

        The network runs on a `knots`² grid, and the levels of the neurons that switch there are
        interpolated. That suits a plane small enough to show single regions, on which boundaries
        are all but straight. With ``knots = size`` it is exact.
        """
        places = torch.linspace(-1, 1, knots, dtype=torch.float64).tolist()
        points = [centre + y * down + x * across for y in places for x in places]
        first = self.levels(points[0]) > 0
        switching = torch.zeros_like(first)
        for point in points[1:]:
            switching |= first != (self.levels(point) > 0)
        levels = torch.stack([self.levels(point)[switching] for point in points], 1)
        labels = np.zeros(size * size, np.int64)
        for level in levels.reshape(-1, 1, 1, knots, knots):
            fine = functional.interpolate(level, size, mode="bilinear", align_corners=True)
            labels = np.unique(2 * labels + (fine > 0).numpy().ravel(), return_inverse=True)[1]
        return labels.reshape(size, size)


def two_layer_map(size: int = 256) -> NDArray[np.int64]:
    """The regions of the plane under two layers of two neurons, as in the paper's figure 3."""
    network = nn.Sequential(nn.Linear(2, 2), nn.ReLU(), nn.Linear(2, 2), nn.ReLU())
    weights = [[1.0, 0.0], [0.0, 1.0]], [0.0, 0.0], [[1.0, 1.6], [1.5, 0.6]], [-0.6, -0.45]
    network.load_state_dict(
        dict(zip(network.state_dict(), map(torch.tensor, weights), strict=True))
    )
    down, across = torch.tensor([[0.0, -1.0], [1.0, 0.0]])
    # The first layer switches on the axes, so five knots each way are exact here.
    return Partition(network, network).map_over(torch.zeros(2), down, across, size)
