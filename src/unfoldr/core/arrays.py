"""Code that takes NumPy's arrays and torch's tensors alike, without importing torch.

Reading a scan needs NumPy alone. The methods run the same transforms on tensors.
"""

import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array", NDArray[Any], "Tensor")


def namespace(values: Array) -> Any:
    """The module of `values`: NumPy or torch."""
    return np if isinstance(values, np.ndarray | np.generic) else sys.modules["torch"]


def like(constant: NDArray[Any], values: Array) -> Array:
    """A `constant` in the kind of `values`, and on their device. On the CPU it is not copied."""
    return namespace(values).asarray(np.asarray(constant, order="C"), device=values.device)


def constant(
    make: Callable[..., NDArray[Any]], arguments: tuple[Any, ...], values: Array, dtype: Any
) -> Array:
    """``make(*arguments)``, kept on the device of `values`, since a copy makes a GPU wait."""
    keep = _recent if str(values.device) == "cpu" else _lasting
    kept: Array = keep(make, arguments, namespace(values), values.device, dtype)
    return kept


def _constant(
    make: Callable[..., NDArray[Any]], arguments: tuple[Any, ...], xp: Any, device: Any, dtype: Any
) -> Any:
    # A tensor that was made in inference mode could not serve a later call that needs gradients.
    with nullcontext() if xp is np else xp.inference_mode(False):
        return xp.asarray(make(*arguments), dtype=dtype, device=device)


_recent, _lasting = lru_cache(128)(_constant), cache(_constant)  # A CUDA graph keeps addresses.


def as_numpy(values: "NDArray[Any] | Tensor") -> NDArray[Any]:
    """`values` on the CPU, and cut off from their gradients."""
    return values if isinstance(values, np.ndarray) else values.numpy(force=True)


def real_pairs(values: Array) -> Array:
    """Complex `values` as ``(..., 2)``, whose products and sums are several times as quick."""
    if isinstance(values, np.ndarray):
        return values[..., None].view(values.real.dtype)
    return namespace(values).view_as_real(values.resolve_conj())
