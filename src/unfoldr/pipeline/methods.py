"""The MRI methods by name, and trained models in the same guise."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from unfoldr.core.memory import keep_freed_memory
from unfoldr.errors import UnfoldrError
from unfoldr.mri import espirit, grappa, raki, sense
from unfoldr.mri.conditioning import whiten
from unfoldr.mri.default import Default
from unfoldr.mri.kspace import KSpace, Reconstruction, Reconstructor, zero_filled
from unfoldr.mri.network import Network
from unfoldr.mri.unfolded import Unfolded
from unfoldr.tasks.models import load_model

DEFAULT = "auto"


@dataclass(frozen=True)
class Method:
    """A `Reconstructor` with the name, and the model if any, that outputs record."""

    name: str
    fill: Reconstructor
    model: str | None = None
    uncertainty: bool = False

    def __call__(self, kspace: KSpace) -> Reconstruction:
        """Reconstruct. A slice that is empty or fully sampled comes out as its plain transform."""
        if not kspace.mask.any() or not kspace.sampling.missing.any():
            certain = kspace.samples.real.new_zeros(kspace.shape) if self.uncertainty else None
            return replace(zero_filled(kspace), uncertainty=certain)
        keep_freed_memory()
        with torch.set_grad_enabled(kspace.samples.requires_grad):
            return self.fill(kspace)


def _whitened(fill: Reconstructor, kspace: KSpace) -> Reconstruction:
    """Run a method that expects white noise of unit variance on a scan as it was measured."""
    white = whiten(kspace)
    return white.restore(fill(white.kspace))


METHODS: dict[str, Reconstructor] = {
    "zero-filled": zero_filled,
    "grappa": partial(_whitened, grappa.grappa),
    "raki": raki.raki,
    "raki-paper": partial(raki.raki, paper=True),
    "sense": partial(_whitened, sense.sense),
    "l1-wavelet": partial(_whitened, sense.l1_wavelet),
}
"""The methods that need no weights."""


def choose(
    method: str | None = None, model: str | Path | None = None, uncertainty: bool = False
) -> Method:
    """The named method, or a trained model, or by default ``auto``."""
    name = (method or DEFAULT).lower()
    if name != DEFAULT and name not in METHODS:
        known = ", ".join([DEFAULT, *METHODS])
        raise UnfoldrError(f"There is no method {method!r}.", f"Use one of: {known}.")
    if name != DEFAULT and model is not None:
        raise UnfoldrError(f"{name} takes no model.", "Give --method or --model, not both.")
    if name == DEFAULT:
        chosen = _trained(DEFAULT if model is None else model, uncertainty)
    else:
        chosen = Method(name, METHODS[name])
    if uncertainty and not chosen.uncertainty:
        raise UnfoldrError(
            f"{chosen.name} gives no uncertainty map.",
            "Use the default method, or a model fine-tuned from it.",
        )
    return chosen


def _trained(source: str | Path, uncertainty: bool) -> Method:
    model = load_model(source)
    network, identity = model.network, f"{model.name} {model.digest}"
    if isinstance(network, Unfolded):
        fill = Default(network.requires_grad_(False), uncertainty)
        return Method(model.name, fill, identity, uncertainty)
    if isinstance(network, Network):
        return Method(model.name, network.reconstructor(), identity)
    raise UnfoldrError(
        f"{source} is a {model.recipe.family} model, and a scan needs an MRI reconstruction model.",
        "Give one that was trained from a recipe such as image-iterative or auto-finetune.",
    )


def suitable(kspace: KSpace) -> list[str]:
    """The methods that can reconstruct this slice."""
    centre, arrayed = min(kspace.calibration_shape), kspace.coils > 1
    if not kspace.sampling.missing.any():
        return [DEFAULT, "zero-filled"]
    suits = {
        DEFAULT: centre >= espirit.SMALLEST_CENTRE,
        "zero-filled": True,
        "grappa": arrayed and centre >= grappa.SMALLEST_CENTRE,
        "raki": arrayed and raki.suits(kspace),
        "sense": arrayed and centre >= espirit.SMALLEST_CENTRE,
        "l1-wavelet": centre >= espirit.SMALLEST_CENTRE,
    }
    return [name for name, fits in suits.items() if fits]
