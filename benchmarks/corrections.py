"""Noise, spikes and noisy channels, added to real scans.

python -m benchmarks.corrections denoise|faults
"""

import sys
from itertools import product

import numpy as np
import torch
from scipy.ndimage import binary_fill_holes
from skimage.restoration import denoise_nl_means
from torch import Tensor

from benchmarks.cases import SCANS, Case
from benchmarks.common import print_with_mean
from unfoldr import KSpace, reconstruct, sensitivity_maps
from unfoldr.core.fourier import fft, ifft
from unfoldr.core.metrics import psnr

_SCANS = (*SCANS, "sphere16", "bottle4")


def _noise(like: Tensor, deviation: float) -> Tensor:
    unit = torch.randn(like.shape, dtype=like.dtype, generator=torch.Generator().manual_seed(0))
    return deviation * unit * (like != 0)


def _spots(inside: Tensor, count: int = 8) -> Tensor:
    """Discs 5 pixels wide."""
    places = inside.nonzero()[np.random.default_rng(0).choice(int(inside.sum()), count)]
    grid = torch.cartesian_prod(*map(torch.arange, inside.shape))
    return (torch.cdist(grid.float(), places.float()).amin(1) <= 2.5).reshape(inside.shape)


def denoise() -> None:
    rows = {}
    for case in (Case(scan, "line3") for scan in _SCANS):
        truth, full = case.reference, case.full.samples
        bright = float(truth.quantile(0.99))
        inside = torch.from_numpy(binary_fill_holes(truth > bright / 10))
        noisy, deviation = full + _noise(full, 0.06 * bright), 0.06 * bright / 2**0.5

        def score(picture: Tensor, truth: Tensor = truth, inside: Tensor = inside) -> float:
            error = (picture - truth)[inside].square().mean()
            return float(10 * (truth.max() ** 2 / error).log10())

        combined = (sensitivity_maps(KSpace.of(noisy))[0].conj() * ifft(noisy)).sum(0).abs()
        means = (
            denoise_nl_means(combined.numpy(), side, 6, h * deviation, sigma=deviation)
            for side, h in product((3, 5), (0.6, 0.8, 1.0, 1.3))
        )
        clean, spots = reconstruct(noisy, denoise=True), _spots(truth > bright / 3)
        marked = reconstruct(noisy + fft(0.3 * spots * ifft(full)), denoise=True)
        fast = noisy * case.kspace.mask
        rows[case.scan] = [
            score(reconstruct(noisy)),
            max(score(torch.from_numpy(each)) for each in means),
            score(clean),
            float((marked - clean)[spots].sum() / (0.3 * truth[spots].sum())),
            *(score(reconstruct(fast, denoise=wanted)) for wanted in (False, True)),
        ]
    header = ["Scan", "Noisy", "Non-local means", "Denoised", "Contrast kept", "line3", "Denoised"]
    print_with_mean(header, rows)


def faults() -> None:
    """A spike as high as each coil's peak, a third of the way out; and 10 times a coil's noise."""
    rows = {}
    for case in (Case(scan, "line4") for scan in _SCANS):
        kspace = case.kspace
        spiked, noisy = kspace.samples.clone(), kspace.samples.clone()
        lines = kspace.mask.any(1).nonzero()[:, 0]
        spiked[:, lines[len(lines) // 4], kspace.shape[1] * 2 // 3] += spiked.abs().amax((1, 2))
        edge = noisy[..., kspace.mask.any(0)][:, lines[:2]].abs().square().mean((1, 2)).sqrt()
        noisy[1] += _noise(noisy[1], 10 * float(edge.median()))
        runs = [(kspace.samples, True), *product((spiked, noisy), (False, True))]
        rows[case.scan] = [psnr(case.reference, reconstruct(k, repair=on)) for k, on in runs]
    print_with_mean(["Scan", "Clean", "Spike", "Mended", "Noisy channel", "Mended"], rows)


def main() -> None:
    {"denoise": denoise, "faults": faults}[sys.argv[1]]()


if __name__ == "__main__":
    main()
