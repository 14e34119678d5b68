"""Check the reading of an array against its samples: is it centred Cartesian k-space at all?

Each test refuses on evidence against that, never for want of evidence. So noise, a point source
and a few samples all pass.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from unfoldr.core.arrays import as_numpy
from unfoldr.core.filters import blur, divided, effective_area, peak_of, power, total_power
from unfoldr.core.fourier import at_most, fft, ifft, positions, resize
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.arrays import is_rounded
from unfoldr.mri.data.cartesian import STRAY
from unfoldr.mri.data.centring import centred
from unfoldr.mri.data.plane import Plane
from unfoldr.mri.data.scan import Position, Scan

_PLANES = 3
_WANDER = 6  # Field errors and gradient delays move an echo by up to this many samples.
_LEAST_SIDE = 32  # Smaller arrays hold too little evidence.
_WELL_FILLED = 10  # By chance, so many samples lie in one of two like lines once in 1000 times.


@np.errstate(all="ignore")
def examined(scan: Scan, guessed: bool) -> Scan:
    """`scan` centred on its peak, with a note of how it was read.

    Only axes that were `guessed` are checked. The user's own word overrides every test.
    """
    planes = [_in_numpy(scan.plane(at)) for at in scan.spread(_PLANES)]
    reading = _reading(scan)
    scan = replace(scan, header=replace(scan.header, notes=(f"{reading}.", *scan.header.notes)))
    peak = max(peak_of(plane.samples) for plane in planes)
    if not 0 < peak < np.inf:
        return scan
    planes = [replace(plane, samples=divided(plane.samples, peak)) for plane in planes]
    energies = np.stack([total_power(plane.samples) for plane in planes])
    energy, strongest = energies.max(0), planes[int(energies.sum((1, 2)).argmax())]
    if guessed:
        _check_kspace(energy, strongest, reading)
    scan = centred(scan, planes, energy)
    if guessed:
        _check_axes(scan, strongest, reading)
    return scan.changed(_without_gaps) if _has_only_rounded_gaps(strongest) else scan


def _in_numpy(plane: Plane[Any]) -> Plane[Any]:
    """The planes of a tensor that needs gradients are attached to it."""
    return Plane(as_numpy(plane.samples), plane.sampling)


def _has_only_rounded_gaps(plane: Plane[Any]) -> bool:
    """Whether its zeros were measured. Rounding spares strong regions, and empties lines slowly."""
    if not plane.has_gaps or not is_rounded(plane.samples):
        return False
    for axis in (0, 1):
        counts = plane.mask[plane.sampling.extent].sum(axis)
        pairs = np.sort([counts[:-1], counts[1:]], 0)
        if np.count_nonzero((pairs[0] == 0) & (pairs[1] >= _WELL_FILLED)) > 2:
            return False
    powers = power(plane.samples)
    strong = powers.mean(0) > 4**2 * powers[powers > 0].min()
    around = sliding_window_view(np.pad(strong, 1), (3, 3)).any((2, 3))
    return bool(around.any() and plane.mask[around].mean() >= 1 - STRAY)


def _without_gaps(plane: Plane[Any], _: Position) -> Plane[Any]:
    return replace(plane, sampling=replace(plane.sampling, mask=plane.sampling.covered))


def _check_kspace(energy: NDArray[Any], plane: Plane[Any], reading: str) -> None:
    """Refuse what is not Cartesian k-space from coils."""
    if _lack_other_lines(plane):
        raise UnfoldrError(
            f"{reading}, the channels disagree on which samples were measured, so that axis is "
            "not coils.",
            "If it holds echoes or frames, say so with --axes, such as --axes kx,ky,echo.",
        )
    if _has_shots(energy) or _has_shots(energy.T):
        raise UnfoldrError(
            f"{reading}, every line crosses the centre of k-space, as radial or spiral shots do.",
            "Give its trajectory with --trajectory; or if it is Cartesian, name its axes with "
            "--axes.",
        )
    if _is_image(plane.samples):
        raise UnfoldrError(
            f"{reading}, it holds images, not k-space: it has edges, and its transform one peak.",
            "Give raw k-space, or make some with `unfoldr simulate`. If it is k-space, insist "
            "with --axes.",
        )


def _lack_other_lines(plane: Plane[Any]) -> bool:
    """Whether a coil lacks whole lines that others have. A dead coil or stray zeros may pass."""
    present, mask = plane.samples != 0, plane.mask
    absent = mask & ~(present.any(1, keepdims=True) & present.any(2, keepdims=True))
    lacking = present.any((1, 2)) & (absent.sum((1, 2)) > 0.05 * mask.sum())
    return not all(map(is_rounded, plane.samples[lacking]))


def _reading(scan: Scan) -> str:
    shape = "×".join(str(scan.sizes.get(name, 1)) for name in scan.order)
    return f"Read as {','.join(scan.order)} ({shape})"


def _has_shots(energy: NDArray[Any]) -> bool:
    """Whether each row has the same narrow, high peak. In Cartesian k-space only the middle do.

    Or whether all rows start near the peak and then fade, by far more than they differ. That holds
    for shots from the centre out, also if their signal decays or the field moves their echoes.
    """
    rows = energy[energy.any(1)]
    if len(rows) < 2 or rows.shape[1] < _LEAST_SIDE:
        return False
    peaks, places = rows.max(1), rows.argmax(1)
    profile, place = rows.mean(0), np.median(places)
    end, start = sorted(profile[profile > 0][[0, -1]])
    if start > profile.max() / 10 and start * np.quantile(peaks, 0.1) > 50 * end * peaks.max():
        return True
    width = int(np.median((rows > peaks[:, None] / 2).sum(1)))
    level = np.quantile(peaks, 0.1) > 0.2 * peaks.max()
    high = np.median(peaks) > 100 * np.median(profile[profile > 0])
    aligned = np.quantile(abs(places - place), 0.9) <= _WANDER + width
    varied = np.sqrt(rows).var(0, ddof=1).max() > 4 * np.median(profile)  # Unlike one thin line's.
    at_start = place < len(profile) / 32
    # A Cartesian peak is about as wide one way as the other, so a few lines may all lie in it.
    return bool(
        level and high and aligned and varied and (at_start or len(rows) >= max(8, 3 * width))
    )


def _is_image(samples: NDArray[Any]) -> bool:
    """Whether the transform is what k-space should be: one peak, with tails as edges give."""
    if min(samples.shape[1:]) < _LEAST_SIDE:
        return False
    given, spectrum = total_power(samples), total_power(fft(samples))
    given = given[given.any(1)][:, given.any(0)]
    if effective_area(spectrum) > 0.05 * effective_area(given):
        return False
    # Without a taper, the border of k-space would give a small object tails too.
    taper = np.outer(*(np.hanning(size + 1)[:-1].astype("f4") for size in spectrum.shape))
    spectrum = total_power(fft(samples * taper))
    row, column = divmod(int(spectrum.argmax()), spectrum.shape[1])
    y, x = (
        np.roll(positions(size, samples), at - size // 2)
        for size, at in zip(spectrum.shape, (row, column), strict=True)
    )
    radius = np.hypot(y[:, None], x)
    near, middle, far = (
        np.median(spectrum[(radius >= low) & (radius < high)])
        for low, high in ((2, 5), (7, 12), (min(spectrum.shape) / 2.2, np.inf))
    )
    # Edges give a power that falls as the cube of the radius, and a compact object's just ends.
    tailed = 2 * far < middle < near / 2 and middle > max(near / 1000, 3e-6 * spectrum.max())
    # The k-space of a tiny object is broad too, but it is highest at its centre, with no edge.
    smooth = blur(given, 1.0)
    top, some = ((smooth > share * smooth.max()).mean() for share in (0.7, 0.2))
    plateau = top > some / 2 and (given < 0.03 * smooth.max()).mean() > 0.1
    peaked = resize(smooth, [2 * _WANDER + 1] * 2).max() > 0.98 * smooth.max()
    return bool(tailed and (plateau or not peaked))


def _check_axes(scan: Scan, plane: Plane[Any], reading: str) -> None:
    """Refuse coils that are slices, and coils or slices that are partitions."""
    axes: dict[str, tuple[int, Callable[[int], NDArray[Any]]]] = {
        "coil": (scan.coils, lambda at: power(plane.samples[at]))
    }
    if list(scan.axes) == ["slice"]:
        axes["slice"] = (
            len(scan),
            lambda at: total_power(as_numpy(scan.plane(at).samples).astype(complex)),
        )
    for name, (count, energy) in axes.items():
        if not scan.decoupled and _is_encoded(count, cache(energy)):
            order = ["kz" if each == name else each for each in scan.order]
            order = ["coil" if each == "slice" and name == "coil" else each for each in order]
            raise UnfoldrError(
                f"{reading}, the power peaks sharply in the middle {name}, as along a third axis "
                "of k-space.",
                f"For a 3-D scan give --axes {','.join(order)}; otherwise --axes "
                f"{','.join(scan.order)}.",
            )
    if _see_other_edges(plane):
        other = [
            "slice" if each == "coil" else "echo" if each == "slice" else each
            for each in scan.order
        ]
        raise UnfoldrError(
            f"{reading}, the coils would show different objects, so that axis is not coils.",
            f"Name the axes, as in --axes {','.join(other)}; or insist with --axes "
            f"{','.join(scan.order)}.",
        )


def _is_encoded(count: int, energy: Callable[[int], NDArray[Any]]) -> bool:
    """Whether the `energy` of `count` planes has the sharp central peak and low ends of k-space.

    A coil may be that much stronger than the others by chance, but then at all frequencies alike.
    A partition is so only near the centre of its plane.
    """
    if count < 8:
        return False
    peak = max(range(count // 2 - 1, count // 2 + 2), key=lambda at: float(energy(at).sum()))
    ends = max(energy(at).sum() for at in (0, 1, count - 2, count - 1))
    top, flanks = energy(peak), (energy(peak - 2) + energy(peak + 2)) / 2
    if not (0 < ends < top.sum() / 20 and ends < flanks.sum() < top.sum() / 3):
        return False
    flanks = flanks - 1.5 * np.median(flanks[flanks > 0]) * (flanks > 0)  # Less its noise.
    inner, wider = (resize(np.stack([top, flanks]), (n, n)).sum((1, 2)) for n in (5, 17))
    ring = wider - inner
    return bool(ring[1] * inner[0] > 3 * abs(inner[1]) * ring[0] and ring[1] > ring[0] / 100)


def _see_other_edges(plane: Plane[Any]) -> bool:
    """Whether the channels show different objects.

    Coils see the same edges. So near an edge, fine detail lies along one vector of coils, but for
    its noise. In real scans that holds for 98% of its energy, and across slices for about 70%.
    """
    block = plane.calibration(0)
    if plane.coils < 3 or min(block.shape[1:]) < 16 or max(block.shape[1:]) < _LEAST_SIDE:
        return False
    block = at_most(block, 128)
    y, x = (positions(size, block) for size in block.shape[1:])
    radius = np.hypot(y[:, None], x) / (max(block.shape[1:]) / 2)
    taper = np.outer(*(np.cos(at * np.pi / len(at)) for at in (y, x)))
    detail = ifft(block * ((radius - 0.25) / 0.25).clip(0, 1) * taper)
    energy, image = blur(total_power(detail), 1.5), total_power(ifft(block * taper))
    noise = np.quantile(energy[image >= 0.05 * np.quantile(image, 0.98)], 0.1)
    edges = energy > max(4 * noise, np.quantile(energy, 0.8))
    if edges.sum() < 20:
        return False
    rows, columns = np.argwhere(edges)[:: 1 + int(edges.sum()) // 200].T
    near = np.arange(-2, 3)
    windows = detail[
        :, (rows[:, None] + near)[:, :, None] % len(y), (columns[:, None] + near)[:, None] % len(x)
    ]
    values = np.linalg.svdvals(windows.reshape(plane.coils, len(rows), -1).swapaxes(0, 1)) ** 2
    shared = (values[:, 0] + noise * len(near) ** 2) / values.sum(1)
    # In a small block a neighbourhood is so wide that the coils' own sensitivities change.
    return bool(np.median(shared) < (0.84 if min(block.shape[1:]) >= 48 else 0.75))
