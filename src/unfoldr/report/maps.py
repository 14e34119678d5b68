"""The page of a fit: each map beside its standard error, with colour bars in their units."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from numpy.typing import NDArray

from unfoldr.relaxometry.mapping import ERROR, UNITS
from unfoldr.report.page import rgb_uri, write_page

_TITLES = {
    "T1map": ("T1", "inferno"),
    "T2map": ("T2", "viridis"),
    "T2starmap": ("T2*", "viridis"),
    "R2starmap": ("R2*", "magma"),
    "fieldmap": ("Field", "coolwarm"),
    "PDFFmap": ("Fat fraction", "viridis"),
    "S0map": ("S0", "gray"),
    "water": ("Water", "gray"),
    "fat": ("Fat", "gray"),
}
_UNFITTED = (0.16, 0.24, 0.24)  # A slate that none of the colour maps has.


class Panel(NamedTuple):
    caption: str
    image: str
    bar: str
    ticks: list[str]


def write_maps_page(
    path: Path, model: str, maps: Mapping[str, NDArray[Any]], facts: Sequence[str]
) -> None:
    """`maps` are ``(slice, y, x)``: those slices that are to be shown, side by side."""
    names, rows = [name for name in maps if name in UNITS], []
    for name in names:
        values, errors = (_fitted(maps[each]) for each in (name, name + ERROR))
        numbers = [*np.quantile(values, (0.5, 0.25, 0.75)), np.median(errors)]
        rows.append([name, UNITS[name], *(f"{number:.4g}" for number in numbers)])
    write_page(
        path,
        "maps.html",
        model=model,
        facts=facts,
        header=["Map", "Unit", "Median", "Lower quartile", "Upper quartile", "Median error"],
        rows=rows,
        pairs=[
            [_panel(name, maps[name + end], bool(end)) for end in ("", ERROR)] for name in names
        ],
    )


def _panel(name: str, slices: NDArray[Any], error: bool) -> Panel:
    title, colours = _TITLES[name]
    # A few pixels at the edge of the signal have huge values, and greater errors.
    sizes = abs(_fitted(slices))
    most, nearly_all = np.quantile(sizes, (0.9, 0.99))
    top = _round_up(most if error else min(nearly_all, 2 * most))
    top = 100 if name == "PDFFmap" and not error else top
    bottom = -top * (name == "fieldmap" and not error)
    shades = colormaps["cividis" if error else colours]
    rows = np.array_split(slices, -(-len(slices) // 3))
    mosaic = np.vstack([np.hstack([*row]) for row in rows])
    shown = shades(np.nan_to_num((mosaic - bottom) / (top - bottom)).clip(0, 1))[..., :3]
    unit = "arbitrary units" if UNITS[name] == "arbitrary" else UNITS[name]
    return Panel(
        f"{title}{', standard error' * error} ({unit})",
        rgb_uri(np.where(np.isnan(mosaic)[..., None], _UNFITTED, shown)),
        rgb_uri(shades(np.arange(256))[None, :, :3]),
        [f"{tick:.4g}" for tick in np.linspace(bottom, top, 5) + 0.0],
    )


def _fitted(values: NDArray[Any]) -> NDArray[Any]:
    finite = values[np.isfinite(values)]
    return finite if len(finite) else np.zeros(1)


def _round_up(value: float) -> float:
    """To a number whose quarters are short."""
    power = 10 ** np.floor(np.log10(float(value) or 1))
    return float(
        power * next(n for n in (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10, 12) if n * power >= value)
    )
