"""Partial Fourier on real scans: `auto` beside leaving the side empty, and beside POCS.

python -m benchmarks.partial_fourier
"""

import torch
from torch import Tensor

from benchmarks.cases import SCANS, Case
from benchmarks.common import print_with_mean
from unfoldr import KSpace, choose
from unfoldr.core.fourier import fft, ifft
from unfoldr.core.metrics import psnr
from unfoldr.mri.data.kspace import root_sum_of_squares
from unfoldr.pipeline.catalogue import spatial_method


def pocs(samples: Tensor, cut: int, steps: int = 15) -> Tensor:
    """Coil by coil (Haacke and others, 1991), for k-space that lacks its first `cut` rows."""
    height = samples.shape[1]
    window = torch.zeros(height)
    window[cut : height - cut] = torch.hann_window(height - 2 * cut)
    phase, filled = ifft(samples * window[:, None]).sgn(), samples.clone()
    for _ in range(steps):
        filled[:, :cut] = fft(ifft(filled).abs() * phase)[:, :cut]
    return root_sum_of_squares(ifft(filled))


def main() -> None:
    rows, auto, gaps_alone = {}, choose(), spatial_method()
    for scan in (*SCANS, "sphere16"):
        case = Case(scan, "line3")
        truth, height = case.reference, case.full.shape[0]
        row = rows[scan] = []
        for eighths in (6, 5):
            cut = height * (8 - eighths) // 8
            kspace = KSpace.of(case.full.samples, (torch.arange(height) >= cut)[:, None])
            pictures = (
                choose("zero-filled")(kspace).magnitude(),
                pocs(kspace.samples, cut),
                auto(kspace).magnitude(),
            )
            row += [psnr(truth, picture) for picture in pictures]
        kspace = KSpace.of(case.kspace.samples, (torch.arange(height) >= height // 4)[:, None])
        row += [psnr(truth, method(kspace).magnitude()) for method in (gaps_alone, auto)]
    header = [f"{share}, {name}" for share in ("6/8", "5/8") for name in ("empty", "POCS", "auto")]
    print_with_mean(["Scan", *header, "6/8 at line3, side empty", "auto"], rows)


if __name__ == "__main__":
    main()
