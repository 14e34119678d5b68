"""The MRI methods by name, and trained models in the same guise."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch

from unfoldr.errors import UnfoldrError
from unfoldr.mri import grappa
from unfoldr.mri.conditioning import whiten
from unfoldr.mri.kspace import KSpace, Reconstruction, Reconstructor, zero_filled
from unfoldr.tasks.models import load_model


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
            certain = torch.zeros(kspace.shape) if self.uncertainty else None
            return replace(zero_filled(kspace), uncertainty=certain)
        with torch.set_grad_enabled(kspace.samples.requires_grad):
            return self.fill(kspace)


def _whitened(fill: Reconstructor, kspace: KSpace) -> Reconstruction:
    white = whiten(kspace)
    return white.restore(fill(white.kspace))


METHODS: dict[str, Callable[[], Reconstructor]] = {
    "auto": lambda: partial(_whitened, grappa.grappa),
    "zero-filled": lambda: zero_filled,
    "grappa": lambda: partial(_whitened, grappa.grappa),
}


def choose(
    method: str | None = None, model: str | Path | None = None, uncertainty: bool = False
) -> Method:
    """The named method, or a trained model, or by default ``auto``."""
    if model is not None:
        loaded = load_model(model)
        return Method(loaded.name, loaded.network.reconstructor(), f"{loaded.name} {loaded.digest}")
    name = (method or "auto").lower()
    if name not in METHODS:
        raise UnfoldrError(f"There is no method {method!r}.", f"Use one of: {', '.join(METHODS)}.")
    return Method(name, METHODS[name]())


def suitable(kspace: KSpace) -> list[str]:
    """The methods that can reconstruct this slice."""
    return list(METHODS)
