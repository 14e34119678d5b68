"""Field: each plane gets its off-resonance, from the user's map and the times of its samples."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.filters import peak_of
from unfoldr.core.fourier import fft
from unfoldr.core.lazy import Lazy
from unfoldr.dynamic.series import CYCLE, time_pooled
from unfoldr.errors import UnfoldrError, about
from unfoldr.mri.data.header import Row, Timing
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.layout import groups, interleaved, middle_series, need_each_other
from unfoldr.mri.data.plane import Plane
from unfoldr.mri.data.scan import Position, Scan
from unfoldr.mri.effect import undone
from unfoldr.mri.field_check import check_field, lacks_signal, missed_offset
from unfoldr.mri.off_resonance import FieldMap
from unfoldr.options.recon import Preparation
from unfoldr.pipeline.method import Method
from unfoldr.pipeline.stages.open import to_numpy

_PROBED = 5


def with_field(scan: Scan, given: Preparation, resources: ExitStack) -> Scan:
    """`scan` under the `given` field map, if there is one and it explains the samples."""
    if (source := given.field_map) is None:
        return scan
    from unfoldr.io.images.field_map import continued, read_field_map  # SciPy loads slowly.

    timing = _timing(scan, given)
    with about("--field-map"):
        field = read_field_map(
            Path(source) if isinstance(source, str | Path) else to_numpy(source), scan, resources
        )

    def field_of(
        plane: Plane[Any], position: Position, masked: bool, offset: float = 0
    ) -> FieldMap:
        hertz = continued(each := field(position), each != 0) if masked else field(position)
        if not plane.sampling.on_grid:
            return FieldMap(hertz + offset, np.arange(plane.samples.shape[-1]) * timing.dwell / 1e6)
        rows = timing.rows[position.get("echo", 0)] if timing.rows else None
        rows = rows or _array_rows(scan, plane, given)
        return FieldMap(hertz, _cartesian_times(scan, plane, timing, rows))

    probe, place = _probe(scan)
    masked, deferred, offset = False, False, 0.0
    if probe.samples.any():
        with about("--field-map"):
            own = field_of(probe, place, False)
            masked = lacks_signal(probe, field_of(probe, place, True), own.hertz == 0)
            offset = missed_offset(probe, field_of(probe, place, masked))
            deferred = not check_field(probe, field_of(probe, place, masked, offset))
    # These are solved in k-space, where a warp of the image changes nothing.
    frames = [] if scan.shots else middle_series(scan)
    deferred |= scan.bands > 1 or need_each_other(frames)
    # A full run needs no prior, which would shrink a faint activation.
    deferred |= len(frames) >= CYCLE and not probe.sampling.has_gaps

    def affected(plane: Plane[Any], position: Position) -> Plane[Any]:
        if not plane.sampling.mask.any():
            return plane
        effect = field_of(plane, position, masked, offset)
        if deferred:
            return replace(plane, deferred=(effect,))
        return replace(plane, effects=(*plane.effects, effect))

    when = " once the gaps are filled" * deferred
    when += f", which focuses the image only with {offset:+.0f} Hz added" * bool(offset)
    notes = (*scan.header.notes, f"Off-resonance is undone by the field map{when}.")
    return replace(scan.changed(affected), header=replace(scan.header, notes=notes))


def undoing_deferred(method: Method, given: Preparation) -> Method:
    """`method`, with a last step for the planes whose field has waited until they are complete."""
    return method if given.field_map is None else method.then(_undone)


def _undone(plane: KSpace, result: Reconstruction) -> Reconstruction:
    if not plane.deferred or not result.kspace.any():
        return result
    whole = replace(KSpace.of(result.kspace), effects=plane.deferred)
    sampler, samples, _ = whole.grid().encode(whole)

    def moved(values: Any) -> Any:
        """A map that goes with the image."""
        return sampler.adjoint(fft(values + 0j)[whole.mask]).abs() if np.ndim(values) else values

    kspace = fft(undone(sampler, samples))
    return Reconstruction(kspace, moved(result.floor), moved(result.uncertainty))


def _probe(scan: Scan) -> tuple[KSpace, Position]:
    """The brightest of a few planes. A few shots get those of their neighbours in time."""
    at = max(scan.spread(_PROBED), key=lambda at: peak_of(scan[at].samples))
    series = next(each for each in groups(scan, [scan.time_axis]) if at in each)
    frames = Lazy(scan.__getitem__, series)
    pooled = scan.shots and interleaved(frames)
    return time_pooled(frames) if pooled else scan[at], scan.position(at)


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
    ways = (-1 if scan.header.epi else 1) ** echoes
    return tuple(map(Row, lines.tolist(), echoes.tolist(), ways.tolist()))


def _cartesian_times(
    scan: Scan, plane: Plane[Any], timing: Timing, rows: tuple[Row, ...]
) -> NDArray[Any]:
    """Seconds since the first sample. Lines that were left out go on from their neighbours."""
    (height, width), (ky, *columns) = plane.shape, np.transpose(rows)
    lines = np.arange(height) - height // 2
    echoes, ways = (np.interp(lines, ky, each)[:, None] for each in columns)
    slope = (echoes[-1] - echoes[0]) / (np.ptp(ky) or 1)
    echoes += (lines - lines.clip(ky[0], ky[-1]))[:, None] * slope
    seconds = np.broadcast_to(echoes * timing.spacing / 1e3, plane.shape)
    if scan.plane_axes[1] == "kx":
        step = timing.dwell / 1e6 * (timing.width or width) / width
        seconds = seconds + ways * (np.arange(width) - (width - 1) / 2) * step
    return np.asarray(seconds - seconds[plane.sampling.mask].min())
