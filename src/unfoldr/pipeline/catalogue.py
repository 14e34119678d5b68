"""The MRI methods by name, and trained models in the same guise."""

from dataclasses import replace
from functools import cache, partial
from typing import Any, cast

from unfoldr.arguments import checked
from unfoldr.core.devices import Device, pick_device
from unfoldr.core.fastpath import inference_copy
from unfoldr.errors import UnfoldrError
from unfoldr.models.family import imported
from unfoldr.models.loading import Model, ModelSource, as_model, load_model, shipped
from unfoldr.models.recipes import family_of
from unfoldr.mri.auto.admm import UnrolledAdmm
from unfoldr.mri.auto.merger import Merger
from unfoldr.mri.auto.method import Auto
from unfoldr.options.groups import MethodSource
from unfoldr.options.methods import DEFAULT, METHODS, STREAMING, check_takes
from unfoldr.options.recon import Choice
from unfoldr.pipeline.method import (
    DefaultMethod,
    Method,
    in_stacks,
    one_by_one,
    recurrent,
    together,
    users_method,
)

_SERIES_TAKES = frozenset({"calibration", "maps", "trajectory"})


@checked
def choose(
    method: MethodSource | None = None,
    model: ModelSource | None = None,
    uncertainty: bool = False,
    device: Device | None = None,
    *,
    regularisation: float | None = None,
    iterations: int | None = None,
) -> Method:
    """A method by its name, a callable of the user's own or a trained model; by default ``auto``.

    It computes on `device`, or without one on the device of the samples that it is given.
    `regularisation` and `iterations` are for ``sense`` and ``l1-wavelet``, as in `reconstruct`.
    """
    choice = Choice(
        uncertainty,
        method=method,
        model=model,
        regularisation=regularisation,
        iterations=iterations,
    )
    if callable(method):
        chosen = method if isinstance(method, Method) else users_method(method)
    elif model is not None:
        chosen = _trained(model, uncertainty)
    else:
        chosen = _named(choice.name or DEFAULT, choice)
    if uncertainty and not chosen.uncertainty:
        check_takes(chosen.name, frozenset(), "uncertainty")
    return chosen if device is None else replace(chosen, device=pick_device(device))


def _named(name: str, choice: Choice) -> Method:
    found, uncertainty = METHODS[name], choice.uncertainty
    if found.function is None:
        trained = _trained(shipped(name), uncertainty)
        dynamic = cache(lambda live: _trained(shipped(STREAMING if live else "cine"), uncertainty))
        return DefaultMethod(**vars(trained), dynamic=dynamic) if name == DEFAULT else trained
    function = partial(imported(found.function), **found.keywords, **choice.settings)
    settings = ", ".join(f"{key} {value}" for key, value in choice.settings.items())
    facts: dict[str, Any] = {"takes": found.takes, "settings": settings}
    if found.given == "frames":
        return recurrent(name, function, **facts)
    if found.given == "series":
        return Method(name, together(function), "time", **facts)
    return Method(name, one_by_one(function), **facts)


def _trained(source: ModelSource, uncertainty: bool) -> Method:
    model = as_model(source)
    if (make := family_of(model.recipe.family).method) is None:
        raise UnfoldrError(
            f"{model.name} is a {model.recipe.family} model, and a scan needs an MRI one.",
            "Give one that was trained from a recipe such as image-iterative or auto-finetune.",
        )
    method: Method = imported(make)(model, uncertainty)
    return replace(method, model=f"{model.name} {model.digest}")


def scheme_method(model: Model, uncertainty: bool) -> Method:
    """That of one of the MRI paper's networks, which calibrate as GRAPPA does."""
    fill = cast(Any, model.network).reconstructor()
    return Method(model.name, one_by_one(fill), takes=METHODS["raki"].takes)


def admm_method(model: Model, uncertainty: bool) -> Method:
    """That of the default method's network for single slices, or of one fine-tuned from it."""
    network = cast(UnrolledAdmm, inference_copy(model.network))
    solve = in_stacks(Auto(network, _merger(), uncertainty))
    return Method(model.name, solve, uncertainty=uncertainty, partial_fourier=True, stacks=True)


def series_method(model: Model, uncertainty: bool) -> Method:
    """That of a network for time series, which is causal if it sees only the past."""
    from unfoldr.dynamic.offline import OfflineMethod  # A still need not wait for these.
    from unfoldr.dynamic.stream import Recurrence

    network: Any = inference_copy(model.network)
    if cast(Any, model.recipe).model.causal:
        start = partial(Recurrence, network, spatial_network())
        return recurrent(model.name, start, takes=METHODS[STREAMING].takes)
    offline = together(OfflineMethod(network, spatial_method(), uncertainty), uncertainty)
    return Method(model.name, offline, "time", uncertainty=uncertainty, takes=_SERIES_TAKES)


def spatial_network() -> UnrolledAdmm:
    """The default method's network for single slices, which gives a series its start."""
    return cast(UnrolledAdmm, inference_copy(load_model(shipped(DEFAULT)).network))


def spatial_method() -> Auto:
    """That network with its merger. It leaves the other side of partial Fourier empty."""
    return Auto(spatial_network(), _merger())


def _merger() -> Merger:
    return cast(Merger, inference_copy(load_model(shipped("merger")).network))
