"""Figures of a comparison, at the sizes of a journal's columns and legible in grey."""

import math
from bisect import insort
from collections.abc import Mapping, Sequence
from itertools import cycle

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import PercentFormatter

from unfoldr.report.comparison import Standing
from unfoldr.report.exhibits import ERROR_COLOURS, ERROR_GAIN, Exhibit

_ONE_COLUMN, _TWO_COLUMNS = 3.4, 7.0  # Inches.
_POINTS = 8
# Okabe and Ito's colours, which the colour-blind can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^Dv<>P"
_DASHES = ("-", "--", ":", "-.")


def rate_figure(standings: Sequence[Standing]) -> Figure | None:
    """Mean PSNR against the net acceleration, with the spread over scans. None without a sweep.

    A curve joins the rates of one method and one kind of mask.
    """
    points = [each for each in standings if math.isfinite(each.mean.get("psnr", math.nan))]
    if len({each.mask for each in points}) < 2:
        return None
    curves: dict[tuple[str, str], list[Standing]] = {}
    for each in points:
        kind = word if (word := each.mask.split()[0]) != each.mask else "own masks"
        insort(curves.setdefault((each.method, kind), []), each, key=lambda at: at.acceleration)
    methods, kinds = (dict.fromkeys(names) for names in zip(*curves, strict=True))
    colours, markers = (dict(zip(methods, cycle(looks))) for looks in (_COLOURS, _MARKERS))
    dashes = dict(zip(kinds, cycle(_DASHES)))
    figure = Figure(figsize=(_ONE_COLUMN, 2.6))
    axes = figure.add_axes((0.14, 0.15, 0.84, 0.83))
    lines = [
        axes.errorbar(
            [each.acceleration for each in curve],
            [each.mean["psnr"] for each in curve],
            [each.spread.get("psnr", math.nan) for each in curve] if curve[0].spread else None,
            color=colours[method],
            marker=markers[method],
            linestyle=dashes[kind],
            markersize=4,
            linewidth=1.2,
            elinewidth=0.6,
            capsize=2,
        )
        for (method, kind), curve in curves.items()
    ]
    axes.set_xlabel("Net acceleration", size=_POINTS)
    axes.set_ylabel("PSNR (dB)", size=_POINTS)
    axes.tick_params(labelsize=_POINTS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(linewidth=0.3)
    names = [_literal(f"{method}, {kind}" if len(kinds) > 1 else method) for method, kind in curves]
    axes.legend(
        lines,
        names,
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=3 if max(map(len, names)) < 13 else 2,
        fontsize=_POINTS,
        frameon=False,
        columnspacing=1,
    )
    return figure


def exhibit_figure(exhibit: Exhibit, captions: Mapping[str, str]) -> Figure:
    """A column for each method: its image, an enlargement and the error. Of a series, one frame.

    Every pixel is kept as it is. Colour bars are in per cent of white.
    """
    white, (rows, columns), frame = exhibit.white, exhibit.enlarged, len(exhibit.guide) // 2
    truth = None if exhibit.reference is None else exhibit.reference[frame] / white
    panels = [] if truth is None else [("Reference\n", truth)]
    for name, image in exhibit.pictures.items():
        panels.append((f"{_literal(name)}\n{captions[name]}", image[frame] / white))
    aspect = exhibit.guide.shape[1] / exhibit.guide.shape[2]
    heights = [aspect, 1] if truth is None else [aspect, 1, aspect]
    side = min(1.6, (_TWO_COLUMNS - 0.7) / len(panels))
    figure = Figure(figsize=(side * (len(panels) + 0.08), side * sum(heights)))
    grid = figure.add_gridspec(
        len(heights),
        len(panels) + 1,
        height_ratios=heights,
        width_ratios=[1] * len(panels) + [0.08],
        left=0,
        right=1,
        bottom=0,
        top=1,
        wspace=0.03,
        hspace=0.03,
    )
    scales = {}
    for column, (title, image) in enumerate(panels):
        views = [(image, "gray", 1.0), (image[rows, columns], "gray", 1.0)]
        if truth is not None and image is not truth:
            views.append(((image - truth).abs(), ERROR_COLOURS, 1 / ERROR_GAIN))
        for row, (values, colours, top) in enumerate(views):
            axes = figure.add_subplot(grid[row, column])
            axes.set_axis_off()
            scales[row] = axes.imshow(values.numpy(), colours, vmin=0, vmax=top)
            scales[row].set_interpolation("none")
            if not row:
                axes.set_title(title, size=min(_POINTS, 7.5 * side), pad=3)
                corner, width = (columns.start - 0.5, rows.start - 0.5), rows.stop - rows.start
                axes.add_patch(Rectangle(corner, width, width, fill=False, color="gold", lw=0.6))
    for row in scales.keys() - {1}:
        bar = figure.colorbar(scales[row], figure.add_subplot(grid[row, -1]))
        bar.formatter = PercentFormatter(1, 0)
        bar.set_ticks([share * scales[row].get_clim()[1] for share in (0, 0.5, 1)])
        bar.set_label("Error" if row else "Magnitude", size=_POINTS)
        bar.ax.tick_params(labelsize=_POINTS - 1)
    return figure


def _literal(name: str) -> str:
    """Matplotlib takes what lies between dollar signs for a formula."""
    return name.encode(errors="replace").decode().replace("$", r"\$")
