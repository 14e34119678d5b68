"""A way to reconstruct, as the commands run it: on blocks of planes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from unfoldr.arguments import checked
from unfoldr.core.lazy import Lazy
from unfoldr.core.memory import keep_freed_memory
from unfoldr.dynamic.linear import average_plus_change, is_still
from unfoldr.dynamic.series import SeriesReconstructor, interleaved, stands_alone, with_reference
from unfoldr.errors import UnfoldrError
from unfoldr.io.kinds import SOFTWARE
from unfoldr.mri.data.kspace import KSpace, Reconstruction, Reconstructor, zero_filled
from unfoldr.mri.noncartesian.shots import Shots


@dataclass(frozen=True)
class Method:
    """A `Reconstructor`, with what its outputs record and what it needs to be given.

    Attributes:
        solve: Completes a block of planes.
        joins: ``time`` if a block must be all the frames of a slice. With None, it is any planes.
        model: The name and digest of its weights.
        uncertainty: Whether its results have an uncertainty map.
        takes: What it uses of a scan beyond the samples: ``calibration``, ``maps``, ``trajectory``.
        device: Where it computes. With None, that is where the samples are.
        thread_safe: Whether several blocks may be solved at once.
    """

    name: str
    solve: SeriesReconstructor
    joins: str | None = None
    model: str | None = None
    uncertainty: bool = False
    takes: frozenset[str] = frozenset({"calibration", "maps", "trajectory"})
    device: torch.device | None = None
    thread_safe: bool = True

    @property
    def record(self) -> dict[str, str]:
        """What its outputs say of their making."""
        return {**SOFTWARE, "method": self.name, "model": self.model or "none"}

    @checked
    def __call__(self, kspace: KSpace) -> Reconstruction:
        """Reconstruct one slice."""
        return next(self.run([kspace]))

    def series(self, frames: Sequence[KSpace]) -> Iterator[Reconstruction]:
        """Reconstruct the frames of one slice, in order."""
        return self.suited_to(frames).run(frames)

    def suited_to(self, frames: Sequence[KSpace]) -> "Method":
        """The method for series that are sampled like `frames`.

        One for single slices calibrates interleaved frames on their time average.
        """
        if self.joins or "calibration" not in self.takes or not interleaved(frames):
            return self
        return replace(self, solve=lambda block: self.solve(with_reference(block)), joins="time")

    def then(self, finish: Callable[[KSpace, Reconstruction], Reconstruction]) -> "Method":
        """With a last step for each plane and its result. Call it after `suited_to`."""
        return replace(self, solve=lambda block: map(finish, block, self.solve(block)))

    def run(self, block: Sequence[KSpace]) -> Iterator[Reconstruction]:
        """Solve a block on the method's device."""
        keep_freed_memory()
        if self.device:
            block = Lazy(partial(KSpace.to, device=self.device), block)
        if "trajectory" not in self.takes and isinstance(block[0], Shots):
            raise UnfoldrError(
                f"{self.name} needs Cartesian samples, and the scan has a trajectory.",
                "Use auto, sense, l1-wavelet, or zero-filled for gridding.",
            )
        if self.joins and len(block) == 1 and block[0].has_gaps:
            raise UnfoldrError(
                f"{self.name} is for time series, and this scan has no time axis.",
                "Name it, as in --axes time,coil,ky,kx, or use the default method.",
            )
        yield from self.solve(block)


@dataclass(frozen=True)
class DefaultMethod(Method):
    """``auto``, which joins frames only if their sampling needs it.

    Attributes:
        dynamic: Loads the method for such frames.
    """

    dynamic: Callable[[], Method] = field(kw_only=True)

    def suited_to(self, frames: Sequence[KSpace]) -> Method:
        if not interleaved(frames):
            return self
        if not stands_alone(frames):
            return replace(self.dynamic(), name=self.name, device=self.device)
        if not isinstance(frames[0], Shots) and frames[0].maps is None and is_still(frames):
            linear = together(
                partial(average_plus_change, uncertainty=self.uncertainty), self.uncertainty
            )
            return Method(self.name, linear, "time", None, self.uncertainty, device=self.device)
        return super().suited_to(frames)


def one_by_one(fill: Reconstructor, uncertainty: bool = False) -> SeriesReconstructor:
    """`fill` for each plane with gaps. An empty or a full one comes out as its plain transform."""

    def solve(kspace: KSpace) -> Reconstruction:
        if not kspace.has_gaps:
            return _plain(kspace, uncertainty)
        with torch.set_grad_enabled(kspace.samples.requires_grad):
            return fill(kspace)

    return partial(map, solve)


def together(follow: SeriesReconstructor, uncertainty: bool = False) -> SeriesReconstructor:
    """`follow` for the frames that are not empty, if any of them has gaps."""

    def solve(frames: Sequence[KSpace]) -> Iterator[Reconstruction]:
        states = [(bool(frame.mask.any()), frame.has_gaps) for frame in frames]
        needed = any(gaps for _, gaps in states)
        measured = [at for at, (some, _) in enumerate(states) if some]
        results = iter(follow(Lazy(frames.__getitem__, measured)) if needed else ())
        for at, (some, _) in enumerate(states):
            yield next(results) if some and needed else _plain(frames[at], uncertainty)

    return solve


def users_method(function: Callable[[KSpace], Any]) -> Method:
    """Any callable from a `KSpace` to a `Reconstruction` or to an image. It gets every plane."""
    name = getattr(function, "__name__", type(function).__name__)

    def solve(kspace: KSpace) -> Reconstruction:
        given = function(kspace)
        if hasattr(given, "shape") and tuple(given.shape) in (
            kspace.shape,
            (kspace.coils, *kspace.shape),
        ):
            values = given if isinstance(given, torch.Tensor) else np.array(given, np.complex64)
            return Reconstruction.of_images(torch.as_tensor(values, device=kspace.samples.device))
        if isinstance(given, Reconstruction) and given.kspace.shape[1:] == kspace.shape:
            return given
        found = given.kspace if isinstance(given, Reconstruction) else given
        size = f" of the shape {tuple(found.shape)}" if hasattr(found, "shape") else ""
        raise UnfoldrError(
            f"{name} returned a {type(given).__name__}{size}.",
            f"Return a Reconstruction, coil images or an image, of the size {kspace.shape}.",
        )

    return Method(name, partial(map, solve), thread_safe=False)


def _plain(kspace: KSpace, uncertainty: bool) -> Reconstruction:
    certain = kspace.samples.real.new_zeros(kspace.shape) if uncertainty else None
    return replace(zero_filled(kspace), uncertainty=certain)
