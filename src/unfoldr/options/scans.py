"""The options of the commands that read MRI scans."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from unfoldr.atomic import check_writable
from unfoldr.errors import UnfoldrError
from unfoldr.io.images.bids import is_bids_name, part_names
from unfoldr.io.outputs import check_name, dotted, output_suffix
from unfoldr.io.scans import is_collection
from unfoldr.io.targets import Target, check_targets
from unfoldr.models.loading import ModelSource
from unfoldr.mri.data.image import COMPANIONS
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
from unfoldr.options.record import Options, file_to_write, folder_to_write, positive, within

Combination = Literal["rss", "sense"]

OUTPUT_KINDS = ("image", *["image"] * len(COMPANIONS), "k-space", "maps", "table", "plot")
"""What each of `ReconOptions.files` holds."""


def field_of_view(flag: str, fov: float | str | Sequence[float]) -> list[float]:
    """Its one to three lengths."""
    try:
        lengths = [*map(float, re.split("[xX×,]", fov) if isinstance(fov, str) else listed(fov))]
    except ValueError:
        lengths = []
    if not 1 <= len(lengths) <= 3 or not all(1e-3 < length < 1e5 for length in lengths):
        raise UnfoldrError(
            f"{flag} {fov} is no field of view.",
            "Give millimetres along the readout, the phase and the slice, such as 256x192x3.",
        )
    return lengths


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


def _is_folder(name: object) -> bool:
    return isinstance(name, Name) and os.path.isdir(name)  # noqa: PTH112


def _many(source: object) -> bool:
    return isinstance(source, Name) and is_collection(Path(source))


def _check_output(
    source: object, output: Path, kind: str, format: str | None, overwrite: bool
) -> None:
    """Refuse a file's name, or for many scans a folder's, that cannot take this `kind`."""
    if _many(source) and output_suffix(output) and not _is_folder(output):
        raise UnfoldrError(
            f"{source} is a folder of scans, and {output} names one file.",
            "Give a folder to write into, and choose the files' format with --format.",
        )
    into_folder = _many(source) or _is_folder(output)
    check_writable(output if into_folder else output.parent)
    if not into_folder and format and dotted(format) != output_suffix(output):
        raise UnfoldrError(
            f"--format {format} is for folders, and the suffix of {output} picks its format.",
            f"Leave out --format, or end the name in {dotted(format)}.",
        )
    if format or not into_folder:
        check_name(output / f"scan{dotted(format)}" if format and into_folder else output, kind)
    # Which files a BIDS name stands for depends on the scan.
    if not into_folder and not is_bids_name(output):
        check_targets([Target(output, kind)], [source], overwrite)


@dataclass(frozen=True)
class InfoOptions(Reading):
    """Say what a scan's file holds, and which methods suit it."""

    path: Annotated[Name, to_read]
    """Siemens, GE, Philips, Bruker, ISMRMRD, fastMRI, MATLAB, BART, NumPy or HDF5; or a folder."""


@dataclass(frozen=True, kw_only=True)
class Preparation(Options):
    """What the user knows of a scan, and its file does not."""

    maps: Annotated[Source | None, to_read] = None
    """Sensitivity maps of your own: a .npy of ([slice,] [set,] coil, y, x), or BART's."""
    reference: Annotated[Source | None, to_read] = None
    """A centred, fully sampled block of k-space to calibrate on, in the scan's axes."""
    noise: Annotated[Source | None, to_read] = None
    """Noise samples (coil, sample), to whiten the coils with.

    Like the last two it is an array, a file, or a folder of files named like the scans."""
    epi: bool = False
    """Correct the ghosts of an EPI array, whose lines all run forwards on an even grid, and were
    read in alternating directions. Raw files say so themselves."""
    shots: Annotated[int | None, within(1, 1024)] = None
    """An array's measured line j is of shot j % N, and in EPI has the polarity j // N % 2. For
    --motion, a raw file's lines are cut into N groups in their order."""
    field_map: Annotated[Source | None, to_read] = None
    """Undo this off-resonance, in Hz: an array on the image's grid, or a NIfTI such as fit's."""
    dwell: Annotated[float | None, positive(1e4)] = None
    """For the field map, the microseconds between a shot's samples. Raw files say so themselves."""
    echo_spacing: Annotated[float | None, positive(100)] = None
    """Likewise, the milliseconds between the lines of an EPI shot."""
    fov: Annotated[float | str | Sequence[float] | None, field_of_view] = None
    """The image's size in mm, as readout x phase x slice or slab, such as 256x192x3."""
    recentre: bool = False
    """Shift the image by half its size, if the object lies in its corners."""
    keep_patient: bool = False
    """Copy the patient's name, ID, birth date and sex, and the scan's date, into DICOM."""

    @property
    def inputs(self) -> dict[str, Source]:
        """The options that name something to read, if they were given."""
        names = (each.name for each in fields(Preparation) if to_read in get_args(each.type))
        return {name: source for name in names if (source := getattr(self, name)) is not None}


@dataclass(frozen=True, kw_only=True)
class Finishing(Options):
    """What is done to the image, beyond recovering it."""

    repair: bool = True
    """Mend spikes and noisy channels, and report them."""
    motion: bool = False
    """Find rigid motion between shots, and undo it. An array of interleaved lines needs --shots."""
    denoise: bool = False
    """Remove noise, by the level that the scan shows."""
    denoise_strength: Annotated[float | None, positive(4)] = None
    """A factor on that level, such as 0.7 for a gentler result. It implies denoising."""
    sharpen: bool = False
    """Give twice the pixels along x and y. The learned prior extends k-space beyond the measured
    samples, which stay."""
    normalise: bool = False
    """Remove the coils' shading."""
    unring: bool = False
    """Remove Gibbs ringing."""
    interpolate: Annotated[int, within(1, 4)] = 1
    """Give this many times the pixels along x and y, by Fourier interpolation."""


