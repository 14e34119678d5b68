"""Write: the image, its companions, the completed k-space and the sensitivity maps."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.images.bids import image_parts, part_names, split_names, split_of
from unfoldr.io.outputs import image_writer, kspace_writer, output_suffix, writer
from unfoldr.io.targets import Target, replacing
from unfoldr.mri.data.export import Export, MapsExport
from unfoldr.mri.data.framing import lies_in_corners
from unfoldr.mri.data.given import maps_shape
from unfoldr.mri.data.image import COMPANIONS, Image
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.data.volumes import PlaneStore
from unfoldr.options.recon import OUTPUT_KINDS
from unfoldr.pipeline.blocks import Solved
from unfoldr.pipeline.stages.combine import blank_image, slice_maps
from unfoldr.report.poses import draw_poses, write_poses


class Outputs(NamedTuple):
    """The files that were asked for."""

    picture: Path | None = None
    uncertainty: Path | None = None
    noise_map: Path | None = None
    g_factor: Path | None = None
    kspace: Path | None = None
    maps: Path | None = None
    poses: Path | None = None
    poses_plot: Path | None = None

    @property
    def companions(self) -> dict[str, Path]:
        return {name: file for name in COMPANIONS if (file := getattr(self, name))}

    def targets(self) -> list[Target | None]:
        pairs = zip(self, OUTPUT_KINDS, strict=True)
        return [Target(file, kind) if file else None for file, kind in pairs]


class Writer:
    """Refuses, before any work, what it could not write. Files appear when `resources` close."""

    def __init__(
        self,
        scan: Scan,
        files: Outputs,
        phase: bool,
        inputs: Iterable[object],
        overwrite: bool,
        resources: ExitStack,
        pair: bool = False,
    ) -> None:
        self._scan, self._files, blank = scan, files, blank_image(scan)
        self._parts = [files.picture] if files.picture else []
        if pair and files.picture:
            self._parts = list(part_names(files.picture))
        names = [*self._parts, *files.companions.values()]
        self._writers = {file: image_writer(file, blank) for file in names}
        self._export = kspace_writer(files.kspace) if files.kspace else None
        if files.maps:
            self._maps = writer(files.maps, "maps", math.prod(maps_shape(scan, 2)))
        count = math.prod(n for axis, n in blank.sizes.items() if axis not in ("y", "x"))
        targets = [Target(n, "image", count * (1 + phase), split_of(n, blank)) for n in names]
        targets += filter(None, files.targets()[1 + len(COMPANIONS) :])
        self.pictures = [f for n in self._parts for f in split_names(n, split_of(n, blank))]
        """The image's file, or those of its magnitude and phase, and of its echoes."""
        self._stages = resources.enter_context(replacing(targets, inputs, overwrite))

    def planes(self, planes: Iterable[Solved], record: dict[str, str]) -> None:
        """Go through all the `planes`, and write their k-space if that is wanted."""
        if self._export and self._files.kspace:
            ordered = _in_order(planes, self._scan.coils)
            self._export(self._stages[self._files.kspace], Export(self._scan, ordered, record))
        deque(planes, maxlen=0)

    def image(self, image: Image) -> None:
        """Write the image, and what goes with it."""
        parts = image_parts(image) if self._parts[1:] else [image]
        files = [*zip(self._parts, parts, strict=False)]
        files += [(file, image.companions[name]) for name, file in self._files.companions.items()]
        for file, content in files:
            self._writers[file](self._stages[file], content)
        if self._files.maps:
            record = {**image.provenance, "kind": "maps"}
            maps = MapsExport(self._scan, slice_maps(self._scan), record)
            self._maps(self._stages[self._files.maps], maps)
        for name, write in (self._files.poses, write_poses), (self._files.poses_plot, draw_poses):
            if name and image.poses is not None:
                write(self._stages[name], image.poses)


def closing_notes(image: Image, files: Sequence[Path]) -> list[str]:
    """What the user should know of an image that was written to `files`."""
    notes, geometry = list(image.header.notes), image.header.geometry
    if files and output_suffix(files[0]) in (".nii", ".nii.gz", ".dcm") and not geometry.placed:
        notes.append(
            "The geometry is unknown, and the image is marked so: left may be right."
            + ("" if geometry.spacing else " Give its size with --fov.")
        )
    pixels = image.arranged(*image.series, "slice", "z", "y", "x")
    if not geometry.spacing and lies_in_corners(pixels[tuple(n // 2 for n in pixels.shape[:-2])]):
        notes.append("The object seems to lie in the image's corners. --recentre moves it back.")
    if files:
        model = image.provenance["model"]
        file = f"{files[0]} to {files[-1].name}" if files[2:] else " and ".join(map(str, files))
        notes.append(
            f"Wrote {file}, with {image.provenance['method'] if model == 'none' else model}."
        )
    return notes


def _in_order(planes: Iterable[Solved], coils: int) -> Iterator[NDArray[Any]]:
    """The completed samples by flat index. Those that come early wait in a store."""
    with PlaneStore() as early:
        due = 0
        for index, _, result in planes:
            if len(samples := result.kspace.numpy(force=True)) != coils:
                raise UnfoldrError(
                    "The method gives a combined image, and no k-space of the coils.",
                    "Leave out --kspace, or have it return coil images.",
                )
            if index != due:
                early[index] = samples
            while index == due or due in early:
                yield samples if index == due else early[due]
                due += 1
