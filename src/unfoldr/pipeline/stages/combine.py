"""Combine: each plane's coils become an image, and the images an `Image`."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from itertools import chain

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr.core.filters import peak_of, unit
from unfoldr.core.fourier import fft, nearest, space_of
from unfoldr.dynamic.series import with_reference
from unfoldr.errors import UnfoldrError
from unfoldr.mri.calibration import sensitivity_maps
from unfoldr.mri.combination import combination_maps, merged, phase_reference
from unfoldr.mri.data.arrays import SERIES_AXES
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.layout import interleaved, middle_series, need_each_other
from unfoldr.mri.data.scan import Position, Scan
from unfoldr.mri.data.volumes import PlaneStore
from unfoldr.options.recon import Combination
from unfoldr.pipeline.blocks import KSpaceStore, Solved, blocks
from unfoldr.pipeline.stages.readout import asymmetric_echo
from unfoldr.pipeline.stages.solve import naming

_PLANES_FOR_PHASE = 7

Place = tuple[int, ...]
"""Where a plane lies: its position, less the axes along which a slice is seen again."""


class Combiner:
    """Gathers the images of a scan's planes, in any order.

    To `combine` by ``rss`` gives the root-sum-of-squares. ``sense`` gives ``Σ conj(map) · image``,
    with maps from all the images of its slice. That keeps the `phase`, and is the default where a
    noise floor would bias a fit.

    For a scan that comes in parts, all of them get the same phase `reference`, and those of one
    slice the same dictionary `earlier`. It keeps what their images have shown of the coils.
    """

    def __init__(
        self,
        scan: Scan,
        phase: bool,
        resources: ExitStack,
        reference: Tensor | None = None,
        earlier: dict[Place, Tensor] | None = None,
        combine: Combination | None = None,
    ) -> None:
        self._by_maps = phase or (combine == "sense" if combine else _is_for_a_fit(scan))
        self._scan, self._phase, self._reference, self._earlier = scan, phase, reference, earlier
        self._images: PlaneStore | dict[int, Tensor] = resources.enter_context(PlaneStore())
        self._waiting: dict[Place, list[int]] = defaultdict(list)
        self._had_gaps = asymmetric_echo(scan) is not None
        shape = (len(scan), *scan.image_shape)
        self._pixels = np.zeros(shape, np.complex64 if phase else np.float32)
        self._companions: dict[str, NDArray[np.float32]] = defaultdict(
            lambda: np.zeros(shape, np.float32)
        )

    def gathering(
        self,
        planes: Iterable[Solved],
        more: Callable[[Solved], Mapping[str, Tensor]] = lambda _: {},
    ) -> Iterator[Solved]:
        """Pass the `planes` on, and keep their images, their uncertainty and any `more` maps."""
        for plane in planes:
            self._had_gaps = self._had_gaps or plane.kspace.mirrored().has_gaps
            for at, pixels in self._completed(plane):
                self._pixels[at] = pixels.numpy(force=True)
            for name, values in {"uncertainty": plane.result.uncertainty, **more(plane)}.items():
                if values is not None:
                    self._companions[name][plane.at] = self._scan.cropped(values).numpy(force=True)
            yield plane

    def image(self, record: dict[str, str]) -> Image:
        """The images so far. No model has had a part in those of a fully sampled scan."""
        record = record if self._had_gaps else record | {"model": "none"}
        maps = {name: _image(self._scan, each, record) for name, each in self._companions.items()}
        return replace(_image(self._scan, self._pixels, record), companions=maps)

    def traced(self, planes: Iterable[Solved]) -> Tensor:
        """The pixels of the image, as a tensor through which gradients reach the samples."""
        self._images = {}  # A store would cut them off.
        made = dict(chain.from_iterable(map(self._completed, planes)))
        stack = torch.stack([made[at] for at in range(len(self._scan))])
        places = _image(self._scan, np.arange(stack.numel()), {}).pixels
        return stack.flatten()[torch.from_numpy(places).to(stack.device)]

    def _completed(self, plane: Solved) -> Iterator[tuple[int, Tensor]]:
        """The images that were waiting for `plane`, by their flat index."""
        if not self._by_maps:
            yield self._checked(plane.at, plane.result.magnitude())
            return
        images, given = plane.result.coil_images(), plane.kspace.maps
        place, waiting = _place(self._scan, plane.at), []

        def read(at: int) -> Tensor:
            return images if at == plane.at else self._images[at].to(images.device)

        if given is not None and len(images) == plane.kspace.coils:
            maps = nearest(given[0], images.shape[1:]).to(images.device)
            maps = unit(maps / maps.abs().max().clamp_min(1e-30), 0)
        elif len(self._waiting[place]) + 1 < _depth(self._scan):
            self._waiting[place].append(plane.at)
            self._images[plane.at] = images
            return
        else:
            waiting = self._waiting.pop(place)
            maps = self._maps(place, map(read, [*waiting, plane.at]))
        conjugates = maps.conj().resolve_conj()
        for at in (*waiting, plane.at):
            pixels = (conjugates * read(at)).sum(0)
            yield self._checked(at, pixels if self._phase else pixels.abs())

    @torch.no_grad()
    def _maps(self, place: Place, images: Iterable[Tensor]) -> Tensor:
        seen = reduce(merged, images).detach()
        if self._earlier is not None:
            past = self._earlier.get(place)
            seen = seen if past is None or past.shape != seen.shape else merged(past, seen)
            self._earlier[place] = seen
        if self._reference is None:
            self._reference = scans_phase_reference(self._scan)
        return combination_maps(fft(seen, space_of(seen)), self._reference)

    def _checked(self, at: int, pixels: Tensor) -> tuple[int, Tensor]:
        with naming(self._scan, at):
            if not pixels.isfinite().all():
                raise UnfoldrError(
                    "The image overflows single precision.",
                    "Scale the samples down, or if the file is damaged export it again.",
                )
        return at, self._scan.cropped(pixels)


def _is_for_a_fit(scan: Scan) -> bool:
    """Whether it has echoes, inversion times or diffusion weighting.

    The last two may run along any axis, which a stream's part lacks. So the header tells of them.
    """
    settings = scan.header.sequence
    inversions = {time for time in settings.get("TI", ()) if time > 0}
    diffusion = any(settings.get("b", ())) or bool(scan.header.diffusion)
    return scan.axes.get("echo", 1) > 1 or len(inversions) > 1 or diffusion


def slice_maps(scan: Scan) -> Iterator[tuple[Position, Tensor]]:
    """The sensitivities of each slice, from all its images."""
    reference, together = scans_phase_reference(scan), need_each_other(middle_series(scan))
    counts: Counter[Place] = Counter()
    with KSpaceStore() as store:
        for indices, frames, _ in blocks(scan, [scan.time_axis] * together):
            place = _place(scan, indices[0])
            with naming(scan, indices[0]):
                past = [store.kspace(place)] if counts[place] else []
                plane = reduce(_joined, chain(past, with_reference(frames) if together else frames))
                counts[place] += len(indices)
                if counts[place] < _depth(scan):
                    store.keep(place, plane)
                elif plane.mask.any():
                    yield scan.position(indices[0]), sensitivity_maps(plane, reference)


def _joined(first: KSpace, second: KSpace) -> KSpace:
    """Two planes of one slice `merged` as wholes; or the brighter, if their samples lie apart."""
    faint, bright = sorted((first, second), key=lambda plane: peak_of(plane.samples))
    if not torch.equal(faint.mask, bright.mask) or interleaved([faint, bright]):
        return bright
    samples = merged(bright.samples.reshape(-1, 1, 1), faint.samples.reshape(-1, 1, 1))
    return replace(bright, samples=samples.reshape_as(bright.samples))


def _place(scan: Scan, index: int) -> Place:
    return tuple(at for name, at in scan.position(index).items() if name not in SERIES_AXES)


def _depth(scan: Scan) -> int:
    """The number of images of each slice."""
    return math.prod(scan.axes.get(name, 1) for name in SERIES_AXES)


def scans_phase_reference(scan: Scan) -> Tensor:
    """One `phase_reference` for all the planes."""
    return phase_reference(plane.samples for plane in scan.survey(_PLANES_FOR_PHASE))


def blank_image(scan: Scan) -> Image:
    """The shape and geometry that the scan's image will have. It takes no memory."""
    return _image(scan, np.broadcast_to(np.float32(0), (len(scan), *scan.image_shape)), {})


def _image(scan: Scan, images: NDArray[np.generic], record: dict[str, str]) -> Image:
    """From ``(plane, y, x)`` to the order of the scan's own axes."""
    names = list(scan.image_axes)
    axes = tuple(name.removeprefix("k") for name in scan.order if name != "coil")
    pixels = images.reshape(*scan.axes.values(), *scan.image_shape)
    pixels = pixels.reshape(pixels.shape + (1,) * (len(axes) - len(names)))  # A kz of size 1.
    names += [name for name in axes if name not in names]
    return Image(pixels.transpose([names.index(name) for name in axes]), axes, scan.header, record)
