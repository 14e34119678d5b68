"""The poses that ``--motion`` found, as a table and as a plot."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.io.kinds import SOFTWARE
from unfoldr.report.tables import write_table


def write_poses(path: Path, poses: NDArray[Any]) -> None:
    """A row for each of the records."""
    names = poses.dtype.names or ()
    write_table(path, [dict(zip(names, row, strict=True)) for row in poses.tolist()])


def draw_poses(path: Path, poses: NDArray[Any]) -> None:
    """The shifts over the rotations, with a curve for each image. Crosses mark what is left out."""
    from matplotlib.figure import Figure  # A reconstruction need not wait for it.

    figure, firsts = Figure((6.4, 5), layout="constrained"), np.flatnonzero(poses["shot"] == 0)
    for axes, kind in zip(figure.subplots(2, sharex=True), ("shift", "rotation"), strict=True):
        names = [name for name in poses.dtype.names or () if name.startswith(kind)]
        for at, name in enumerate(names):
            _, axis, unit = name.split("_")
            for image in np.split(poses, firsts[1:]):
                (curve,) = axes.plot(image["shot"], image[name], ".-", color=f"C{at}", linewidth=1)
            curve.set_label(axis)
            axes.plot(*(poses[~poses["kept"]][each] for each in ("shot", name)), "kx")
        axes.set_ylabel(f"{kind.capitalize()} ({unit})")
        axes.legend()
    axes.set_xlabel("Shot")
    axes.locator_params("x", integer=True)
    figure.savefig(path, format="png", metadata={"Software": SOFTWARE["software"], "Kind": "plot"})
