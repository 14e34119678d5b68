"""Find the centre of an array's k-space from its samples, and move it to index ``N // 2``.

A peak more than 6 samples and a twentieth of the axis off centre, as in unpadded partial Fourier or
with k = 0 in the corner, is moved. If the object then lies in the image's corners, it is moved back
too.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.arrays import namespace
from unfoldr.core.filters import gaussian, total_power
from unfoldr.core.fourier import at_most, ifft, resize
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.framing import lies_in_corners, recentred
from unfoldr.mri.data.plane import Plane
from unfoldr.mri.data.sampling import Mask, box_shape
from unfoldr.mri.data.scan import Position, Scan

_USABLE = 4


def centred(scan: Scan, planes: Sequence[Plane[Any]], energy: NDArray[Any]) -> Scan:
    """`scan`, rolled as a few of its `planes` suggest. That changes no image's magnitude.

    `energy` is the largest that any of them has in each sample.
    """
    shifts = _shifts(energy, energy > 0)
    if not any(shifts):
        return scan

    def rolled(kspace: Plane[Any], _: Position) -> Plane[Any]:
        samples = namespace(kspace.samples).roll(kspace.samples, shifts, (1, 2))
        sampling = Cartesian.of(np.roll(kspace.sampling.mask, shifts, (0, 1)))
        return replace(kspace, samples=samples, sampling=sampling)

    moves = [f"{by} along {name}" for name, by in zip(scan.plane_axes, shifts, strict=True) if by]
    note = f"The peak of k-space was off its centre, and is moved by {' and '.join(moves)}."
    scan = scan.changed(rolled)
    # A plain FFT leaves k = 0 in the corner, and the image's origin too.
    unshifted = all(by == size // 2 for by, size in zip(shifts, scan.shape, strict=True))
    small = (total_power(ifft(at_most(rolled(each, {}).samples, 32))) for each in planes)
    if unshifted and lies_in_corners(np.sqrt(sum(small))):
        scan, note = recentred(scan), f"{note} So is the object, out of the image's corners."
    return replace(scan, header=replace(scan.header, notes=(*scan.header.notes, note)))


def _shifts(energy: NDArray[Any], mask: Mask) -> tuple[int, int]:
    """The roll that centres a clear peak, on each axis where that helps calibration."""
    level = _level(energy, mask)
    if level.max() < np.median(level[mask]) + 2 or Cartesian.of(mask).lacks_only_dc:
        return 0, 0
    peak = divmod(int((energy * (level > level.max() - 0.5)).argmax()), mask.shape[1])
    moves = []
    for at, size in zip(peak, mask.shape, strict=True):
        in_corner = min(at, size - at) <= _near(size) / 2
        moves.append(size // 2 - (0 if in_corner else at))

    def helps(axis: int) -> bool:
        """Each axis is judged with the other one on the peak."""
        rest = [0 if each == axis else by for each, by in enumerate(moves)]
        before, after = (
            box_shape(Cartesian.of(np.roll(mask, shifts, (0, 1))).calibration)[axis]
            for shifts in (rest, moves)
        )
        low = resize(np.roll(level, rest, (0, 1)), (1, 1)).item() < level.max() - 1
        far = low and abs(moves[axis]) > _near(mask.shape[axis])
        return before < _USABLE <= after or (far and after >= min(before, _USABLE))

    return moves[0] * helps(0), moves[1] * helps(1)


def _near(size: int) -> float:
    """Field errors move an echo this many samples, which does no harm."""
    return min(max(6, size / 20), size / 4)


def _level(energy: NDArray[Any], mask: Mask) -> NDArray[Any]:
    """The logarithm of the measured energy, smoothed so that a spike does not show."""
    down, across = (gaussian(size, min(2.0, size / 16), energy, cyclic=True) for size in mask.shape)
    weight = down @ mask @ across.T
    level = down @ (np.log(energy.clip(1e-30)) * mask) @ across.T / weight.clip(1e-6)
    return np.where(weight > 0.15 * weight.max(), level, -np.inf)
