"""The options that several commands share, and the types of their values."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from numpy.typing import NDArray

from unfoldr.arguments import Tensor, TorchDevice
from unfoldr.errors import UnfoldrError
from unfoldr.io.targets import existing
from unfoldr.models.loading import ModelSource, model_file
from unfoldr.mri.data.arrays import listed_axes
from unfoldr.mri.data.masks import SPOKES
from unfoldr.mri.data.parts import without_parts
from unfoldr.options.methods import DEFAULT, METHODS, check_takes, entry
from unfoldr.options.record import Options, within

Name = str | Path
Source = Name | NDArray[Any] | Tensor
MethodSource = str | Callable[..., Any]

_ENCODED = ("ky", "kx"), ("shot", "sample")


def listed(given: object) -> list[Any]:
    """What an option holds that may be one thing, or a list or a dict of them."""
    if isinstance(given, Mapping):
        return list(given.values())
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def to_read(flag: str, given: object) -> None:
    """The check of files and folders to read. Arrays pass."""
    for name in listed(given):
        if isinstance(name, Name) and not os.path.isdir(name):  # noqa: PTH112
            existing(Path(name))


def models_to_load(flag: str, given: object) -> None:
    for name in listed(given):
        if isinstance(name, Name):
            model_file(name)


def known_methods(flag: str, given: object) -> None:
    for name in listed(given):
        if isinstance(name, str):
            entry(name or DEFAULT)


def _trajectory(flag: str, given: object) -> None:
    named = isinstance(given, Name) and str(given).lower() not in SPOKES
    if named and not any(Path(f"{given}{end}").is_file() for end in ("", ".cfl")):
        raise UnfoldrError(
            f"There is no trajectory {given}.", f"Give a file, or one of: {', '.join(SPOKES)}."
        )


def _device(flag: str, given: object) -> None:
    """Only torch can tell whether the machine has it."""
    if not re.fullmatch(r"((cpu|cuda|mps)(:\d+)?)?", str(given).lower()):
        raise UnfoldrError(
            f"This machine has no device {str(given)!r}.", "Use one of: cpu, cuda, cuda:1, mps."
        )


@dataclass(frozen=True, kw_only=True)
class Reading(Options):
    """How a scan is read, where its file leaves that open."""

    axes: str | Sequence[str] | None = None
    """The names of an array's axes, such as kx,ky,coil or echo,coil,ky,kx. Real and imaginary
    parts are complex, or coil+complex where they alternate along the coils."""
    variable: str | None = None
    """Which MATLAB array, ISMRMRD group or twix measurement, if there are several."""
    trajectory: Annotated[Source | None, _trajectory] = None
    """For radial, spiral or 3-D shots: a .npy, .cfl, .mat or Pulseq .seq file; or for plain spokes
    radial180, radial360 or golden.

    It may be an array."""
    matrix: Annotated[int | None, within(16, 8192)] = None
    """The image's side, on a trajectory. By default its reach decides."""
    frame_shots: Annotated[int | None, within(1)] = None
    """Cut a scan on a trajectory into frames of this many shots."""
    multiband: Annotated[int | None, within(1, 16)] = None
    """How many slices were excited together, in an array of (group, coil, ky, kx). Give the
    single-band scans of all slices as the reference."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.axes:
            # Only the files tell whether the samples lie on the grid, so either kind passes.
            likely, other = _ENCODED if self.trajectory is None else reversed(_ENCODED)
            try:
                listed_axes(without_parts(self.axes), other)
            except UnfoldrError:
                listed_axes(without_parts(self.axes), likely)


@dataclass(frozen=True, kw_only=True)
class Computing(Options):
    """Where the work is done."""

    device: Annotated[str | TorchDevice | None, _device] = None
    """cpu, cuda, cuda:1 or mps. By default CUDA where present, or else the CPU.

    A tensor is reconstructed on its own device."""


@dataclass(frozen=True, kw_only=True)
class Writing(Options):
    """What the outputs may replace."""

    overwrite: bool = False
    """Also replace files that are not unfoldr's own of the same kind, but never an input."""


@dataclass(frozen=True, kw_only=True)
class Tuning(Options):
    """The settings of the methods that take them, each as a keyword of its function."""

    regularisation: Annotated[float | None, within(0)] = None
    """The weight λ of sense (try 0.001 to 0.1) or l1-wavelet (try 0.0005 to 0.02), where bright
    tissue is 1. By default the noise level sets it."""
    iterations: Annotated[int | None, within(1)] = None
    """For sense and l1-wavelet: the most steps of the solver. By default 40 and 60."""

    @property
    def settings(self) -> dict[str, Any]:
        """Those that were given."""
        return {name: value for name, value in self.part(Tuning).items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class Solving(Computing):
    """The method, and where it runs."""

    method: Annotated[MethodSource | None, known_methods] = None
    """auto (the default), zero-filled, grappa, raki, residual-raki, sense or l1-wavelet; for a time
    series also streaming, l1-l1 or view-sharing.

    Or any callable from a `KSpace` to a `Reconstruction` or an image."""
    model: Annotated[ModelSource | None, models_to_load] = None
    """A trained model's run folder or file, in place of a method.

    Or what `load_model` gave."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model is not None and self.name != DEFAULT:
            raise UnfoldrError(
                f"{self.name or 'A method of your own'} takes no model.",
                "Give --method or --model, not both.",
            )

    @property
    def name(self) -> str | None:
        """The method's name, unless it is a callable."""
        return None if callable(self.method) else (self.method or DEFAULT).lower()

    def require(self, *wanted: str) -> None:
        """Refuse what a named method does not take. A model tells when it is loaded."""
        if self.name and self.model is None:
            for what in wanted:
                check_takes(self.name, METHODS[self.name].takes, what)
