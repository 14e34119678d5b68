"""A reconstructed image, with what is needed to write it for a viewer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.mri.data.arrays import SERIES_AXES
from unfoldr.mri.data.geometry import Vectors
from unfoldr.mri.data.header import Header

# For a sagittal, coronal and axial slice: to the right and down on a radiologist's screen, in LPS.
_SCREENS = np.array([[[0, 1, 0], [0, 0, -1]], [[1, 0, 0], [0, 0, -1]], [[1, 0, 0], [0, 1, 0]]])

COMPANIONS = ("uncertainty", "noise_map", "g_factor")
"""The maps that may go with an image, by the names of their options."""


@dataclass(frozen=True)
class Slice:
    """One slice as it is shown. Vectors are in LPS millimetres.

    Attributes:
        pixels: ``(..., row, column)``, after the axes in `Image.series`.
        origin: The centre of the first pixel.
        right: The step to the next column.
        down: The step to the next row.
    """

    pixels: NDArray[Any]
    origin: Vectors
    right: Vectors
    down: Vectors

    @property
    def normal(self) -> Vectors:
        normal = np.cross(self.right, self.down)
        return normal / np.linalg.norm(normal)

    def upright(self) -> "Slice":
        """Transposed and flipped to the usual view. No pixel moves in the patient."""
        pixels, origin, steps = self.pixels, self.origin, np.array([self.right, self.down])
        screen = _SCREENS[abs(self.normal).argmax()]
        cosines = abs(steps @ screen.T) / np.linalg.norm(steps, axis=1, keepdims=True)
        if cosines[::-1].trace() > cosines.trace():
            pixels, steps = pixels.mT, steps[::-1]
        for step, wanted, axis in zip(steps, screen, (-1, -2), strict=True):
            if step @ wanted < 0:
                pixels, origin = np.flip(pixels, axis), origin + (pixels.shape[axis] - 1) * step
                step *= -1
        return Slice(pixels, origin, *steps)


@dataclass(frozen=True)
class Image:
    """The image of a whole scan.

    Attributes:
        pixels: Float32 magnitudes or complex64 values, with the scan's axes less ``coil``.
        axes: Their names. ``x`` is the readout, ``y`` the phase and ``z`` the partitions.
        header: The scan's header, with its geometry.
        provenance: The software, method and model that made the image.
        companions: The maps that were asked for, with a value for each pixel, by their names.
        source: For such a map, the pixels that it is about. It puts both into one DICOM study.
        poses: If motion was sought, a record for each shot, with the columns of ``--poses``.
    """

    pixels: NDArray[Any]
    axes: tuple[str, ...]
    header: Header
    provenance: Mapping[str, str] = field(default_factory=dict)
    companions: Mapping[str, "Image"] = field(default_factory=dict)
    source: NDArray[Any] | None = field(default=None, repr=False)
    poses: NDArray[Any] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        own = {
            name: replace(each, provenance={**each.provenance, "content": name}, source=self.pixels)
            for name, each in self.companions.items()
        }
        object.__setattr__(self, "companions", own)

    @property
    def uncertainty(self) -> "Image | None":
        """The expected error of each pixel."""
        return self.companions.get("uncertainty")

    @property
    def noise_map(self) -> "Image | None":
        """Each pixel's standard deviation over repeats of the scan."""
        return self.companions.get("noise_map")

    @property
    def g_factor(self) -> "Image | None":
        """That deviation over a full scan's, and over the root of the net rate."""
        return self.companions.get("g_factor")

    def changed(self, change: Callable[["Image"], "Image"]) -> "Image":
        """With the same `change` made to the image and to its companions."""
        companions = {name: change(each) for name, each in self.companions.items()}
        return replace(change(self), companions=companions)

    @property
    def series(self) -> tuple[str, ...]:
        """The axes along which the same slices are seen again, slowest first."""
        return tuple(name for name in SERIES_AXES if name in self.axes)

    @property
    def thickness(self) -> float:
        return (self.header.geometry.spacing or (1.0, 1.0, 1.0))[2]

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.axes, self.pixels.shape, strict=True))

    def axis_of(self, setting: str) -> str | None:
        """The axis along which TR, TE or another setting varies, if it does.

        Echo times run along the echoes. Any other setting runs along the fastest axis that has an
        image for each of its values, and along echoes of several times only if no other does.
        """
        values = self.header.sequence.get(setting, ())
        if setting == "TE":
            return "echo" if len(set(values[: self.sizes.get("echo", 1)])) > 1 else None
        fitting = [axis for axis in self.series[::-1] if self.sizes[axis] == len(values)]
        fitting.sort(key=lambda axis: axis == self.axis_of("TE"))
        return fitting[0] if fitting and len(set(values)) > 1 else None

    def setting(self, name: str, position: Mapping[str, int]) -> float | None:
        """TR, TE or another setting, for the image at a `position` along `series`."""
        values = self.header.sequence.get(name, ())
        # Where the echoes are inversions, one echo time holds for all.
        echoes = name == "TE" and self.axis_of("TI") != "echo"
        at = position.get("echo" if echoes else self.axis_of(name) or "", 0)
        return values[at] if at < len(values) and 0 < values[at] < np.inf else None

    def at(self, position: Mapping[str, int]) -> "Image":
        """The image at a `position` along some of `series`, with the settings that it has there."""
        sequence = {
            name: values
            if self.axis_of(name) not in (None, *position)
            else (self.setting(name, position) or 0,)
            for name, values in self.header.sequence.items()
        }
        triggers = self.header.trigger_times
        if "time" in position:
            triggers = triggers[position["time"] :][:1]
        return Image(
            self.pixels[tuple(position.get(axis, slice(None)) for axis in self.axes)],
            tuple(axis for axis in self.axes if axis not in position),
            replace(self.header, sequence=sequence, trigger_times=triggers),
            self.provenance,
        )

    def arranged(self, *names: str) -> NDArray[Any]:
        """A view with the axes in this order. One that the image lacks gets the size 1."""
        axes = [*self.axes, *(name for name in names if name not in self.axes)]
        pixels = np.expand_dims(self.pixels, tuple(range(len(self.axes), len(axes))))
        return pixels.transpose([axes.index(name) for name in names])

    def each_image(
        self, change: Callable[..., NDArray[Any]], *others: NDArray[Any]
    ) -> NDArray[Any]:
        """The pixels, with `change` made to every ``(y, x)`` image. It gets the `others`' too."""
        plane = [self.axes.index(name) for name in "yx"]
        stack, *more = (np.moveaxis(each, plane, (-2, -1)) for each in (self.pixels, *others))
        places = np.ndindex(stack.shape[:-2])
        made = [change(stack[at], *(each[at] for each in more)) for at in places]
        return np.moveaxis(np.reshape(made, stack.shape[:-2] + made[0].shape), (-2, -1), plane)

    def in_plane_order(self) -> NDArray[Any]:
        """``(image, a, b)``: all the images, with y and x in the order of the scan's file."""
        plane = [name for name in self.axes if name in ("y", "x")]
        pixels = self.arranged(*self.series, "slice", "z", *plane)
        return pixels.reshape(-1, *pixels.shape[-2:])

    def slices(self) -> list[Slice]:
        """Upright and in anatomical order; or, with no known placement, axial as they come."""
        geometry = self.header.geometry
        slabs = np.moveaxis(self.arranged(*self.series, "slice", "z", "y", "x"), (-4, -3), (0, 1))
        depth, rows, columns = slabs.shape[1], *slabs.shape[-2:]
        spacing = np.array(geometry.spacing or (1.0, 1.0, 1.0))[:, None]
        slices = []
        for at, slab in enumerate(slabs):
            if geometry.centres is None or geometry.directions is None:
                steps = np.eye(3) * spacing
                origin = at * depth * steps[2]
            else:
                steps = geometry.directions[at] * spacing
                origin = geometry.centres[at] - np.array([columns, rows, depth]) // 2 @ steps
            for z, pixels in enumerate(slab):
                slices.append(Slice(pixels, origin + z * steps[2], *steps[:2]).upright())
        normal = slices[0].normal
        if all(np.allclose(each.normal, normal, atol=1e-3) for each in slices):
            slices.sort(key=lambda each: float(each.origin @ normal))
        return slices

    def record(self) -> dict[str, str]:
        """What every output says of itself."""
        return {**self.provenance, "geometry": self.header.geometry.summary}
