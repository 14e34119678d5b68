"""``--sharpen`` and ``--denoise`` on real scans and images that no weights were trained on.

python -m benchmarks.finishing sharpen|denoise|stacks|activation [--model PATH] [--pictures PNG]

`--model` is a run of auto for sharpen, and of denoiser for the others.

sharpen: k-space is halved both ways, and the gain is in PSNR over zero padding. "Error map" is the
RMS of the uncertainty over that of the error.
denoise: noise of 6% of bright tissue is added to each coil. The gain is inside the object, over
non-local means on the combined magnitude, which is tuned against the truth.
stacks: the same for echoes, frames and planes. The low-field sphere keeps its own noise, and is
scored against the mean of four other repeats, in 12 planes across its readout.
activation: a disc 5 pixels wide is brighter in every other block of 6 frames, by the noise's level.
`--denoise` takes such frames alone.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage, stats
from skimage.restoration import denoise_nl_means
from torch import Tensor

from benchmarks.cases import Case
from benchmarks.common import DATA, print_with_mean
from benchmarks.subjects import ARRAYS, birdcage, bright, images_of, smooth_phase, white_noise
from unfoldr import KSpace, Reconstruction, load_model
from unfoldr.core.fastpath import inference_copy
from unfoldr.core.filters import blur
from unfoldr.core.fourier import fft, ifft, resampled, resize
from unfoldr.core.metrics import psnr
from unfoldr.mri.auto.denoising import NoiseRemoval
from unfoldr.mri.auto.sharpening import Sharpening
from unfoldr.mri.combination import combination_maps, phase_reference

_NOISE = 0.06
_shown: list[list[Tensor]] = []


def _at_most(images: Tensor, side: int) -> Tensor:
    """On a matrix no longer than `side`, with bright tissue at 1."""
    shrink = min(1.0, side / max(images.shape[-2:]))
    images = resampled(images, [2 * round(size * shrink / 2) for size in images.shape[-2:]])
    return images / bright(images.norm(dim=-3))


def _planes(side: int) -> Iterator[tuple[str, Tensor]]:
    """Coil images."""
    for name in ARRAYS:
        yield name, _at_most(ifft(Case(name, "").full.samples), side)
    for name, at in (("knee", 0), ("chambers", 0), ("neck", 0), ("liver", 1), ("thorax", 2)):
        yield f"{name}, 1 coil", _at_most(images_of(name)[at, None], side)
    for name, at in (("liver", 4), ("prostate-tra", 5)):
        image = images_of(name)[at]
        yield f"{name}, birdcage", _at_most(image * birdcage(8, image.shape), side)


def sharpen(network: torch.nn.Module) -> None:
    rows = {}
    for name, images in _planes(176):
        truth, half = images.norm(dim=0), fft(resampled(images, [n // 2 for n in images.shape[1:]]))
        padded = resampled(ifft(half), truth.shape).norm(dim=0)
        sharp = (result := Sharpening(network)(KSpace.of(half))).magnitude()
        rows[name] = [
            psnr(truth, sharp) - psnr(truth, padded),
            float(sharp.mean() / ifft(half).norm(dim=0).mean()),
            float(result.uncertainty.norm() / (sharp - truth).norm()),
        ]
        _shown.append([truth, padded, sharp])
    print_with_mean(["Scan", "Gain, dB", "Brightness", "Error map"], rows)


def _denoised(network: torch.nn.Module, noisy: Tensor, joint: str | None) -> Tensor:
    """Magnitudes from coil images ``(plane, coil, y, x)``."""
    own, joint = (None, "neighbours") if joint == "frames" else (joint, joint)
    pairs = [(replace(KSpace.of(each), joint=own), Reconstruction(each)) for each in fft(noisy)]
    return torch.stack([each.magnitude() for each in NoiseRemoval(network)(pairs, joint)])


def _gains(truth: Tensor, noisy: Tensor, noise: float, *results: Tensor) -> list[float]:
    """Those of `results` over non-local means, plane by plane or in 3-D, whichever is best."""
    inside = np.stack([ndimage.binary_fill_holes(each > 0.15) for each in blur(truth, 1.5)])
    reference, sigma = phase_reference(noisy), noise / 2**0.5
    maps = torch.stack([combination_maps(each, reference) for each in fft(noisy)])
    plain = (maps.conj() * noisy).sum(1).abs().numpy()
    tried = []
    for side, h in product((3, 5), (0.6, 0.8, 1.0, 1.3)):
        tried.append([denoise_nl_means(each, side, 6, h * sigma, sigma=sigma) for each in plain])
        if len(plain) > 1 and side == 3:
            tried.append(denoise_nl_means(plain, side, 3, h * sigma, sigma=sigma))

    def error(picture: object) -> float:
        return float(np.mean((np.asarray(picture) - truth.numpy())[inside] ** 2))

    best, middle = min(tried, key=error), len(truth) // 2
    _shown.append([torch.as_tensor(each[middle]) for each in (truth, best, results[-1])])
    return [10 * np.log10(error(best) / error(each)) for each in results]


def denoise(network: torch.nn.Module) -> None:
    rows, rng = {}, np.random.default_rng(0)
    for name, images in _planes(160):
        noisy = images[None] + _NOISE * white_noise(images.shape, rng)
        truth = images[None].norm(dim=1)
        rows[name] = _gains(truth, noisy, _NOISE, _denoised(network, noisy, None))
    print_with_mean(["Scan", "Gain, dB"], rows)


def stacks(network: torch.nn.Module) -> None:
    rows, rng = {}, np.random.default_rng(0)

    def score(name: str, truth: Tensor, noisy: Tensor, noise: float, joint: str) -> None:
        results = (_denoised(network, noisy, each) for each in (None, joint))
        rows[name] = _gains(truth, noisy, noise, *results)

    for name, part, joint in (
        ("liver", slice(6), "contrasts"),
        ("thorax", slice(6), "contrasts"),
        ("cine03", slice(8), "frames"),
        ("flair19", slice(22, 28), "neighbours"),
    ):
        planes = images_of(name)[part, None]
        planes = planes if planes.is_complex() else planes * smooth_phase(planes.shape[2:], rng)
        images = _at_most(planes * birdcage(4, planes.shape[2:]), 112)
        score(
            name,
            images.norm(dim=1),
            images + _NOISE * white_noise(images.shape, rng),
            _NOISE,
            joint,
        )
    noisy, others = (
        ifft(torch.from_numpy(np.load(DATA / "low-field" / f"sphere_3d{name}.npy")), (1, 2, 3))
        for name in ("", "_neighbours")
    )
    noisy, others = (v[..., 24:36].movedim(3, 0) / bright(others) for v in (noisy, others))
    noise = float((noisy - others).std()) * 0.8**0.5
    score("low field", others[:, 0].abs(), noisy, noise, "neighbours")
    print_with_mean(["Scan", "Planes alone, dB", "Together"], rows)


def activation(network: torch.nn.Module) -> None:
    images = _at_most(ifft(Case("head8", "").full.samples), 64)
    y, x = np.indices((64, 64))
    disc, brain = np.hypot(y - 25, x - 39) <= 2.5, np.hypot(y - 32, x - 32) < 16
    active, rows = np.arange(24) // 6 % 2 == 1, {}
    for size, joint in product((0.02, 0.05), (None, "frames")):
        level = size * float(images.norm(dim=0)[disc].mean())
        off = images + level * white_noise((24, *images.shape), np.random.default_rng(0))
        on = off + size * images * torch.from_numpy(disc & active[:, None, None, None])
        plain = off.norm(dim=1)
        on, off = (
            torch.cat([_denoised(network, part, joint) for part in each.split(12)])
            for each in (on, off)
        )
        change = (on - off)[:, disc].mean(1) / level
        rows[f"{size:.0%}, {'together' if joint else 'alone'}"] = [
            float(change[active].mean() - change[~active].mean()),
            float(plain.std(0)[brain].mean() / off.std(0)[brain].mean()),
            float((stats.ttest_ind(off[active], off[~active]).pvalue[brain] < 0.05).mean()),
        ]
    print_with_mean(["Change", "Share kept", "Temporal SNR, times", "False at p < 0.05"], rows)


def _save(path: Path) -> None:
    """A column for the middle of each case: the truth, the rival and ours."""
    columns = [torch.cat([resize(each, (112, 112)) for each in case]) for case in _shown]
    Image.fromarray((255 * torch.cat(columns, 1).clamp(0, 1)).byte().numpy()).save(path)


def main() -> None:
    parts = {each.__name__: each for each in (sharpen, denoise, stacks, activation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--model")
    parser.add_argument("--pictures", type=Path)
    options = parser.parse_args()
    for part in options.parts:
        model = load_model(options.model or ("auto" if part == "sharpen" else "denoiser"))
        parts[part](inference_copy(model.network))
    if options.pictures:
        _save(options.pictures)


if __name__ == "__main__":
    main()
