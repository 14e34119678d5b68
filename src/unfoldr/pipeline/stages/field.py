"""Field: each plane gets its off-resonance, from the user's map and the times of its samples."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError, about
from unfoldr.mri.data.header import Row, Timing
from unfoldr.mri.data.plane import Plane
from unfoldr.mri.data.scan import Position, Scan
from unfoldr.mri.off_resonance import FieldMap
from unfoldr.options.scans import Preparation
from unfoldr.pipeline.stages.open import to_numpy


def with_field(scan: Scan, given: Preparation, resources: ExitStack) -> Scan:
    """`scan` under the `given` field map, if there is one and it explains the samples."""
    if (source := given.field_map) is None:
        return scan
    from unfoldr.io.images.field_map import read_field_map  # Others need not wait for SciPy.

    timing = _timing(scan, given)
    with about("--field-map"):
        field = read_field_map(
            Path(source) if isinstance(source, str | Path) else to_numpy(source), scan, resources
        )

    def affected(plane: Plane[Any], position: Position) -> Plane[Any]:
        if not plane.sampling.mask.any():
            return plane
        if plane.sampling.on_grid:
            rows = timing.rows[position.get("echo", 0)] if timing.rows else None
            seconds = _cartesian_times(scan, plane, timing, rows or _array_rows(scan, plane, given))
        else:
            seconds = np.arange(plane.samples.shape[-1]) * timing.dwell / 1e6
        return replace(plane, effects=(*plane.effects, FieldMap(field(position), seconds)))

    scan = scan.changed(affected)
    return scan


def _timing(scan: Scan, given: Preparation) -> Timing:
    """The file's, with what the user says in its place."""
    own, axes = scan.header.timing, scan.plane_axes
    timing = replace(own, dwell=given.dwell or own.dwell, spacing=given.echo_spacing or own.spacing)
    train = scan.header.epi or not (scan.shots or own.rows)
    if given.echo_spacing and not train:
        raise UnfoldrError(
            "--echo-spacing is for the lines of EPI, and this scan is none.", "Leave it out."
        )
    if scan.header.epi and not timing.spacing:
        raise UnfoldrError(
            "The field map needs the time between the lines of EPI, which the scan does not give.",
            "Give it with --echo-spacing, in milliseconds.",
        )
    if not (timing.dwell or timing.spacing):
        raise UnfoldrError(
            "The field map needs the times of the samples, which the scan does not give.",
            f"Give --dwell in microseconds{', or for EPI --echo-spacing' * bool(train)}.",
        )
    if not (timing.dwell and "kx" in axes) and not (timing.spacing and "ky" in axes):
        raise UnfoldrError(
            "This 3-D scan is solved in planes across its readout, along which the field acts.",
            "Leave out --field-map. It takes 2-D scans, 3-D EPI and trajectories.",
        )
    return timing


def _array_rows(scan: Scan, plane: Plane[Any], given: Preparation) -> tuple[Row, ...]:
    """Measured line j is of shot ``j % shots``. With ``--epi``, its lines alternate."""
    lines = np.flatnonzero(plane.sampling.mask.any(1)) - plane.shape[0] // 2
    echoes = np.arange(len(lines)) // (given.shots or 1)
    return tuple(map(Row, lines, echoes, (-1 if scan.header.epi else 1) ** echoes))


def _cartesian_times(
    scan: Scan, plane: Plane[Any], timing: Timing, rows: tuple[Row, ...]
) -> NDArray[Any]:
    """Seconds since the first sample. Lines that were skipped lie between their neighbours."""
    (height, width), (ky, *columns) = plane.shape, np.transpose(rows)
    echoes, ways = (np.interp(np.arange(height) - height // 2, ky, c)[:, None] for c in columns)
    seconds = np.broadcast_to(echoes * timing.spacing / 1e3, plane.shape)
    if scan.plane_axes[1] == "kx":
        step = timing.dwell / 1e6 * (timing.width or width) / width
        seconds = seconds + ways * (np.arange(width) - (width - 1) / 2) * step
    return np.asarray(seconds - seconds[plane.sampling.mask].min())
