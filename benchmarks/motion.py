"""What --motion gains under simulated motion, and what it changes in still scans.

python -m benchmarks.motion [targets] [harder] [still] [paths] [volume]

"Whole" moves the coil images of a real scan, and "under coils" moves a real complex image under
8 simulated coils that stay. PSNR is against the still, fully sampled image; for lines in
order, which hardly show the mean pose, after registering to it. Seconds are the processor's,
for the search and the reconstruction.
"""

import sys
import time
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize

from benchmarks.cases import Case
from benchmarks.common import DATA
from benchmarks.motion_cases import Subject, drawn, loops, moved, shots_of
from unfoldr import reconstruct
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.io.pictures import read_images
from unfoldr.mri.noncartesian import designs

_COLUMNS = "Case", "Without", "With --motion", "Gain", "Pixels off", "Degrees off", "Left out", "s"


@cache
def whole(name: str, side: int | None = None, noise: float = 0.0) -> Subject:
    samples = Case(name, "line2").full.samples.numpy()
    return Subject(ifft(resize(samples, (side, side)) if side else samples), noise=noise)


@cache
def under_coils(name: str, side: int, noise: float = 0.002) -> Subject:
    image = np.load(DATA / "more-scans" / f"image_{name}.npy")
    image = ifft(resize(fft(image.reshape(-1, *image.shape[-2:])[0]), (side, side)))
    return Subject(image.astype(np.complex64), loops(8, image.shape), noise)


def row(
    name: str, subject: Subject, samples: NDArray, poses: NDArray, shots: int | None, **options: Any
) -> list[str]:
    def psnr(image: NDArray) -> float:
        def loss(pose: NDArray) -> float:
            return np.log10(np.mean((moved(image, pose).real - subject.image) ** 2))

        least = loss(poses[0] * 0) if shots else minimize(loss, poses[0] * 0, method="Powell").fun
        return 20 * np.log10(subject.image.max()) - 10 * least

    before, start = psnr(reconstruct(samples, **options)), time.process_time()
    image, found = reconstruct(samples, motion=True, shots=shots, poses=True, **options)
    seconds, kept = time.process_time() - start, found["kept"]
    errors = np.array([each[1:-2] for each in found.tolist()])[kept] - poses[kept]
    sizes = [np.sqrt(part.var(0).mean()) for part in np.split(errors, [image.ndim], 1)]
    decibels = [f"{each:.1f}" for each in (before, psnr(image), psnr(image) - before)]
    return [
        name,
        *decibels,
        *(f"{each:.3f}" for each in sizes),
        str((~kept).sum()),
        f"{seconds:.0f}",
    ]


def lines(
    name: str,
    subject: Subject,
    rate: int = 2,
    count: int = 8,
    in_order: bool = False,
    method: str = "auto",
    **motion: Any,
) -> list[str]:
    poses, shots = drawn(count, **motion), shots_of(len(subject.image), rate, count, in_order)
    samples = subject.on_lines(shots, poses)
    return row(
        f"{name}, {rate}×", subject, samples, poses, None if in_order else count, method=method
    )


def targets() -> Iterator[list[str]]:
    for rate in 1, 2:
        for name in "head8", "brain16", "heart10":
            yield lines(f"{name}, whole", whole(name), rate, seed=rate)
    for name, rate in ("knee", 1), ("knee", 2), ("heart", 2), ("sagittal", 2):
        yield lines(f"{name}, under coils", under_coils(name, 256), rate, seed=rate)


def harder() -> Iterator[list[str]]:
    head, knee = whole("head8", 128), under_coils("knee", 128)
    for method in "sense", "l1-wavelet":
        yield lines(f"head8, {method}", head, method=method)
    for count in 4, 16, 32:
        yield lines(f"head8, {count} shots", head, count=count)
    yield lines("head8", head, 4)
    yield lines("head8 in 4 coils", whole("head4", 128))
    yield lines("head8, folded", whole("head8-folded"))
    yield lines("head8, noise of 3%", whole("head8", 128, 0.03))
    yield lines("head8, 0.1 pixels and 0.1°", head, pixels=0.1, degrees=0.1)
    yield lines("head8, 4 pixels and 7°", head, pixels=4, degrees=7)
    yield lines("knee, 3 pixels and 5°", knee, pixels=3, degrees=5)
    yield lines("knee, one jerk", knee, pixels=2, degrees=3, kind="jerk")
    neck = resize(under_coils("sagittal", 112).images, (128, 128))
    yield lines("sagittal, within the view", Subject(neck, knee.maps, knee.noise), seed=2)
    for kind in "drift", "jerk":
        yield lines(f"head8, lines in order, {kind}", head, 1, 16, True, kind=kind)
        yield lines(f"knee, lines in order, {kind}", knee, 2, 16, True, kind=kind)
    poses, shots = drawn(8), shots_of(128, 2, 8)
    poses -= np.delete(poses, 3, 0).mean(0)
    samples = knee.on_lines(shots, poses)
    other = Subject(knee.images[::-1], knee.maps).on_lines(shots, poses)
    samples[:, shots == 3] = (0.7 * samples + 0.3 * other)[:, shots == 3]
    yield row("knee, one shot of other anatomy, 2×", knee, samples, poses, 8)


def paths() -> Iterator[list[str]]:
    knee, poses = under_coils("knee", 128), drawn(8)
    for name, path in (
        ("spokes", designs.spokes("golden", 96, 256, 128)),
        ("spiral", designs.spiral(16, 128, 1)),
    ):
        samples = knee.along(path, np.arange(len(path)) % 8, poses)
        yield row(f"knee, {name}", knee, samples, poses, 8, trajectory=path, matrix=128)


def volume() -> Iterator[list[str]]:
    scan = read_images(next((DATA / "anatomy").glob("patient19/*T1W*")))
    head = ifft(resize(fft(scan.astype("c8"), (0, 1, 2)), (36, 44, 36)), (0, 1, 2))
    head = resize(head, (40, 48, 40))
    subject, poses = Subject(head, loops(6, head.shape), 0.002), drawn(8, axes=3)
    on = np.broadcast_to(shots_of(48, 2, 1, acs=16) == 0, (40, 48))
    shots = np.where(on, (on.cumsum() - 1).reshape(on.shape) % 8, -1)
    yield row(
        "a head in 3-D, 2×", subject, subject.on_lines(shots, poses), poses, 8, axes="coil,kz,ky,kx"
    )


def still() -> Iterator[list[str]]:
    """In place of the gain, the relative change of the image."""
    for name in "brain16", "heart10", "small16", "head4":
        subject = whole(name, 128 if name == "head4" else None)
        for rate, count in (1, None), (2, 8):
            samples = subject.on_lines(shots_of(len(subject.image), rate, 1), np.zeros((1, 3)))
            plain = reconstruct(samples, method="sense")
            image = reconstruct(samples, method="sense", motion=True, shots=count)
            change = np.linalg.norm(image - plain) / np.linalg.norm(plain)
            yield [f"{name}, still, {rate}×", "", "", f"{change:.2%}", "", "", "", ""]


def main() -> None:
    print(f"| {' | '.join(_COLUMNS)} |\n|---{'|--:' * (len(_COLUMNS) - 1)}|")
    for part in targets, harder, still, paths, volume:
        for cells in part() if part.__name__ in (sys.argv[1:] or ["targets"]) else ():
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
