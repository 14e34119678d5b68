"""Finish: what the user wants done to the image, beyond recovering it."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, cast

import torch

from unfoldr.core.fastpath import inference_copy
from unfoldr.core.fourier import fft, ifft, nearest
from unfoldr.dynamic.series import CYCLE
from unfoldr.models.loading import load_model, shipped
from unfoldr.mri.auto.denoising import NoiseRemoval, Pair
from unfoldr.mri.auto.prior import Prior
from unfoldr.mri.auto.sharpening import Sharpening
from unfoldr.mri.corrections.ringing import finer, interpolated, without_ringing
from unfoldr.mri.corrections.shading import normalised
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.kspace import KSpace, Reconstruction, Reconstructor
from unfoldr.mri.data.plane import Joint, Plane
from unfoldr.mri.data.scan import Position, Scan
from unfoldr.options.recon import Finishing
from unfoldr.pipeline.blocks import Solved
from unfoldr.pipeline.catalogue import spatial_network
from unfoldr.pipeline.method import Method
from unfoldr.pipeline.plan import Runs, is_steady, spans
from unfoldr.pipeline.stages.readout import by_partitions
from unfoldr.pipeline.stages.solve import solved


class Finish:
    """The steps that the `options` ask for."""

    def __init__(self, options: Finishing = Finishing()) -> None:  # noqa: B008
        self._removal = None
        if strength := options.denoise_strength or float(options.denoise):
            network = inference_copy(load_model(shipped("denoiser")).network)
            self._removal = NoiseRemoval(cast(Prior, network), strength)
        self._sharpening = Sharpening(spatial_network()) if options.sharpen else None
        factor = options.interpolate
        steps: list[tuple[str, bool, Callable[[Image], Image]]] = [
            ("normalised", options.normalise, normalised),
            ("ringing removed", options.unring, without_ringing),
            (f"interpolated by {factor}", factor > 1, lambda image: interpolated(image, factor)),
        ]
        self.filters = {words: step for words, wanted, step in steps if wanted}
        """Those that need the whole image, where gradients do not reach."""
        self.zoom = factor * (1 + options.sharpen)
        """The image's pixels for each measured one, along x and y."""
        done = [f"denoised at {strength:g}"] * bool(strength) + ["sharpened"] * options.sharpen
        done += self.filters
        self.record = {"processing": ", ".join(done)} if done else {}
        """What the outputs say of them."""

    def shown(self, scan: Scan) -> Scan:
        """The scan whose planes `solved` gives."""
        return _doubled(scan) if self._sharpening else scan

    def solved(
        self, scan: Scan, method: Method, earlier: Runs | None = None
    ) -> Generator[Solved, None, None]:
        """The planes that `method` makes of `scan`, after the steps that need the coils."""
        if self._removal or self._sharpening:
            method = replace(method, solve=partial(self._block, scan, method))
        if self._removal:  # Windows overlap, and a method with a state must see each plane once.
            method = replace(method, stacks=method.thread_safe, frames=True)
        with closing(solved(scan, method, earlier)) as made:
            if self._sharpening and _across(scan):
                yield from by_partitions(scan, made, partial(_on, method, self._sharpening), 2)
            else:
                yield from made

    def image(self, image: Image, notes: Sequence[str]) -> Image:
        """`image` after the filters, and with further `notes`."""
        for step in self.filters.values():
            image = step(image)
        return replace(image, header=replace(image.header, notes=(*image.header.notes, *notes)))

    def _block(
        self, scan: Scan, method: Method, block: Sequence[KSpace]
    ) -> Iterator[Reconstruction]:
        pairs = zip(block, method.solve(block), strict=False)
        if len(scan.shape) == 2:
            return self._stack(scan, pairs, len(block))
        flat, depth = replace(scan, shape=scan.shape[1:], shots=None), scan.shape[0]
        return (_volume(self._stack(flat, _cut(made), depth)) for _, made in pairs)

    def _stack(self, scan: Scan, pairs: Iterator[Pair], count: int) -> Iterator[Reconstruction]:
        """`count` planes, a window at a time. Those of a multiband scan's slices take turns."""
        bands = scan.bands
        for start, stop in spans(scan, count // bands):
            window = list(islice(pairs, (stop - start) * bands))
            results = [result for _, result in window]
            for band in range(bands if self._removal else 0):
                own = window[band::bands]
                results[band::bands] = cast(NoiseRemoval, self._removal)(own, _joint(scan, own))
            for result in results:
                if self._sharpening and not _across(scan):
                    result = self._sharpening(KSpace.of(result.kspace)).after(result)
                yield result


def _joint(scan: Scan, pairs: Sequence[Pair]) -> Joint | None:
    """A long, steady series is for statistics over time, which need independent frames."""
    if pairs[0][0].joint or not scan.time_axis:
        return pairs[0][0].joint
    frames = [KSpace.of(result.kspace) for _, result in pairs]
    if scan.axes[scan.time_axis] >= CYCLE and is_steady(scan, frames):
        return None
    return "contrasts" if scan.header.diffusion else "neighbours"


def _across(scan: Scan) -> bool:
    """Whether its planes lie across the images, as those of a 3-D scan mostly do."""
    return scan.plane_axes[-1] == "kz"


def _on(method: Method, fill: Reconstructor, kspace: KSpace) -> Reconstruction:
    return fill(kspace.to(method.device) if method.device else kspace)


def _doubled(scan: Scan) -> Scan:
    """With twice the pixels along y and x. Its planes are the scan's own, padded."""
    axes = {name: size * (1 + (name in ("y", "x"))) for name, size in scan.axes.items()}
    zooms = [1 + (name != "kz") for name in scan.plane_axes]
    shape = tuple(zoom * size for zoom, size in zip(zooms, scan.shape, strict=True))

    def read(position: Position) -> Plane[Any]:
        own = {name: at * scan.axes[name] // axes[name] for name, at in position.items()}
        plane: Any = scan.read(own)
        maps = None if plane.maps is None else nearest(plane.maps, shape)
        return cast(Plane[Any], replace(plane.cropped(shape), maps=maps))

    def around(part: slice, size: int, zoom: int) -> slice:
        """The geometry tells where the central pixel lies, so that stays central."""
        width = part.stop - part.start
        middle = zoom * size // 2 + zoom * (part.start + width // 2 - size // 2)
        start = min(max(0, middle - zoom * width // 2), zoom * (size - width))
        return slice(start, start + zoom * width)

    crop = scan.crop and tuple(map(around, scan.crop, scan.shape, zooms))
    return replace(scan, header=finer(scan.header, 2), axes=axes, shape=shape, read=read, crop=crop)


def _cut(volume: Reconstruction) -> Iterator[Pair]:
    """The partitions of a 3-D trajectory's result."""
    floors, errors = torch.as_tensor(volume.floor), volume.uncertainty
    for z, samples in enumerate(ifft(volume.kspace, [-3]).unbind(1)):
        floor, error = floors[z] if floors.ndim else floors, None if errors is None else errors[z]
        plane = replace(KSpace.of(samples), joint="neighbours")
        yield plane, Reconstruction(samples, floor, error)


def _volume(partitions: Iterable[Reconstruction]) -> Reconstruction:
    """The inverse of `_cut`."""
    parts = list(partitions)
    kspace = fft(torch.stack([each.kspace for each in parts], 1), [-3])
    floors = [kspace.real.new_zeros(kspace.shape[2:]) + each.floor for each in parts]
    errors = [each.uncertainty for each in parts if each.uncertainty is not None]
    return Reconstruction(kspace, torch.stack(floors), torch.stack(errors) if errors else None)
