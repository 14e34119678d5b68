"""A way to reconstruct, as the commands run it: on blocks of planes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import methodcaller
from typing import Any, ClassVar

import numpy as np
import torch

from unfoldr.arguments import checked
from unfoldr.core.lazy import Lazy
from unfoldr.core.memory import keep_freed_memory
from unfoldr.dynamic.linear import LinearSeries, average_plus_change
from unfoldr.dynamic.series import (
    CYCLE,
    SeriesReconstructor,
    TimeAverage,
    referencing,
    with_reference,
)
from unfoldr.errors import UnfoldrError
from unfoldr.io.kinds import SOFTWARE
from unfoldr.mri.auto.method import Auto
from unfoldr.mri.data.kspace import KSpace, Reconstruction, Reconstructor, zero_filled
from unfoldr.mri.data.layout import middle_series, need_each_other
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.slice_grappa import bands_of
from unfoldr.options.methods import check_takes
from unfoldr.pipeline.blocks import series_of
from unfoldr.pipeline.plan import Joining, joining

Causal = Callable[[Sequence[KSpace]], Reconstructor]
"""Makes the state of a series, which is then called with each frame in turn. It is given the frames
that are known already, if any, ending with the neighbour of the next one."""


@dataclass(frozen=True)
class Method:
    """A `Reconstructor`, with what its outputs record and what it needs to be given.

    Attributes:
        solve: Completes a block of planes.
        joins: ``time`` if a block must be all the frames of a slice. With None, it is any planes.
        stacks: Whether it gains from a block whose planes have a `joint`.
        frames: Whether it gains from a block of frames that follow each other.
        model: The name and digest of its weights.
        settings: The options that the user tuned it with, in words.
        partial_fourier: Whether it recovers the unmeasured side of a partial Fourier scan.
        uncertainty: Whether its results have an uncertainty map.
        takes: What it uses of a scan beyond the samples: ``calibration``, ``maps``, ``trajectory``
            and ``bands``.
        device: Where it computes. With None, that is where the samples are.
        thread_safe: Whether several blocks may be solved at once.
        causal: Takes a series frame by frame, if the method needs only the past.
        joining: What `suited_to` found that the frames need.
        adapts: Whether `suited_to` may give another method, and so takes any series live.
    """

    name: str
    solve: SeriesReconstructor
    joins: str | None = None
    model: str | None = None
    uncertainty: bool = False
    takes: frozenset[str] = frozenset({"calibration", "maps", "trajectory", "bands"})
    device: torch.device | None = None
    thread_safe: bool = True
    causal: Causal | None = None
    joining: Joining = Joining.NOTHING
    settings: str = ""
    partial_fourier: bool = False
    stacks: bool = False
    frames: bool = False
    adapts: ClassVar[bool] = False

    @property
    def record(self) -> dict[str, str]:
        """What its outputs say of their making."""
        record = {**SOFTWARE, "method": self.name, "model": self.model or "none"}
        return record | {"settings": self.settings} if self.settings else record

    @checked
    def __call__(self, kspace: KSpace) -> Reconstruction:
        """Reconstruct one slice."""
        return next(self.run([kspace]))

    def series(self, frames: Sequence[KSpace]) -> Iterator[Reconstruction]:
        """Reconstruct the frames of one slice, in order."""
        return self.suited_to(frames).run(frames)

    def planned(self, scan: Scan, live: bool = False) -> "Method":
        """The method for a `scan`. If it is `live`, that has only the frames so far."""
        if scan.bands == 1:
            return self.suited_to(middle_series(scan), series_of(scan), live)
        check_takes(self.name, self.takes, "bands")
        return self

    def suited_to(
        self,
        frames: Sequence[KSpace],
        series: Iterable[Sequence[KSpace]] | None = None,
        live: bool = False,
    ) -> "Method":
        """The method for `frames`, or for all the `series` of a scan that are sampled like them.

        One for single slices calibrates frames on their time average, if they need each other.
        """
        if self.joins or "calibration" not in self.takes or not need_each_other(frames):
            return self

        def causal(past: Sequence[KSpace]) -> Reconstructor:
            referenced = referencing(past)
            return lambda frame: self.alone(referenced(frame))

        return replace(
            self,
            solve=lambda block: self.solve(with_reference(block)),
            joins="time",
            causal=causal,
            joining=Joining.CALIBRATION,
        )

    def alone(self, plane: KSpace) -> Reconstruction:
        """Solve one plane where it lies."""
        return next(iter(self.solve([plane])))

    def then(self, finish: Callable[[KSpace, Reconstruction], Reconstruction]) -> "Method":
        """With a last step for each plane and its result. Call it after `suited_to`."""
        return replace(self, solve=lambda block: map(finish, block, self.solve(block)))

    def run(self, block: Sequence[KSpace]) -> Iterator[Reconstruction]:
        """Solve a block on the method's device."""
        keep_freed_memory()
        if self.device:
            block = Lazy(partial(KSpace.to, device=self.device), block)
        if "trajectory" not in self.takes and not block[0].sampling.on_grid:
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
        dynamic: Loads the temporal network, which is the causal one if asked for `live`.
    """

    dynamic: Callable[[bool], Method] = field(kw_only=True)
    adapts: ClassVar[bool] = True

    def suited_to(
        self,
        frames: Sequence[KSpace],
        series: Iterable[Sequence[KSpace]] | None = None,
        live: bool = False,
    ) -> Method:
        match found := joining(frames, series or [frames]):
            case Joining.NEIGHBOURS:
                network = self.dynamic(live)
                name = network.name if live else self.name
                return replace(
                    network, name=name, device=self.device, joining=found, partial_fourier=True
                )
            case Joining.AVERAGE:
                linear = partial(average_plus_change, fill=self.alone, uncertainty=self.uncertainty)
                return replace(
                    self,
                    solve=together(linear, self.uncertainty),
                    joins="time",
                    model=self.model if TimeAverage.of(frames).latest.mirrored().has_gaps else None,
                    causal=partial(LinearSeries, fill=self.alone),
                    joining=found,
                )
        return super().suited_to(frames)


def recurrent(name: str, start: Callable[[], Reconstructor], **fields: Any) -> Method:
    """The method that hands a series frame by frame to a state, which `start` makes."""

    def causal(past: Sequence[KSpace]) -> Reconstructor:
        state = start()
        for frame in past[-CYCLE:]:
            state(frame)
        return state

    solve = together(lambda frames: map(start(), frames))
    return Method(name, solve, "time", causal=causal, **fields)


def one_by_one(fill: Reconstructor, uncertainty: bool = False) -> SeriesReconstructor:
    """`fill` for each plane with gaps. An empty or a full one comes out as its plain transform.

    One solve gives all the bands of a multiband group, which follow each other in a block.
    """

    def solve(block: Sequence[KSpace]) -> Iterator[Reconstruction]:
        due = list[Reconstruction]()
        for plane in block:
            if not (due and plane.bands and plane.bands.own):
                with torch.set_grad_enabled(plane.samples.requires_grad):
                    made = fill(plane) if _has_work(plane) else _plain(plane, uncertainty)
                due = [made] if plane.bands and plane.bands.own else [made, *bands_of(made)[1:]]
            yield due.pop(0)

    return solve


def in_stacks(auto: Auto) -> SeriesReconstructor:
    """Planes with a `joint` together, and others `one_by_one`. It recovers partial Fourier."""

    def solve(block: Sequence[KSpace]) -> Iterable[Reconstruction]:
        planes = Lazy(methodcaller("mirrored"), block)
        if not (planes[0].joint and any(map(_has_work, planes))):
            return one_by_one(auto, auto.uncertainty)(planes)
        with torch.set_grad_enabled(planes[0].samples.requires_grad):
            pairs = zip(planes, auto.together(list(planes)), strict=True)
        return (made if _has_work(own) else _plain(own, auto.uncertainty) for own, made in pairs)

    return solve


def together(follow: SeriesReconstructor, uncertainty: bool = False) -> SeriesReconstructor:
    """`follow` for the frames that are not empty, if any of them has gaps."""

    def solve(frames: Sequence[KSpace]) -> Iterator[Reconstruction]:
        states = [(bool(frame.samples.any()), frame.has_gaps) for frame in frames]
        needed = any(map(all, states))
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
            images = torch.as_tensor(values, device=kspace.samples.device)
            return Reconstruction.of_images(images.reshape(-1, *kspace.shape))
        if isinstance(given, Reconstruction) and given.kspace.shape[1:] == kspace.shape:
            return given
        found = given.kspace if isinstance(given, Reconstruction) else given
        size = f" of the shape {tuple(found.shape)}" if hasattr(found, "shape") else ""
        raise UnfoldrError(
            f"{name} returned a {type(given).__name__}{size}.",
            f"Return a Reconstruction, coil images or an image, of the size {kspace.shape}.",
        )

    return Method(name, partial(map, solve), thread_safe=False)


def _has_work(kspace: KSpace) -> bool:
    return kspace.has_gaps and bool(kspace.samples.any())


def _plain(kspace: KSpace, uncertainty: bool) -> Reconstruction:
    certain = kspace.samples.real.new_zeros(kspace.shape) if uncertainty else None
    return replace(zero_filled(kspace), uncertainty=certain)
