"""Noise maps against true repeats, SENSE's g-factor against its formula, and what they cost.

python -m benchmarks.noise_maps [WORD...] [--repeats 40]

A repeat is the same k-space with fresh, correlated noise, and no noise scan is given. The error is
the median over the object. N repeats have a median error of 0.48 / √N themselves, which is part of
it. The head is head8's central 64×64, with its own noise as signal; the rest is simulated.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.common import DATA
from unfoldr import reconstruct
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.noncartesian.designs import spiral, spokes
from unfoldr.mri.noncartesian.nufft import Nufft
from unfoldr.mri.simulation.coils import coil_maps
from unfoldr.mri.simulation.phantom import head_phantom
from unfoldr.mri.simulation.simulator import Simulator
from unfoldr.report.tables import text_table

Samples = NDArray[Any]
Case = tuple[Samples, Any, dict[str, Any]]
"""K-space whose last three axes begin with the coils, its mask, and the options."""

SIDE, NOISE = 64, 0.03


def head() -> Samples:
    samples = resize(np.load(DATA / "scans" / "head8.npy"), (SIDE, SIDE))
    return samples / np.quantile(np.linalg.norm(ifft(samples), axis=0), 0.99)


def lines(rate: int, acs: int = 16, kind: str = "line", frame: int = 0) -> Samples:
    return make_mask(kind, (SIDE, SIDE), rate, acs, frame=frame).numpy()


def sampled(mask: Any = True, **options: Any) -> Case:
    return head(), mask, options


def along(points: Samples, **options: Any) -> Case:
    samples = Nufft(torch.from_numpy(points.reshape(-1, 2)), (SIDE, SIDE))(ifft(head()))
    return samples.reshape(-1, *points.shape[:2]), True, {"trajectory": points, **options}


def heart(still: bool = False, **options: Any) -> Case:
    frames = np.load(DATA / "cine" / "series07.npz")["frames"][: 1 if still else 24 : 3]
    pictures = torch.tensor(frames / np.quantile(frames, 0.99)).float()
    parts = Simulator(6, (SIDE, SIDE), 0).parts(pictures, np.random.default_rng(2))
    series = np.stack([signal for signal, _ in parts]).repeat(8 if still else 1, 0)
    masks = np.stack([lines(4, 4, "interleaved", at) for at in range(8)])[:, None]
    return series, masks, {"axes": "time,coil,ky,kx", **options}


def echoes() -> Case:
    return np.multiply.outer([1, 0.5j, -0.25], head()), lines(2), {"axes": "echo,coil,ky,kx"}


def volume(echo: float = 1.0) -> Case:
    """With ``(kz, coil, ky, kx)``, of which ky is skipped, and this share of the `echo`."""
    small = resize(head(), (32, 24))
    images = np.multiply.outer(np.hanning(26)[1:-1] ** 0.3, small / np.sqrt(64 * 64 / 32 / 24))
    mask = make_mask("line", (32, 24), 2, 12).numpy() & (np.arange(24) >= 24 * (1 - echo))
    return fft(images, [0]), mask, {"axes": "kz,coil,ky,kx"}


def smoothed(kspace: Any) -> Any:
    """A user's own method."""
    window = torch.hann_window(SIDE)
    return ifft(kspace.samples * torch.outer(window, window)).norm(dim=0)


CASES: dict[str, Callable[[], Case]] = {
    "full": sampled,
    "full, sense combination": partial(sampled, combine="sense"),
    "full, denoise": partial(sampled, denoise=True),
    "full, normalise": partial(sampled, normalise=True),
    "full, unring": partial(sampled, unring=True),
    "partial Fourier": partial(sampled, np.arange(SIDE)[:, None] >= 20),
    **{
        f"{name} 3×": partial(sampled, lines(3), method=name)
        for name in ("zero-filled", "grappa", "sense", "l1-wavelet", "auto", "residual-raki")
    },
    "auto 4× Poisson": partial(sampled, lines(4, kind="poisson")),
    "auto 3×, complex": partial(sampled, lines(3), complex=True),
    "auto 3×, denoise, interpolate": partial(sampled, lines(3), denoise=True, interpolate=2),
    "callable": partial(sampled, method=smoothed),
    "radial": partial(along, spokes("golden", 34, 2 * SIDE, SIDE), matrix=SIDE),
    "spiral, sense": partial(along, spiral(12, SIDE, 1.5), matrix=SIDE, method="sense"),
    "echoes 2×": echoes,
    "cine 4×": heart,
    "still series 4×": partial(heart, True),
    "view-sharing 4×": partial(heart, method="view-sharing"),
    "3-D 2×, grappa": lambda: (*volume()[:2], volume()[2] | {"method": "grappa"}),
    "3-D 2×, asymmetric echo": partial(volume, 0.75),
}


