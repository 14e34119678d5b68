"""Slices from the user's scans, split by subject."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from unfoldr import progress
from unfoldr.errors import UnfoldrError
from unfoldr.io.scans import find_scans, open_scan
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.layout import groups
from unfoldr.mri.data.scan import Scan
from unfoldr.tasks.data.open_scans import OpenScans

_ELLIPTICAL = 1.3  # A scan that leaves out the corners of k-space still counts as full.


@dataclass(frozen=True)
class StoredSlice:
    """Where to find one plane."""

    path: Path
    index: int
    coils: int
    subject: str
    scans: OpenScans = field(compare=False, repr=False)

    def plane(self) -> KSpace:
        """The plane as it was measured."""
        return self.scans.read(self.path, self.index)

    def read(self) -> KSpace:
        """The plane, which must be fully sampled."""
        kspace = self.plane()
        if not is_full(kspace):
            raise UnfoldrError(
                f"{self.path}: It is undersampled {kspace.acceleration:.2f}× or has a trajectory, "
                "so it holds no answer to learn from.",
                "Train on fully sampled scans, such as those of `unfoldr simulate`.",
            )
        return kspace


def is_full(kspace: KSpace) -> bool:
    return kspace.sampling.on_grid and kspace.acceleration <= _ELLIPTICAL


def list_slices(
    paths: Sequence[Path],
    axes: str | None = None,
    trajectory: str | None = None,
    matrix: int | None = None,
) -> list[StoredSlice]:
    """Every plane of the scans in `paths`. A file that names no subject is its own subject."""
    return [plane for _, planes in _listed(paths, axes, trajectory, matrix) for plane in planes]


def list_series(paths: Sequence[Path], axes: str | None = None) -> list[list[StoredSlice]]:
    """The frames of every time series of the scans in `paths`."""
    found = [
        [planes[at] for at in indices]
        for scan, planes in _listed(paths, axes)
        for indices in groups(scan, [scan.time_axis])
        if len(indices) > 1
    ]
    if not found:
        raise UnfoldrError(
            "No scan has a time axis.", "Name it, as in --set data.axes=time,coil,ky,kx."
        )
    return found


def scan_files(paths: Sequence[Path], trajectory: str | None = None) -> list[Path]:
    """The scans in `paths`, once each. The file of their `trajectory` may lie among them."""
    files = {file.resolve(): file for path in paths for file in find_scans(path)}
    if trajectory and len(files) > 1:
        files.pop(Path(trajectory).resolve(), None)
    return list(files.values())


def _listed(
    paths: Sequence[Path],
    axes: str | None,
    trajectory: str | None = None,
    matrix: int | None = None,
) -> Iterator[tuple[Scan, list[StoredSlice]]]:
    opener = partial(open_scan, axes=axes, trajectory=trajectory, matrix=matrix)
    scans = OpenScans(opener)
    for file in progress.track(scan_files(paths, trajectory), "Listing scans"):
        with opener(file) as scan:
            scans.prepare(file, scan)
            facts = scan.coils, scan.subject or str(file), scans
            yield scan, [StoredSlice(file, at, *facts) for at in range(len(scan))]


def split(
    slices: Sequence[StoredSlice], share: float
) -> tuple[list[StoredSlice], list[StoredSlice]]:
    """Training and validation slices, with about `share` of the subjects held out.

    The split depends on the order of the files alone, so that runs with other seeds compare.
    """
    keys: list[object] = [item.subject for item in slices]
    if len(set(keys)) == 1:
        seen = "one subject" if slices[1:] else "one slice, which both trains and validates"
        progress.note(f"The scans show {seen}, so validation cannot tell how others fare.")
        keys = [item.path for item in slices]
    if len(set(keys)) == 1:
        keys = list(slices)
    groups = list(dict.fromkeys(keys))
    if len(groups) == 1:
        return list(slices), list(slices)
    count = min(max(1, round(share * len(groups))), len(groups) - 1)
    held = {groups[index] for index in np.random.default_rng(0).permutation(len(groups))[:count]}
    pairs = list(zip(slices, keys, strict=True))
    return [s for s, key in pairs if key not in held], [s for s, key in pairs if key in held]
