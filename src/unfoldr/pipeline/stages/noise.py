"""Noise: each pixel's standard deviation over repeats of the scan, and the g-factor.

A pseudo-replica (Robson and others, 2008) is the scan with more of its own noise. It takes the very
same way to an image, so any method and any filter is measured as it is. One is enough, since
pixels are pooled. A full scan's plain transform needs none.
"""

from collections import deque
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.filters import blur, divided, peak_of, total_power, unit
from unfoldr.core.fourier import nearest
from unfoldr.mri.conditioning import mix
from unfoldr.mri.covariance import ScanNoise
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.kspace import KSpace, zero_filled
from unfoldr.mri.data.scan import Position, Scan
from unfoldr.mri.replicas import STEP, replica_deviation, within_scatter
from unfoldr.options.recon import ReconOptions
from unfoldr.pipeline.blocks import Solved
from unfoldr.pipeline.method import Method
from unfoldr.pipeline.stages.combine import Combiner
from unfoldr.pipeline.stages.finish import Finish
from unfoldr.pipeline.stages.readout import asymmetric_echo

NOISE_MAPS = ("noise_map", "g_factor")

_FULL = "full_scan"
_SEED = 0x6E6F6973  # Far from those that a user's simulation of the scan's own noise may have had.


class NoiseMaps:
    """Makes those that the `options` ask for. With none, it does nothing.

    Attributes:
        scan: The scan to solve. Each plane's noise is noted as it is read.
    """

    def __init__(self, scan: Scan, method: Method, finish: Finish, options: ReconOptions) -> None:
        self._method, self._finish, self._options = method, finish, options
        self._wanted = [name for name in NOISE_MAPS if name in options.companions]
        self.scan, self._plain = scan, not finish.filters
        self._split = len(finish.shown(scan)) // len(scan)  # Sharpening may split each plane.
        if self._wanted:
            self._noise = ScanNoise(scan)
            self.scan = scan.mapped(self._noise.noted)

    @torch.no_grad()
    def of_full_scan(self, plane: Solved) -> dict[str, Tensor]:
        """The companion that g is measured against: a full scan's deviation, times ``√R``."""
        if not self._wanted:
            return {}
        kspace, result, sampling = plane.kspace, plane.result, plane.kspace.sampling
        self._plain &= not kspace.has_gaps and result.kspace.cpu().equal(kspace.samples.cpu())
        coils = result if len(result.kspace) == kspace.coils else zero_filled(kspace)
        images, root = (
            coils.coil_images(),
            self._noise.root(self.scan.position(plane.at // self._split)),
        )
        weights, peak = unit(divided(images, peak_of(images) or 1.0)), peak_of(root) or 1.0
        along, norm = (blur(total_power(w), 1.0) for w in (mix(root.mH / peak, weights), weights))
        covered = sampling.missing | sampling.mask if sampling.on_grid else sampling.missing
        share, rate = covered.mean(), covered.sum() / max(1, sampling.mask.sum())
        full = peak * (along / norm.clamp_min(1e-6) * float(share * rate)).sqrt()
        return {_FULL: nearest(full, result.kspace.shape[1:])}

    def added(self, image: Image) -> Image:
        """The finished `image`, with its maps."""
        if not self._wanted:
            return image
        companions, zoom = dict(image.companions), self._finish.zoom
        full = companions.pop(_FULL)
        # A magnitude sees half of the noise's power.
        deviation = expected = full.pixels * (1 if self._options.keeps_phase else 0.5**0.5)
        if not self._plain:
            deviation = image.each_image(
                partial(replica_deviation, zoom=zoom), self._replica().pixels
            )
        ratio = np.divide(deviation, expected, out=np.zeros_like(deviation), where=expected > 0)
        noise = image.each_image(partial(within_scatter, zoom=zoom), deviation)
        maps = dict(zip(NOISE_MAPS, (noise, ratio), strict=True))
        companions |= {name: replace(full, pixels=maps[name]) for name in self._wanted}
        return replace(image, companions=companions)

    def _replica(self) -> Image:
        options, method, finish = self._options, self._method, self._finish
        # The recovery of a 3-D scan's echo drops the noise that lies on its unmeasured side.
        echo = asymmetric_echo(self.scan) if method.partial_fourier else None
        step = STEP / (1.0 if echo is None else float(echo.mean()) ** 0.5)
        scan = self.scan.mapped(partial(_with_more_noise, self._noise, step))
        with ExitStack() as resources:
            shown, planes = finish.shown(scan), closing(finish.solved(scan, method))
            combiner = Combiner(shown, options.keeps_phase, resources, combine=options.combine)
            deque(combiner.gathering(resources.enter_context(planes)), 0)
            return finish.image(combiner.image({}), ())


def _with_more_noise(noise: ScanNoise, step: float, kspace: KSpace, position: Position) -> KSpace:
    """The same whenever the plane is read."""
    rng = np.random.default_rng([_SEED, *position.values()])
    pairs = rng.standard_normal((*kspace.samples.shape, 2), np.float32)
    white = torch.view_as_complex(torch.from_numpy(pairs)).to(kspace.samples.device)
    more = mix(noise.root(position) * (step * 0.5**0.5), white)
    return replace(kspace, samples=kspace.samples + more * kspace.mask)
