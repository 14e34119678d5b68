"""Recover the unmeasured side of a 3-D scan's asymmetric echo.

Its planes lie across the readout, so none of them can. Once a volume's planes are complete, it is
cut the other way, and each partition is a partial Fourier scan.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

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
    for name, (start, stop) in scan.decoupled.items():
        size = scan.axes[name]
        places = np.arange(size)
        measured = (places >= math.ceil(start * size - 1e-6)) & (places < int(stop * size + 1e-6))
        if Cartesian.of(measured[None]).mirrored().has_gaps:
            return measured
    return None


def with_whole_echoes(
    scan: Scan, planes: Iterable[Solved], measured: Mask, fill: Reconstructor
) -> Iterator[Solved]:
    """The `planes`, a volume at a time, with the side that was not `measured` made by `fill`."""
    volumes = {at: volume for volume in groups(scan, scan.decoupled) for at in volume}
    waiting: dict[int, Solved] = {}
    with PlaneStore() as store:
        for at, kspace, result in planes:
            store[at] = result.kspace
            rest = replace(result, kspace=result.kspace.any(0)).to(torch.device("cpu"))
            waiting[at] = Solved(at, without_samples(kspace), rest)
            if all(each in waiting for each in volumes[at]):
                volume = [waiting.pop(each) for each in volumes[at]]
                yield from _volume(volume, store.__getitem__, measured, fill)


def _volume(
    volume: Sequence[Solved], read: Callable[[int], Tensor], measured: Mask, fill: Reconstructor
) -> Iterator[Solved]:
    """Each result of the `volume` has the mask of its k-space in place of the k-space."""
    covered = torch.stack([each.result.kspace for each in volume]).any(0)
    depth = covered.shape[1]
    floors, errors = torch.zeros(2, len(volume), *covered.shape)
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

        for x, plane in enumerate(volume):
            kspace = fft(torch.from_numpy(along.sheet(x, 0, completed, depth)), [-1]) * covered
            yield plane._replace(
                result=Reconstruction(kspace, floors[x], errors[x]).after(plane.result)
            )
