"""Run a method by the stages of `reconstruct`, so that what is scored is what that writes."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.image import Image
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.scan import Scan, image_axis
from unfoldr.pipeline.blocks import Solved
from unfoldr.pipeline.catalogue import choose
from unfoldr.pipeline.method import Method
from unfoldr.pipeline.stages.combine import Combiner
from unfoldr.pipeline.stages.solve import solved


class Timed(NamedTuple):
    """A method's image, and its seconds for each plane, without reading and combining."""

    image: Image
    seconds: float


def run_timed(scan: Scan, method: Method, watch: Callable[[Solved], None] | None = None) -> Timed:
    """Planes run one after another, each with all the threads. `watch` is shown each of them."""
    method, seconds = method.planned(scan), 0.0

    def solve(block: Sequence[KSpace]) -> Iterator[Reconstruction]:
        nonlocal seconds
        start = time.perf_counter()
        for result in method.solve(block):
            result = result.to(torch.device("cpu"))
            seconds += time.perf_counter() - start
            if not result.kspace.isfinite().all():
                raise UnfoldrError("Its result holds NaN or infinite values.", "Check the method.")
            yield result
            start = time.perf_counter()

    with ExitStack() as resources:
        combiner = Combiner(scan, False, resources)
        planes = solved(scan, replace(method, solve=solve, thread_safe=False))
        gathered = combiner.gathering(resources.enter_context(closing(planes)))
        deque(map(watch, gathered) if watch else gathered, maxlen=0)
        return Timed(combiner.image({}), seconds / len(scan))


def plain_image(scan: Scan) -> Image:
    """The plain transform. Of a fully sampled scan, that is the reference."""
    return run_timed(scan, choose("zero-filled")).image


def image_planes(scan: Scan, image: Image) -> Tensor:
    """``(plane, a, b)`` by the scan's flat index, each as `Scan.picture` gives it."""
    plane = [image_axis(name) for name in scan.order if name in scan.plane_axes]
    unit = [name for name in image.axes if name not in (*scan.axes, *plane)]
    pixels = image.arranged(*unit, *scan.axes, *plane)
    return torch.from_numpy(np.ascontiguousarray(pixels.reshape(-1, *pixels.shape[-2:])))


def scored_part(scan: Scan, image: Image) -> Image:
    """The part of an image that counts. fastMRI scores a square as wide as its target."""
    first, second = (
        image.axes.index(image_axis(name)) for name in scan.order if name in scan.plane_axes
    )
    height, width = image.pixels.shape[first], image.pixels.shape[second]
    if scan.header.format != "fastmri" or scan.header.simulated or height <= width:
        return image
    return replace(image, pixels=image.pixels.take(np.arange(width) + (height - width) // 2, first))
