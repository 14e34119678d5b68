"""What fMRIPrep and FSL need beside an EPI run: BIDS's fields, and the diffusion gradients."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from nibabel.nifti1 import Nifti1Image

    from unfoldr.mri.data.image import Image

_LPS_TO_RAS = np.array([-1, -1, 1])


def epi_fields(path: Path, image: Image, volume: Nifti1Image) -> dict[str, Any]:
    """Times are in seconds, and directions along the axes of the NIfTI `volume`."""
    task = re.search(r"_task-([^_.]+)", path.name)
    fields: dict[str, Any] = {"TaskName": task and task[1]}
    if not (epi := image.header.epi):
        return fields
    geometry, times = image.header.geometry, list(epi.slice_times)
    along = np.array([0, epi.direction, 0])
    if geometry.centres is not None and geometry.directions is not None:
        axes = _axes(volume)
        along = axes @ geometry.directions[0, 1] * epi.direction
        if len(times) == len(geometry.centres):
            times = [times[at] for at in np.argsort(geometry.centres @ axes[2])]
    axis = int(abs(along).argmax())
    return fields | {
        "ScanningSequence": "EP",
        "PhaseEncodingDirection": epi.direction and "ijk"[axis] + "-" * bool(along[axis] < 0),
        "EffectiveEchoSpacing": round(epi.spacing / 1000, 12),
        "TotalReadoutTime": round(epi.spacing * (volume.shape[axis] - 1) / 1000, 12),
        "SliceTiming": [time / 1000 for time in times] * (len(times) == volume.shape[2]),
        "ParallelReductionFactorInPlane": epi.acceleration,
        "MultibandAccelerationFactor": epi.bands,
        "NumberShots": epi.shots,
        "PartialFourier": round(epi.partial_fourier, 4),
    }


def gradient_tables(image: Image, volume: Nifti1Image) -> dict[str, str]:
    """The texts of FSL's ``.bval`` and ``.bvec``, by their suffixes, as far as they are known.

    FSL's vectors lie along the voxels' axes, with the first negated if those are right-handed.
    """
    table = np.array(image.header.diffusion, float).reshape(-1, 4)
    if not len(table) or len(table) != image.sizes.get("repetition", 1):
        return {}
    # In the file, the echoes run faster than the repetitions.
    table = table.repeat(image.sizes.get("echo", 1), 0)
    rows = {".bval": table[:, :1].T}
    if image.header.geometry.placed:
        axes, lengths = _axes(volume), np.linalg.norm(table[:, 1:], axis=1)
        axes[0] *= -np.sign(np.linalg.det(axes))
        rows[".bvec"] = axes @ table[:, 1:].T / np.where(lengths, lengths, 1) * (table[:, 0] > 0)
    return {
        suffix: "".join(" ".join(f"{value:g}" for value in row) + "\n" for row in each.round(6) + 0)
        for suffix, each in rows.items()
    }


def _axes(volume: Nifti1Image) -> Any:
    """The directions of i, j and k, as rows in LPS."""
    steps = volume.affine[:3, :3].T * _LPS_TO_RAS
    return steps / np.linalg.norm(steps, axis=1, keepdims=True)
