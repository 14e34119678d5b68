"""EPI: the ghost of each real scan, and the speed and memory of a simulated run.

python -m benchmarks.epi [ghosts] [run]
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage, optimize

import unfoldr
from benchmarks.epi_files import train, write_epi
from benchmarks.raw_files import Array, Line, lines_of, transform
from unfoldr.io.raw.pulseq.sequence import read_sequence
from unfoldr.io.raw.twix.protocol import twix_readouts

REAL = [
    "scanner-files/ve11_epi.dat",
    "epi/ball_32ch.npy",
    "epi/pulseq_ramps_4ch.dat",
    "epi/torso_30ch.npy",
]


def profiles(path: Path) -> Array:
    """``(coil, ky, x)`` with its ghost, by a plain pseudo-inverse for each polarity."""
    if path.suffix == ".npy":
        return transform(np.load(path), [-1], inverse=True)
    with path.open("rb") as file:
        readouts = twix_readouts(file, int.from_bytes(file.read(4), "little") < 10000, None)
        lines = np.array(list(readouts.fetch(readouts.lines[readouts.lines["role"] == 1])))
    if readouts.epi:
        k = np.outer([1, -1], readouts.epi.kx) / 2
    else:
        sequence = read_sequence(path.with_suffix(".seq"))
        k, lines = sequence.k[::-1, :, 0] * sequence.fov[0] / 1000, lines[::-1]
    x = np.arange(len(lines)) / len(lines) - 0.5
    inverses = [np.linalg.pinv(np.exp(-2j * np.pi * np.outer(each, x)), 0.02) for each in k[:2]]
    return np.stack([line @ inverses[at % 2].T for at, line in enumerate(lines)], 1)


def ghost_levels(data: Path, name: str) -> tuple[float, float, float]:
    """Uncorrected, under the linear phase of least entropy, and ours.

    The level is the mean half a view from the object, and clear of it, over the mean inside it.
    """
    path = data / name
    sequence = path.with_suffix(".seq")
    options = {"trajectory": sequence} if sequence.exists() else {"epi": path.suffix == ".npy"}
    ours = unfoldr.reconstruct(path, method="zero-filled", **options).pixels
    lines = profiles(path)
    odd = np.arange(lines.shape[1])[:, None] % 2
    even, odd = (transform(lines * side, [-2], inverse=True) for side in (1 - odd, odd))
    power, cross = (abs(even) ** 2 + abs(odd) ** 2).sum(0), (even.conj() * odd).sum(0)
    x = np.linspace(-1, 1, lines.shape[2])

    def image(line: Array) -> Array:
        return np.sqrt(
            (power + 2 * (cross * np.exp(1j * (line[0] + line[1] * x))).real).clip(1e-30)
        )

    def entropy(line: Array) -> float:
        shares = (found := image(line)) / np.linalg.norm(found)
        return float(-(shares * np.log(shares)).sum())

    best = optimize.brute(entropy, [(-1.45, 1.5), (-6, 6)], Ns=12)
    inside = ours > 0.3 * np.quantile(ours, 0.98)
    near = ndimage.binary_dilation(ndimage.binary_fill_holes(inside), iterations=2)
    ghost = np.roll(inside, len(inside) // 2, 0) & ~near
    levels = (
        each[ghost].mean() / each[inside].mean() for each in (image([0, 0]), image(best), ours)
    )
    return tuple(map(float, levels))


def write_run(path: Path, data: Path, frames: int, rate: int = 2) -> Path:
    """One slice of 32 simulated coils at 96×96, with a gradient-echo reference of 24 lines."""
    head = transform(np.load(data / "scans" / "head8.npy"), inverse=True)
    head = ndimage.zoom(np.linalg.norm(head, axis=0), np.divide(96, head.shape[1:]))
    y, x = np.mgrid[-1:1:96j, -1:1:96j]
    angles = np.arange(32)[:, None, None] * np.pi / 16
    offsets = x + 1j * y - (1.5 + 0.3 * np.cos(16 * angles)) * np.exp(1j * angles)
    images, rng = head / head.max() / offsets**2, np.random.default_rng(0)

    def noisy() -> Array:
        return images + 0.005 * rng.normal(size=(*images.shape, 2)).view(complex)[..., 0]

    def lines() -> Iterator[Line]:
        wide = transform(np.pad(noisy(), [(0, 0), (0, 0), (48, 48)]))
        yield from lines_of(wide, range(36, 60), ["PATREFSCAN"])
        for at in range(frames):
            yield from train(noisy(), lambda y, x: 0.3 + x, range(0, 96, rate), True, Rep=at)

    return write_epi(path, lines(), (96, 96))


def run_speeds(data: Path) -> None:
    """By processor time, of the frames that a longer run has more: so without the calibration."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {n: write_run(Path(folder, f"{n}.dat"), data, n) for n in (10, 60)}
        for method in ("grappa", "auto"):
            seconds = []
            for path in (paths[10], *paths.values()):
                start = time.process_time()
                unfoldr.reconstruct(path, Path(folder, "bold.nii"), method=method)
                seconds.append(time.process_time() - start)
            each = (seconds[2] - seconds[1]) / 50
            print(
                f"{method}: {1000 * each:.1f} ms a plane, so {2 / each:.0f} a second on two cores, "
                f"after {seconds[1] - 10 * each:.1f} s for the slice"
            )


if __name__ == "__main__":
    root, wanted = Path(os.environ["UNFOLDR_DATA"]), sys.argv[1:] or ["ghosts", "run"]
    for scan in REAL * ("ghosts" in wanted):
        print(scan, *(f"{level:.2%}" for level in ghost_levels(root, scan)))
    if "run" in wanted:
        run_speeds(root)
