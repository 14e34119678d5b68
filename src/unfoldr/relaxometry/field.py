"""The smoothest field among each pixel's candidates, by graph cuts.

Hernando, Kellman, Haldar and Liang, Magn Reson Med 63:79 (2010).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order, maximum_flow

from unfoldr.relaxometry.least_squares import Values
from unfoldr.relaxometry.pixels import Pixels, box_sum

STIFFNESS = 0.3
"""What a swap between neighbours costs, as a share of a pixel's energy left unexplained."""

_ROUNDS = 8
_CAPACITY = 1e5  # SciPy's flows are whole numbers.


@dataclass(frozen=True)
class Nodes:
    """One pixel from each cell of a coarse grid over a slice.

    Attributes:
        data: ``(time, node)``, each with an energy of 1.
        weights: How much each counts. The brighter half count alike.
        places: ``(2, node)``: their y and x, from -0.5 to 0.5.
        cells: ``(y, x)``: the cells that have a node.
        side: A cell's side in pixels.
    """

    data: Values
    weights: Values
    places: Values
    cells: Values
    side: int

    @classmethod
    def of(cls, pixels: Pixels, most: int) -> "Nodes":
        """About `most` of them, or fewer. Each is bright, and near its cell's centre."""
        energy = (abs(pixels.data) ** 2).sum(0)
        side = int(np.ceil(np.sqrt(len(energy) / most)))
        places = np.array(pixels.mask.nonzero())
        cells = np.zeros(-(-np.array(pixels.mask.shape) // side), bool)
        cell = np.ravel_multi_index(tuple(places // side), cells.shape)
        cells.flat[cell] = True
        merit = energy / (1 + ((places % side - (side - 1) / 2) ** 2).sum(0))
        order = np.lexsort((-merit, cell))
        chosen = order[np.unique(cell[order], return_index=True)[1]]
        energy = energy[chosen]
        return cls(
            pixels.data[:, chosen] / np.sqrt(energy),
            np.minimum(energy / np.median(energy), 1),
            places_of(pixels)[:, chosen],
            cells,
            side,
        )

    def links(self) -> tuple[Values, Values, Values]:
        """Each node, the next in its row or column, and their tie, which a gap weakens."""
        numbers = np.cumsum(self.cells).reshape(self.cells.shape) - 1
        found = []
        for cells, number in ((self.cells, numbers), (self.cells.T, numbers.T)):
            (line, place), node = cells.nonzero(), number[cells]
            found.append(np.array([node[:-1], node[1:], np.diff(place)])[:, np.diff(line) == 0])
        first, second, gap = np.concatenate(found, 1)
        return first, second, np.minimum(self.weights[first], self.weights[second]) / gap**3

    def spread(self, values: Values, pixels: Pixels) -> Values:
        """The nodes' `values`, interpolated to all the pixels."""
        grids = np.zeros((2, *self.cells.shape), np.float32)
        grids[:, self.cells] = values * self.weights, self.weights
        rows, columns = pixels.mask.shape
        grids = grids.repeat(self.side, 1).repeat(self.side, 2)[:, :rows, :columns]
        total, weight = box_sum(grids, self.side | 1)[:, pixels.mask]
        return np.asarray(total / weight)


def places_of(pixels: Pixels) -> Values:
    """``(2, pixel)``: y and x, from -0.5 to 0.5."""
    return np.asarray((np.argwhere(pixels.mask) / pixels.mask.shape - 0.5).T, np.float32)


def smoothest(
    nodes: Nodes, fields: Values, costs: Values, jumps: Sequence[float]
) -> tuple[Values, float]:
    """Minimise ``Σ w cost + STIFFNESS Σ tie (f − f')²`` over the nodes' candidates.

    Args:
        nodes: The pixels.
        fields: ``(candidate, node)``, in units of the step that a swap makes.
        costs: The share of the node's energy that each candidate leaves unexplained.
        jumps: By how much a region may be wrong. Each move lets any set of nodes jump together.

    Returns:
        The number of each node's candidate, and the minimum.
    """
    first, second, ties = nodes.links()
    ties, every = STIFFNESS * ties, np.arange(fields.shape[1])
    own = costs * nodes.weights

    def energy(choice: Values) -> float:
        field = fields[choice, every]
        return float(own[choice, every].sum() + ties @ (field[first] - field[second]) ** 2)

    choice = (costs + STIFFNESS * fields**2).argmin(0)
    moves = [sign * jump for jump in jumps for sign in (1, -1)]
    least, idle = energy(choice), 0
    for jump in islice(cycle(moves), _ROUNDS * len(moves)):
        now = fields[choice, every]
        # All steps have one sign, so a cut finds the best set exactly.
        onward = (fields - now) * jump > 0
        other = np.where(onward, costs + STIFFNESS * (fields - now - jump) ** 2, np.inf).argmin(0)
        other = np.where(onward.any(0), other, choice)
        step, gap = fields[other, every] - now, now[first] - now[second]
        pull = ties * (2 * gap + step[first] - step[second])
        price = own[other, every] - own[choice, every]
        price += np.bincount(first, pull * step[first], len(every))
        price -= np.bincount(second, pull * step[second], len(every))
        trial = np.where(
            _cut(price, first, second, ties * step[first] * step[second]), other, choice
        )
        if (reached := energy(trial)) < least - 1e-9:
            choice, least, idle = trial, reached, 0
        elif (idle := idle + 1) == len(moves):
            break
    return choice, least


def _cut(price: Values, first: Values, second: Values, parting: Values) -> Values:
    """The set of nodes with the least sum of `price`, and of `parting` over the links it cuts."""
    nodes, source, sink = np.arange(len(price)), len(price), len(price) + 1
    tails = np.concatenate([first, second, np.where(price < 0, source, nodes)])
    heads = np.concatenate([second, first, np.where(price < 0, nodes, sink)])
    capacity = (np.concatenate([parting, parting, abs(price)]) * _CAPACITY).clip(0, 2**29)
    ends = tails.astype(np.int32), heads.astype(np.int32)
    graph = csr_array((capacity.round().astype(np.int32), ends), (sink + 1, sink + 1))
    spare = (graph - maximum_flow(graph, source, sink).flow) > 0
    return np.isin(nodes, breadth_first_order(spare, source, return_predecessors=False))
