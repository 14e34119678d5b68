"""Time and memory of ``unfoldr recon`` on a 3-D scan of 256×192×96 with 16 coils, at 2×2.

python -m benchmarks.volume

The scan is simulated: a brain that no weights saw, under SigPy's birdcage of 16 coils.
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from sigpy.mri import birdcage_maps
from torch.nn import functional

from benchmarks.common import DATA, UNFOLDR, measured
from unfoldr.core.fourier import fft, ifft
from unfoldr.core.metrics import psnr
from unfoldr.io.pictures import read_images
from unfoldr.mri.data.masks import MaskSpec

_SHAPE = (96, 192, 256)
_NOISE = 0.01


def main() -> None:
    brain = torch.from_numpy(read_images(DATA / "anatomy" / "patient19" / "study2_T1W.nii.gz"))
    brain = functional.interpolate(brain[None, None], _SHAPE, mode="trilinear")[0, 0]
    brain, mask = brain / np.percentile(brain, 99.5), MaskSpec("grid", "2x2").make(_SHAPE[:2])
    samples, powers = [], torch.zeros(2, *_SHAPE)
    torch.manual_seed(0)
    for coil in birdcage_maps((16, *_SHAPE), dtype=np.complex64):
        image = torch.from_numpy(coil) * brain + _NOISE * torch.randn(_SHAPE, dtype=torch.cfloat)
        samples.append(fft(image, (0, 1, 2)) * mask[..., None])
        powers += torch.stack([image, ifft(samples[-1], (0, 1, 2))]).abs().square()
    reference, zero_filled = powers.sqrt()
    with tempfile.TemporaryDirectory() as folder:
        scan, output = Path(folder, "scan.npy"), Path(folder, "picture.npy")
        np.save(scan, torch.stack(samples))
        cost = measured([*UNFOLDR, "recon", scan, "-o", output, "--axes", "coil,kz,ky,kx"])
        score = psnr(reference, torch.from_numpy(np.load(output)))
    print(f"{cost}; {score:.2f} dB, and zero-filled {psnr(reference, zero_filled):.2f}")


if __name__ == "__main__":
    main()
