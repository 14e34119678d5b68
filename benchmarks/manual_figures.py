"""Draw the manual's images of artefacts, each beside its remedy, from simulated scans.

python -m benchmarks.manual_figures docs/images
"""

import sys
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from matplotlib.figure import Figure
from numpy.typing import NDArray

from unfoldr import MaskSpec, Nufft, Shots, choose, reconstruct
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.io.images.window import white_level
from unfoldr.mri.noncartesian.designs import spokes
from unfoldr.mri.simulation import Simulator
from unfoldr.mri.simulation.phantom import head_phantom

_SIDE = 128

Array = NDArray[Any]


def head(noise: float = 0.01) -> Array:
    """The tutorial's scan."""
    rng = np.random.default_rng(0)
    return Simulator(8, (_SIDE, _SIDE), noise)(head_phantom(2 * _SIDE, rng), rng).numpy()


def sampled(kspace: Array, rate: int) -> Array:
    return kspace * np.asarray(MaskSpec("line", rate, acs=16).make(kspace.shape[1:]))


def figures() -> Iterator[tuple[str, dict[str, Array]]]:
    """Each file's name, with its images by their titles."""
    full = head()
    fast = sampled(full, 4)
    image, error = reconstruct(fast, uncertainty=True)
    aliased = reconstruct(fast, method="zero-filled")
    yield "tutorial", {"Fully sampled": reconstruct(full), "auto": image, "Uncertainty": error}
    yield "aliasing", {"zero-filled": aliased, "auto": image}

    noisy = sampled(head(0.04), 3)
    made = {name: reconstruct(noisy, method=name) for name in ("grappa", "auto")}
    yield "noise", made | {"--denoise": reconstruct(noisy, denoise=True)}

    faster = {f"auto at {rate}×": reconstruct(sampled(full, rate)) for rate in (3, 8)}
    yield "smoothing", faster

    spiked = full.copy()
    spiked[:, 75, 84] += abs(full).max((1, 2))
    yield "spike", {"--no-repair": reconstruct(spiked, repair=False), "Mended": reconstruct(spiked)}

    y, x = np.mgrid[-1:1:512j, -1:1:512j]
    shapes = (np.hypot(y, x) < 0.8) - 0.6 * (np.maximum(abs(y), abs(x)) < 0.31)
    coarse = resize(fft(shapes[None] + 0j), (48, 48))
    yield "ringing", {"48×48": reconstruct(coarse), "--unring": reconstruct(coarse, unring=True)}

    shaded = fft(ifft(full) * np.exp(np.linspace(-0.9, 0.9, _SIDE))[:, None])
    even = reconstruct(shaded, normalise=True)
    yield "shading", {"As measured": reconstruct(shaded), "--normalise": even}

    signs = (-1) ** np.arange(_SIDE)
    chopped = full * np.outer(signs, signs)
    centred = reconstruct(chopped, recentre=True)
    yield "corners", {"As stored": reconstruct(chopped), "--recentre": centred}

    moved = full.copy()
    moved[:, ::5] *= np.exp(2j * np.pi * 3 * np.fft.fftshift(np.fft.fftfreq(_SIDE)))[::5, None]
    yield "motion", {"Still": reconstruct(full), "Moved in every 5th line": reconstruct(moved)}

    points = spokes("golden", 34, 2 * _SIDE, _SIDE)
    samples = Nufft(points.reshape(-1, 2), (_SIDE, _SIDE))(ifft(full))
    shots = Shots.along(samples.reshape(len(full), *points.shape[:2]), points, matrix=_SIDE)
    names = "zero-filled", "auto"
    yield "streaks", {name: choose(name)(shots).magnitude().numpy() for name in names}


def draw(images: dict[str, Array], path: Path) -> None:
    figure = Figure(figsize=(2 * len(images), 2.2), layout="constrained")
    for axes, (title, image) in zip(figure.subplots(1, len(images)), images.items(), strict=True):
        axes.imshow(image, "gray", vmin=0, vmax=1.1 * white_level(image))
        axes.set_title(title, size="medium")
        axes.set_axis_off()
    figure.savefig(buffer := BytesIO(), dpi=100)
    PIL.Image.open(buffer).convert("L").quantize(64).save(path, optimize=True)  # To keep it small.


def main() -> None:
    for name, images in figures():
        draw(images, Path(sys.argv[1], f"{name}.png"))


if __name__ == "__main__":
    main()
