"""The images of ``unfoldr geometry``."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.geometry.frames import Layer, frames
from unfoldr.io.kinds import SOFTWARE

RECORD = {**SOFTWARE, "kind": "report"}
"""What each file of the report says of itself."""

_DECADES = 3
_ZOOM = 20


def draw_basis(
    path: Path,
    images: Mapping[str, Tensor],
    pairs: Sequence[tuple[Tensor, Tensor]],
    pixel: tuple[int, int],
) -> None:
    """The input, the output, the map's row and column; below, each ``b_i`` and ``b̃_i`` close up."""
    figure = Figure(figsize=(13, 6.4), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False, height_ratios=(3, 2)).flat
    for number, (axes, (title, image)) in enumerate(
        zip(top.subplots(1, len(images)), images.items(), strict=True)
    ):
        if number < 2:
            _show(axes, title, image, cmap="gray")
            axes.plot(*pixel[::-1], "o", color="red", fillstyle="none")
        else:
            _show_logarithm(axes, f"{title} (log)", image)
    sides = [
        (f"{name} {n}", side)
        for n, pair in enumerate(pairs, 1)
        for name, side in zip(("Analysis b", "Synthesis b̃"), pair, strict=True)
    ]
    for axes, (title, side) in zip(bottom.subplots(1, len(sides)), sides, strict=True):
        _show(axes, title, side, cmap="magma")
        y, x = pixel
        axes.set(xlim=(x - _ZOOM, x + _ZOOM), ylim=(y + _ZOOM, y - _ZOOM))
    _save(figure, path)


def draw_features(
    path: Path, distances: Sequence[float], features: Sequence[float], chosen: Tensor
) -> None:
    """Features against their distances, and the share of the synthesis frame in use."""
    figure = Figure(figsize=(10, 4.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(distances, features, "o")
    left.set(title="Features are distances", ylabel="Feature")
    left.set_xlabel("Signed distance to the hyperplane × length of its normal")
    _show(right, "Share of the last synthesis frame that is chosen", chosen, vmin=0, vmax=1)
    figure.colorbar(right.images[0])
    _save(figure, path)


def draw_frames(path: Path, networks: Mapping[str, Sequence[Layer]], z: Tensor) -> None:
    """For each network: ``B̃ Bᵀ`` without ReLUs and with them, and the ``B̃`` chosen for `z`."""
    figure = Figure(figsize=(12, 5.4), layout="constrained")
    rows = figure.subplots(len(networks), 3, width_ratios=(1, 1, 3))
    for row, (name, layers) in zip(rows, networks.items(), strict=True):
        (analysis, synthesis), (chosen_analysis, chosen) = frames(layers), frames(layers, z)
        matrices = {
            f"B̃ Bᵀ, {name}": synthesis @ analysis.T,
            "With ReLUs: B̃(z) B(z)ᵀ": chosen @ chosen_analysis.T,
            "The columns of B̃(z) in use": chosen * chosen_analysis.any(0),
        }
        for axes, (title, matrix) in zip(row, matrices.items(), strict=True):
            peak = float(matrix.abs().max())
            _show(axes, title, matrix, cmap="RdBu_r", vmin=-peak, vmax=peak, aspect="auto")
    _save(figure, path)


def draw_regions(path: Path, maps: Mapping[str, NDArray[np.int64]]) -> None:
    """Each map with a colour per region and dark boundaries."""
    figure = Figure(figsize=(3 * len(maps), 3.5), layout="constrained")
    for axes, (title, labels) in zip(figure.subplots(1, len(maps)), maps.items(), strict=True):
        count = int(labels.max()) + 1
        colours = np.random.default_rng(0).uniform(0.5, 1, (count, 3))[labels]
        for axis in (0, 1):
            colours[np.diff(labels, axis=axis, prepend=labels.take([0], axis)) != 0] = 0.15
        _show(axes, f"{title}\n{count} regions", colours)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    figure.savefig(path, metadata={key.capitalize(): value for key, value in RECORD.items()})


def _show(axes: Axes, title: str, image: Tensor | NDArray[np.float64], **style: Any) -> None:
    axes.imshow(np.asarray(image), **style)
    axes.set(title=title, xticks=[], yticks=[])


def _show_logarithm(axes: Axes, title: str, image: Tensor) -> None:
    peak = float(image.max()) or 1.0
    least = peak * 10**-_DECADES
    _show(axes, title, image.clamp_min(least), cmap="magma", norm=LogNorm(least, peak))
