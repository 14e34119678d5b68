"""``unfoldr info``."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from unfoldr.core.fourier import at_most
from unfoldr.errors import UnfoldrError, about, explained
from unfoldr.io.scans import find_scans, is_collection
from unfoldr.mri.data.arrays import SERIES_AXES
from unfoldr.mri.data.layout import middle_series, need_each_other, union
from unfoldr.mri.data.plane import SMALLEST_ACS, USUAL_ACS, Plane
from unfoldr.mri.data.sampling import box_shape
from unfoldr.mri.data.scan import ENCODED_AXES
from unfoldr.options.methods import suitable, taking
from unfoldr.options.record import takes
from unfoldr.options.scans import InfoOptions
from unfoldr.pipeline.stages.open import opened

_PLANES_EXAMINED = 5


@dataclass(frozen=True)
class Info:
    """What a file holds. Sizes are in the order of `axes`. ``str`` gives it in plain words.

    Attributes:
        format: The file's format.
        coils: The number of receive channels.
        axes: The names of the encoded axes, in the file's order. ``kx`` is the readout.
        matrix: The size of k-space as the methods get it.
        image: The size of the image.
        slices: The number of slices, counting each partition of a 3-D scan.
        series: The number of echoes, frames and so on.
        acceleration: The net rate, in which padding and partial Fourier do not count.
        acquired: The part of the matrix that the scan set out to cover.
        calibration: The size of the fully sampled centre, or of the separate reference scan.
        separate_calibration: Whether it is a separate scan.
        interleaved: Whether the mask changes with time, so that the time average calibrates.
        voxel_mm: The voxel's size along the readout, the phase and the slice, if known.
        geometry: How much is known of the voxels' place.
        sequence: TR, TE and TI in milliseconds, flip angle in degrees and field in tesla.
        simulated: Whether the file says so.
        methods: The methods that suit the scan.
        notes: What else to know about how the file is read.
        shots: On a trajectory, the number of shots in an image, and of samples in a shot.
        bands: How many slices were excited together.
    """

    format: str
    coils: int
    axes: tuple[str, ...]
    matrix: tuple[int, ...]
    image: tuple[int, ...]
    slices: int
    series: dict[str, int]
    acceleration: float
    acquired: tuple[int, ...]
    calibration: tuple[int, ...]
    separate_calibration: bool
    interleaved: bool
    voxel_mm: tuple[float, ...] | None
    geometry: str
    sequence: dict[str, tuple[float, ...]]
    simulated: bool
    methods: tuple[str, ...]
    notes: tuple[str, ...]
    shots: tuple[int, int] | None = None
    bands: int = 1

    def __str__(self) -> str:
        counts = {"coil": self.coils, "slice": self.slices, **self.series}
        words = {"time": ("frame", "frames"), "echo": ("echo", "echoes")}
        sampling = f"undersampled {self.acceleration:.2f}× (net)"
        if self.acceleration == 1:
            sampling = "fully sampled"
        if self.acquired != self.matrix:
            sampling += f" over {_size(self.acquired)}; the rest is padding or partial Fourier"
        sampling += f", with {self.bands} slices at a time (multiband)" * (self.bands > 1)
        source = "separate reference scan" if self.separate_calibration else "fully sampled centre"
        if self.interleaved:
            sampling += ", with other samples in each frame"
            source = source if self.separate_calibration else "time-averaged centre"
        usable = min(self.calibration) >= SMALLEST_ACS
        calibration = f"a {source} of {_size(self.calibration)}" if usable else "none"
        if self.shots:
            sampling += f", in {self.shots[0]} shots along a trajectory"
            calibration = "the centre that the shots cross"
        rows = {
            "Format": f"{self.format}, {len(self.axes)}-D" + ", simulated" * self.simulated,
            "Holds": ", ".join(
                f"{count} {words.get(name, (name, f'{name}s'))[count != 1]}"
                for name, count in counts.items()
            ),
            "Matrix": f"{_size(self.matrix)} ({', '.join(self.axes)})"
            + f", for an image of {_size(self.image)}" * (self.image != self.matrix),
            "Sampling": sampling,
            "Calibration": calibration,
            "Voxel": f"{_size(self.voxel_mm)} mm" if self.voxel_mm else "",
            "Geometry": self.geometry,
            "Sequence": ", ".join(f"{name} {_size(v, '/')}" for name, v in self.sequence.items()),
            "Methods": ", ".join(self.methods),
        }
        table = [f"{name:<12} {text}" for name, text in rows.items() if text]
        return "\n".join([*table, *self.notes])


@dataclass(frozen=True)
class FolderInfo:
    """What the scans of a folder hold, by name, and why any of them cannot be read."""

    scans: dict[str, Info]
    refused: dict[str, str]

    def __str__(self) -> str:
        return "\n\n".join(f"{name}:\n{it}" for name, it in (self.scans | self.refused).items())


@takes(InfoOptions)
def info(options: InfoOptions) -> Info | FolderInfo:
    """A scan's sampling is that of the most undersampled of a few planes."""
    if not is_collection(path := Path(options.path)):
        return _described(path, options)
    found = FolderInfo({}, {})
    for scan in find_scans(path):
        try:
            found.scans[scan.name] = _described(scan, options)
        except (UnfoldrError, OSError) as error:
            found.refused[scan.name] = str(explained(error))
    if not found.scans:
        raise UnfoldrError(f"No scan of {path} can be read.", "Name one alone to see the cause.")
    return found


