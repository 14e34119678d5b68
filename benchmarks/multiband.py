"""Multiband on real slices that are summed in simulation, against pygrappa's split slice-GRAPPA.

    python -m benchmarks.multiband [WORD...]
    python -m benchmarks.multiband series

Each word picks the cases whose names hold it. Only the GE scan has several real slices from the
same coils. The others get their further slices from mirrored copies, or from another scan.
"""

import contextlib
import functools
import io
import itertools
import sys
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.stats import ttest_ind

import unfoldr
from benchmarks.common import DATA, print_with_mean
from unfoldr.core.fourier import fft, ifft, resize

Array = NDArray[Any]
REFERENCE_LINES = 24
METHODS = "grappa", "sense", "l1-wavelet", "auto"
CASES = [
    ("ball32", 2, 1, False),
    ("ball32", 4, 2, False),
    ("torso30", 3, 1, False),
    ("small16", 2, 1, False),
    ("small16", 3, 2, False),
    ("brains16", 4, 1, False),
    ("brains16", 2, 3, False),
    ("heart10", 2, 1, False),
    ("ge8", 2, 2, False),
    ("head8", 2, 1, False),
    ("small16", 2, 1, True),
    ("heart10", 2, 2, True),
    ("ge8", 3, 1, True),
    # Those above guided the design, and these did not.
    ("brain16", 2, 1, False),
    ("brain16", 3, 3, False),
    ("brain16", 4, 2, True),
    ("torso30", 2, 2, True),
    ("ball32", 3, 3, True),
    ("ge8", 4, 1, False),
    ("head8", 3, 2, False),
    ("heart10", 4, 3, False),
]
NOISE = 0.005  # In each coil, over bright tissue.


def _copies(kspace: Array) -> list[Array]:
    """Mirrored and turned, with the coils renumbered, so that no two have the same maps."""
    image = ifft(kspace)
    views = [image, image[:, ::-1, ::-1], image[:, :, ::-1], image[:, ::-1]]
    return [fft(np.roll(view, at, 0)) for at, view in enumerate(views)]


def slices(name: str, count: int) -> Array:
    """``(slice, coil, ky, kx)``, fully sampled and with their own noise."""
    if name == "ge8":
        words = np.fromfile(DATA / "ge/P20480.7", "<i2", offset=213684).astype(np.float32)
        views = words.view(np.complex64).reshape(8, 7, 129, 128)[:, :, 1:].swapaxes(0, 1)
        planes = list(resize(views * (-1) ** np.arange(128)[:, None], (72, 72))[[0, 5, 1, 3]])
    elif name == "brains16":
        pair = [_load("scans/brain16", 96, 96), _load("more-scans/small16", 96, 96)]
        first, second = (_copies(each / np.linalg.norm(each)) for each in pair)
        planes = [first[0], second[1], first[2], second[3]]
    else:
        planes = _copies(_load(*SCANS[name]))
    return np.stack(planes[:count]).astype(np.complex64)


SCANS = {
    "ball32": ("epi/ball_32ch", 72, 64),
    "torso30": ("epi/torso_30ch", 48, 96),
    "small16": ("more-scans/small16", 96, 96),
    "brain16": ("scans/brain16", 96, 96),
    "heart10": ("scans/heart10", 96, 96),
    "head8": ("scans/head8", 96, 96),
}


@functools.cache
def _load(name: str, *shape: int) -> Array:
    kspace = np.load(DATA / f"{name}.npy")
    return resize(_without_ghost(kspace) if name.startswith("epi/") else kspace, shape)


def _without_ghost(kspace: Array) -> Array:
    """By the linear phase between odd and even lines that leaves the sparsest image."""
    lines = ifft(kspace, [-1])
    signs, x = (-1) ** np.arange(kspace.shape[1])[:, None], np.linspace(-1, 1, kspace.shape[2])

    def turned(phase: Array) -> Array:
        return lines * np.exp(1j * signs * (phase[0] + phase[1] * x)).astype(np.complex64)

    def spread(phase: Array) -> float:
        return float(np.linalg.norm(ifft(turned(phase), [-2]), axis=0).mean() / abs(lines).mean())

    start = min(([0, slope] for slope in np.linspace(-4, 4, 17)), key=spread)
    return fft(turned(minimize(spread, start, method="Nelder-Mead", tol=1e-2).x), [-1])


