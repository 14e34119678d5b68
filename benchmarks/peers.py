"""BART and pygrappa, each with the settings that a patient user would try."""

import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.fourier import fft, resize
from unfoldr.core.metrics import psnr
from unfoldr.mri.data.kspace import KSpace, Reconstruction, Shots
from unfoldr.mri.noncartesian.density import Weighted
from unfoldr.mri.noncartesian.nufft import Nufft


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


def bart_on_shots(frames: Sequence[Shots], penalty: str) -> tuple[Tensor, float]:
    """Coil images ``(time, coil, y, x)`` by ``pics -t -p`` with this `penalty`, and its seconds.

    BART gets density weights, and ``ecalib -m1`` gets the central 20×20 of each coil's least
    squares fit. Three of our steps of data consistency follow, which are not timed.
    """
    everything, shape = frames[0].pooled(frames[1:]), frames[0].shape
    scale = float(everything.samples.abs().max()) / 100
    places = [frame.trajectory[frame.mask] for frame in (everything, *frames)]
    inside = (places[0].abs() <= 24).all(1)
    small = Weighted(places[0][inside], (48, 48))
    seen = small.adjoint(everything.samples[:, everything.mask][:, inside] * small.roots)
    centre = resize(fft(conjugate_gradients(small.normal, seen, 12)), (20, 20))
    samplers = [Weighted(each, shape, _pipe_menon(each, shape)) for each in places[1:]]
    roots = torch.stack(
        [
            torch.zeros(f.mask.shape).masked_scatter(f.mask, s.roots)
            for f, s in zip(frames, samplers, strict=True)
        ]
    )
    points = torch.stack([frame.trajectory.flip(-1) for frame in frames])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write(folder / "centre", resize(centre, shape).numpy().T[:, :, None] / scale)
        for stem, values in (
            ("k", torch.stack([frame.samples for frame in frames])[..., None] / scale),
            ("t", torch.nn.functional.pad(points, (0, 1))[:, None]),
            ("w", roots[:, None, ..., None]),
        ):
            _write(folder / stem, np.expand_dims(values.numpy().T, (4, 5, 6, 7, 8, 9)))
        seconds = _bart(folder, "ecalib -m1 -r20 centre maps")
        seconds += _bart(folder, f"pics -S -i100 {penalty} -t t -p w k maps image")
        maps, images = (
            torch.from_numpy(_read(folder / s).T[:, 0, :, 0].copy()) for s in ("maps", "image")
        )
    results = []
    for frame, sampler, image in zip(frames, samplers, maps * images, strict=True):
        samples, predicted = frame.samples[:, frame.mask] * sampler.roots, sampler.forward(image)
        gain = (predicted.conj() * samples).sum() / predicted.abs().square().sum()
        left = sampler.adjoint(samples - gain * predicted)
        results.append(gain * image + conjugate_gradients(sampler.normal, left, 3))
    return torch.stack(results), seconds


def _pipe_menon(points: Tensor, shape: tuple[int, int]) -> Tensor:
    """With the usual kernel, whose transform spans one field of view."""
    y, x = (1 - (torch.arange(size) - size // 2).abs() / (size / 2) for size in shape)
    nufft, weights = Nufft(points, shape, 1e-3), torch.ones(len(points))
    for _ in range(8):
        weights = weights / nufft.forward(torch.outer(y, x) * nufft.adjoint(weights)).abs()
    return weights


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
