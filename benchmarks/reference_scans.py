"""Real scans at 3× with no centre lines, calibrated by a separate reference or by BART's maps.

python -m benchmarks.reference_scans [--no-peers]

The reference is the scan's own 24 centre lines; "other contrast" makes them from the picture's
square root, under a smooth phase. BART's `pics` gets its best weight by the answer.
"""

import sys
from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from benchmarks.cases import SCANS, Case
from benchmarks.peers import bart_maps, bart_trials, best
from unfoldr import KSpace, choose
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.core.metrics import psnr
from unfoldr.mri.data.masks import make_mask
from unfoldr.report.tables import text_table

_METHODS = ("grappa", "sense", "l1-wavelet", "auto")


def other_contrast(samples: Tensor) -> Tensor:
    images = ifft(samples)
    picture = images.norm(dim=0) / images.norm(dim=0).max()
    y, x = torch.meshgrid(*(torch.linspace(-1, 1, size) for size in picture.shape), indexing="ij")
    return fft(images * torch.polar((picture + 0.1) ** -0.5, 2 * y * x + 1.5 * x - y))


def main() -> None:
    rows: dict[str, dict[str, float]] = {}
    for scan in SCANS:
        full, truth = Case(scan, "line3").full, Case(scan, "line3").reference
        bare, lines = full.undersampled(make_mask("line", full.shape, 3, 0)), (24, full.shape[1])

        def score(row: str, method: str, kspace: KSpace) -> None:
            rows.setdefault(row, {})[scan] = psnr(truth, choose(method)(kspace).magnitude())  # noqa: B023

        for method in _METHODS:
            score(
                f"Reference, {method}", method, replace(bare, reference=resize(full.samples, lines))
            )
        other = replace(bare, reference=resize(other_contrast(full.samples), lines))
        for method in ("grappa", "auto"):
            score(f"Other contrast, {method}", method, other)
        for sets in () if "--no-peers" in sys.argv else (1, 2):
            kspace = replace(bare, maps=bart_maps(resize(full.samples, lines), full.shape, sets))
            tried = list(bart_trials(kspace, (sets,), (0.0001, 0.0005, 0.002, 0.008)))
            theirs = best(tried, truth).result.magnitude()
            rows.setdefault(f"ecalib -m{sets}, tuned pics", {})[scan] = psnr(truth, theirs)
            score(f"ecalib -m{sets}, auto", "auto", kspace)
    cells = [
        [name, *(f"{value:.2f}" for value in (*row.values(), fmean(row.values())))]
        for name, row in rows.items()
    ]
    print(text_table(["PSNR", *SCANS, "Mean"], cells))


if __name__ == "__main__":
    main()
