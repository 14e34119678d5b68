"""Run a method over every plane of a scan, and gather the planes' pictures into an image."""

import math
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr import progress
from unfoldr.core.parallel import side_by_side
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.kinds import SOFTWARE
from unfoldr.mri.conditioning import MOST_COILS
from unfoldr.mri.data.arrays import SERIES_AXES
from unfoldr.mri.data.export import Export
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.data.volumes import Shelf
from unfoldr.mri.espirit import combination_maps
from unfoldr.pipeline.methods import Method
from unfoldr.pipeline.planes import groups, is_interleaved

_SAMPLES_PER_THREAD = 2**21  # Larger planes share threads, so that memory stays under 1 GB a core.


def make_image(
    scan: Scan,
    method: Method,
    *,
    phase: bool = False,
    uncertainty: bool = False,
    export: Callable[[Export], None] | None = None,
) -> Image:
    """The image of a scan, made one plane or one series at a time.

    Args:
        scan: What to reconstruct.
        method: What completes each plane.
        phase: Combine the coils to complex pixels, not magnitudes.
        uncertainty: Gather the uncertainty that the method gives.
        export: Takes the completed k-space as it is made.
    """
    mixed = is_interleaved(scan)
    model = method.for_series(mixed).model
    record = {**SOFTWARE, "method": method.name, "model": model or "none"}
    pixels = np.zeros((len(scan), *scan.picture_shape), np.complex64 if phase else np.float32)
    errors = np.zeros(pixels.shape, np.float32)

    def planes() -> Generator[tuple[int, Tensor], None, None]:
        for index, result, picture in _pictures(scan, method, phase, mixed):
            pixels[index] = picture.numpy(force=True)
            if uncertainty and result.uncertainty is not None:
                errors[index] = scan.cropped(result.uncertainty).numpy(force=True)
            yield index, result.kspace.cpu()

    # If the export fails, closing stops the workers and gives torch its threads back.
    with closing(planes()) as made:
        if export:
            export(Export(scan, _in_order(made), record))
        else:
            for _ in made:
                pass
    spread = _image(scan, errors, {**record, "content": "uncertainty"}) if uncertainty else None
    return replace(_image(scan, pixels, record), uncertainty=spread)


def traced_pixels(scan: Scan, method: Method, phase: bool) -> Tensor:
    """The pixels of `make_image`, as a tensor through which gradients reach the scan's samples."""
    made = _pictures(scan, method, phase, is_interleaved(scan))
    pictures = {index: picture for index, _, picture in made}
    stack = torch.stack([pictures[index] for index in range(len(scan))])
    places = _image(scan, np.arange(stack.numel()), {}).pixels
    return stack.flatten()[torch.from_numpy(places).to(stack.device)]


def blank_image(scan: Scan) -> Image:
    """The shape and geometry that the scan's image will have. It takes no memory."""
    return _image(scan, np.broadcast_to(np.float32(0), (len(scan), *scan.picture_shape)), {})


def _pictures(
    scan: Scan, method: Method, phase: bool, mixed: bool
) -> Iterator[tuple[int, Reconstruction, Tensor]]:
    """Each plane's flat index, result and cropped picture, in the order in which they are made."""
    with Shelf() as shelf:
        combine = _Combiner(scan, shelf)
        for index, result in progress.track(
            _results(scan, method, mixed), "Reconstructing", len(scan)
        ):
            with _naming(scan, index):
                picture = combine(index, result) if phase else result.magnitude()
                if not picture.isfinite().all():
                    raise UnfoldrError(
                        "The picture overflows single precision.",
                        "Scale the samples down, or if the file is damaged export it again.",
                    )
            yield index, result, scan.cropped(picture)


def _results(scan: Scan, method: Method, mixed: bool) -> Iterator[tuple[int, Reconstruction]]:
    def alone(job: tuple[int, KSpace]) -> tuple[int, Reconstruction]:
        with _naming(scan, job[0]):
            return job[0], method(job[1])

    if not method.follow and not mixed:
        load = math.prod(scan.shape) * max(scan.coils, MOST_COILS)
        most = min(len(scan), torch.get_num_threads() * _SAMPLES_PER_THREAD // load)
        yield from side_by_side(alone, enumerate(scan), most)
        return
    for indices, frames in groups(scan, together=True):
        results = method.series(frames)
        for index in indices:
            with _naming(scan, index):
                result = next(results)
            yield index, result


def _naming(scan: Scan, index: int) -> AbstractContextManager[None]:
    return about(scan.label(index)) if len(scan) > 1 else nullcontext()


def _in_order(planes: Iterable[tuple[int, Tensor]]) -> Iterator[Tensor]:
    """By flat index. Those that come early wait on a shelf."""
    with Shelf() as early:
        due = 0
        for index, samples in planes:
            if index != due:
                early[index] = samples
            while index == due or due in early:
                yield samples if index == due else early[due]
                due += 1


def _image(scan: Scan, pictures: NDArray[np.generic], record: dict[str, str]) -> Image:
    """From ``(plane, y, x)`` to the order of the scan's own axes."""
    names = [*scan.axes, *(name.removeprefix("k") for name in scan.plane_axes)]
    axes = tuple(name.removeprefix("k") for name in scan.order if name != "coil")
    pixels = pictures.reshape(*scan.axes.values(), *scan.picture_shape)
    pixels = pixels.reshape(pixels.shape + (1,) * (len(axes) - len(names)))  # A kz of size 1.
    names += [name for name in axes if name not in names]
    return Image(pixels.transpose([names.index(name) for name in axes]), axes, scan.header, record)


class _Combiner:
    """``Σ conj(map) · image`` over the coils, with the maps of the first picture of each slice.

    A slice's echoes and frames share those maps, so the differences of their phases survive.
    The maps wait on a shelf, because they are as large as the k-space of a whole volume.
    """

    def __init__(self, scan: Scan, shelf: Shelf) -> None:
        self._scan, self._shelf = scan, shelf

    def __call__(self, index: int, result: Reconstruction) -> Tensor:
        position, samples = self._scan.position(index), result.kspace.detach()
        place = tuple(at for name, at in position.items() if name not in SERIES_AXES)
        if place in self._shelf:
            maps = self._shelf[place].to(samples.device)
        else:
            maps = combination_maps(samples)
            if len(position) > len(place) and samples.any():
                self._shelf[place] = maps
        return (maps.conj() * result.coil_images()).sum(0)
