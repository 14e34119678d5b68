"""The noise of a scan, as the scan itself shows it."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from unfoldr.core.devices import for_linalg
from unfoldr.core.filters import blur, power, total_power
from unfoldr.core.fourier import at_most, resize
from unfoldr.core.operators import white_noise
from unfoldr.mri.acs import patches
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.sampling import line_axis
from unfoldr.mri.fine_detail import FILTERED, shown_covariance, whitening, without_ends

_QUIET_SHARE = 0.12
_STRONGEST_MODE = 5.0  # Over a weak one. Loops share only a part of their noise.
_FAINT = 0.004  # Of the image's RMS: what sensitivity maps miss.
_HIDDEN = 1.15  # The null space shows a little less than all the noise, which it was fitted to.
_SINGLE = 3e-6
_ENOUGH_PATCHES = 1200
_MOST_COLUMNS = 576  # A large array has a null space in small patches too.
_PLAIN = 4.0  # In variance. Quiet pixels within this factor of a noise scan need no second look.
# The deviation that a scan may show, over that of a true noise scan. Aliasing can only raise it.
_BELIEVED = 0.4, 12.0


def estimate_noise(kspace: KSpace, ghosted: bool = False, channels: Tensor | None = None) -> Tensor:
    """The covariance of one sample across coils, for k-space of about unit scale.

    Fine detail shows it in most directions of the coils. Aliasing may fill the strongest few
    everywhere, and these are cut down to what a coil array's noise can have. Where signal fills all
    directions, the null space of the calibration matrix shows a lower level. Noise that is far
    below the errors of any maps is taken to be white, since weighing the coils by it would harm.

    Args:
        kspace: The scan.
        ghosted: The ends of the readout are left out, as the receiver's filter can take away their
            noise. But among ghosts, as of lines from many moments, they alone may be clean.
        channels: The orthonormal matrix from its coils to the receiver's channels, if they differ.
    """
    unit = torch.eye(kspace.coils, dtype=torch.complex128, device=for_linalg(kspace.samples).device)
    margin = 0.0 if ghosted else FILTERED
    if not kspace.sampling.on_grid:  # Streaks reach every pixel, and would pass for correlation.
        return unit * (float(quiet_covariance(kspace, margin).diagonal().real.mean()) + 1e-14)
    covariance = shown_covariance(kspace, margin)
    covariance = covariance + unit * (1e-4 * covariance.diagonal().real.mean() + 1e-14)
    covariance = _plausible(covariance, unit if channels is None else channels)
    if has_null_space(block := _centre(kspace)):
        white = torch.tensordot(whitening(covariance).to(block), block, 1)
        covariance = covariance * min(1.0, _HIDDEN * null_space_power(white))
    level = float(covariance.diagonal().real.mean())
    faint = _FAINT**2 * float(total_power(kspace.samples).mean())
    return covariance.lerp(level * unit, faint / (faint + level))


def _plausible(covariance: Tensor, channels: Tensor) -> Tensor:
    """With no mode that stands out far among the `channels`' own, uncorrelated noise.

    That is what no other channel predicts, so it holds little signal and follows each one's gain.
    """
    precisions = (channels @ covariance.inverse() @ channels.mH).diagonal()
    white = torch.linalg.cholesky(channels.mH * precisions @ channels).mH
    values, vectors = torch.linalg.eigh(white @ covariance @ white.mH)
    modes = torch.linalg.solve(white, vectors)
    return (modes * values.clamp_max(_STRONGEST_MODE * values.quantile(0.35))) @ modes.mH


def at_scans_level(covariance: Tensor, kspace: KSpace, ghosted: bool = False) -> Tensor:
    """A noise scan's `covariance`, brought to the level of `kspace` if that cannot be its own.

    Its gain or bandwidth may have been another, and its correlations hold all the same. The
    samples are of about unit scale.
    """
    variances, axes = torch.linalg.eigh(covariance)
    if not (given := float(variances.mean())) > 0:
        return estimate_noise(kspace, ghosted).to(covariance)
    forward = (axes * (variances / given).clamp_min(1e-3).rsqrt()).mH.to(kspace.samples)
    white = replace(kspace, samples=torch.tensordot(forward, kspace.samples, 1))
    if kspace.reference is not None:
        white = replace(white, reference=torch.tensordot(forward, kspace.reference, 1))
    shown = torch.linalg.eigvalsh(quiet_covariance(white, 0.0 if ghosted else FILTERED))
    level = float(shown.quantile(0.25))  # Signal fills few directions, and noise all of them.
    if not given / _PLAIN < level <= float(shown.mean()) < given * _PLAIN:
        level = min(level, float(estimate_noise(white, ghosted).diagonal().real.mean()))
    believed = level <= 0 or _BELIEVED[0] <= (level / given) ** 0.5 <= _BELIEVED[1]
    return covariance if believed else covariance * (level / given)


def _centre(kspace: KSpace) -> Tensor:
    """The scan's own centre, or failing that its reference scan, brought to the scan's gain."""
    own = kspace.samples[:, *kspace.sampling.calibration]
    if kspace.reference is None or has_null_space(own):
        return own
    samples, mask = (
        resize(each, kspace.calibration_shape) for each in (kspace.samples, kspace.mask)
    )
    reference = kspace.reference / kspace.reference.abs().max().clamp_min(1e-30)
    return reference * (samples.norm() / (reference * mask).norm().clamp_min(1e-30))


def quiet_covariance(kspace: KSpace, margin: float = FILTERED) -> Tensor:
    """That of the quietest pixels of the high-pass coil images, less the readout's `margin`."""
    # Each half of k-space picks the pixels for the other, so that the choice biases nothing.
    images, gain = kspace.sampling.grid().fine_detail(kspace)
    lines = line_axis(kspace.mask[kspace.sampling.extent]) if kspace.sampling.on_grid else None
    images = [without_ends(each, lines, margin) for each in images]
    quiet = []
    for chooser, image in (images, images[::-1]):
        loudness = blur(total_power(chooser), 2.0).flatten()
        count = min(len(loudness), max(int(_QUIET_SHARE * len(loudness)), 40 * len(image)))
        quiet.append(image.flatten(1)[:, loudness.topk(count, largest=False).indices])
    pixels = torch.cat(quiet, 1)
    return pixels @ pixels.mH / (pixels.shape[1] * gain.clamp_min(1e-9))


