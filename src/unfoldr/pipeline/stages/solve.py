"""Solve: one loop hands a method the blocks of planes that it takes."""

import math
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from itertools import chain

import torch

from unfoldr import progress
from unfoldr.core.parallel import side_by_side
from unfoldr.errors import about
from unfoldr.mri.conditioning import FEW_COILS
from unfoldr.mri.data.scan import Scan
from unfoldr.pipeline.blocks import Block, Solved
from unfoldr.pipeline.catalogue import choose
from unfoldr.pipeline.method import Method
from unfoldr.pipeline.plan import Runs, blocks_for
from unfoldr.pipeline.stages.readout import asymmetric_echo, by_partitions

_SAMPLES_PER_THREAD = 2**21  # Larger blocks share threads, so that memory stays under 1 GB a core.
_PLANES_PER_LOAD = 2  # So many planes of a stack take the memory of one that is solved alone.


def solved(
    scan: Scan, method: Method, earlier: Runs | None = None
) -> Generator[Solved, None, None]:
    """Every plane, in the order in which they are made. All but series run side by side.

    The parts of a stream give the `earlier` runs of their slice, whose calibration they keep.
    """

    def solve(block: Block) -> Iterator[Solved]:
        results, own = None, block.indices[block.own]
        for at, kspace in zip(block.indices, block.planes, strict=True):
            with naming(scan, at):
                results = results or method.run(block.planes)
                result = next(results)
            if at in own:
                yield Solved(at, kspace, result)

    def work(block: Block) -> Iterable[Solved]:
        return list(solve(block)) if workers > 1 else solve(block)

    size, jobs = _first_size(blocks_for(scan, method, earlier))
    load = math.prod(scan.shape) * max(scan.coils, FEW_COILS) * math.ceil(size / _PLANES_PER_LOAD)
    workers = min(
        math.ceil(len(scan) / size), torch.get_num_threads() * _SAMPLES_PER_THREAD // load
    )
    if method.joins or not method.thread_safe or (method.device and method.device.type != "cpu"):
        workers = 1
    with closing(side_by_side(work, jobs, workers)) as made:
        planes = progress.track(chain.from_iterable(made), "Reconstructing", len(scan))
        if method.partial_fourier and asymmetric_echo(scan) is not None:
            fill = replace(choose(uncertainty=method.uncertainty), device=method.device)
            planes = by_partitions(scan, planes, fill)
        yield from planes


def _first_size(jobs: Iterator[Block]) -> tuple[int, Iterator[Block]]:
    first = next(jobs)
    return len(first.planes), chain(iter([first]), jobs)  # A spent iterator lets go of its list.


def naming(scan: Scan, index: int) -> AbstractContextManager[None]:
    """Name a plane in any error, if the scan has several."""
    return about(scan.label(index) if len(scan) > 1 else None)
