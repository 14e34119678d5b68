"""Motion: find the poses of each plane or volume, and give them to the method as an effect."""

from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from unfoldr import progress
from unfoldr.core.parallel import side_by_side
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.layout import middle_series, need_each_other
from unfoldr.mri.data.scan import Position, Scan, image_axis
from unfoldr.mri.data.volumes import PlaneStore
from unfoldr.mri.motion.correction import Motion, find_motion
from unfoldr.mri.motion.shots import coupled, shots_in
from unfoldr.pipeline.stages.solve import naming


def without_motion(
    scan: Scan, count: int | None, resources: ExitStack
) -> tuple[Scan, NDArray[Any]]:
    """The scan under its motion between `count` shots, and the records of `Image.poses`."""
    if scan.bands > 1 or need_each_other(middle_series(scan)):
        raise UnfoldrError(
            "--motion needs each image to have samples of its own, and this scan's "
            f"{'bands overlap' if scan.bands > 1 else 'frames fill in for each other'}.",
            "Leave it out.",
        )
    whole, store = coupled(scan) if scan.decoupled else scan, resources.enter_context(PlaneStore())
    spacing, axes = scan.header.geometry.spacing, [*map(image_axis, whole.plane_axes)]
    view = np.multiply(whole.shape, [spacing["xyz".index(a)] if spacing else 1.0 for a in axes])

    def find(job: tuple[int, KSpace]) -> Motion:
        at, plane = job
        with naming(whole, at):
            shots = shots_in(whole, plane, whole.position(at), count)
            return find_motion(plane.to(torch.device("cpu")), shots, view)

    found: dict[frozenset[tuple[str, int]], Motion] = {}
    with closing(side_by_side(find, enumerate(whole), 1 if axes[2:] else len(whole))) as motions:
        for at, motion in enumerate(progress.track(motions, "Finding the motion", len(whole))):
            key = frozenset(whole.position(at).items())
            found[key] = replace(motion, stayed=None)
            if motion.stayed is not None:
                store[key] = motion.stayed

    def moved(plane: KSpace, position: Position) -> KSpace:
        key = frozenset(position.items())
        motion = replace(found[key], stayed=store[key]) if key in store else found[key]
        return motion.applied(plane)

    moving = sum(key in store for key in found)
    left_out = sum(int((~motion.kept).sum()) for motion in found.values())
    records = _records(whole, [*found.values()], view.max())
    note = "The samples show no motion between the shots." + " One coil seldom can." * (
        scan.coils == 1
    )
    if len(records) == len(whole):
        note = "Each image is of one shot, so there is no motion between shots to undo."
    if moving:
        some = f" in {moving} of {len(whole)} images" * (len(whole) > 1)
        note = f"Motion was undone{some}, about the mean pose."
    if left_out:
        note += f" No pose explains {left_out} of the {len(records)} shots, which were left out."
    if not (count or scan.acquired or scan.header.epi):
        note += " The lines were taken to be in order. If they are interleaved, give --shots."
    result = whole.mapped(moved) if moving or left_out else scan
    return replace(result, header=replace(scan.header, notes=(*scan.header.notes, note))), records


def _records(scan: Scan, motions: list[Motion], length: float) -> NDArray[Any]:
    """`length` is that of the view's longest axis."""
    axes, rows = [*map(image_axis, scan.plane_axes)], []
    unit = "mm" if scan.header.geometry.spacing else "pixels"
    turns = [f"rotation_{second}{first}_degrees" for first, second in combinations(axes, 2)]
    names = [*scan.axes, "shot", *(f"shift_{a}_{unit}" for a in axes), *turns, "misfit", "kept"]
    scales = torch.tensor([length] * len(axes) + [180 / np.pi] * len(turns))
    for at, motion in enumerate(motions):
        table = torch.column_stack([motion.poses.values * scales, motion.misfits]).double()
        for shot, values in enumerate(table.round(decimals=4).tolist()):
            rows.append((*scan.position(at).values(), shot, *values, bool(motion.kept[shot])))
    return np.array(rows, [*zip(names, map(type, rows[0]), strict=True)])
