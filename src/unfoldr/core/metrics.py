"""PSNR, SSIM and NMSE, as scikit-image and fastMRI define them for a stack of images."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from unfoldr.errors import UnfoldrError

_WINDOW = 7

_Pictures = Tensor | NDArray[Any]


def psnr(reference: _Pictures, estimate: _Pictures, peak: float | None = None) -> float:
    """In dB, from the mean squared error of the whole stack. `peak` defaults to its maximum."""
    reference, estimate = _pair(reference, estimate)
    return Score.of(reference, estimate, _peak(reference, peak), structure=False).psnr


def nmse(reference: _Pictures, estimate: _Pictures) -> float:
    """The error's energy over the reference's."""
    return Score.of(*_pair(reference, estimate), 1.0, structure=False).nmse


def ssim(reference: _Pictures, estimate: _Pictures, peak: float | None = None) -> float:
    """The mean over ``(..., y, x)``, with a uniform 7×7 window and the sample covariance."""
    reference, estimate = _pair(reference, estimate)
    if reference.ndim < 2 or min(reference.shape[-2:]) < _WINDOW:
        raise UnfoldrError(
            f"SSIM needs images of {_WINDOW}×{_WINDOW} or more.", "Score larger images."
        )
    scale = _peak(reference, peak) or 1.0
    a, b = (
        picture.double().reshape(-1, *picture.shape[-2:]) / scale
        for picture in (reference, estimate)
    )
    means = functional.avg_pool2d(torch.stack([a, b, a * a + b * b, a * b]), _WINDOW, 1)
    product, squares = means[0] * means[1], means[0] ** 2 + means[1] ** 2
    unbiased = _WINDOW**2 / (_WINDOW**2 - 1)
    variances, covariance = unbiased * (means[2] - squares), unbiased * (means[3] - product)
    luminance = (2 * product + 0.01**2) / (squares + 0.01**2)
    return float((luminance * (2 * covariance + 0.03**2) / (variances + 0.03**2)).mean())


@dataclass(frozen=True)
class Score:
    """Sums that add up over images of one size, so a volume can be scored slice by slice."""

    peak: float
    pixels: int = 0
    error: float = 0.0
    energy: float = 0.0
    similarity: float = 0.0

    @classmethod
    def of(
        cls, reference: Tensor, estimate: Tensor, peak: float, structure: bool = True
    ) -> "Score":
        reference, estimate = _pair(reference, estimate)
        truth, pixels = reference.detach().double(), reference.numel()
        error = float((estimate.detach().double() - truth).square().sum())
        similarity = ssim(truth, estimate.detach(), peak) * pixels if structure else 0.0
        return cls(peak, pixels, error, float(truth.square().sum()), similarity)

    def __add__(self, other: "Score") -> "Score":
        return Score(
            self.peak,
            self.pixels + other.pixels,
            self.error + other.error,
            self.energy + other.energy,
            self.similarity + other.similarity,
        )

    @property
    def psnr(self) -> float:
        if not self.error or not self.peak:
            return -math.inf if self.error else math.inf
        return 10 * math.log10(self.peak**2 * self.pixels / self.error)

    @property
    def ssim(self) -> float:
        return self.similarity / self.pixels

    @property
    def nmse(self) -> float:
        return self.error / self.energy if self.energy else math.inf if self.error else 0.0


def _pair(reference: object, estimate: object) -> tuple[Tensor, Tensor]:
    truth, guess = _real(reference), _real(estimate)
    if truth.shape != guess.shape:
        raise UnfoldrError(
            f"The shapes {tuple(truth.shape)} and {tuple(guess.shape)} differ.",
            "Score images of the same shape.",
        )
    return truth, guess


def _real(pictures: object) -> Tensor:
    if isinstance(pictures, np.ndarray) and pictures.dtype.kind in "buif":
        return torch.from_numpy(pictures.astype(float, order="C"))
    if isinstance(pictures, Tensor) and not pictures.is_complex():
        return pictures
    raise UnfoldrError(
        f"Images of {getattr(pictures, 'dtype', type(pictures).__name__)} cannot be scored.",
        "Give real arrays or tensors, such as magnitudes.",
    )


def _peak(reference: Tensor, peak: float | None) -> float:
    if not reference.numel():
        raise UnfoldrError("The images are empty.", "Score images with pixels.")
    if peak is None:
        return float(reference.detach().max())
    if not isinstance(peak, Real | Tensor) or not 0 <= peak < math.inf:
        raise UnfoldrError(f"{peak!r} is no peak.", "Give the images' range, such as 1 or 255.")
    return float(peak)
