"""Spikes and noisy channels, added to real scans.

python -m benchmarks.corrections
"""

from itertools import product

import torch
from torch import Tensor

from benchmarks.cases import SCANS, Case
from benchmarks.common import print_with_mean
from unfoldr import reconstruct
from unfoldr.core.metrics import psnr


def _noise(like: Tensor, deviation: float) -> Tensor:
    unit = torch.randn(like.shape, dtype=like.dtype, generator=torch.Generator().manual_seed(0))
    return deviation * unit * (like != 0)


def main() -> None:
    """A spike as high as each coil's peak, a third of the way out; and 10 times a coil's noise."""
    rows = {}
    for case in (Case(scan, "line4") for scan in (*SCANS, "sphere16", "bottle4")):
        kspace = case.kspace
        spiked, noisy = kspace.samples.clone(), kspace.samples.clone()
        lines = kspace.mask.any(1).nonzero()[:, 0]
        spiked[:, lines[len(lines) // 4], kspace.shape[1] * 2 // 3] += spiked.abs().amax((1, 2))
        edge = noisy[..., kspace.mask.any(0)][:, lines[:2]].abs().square().mean((1, 2)).sqrt()
        noisy[1] += _noise(noisy[1], 10 * float(edge.median()))
        runs = [(kspace.samples, True), *product((spiked, noisy), (False, True))]
        rows[case.scan] = [psnr(case.reference, reconstruct(k, repair=on)) for k, on in runs]
    print_with_mean(["Scan", "Clean", "Spike", "Mended", "Noisy channel", "Mended"], rows)


if __name__ == "__main__":
    main()
