"""Receive channels that are dead, or far noisier than the rest."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from unfoldr.core.filters import blur, divided, peak_of, power
from unfoldr.core.fourier import fft, ifft
from unfoldr.mri.combination import combination_maps, phase_reference
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.noise import quiet_covariance

_NOISY = 9.0  # In variance, over the median channel.
_DEAD = 1e-8  # In power, of the median channel.
_CENTRAL_SHARE = 0.02
_INDEPENDENT = 4.0  # Pixels under a Gaussian, over its variance: a third of 4π, for caution.


@dataclass(frozen=True)
class ChannelFaults:
    """Channels by their index.

    Attributes:
        excess: Each channel's noise over the median channel's, as a deviation. 1 if it is sound.
    """

    dead: tuple[int, ...] = ()
    excess: tuple[float, ...] = ()

    @property
    def noisy(self) -> list[int]:
        return [at for at, excess in enumerate(self.excess) if excess > 1]

    @classmethod
    @torch.no_grad()
    def of(cls, kspace: KSpace) -> "ChannelFaults":
        """A noisy channel has more noise than the others, and no more signal to show for it.

        So a channel with a higher gain, or the first of compressed ones, is sound.
        """
        if kspace.coils < 3 or min(kspace.mask.shape) < 16 or not kspace.samples.any():
            return cls()
        scaled = replace(kspace, samples=divided(kspace.samples, peak_of(kspace.samples)))
        energy = power(scaled.samples[:, kspace.mask])
        live = energy.sum(1) > _DEAD * energy.sum(1).quantile(0.5, interpolation="higher")
        covariance = quiet_covariance(scaled) if kspace.noise is None else kspace.noise
        noise = covariance.diagonal().real.to(energy.device)
        noise = (noise / noise[live].median().clamp_min(1e-30)).clamp_min(1e-12)
        largest = (energy[live] / noise[live, None]).sum(0)
        central = largest.topk(max(1, int(_CENTRAL_SHARE * len(largest)))).indices
        ratio = energy[:, central].mean(1) / noise
        noisy = (noise > _NOISY) & (ratio < ratio[live].median() / 3) & (live.sum() > 2)
        dead = tuple((~live).nonzero()[:, 0].tolist())
        return cls(dead, tuple(torch.where(noisy, noise.sqrt(), 1).tolist()))

    def mended(self, result: Reconstruction) -> Reconstruction:
        """Each noisy channel becomes its sensitivity times the picture of the sound ones."""
        if len(result.kspace) != len(self.excess) or not result.kspace.any():
            return result
        excess, scale = result.kspace.real.new_tensor(self.excess), result.kspace.abs().max()
        sound, noisy = result.kspace[excess == 1] / scale, result.kspace[excess > 1] / scale
        maps = combination_maps(sound.detach(), phase_reference([sound]))
        kspace = result.kspace.clone()
        kspace[excess > 1] = fft(_explained(ifft(noisy), (maps.conj() * ifft(sound)).sum(0)))
        kspace[excess > 1] *= scale * (noisy != 0)
        return replace(result, kspace=kspace, floor=result.floor / excess.square().mean().sqrt())


def _explained(images: Tensor, picture: Tensor) -> Tensor:
    """Regress `images` on `picture` around each pixel, and shrink what chance could have given."""
    width = max(2.5, max(picture.shape) / 60)
    cross, energy = blur(images * picture.conj(), width), blur(power(picture), width) + 1e-20
    explained = power(cross) / energy
    chance = (blur(power(images), width) - explained) / (_INDEPENDENT * width**2)
    return cross / energy * (1 - chance / (explained + 1e-20)).clamp(0, 1) * picture
