"""The MRI methods by name, and trained models in the same guise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple, cast

import torch

from unfoldr.core.fastpath import inference_copy
from unfoldr.core.memory import keep_freed_memory
from unfoldr.dynamic import classical
from unfoldr.dynamic.network import Causal, Offline
from unfoldr.dynamic.offline import OfflineMethod
from unfoldr.dynamic.series import (
    Lazy,
    SeriesReconstructor,
    interleaved,
    view_sharing,
    with_reference,
)
from unfoldr.dynamic.stream import streamed
from unfoldr.errors import UnfoldrError
from unfoldr.models.loading import ModelSource, as_model, load_model, shipped
from unfoldr.mri import espirit, grappa, raki, sense
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.auto.method import Auto
from unfoldr.mri.conditioning import whiten
from unfoldr.mri.data.kspace import KSpace, Reconstruction, Reconstructor, zero_filled
from unfoldr.mri.network.model import Network

DEFAULT = "auto"
STREAMING = "streaming"


@dataclass(frozen=True)
class Method:
    """A way to reconstruct, with the name, and the model if any, that outputs record.

    Attributes:
        fill: Completes one slice. A method that needs a series has none.
        follow: Completes the frames of a series together. A method for single slices has none.
        partner: Loads the method that takes over for a series.
    """

    name: str
    fill: Reconstructor | None = None
    model: str | None = None
    uncertainty: bool = False
    follow: SeriesReconstructor | None = None
    partner: Callable[[], "Method"] | None = None

    def __call__(self, kspace: KSpace) -> Reconstruction:
        """Reconstruct. A slice that is empty or fully sampled comes out as its plain transform."""
        if not _has_gaps(kspace):
            certain = kspace.samples.real.new_zeros(kspace.shape) if self.uncertainty else None
            return replace(zero_filled(kspace), uncertainty=certain)
        if self.fill is None:
            raise UnfoldrError(
                f"{self.name} is for time series, and this scan has no time axis.",
                "Name it, as in --axes time,coil,ky,kx, or use the default method.",
            )
        keep_freed_memory()
        with torch.set_grad_enabled(kspace.samples.requires_grad):
            return self.fill(kspace)

    def series(self, frames: Sequence[KSpace]) -> Iterator[Reconstruction]:
        """Reconstruct the frames of one slice, in order. An empty frame stays empty."""
        method = self.for_series(mixed := interleaved(frames))
        if method.follow is None or len(frames) < 2:
            lend = mixed and self.fill is not zero_filled
            yield from map(method, with_reference(frames) if lend else frames)
            return
        keep_freed_memory()
        states = [(bool(frame.mask.any()), _has_gaps(frame)) for frame in frames]
        measured = [at for at, (some, _) in enumerate(states) if some]
        if not any(gaps for _, gaps in states):
            yield from map(method, frames)
            return
        results = iter(method.follow(Lazy(frames.__getitem__, measured)))
        for at, (some, _) in enumerate(states):
            yield next(results) if some else method(frames[at])

    def for_series(self, mixed: bool) -> "Method":
        """The method that `series` uses, if the frames' masks are interleaved (`mixed`) or not."""
        return self.partner() if self.partner and mixed else self


def _has_gaps(kspace: KSpace) -> bool:
    return bool(kspace.mask.any() and kspace.sampling.missing.any())


def _whitened(fill: Reconstructor, kspace: KSpace) -> Reconstruction:
    """Run a method that expects white noise of unit variance on a scan as it was measured."""
    white = whiten(kspace)
    return white.restore(fill(white.kspace))


def _calibrates(least: int, coils: int, kspace: KSpace) -> bool:
    return min(kspace.calibration_shape) >= least and kspace.coils >= coils


class _Entry(NamedTuple):
    fill: Reconstructor | None = None
    suits: Callable[[KSpace], bool] = partial(_calibrates, espirit.SMALLEST_CENTRE, 1)
    follow: SeriesReconstructor | None = None


METHODS = {
    "zero-filled": _Entry(zero_filled, partial(_calibrates, 0, 1)),
    "grappa": _Entry(
        partial(_whitened, grappa.grappa), partial(_calibrates, grappa.SMALLEST_CENTRE, 2)
    ),
    "raki": _Entry(raki.raki, lambda kspace: kspace.coils > 1 and raki.suits(kspace)),
    "raki-paper": _Entry(partial(raki.raki, paper=True), lambda _: False),
    "sense": _Entry(
        partial(_whitened, sense.sense), partial(_calibrates, espirit.SMALLEST_CENTRE, 2)
    ),
    "l1-wavelet": _Entry(partial(_whitened, sense.l1_wavelet)),
    "view-sharing": _Entry(follow=view_sharing, suits=partial(_calibrates, 0, 1)),
    "l1-l1": _Entry(follow=classical.l1_l1_series),
}
"""The methods that need no weights, and the slices for which `info` suggests each."""


def choose(
    method: str | None = None, model: ModelSource | None = None, uncertainty: bool = False
) -> Method:
    """The named method, or a trained model, or by default ``auto``."""
    name = (method or DEFAULT).lower()
    if name not in (known := [DEFAULT, *METHODS, STREAMING]):
        raise UnfoldrError(f"There is no method {method!r}.", f"Use one of: {', '.join(known)}.")
    if name != DEFAULT and model is not None:
        raise UnfoldrError(f"{name} takes no model.", "Give --method or --model, not both.")
    if name in METHODS:
        chosen = Method(name, METHODS[name].fill, follow=METHODS[name].follow)
    else:
        chosen = _trained(shipped(name) if model is None else model, uncertainty)
    if name == DEFAULT and model is None:
        partner = cache(lambda: replace(_trained(shipped("cine"), uncertainty), name=DEFAULT))
        chosen = replace(chosen, partner=partner)
    if uncertainty and not chosen.uncertainty:
        raise UnfoldrError(
            f"{chosen.name} gives no uncertainty map.",
            "Use the default method, or a model fine-tuned from it.",
        )
    return chosen


def spatial_network() -> UnrolledAdmm:
    """The default method's network for single slices, which gives a series its start."""
    return cast(UnrolledAdmm, load_model(shipped(DEFAULT)).network.requires_grad_(False))


def _trained(source: ModelSource, uncertainty: bool) -> Method:
    model = as_model(source)
    method = Method(model.name, model=f"{model.name} {model.digest}")
    if isinstance(model.network, Network):
        return replace(method, fill=model.network.reconstructor())
    network = inference_copy(model.network)
    if isinstance(network, UnrolledAdmm):
        return replace(method, fill=Auto(network, uncertainty), uncertainty=uncertainty)
    if isinstance(network, Offline):
        follow = OfflineMethod(network, spatial_network(), uncertainty)
        return replace(method, follow=follow, uncertainty=uncertainty)
    if isinstance(network, Causal):
        return replace(method, follow=partial(streamed, network, spatial_network()))
    raise UnfoldrError(
        f"{model.name} is a {model.recipe.family} model, and a scan needs an MRI one.",
        "Give one that was trained from a recipe such as image-iterative or auto-finetune.",
    )


def suitable(kspace: KSpace, timed: bool = False) -> list[str]:
    """The methods that can reconstruct this slice, which is a frame of a series if `timed`."""
    if not kspace.sampling.missing.any():
        return [DEFAULT, "zero-filled"]
    entries = {DEFAULT: _Entry(zero_filled), **METHODS, STREAMING: _Entry()}
    return [name for name, e in entries.items() if (e.fill or timed) and e.suits(kspace)]
