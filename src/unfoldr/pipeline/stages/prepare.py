"""Prepare: add to a scan what the user knows of it and its file does not."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from unfoldr.core.lazy import Lazy
from unfoldr.dynamic.series import interleaved
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.arrays.maps import read_maps
from unfoldr.io.arrays.plain import read_array
from unfoldr.io.scans import open_scan, scan_files
from unfoldr.mri.data.framing import recentred, with_field_of_view
from unfoldr.mri.data.given import reference_scan, with_maps, with_noise, with_reference_scan
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.fit import check_fit
from unfoldr.pipeline.stages.open import Source, to_numpy

_ARRAY_FILES = (".npy", ".npz", ".mat")


@dataclass(frozen=True)
class Preparation:
    """The options of `reconstruct` that describe the scan."""

    maps: Source | None = None
    reference: Source | None = None
    noise: Source | None = None
    fov: float | str | Sequence[float] | None = None
    recentre: bool = False
    keep_patient: bool = False

    @property
    def inputs(self) -> dict[str, Source]:
        named = {"maps": self.maps, "reference": self.reference, "noise": self.noise}
        return {name: source for name, source in named.items() if source is not None}

    def for_file(self, scan: Path) -> "Preparation":
        """An input that is a folder stands for the file in it that is named like the `scan`."""
        files = {}
        for name, folder in self.inputs.items():
            if isinstance(folder, str | Path) and Path(folder).is_dir():
                found = [file for file in scan_files(Path(folder)) if file.stem == scan.stem]
                if len(found) != 1:
                    raise UnfoldrError(
                        f"{folder} has {len(found)} files named like {scan.name}.",
                        f"Put one there, or give --{name} a file.",
                    )
                files[name] = found[0]
        return replace(self, **files)  # type: ignore[arg-type]


def prepared(scan: Scan, given: Preparation, resources: ExitStack) -> Scan:
    """`scan`, as the methods and the writers take it."""
    if given.noise is not None:
        with about("--noise"):
            noise = given.noise
            scan = with_noise(
                scan,
                read_array(Path(noise), resources)
                if isinstance(noise, str | Path)
                else to_numpy(noise),
            )
    if given.reference is not None:
        with about("--reference"):
            scan = with_reference_scan(scan, _reference(scan, given.reference, resources))
    scan = scan if given.fov is None else with_field_of_view(scan, given.fov)
    scan = recentred(scan) if given.recentre else scan
    if given.maps is not None:
        with about("--maps"):
            maps = given.maps
            scan = with_maps(
                scan,
                read_maps(Path(maps), scan, resources)
                if isinstance(maps, str | Path)
                else to_numpy(maps),
            )
    if given.maps is not None or given.reference is not None:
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
