"""A raw multiband scan: which slices each group of lines holds, and their references."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.layout import Layout, slices_of
from unfoldr.io.raw.lines import Key, Lines, Role, having, unsupported
from unfoldr.io.raw.readouts import Readouts
from unfoldr.io.raw.sorting import cartesian_scan, reference_block, references
from unfoldr.mri.data.geometry import Geometry
from unfoldr.mri.data.multiband import as_multiband, with_caipi
from unfoldr.mri.data.plane import Plane
from unfoldr.mri.data.scan import Position, Scan

_SAME_PLACE_MM = 0.05


def mark_single_band(lines: Lines, marked: NDArray[np.bool_], declared: int) -> int:
    """Make references of the `marked` lines, and give the number of bands.

    Without a `declared` number, the slices tell it. If the marked lines skip as the image's do,
    the reference scan for the in-plane acceleration serves in their place.
    """
    single = marked & having(lines, Role.ENCODED)
    in_plane = ~marked & (lines["role"] == Role.REFERENCE)
    lines["role"][marked & having(lines, Role.POLARITY)] = Role.REFERENCE_PHASE_CORRECTION
    lines["role"][single] = Role.REFERENCE
    if single.any() and in_plane.any():
        skips = (np.diff(np.unique(lines["ky"][single])) > 1).any()
        lines["role"][single if skips else in_plane] = 0
    return declared if declared > 1 else shown_bands(lines, single)


def shown_bands(lines: Lines, single: NDArray[np.bool_]) -> int:
    """The slices of the `single` lines, over those of the other image lines."""
    others = having(lines, Role.IMAGE) & ~single
    slices, groups = (len(np.unique(lines["slice"][which])) for which in (single, others))
    return -(-slices // groups) if slices and groups else 1


def multiband_scan(readouts: Readouts, only: Mapping[str, int], resources: ExitStack) -> Scan:
    """All the slices of the groups that have the counters in `only`."""
    lines, count = readouts.lines.copy(), readouts.bands
    imaging = having(lines, Role.IMAGE)
    if not readouts.cartesian or np.ptp(lines["kz"][imaging]):
        raise unsupported("3-D or non-Cartesian multiband")
    lines["role"][imaging] = Role.IMAGE  # An ACS among them is a sum of bands too.
    single = lines[having(lines, Role.REFERENCE)]
    own, first, which = np.unique(lines["slice"][imaging], return_index=True, return_inverse=True)
    slices = len(np.unique(single["slice"]))
    if slices % count or slices < count * len(own):
        raise UnfoldrError(
            f"The scan is multiband, with {count * len(own)} slices in groups of {count}, and "
            f"it has the single-band reference of {slices or 'none'} of them.",
            "Give the measurement or the export that includes the single-band reference scans.",
        )
    counters, geometry = slices_of(single, readouts)
    groups = _groups(own, lines["position"][imaging][first], counters, geometry, count)
    # The groups are numbered in their order, which their positions then have no need to tell.
    lines["slice"][imaging], lines["position"] = groups[which], 0
    if "slice" in only:
        only = {**only, "slice": int(groups[own.searchsorted(only["slice"])])}
    layout = Layout.of(replace(readouts, lines=lines), only)
    places = (layout.counters["slice"] + np.arange(0, slices, slices // count)[:, None]).ravel()
    summed = replace(readouts, lines=lines[imaging])
    scan = as_multiband(cartesian_scan(summed, layout, resources), count)
    reference_of = references(readouts)

    @lru_cache(count)
    def block(key: Key) -> Any:
        return reference_block(readouts, reference_of(key))

    def referenced(plane: Plane[Any], position: Position) -> Plane[Any]:
        key = layout.key({"echo": position.get("echo", 0)})
        return replace(plane, reference=block((*key[:-1], counters[places[position["slice"]]])))

    if geometry.centres is not None and geometry.directions is not None:
        geometry = Geometry(geometry.spacing, geometry.centres[places], geometry.directions[places])
    epi = scan.header.epi
    header = replace(
        scan.header,
        geometry=geometry,
        slice_counters=tuple(counters[places].tolist()),
        epi=epi and replace(epi, bands=count, slice_times=epi.slice_times * count),
    )
    found = readouts.learnt.setdefault(("bands", header.slice_counters), {})
    scan = replace(scan, header=header).changed(referenced)
    return with_caipi(scan, epi.shots if epi else 0, found)


def _groups(
    own: Lines, positions: Lines, counters: Lines, geometry: Geometry, count: int
) -> NDArray[np.intp]:
    """The group of each of the image's `own` slice counters, from the slices' order in space.

    Lines give the position of one of their bands, or that of the group's middle.
    """
    groups = len(counters) // count
    if geometry.centres is None:
        found = counters.searchsorted(own) % groups
    else:
        middles = geometry.centres.reshape(count, groups, 3).mean(0)
        apart, off_middle = map(partial(_distances, positions), (geometry.centres, middles))
        nearest = apart.argmin(1)
        named = (nearest < groups).all() or (counters[nearest] == own).all()
        at_slices = named and (apart.min(1) < _SAME_PLACE_MM).all()
        at_middles = (off_middle.min(1) < _SAME_PLACE_MM).all()
        found = off_middle.argmin(1) if at_middles and not at_slices else nearest % groups
    if len(set(found)) < len(found):
        raise UnfoldrError(
            "The scan is multiband, and its lines do not say which slices each of them holds.",
            "Give each group the position of one of its slices.",
        )
    return np.asarray(found)


def _distances(positions: Lines, centres: Lines) -> Lines:
    return np.linalg.norm(positions[:, None] - centres, axis=2)
