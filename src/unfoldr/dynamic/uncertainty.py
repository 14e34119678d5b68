"""The parametric bootstrap of `mri.auto.uncertainty`, for frames that are solved together."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from unfoldr.core.lazy import Lazy
from unfoldr.dynamic.series import SeriesReconstructor
from unfoldr.mri.auto.uncertainty import error_map, rescanned
from unfoldr.mri.conditioning import Whitened
from unfoldr.mri.data.kspace import KSpace, Reconstruction


def with_error_maps(
    frames: Sequence[KSpace],
    results: Sequence[Reconstruction],
    white: Whitened,
    solve: SeriesReconstructor,
) -> Iterator[Reconstruction]:
    """The `results` that `solve` gave for `frames`, each with its uncertainty."""

    def again(at: int) -> KSpace:
        return rescanned(frames[at], results[at], white.backward, at)

    repeats = solve(Lazy(again, range(len(frames))))
    for frame, result, repeat in zip(frames, results, repeats, strict=True):
        error = error_map(result, repeat, white.deviation, frame.sampling.missing_share)
        yield replace(result, uncertainty=error)
