"""Combine: each plane's coils become a picture, and the pictures an `Image`."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.core.filters import unit
from unfoldr.errors import UnfoldrError
from unfoldr.mri.combination import combination_maps, phase_reference
from unfoldr.mri.data.arrays import SERIES_AXES
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.data.volumes import Shelf
from unfoldr.pipeline.stages.solve import Solved, naming

_PLANES_FOR_PHASE = 7


class Combiner:
    """Gathers the pictures of a scan's planes, in any order.

    A picture is the root-sum-of-squares. With `phase`, and for echoes, whose decay a noise floor
    would bias, it is ``Σ conj(map) · image``, with the maps of the first picture of its slice.
    """

    def __init__(self, scan: Scan, phase: bool, resources: ExitStack) -> None:
        self._scan, self._phase = scan, phase
        self._shelf = resources.enter_context(Shelf())  # Maps are as large as a volume's k-space.
        shape = (len(scan), *scan.picture_shape)
        self._pixels = np.zeros(shape, np.complex64 if phase else np.float32)
        self._errors: NDArray[np.float32] | None = None

    def gathering(self, planes: Iterable[Solved]) -> Iterator[Solved]:
        """Pass the `planes` on, and keep their pictures."""
        for plane in planes:
            self._pixels[plane.at] = self._picture(plane).numpy(force=True)
            if (error := plane.result.uncertainty) is not None:
                if self._errors is None:
                    self._errors = np.zeros(self._pixels.shape, np.float32)
                self._errors[plane.at] = self._scan.cropped(error).numpy(force=True)
            yield plane

    def image(self, record: dict[str, str]) -> Image:
        """The pictures so far."""
        image = _image(self._scan, self._pixels, record)
        if self._errors is None:
            return image
        errors = _image(self._scan, self._errors, {**record, "content": "uncertainty"})
        return replace(image, uncertainty=errors)

    def traced(self, planes: Iterable[Solved]) -> Tensor:
        """The pixels of the image, as a tensor through which gradients reach the samples."""
        pictures = {plane.at: self._picture(plane) for plane in planes}
        stack = torch.stack([pictures[at] for at in range(len(self._scan))])
        places = _image(self._scan, np.arange(stack.numel()), {}).pixels
        return stack.flatten()[torch.from_numpy(places).to(stack.device)]

    def _picture(self, plane: Solved) -> Tensor:
        with naming(self._scan, plane.at):
            if self._phase or self._scan.axes.get("echo", 1) > 1:
                picture = (self._maps(plane).conj() * plane.result.coil_images()).sum(0)
                picture = picture if self._phase else picture.abs()
            else:
                picture = plane.result.magnitude()
            if not picture.isfinite().all():
                raise UnfoldrError(
                    "The picture overflows single precision.",
                    "Scale the samples down, or if the file is damaged export it again.",
                )
        return self._scan.cropped(picture)

    def _maps(self, plane: Solved) -> Tensor:
        position, samples = self._scan.position(plane.at), plane.result.kspace.detach()
        if (given := plane.kspace.maps) is not None and len(samples) == plane.kspace.coils:
            return unit(given[0] / given[0].abs().max().clamp_min(1e-30)).to(samples.device)
        place = tuple(at for name, at in position.items() if name not in SERIES_AXES)
        if place in self._shelf:
            return self._shelf[place].to(samples.device)
        maps = combination_maps(samples, self._reference)
        if len(position) > len(place) and samples.any():
            self._shelf[place] = maps
        return maps

    @cached_property
    def _reference(self) -> Tensor:
        return scans_phase_reference(self._scan)


def scans_phase_reference(scan: Scan) -> Tensor:
    """One `phase_reference` for all the planes."""
    return phase_reference(plane.samples for plane in scan.survey(_PLANES_FOR_PHASE))


def blank_image(scan: Scan) -> Image:
    """The shape and geometry that the scan's image will have. It takes no memory."""
    return _image(scan, np.broadcast_to(np.float32(0), (len(scan), *scan.picture_shape)), {})


def _image(scan: Scan, pictures: NDArray[np.generic], record: dict[str, str]) -> Image:
    """From ``(plane, y, x)`` to the order of the scan's own axes."""
    names = [*scan.axes, *(name.removeprefix("k") for name in scan.plane_axes)]
    axes = tuple(name.removeprefix("k") for name in scan.order if name != "coil")
    pixels = pictures.reshape(*scan.axes.values(), *scan.picture_shape)
    pixels = pixels.reshape(pixels.shape + (1,) * (len(axes) - len(names)))  # A kz of size 1.
    names += [name for name in axes if name not in names]
    return Image(pixels.transpose([names.index(name) for name in axes]), axes, scan.header, record)
