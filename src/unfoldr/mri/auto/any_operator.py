"""The default method's prior under any linear operator, of which nothing else is known."""

import torch
from torch import Tensor

from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.filters import blur, high_pass, power
from unfoldr.core.fourier import at_most, fft, ifft
from unfoldr.core.operators import LinearOperator, largest_eigenvalue
from unfoldr.errors import UnfoldrError
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.encoding import Sampler
from unfoldr.mri.maps import CoilMaps
from unfoldr.mri.problem import Problem, brightness

_PHASE_WIDTH = 32
_ROUGH_STEPS = 30
_ADJOINT_TOLERANCE = 1e-2


class _Normalised(Sampler):
    """The user's operator with its largest singular value at 1, on images with one channel."""

    dims, effort = (-2, -1), 2.0

    @torch.no_grad()
    def __init__(self, operator: LinearOperator, samples: Tensor) -> None:
        self._operator, image = operator, operator.adjoint(samples)
        if image.ndim != 2 or (shape := operator.forward(image).shape) != samples.shape:
            found = (
                f"an image of {tuple(image.shape)}"
                if image.ndim != 2
                else f"samples of {tuple(shape)}"
            )
            raise UnfoldrError(
                f"For samples of {tuple(samples.shape)}, the operator gives {found}.",
                "Its adjoint must give one image (y, x), and its forward map the samples' shape.",
            )
        probe = operator.forward(white := _white(image))
        energy, mirrored = power(probe).sum(), (operator.adjoint(probe) * white.conj()).sum()
        if not abs(mirrored - energy) < _ADJOINT_TOLERANCE * energy:
            raise UnfoldrError(
                "The operator's adjoint is not that of its forward map.",
                "Check its scale and its conjugates: ⟨A x, y⟩ must equal ⟨x, Aᴴ y⟩.",
            )
        self.gain = float(largest_eigenvalue(operator, image, 12)) ** -0.5
        self.coverage = energy * self.gain**2 / power(white).sum()

    def forward(self, images: Tensor) -> Tensor:
        return self._operator.forward(images[0]) * self.gain

    def adjoint(self, samples: Tensor) -> Tensor:
        return self._operator.adjoint(samples)[None] * self.gain


def with_learned_prior(
    network: UnrolledAdmm, samples: Tensor, operator: LinearOperator, noise: float | None
) -> Tensor:
    """The image x of ``samples = operator.forward(x) + noise``."""
    sampler = _Normalised(operator, samples)
    if not samples.any():
        return operator.adjoint(samples)
    with torch.no_grad():
        size = float(sampler.adjoint(samples).abs().max()) or 1.0
        guess, left = _fit(sampler, samples / size)
        level = _noise_level(sampler, samples / size, left) if noise is None else noise / size
        scale = brightness(guess) or 1.0
        maps = CoilMaps.spanning(torch.ones_like(guess)[None])
        maps = maps.phased_like(at_most(fft(guess), _PHASE_WIDTH))
    deviation, missing = guess.real.new_tensor(level / scale), max(0.0, 1 - sampler.density)
    problem = Problem(samples / (size * scale), sampler, maps, deviation, missing, guess / scale)
    return network(problem)[0][0] * (size * scale * sampler.gain)


def _fit(sampler: Sampler, samples: Tensor) -> tuple[Tensor, float]:
    """A rough least-squares image, and the energy that it leaves of the samples."""
    seen = sampler.adjoint(samples)
    image = conjugate_gradients(lambda x: sampler.normal(x) + 1e-4 * x, seen, _ROUGH_STEPS)
    return image, float(power(samples - sampler.forward(image)).sum())


def _noise_level(sampler: Sampler, samples: Tensor, left: float) -> float:
    """The smaller of two upper bounds on σ. One needs more samples than the image has pixels."""
    unit = _white(samples) * (samples != 0)
    level, spare = (
        _quiet_level(sampler.adjoint(samples), sampler.adjoint(unit)),
        _fit(sampler, unit)[1],
    )
    return min(level, (left / spare) ** 0.5) if spare > 0.1 * power(unit).sum() else level


def _white(like: Tensor) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randn(like.shape, dtype=like.dtype, generator=generator, device="cpu").to(
        like.device
    )


def _quiet_level(seen: Tensor, unit: Tensor) -> float:
    """σ, from where the fine detail of ``Aᴴy`` is faintest beside that of ``Aᴴ`` of unit noise."""
    y, x = (torch.linspace(-1, 1, size, device=seen.device) for size in seen.shape[1:])
    window = high_pass(torch.hypot(y[:, None], x))
    detail, noise = (blur(power(ifft(fft(each[0]) * window)), 4.0) for each in (seen, unit))
    return float((detail / noise)[noise > noise.mean() / 4].quantile(0.2).sqrt())
