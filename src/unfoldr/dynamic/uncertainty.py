"""The parametric bootstrap of `mri.auto.uncertainty`, for frames that are solved together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from unfoldr.core.lazy import Lazy
from unfoldr.dynamic.series import SeriesReconstructor
from unfoldr.mri.auto.uncertainty import REPEATS, error_map, rescanned
from unfoldr.mri.conditioning import Whitened
from unfoldr.mri.data.kspace import KSpace, Reconstruction


def with_error_maps(
    frames: Sequence[KSpace],
    results: Sequence[Reconstruction],
    white: Whitened,
    solve: SeriesReconstructor,
) -> Iterator[Reconstruction]:
    """The `results` that `solve` gave for `frames`, each with its uncertainty."""

    def again(repeat: int, at: int) -> KSpace:
        return rescanned(frames[at], results[at], repeat, white.backward, at)

    repeats = [solve(Lazy(partial(again, repeat), range(len(frames)))) for repeat in range(REPEATS)]
    for frame, result, *others in zip(frames, results, *repeats, strict=True):
        error = error_map(result, others, white.deviation, frame.missing_share)
        yield replace(result, uncertainty=error)
