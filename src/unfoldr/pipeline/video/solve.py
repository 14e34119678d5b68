"""The classical sequence solvers, for the caller's own matrices."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from unfoldr.arguments import checked
from unfoldr.core.operators import Matrix
from unfoldr.errors import UnfoldrError
from unfoldr.io.sequences.signals import as_array
from unfoldr.pipeline.video.sensing import Array, in_kind
from unfoldr.sequence.solvers import Solver


@checked
def solve_sequence(
    measurements: Array,
    sensing: Array,
    dictionary: Array | None = None,
    *,
    method: Literal["ista", "fista", "sista", "l1-l1"] = "l1-l1",
    iterations: int = 200,
    sparsity: float = 0.01,
    closeness: float = 0.005,
    transition: Array | None = None,
) -> Array:
    """Recover ``([sequence,] time, n)`` from ``([sequence,] time, m)``, with no training.

    `sensing` is A, ``(m, n)``. `dictionary` is D, ``(n, d)``; without it, the signals themselves
    are taken to be sparse. `Solver` explains the rest.
    """
    dtype = np.result_type(as_array(measurements).dtype, np.float32)

    def tensor(values: Array) -> Tensor:
        result = torch.from_numpy(as_array(values).astype(dtype))
        if not result.isfinite().all():
            raise UnfoldrError("An array holds NaN or infinite values.", "Replace or remove them.")
        return result

    x, a = tensor(measurements), tensor(sensing)
    _require(a.ndim == 2, "sensing", a, "(m, n)")
    _require(x.ndim in (2, 3) and x.shape[-1] == len(a), "measurements", x, f"(time, {len(a)})")
    d = torch.eye(a.shape[1], dtype=a.dtype) if dictionary is None else tensor(dictionary)
    _require(d.ndim == 2 and len(d) == a.shape[1], "dictionary", d, f"({a.shape[1]}, d)")
    predict = None
    if transition is not None:
        predict, side = Matrix(tensor(transition)), d.shape[method != "sista"]
        square = (side, side)
        _require(predict.entries.shape == square, "transition", predict.entries, str(square))
    solver = Solver(method, iterations, sparsity, closeness, predict)
    codes = torch.stack(list(solver.codes(x.movedim(-2, 0), Matrix(a), Matrix(d))), dim=-2)
    return in_kind(codes @ d.T, measurements)


def _require(fits: bool, name: str, values: Tensor, form: str) -> None:
    if not fits or not values.numel():
        raise UnfoldrError(f"`{name}` has shape {tuple(values.shape)}.", f"Give it as {form}.")
