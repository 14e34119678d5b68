"""Solve: one loop hands a method the blocks of planes that it takes."""

import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from itertools import chain
from typing import NamedTuple

import torch

from unfoldr import progress
from unfoldr.core.parallel import side_by_side
from unfoldr.errors import about
from unfoldr.mri.conditioning import FEW_COILS
from unfoldr.mri.data.kspace import KSpace, Reconstruction
from unfoldr.mri.data.scan import Scan
from unfoldr.pipeline.method import Method
from unfoldr.pipeline.planes import blocks

_SAMPLES_PER_THREAD = 2**21  # Larger planes share threads, so that memory stays under 1 GB a core.


class Solved(NamedTuple):
    """A plane's flat index, its samples and its result."""

    at: int
    kspace: KSpace
    result: Reconstruction


def solved(scan: Scan, method: Method) -> Generator[Solved, None, None]:
    """Every plane, in the order in which they are made. Single planes run side by side."""

    def solve(block: tuple[range, Sequence[KSpace]]) -> Iterator[Solved]:
        results = None
        for at, kspace in zip(*block, strict=True):
            with naming(scan, at):
                results = results or method.run(block[1])
                result = next(results)
            yield Solved(at, kspace, result)

    def work(block: tuple[range, Sequence[KSpace]]) -> Iterable[Solved]:
        return list(solve(block)) if workers > 1 else solve(block)

    load = math.prod(scan.shape) * max(scan.coils, FEW_COILS)
    workers = min(len(scan), torch.get_num_threads() * _SAMPLES_PER_THREAD // load)
    if method.joins or not method.thread_safe or (method.device and method.device.type != "cpu"):
        workers = 1
    with closing(side_by_side(work, blocks(scan, bool(method.joins)), workers)) as made:
        yield from progress.track(chain.from_iterable(made), "Reconstructing", len(scan))


def naming(scan: Scan, index: int) -> AbstractContextManager[None]:
    """Name a plane in any error, if the scan has several."""
    return about(scan.label(index)) if len(scan) > 1 else nullcontext()