def against_repeats(case: Case, repeats: int) -> list[str]:
    samples, mask, options = case
    rng, coils = np.random.default_rng(0), samples.shape[-3]
    mixing = np.eye(coils) + rng.normal(size=(coils, coils, 2)) @ [0.3, 0.3j] / coils**0.5
    mixing *= NOISE * (coils / 2) ** 0.5 / np.linalg.norm(mixing)

    def repeat(**more: Any) -> Any:
        noise = np.einsum(
            "dc,...cyx->...dyx", mixing, rng.normal(size=(*samples.shape, 2)) @ [1, 1j]
        )
        return reconstruct(((samples + noise) * mask).astype(np.complex64), **options, **more)

    found, start = repeat(noise_map=True)[1], time.process_time()
    images = np.stack([repeat() for _ in range(repeats)])
    middle, size = time.process_time(), abs(images.mean(0))
    repeat(noise_map=True, g_factor=True)
    cost = (time.process_time() - middle) / (middle - start) * repeats
    ratios = found / images.std(0, ddof=1).clip(1e-9)
    inside = ratios[size > 0.2 * np.quantile(size, 0.99)]
    figures = np.median(abs(inside - 1)), np.median(inside), np.median(abs(ratios - 1)), cost
    return [f"{each:.2f}" for each in figures]


def against_formula(rate: int, noise: float, **options: Any) -> list[str]:
    """Pruessmann's g for every `rate`-th line, with true maps of 12 coils and a noise scan."""
    rng, side = np.random.default_rng(4), 96
    maps, picture = coil_maps(12, (side, side), (0.8, 0.7), rng), head_phantom(side, rng)
    maps, picture = (maps / maps.norm(dim=0)).numpy(), picture.numpy()
    samples = fft(maps * picture) + rng.normal(size=(*maps.shape, 2)) @ [1, 1j] * noise / 2**0.5
    samples = (samples * (np.arange(side) % rate == 0)[:, None]).astype(np.complex64)
    folded = maps.reshape(12, rate, -1, side).transpose(2, 3, 0, 1)
    inverse = np.linalg.inv(folded.conj().mT @ folded).diagonal(0, -2, -1).real
    formula = np.sqrt(inverse).transpose(2, 0, 1).reshape(side, side)
    options["noise"] = rng.normal(size=(12, 4000, 2)) @ [1, 1j] * noise / 2**0.5
    found = reconstruct(samples, method="sense", maps=maps, g_factor=True, **options)[1]
    ratios = (found / formula)[picture > 0.1]
    figures = np.median(formula[picture > 0.1]), np.median(abs(ratios - 1)), np.median(ratios)
    return [f"{each:.2f}" for each in figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""], help="Only cases with one of these.")
    parser.add_argument("--repeats", type=int, default=40)
    given = parser.parse_args()
    names = [name for name in CASES if any(word in name for word in given.words)]
    rows = [[name, *against_repeats(CASES[name](), given.repeats)] for name in names]
    print(text_table(["Case", "Error", "Ratio", "Error, whole view", "Reconstructions"], rows))
    settings = {"λ = 0": {"regularisation": 0.0}, "default λ": {}}
    rows = [
        [f"{rate}×, {name}", *against_formula(rate, 0.005, **options)]
        for rate in (2, 3, 4)
        for name, options in settings.items()
    ]
    print(text_table(["SENSE", "Formula's g", "Error", "Ratio"], rows))


if __name__ == "__main__":
    main()
