"""The learned prior with an operator of the user's own."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.arguments import checked
from unfoldr.core.fastpath import inference_copy
from unfoldr.core.operators import LinearOperator
from unfoldr.errors import UnfoldrError
from unfoldr.models.loading import ModelSource, as_model, shipped
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.auto.any_operator import with_learned_prior
from unfoldr.pipeline.catalogue import DEFAULT


@checked
def solve(
    samples: NDArray[Any] | Tensor,
    operator: LinearOperator,
    *,
    noise: float | None = None,
    model: ModelSource | None = None,
) -> Any:
    """The complex image ``(y, x)`` behind `samples`, by the rounds and the prior of ``auto``.

    Args:
        samples: Of any shape and scale, with white noise. The image comes back in kind.
        operator: Has ``forward``, from a complex64 tensor ``(y, x)`` to the samples, and its
            ``adjoint``. Coil sensitivities are part of it. It works on the samples' device.
        noise: The standard deviation of a complex sample. By default it is estimated.
        model: A run of ``auto-finetune``, in place of the shipped weights.
    """
    network = as_model(shipped(DEFAULT) if model is None else model).network
    if not isinstance(network, UnrolledAdmm):
        raise UnfoldrError(
            "The model is not of the default method.", "Give a run of auto-finetune."
        )
    values = (
        samples
        if isinstance(samples, Tensor)
        else torch.from_numpy(np.array(samples, np.complex64))
    )
    if not values.isfinite().all() or not 0 <= (noise or 0) < np.inf:
        raise UnfoldrError(
            "The samples or their noise are NaN, infinite or negative.", "Replace or remove them."
        )
    network = inference_copy(network).to(values.device)
    image = with_learned_prior(network, values.to(torch.complex64), operator, noise)
    return image if isinstance(samples, Tensor) else image.numpy(force=True)
