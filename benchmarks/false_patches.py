"""Smooth false patches in scans with a separate reference and no centre lines.

python -m benchmarks.false_patches [--model RUN] [--method NAME] [--seed N] [--wide] [--no-map]

A patch is the largest error averaged over 7×7 pixels, as a share of bright tissue (the 99th
percentile). "Shown" is the uncertainty map, averaged alike, over that error at that place. The
pictures are real, and those of `_PICTURES` get simulated coils. The rate is 4 and the reference
has 24 lines; --wide draws rates from 2 to 6, and references of 12 to 32 lines or square blocks.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from benchmarks.common import DATA, print_with_mean
from benchmarks.reference_scans import other_contrast
from unfoldr import KSpace, choose
from unfoldr.core.filters import box_mean
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.core.metrics import psnr
from unfoldr.mri.simulation.coils import coil_maps

_PICTURES = {  # The file, the picture in it, and one of another contrast.
    "liver": ("more-scans/image_liver_echoes", 1, 0),
    "chest": ("echoes/heart_8_echoes", 1, 4),
    "knee": ("more-scans/image_knee", 0, None),
    "heart": ("more-scans/image_heart", 0, None),
    "neck": ("more-scans/image_sagittal", 0, None),
}
_SCANS = ("scans/brain16", "scans/head8", "scans/heart10", "more-scans/small16")
_SIDE = 160


def _load(name: str) -> Tensor:
    return torch.from_numpy(np.load(DATA / f"{name}.npy")).to(torch.complex64)


def _halved(samples: Tensor) -> Tensor:
    return resize(samples, [min(size, _SIDE) for size in samples.shape[-2:]])


def _bodies(rng: np.random.Generator) -> Iterator[tuple[str, Tensor, dict[str, Tensor]]]:
    """Full scans, and those from which their references are cut."""
    for name, (file, own, other) in _PICTURES.items():
        pictures = _load(file)
        pictures = ifft(_halved(fft(pictures.reshape(-1, *pictures.shape[-2:]))))
        pictures = pictures / pictures[own].abs().quantile(0.99)
        for kinds in (("same", "moved"), ("other", "noisy")):
            coils = int(rng.choice([6, 8, 8, 12, 16]))
            maps = coil_maps(coils, pictures.shape[1:], (0.85, 0.85), rng)
            level = rng.uniform(0.002, 0.008)
            noise = level * torch.randn(2, *maps.shape, dtype=torch.complex64)
            full = fft(maps * pictures[own])
            references = {
                "same": full,
                "moved": fft(maps * pictures[own].roll((4, 2), (0, 1))),
                "other": other_contrast(full) if other is None else fft(maps * pictures[other]),
                "noisy": full + 5 * noise[1],
            }
            yield f"{name}, {coils}", full + noise[0], {k: references[k] + noise[1] for k in kinds}
    for file in _SCANS:
        full = _halved(_load(file))
        yield file.split("/")[1], full, {"same": full, "other": other_contrast(full)}


def cases(seed: int, wide: bool) -> Iterator[tuple[str, KSpace, Tensor]]:
    """Each with its name and its true image."""
    scan, reference = _load("failing/liver_4x"), _load("failing/liver_4x_reference")
    truth = _load("failing/liver_4x_right").abs()
    yield "failing/liver_4x", replace(KSpace.of(scan), reference=reference), truth
    rng, offsets = np.random.default_rng(seed), cycle((0, 1, 0, 2, 0))
    torch.manual_seed(seed)
    for name, full, references in _bodies(rng):
        (coils, height, width), truth = full.shape, ifft(full).norm(dim=0)
        for kind, reference in references.items():
            rate, lines, square = 4, 24, False
            if wide:
                rate = int(rng.integers(2, min(6, coils // 2 + 1) + 1))
                lines, square = int(rng.integers(12, 33)), rng.random() < 0.4
            mask = (torch.arange(height) - height // 2) % rate == next(offsets) % rate
            block = resize(reference, (lines, lines if square else width))
            kspace = replace(KSpace.of(full * mask[:, None]), reference=block)
            yield f"{name}, {kind}, {rate}×, {lines}×{block.shape[2]}", kspace, truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--wide", action="store_true")
    parser.add_argument("--no-map", action="store_true")
    args = parser.parse_args()
    mapped = args.method == "auto" and not args.no_map
    method = choose(model=args.model) if args.model else choose(args.method)
    if mapped:
        method = choose(model=args.model or "auto", uncertainty=True)
    rows = {}
    for name, kspace, truth in cases(args.seed, args.wide):
        result = method(kspace)
        error = box_mean(result.magnitude() - truth, 7).abs().flatten()
        patch, at = error.max(0)
        rows[name] = [psnr(truth, result.magnitude()), float(100 * patch / truth.quantile(0.99))]
        if result.uncertainty is not None:
            rows[name].append(float(100 * box_mean(result.uncertainty, 7).flatten()[at] / patch))
    print_with_mean(
        ["Scan, coils, reference", "PSNR", "Patch, %", "Shown, %"][: 3 + mapped], rows, ".1f"
    )


if __name__ == "__main__":
    main()