def has_null_space(block: Tensor) -> bool:
    """Whether a fully sampled block has the coils and the size that `null_space_power` needs."""
    return len(block) > 1 and min(block.shape[1:]) >= 8


def null_space_power(block: Tensor) -> float:
    """The noise power that the smallest singular values of the calibration matrix imply."""
    block = at_most(block, 256 if min(block.shape[1:]) < 32 else 80)
    side = 5 if len(block) <= 12 and min(block.shape[1:]) >= 12 else 4
    side = min(side, max(2, math.isqrt(_MOST_COLUMNS // len(block))))
    # What no kernel can predict grows with the signal, so faint patches count for more.
    weights = patches(blur(power(block).sum(0, keepdim=True), 2.0), (side, side)).mean(1)
    some = slice(None, None, max(1, len(weights) // _ENOUGH_PATCHES))
    weights = (weights[some] + 1e-20).rsqrt()[:, None]
    matrices = (patches(values, (side, side))[some] for values in (block, white_noise(block)))
    data, noise = (_singular_values(weights * matrix) for matrix in matrices)
    lowest = max(1, round(0.3 * len(data)))
    return max(float(data[:lowest].mean() / noise[: int(1.5 * lowest)].mean()) ** 2, 1e-14)


def _singular_values(matrix: Tensor) -> Tensor:
    """In single precision, unless the smallest are lost in its rounding."""
    tall = max(matrix, matrix.mH, key=len)
    squares = torch.linalg.eigvalsh(tall.mH @ tall)
    if squares[0] < _SINGLE * squares[-1]:
        tall = tall.to(torch.complex128)
        squares = torch.linalg.eigvalsh(tall.mH @ tall)
    return squares.clamp_min(0).sqrt()
