"""Score a method of your own, and BART's saved pictures, against auto at three rates.

python examples/own_method.py scans/ results/
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import unfoldr
from unfoldr.core.fourier import fft, ifft


def pocs_sense(kspace):
    """Project in turn onto the coils' sensitivities and onto the measured samples."""
    maps = unfoldr.sensitivity_maps(kspace)  # (set, coil, y, x)
    samples = kspace.samples
    for _ in range(40):
        images = (maps.conj() * ifft(samples)).sum(1, keepdim=True)
        estimate = fft((maps * images).sum(0))
        samples = torch.where(kspace.mask, kspace.samples, estimate)
    return unfoldr.Reconstruction(samples)


def save_barts_pictures(scans, mask, folder):
    """ESPIRiT and l1-wavelet PICS, on the very samples that `evaluate` gives its own methods."""
    pictures = folder / "bart" / str(mask.accel)
    pictures.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:

        def bart(*words):
            return subprocess.check_output(["bart", *map(str, words)], cwd=work)

        unfoldr.undersample(scans, Path(work, "kspace"), mask, format="cfl")
        for file in Path(work, "kspace").glob("*.cfl"):
            slices = [f"slice{at}" for at in range(int(bart("show", "-d13", file.with_suffix(""))))]
            for at, picture in enumerate(slices):
                bart("slice", 13, at, file.with_suffix(""), "samples")
                bart("ecalib", "-m1", "-c0", "samples", "maps")
                bart("pics", "-S", "-l1", "-r0.005", "samples", "maps", picture)
            bart("join", 13, *slices, pictures.resolve() / file.stem)


if __name__ == "__main__":
    scans, folder = map(Path, sys.argv[1:])
    masks = [unfoldr.MaskSpec("line", rate) for rate in (2, 3, 4)]
    with unfoldr.progress.shown():
        for mask in masks:
            save_barts_pictures(scans, mask, folder)
        scores = unfoldr.evaluate(
            scans,
            ["auto", pocs_sense],
            images={"bart": folder / "bart" / "{accel}"},
            mask=masks,
            baseline="auto",
            csv=folder / "scores.csv",
            report=folder / "scores.html",
        )
    print(scores.table())
