"""The jobs of `benchmarks.workloads`: held-out images under SigPy's coils, and their peers.

Each maker takes a folder and a factor on the job's size.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from benchmarks import epi, large_scan, multiband
from benchmarks.cine_cases import CineCase
from benchmarks.common import DATA
from benchmarks.field_cases import FieldCase
from benchmarks.fit_cases import Body, noisy
from benchmarks.motion_cases import Subject, drawn, shots_of
from benchmarks.peers import _bart, _read, _write, bart_on_shots, bart_temporal_tv
from benchmarks.raw_files import Array, lines_of, write_mrd
from benchmarks.server import ended
from benchmarks.subjects import birdcage, bright, images_of, smooth_phase, white_noise
from benchmarks.trajectory_cases import SeriesCase, exact_samples, without_corners
from benchmarks.volume_cases import VolumeCase, in_ball
from benchmarks.volume_trajectories import bart_inputs
from unfoldr import Shots
from unfoldr.core.fourier import fft, ifft, resampled, resize
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.noncartesian.designs import spokes

_NOISE = 0.01
_PICS = "pics -e -S -l1 -i100 -r0.002"
_COUNTERS = {"slice": "slice", "repetition": "repetition", "echo": "contrast"}

Peer = Callable[[], tuple[Any, float]]
"""Gives its image, if that can be scored, and its seconds."""


@dataclass(frozen=True)
class Job:
    """What ``recon``, or ``fit`` with a `model`, is given.

    Attributes:
        stream: The same scan as an ISMRMRD file, for the server.
    """

    source: Path
    options: dict[str, Any] = field(default_factory=dict)
    truth: Any = None
    peer: tuple[str, Peer] | None = None
    stream: Path | None = None
    model: str | None = None


def _saved(folder: Path, name: str, values: Any) -> Path:
    np.save(path := folder / f"{name}.npy", values)
    return path


def _scanned(images: Tensor, coils: int, side: int) -> Tensor:
    """Full k-space ``(image, coil, ky, kx)``, with noise."""
    rng, shape = np.random.default_rng(33), (side, side)
    images = resampled(resize(images, [max(images.shape[1:])] * 2) + 0j, shape)
    seen = (images * smooth_phase(shape, rng) / bright(images))[:, None] * birdcage(coils, shape)
    return fft(seen) + _NOISE * white_noise(seen.shape, rng)


def _brain(count: int) -> Tensor:
    stack = images_of("anatomy/patient20/study2_FLAIR.nii.gz")
    return stack[np.linspace(0.4, 0.7, count) * len(stack) // 1]


def _bart_cartesian(folder: Path, samples: Array, shared: bool) -> tuple[Array, float]:
    """On ``(image, coil, kz, ky, kx)``. With `shared` maps, one call of each serves all images."""
    images, seconds = [], 0.0
    for part in [samples] if shared else samples[:, None]:
        scaled = part * (100 / abs(part).max())
        _write(folder / "first", scaled[0].T)
        _write(folder / "k", np.expand_dims(scaled.T, (4, 5, 6, 7, 8, 9)))
        seconds += _bart(folder, "ecalib -m1 -r24 first maps")
        seconds += _bart(folder, f"{_PICS} k maps image")
        images.append(abs(_read(folder / "image")).T * abs(part).max())
    return np.concatenate(images), seconds


def _planes(folder: Path, full: Tensor, axis: str, rate: int, **options: Any) -> Job:
    count, _, height, width = full.shape
    mask = make_mask("line", (height, width), rate, min(24, height // 4)).numpy()
    samples, rows = full.numpy() * mask, np.flatnonzero(mask.any(1))
    each = (lines_of(plane, rows, **{_COUNTERS[axis]: at}) for at, plane in enumerate(samples))
    lines = [line for plane in each for line in (plane if axis == "echo" else ended(plane))]
    counts = {"repetition": 1, _COUNTERS[axis]: count}
    stream = write_mrd(folder / "stream.h5", ended(lines), (width, height, 1), counts=counts)
    peer = partial(_bart_cartesian, folder, samples[:, :, None], axis != "slice")
    return Job(
        _saved(folder, "scan", samples),
        {"axes": f"{axis},coil,ky,kx", **options},
        None if options else ifft(full).norm(dim=1),
        None if options else ("BART", peer),
        None if options else stream,
    )


def slices(count: int, coils: int, side: int, folder: Path, scale: int, **options: Any) -> Job:
    return _planes(folder, _scanned(_brain(count * scale), coils, side), "slice", 4, **options)


def repetitions(folder: Path, scale: int) -> Job:
    return _planes(folder, _scanned(_brain(1).expand(60 * scale, -1, -1), 32, 96), "repetition", 3)


def echoes(folder: Path, scale: int) -> Job:
    first, times = _brain(1), torch.linspace(0, 1, 8 * scale)[:, None, None]
    rates = 2 - 1.5 * (first / bright(first)).clamp_max(1)
    images = first * (times * (1j * torch.linspace(-2, 2, first.shape[-1]) - rates)).exp()
    return _planes(folder, _scanned(images, 8, 192), "echo", 4)


def volume(folder: Path, scale: int) -> Job:
    shape = [round(side * scale ** (1 / 3)) for side in (88, 92, 96)]
    images = torch.from_numpy(VolumeCase("patient20 T1W", "", 0, 0, shape[-1]).images)
    full = fft(resize(images, shape), (1, 2, 3))
    full += _NOISE * white_noise(full.shape, np.random.default_rng(33))
    samples = (full * make_mask("grid", shape[:2], "2x2", 24)[..., None]).numpy()
    peer = partial(_bart_cartesian, folder, samples[None], True)
    truth, options = ifft(full, (1, 2, 3)).norm(dim=0), {"axes": "coil,kz,ky,kx"}
    return Job(_saved(folder, "scan", samples), options, truth, ("BART", peer))


def echo_planar(folder: Path, scale: int) -> Job:
    """BART cannot correct it, and is given lines of the same size that need no correction."""
    full = _scanned(_brain(1).expand(60 * scale, -1, -1), 32, 96)
    peer = _planes(folder, full, "repetition", 2).peer
    return Job(epi.write_run(folder / "run.dat", DATA, 60 * scale), peer=peer)


def bands(folder: Path, scale: int) -> Job:
    truth = _scanned(_brain(12 * scale), 32, 96).numpy().reshape(3, -1, 32, 96, 96)
    groups = np.stack([multiband.summed(each, 1, 3) for each in truth.swapaxes(0, 1)])
    blocks = resize(truth, (multiband.REFERENCE_LINES, 96))

    def peer() -> tuple[Array, float]:
        from pygrappa import slicegrappa

        start, phases = time.perf_counter(), multiband.caipi(3, 96, 1, 3)[:, None, :, None]
        shifted, found = blocks.swapaxes(0, 1) * resize(phases, (blocks.shape[-2], 1)), []
        for group, block in zip(groups, shifted, strict=True):
            parts = slicegrappa(group.T[..., None], block.T, (5, 5), lamda=0.01, split=True)
            found.append(multiband.magnitude(parts[..., 0, :].T * phases.conj()))
        return np.stack(found, 1), time.perf_counter() - start

    reference = _saved(folder, "reference", np.concatenate(blocks))
    options = {"multiband": 3, "reference": reference}
    return Job(
        _saved(folder, "scan", groups), options, multiband.magnitude(truth), ("pygrappa", peer)
    )


def cine(folder: Path, scale: int) -> Job:
    case = CineCase("series11")
    samples, truth = (
        torch.cat([each] * scale) for each in (case.full * case.masks, case.reference)
    )

    def peer() -> tuple[Tensor, float]:
        filled, seconds = bart_temporal_tv(samples, 0.012, 0.002)
        return ifft(filled).norm(dim=1), seconds

    return Job(_saved(folder, "scan", samples), {"axes": "time,coil,ky,kx"}, truth, ("BART", peer))


def _on_shots(folder: Path, frames: list[Shots], truth: Tensor, penalty: str) -> Job:
    def peer() -> tuple[Tensor, float]:
        images, seconds = bart_on_shots(frames, penalty)
        return without_corners(images), seconds

    points = torch.cat([frame.trajectory for frame in frames])
    options = {"trajectory": _saved(folder, "points", points)}
    options |= {"frame_shots": len(frames[0].trajectory)} if frames[1:] else {}
    scan = _saved(folder, "scan", torch.cat([frame.samples for frame in frames], 1))
    return Job(scan, options, truth, ("BART", peer))


def radial(folder: Path, scale: int) -> Job:
    side = 8 * round(32 * scale**0.5)
    images = ifft(_scanned(_brain(1), 8, side)[0])
    points = torch.from_numpy(spokes("golden", side // 5, 2 * side, side))
    scan = Shots.along(exact_samples(images, points), points, side)
    return _on_shots(folder, [scan], without_corners(images), "-e -l1 -r0.003")


def radial_series(folder: Path, scale: int) -> Job:
    case = SeriesCase("series11, every 2nd")
    truth = torch.cat([case.reference] * scale)
    return _on_shots(folder, case.frames() * scale, truth, "-u0.05 -R T:1024:0:0.002")


def radial_volume(folder: Path, scale: int) -> Job:
    side = 8 * round(8 * scale ** (1 / 3))
    case = VolumeCase("patient20 T1W", "radial", side**2 // 6, 0.02, side)

    def peer() -> tuple[Array, float]:
        bart_inputs(case, folder)
        seconds = _bart(folder, "ecalib -m1 -r20 centre maps")
        seconds += _bart(folder, f"{_PICS} -t t -p w k maps image")
        return in_ball((_read(folder / "maps") * _read(folder / "image")).T[0, 0]), seconds

    options = {"trajectory": _saved(folder, "points", case.points)}
    return Job(_saved(folder, "scan", case.samples), options, in_ball(case.images), ("BART", peer))


def off_resonance(folder: Path, scale: int) -> Job:
    case = FieldCase("brain16", "spiral", 2)
    samples, options = case.scanned()
    options["trajectory"] = _saved(folder, "points", options["trajectory"])
    options["field_map"] = _saved(folder, "field", case.hertz)
    options["axes"] = "slice,coil,shot,sample"
    truth = np.stack([case.reference] * scale)
    return Job(_saved(folder, "scan", np.stack([samples] * scale)), options, truth)


def motion(folder: Path, scale: int) -> Job:
    side = 8 * round(24 * scale**0.5)
    subject = Subject(ifft(_scanned(_brain(1), 8, side)[0]).numpy())
    samples = subject.on_lines(shots_of(side, 2, 8), drawn(8))
    return Job(_saved(folder, "scan", samples), {"motion": True, "shots": 8}, subject.image)


def fat_water(folder: Path, scale: int) -> Job:
    times = 1.2 + np.arange(8)
    images = noisy(Body.random(round(64 * scale**0.5), 1033, 50).echoes(times), 0.02)

    def peer() -> tuple[None, float]:
        _write(folder / "times", times.reshape(1, 1, 1, 1, 1, -1))
        _write(folder / "images", np.expand_dims(images.T, (2, 3, 4)))
        return None, _bart(folder, "mobafit -G -m1 times images maps")

    options = {"times": times.tolist(), "tesla": 3}
    return Job(_saved(folder, "scan", images), options, None, ("BART", peer), model="fat-water")


def _program(folder: Path, *command: object) -> tuple[None, float]:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), cwd=folder, check=True, capture_output=True)
    return None, time.perf_counter() - start


def large_file(kind: str, folder: Path, scale: int) -> Job:
    """Fully sampled, so it is read, transformed and combined. So it is by the peer."""
    large_scan.write(kind, path := folder / "scan.raw", 4 * scale, 1)
    module = [sys.executable, "-m", "benchmarks.peer_programs", kind, path, folder / "peer.npy"]
    name = {"twix": "twixtools", "ismrmrd": "ismrmrd"}[kind]
    return Job(path, peer=(name, partial(_program, Path(__file__).parents[1], *module)))


def real_file(name: str, folder: Path, scale: int) -> Job:
    return Job(DATA / name)


_FILES = {
    "twix": "scanner-files/xa61_pulseq_16ch.dat",
    "ISMRMRD at 3×": "scanner-files/skyra_prospective_r3.h5",
    "MATLAB": "scanner-files/matlab_v5_motion_4ch.mat",
    "BART": "scanner-files/poisson_8ch.cfl",
    "Philips": "more-files/philips_brain.list",
    "GE": "ge/P20480.7",
    "Bruker": "bruker/pv360_rare",
}
JOBS: dict[str, Callable[[Path, int], Job]] = {
    **{f"One slice, {c}×{n}×{n}": partial(slices, 1, c, n) for c, n in ((8, 64), (8, 256))},
    "One slice, 64×192×192": partial(slices, 1, 64, 192),
    "12 slices, 8×256×256": partial(slices, 12, 8, 256),
    "40 slices, 8×64×64": partial(slices, 40, 8, 64),
    "A volume, 8×88×92×96 at 2×2": volume,
    "60 repetitions, 32×96×96 at 3×": repetitions,
    "8 echoes, 8×192×192": echoes,
    "EPI from twix, 60×32×96×96 at 2×": echo_planar,
    "Multiband, 4 groups of 3, 32×96×96": bands,
    "Cine, 25 frames at 8×": cine,
    "Radial, 8×256×256": radial,
    "Radial cine, 12×8×160×160": radial_series,
    "3-D radial, 8×64³": radial_volume,
    "Fat and water, 8×64×64": fat_water,
    "Field map, a spiral of 16×128×128": off_resonance,
    "Motion, 8×192×192": motion,
    **{
        f"4 slices with --{name.replace('_', '-')}": partial(slices, 4, 8, 256, **{name: True})
        for name in ("denoise", "sharpen", "uncertainty", "noise_map")
    },
    **{f"A {kind} file of 210 MB": partial(large_file, kind) for kind in ("twix", "ismrmrd")},
    **{f"A real file: {kind}": partial(real_file, name) for kind, name in _FILES.items()},
}
