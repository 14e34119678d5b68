"""Protocols drawn at random over real scans and images, none of which were trained on.

python -m benchmarks.protocols [--count 300] [--first 0] [--only KIND] [--model [NAME=]PATH]...

Each protocol is seeded by its number, so any range is a fair sample. A third are real multi-coil
k-space on another matrix. The others are real images under SigPy's birdcage or under the
sensitivities of a real scan; the training's simulator gives no coils and no phase. The gain is in
PSNR over the better of `grappa` and `l1-wavelet`. "7×7" is the largest error of the mean over that
many pixels, as a share of bright tissue.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from benchmarks import subjects
from benchmarks.cases import Case
from benchmarks.reference_scans import other_contrast
from benchmarks.scoring import Exam, compare, parser_for
from benchmarks.subjects import bright, white_noise
from unfoldr import KSpace
from unfoldr.core.filters import blur
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.mri.data.masks import make_mask
from unfoldr.mri.simulation.variation import folded_over

T = TypeVar("T")


class Draw:
    """The choices of one protocol. It keeps their words, and the kinds that they put it among."""

    def __init__(self, number: int) -> None:
        self.rng, self.words, self.kinds = np.random.default_rng([27, number]), [f"#{number}"], []

    def one_of(self, choices: Sequence[T]) -> T:
        return choices[self.rng.integers(len(choices))]

    def has(self, trait: str, chance: float) -> bool:
        if found := self.rng.random() < chance:
            self.note(trait, f"with {trait}")
        return found

    def note(self, words: str, kind: str) -> None:
        self.words.append(words)
        self.kinds.append(kind)


def _coil_images(draw: Draw) -> Tensor:
    rng, kind = draw.rng, draw.one_of(["real k-space"] * 4 + ["complex"] * 5 + ["magnitude"] * 3)
    if kind == "real k-space":
        draw.note(name := draw.one_of(subjects.ARRAYS), f"source: {kind}")
        images, array = ifft(Case(name, "").full.samples), "own"
    else:
        name = draw.one_of(list(subjects.COMPLEX if kind == "complex" else subjects.MAGNITUDES))
        stack = subjects.images_of(name)
        at = draw.one_of(range(len(stack) // 5, len(stack) - len(stack) // 5))
        draw.note(f"{name}[{at}]", f"source: {kind} image")
        image, shape = stack[at], tuple(stack.shape[1:])
        image = image if image.is_complex() else image * subjects.smooth_phase(shape, rng)
        if (array := draw.one_of(["birdcage"] * 4 + list(subjects.ARRAYS))) == "birdcage":
            coils = draw.one_of([4, 6, 8, 8, 12, 16, 32])
            images = image * subjects.birdcage(coils, shape, rng.uniform(1.45, 2))
        else:
            images = image * subjects.borrowed(array, shape)
    if array != "birdcage" and rng.random() < 0.25:
        images = images.unflatten(0, (-1, 2)).sum(1)
    kind = array if array in ("own", "birdcage") else "borrowed"
    draw.note(f"{len(images)} coils ({array})", f"coils: {kind}")
    draw.kinds.append("coils: " + ("4 to 6" if len(images) < 8 else "8 or more"))
    return images.mT if rng.random() < 0.5 else images


def _signal(draw: Draw) -> Tensor:
    """K-space on the protocol's matrix, in which bright tissue is 1."""
    rng, images = draw.rng, _coil_images(draw)
    side = 256 if rng.random() < 0.04 else rng.uniform(48, 192)
    shrink = min(1.0, side / max(images.shape[1:]))
    if draw.has("rough phase", 0.2):
        field = blur(white_noise(images.shape[1:], rng).real, rng.uniform(1, 3) / shrink)
        images = images * torch.exp(1j * rng.uniform(0.3, 1.2) * field / field.std())
    samples = fft(images)
    if draw.has("fold-over", 0.2):
        samples = folded_over(samples, round(images.shape[1] * rng.uniform(0.65, 0.9)))
    shape = [min(size, max(48, round(size * shrink))) for size in samples.shape[1:]]
    size = "under 96" if max(shape) < 96 else "96 to 143" if max(shape) < 144 else "144 or more"
    draw.note(f"{shape[0]}×{shape[1]}", f"matrix: {size}")
    samples = resize(samples, shape)
    return samples / bright(ifft(samples).norm(dim=0))


def _mask(draw: Draw, coils: int, shape: tuple[int, int], separate: bool) -> Tensor:
    """At a rate that the coils allow, with a centre unless the reference is `separate`."""
    kinds = ["line"] * 4 + ["caipi"] * 2 + ["grid"] + ([] if separate else ["random", "poisson"])
    kind, rate = draw.one_of(kinds), min(draw.one_of([2, 3, 3, 4, 4, 4, 5, 6]), coils * 3 // 4)
    centre = 0 if separate else min(draw.one_of([8, 12, 16, 20, 24, 24]), min(shape) // 3)
    accel: int | str = rate
    if kind == "grid":
        accel = draw.one_of(["2x2", "3x2", "3x3"]) if coils >= 8 else "2x2"
        rate = math.prod(map(int, accel.split("x")))
    elif kind == "random":
        centre = min(centre, max(8, shape[0] // rate // 2))
        accel = rate = min(rate, shape[0] // centre - 2)
    if kind == "caipi":
        y, x = (torch.arange(size) - size // 2 for size in shape)
        mask = (y[:, None] - (rate // 2 if rate < 6 else 2) * x) % rate == 0
        mask |= resize(torch.ones(centre, centre, dtype=torch.bool), shape)
    else:
        mask = make_mask(kind, shape, accel, centre, int(draw.rng.integers(1000)))
    draw.note(f"{kind} {accel}", f"mask: {kind}")
    draw.kinds.append("rate: " + ("2 or 3" if rate < 4 else "4" if rate == 4 else "5 or more"))
    if not separate:
        draw.note(f"centre {centre}", "centre: " + ("under 16" if centre < 16 else "16 or more"))
    elif rate <= 4:
        draw.kinds.append("with a separate reference, up to 4×")
    return mask


def protocol(number: int) -> Exam:
    draw = Draw(number)
    rng, signal = draw.rng, _signal(draw)
    coils, height, width = signal.shape
    noise = math.exp(rng.uniform(math.log(0.001), math.log(0.03)))
    draw.note(f"noise {noise:.1%}", "noise: " + ("under 0.5%" if noise < 0.005 else "0.5 to 3%"))
    if draw.has("an empty plane", 0.04):
        signal = signal * draw.one_of([0, noise])
    full = signal + noise * white_noise(signal.shape, rng)
    separate = draw.has("a separate reference", 0.3)
    mask = _mask(draw, coils, (height, width), separate)
    if draw.has("partial Fourier", 0.15):
        mask[: height * draw.one_of([1, 2, 2, 3]) // 8] = False
    kspace = KSpace.of(full, mask)
    if separate:
        shown = signal
        if signal.any() and draw.has("another contrast", 0.5):
            shown = other_contrast(signal)
        block = resize(shown, (24, draw.one_of([24, width])))
        kspace = replace(kspace, reference=block + noise * white_noise(block.shape, rng))
    return Exam(", ".join(draw.words), kspace, ifft(full).norm(dim=0), 1.0, draw.kinds)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--only", default="", help="Words in the name of a kind, as printed.")
    options = parser.parse_args()
    exams = map(protocol, range(options.first, options.first + options.count))
    compare((each for each in exams if any(options.only in kind for kind in each.kinds)), options)


if __name__ == "__main__":
    main()
