"""The learned prior for algorithms of the user's own: under any operator, or alone."""

import math
from functools import cache
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from unfoldr.arguments import checked
from unfoldr.core.fastpath import inference_copy
from unfoldr.core.memory import keep_freed_memory
from unfoldr.core.operators import LinearOperator, as_tensor
from unfoldr.errors import UnfoldrError
from unfoldr.models.loading import ModelSource, as_model, shipped
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.auto.any_operator import with_learned_prior
from unfoldr.mri.auto.prior import Prior, denoised
from unfoldr.mri.data.plane import Joint


@checked
def solve(
    samples: NDArray[Any] | Tensor,
    operator: LinearOperator,
    *,
    noise: float | None = None,
    model: ModelSource | None = None,
    uncertainty: bool = False,
) -> Any:
    """The complex x of ``samples = operator(x) + noise``, by the rounds and the prior of ``auto``.

    x is an image ``(y, x)``, or a stack or a volume of them, as the operator takes it. Its planes
    share one noise level, and the prior sees each of them alone.

    Args:
        samples: Of any scale, with white noise, as the operator gives them. x comes back in kind.
        operator: Such as ``Fourier(mask) @ Sensitivities(maps)``, or an `Effect` in the place of
            `Fourier`. With the maps apart like this, it solves for each of their sets and allows
            for their errors. Or any object with ``forward`` and ``adjoint``, for complex64 tensors
            on the samples' device.
        noise: The standard deviation of a complex sample. By default it is estimated.
        model: A run of ``auto-finetune``, in place of the shipped weights.
        uncertainty: Return x and the expected RMS error of its magnitude. It takes twice as long.
    """
    values = as_tensor(samples).to(torch.complex64)
    if not values.isfinite().all() or not 0 <= (noise or 0) < math.inf:
        raise UnfoldrError(
            "The samples or their noise are NaN, infinite or negative.", "Replace or remove them."
        )
    network = _network(model, "auto", values.device)
    if not isinstance(network, UnrolledAdmm):
        raise UnfoldrError(
            "The model is not of the default method.", "Give a run of auto-finetune."
        )
    found = with_learned_prior(network, values, operator, noise, uncertainty)
    results = tuple(
        each if isinstance(samples, Tensor) else each.numpy(force=True) for each in found
    )
    return results if uncertainty else results[0]


@checked
def denoise(
    image: NDArray[Any] | Tensor,
    sigma: float | NDArray[Any] | Tensor,
    *,
    joint: Joint | None = None,
    model: ModelSource | None = None,
) -> Any:
    """Remove white Gaussian noise by the learned prior alone, as plug-and-play methods need.

    Args:
        image: ``(..., y, x)``, real or complex, of any scale and phase. The result comes back in
            kind, and gradients flow through a tensor.
        sigma: The standard deviation of the noise in a pixel, real or complex as the image is, in
            its units. It is a number, or a map that broadcasts to the image.
        joint: ``neighbours`` if the axis before y holds a volume's planes or a series' frames, and
            ``contrasts`` if it holds echoes. They then help each other. By default each is alone.
        model: A run of the recipe ``denoiser``, in place of the shipped weights.
    """
    values = as_tensor(image)
    noise = as_tensor(sigma).to(values.device)
    sizes = zip(noise.shape[::-1], values.shape[::-1], strict=False)
    fits = noise.ndim <= values.ndim and all(size in (1, wanted) for size, wanted in sizes)
    if values.ndim < 2 or not values.numel() or not fits:
        raise UnfoldrError(
            f"The image has the shape {tuple(values.shape)}, and sigma {tuple(noise.shape)}.",
            "Give an image (..., y, x), and a number or a map that broadcasts to it.",
        )
    if noise.is_complex() or not (
        values.isfinite().all() and (noise.isfinite() & (noise >= 0)).all()
    ):
        raise UnfoldrError(
            "The image is not finite, or sigma is not a finite number of 0 or more.",
            "Replace those values.",
        )
    prior = _network(model, "denoiser", values.device)
    if not isinstance(prior, Prior):
        raise UnfoldrError("The model is not a denoiser.", "Give a run of the recipe denoiser.")
    clean = denoised(prior, values, noise, joint)
    return clean if isinstance(image, Tensor) else clean.numpy(force=True)


def _network(model: ModelSource | None, default: str, device: torch.device) -> nn.Module:
    keep_freed_memory()
    if model is None:
        return _shipped(default, device)
    return inference_copy(as_model(model).network).to(device)


@cache
@torch.inference_mode(False)
def _shipped(name: str, device: torch.device) -> nn.Module:
    """An iterative method asks for it in every step."""
    return _network(shipped(name), name, device)