def caipi(bands: int, lines: int, rate: int, shift: int) -> Array:
    """``(band, ky)``. The phase grows from one measured line to the next."""
    steps = (np.arange(lines) - lines // 2) / rate
    return np.exp(2j * np.pi * np.outer(np.arange(bands), steps) / shift).astype(np.complex64)


def summed(truth: Array, rate: int, shift: int) -> Array:
    """``(coil, ky, kx)``, with every `rate`th line and no ACS."""
    lines = truth.shape[-2]
    measured = (np.arange(lines) - lines // 2) % rate == 0
    return (truth * (caipi(len(truth), lines, rate, shift) * measured)[:, None, :, None]).sum(0)


def acquired(truth: Array, rate: int, shift: int, apart: bool) -> tuple[Array, ...]:
    """The slices, their scan and its reference: their own centre, unless that was taken `apart`.

    Then it has another contrast and phase, and it and the slices each get noise of their own.
    """
    references = truth
    if apart:
        image, rng = magnitude(truth), np.random.default_rng(0)
        bright, (y, x) = np.quantile(image, 0.99), np.indices(image.shape[1:]) / len(image[0])
        contrast = (1.3 - 0.7 * (image / bright).clip(0, 1)) * np.exp(2j * x * y)
        pair = np.stack([truth, fft(ifft(truth) * contrast[:, None])])
        noise = rng.normal(size=(*pair.shape, 2)).view(complex)[..., 0] / 2**0.5
        truth, references = (pair + NOISE * bright * noise).astype(np.complex64)
    return truth, summed(truth, rate, shift), resize(references, (REFERENCE_LINES, truth.shape[-1]))


def magnitude(kspace: Array) -> Array:
    return np.linalg.norm(ifft(kspace), axis=-3)


def psnr(images: Array, truth: Array) -> float:
    right = magnitude(truth)
    return float(10 * np.log10(right.max() ** 2 / np.mean((images - right) ** 2)))


def peer(truth: Array, scan: Array, references: Array, rate: int, shift: int) -> float:
    """The best of pygrappa's settings for each of its two steps, chosen against the truth."""
    from pygrappa import slicegrappa

    bands, _, height, _ = truth.shape
    phases = caipi(bands, height, rate, shift)[:, None, :, None]
    first, blocks = height // 2 % rate, references * resize(phases, (REFERENCE_LINES, 1))
    lines = scan[:, first::rate].transpose(1, 2, 0)[..., None]
    calibration = blocks[:, :, REFERENCE_LINES // 2 % rate :: rate].transpose(2, 3, 1, 0)
    tried = []
    for size, weight in itertools.product([(3, 3), (5, 5)], [1e-4, 1e-3, 1e-2, 1e-1]):
        with contextlib.redirect_stderr(io.StringIO()):
            parts = slicegrappa(lines, calibration, size, lamda=weight, split=True)
        kspace = np.zeros_like(truth)
        kspace[:, :, first::rate] = parts[..., 0, :].transpose(3, 2, 0, 1)
        tried.append(kspace * phases.conj())
    if rate == 1:
        return max(psnr(magnitude(each), truth) for each in tried)
    best = min(tried, key=lambda each: np.linalg.norm(each - truth))
    return max(psnr(_filled(best, references, rate, w), truth) for w in (1e-3, 1e-2, 1e-1))


def _filled(kspace: Array, blocks: Array, rate: int, weight: float) -> Array:
    from pygrappa import mdgrappa

    options = {"kernel_size": (2 * rate - 1, 5), "coil_axis": 0, "lamda": weight}
    pairs = zip(kspace, blocks, strict=True)
    return magnitude(np.stack([mdgrappa(each, block, **options) for each, block in pairs]))


def ours(scan: Array, references: Array, method: str) -> Array:
    return unfoldr.reconstruct(
        scan[None], multiband=len(references), reference=references, method=method
    )


def series(frames: int = 24) -> None:
    """fMRI with fresh noise: what a 2% activation keeps and leaks, and the time of a plane."""
    rows = {}
    for name, bands, rate in (("ball32", 3, 2), ("small16", 4, 1), ("ge8", 2, 2)):
        truth, _, references = acquired(slices(name, bands), rate, bands, True)
        image, rng = magnitude(truth), np.random.default_rng(1)
        y, x = np.indices(image.shape[1:]) - np.reshape(image.shape[1:], (2, 1, 1)) // 2
        spot = np.zeros(image.shape, bool)
        spot[0] = np.hypot(y + 8, x - 4) <= 2
        states = truth, fft(ifft(truth) * (1 + 0.02 * spot[:, None]))
        rest, active = (summed(state, rate, bands) for state in states)
        noise = rng.normal(size=(frames, *rest.shape, 2)).view(complex)[..., 0] * (rest != 0)
        scans = rest + noise * (NOISE * np.quantile(image, 0.99) / 2**0.5)
        scans = np.concatenate([scans, scans[:2] + (active - rest)]).astype(np.complex64)
        options = {"multiband": bands, "reference": references, "axes": "time,coil,ky,kx"}
        for method in ("grappa", "auto"):
            start = time.process_time()
            made = unfoldr.reconstruct(scans, method=method, **options)
            seconds = (time.process_time() - start) / len(scans) / bands
            change = (made[frames:] - made[:2]).mean(0) / (0.02 * image[spot].mean())
            leak = max(abs(change[1:, np.roll(spot[0], by, 0)].mean(1)).max() for by in y[:, 0])
            tissue = made[:frames, image > 0.2 * image.max()]
            false = (ttest_ind(tissue[::2], tissue[1::2]).pvalue < 0.05).mean()
            kept = change[spot].mean()
            rows[f"{name}, {bands} bands, {rate}×, {method}"] = [kept, leak, false, seconds]
    print_with_mean(["", "Kept", "Leaked", "p < 0.05", "Seconds a plane"], rows, ".3f")


def main(words: list[str]) -> None:
    rows = {}
    for name, bands, rate, apart in CASES:
        label = f"{name}, {bands} bands, {rate}×" + ", apart" * apart
        if not words or any(word in label for word in words):
            truth, scan, references = acquired(slices(name, bands), rate, bands, apart)
            rows[label] = [peer(truth, scan, references, rate, bands)]
            rows[label] += [psnr(ours(scan, references, method), truth) for method in METHODS]
    print_with_mean(["PSNR in dB", "pygrappa", *METHODS], rows)


if __name__ == "__main__":
    series() if sys.argv[1:] == ["series"] else main(sys.argv[1:])
