"""Every format that is read or written, each as one record.

Functions are named as ``module:function`` under ``unfoldr.io``, and imported when they are used.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any


@dataclass(frozen=True)
class Format:
    """What is known of a format. A function that it lacks is empty.

    Attributes:
        name: What messages call it.
        suffixes: The endings of its files' names, with spaces between them.
        magic: The bytes that its files start with, if that tells them apart.
        read: Takes ``(path, choices, resources)``, and gives a `Scan`, or None for a file of
            another format. Readers are asked in order, by `magic` and never by suffix.
        variables: Takes ``(path, resources)``, and gives a file's arrays by name.
        no_scan: Takes the same, and tells the files that have its suffix and yet hold no scan.
        one_scan: Whether a file holds just one scan, so that there is no variable to choose.
        image: Takes a path and an `Image`, and writes it.
        kspace, maps: Likewise for an `Export`.
        check: Refuses an `Image` by its shape and geometry, before any work.
        most_values: The size of the largest array that it can hold.
        record: Gives what a file says of its maker, by which unfoldr knows its own outputs.
        companion: The suffix of a second file that belongs to each.
        names: Where a scan is a folder, the whole names that its samples may have there, the
            preferred one first. They, and not the content, tell the format.
        parameters: The other files of such a folder that are read.
        image_suffix: Takes such a folder, and gives the suffix that suits its image.
    """

    name: str
    suffixes: str
    magic: bytes | None = None
    read: str = ""
    no_scan: str = ""
    variables: str = ""
    one_scan: bool = False
    image: str = ""
    kspace: str = ""
    maps: str = ""
    check: str = ""
    most_values: float = math.inf
    record: str = ""
    companion: str = ""
    names: str = ""
    parameters: str = ""
    image_suffix: str = ""

    def suffix_of(self, path: Path) -> str | None:
        return next(filter(path.name.lower().endswith, self.suffixes.split()), None)


_HDF5 = b"\x89HDF"
_NIFTI: dict[str, Any] = {
    "image": "images.nifti:write_nifti",
    "check": "images.nifti:check_nifti",
    "record": "kinds:nifti_record",
    "companion": ".json",
}
_MOVIE: dict[str, Any] = {"image": "images.movie:write_movie", "record": "kinds:video_record"}

FORMATS = (
    Format("NIfTI", ".nii.gz", b"\x1f\x8b", **_NIFTI),
    Format("NIfTI", ".nii", b"\x5c\x01\0\0", **_NIFTI),
    Format(
        "DICOM",
        ".dcm",
        bytes(128) + b"DICM",
        image="images.dicom:write_dicom",
        record="kinds:dicom_record",
    ),
    Format("PNG", ".png", b"\x89PNG", image="images.png:write_png", record="kinds:png_record"),
    Format("GIF", ".gif", b"GIF", **_MOVIE),
    Format("MP4", ".mp4", b"\0\0\0", **_MOVIE),
    Format(
        "NumPy",
        ".npy",
        b"\x93NUMPY",
        read="arrays.npy:read_npy",
        one_scan=True,
        image="arrays.npy:write_npy_image",
        kspace="arrays.npy:write_npy",
        maps="arrays.npy:write_npy",
        record="kinds:npy_record",
    ),
    Format(
        "MATLAB",
        ".mat",
        b"MATLAB",
        read="arrays.matlab:read_matlab",
        no_scan="arrays.matlab:matlab_is_no_scan",
        variables="arrays.matlab:matlab_variables",
        image="arrays.matlab:write_matlab_image",
        kspace="arrays.matlab:write_matlab",
        maps="arrays.matlab:write_matlab",
        most_values=2**28 - 2**10,  # Version 5 holds a variable of under 2 GiB.
        record="kinds:matlab_record",
    ),
    Format("GE", "", _HDF5, read="raw.ge.archive:read_archive", one_scan=True),
    Format("HDF5", "", _HDF5, read="arrays.public:read_public"),
    Format("HDF5", "", _HDF5, read="arrays.shots_file:read_shots"),
    Format(
        "fastMRI",
        ".h5",
        _HDF5,
        read="arrays.fastmri:read_fastmri",
        no_scan="arrays.plain_hdf5:hdf5_is_no_scan",
        image="arrays.fastmri_output:write_fastmri_image",
        kspace="arrays.fastmri_output:write_fastmri_kspace",
        record="kinds:hdf5_record",
    ),
    Format(
        "ISMRMRD",
        ".mrd",
        _HDF5,
        read="raw.mrd:read_mrd",
        no_scan="arrays.plain_hdf5:mrd_is_no_scan",
        image="images.mrd:write_mrd_images",
        check="images.mrd:check_mrd_images",
        record="kinds:hdf5_record",
    ),
    Format("HDF5", ".hdf5", _HDF5, read="arrays.plain_hdf5:read_hdf5"),
    Format(
        "NumPy",
        ".npz",
        b"PK",
        read="arrays.npz:read_npz",
        no_scan="arrays.npz:npz_is_no_scan",
        variables="arrays.npz:npz_members",
        record="kinds:measurements_record",
    ),
    Format("GE", ".7", read="raw.ge.pfile:read_pfile", one_scan=True),
    Format(
        "BART",
        ".cfl",
        b"",
        read="arrays.bart:read_bart",
        one_scan=True,
        image="arrays.bart:write_bart_image",
        kspace="arrays.bart:write_bart_kspace",
        maps="arrays.maps:write_bart_maps",
        record="kinds:bart_record",
        companion=".hdr",
    ),
    Format("Siemens twix", ".dat .twix", read="raw.twix:read_twix"),
    Format("Philips", ".list", read="raw.philips:read_philips", one_scan=True, companion=".data"),
    Format(
        "Bruker",
        "",
        read="raw.bruker:read_bruker",
        one_scan=True,
        names="fid rawdata.job0",
        parameters="acqp method",
        image_suffix="raw.bruker:image_suffix",
    ),
    Format("BART's header", ".hdr", b"# Dimensions", record="kinds:bart_record"),
    Format("FSL", ".bval .bvec", record="kinds:gradients_record"),
    Format("JSON", ".json", b'{\n  "Modality"', record="kinds:json_record"),
    Format("video", ".mov .webm .mkv .avi", record="kinds:video_record"),
    Format("HTML", ".html .htm", record="kinds:page_record"),
    Format("CSV", ".csv", record="kinds:table_record"),
)

UNKNOWN = Format("unknown", "")


def format_named(path: Path) -> Format:
    """The format that a file's name ends in, or that has this whole name."""
    named = (each for each in FORMATS if each.suffix_of(path) or path.name in each.names.split())
    return next(named, UNKNOWN)


def suffixes_with(role: str) -> list[str]:
    """Those of the formats that have this function, such as ``read`` or ``maps``."""
    return [each for format in FORMATS if getattr(format, role) for each in format.suffixes.split()]


def function(name: str) -> Callable[..., Any]:
    """One of a `Format`'s."""
    found: Callable[..., Any] = resolve_name(f"unfoldr.io.{name}")
    return found
