"""Time series: quality beside BART's temporal total variation, streaming, spots and speed.

python -m benchmarks.cine held-out|short|other [FOLDER]    BART's pictures are kept in FOLDER
python -m benchmarks.cine alone|stream|spots|speed         "alone" scores those three with no peer
"""

import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median

import numpy as np
import torch
from torch import Tensor

from benchmarks.cine_cases import HELD_OUT, OTHER, SHORT, CineCase
from benchmarks.common import UNFOLDR, measured, print_with_mean
from benchmarks.peers import bart_temporal_tv
from unfoldr import Stream, choose
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.core.metrics import psnr
from unfoldr.mri.data.kspace import KSpace, root_sum_of_squares

_SUITES = {"held-out": HELD_OUT, "short": SHORT, "other": OTHER}
_BART_WEIGHTS = (
    *((0.002, 0.0005), (0.005, 0.0005), (0.005, 0.002), (0.012, 0.002)),
    *((0.03, 0.005), (0.07, 0.012), (0.15, 0.03)),
)
_WARM = 7  # From this frame on, every line has been measured.


def _film(name: str, frames: Sequence[KSpace]) -> Tensor:
    return torch.stack([result.magnitude() for result in choose(name).series(frames)])


def bart_pictures(case: CineCase, folder: Path) -> list[Tensor]:
    """Those of a climb along `_BART_WEIGHTS`, which ends where both neighbours score less."""

    def picture(weights: tuple[float, float]) -> Tensor:
        if not (file := folder / f"{case.name} {weights}.npy").exists():
            samples, _ = bart_temporal_tv(case.full * case.masks, *weights)
            np.save(file, root_sum_of_squares(ifft(samples)))
        return torch.from_numpy(np.load(file))

    tried: dict[int, Tensor] = {}
    best = len(_BART_WEIGHTS) // 2
    while untried := {best - 1, best, best + 1} & set(range(len(_BART_WEIGHTS))) - set(tried):
        tried |= {at: picture(_BART_WEIGHTS[at]) for at in untried}
        best = max(tried, key=lambda at: psnr(case.reference, tried[at]))
    return list(tried.values())


def quality(names: Sequence[str], folder: Path) -> None:
    others, rows = ["zero-filled", "view-sharing", "l1-l1"], {}
    for case in map(CineCase, names):
        results = list(choose().series(case.frames()))
        floor = torch.stack([torch.as_tensor(result.floor) for result in results])
        theirs = bart_pictures(case, folder)
        floored = [torch.hypot(picture, floor) for picture in theirs]
        rows[case.name] = [
            *(psnr(case.reference, _film(name, case.frames())) for name in others),
            psnr(case.reference, torch.stack([result.magnitude() for result in results])),
            max(psnr(case.reference, picture) for picture in theirs),
            max(psnr(case.reference, picture) for picture in theirs + floored),
        ]
    print_with_mean(["Series", *others, "auto", "BART", "BART + floor"], rows)


def alone() -> None:
    for names in _SUITES.values():
        cases = map(CineCase, names)
        rows = {case.name: [psnr(case.reference, _film("auto", case.frames()))] for case in cases}
        print_with_mean(["Series", "auto"], rows)


def stream() -> None:
    names, rows = ("view-sharing", "streaming"), {}
    for case in map(CineCase, HELD_OUT + OTHER):
        films = [_film(name, case.frames()) for name in names]
        truth, peak = case.reference, float(case.reference.max())
        rows[case.name] = [psnr(truth[at:], film[at:], peak) for at in (0, _WARM) for film in films]
    print_with_mean(["Series", *names, *(f"{name}, from frame {_WARM}" for name in names)], rows)


def spots() -> None:
    """Discs 5 pixels wide and 0.2 of the peak brighter, each in one frame, anywhere in tissue."""
    rows = {}
    for case in map(CineCase, HELD_OUT):
        rng, picture, images = np.random.default_rng(0), case.reference, ifft(case.full)
        y, x = np.indices(picture.shape[1:])
        discs = torch.zeros(picture.shape, dtype=torch.bool)
        times = range(_WARM + 1, len(picture) - 1, 2)
        for at in times:
            row, column = rng.choice(np.argwhere(picture[at].numpy() > 0.12))
            discs[at] = torch.from_numpy(np.hypot(y - row, x - column) <= 2.5)
        spotted = fft(images * (1 + 0.2 * discs / picture)[:, None])
        rows[case.name] = []
        for name in ("auto", "streaming"):
            change = _film(name, case.frames(spotted)) - _film(name, case.frames())
            kept = [float(change[at][discs[at]].mean()) / 0.2 for at in times]
            rows[case.name] += [fmean(kept), min(kept)]
    print_with_mean(["Series", "auto", "Its least", "streaming", "Its least"], rows)


def speed() -> None:
    case = CineCase(HELD_OUT[0])
    samples = case.full * case.masks
    with tempfile.TemporaryDirectory() as folder:
        np.save(scan := Path(folder, "scan.npy"), samples)
        recon = ["recon", scan, "-o", Path(folder, "out.npy"), "--axes", "time,coil,ky,kx"]
        print(f"unfoldr recon on {case.name}: {measured([*UNFOLDR, *recon])}")
    print(f"BART: {bart_temporal_tv(samples, *_BART_WEIGHTS[3])[1]:.1f} s")
    frames, follow, seconds = resize(samples, (192, 192))[:24].numpy(), Stream(), []
    for at in range(192):
        start = time.perf_counter()
        follow(frames[at % len(frames)])
        seconds.append(1000 * (time.perf_counter() - start))
    first, later = seconds[: _WARM + 1], seconds[_WARM + 1 :]
    print(f"A stream of 192×192: the first frames take {', '.join(f'{ms:.0f}' for ms in first)} ms")
    print(f"Then: median {median(later):.0f}, mean {fmean(later):.0f}, most {max(later):.0f} ms")


def main() -> None:
    part, *kept = sys.argv[1:] or ["held-out"]
    if part not in _SUITES:
        return {"alone": alone, "stream": stream, "spots": spots, "speed": speed}[part]()
    with tempfile.TemporaryDirectory() as scratch:
        return quality(_SUITES[part], Path(kept[0] if kept else scratch))


if __name__ == "__main__":
    main()