@dataclass(frozen=True)
class Choice(Solving, Tuning):
    """What `choose` is given."""

    uncertainty: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require(*self.settings, *["uncertainty"] * self.uncertainty)
        if self.settings and (self.model is not None or not self.name):
            check_takes("A model or a callable", frozenset(), next(iter(self.settings)))


@dataclass(frozen=True)
class ReconOptions(Solving, Tuning, Reading, Preparation, Finishing, Writing):
    """Reconstruct k-space: a scan, or every scan in a folder."""

    source: Annotated[Source, to_read]
    """A twix, Philips, ISMRMRD, fastMRI, MATLAB, BART, NumPy or HDF5 file, or a folder.

    Or an array or tensor of centred k-space."""
    output: Name | None = None
    """The image: .nii.gz, .nii, .dcm, .mrd, .png, .gif, .mp4, .npy, .mat, .cfl or .h5. For a
    folder, a folder."""
    _: KW_ONLY
    combine: Combination | None = None
    """How coils are combined: by root-sum-of-squares, or by their sensitivities, which adds no
    noise floor. By default sense for echoes, inversion times and b-values, and otherwise rss."""
    complex: bool = False
    """Keep the phase, and its differences between echoes, repetitions and frames."""
    mag_phase: bool = False
    """Keep the phase, and write BIDS's pair of NIfTI files, part-mag and part-phase."""
    uncertainty: Name | bool = False
    """Also write the expected error of each pixel here.

    With True, it is returned."""
    noise_map: Name | bool = False
    """Also write each pixel's standard deviation over repeats of the scan here.

    With True, it is returned."""
    g_factor: Name | bool = False
    """Also write that deviation over a full scan's, and over the root of the net rate, here.

    With True, it is returned."""
    kspace: Name | None = None
    """Also write the completed k-space here: .npy, .mat, .cfl or .h5."""
    save_maps: Name | None = None
    """Also write the sensitivity maps here: .npy, .mat or .cfl."""
    poses: Name | bool = False
    """Also write the pose that --motion finds for each shot here: .csv.

    With True, they are returned, as an array of records."""
    poses_plot: Name | None = None
    """Also plot them here: .png."""
    format: str | None = None
    """The suffix of a folder's images. By default the input's own, or else nii.gz."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.field_map is None and (self.dwell or self.echo_spacing):
            raise UnfoldrError(
                "--dwell and --echo-spacing time the samples for a field map.",
                "Give --field-map too.",
            )
        if self.shots and not (self.epi or self.echo_spacing or self.motion):
            raise UnfoldrError(
                "--shots counts the echo trains of EPI, or the poses of motion.",
                "Give --epi or --motion too.",
            )
        if (self.poses or self.poses_plot) and not self.motion:
            raise UnfoldrError("The poses are those that --motion finds.", "Give --motion too.")
        self.require(*["motion"] * self.motion)
        if self.epi and "average" in str(self.axes).lower():
            raise UnfoldrError(
                "The averages of EPI each have their own phase, and cannot be merged as they are.",
                "Name that axis repetition, and average the images.",
            )
        Choice(bool(self.uncertainty), **self.part(Solving), **self.part(Tuning))
        self.require(*["maps"] * (self.maps is not None and not self.combines_by_maps))
        if self.combine == "rss" and self.keeps_phase:
            raise UnfoldrError(
                "--combine rss loses the phase, which --complex and --mag-phase keep.",
                "Leave one of them out.",
            )
        if _many(self.source) and self.output is None:
            raise UnfoldrError(
                f"{self.source} is a folder of scans.", "Give a folder for the images too."
            )
        formats = self.format, *[None] * len(OUTPUT_KINDS)
        for file, kind, format in zip(self.files, OUTPUT_KINDS, formats, strict=False):
            if file:
                _check_output(self.source, file, kind, format, self.overwrite or self.mag_phase)
        if self.mag_phase and (image := self.files[0]):
            into_folder = _many(self.source) or _is_folder(image)
            part_names(image / f"scan{self.suffix}" if into_folder else image)

    @property
    def keeps_phase(self) -> bool:
        return self.complex or self.mag_phase

    @property
    def combines_by_maps(self) -> bool:
        return self.keeps_phase or self.combine == "sense"

    @property
    def companions(self) -> dict[str, Name | bool]:
        """The maps that are to go with the image: the file of each, or True."""
        return {name: wanted for name in COMPANIONS if (wanted := getattr(self, name))}

    @property
    def suffix(self) -> str | None:
        """That of a folder's images, if it is not each scan's own."""
        return dotted(self.format) if self.format else ".nii.gz" if self.mag_phase else None

    @property
    def files(self) -> list[Path | None]:
        """Where the image, its companions, the k-space, the maps and the poses go."""
        names = self.output, *map(self.companions.get, COMPANIONS), self.kspace, self.save_maps
        files = *names, self.poses, self.poses_plot
        return [Path(name) if isinstance(name, Name) else None for name in files]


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
        _check_output(self.source, Path(self.output), "k-space", self.format, self.overwrite)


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
