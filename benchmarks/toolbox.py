"""`solve` beside ``auto`` on real scans, and `denoise` beside non-local means on real images.

python -m benchmarks.toolbox
"""

from itertools import product

import numpy as np
from skimage.restoration import denoise_nl_means

from benchmarks.cases import MASKS, SCANS, Case
from benchmarks.common import DATA, print_with_mean
from unfoldr import Fourier, Sensitivities, choose, denoise, sensitivity_maps, solve
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.core.metrics import psnr
from unfoldr.mri.conditioning import whiten


def solving() -> None:
    """On whitened scans at line4. Both get the measured samples put back, and no noise floor."""
    rows = {}
    for name in SCANS:
        full = whiten(Case(name, "line4").full).kspace
        kspace = full.undersampled(MASKS["line4"].make(full.shape))
        maps = Sensitivities(sensitivity_maps(kspace))
        image = solve(kspace.samples[:, kspace.mask], Fourier(kspace.mask) @ maps)
        rows[name] = [
            float(psnr(ifft(full.samples).norm(dim=0), ifft(kspace.completed(each)).norm(dim=0)))
            for each in (fft(maps(image)), choose()(kspace).kspace)
        ]
    print_with_mean(["Scan", "solve", "auto"], rows)


def denoising() -> None:
    """On 128×128 magnitudes with a peak of 1. Non-local means is tuned against the truth."""
    rows, rng = {}, np.random.default_rng(0)
    for name, sigma in product(("knee", "heart", "sagittal"), (0.03, 0.1)):
        images = np.load(DATA / "more-scans" / f"image_{name}.npy")
        truth = abs(resize(images, (128, 128)).reshape(-1, 128, 128)[0])
        truth /= truth.max()
        noisy = truth + sigma * rng.normal(size=truth.shape)
        means = (denoise_nl_means(noisy, 5, 6, h * sigma, sigma=sigma) for h in (0.5, 0.7, 0.9))
        best = max(float(psnr(truth, each)) for each in means)
        rows[f"{name} {sigma}"] = [best, float(psnr(truth, denoise(noisy, sigma)))]
    print_with_mean(["Image and σ", "Non-local means", "denoise"], rows)


if __name__ == "__main__":
    solving()
    denoising()
