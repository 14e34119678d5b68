"""Recover images and video from too few measurements.

The public names are imported on first use, so that ``unfoldr --help`` does not load torch.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "Effect": "mri.effect",
    "Fourier": "mri.encoding",
    "Image": "mri.data.image",
    "KSpace": "mri.data.kspace",
    "MaskSpec": "mri.data.masks",
    "Nufft": "mri.noncartesian.nufft",
    "Operator": "core.operators",
    "Reconstruction": "mri.data.kspace",
    "Scan": "mri.data.scan",
    "Sensitivities": "mri.encoding",
    "Shots": "mri.data.kspace",
    "Stream": "pipeline.streaming",
    "UnfoldrError": "errors",
    "choose": "pipeline.catalogue",
    "demo": "pipeline.demo",
    "denoise": "pipeline.inverse",
    "evaluate": "pipeline.evaluate",
    "evaluate_sequences": "pipeline.video.evaluate",
    "fit": "pipeline.fit",
    "info": "pipeline.info",
    "inspect_geometry": "pipeline.geometry",
    "load_model": "models.loading",
    "measure": "pipeline.video.sensing",
    "open_scan": "io.scans",
    "reconstruct": "pipeline.recon",
    "recover": "pipeline.video.sensing",
    "serve": "server.serve",
    "simulate": "pipeline.simulate",
    "sensitivity_maps": "mri.calibration",
    "solve": "pipeline.inverse",
    "solve_sequence": "pipeline.video.solve",
    "train": "pipeline.train",
    "undersample": "pipeline.undersample",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("unfoldr")
    if name == "progress":
        return import_module("unfoldr.progress")
    if name not in _HOMES:
        raise AttributeError(f"module 'unfoldr' has no attribute {name!r}")
    return getattr(import_module(f"unfoldr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
