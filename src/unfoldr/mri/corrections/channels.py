"""Receive channels that are dead, or far noisier than the rest.

Among three or more, a channel is noisy with over 3 times the median noise and no signal to match.
"""

from dataclasses import dataclass, replace
from statistics import median_low

import torch
from torch import Tensor

from unfoldr.core.filters import blur, divided, peak_of, power
from unfoldr.core.fourier import fft, ifft, space_of
from unfoldr.mri.combination import combination_maps, phase_reference
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.noise import quiet_covariance

_NOISY = 3.0  # In deviation, over the median channel. A plane is mended from its root upwards.
_DEAD = 1e-8  # In power, of the median channel.
_CENTRAL_SHARE = 0.02
_INDEPENDENT = 4.0  # Pixels under a Gaussian, over its variance: a third of 4π, for caution.
_PATCHES = 1.0, 3.0  # Widths in pixels.
_SURE = 6.0  # Standard deviations.


@dataclass(frozen=True)
class ChannelFaults:
    """What some planes show of each channel. ``a | b`` is what the planes of both show.

    Attributes:
        excess: Its noise over the median channel's, as a deviation, in the plane where it is most.
        signal: Its power at the centre of k-space, in the plane where that is most.
    """

    excess: tuple[float, ...] = ()
    signal: tuple[float, ...] = ()

    @classmethod
    @torch.no_grad()
    def of(cls, kspace: KSpace) -> "ChannelFaults":
        """Those of one plane."""
        if kspace.coils < 3 or min(kspace.mask.shape) < 16 or not kspace.samples.any():
            return cls()
        peak = peak_of(kspace.samples)
        scaled = replace(kspace, samples=divided(kspace.samples, peak))
        energy = power(scaled.samples[:, kspace.mask])
        live = energy.sum(1) > _DEAD * energy.sum(1).quantile(0.5, interpolation="higher")
        covariance = quiet_covariance(scaled) if kspace.noise is None else kspace.noise
        noise = covariance.diagonal().real.to(energy.device)
        noise = (noise / noise[live].median().clamp_min(1e-30)).clamp_min(1e-12)
        largest = (energy[live] / noise[live, None]).sum(0)
        central = largest.topk(max(1, int(_CENTRAL_SHARE * len(largest)))).indices
        signal = (energy[:, central].mean(1) * live).tolist()
        return cls(tuple(noise.sqrt().tolist()), tuple(each * peak**2 for each in signal))

    def __or__(self, other: "ChannelFaults") -> "ChannelFaults":
        if len(self.excess) != len(other.excess):
            return other if other.excess else self
        return ChannelFaults(
            tuple(map(max, self.excess, other.excess)), tuple(map(max, self.signal, other.signal))
        )

    @property
    def dead(self) -> list[int]:
        return [at for at, signal in enumerate(self.signal) if not signal]

    @property
    def noisy(self) -> list[int]:
        """Those with more noise than the others, and nowhere more signal to show for it.

        So a channel with a higher gain, or the first of compressed ones, is sound.
        """
        pairs = enumerate(zip(self.signal, self.excess, strict=True))
        ratios = {at: signal / excess**2 for at, (signal, excess) in pairs if signal}
        least = median_low(ratios.values()) / 3 if len(ratios) > 2 else 0
        return [at for at, ratio in ratios.items() if self.excess[at] > _NOISY and ratio < least]

    def mended(self, kspace: KSpace, result: Reconstruction) -> Reconstruction:
        """The `result` of a plane, in which the noisy channels keep their signal and lose noise.

        Each becomes its sensitivity times the image of the sound ones, but where it sees more.
        """
        own = self.of(kspace).excess
        faulty = [at for at in self.noisy if own and own[at] > _NOISY**0.5]
        if not faulty or len(result.kspace) != len(own) or not result.kspace.any():
            return result
        scale, others = peak_of(result.kspace), [at for at in range(len(own)) if at not in faulty]
        sound, noisy = result.kspace[others] / scale, result.kspace[faulty] / scale
        maps, space = combination_maps(sound.detach(), phase_reference([sound])), space_of(sound)
        images = ifft(noisy, space)
        explained = _explained(images, (maps.conj() * ifft(sound, space)).sum(0))
        rest, completed = images - explained, result.kspace.clone()
        kept = explained + rest * _standing_out(rest)
        completed[faulty] = fft(kept, space) * (noisy != 0) * scale
        share = len(own) / (len(others) + sum(own[at] ** 2 for at in faulty))
        return replace(result, kspace=completed, floor=result.floor * share**0.5)


@torch.no_grad()
def _standing_out(images: Tensor) -> Tensor:
    """1 where `images` hold more than their noise, in a small or a wide patch, and else 0."""
    energy, scores = power(images), []
    for width in _PATCHES:
        # Undersampling colours the noise, so its spread is measured and not assumed.
        local = blur(energy, width)
        low, middle = local.flatten(-2).quantile(local.new_tensor([0.16, 0.5]), -1)[..., None, None]
        scores.append((local / (middle + 1e-20)).log() / ((middle / (low + 1e-20)).log() + 1e-6))
    return (torch.stack(scores).nan_to_num().amax(0) - _SURE + 1).clamp(0, 1)


def _explained(images: Tensor, image: Tensor) -> Tensor:
    """Regress `images` on `image` around each pixel, and shrink what chance could have given."""
    width = max(2.5, max(image.shape) / 60)
    cross, energy = blur(images * image.conj(), width), blur(power(image), width) + 1e-20
    explained = power(cross) / energy
    chance = (blur(power(images), width) - explained) / (_INDEPENDENT * width**2)
    return cross / energy * (1 - chance / (explained + 1e-20)).clamp(0, 1) * image
