"""The MRI methods by name, and trained models in the same guise."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from operator import methodcaller
from typing import Any, cast

from unfoldr.arguments import checked
from unfoldr.core.devices import Device, pick_device
from unfoldr.core.fastpath import inference_copy
from unfoldr.core.lazy import Lazy
from unfoldr.dynamic.classical import l1_l1_series
from unfoldr.dynamic.network import Causal, Offline
from unfoldr.dynamic.offline import OfflineMethod
from unfoldr.dynamic.series import SlidingWindow
from unfoldr.dynamic.stream import Recurrence
from unfoldr.errors import UnfoldrError
from unfoldr.models.loading import ModelSource, as_model, load_model, shipped
from unfoldr.mri import raki
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.auto.merger import Merger
from unfoldr.mri.auto.method import Auto
from unfoldr.mri.data.kspace import KSpace, zero_filled
from unfoldr.mri.data.plane import SMALLEST_ACS
from unfoldr.mri.grappa import grappa
from unfoldr.mri.network import Network
from unfoldr.mri.sense import l1_wavelet, sense
from unfoldr.pipeline.method import (
    DefaultMethod,
    Method,
    one_by_one,
    recurrent,
    together,
    users_method,
)

DEFAULT = "auto"
STREAMING = "streaming"

MethodSource = str | Callable[[KSpace], Any]

_ACS_ALONE = frozenset({"calibration"})
_CARTESIAN = frozenset({"calibration", "maps"})

METHODS = {
    method.name: method
    for method in (
        Method("zero-filled", one_by_one(zero_filled), takes=frozenset({"trajectory"})),
        Method("grappa", one_by_one(grappa), takes=_ACS_ALONE),
        Method("raki", one_by_one(partial(raki.raki, paper=True)), takes=_ACS_ALONE),
        Method("residual-raki", one_by_one(raki.raki), takes=_ACS_ALONE),
        Method("sense", one_by_one(sense)),
        Method("l1-wavelet", one_by_one(l1_wavelet)),
        recurrent("view-sharing", SlidingWindow, takes=frozenset()),
        Method("l1-l1", together(l1_l1_series), "time", takes=_CARTESIAN),
    )
}
"""The methods that need no weights."""


@checked
def choose(
    method: MethodSource | None = None,
    model: ModelSource | None = None,
    uncertainty: bool = False,
    device: Device | None = None,
) -> Method:
    """A method by its name, a callable of the user's own or a trained model; by default ``auto``.

    It computes on `device`, or without one on the device of the samples that it is given.
    """
    if method is None or isinstance(method, str):
        chosen = _named((method or DEFAULT).lower(), model, uncertainty)
    elif not callable(method) or model is not None:
        raise UnfoldrError(
            f"The method is a {type(method).__name__}{', beside a model' * (model is not None)}.",
            "Give a method's name, a callable that takes a KSpace, or a model.",
        )
    else:
        chosen = method if isinstance(method, Method) else users_method(method)
    if uncertainty and not chosen.uncertainty:
        raise UnfoldrError(
            f"{chosen.name} gives no uncertainty map.",
            "Use the default method, or a model fine-tuned from it.",
        )
    return chosen if device is None else replace(chosen, device=pick_device(device))


def spatial_network() -> UnrolledAdmm:
    """The default method's network for single slices, which gives a series its start."""
    return cast(UnrolledAdmm, inference_copy(load_model(shipped(DEFAULT)).network))


def spatial_method() -> Auto:
    """That network with its merger. It leaves the other side of partial Fourier empty."""
    return Auto(spatial_network(), _merger())


def _merger() -> Merger:
    return cast(Merger, inference_copy(load_model(shipped("merger")).network))


def suitable(kspace: KSpace, timed: bool = False) -> list[str]:
    """The methods that can reconstruct this slice, which is a frame of a series if `timed`."""
    if not kspace.sampling.on_grid:
        return [
            DEFAULT,
            *(name for name, method in METHODS.items() if "trajectory" in method.takes),
        ]
    if not kspace.sampling.missing.any():
        return [DEFAULT, "zero-filled"]
    calibrated = min(kspace.calibration_shape) >= SMALLEST_ACS
    parallel = calibrated and kspace.coils > 1
    suited = {
        DEFAULT: calibrated,
        "zero-filled": True,
        "grappa": parallel,
        **dict.fromkeys(("raki", "residual-raki"), parallel and raki.suits(kspace)),
        "sense": parallel,
        "l1-wavelet": calibrated,
        "view-sharing": timed,
        **dict.fromkeys(("l1-l1", STREAMING), timed and calibrated),
    }
    return [name for name, suits in suited.items() if suits]


def _named(name: str, model: ModelSource | None, uncertainty: bool) -> Method:
    if name not in (known := [DEFAULT, *METHODS, STREAMING]):
        raise UnfoldrError(f"There is no method {name!r}.", f"Use one of: {', '.join(known)}.")
    if name != DEFAULT and model is not None:
        raise UnfoldrError(f"{name} takes no model.", "Give --method or --model, not both.")
    if name in METHODS:
        return METHODS[name]
    trained = _trained(shipped(name) if model is None else model, uncertainty)
    if name != DEFAULT or model is not None:
        return trained
    dynamic = cache(lambda live: _trained(shipped(STREAMING if live else "cine"), uncertainty))
    return DefaultMethod(**vars(trained), dynamic=dynamic)


def _trained(source: ModelSource, uncertainty: bool) -> Method:
    model = as_model(source)
    weights = f"{model.name} {model.digest}"
    method = partial(Method, model.name, model=weights)
    if isinstance(model.network, Network):
        return method(one_by_one(model.network.reconstructor()), takes=_ACS_ALONE)
    network = inference_copy(model.network)
    if isinstance(network, UnrolledAdmm):
        solve = one_by_one(Auto(network, _merger(), uncertainty), uncertainty)
        return method(
            lambda block: solve(Lazy(methodcaller("mirrored"), block)), uncertainty=uncertainty
        )
    if isinstance(network, Offline):
        offline = OfflineMethod(network, spatial_method(), uncertainty)
        return method(together(offline, uncertainty), "time", uncertainty=uncertainty)
    if isinstance(network, Causal):
        start = partial(Recurrence, network, spatial_network())
        return recurrent(model.name, start, model=weights, takes=_CARTESIAN)
    raise UnfoldrError(
        f"{model.name} is a {model.recipe.family} model, and a scan needs an MRI one.",
        "Give one that was trained from a recipe such as image-iterative or auto-finetune.",
    )
