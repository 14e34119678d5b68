"""The options of ``recon``, and the groups of them that its stages take."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import Annotated, Literal, get_args

from unfoldr.errors import UnfoldrError
from unfoldr.io.images.bids import part_names
from unfoldr.io.outputs import dotted
from unfoldr.mri.data.image import COMPANIONS
from unfoldr.options.groups import (
    Name,
    Reading,
    Solving,
    Source,
    Tuning,
    Writing,
    listed,
    to_read,
)
from unfoldr.options.methods import check_takes
from unfoldr.options.outputs import check_output, holds_many, is_folder
from unfoldr.options.record import Options, positive, within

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
        if holds_many(self.source) and self.output is None:
            raise UnfoldrError(
                f"{self.source} is a folder of scans.", "Give a folder for the images too."
            )
        formats = self.format, *[None] * len(OUTPUT_KINDS)
        for file, kind, format in zip(self.files, OUTPUT_KINDS, formats, strict=False):
            if file:
                check_output(self.source, file, kind, format, self.overwrite or self.mag_phase)
        if self.mag_phase and (image := self.files[0]):
            into_folder = holds_many(self.source) or is_folder(image)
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
