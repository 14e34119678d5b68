"""The centre of k-space of a scan that skips it, estimated with the picture of its reference.

At high rates the coils leave some smooth patterns all but undetermined, and a solver that sets out
from the samples alone may settle on a false patch. A reference scan holds just those frequencies,
though with a gain, a contrast and a phase of its own. So the coil images are taken to be::

    X = R f + S w e

R are the reference's coil images and f is a smooth complex field. The images e, in the maps S, are
what no such field explains, and their size w follows the reference's brightness. Both f and e are
Gaussian processes, and the estimate is their posterior mean. The samples decide between the two,
so a reference that shows another picture, or has moved, still lends its outline and does no harm.
"""

import torch
from torch import Tensor

from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.filters import blur, power, total_power
from unfoldr.core.fourier import at_most, fft, ifft, resize
from unfoldr.mri.data.plane import USUAL_ACS
from unfoldr.mri.encoding import Sensitivities
from unfoldr.mri.maps import CoilMaps

GUIDED_SIDE = 44
"""So many central samples are estimated, each way."""

_SIDE = GUIDED_SIDE + 4  # With room for what the maps spread beyond the samples.
_STEPS = 80
_FIELD, _REST = (0.7, 3.0), (4.0, 1.25)  # The spectra's corners in cycles per view, and powers.
_REST_SHARE = 0.05
_IN_AIR, _FOLLOWING = 0.03, 0.4  # w is the reference's power, plus the first, to the second.
_SEEN = 5e-4  # The preconditioner suits the patterns that the samples see this faintly.


def guided(kspace: Tensor, mask: Tensor, reference: Tensor | None, maps: CoilMaps) -> Tensor:
    """`kspace` with the gaps in its centre filled.

    Args:
        kspace: ``(coil, ky, kx)``, with white noise of unit variance and zeros in its gaps.
        mask: Which samples ``(ky, kx)`` were measured.
        reference: A fully sampled centre of the same view, in the same coils. Without one, it is
            estimated first, with the maps for its picture.
        maps: The sensitivities, with any phase.
    """
    if reference is None:
        reference = at_most(guided(kspace, mask, fft(maps.vectors[0]), maps), USUAL_ACS)
    height, width = shape = at_most(mask, _SIDE).shape
    samples, known = (resize(at_most(each, GUIDED_SIDE), shape) for each in (kspace, mask))
    block = resize(reference, list(map(min, reference.shape[1:], shape)))
    maps = maps.on((height, width)).phased_like(block)
    picture = ifft(resize(block, shape)) * gain_over(samples, known, block)
    level = total_power(picture).mean().clamp_min(1e-6)
    shares = blur(power(Sensitivities(maps.vectors).adjoint(picture)), 1.0) / level
    shares[0] += _IN_AIR
    sizes = shares**_FOLLOWING
    sizes = sizes * maps.weights * (level / sizes[0].square().mean()).sqrt()
    parts = Sensitivities(torch.cat([picture[None], maps.vectors * sizes[:, None]]))
    rest = _REST_SHARE * _spectrum(known, *_REST)
    variances = torch.stack([_spectrum(known, *_FIELD), *[rest] * len(sizes)])
    scale = (1 / variances + _SEEN * known.float().mean() * level).rsqrt().to(kspace.dtype)
    ridge = scale.square() / variances

    def images(spectra: Tensor) -> Tensor:
        return parts.forward(torch.fft.ifft2(spectra * scale, norm="ortho"))

    def spectra(images: Tensor) -> Tensor:
        return torch.fft.fft2(parts.adjoint(images), norm="ortho") * scale

    # Convolutions commute with the shift of the centre, so the plain transforms serve.
    passed = torch.fft.ifftshift(known).to(kspace.dtype)

    def normal(each: Tensor) -> Tensor:
        return spectra(torch.fft.ifft2(torch.fft.fft2(images(each)) * passed)) + ridge * each

    centre = fft(images(conjugate_gradients(normal, spectra(ifft(samples)), _STEPS)))
    return torch.where(mask, kspace, resize(at_most(centre, GUIDED_SIDE), mask.shape))


def gain_over(kspace: Tensor, mask: Tensor, block: Tensor) -> Tensor:
    """The RMS of whitened samples over that of a central `block`, where both were measured."""
    pairs = resize(kspace, block.shape[1:]), block * resize(mask, block.shape[1:])
    own, other = (power(each).sum() + 1 for each in pairs)
    return (own / other).sqrt()


def _spectrum(like: Tensor, corner: float, exponent: float) -> Tensor:
    """That of a Matérn process with unit variance, in the order of the plain transform."""
    down, across = (torch.fft.fftfreq(size, 1 / size, device=like.device) for size in like.shape)
    spectrum = (1 + (down[:, None] ** 2 + across**2) / corner**2) ** -exponent
    return spectrum / spectrum.mean()
