"""A whole scan, as a faster one would have measured it."""

from dataclasses import replace

from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.data.multiband import check_single_band
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.noncartesian.retrospective import resampled_by


def changing_axis(scan: Scan) -> str:
    """The axis along which masks may change: time, or without it the echoes."""
    return scan.time_axis or "echo"


def check_frames(scan: Scan, mask: MaskSpec) -> None:
    if mask.has_trajectory and scan.decoupled:
        raise UnfoldrError(f"A 3-D scan cannot be sampled by {mask.kind}.", "Give 2-D slices.")
    if mask.changes and scan.axes.get(changing_axis(scan), 1) == 1:
        raise UnfoldrError(
            f"The mask {mask.kind} changes along frames or echoes, and this scan has no time axis.",
            "Name it, as in --axes time,coil,ky,kx, or use another mask.",
        )


def retrospective(scan: Scan, spec: MaskSpec, name: str) -> Scan:
    """What a faster scan would have measured of the file `name`."""
    check_single_band(scan)
    check_frames(scan, spec)
    axis = changing_axis(scan) if spec.changes else scan.time_axis or ""
    faster = scan.mapped(lambda plane, at: resampled_by(spec, plane, name, at.get(axis, 0)))
    if not scan.shots and not spec.has_trajectory:
        return faster
    _, shots, samples = faster[0].samples.shape
    return replace(faster, shots=(shots, samples))
