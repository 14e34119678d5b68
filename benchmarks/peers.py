"""BART and pygrappa, each with the settings that a patient user would try."""

import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.core.fourier import fft, resize
from unfoldr.core.metrics import psnr
from unfoldr.mri.data.kspace import KSpace, Reconstruction


@dataclass(frozen=True)
class Trial:
    """One setting's result, and the wall time that it took."""

    result: Reconstruction
    seconds: float


def best(trials: list[Trial], reference: Tensor, floor: Tensor | float = 0.0) -> Trial:
    """The trial that is closest to the reference, with or without the noise `floor`."""
    floored = [replace(trial, result=replace(trial.result, floor=floor)) for trial in trials]
    return max(trials + floored, key=lambda trial: psnr(reference, trial.result.magnitude()))


def pygrappa_trials(
    kspace: KSpace, strides: tuple[int, int], lamdas: tuple[float, ...] = (0.001, 0.01, 0.1)
) -> Iterator[Trial]:
    """``mdgrappa`` with a kernel that spans the gaps of a mask with these `strides`."""
    from pygrappa import mdgrappa

    samples, block = kspace.samples.numpy(), kspace.calibration(1).numpy()
    kernel = (2 * strides[0] - 1, max(5, 2 * strides[1] - 1))
    for lamda in lamdas:
        start = time.perf_counter()
        filled = mdgrappa(samples, block, kernel_size=kernel, coil_axis=0, lamda=lamda)
        seconds = time.perf_counter() - start
        yield Trial(Reconstruction(torch.from_numpy(filled.astype(np.complex64))), seconds)


def bart_trials(
    kspace: KSpace,
    sets: tuple[int, ...] = (1, 2),
    weights: tuple[float, ...] = (0.0005, 0.002, 0.008),
) -> Iterator[Trial]:
    """``ecalib -r24`` and ``pics -e -S -l1 -i100``, with and without the samples put back.

    A scan that has maps is solved on those.
    """
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # BART's thresholds are absolute in places, so it gets the data at an ordinary scale.
        scale = float(kspace.samples.abs().max()) / 100
        _write(folder / "k", kspace.samples.numpy().transpose(2, 1, 0)[:, :, None] / scale)
        for count in sets:
            if kspace.maps is None:
                calibrating = _bart(folder, f"ecalib -m{count} -r24 k maps")
            else:
                _write(folder / "maps", kspace.maps[:count].numpy().T[:, :, None])
                calibrating = 0.0
            for weight in weights:
                solving = _bart(folder, f"pics -e -S -l1 -i100 -r{weight} k maps image")
                images = (_read(folder / "maps") * _read(folder / "image")).sum((-2, -1))[:, :, 0]
                filled = fft(torch.from_numpy(images.transpose(2, 1, 0).copy())) * scale
                for samples in (filled, kspace.completed(filled)):
                    yield Trial(Reconstruction(samples), calibrating + solving)


def bart_maps(reference: Tensor, shape: tuple[int, int], sets: int) -> Tensor:
    """``ecalib -r24`` on a centred block, as ``(set, coil, y, x)``."""
    with tempfile.TemporaryDirectory() as name:
        samples = resize(reference, shape) / reference.abs().max() * 100
        _write(Path(name, "k"), samples.numpy().T[:, :, None])
        _bart(Path(name), f"ecalib -m{sets} -r24 k maps")
        return torch.from_numpy(_read(Path(name, "maps")).T[0, :, :, 0].copy())


def bart_temporal_tv(samples: Tensor, temporal: float, spatial: float) -> tuple[Tensor, float]:
    """``pics -R T:1024:0:λ -R T:3:0:μ`` on ``(time, coil, ky, kx)``, with the samples put back.

    The maps come from ``ecalib -r24`` on the time average. Also gives the wall time of both.
    With its default ρ of 0.5 in place of 0.05, BART was 3 dB worse on the one series tried.
    """
    measured = (samples != 0).any(1, keepdim=True)
    average = samples.sum(0) / measured.sum(0).clamp_min(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write(folder / "average", average.numpy().T[:, :, None])
        _write(folder / "k", np.expand_dims(samples.numpy().T, (2, 4, 5, 6, 7, 8, 9)))
        penalties = f"-R T:1024:0:{temporal} -R T:3:0:{spatial}"
        seconds = _bart(folder, "ecalib -m1 -r24 average maps")
        seconds += _bart(folder, f"pics -S -i100 -u0.05 {penalties} k maps image")
        maps, images = (
            torch.from_numpy(_read(folder / stem).T[:, :, :, 0].copy())
            for stem in ("maps", "image")
        )
    return torch.where(measured, samples, fft((maps * images).sum(1))), seconds


def _bart(folder: Path, command: str) -> float:
    start = time.perf_counter()
    subprocess.run(["bart", *command.split()], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def _write(stem: Path, array: NDArray[Any]) -> None:
    stem.with_suffix(".hdr").write_text(f"# Dimensions\n{' '.join(map(str, array.shape))}\n")
    array.astype(np.complex64).T.tofile(stem.with_suffix(".cfl"))


def _read(stem: Path) -> NDArray[np.complex64]:
    """BART's first five axes, and time."""
    shape = [int(size) for size in stem.with_suffix(".hdr").read_text().splitlines()[1].split()]
    values = np.fromfile(stem.with_suffix(".cfl"), np.complex64)
    return values.reshape((*shape[:5], -1), order="F")
