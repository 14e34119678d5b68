"""How `auto`'s time and quality go with the number of coils, on a real head under simulated loops.

python -m benchmarks.coils

The loops are small and touch the head, so that most virtual coils stand above the noise.
"""

import time

import torch
from torch import Tensor

from benchmarks.cases import Case
from unfoldr import KSpace, MaskSpec, choose
from unfoldr.core.fourier import fft, resize
from unfoldr.core.metrics import psnr
from unfoldr.mri.conditioning import whiten
from unfoldr.mri.data.kspace import zero_filled
from unfoldr.report.tables import text_table

SIDE = 128
NOISE = 0.003


def close_loops(coils: int, side: int, width: float = 0.2) -> Tensor:
    """The sensitivities of a ring of loops of this `width`, in a view from −1 to 1."""
    y, x = torch.meshgrid(*[torch.linspace(-1, 1, side)] * 2, indexing="ij")
    angles = torch.arange(coils)[:, None, None] * 2 * torch.pi / coils
    offsets = torch.complex(x - 0.95 * angles.cos(), y - 0.95 * angles.sin())
    return offsets.sgn() * width**3 / (offsets.abs() ** 2 + width**2) ** 1.5


def main() -> None:
    torch.manual_seed(0)
    head = KSpace.of(resize(Case("head8", "line2").full.samples, (SIDE, SIDE)))
    image, auto, rows = zero_filled(head).magnitude(), choose(), []
    auto(head.undersampled(mask := MaskSpec("line", 2).make(head.shape)))  # It loads its kernels.
    for coils in (8, 16, 32, 64, 128):
        images = close_loops(coils, SIDE) * image
        images = images / images.norm(dim=0).quantile(0.995)
        full = KSpace.of(fft(images) + NOISE * torch.randn_like(images))
        kspace, start = full.undersampled(mask), time.perf_counter()
        result = auto(kspace)
        seconds, score = (
            time.perf_counter() - start,
            psnr(zero_filled(full).magnitude(), result.magnitude()),
        )
        rows.append(
            [str(coils), str(whiten(kspace).kspace.coils), f"{score:.1f}", f"{seconds:.2f}"]
        )
    print(text_table(["Coils", "Virtual coils", "PSNR", "Seconds"], rows))


if __name__ == "__main__":
    main()
