"""Prepare: add to a scan what the user knows of it and its file does not."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from unfoldr.core.lazy import Lazy
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.arrays.maps import read_maps
from unfoldr.io.arrays.plain import read_array
from unfoldr.io.scans import open_scan
from unfoldr.mri.corrections.echo_planar import without_ghosts
from unfoldr.mri.data.framing import recentred, with_field_of_view
from unfoldr.mri.data.given import reference_scan, with_maps, with_noise, with_reference_scan
from unfoldr.mri.data.layout import interleaved
from unfoldr.mri.data.multiband import with_caipi
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.fit import check_fit
from unfoldr.options.groups import Name, Source
from unfoldr.options.recon import Preparation, field_of_view
from unfoldr.pipeline.stages.field import with_field
from unfoldr.pipeline.stages.open import to_numpy

_ARRAY_FILES = (".npy", ".npz", ".mat")


def prepared(scan: Scan, given: Preparation, resources: ExitStack) -> Scan:
    """`scan`, as the methods and the writers take it."""
    if given.noise is not None:
        with about("--noise"):
            noise = given.noise
            noise = read_array(Path(noise), resources) if isinstance(noise, Name) else noise
            scan = with_noise(scan, to_numpy(noise))
    if given.reference is not None:
        with about("--reference"):
            scan = with_reference_scan(scan, _reference(scan, given.reference, resources))
    if given.epi:
        scan = without_ghosts(scan, given.shots or 1, scan.bands > 1)
    if given.fov is not None:
        scan = with_field_of_view(scan, field_of_view("--fov", given.fov))
    scan = recentred(scan) if given.recentre else scan
    if scan.bands > 1:
        scan = _multiband(scan, given)
    if given.maps is not None:
        with about("--maps"):
            maps = given.maps
            maps = read_maps(Path(maps), scan, resources) if isinstance(maps, Name) else maps
            scan = with_maps(scan, to_numpy(maps))
    scan = with_field(scan, given, resources)
    if scan.bands == 1 and (given.maps is not None or given.reference is not None):
        with about("--reference" if given.maps is None else "--maps"):
            check_fit(scan)
    notes = scan.header.notes
    if _frames_named_slices(scan):
        notes += (
            "The slices have interleaved masks. If they are frames, recover them together with "
            "--axes time,coil,ky,kx.",
        )
    patient = scan.header.patient if given.keep_patient else {}
    return replace(scan, header=replace(scan.header, patient=patient, notes=notes))


def _multiband(scan: Scan, given: Preparation) -> Scan:
    """A raw file's bands are found already, unless the user has changed its references."""
    if given.maps is not None:
        raise UnfoldrError(
            "The bands of a multiband scan are found from their references, and take no --maps.",
            "Leave it out, and give the single-band scans with --reference.",
        )
    changed = given.reference is not None or given.recentre
    shots = scan.header.epi.shots if scan.header.epi else given.epi * (given.shots or 1)
    return with_caipi(scan, shots, {}) if changed or not scan.plane(0).bands else scan


def _reference(scan: Scan, source: Source, resources: ExitStack) -> Scan:
    """A bare array has the scan's own axes, and any other file names its own."""
    if not isinstance(source, str | Path):
        return reference_scan(scan, to_numpy(source), resources)
    if Path(source).suffix.lower() in _ARRAY_FILES:
        return reference_scan(scan, read_array(Path(source), resources), resources)
    return resources.enter_context(open_scan(source))


def _frames_named_slices(scan: Scan) -> bool:
    unnamed = scan.header.format == "npy" and list(scan.axes) == ["slice"]
    return unnamed and interleaved(Lazy(scan.__getitem__, range(len(scan))))
