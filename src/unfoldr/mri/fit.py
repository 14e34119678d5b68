"""Whether the maps or the reference scan that the user gives explain a scan's samples.

SENSE is solved at a low resolution. What it leaves of the samples shows gross faults. But without
centre lines, the maps of a mirrored view or of another slice explain nearly as much as the true
ones, by a ghosted image. So they must also do no worse than their own mirror images.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.devices import for_linalg
from unfoldr.core.filters import divided, effective_area, peak_of, power, total_power
from unfoldr.core.fourier import at_most, ifft, nearest
from unfoldr.errors import UnfoldrError
from unfoldr.mri.acs import low_resolution
from unfoldr.mri.conditioning import mix
from unfoldr.mri.corrections.spikes import find_spikes, without_spikes
from unfoldr.mri.data.arrays import SERIES_AXES
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.encoding import Sampler, Sensitivities
from unfoldr.mri.espirit import espirit
from unfoldr.mri.grid import Grid
from unfoldr.mri.maps import CoilMaps
from unfoldr.mri.noise import has_null_space, null_space_power, quiet_covariance

_PAIRS, _SIDE, _ACS, _COILS, _STEPS, _RIDGE = 4, 48, 24, 8, 30, 5e-4
# Of the energy, beyond the noise. Sound inputs miss under 1%, but one set cannot hold fold-over.
_MOST_MISSED, _MOST_MISSED_BY_ONE_SET = 0.04, 0.2
_DEAD, _DARK = 1e-6, 1e-4  # In power, of the strongest coil and of the brightest pixel.
_POINT = 50  # The area of a block over that of its transform: 80 or more for images, else under 40.
_FAINT = 0.1  # A plane with less than this share of the brightest's energy is not judged alone.
_EDGE_WEIGHT = 4  # Ghosts add a tenth to an image's edges where they add half to the misfit.
_MARGIN = 1.25  # By chance, a false mirror image does up to 1.15 times as well as the true maps.


class _Fit(NamedTuple):
    """Sums over planes: SENSE's objective, its image's total variation, and two energies."""

    cost: float
    edges: float
    noise: float
    energy: float

    @property
    def missed(self) -> float:
        return (self.cost - self.noise) / (self.energy or 1)

    def beats(self, other: "_Fit") -> bool:
        """Whether it explains a signal about as well or better, and clearly so by its edges."""
        ours, theirs = (fit.cost * fit.edges**_EDGE_WEIGHT for fit in (self, other))
        as_well = self.cost < _MARGIN * other.cost and self.noise < self.energy
        return as_well and _MARGIN * ours < theirs


@dataclass(frozen=True)
class _Plane:
    """The centre of a plane's k-space, over its `peak`, in its strongest virtual `coils`.

    Attributes:
        noise: A generous bound on the energy of the noise in its `samples`.
        maps: ``(set, coil, y, x)`` in the scanner's coils, each as large as it may hold signal.
    """

    grid: Grid
    sampler: Sampler
    samples: Tensor
    coils: Tensor
    peak: float
    noise: float
    maps: Tensor

    def fit(self, maps: Tensor) -> _Fit:
        maps = torch.stack([mix(self.coils, each) for each in maps])
        sensitivities = Sensitivities((maps.mT if self.grid.transposed else maps).contiguous())

        def normal(x: Tensor) -> Tensor:
            return sensitivities.adjoint(self.sampler.normal(sensitivities.forward(x))) + _RIDGE * x

        seen = sensitivities.adjoint(self.sampler.adjoint(self.samples))
        images = sensitivities.forward(found := conjugate_gradients(normal, seen, _STEPS))
        left = float(power(self.samples - self.sampler.forward(images)).sum())
        edges = (total_power(images.diff(dim=at)).sqrt().sum() for at in self.sampler.dims)
        return _Fit(
            (left + _RIDGE * float(power(found).sum())) * self.peak**2,
            float(sum(edges)) * self.peak,
            self.noise * self.peak**2,
            float(power(self.samples).sum()) * self.peak**2,
        )


@torch.no_grad()
def check_fit(scan: Scan) -> None:
    """Refuse the maps of a `scan`, or else its reference, if they belong to other samples."""
    stack = next((name for name in reversed(list(scan.axes)) if name not in SERIES_AXES), "")
    pairs = _mirrored_pairs(scan, stack)
    planes, most = {}, _MOST_MISSED
    for at in sorted(pairs):
        if (kspace := scan[at]).samples.any():
            planes[at] = _small(kspace)
            if kspace.maps is not None and len(kspace.maps) == 1:
                most = _MOST_MISSED_BY_ONE_SET
    if not planes:
        return
    fits = {at: plane.fit(plane.maps) for at, plane in planes.items()}
    bright = sorted(fits, key=lambda at: -fits[at].energy)[:2]
    variants = {
        f"mirrored along {name[1:]}": {at: _mirror(planes[at].maps, axis) for at in bright}
        for name, axis in zip(scan.plane_axes, range(-len(scan.shape), 0), strict=True)
    }
    variants["conjugated"] = {at: planes[at].maps.conj() for at in bright}
    if scan.axes.get(stack, 1) > 1:
        opposite = {at: planes.get(pairs[at], plane).maps for at, plane in planes.items()}
        variants[f"in reverse order along {stack}"] = opposite
    for way, maps in variants.items():
        rival = _total(planes[at].fit(each) for at, each in maps.items())
        if rival.missed < most and rival.beats(_total(fits[at] for at in maps)):
            raise UnfoldrError(
                f"The sensitivities do not fit the scan: they explain it better {way}.",
                "Give them in the scan's own orientation and order.",
            )
    alone = (fit for fit in fits.values() if fit.energy > _FAINT * fits[bright[0]].energy)
    if (missed := max(fit.missed for fit in (_total(fits.values()), *alone))) > most:
        raise UnfoldrError(
            f"The sensitivities do not fit the scan: they miss up to {missed:.0%} of its energy.",
            "Check the slices, the coils and the field of view, that nothing is transposed, and "
            "that a reference is k-space.",
        )


def _total(fits: Iterable[_Fit]) -> _Fit:
    return _Fit(*map(sum, zip(*fits, strict=True)))


def _mirrored_pairs(scan: Scan, stack: str) -> dict[int, int]:
    """Flat indices from all over the scan, each with its opposite along the axis `stack`."""
    pairs: dict[int, int] = {}
    sizes = list(scan.axes.values())
    for share in (np.arange(_PAIRS) + 0.5) / _PAIRS:
        one = {name: int(share * n / (1 + (name == stack))) for name, n in scan.axes.items()}
        other = {
            name: scan.axes[name] - 1 - at if name == stack else at for name, at in one.items()
        }
        first, second = (
            int(np.ravel_multi_index(list(at.values()), sizes)) if sizes else 0
            for at in (one, other)
        )
        pairs |= {first: second, second: first}
    return pairs


def _small(kspace: KSpace) -> _Plane:
    if (spikes := find_spikes(kspace)).any():
        kspace = without_spikes(kspace, spikes)
    samples = divided(kspace.samples, peak := peak_of(kspace.samples))
    rows = for_linalg(samples[:, kspace.mask])
    energies, axes = torch.linalg.eigh(rows @ rows.mH)
    live = axes[:, energies > _DEAD * energies[-1]]  # A dead channel may have lived for the maps.
    coils = live[:, -_COILS:].mH.to(samples)
    few = replace(kspace, samples=mix(coils, samples))
    noise = 1.5 * float(quiet_covariance(few).diagonal().real.sum())
    shape = tuple(min(size, _SIDE // (len(kspace.shape) - 1)) for size in kspace.shape)
    few = few.cropped(shape)
    grid = replace(few.grid(), wanted=few.shape)
    sampler, samples, _ = grid.encode(few)
    if kspace.maps is None:
        found = _reference_maps(mix(coils, cast(Tensor, kspace.reference)), shape)
        maps = torch.stack([mix(coils.mH, each) for each in found])
    else:
        maps = CoilMaps.spanning(_widened(nearest(kspace.maps, shape))).vectors
    noise *= sampler.density * math.prod(shape)
    return _Plane(grid, sampler, samples, coils, peak, noise, maps)


def _reference_maps(reference: Tensor, shape: tuple[int, ...]) -> Tensor:
    """ESPIRiT's, faded where its eigenvalues are low and where the reference shows nothing."""
    block = at_most(reference, _ACS)
    block = divided(block, peak_of(block) or 1.0)
    noise = null_space_power(for_linalg(block)) ** 0.5 if has_null_space(block) else 0.0
    maps, shown = espirit(block, shape, noise), total_power(low_resolution(block, shape))
    # Images taken for k-space show one point, whose tails must not pass for dark tissue.
    is_point = (
        effective_area(total_power(ifft(block))) < effective_area(total_power(block)) / _POINT
    )
    dark = shown.max() * (_DARK**0.5 if is_point else _DARK) + 1e-30
    weights = maps.weights.square() * (shown / dark).clamp_max(1)
    return maps.vectors * weights[:, None]


def _widened(maps: Tensor) -> Tensor:
    """Maps that are zero outside the object, with a pixel more for the blur of a low resolution."""
    for axis, step in product(range(maps.ndim - 1, 1, -1), (1, -1)):
        maps = torch.where((maps != 0).any(1, keepdim=True), maps, maps.roll(step, axis))
    return maps


def _mirror(maps: Tensor, axis: int) -> Tensor:
    """About the pixel ``size // 2``."""
    return maps.flip(axis).roll(1 - maps.shape[axis] % 2, axis)
