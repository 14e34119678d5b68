"""Fully sampled slices from the user's scans, split by subject."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from unfoldr import progress
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.scans import find_scans, open_scan
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.scan import Scan

_ELLIPTICAL = 1.3  # A scan that leaves out the corners of k-space still counts as full.


@dataclass(frozen=True)
class StoredSlice:
    """Where to find one plane. Its file is open only while it is read, so workers can share it."""

    path: Path
    index: int
    coils: int
    subject: str
    axes: str | None = None

    def read(self) -> KSpace:
        with open_scan(self.path, self.axes) as scan, about(self.path):
            kspace = scan[self.index]
            if not is_full(kspace):
                rate = kspace.sampling.acceleration
                raise UnfoldrError(
                    f"It is undersampled {rate:.2f}×, so it holds no answer to learn from.",
                    "Train on fully sampled scans, such as those of `unfoldr simulate`.",
                )
        return kspace


def is_full(kspace: KSpace) -> bool:
    return kspace.sampling.acceleration <= _ELLIPTICAL


def list_slices(paths: Sequence[Path], axes: str | None = None) -> list[StoredSlice]:
    """Every plane of the scans in `paths`. A file that names no subject is its own subject."""
    return [plane for _, planes in _listed(paths, axes) for plane in planes]


def list_series(paths: Sequence[Path], axes: str | None = None) -> list[list[StoredSlice]]:
    """The frames of every time series of the scans in `paths`."""
    found = [
        [planes[at] for at in indices]
        for scan, planes in _listed(paths, axes)
        for indices in scan.series()
        if len(indices) > 1
    ]
    if not found:
        raise UnfoldrError(
            "No scan has a time axis.", "Name it, as in --set data.axes=time,coil,ky,kx."
        )
    return found


def _listed(paths: Sequence[Path], axes: str | None) -> Iterator[tuple[Scan, list[StoredSlice]]]:
    files = {file.resolve(): file for path in paths for file in find_scans(path)}
    for file in progress.track(list(files.values()), "Listing scans"):
        with open_scan(file, axes) as scan:
            subject = scan.subject or str(file)
            yield (
                scan,
                [StoredSlice(file, at, scan.coils, subject, axes) for at in range(len(scan))],
            )


def split(
    slices: Sequence[StoredSlice], share: float
) -> tuple[list[StoredSlice], list[StoredSlice]]:
    """Training and validation slices, with about `share` of the subjects held out.

    The split depends on the order of the files alone, so that runs with other seeds compare.
    """
    keys: list[object] = [item.subject for item in slices]
    if len(set(keys)) == 1:
        progress.note("The scans show one subject, so validation cannot tell how others fare.")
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
