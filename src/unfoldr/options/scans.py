"""The options of the other commands that read MRI scans."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

from unfoldr.errors import UnfoldrError
from unfoldr.models.loading import ModelSource
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.options.groups import (
    Computing,
    MethodSource,
    Name,
    Reading,
    Solving,
    Source,
    Tuning,
    Writing,
    known_methods,
    listed,
    models_to_load,
    to_read,
)
from unfoldr.options.methods import DEFAULT, check_takes, entry
from unfoldr.options.outputs import check_output
from unfoldr.options.record import file_to_write, folder_to_write, positive, within


def masks_to_make(flag: str, given: object) -> None:
    for mask in listed(given):
        if isinstance(mask, MaskSpec):
            mask.check()
        to_read(flag, mask)


def _pattern(flag: str, pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        raise UnfoldrError(
            f"{flag} {pattern} is no regular expression: {error}.",
            "Give one that matches the subject's part of a name, such as sub-[0-9]+.",
        ) from error


@dataclass(frozen=True)
class InfoOptions(Reading):
    """Say what a scan's file holds, and which methods suit it."""

    path: Annotated[Name, to_read]
    """Siemens, GE, Philips, Bruker, ISMRMRD, fastMRI, MATLAB, BART, NumPy or HDF5; or a folder."""


@dataclass(frozen=True)
class UndersampleOptions(Reading, Writing):
    """Keep only the samples of a mask, as a faster scan would have."""

    source: Annotated[Name, to_read]
    """A scan's file, or a folder of them."""
    output: Name
    """The k-space: .npy, .mat, .cfl or fastMRI's .h5; along a trajectory, .h5. For a folder, a
    folder."""
    mask: Annotated[MaskSpec | None, masks_to_make] = None
    """By default every 4th line and 24 centre lines. All of a scan's slices get the same, and a
    scan on a trajectory keeps some of its shots."""
    _: KW_ONLY
    format: str | None = None
    """The suffix of a folder's outputs. By default the input's own, or else npy."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_output(self.source, Path(self.output), "k-space", self.format, self.overwrite)


@dataclass(frozen=True)
class EvalOptions(Tuning, Reading, Computing, Writing):
    """Score methods, trained models and saved images on the same data.

    A fully sampled scan is undersampled and is its own reference. An undersampled scan is scored
    on measured samples that the methods do not get. A video is measured and recovered.
    """

    source: Source | Sequence[Source] | Mapping[str, Source]
    """A scan, a video or an array of frames, or a folder of them. Of several scans, a bad one is
    listed and the rest are scored.

    Or an array or tensor of k-space, a list of scans, or a dict of them by name."""
    methods: Annotated[
        MethodSource | Sequence[MethodSource] | Mapping[str, MethodSource], known_methods
    ] = ()
    """The methods to score. By default zero-filled, and if no model is given, grappa and auto.

    They are names, or callables as for `reconstruct`; in a dict, by what to call them."""
    models: Annotated[ModelSource | Sequence[ModelSource], models_to_load] = ()
    """Run folders, model files or the names of shipped models.

    Or what `load_model` gave."""
    _: KW_ONLY
    images: Mapping[str, Source] | None = None
    """Folders of images that other programs made, named like the scans. {accel} in a path stands
    for each rate.

    The keys are what to call them. For one scan, each may be a file or an array."""
    mask: Annotated[MaskSpec | Source | Sequence[MaskSpec | Source] | None, masks_to_make] = None
    """A `MaskSpec`, or an array of ones and zeros or its file; or a list of those, for a sweep. By
    default every 4th line and 24 centre lines."""
    baseline: str | None = None
    """What the others are compared with, scan by scan. By default the first method."""
    subject: Annotated[str | None, _pattern] = None
    """A regular expression for the part of a scan's name that tells whose it is. By default the
    files say, or else each is a subject."""
    fit_scale: bool = False
    """Scale each method's image of a scan to the reference, by least squares."""
    lesions: bool = False
    """Also put small spots into the reference, and report how much of them is kept."""
    csv: Annotated[Name | None, file_to_write(".csv")] = None
    """Write a table with a row for each scan, method and mask."""
    report: Annotated[Name | None, file_to_write(".html", ".htm")] = None
    """Write one HTML page with the scores, plots, images and error maps."""

    def __post_init__(self) -> None:
        super().__post_init__()
        to_read("--source", [] if isinstance(self.source, Mapping) else self.source)
        to_read("--images", [each for each in listed(self.images) if "{accel}" not in str(each)])
        names = [each or DEFAULT for each in listed(self.scored) if isinstance(each, str)]
        takes = frozenset[str]().union(*(entry(name).takes for name in names))
        for setting in self.settings:
            check_takes("This choice of methods", takes, setting)
        if len(names) == len(self.scored) and not self.models:
            keys = self.methods if isinstance(self.methods, Mapping) else map(str.lower, names)
            self.check_baseline([*keys, *(self.images or ())])

    @property
    def scored(self) -> Mapping[str, Any] | list[Any]:
        """The methods that were given, or else the usual ones."""
        asked = self.methods if isinstance(self.methods, Mapping) else listed(self.methods)
        return asked or (["zero-filled"] if self.models else ["zero-filled", "grappa", DEFAULT])

    def check_baseline(self, names: Sequence[str]) -> None:
        """Models and callables have their `names` only when they are loaded."""
        if self.baseline is not None and self.baseline not in names:
            raise UnfoldrError(
                f"The baseline {self.baseline!r} is not among the methods.",
                f"Add it to them, or use one of: {', '.join(names)}.",
            )


@dataclass(frozen=True)
class GeometryOptions(Writing):
    """Show the frozen linear map, the frames and the linear regions of a trained MRI network."""

    model: Annotated[Name, models_to_load]
    """A run folder or a .safetensors file."""
    scan: Annotated[Name, to_read]
    """A scan. If it is fully sampled, it is undersampled as in the model's training."""
    output: Annotated[Name, folder_to_write]
    """The folder for the images and summary.json."""
    _: KW_ONLY
    pixel: tuple[int, int] | None = None
    """The row and column whose basis images are drawn. By default the centre."""
    plane: int | None = None
    """The slice, counted from zero. By default the middle one."""
    axes: str | None = None
    """The names of an array's axes, such as kx,ky,coil."""


@dataclass(frozen=True)
class ServeOptions(Solving):
    """Reconstruct at the scanner, as an ISMRMRD streaming server.

    The method is for clients that name none of ours. It runs until it is interrupted.
    """

    port: Annotated[int, within(0, 65535)] = 9002
    """With 0, any free one."""
    host: str = "127.0.0.1"
    """The address to listen on. The protocol has no login or encryption."""
    _: KW_ONLY
    scanner: bool = False
    """Send images as a scanner's console takes them: 16-bit integers on one scale, one for each
    partition, and the phase as a series of its own."""
    connections: Annotated[int, positive()] = 8
    """How many clients may be connected at once."""
    memory: Annotated[float, positive()] = 16
    """The GiB of readouts and series that are held for each."""
    idle: Annotated[float, positive()] = 600
    """The seconds that a client may leave between its messages."""
    stdio: bool = False
    """In place of listening, answer one scan from standard input on standard output."""
    background: bool = False
    """Return as soon as the server listens."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.host:
            raise UnfoldrError("--host is empty.", "Give an address, such as 127.0.0.1.")
        if self.stdio and (self.background or os.isatty(0) or os.isatty(1)):
            raise UnfoldrError(
                "--stdio needs a pipe or a file on both sides, and does not run in the background.",
                "Run it as in: unfoldr serve --stdio < readouts > images",
            )
