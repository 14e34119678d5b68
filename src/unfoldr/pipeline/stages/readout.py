"""Extend a 3-D scan's k-space along its readout: to mend an asymmetric echo, or to sharpen.

Its planes lie across the readout, so none of them can. Once a volume's planes are complete, it is
cut the other way, and each partition is a scan with a margin to fill.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import chain, pairwise
from typing import cast

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.arrays import as_numpy
from unfoldr.core.fourier import fft, ifft
from unfoldr.core.parallel import side_by_side
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.kspace import KSpace, Reconstruction, Reconstructor
from unfoldr.mri.data.layout import groups, without_samples
from unfoldr.mri.data.sampling import Mask
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.data.volumes import PlaneStore, Transposer
from unfoldr.pipeline.blocks import Solved


def asymmetric_echo(scan: Scan) -> Mask | None:
    """The measured samples of the scan's decoupled axis, if they lack one side."""
    if scan.decoupled and Cartesian.of((measured := _measured(scan))[None]).mirrored().has_gaps:
        return measured
    return None


def _measured(scan: Scan) -> Mask:
    ((name, (start, stop)),) = scan.decoupled.items()
    places = np.arange(size := scan.axes[name])
    return (places >= math.ceil(start * size - 1e-6)) & (places < int(stop * size + 1e-6))


def by_partitions(
    scan: Scan, planes: Iterable[Solved], fill: Reconstructor, zoom: int = 1
) -> Iterator[Solved]:
    """The `planes`, a volume at a time, as `fill` completes its partitions.

    Those may come back with `zoom` times the pixels each way, and so give more planes.
    """
    volumes = {at: volume for volume in groups(scan, scan.decoupled) for at in volume}
    waiting: dict[int, Solved] = {}
    with PlaneStore() as store:
        # Looking ahead ends the planes' own work, which gives torch its threads back.
        for plane, _ in pairwise(chain(planes, [None])):
            at, kspace, result = cast(Solved, plane)
            store[at] = result.kspace
            rest = replace(result, kspace=result.kspace.any(0)).to(torch.device("cpu"))
            waiting[at] = Solved(at, without_samples(kspace), rest)
            if all(each in waiting for each in volumes[at]):
                volume = [waiting.pop(each) for each in volumes[at]]
                yield from _volume(volume, store.__getitem__, _measured(scan), fill, zoom)


def _volume(
    volume: Sequence[Solved],
    read: Callable[[int], Tensor],
    measured: Mask,
    fill: Reconstructor,
    zoom: int,
) -> Iterator[Solved]:
    """Each result of the `volume` has the mask of its k-space in place of the k-space."""
    covered = torch.stack([each.result.kspace for each in volume]).any(0)
    rows, depth = covered.shape
    floors, errors = torch.zeros(2, zoom * len(volume), zoom * rows, depth)
    covered = covered if zoom == 1 else covered.any(0)
    with ExitStack() as resources:
        across, along = Transposer(resources), Transposer(resources)

        def partition(z: int) -> KSpace:
            sheets = (as_numpy(ifft(read(each.at), [-1])) for each in volume)
            return KSpace.of(fft(across.sheet(z, 0, lambda: sheets, len(volume)), [-1]), measured)

        def completed() -> Iterator[np.ndarray]:
            with closing(side_by_side(fill, map(partition, range(depth)), depth)) as results:
                for z, result in enumerate(each.to(floors.device) for each in results):
                    floors[..., z].T[:] = result.floor
                    errors[..., z].T[:] = 0 if result.uncertainty is None else result.uncertainty
                    yield as_numpy(ifft(result.kspace, [-1]))

        for x in range(len(floors)):
            at, plane, first = volume[x // zoom]
            kspace = fft(torch.from_numpy(along.sheet(x, 0, completed, depth)), [-1]) * covered
            result = Reconstruction(kspace, floors[x], errors[x]).after(first)
            yield Solved(zoom * at + x % zoom, plane, result)