def _described(path: Path, options: InfoOptions) -> Info:
    with ExitStack() as resources:
        scan = opened(path, options, resources)
        with about(path):
            planes = map(scan.plane, scan.spread(1 if scan.decoupled else _PLANES_EXAMINED))
            plane = max(planes, key=_sparseness)
            rate, separate = plane.acceleration, plane.reference is not None
            frames = middle_series(scan, scan.plane)
            if (shared := need_each_other(frames)) and not scan.shots:
                plane = _with_time_average(frames)
    header, names = scan.header, tuple(name for name in scan.order if name in ENCODED_AXES)

    def sizes(shape: tuple[int, ...]) -> dict[str, int]:
        return scan.sizes | dict(zip(scan.plane_axes, shape, strict=True))

    def ordered(shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(sizes(shape)[name] for name in names)

    return Info(
        format=header.format,
        coils=scan.coils,
        axes=names,
        matrix=ordered(scan.shape),
        image=ordered(scan.image_shape),
        slices=scan.axes.get("slice", 1) * sizes(scan.image_shape).get("kz", 1),
        series={name: size for name, size in scan.axes.items() if name in SERIES_AXES},
        acceleration=round(rate, 4),
        acquired=ordered(scan.shape if scan.shots else box_shape(plane.sampling.extent)),
        calibration=ordered(plane.calibration_shape),
        separate_calibration=separate,
        interleaved=shared,
        voxel_mm=header.geometry.spacing,
        geometry=header.geometry.summary,
        sequence={name: v for name, v in header.sequence.items() if np.isfinite(v).all()},
        simulated=header.simulated,
        methods=tuple(taking("bands") if scan.bands > 1 else suitable(plane, bool(scan.time_axis))),
        notes=header.notes,
        shots=scan.shots,
        bands=scan.bands,
    )


def _sparseness(plane: Plane[Any]) -> tuple[bool, float]:
    """Empty planes come last. A trajectory's rate is slow to find, so its samples are counted."""
    count = int(plane.mask.sum())
    return count > 0, plane.acceleration if plane.sampling.on_grid else -count


def _with_time_average(frames: Sequence[Plane[Any]]) -> Plane[Any]:
    """The first frame, with the extent and the ACS that all the `frames` give it together."""
    first, whole = frames[0], replace(union(frames), reference=None)
    block = at_most(whole.calibration(0), USUAL_ACS)
    if min(first.calibration_shape) < min(block.shape[1:]) / 2:
        first = replace(first, reference=block)
    return replace(first, sampling=replace(whole.sampling, mask=first.mask))


def _size(values: Sequence[float], between: str = "×") -> str:
    return between.join(f"{value:.4g}" for value in values)
