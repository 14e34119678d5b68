"""A plane of k-space, in arrays as it is read or in tensors as it is solved."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, cast

import numpy as np

from unfoldr.core.arrays import Array, as_numpy, like, namespace, real_pairs
from unfoldr.core.fourier import central, resize
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.bands import Bands
from unfoldr.mri.data.cartesian import Cartesian
from unfoldr.mri.data.physics import Physics
from unfoldr.mri.data.run import Run
from unfoldr.mri.data.sampling import Box, Mask, Sampling, box_shape
from unfoldr.mri.data.trajectory import NonCartesian

if TYPE_CHECKING:
    from unfoldr.mri.encoding import Sampler
    from unfoldr.mri.grid import Grid

SMALLEST_ACS = 4
"""Lines each way, below which nothing can calibrate."""

PHASE_ACS = 8
"""With this many, a scan's own centre shows the smooth phase of its image."""

USUAL_ACS = 24
OWN_ACS = USUAL_ACS // 2
"""With this many, it needs no help from other frames to calibrate."""

Joint = Literal["contrasts", "neighbours"]
"""How the planes of a stack are related. Contrasts show the same anatomy in any order, as echoes,
inversion times and b-values do. Neighbours are the ordered planes of a volume, or frames."""


@dataclass(frozen=True)
class Plane(Generic[Array]):
    """One problem: a slice, a readout position of a 3-D scan, or the volume of a 3-D trajectory.

    Attributes:
        samples: Complex64, and zero where nothing was measured. They are centred
            ``(coil, ky, kx)``, or along a trajectory ``(coil, shot, sample)``.
        sampling: Where they lie, and which of them were measured.
        reference: A separate, fully sampled calibration scan ``(coil, ky, kx)`` of any size, with
            the same spacing of samples. It never enters the image.
        noise: The covariance ``E[n nᴴ]`` of one sample across coils, if a noise scan gave it.
        maps: Sensitivity maps ``(set, coil, y, x)`` of the user's own, at any scale.
        effects: Further physics, innermost first. Each is a `Physics`, or a callable that makes an
            `Effect` of the operator that it is given, whose samples are ``samples[:, mask]``.
        deferred: Effects that its calibration shares, and that are undone once it is complete.
        bands: In a multiband scan, the slices whose sum the samples are.
        run: The frames that share its calibration.
        joint: How it is related to the other planes of its block, if they are solved together.
    """

    samples: Array
    sampling: Sampling
    reference: Array | None = None
    noise: Array | None = None
    maps: Array | None = None
    effects: tuple[Physics | Callable[[Any], Any], ...] = field(default=(), kw_only=True)
    deferred: tuple[Physics, ...] = field(default=(), kw_only=True)
    bands: Bands | None = field(default=None, kw_only=True)
    run: Run | None = field(default=None, kw_only=True)
    joint: Joint | None = field(default=None, kw_only=True)

    @classmethod
    def cartesian(cls, samples: Array, mask: Any = None) -> Self:
        """Check and wrap ``(coil, ky, kx)`` or ``(ky, kx)`` samples.

        A sample was measured if it is not zero in all coils and `mask`, where given, is on.
        """
        values, measured = _checked(samples, mask)
        return cls(values, Cartesian.of(measured))

    @classmethod
    def on_trajectory(cls, samples: Array, points: Any, matrix: tuple[int, ...]) -> Self:
        """Likewise for ``(coil, shot, sample)``, at `points` ``(shot, sample, axis)``."""
        measured: Mask
        values, measured = _checked(samples, None)
        points = as_numpy(points)
        if points.shape != (*measured.shape, len(matrix)) or np.iscomplexobj(points):
            raise UnfoldrError(
                f"The trajectory has the shape {points.shape}, and the samples "
                f"{tuple(values.shape)}.",
                "Give samples (coil, shot, sample), and a real trajectory (shot, sample, 2 or 3).",
            )
        sampling = NonCartesian.of(points.astype(np.float32), matrix, measured)
        return cls(values * like(sampling.mask, values), sampling)

    @property
    def coils(self) -> int:
        return len(self.samples)

    @property
    def mask(self) -> Array:
        """Which samples were measured, in their own kind and on their device."""
        return like(self.sampling.mask, self.samples)

    @property
    def missing(self) -> Array:
        """The points ``(ky, kx)`` that a method has to fill in, likewise."""
        return like(self.sampling.missing, self.samples)

    @property
    def shape(self) -> tuple[int, ...]:
        """The matrix of the image."""
        return self.sampling.shape

    @property
    def has_gaps(self) -> bool:
        """Whether a method has anything to do. Under an effect, even a full scan needs one."""
        return self.sampling.has_gaps or bool(self.effects or self.bands)

    @property
    def acceleration(self) -> float:
        return self.sampling.acceleration

    @property
    def calibration_shape(self) -> tuple[int, ...]:
        """The size of the ACS, or of the reference scan."""
        if self.reference is None or not self.sampling.on_grid:
            return box_shape(self.sampling.calibration)
        return self.reference.shape[1], self.reference.shape[2]

    def grid(self, pattern: Mask | None = None) -> "Grid":
        """Where its images are solved. A series gives the `pattern` of one frame."""
        grid = self.sampling.grid(pattern)
        return grid.for_effects() if self.effects else grid

    def affected(self, sampler: "Sampler") -> "Sampler":
        """The `sampler` of ``samples[:, mask]``, wrapped in each of its effects in turn."""
        for each in self.effects:
            sampler = (
                each.on(sampler, self.sampling) if isinstance(each, Physics) else each(sampler)
            )
        return sampler

    def calibration(self, least: int) -> Array:
        """The fully sampled block to calibrate on, which must be `least` samples each way."""
        block = self.reference
        if block is None or not self.sampling.on_grid:
            block = self.samples[:, *map(_around_centre, self.sampling.calibration, self.shape)]
        if min(block.shape[1:]) < least:
            raise UnfoldrError(*self.sampling.lack_of_acs(tuple(block.shape[1:]), least))
        return block

    def centre(self, width: int) -> Array:
        """The scan's own ACS with k = 0 in its middle, which shows the image's smooth phase.

        Where partial Fourier cuts it off, zeros make up the short side to `width` samples.
        """
        box: Box = self.sampling.calibration
        block = namespace(self.samples).zeros_like(self.samples)
        block[:, box[0], box[1]] = self.samples[:, box[0], box[1]]
        sides = (sorted(_reaches(part, size)) for part, size in zip(box, self.shape, strict=True))
        return resize(block, [max(short, min(long - 1, width)) for short, long in sides])

    def keeping(self, mask: Mask) -> Self:
        """With only the samples where `mask` is on. What there is to recover stays the same."""
        sampling = self.sampling.keeping(mask)
        return replace(
            self, samples=self.samples * like(sampling.mask, self.samples), sampling=sampling
        )

    def with_references(self, change: Callable[[Array], Array]) -> Self:
        """With `change` made to its reference scan, and to those ``(coil, band, ky, kx)``."""
        if self.bands:
            references = change(like(self.bands.references, self.samples))
            bands = replace(self.bands, references=as_numpy(references))
            return replace(self, reference=references[:, 0], bands=bands)
        return self if self.reference is None else replace(self, reference=change(self.reference))

    def cropped(self, shape: tuple[int, ...]) -> Self:
        """The same view on a smaller matrix, which the user's maps and effects would not fit."""
        samples, sampling = self.sampling.cropped(self.samples, shape)
        effects = tuple(each for each in self.effects if isinstance(each, Physics))
        return replace(self, samples=samples, sampling=sampling, maps=None, effects=effects)

    def of_shots(self, shots: Any) -> Self:
        """A plane on a trajectory, with only the `shots` at this index."""
        sampling = cast(NonCartesian, self.sampling).of_shots(shots)
        return replace(self, samples=self.samples[:, shots], sampling=sampling)

    def mirrored(self) -> Self:
        """The scan as partial Fourier methods take it, if its centre can tell them the phase."""
        if min(self.calibration_shape) < PHASE_ACS and self.maps is None:
            return self
        return replace(self, sampling=self.sampling.mirrored())

    def transposed(self) -> Self:
        """A Cartesian plane with ``ky`` and ``kx`` exchanged."""
        reference, maps = (None if v is None else v.mT for v in (self.reference, self.maps))
        samples, sampling = self.samples.mT, cast(Cartesian, self.sampling).transposed()
        return replace(self, samples=samples, sampling=sampling, reference=reference, maps=maps)

    def completed(self, estimate: Array) -> Array:
        """The measured samples on the grid, and `estimate` in the gaps. Padding stays empty."""
        if self.bands and estimate.ndim > self.samples.ndim:
            covered = like(self.sampling.covered, estimate)
            left = (self.samples - self.bands.summed(estimate)) * self.mask
            return (estimate + self.bands.shared(left)) * covered
        if self.bands or (self.effects and self.sampling.on_grid):
            physics = "overlapping bands" if self.bands else "effects such as off-resonance"
            raise UnfoldrError(
                f"The scan has {physics}, which this method cannot undo.",
                "Use auto, sense or l1-wavelet, on one plane at a time.",
            )
        return self.sampling.completed(self.samples, estimate)

    def pooled(self, others: Iterable["Plane[Any]"]) -> Self:
        """A plane on a trajectory, with the shots of `others` after its own."""
        planes: list[Plane[Any]] = [self, *others]
        paths = [cast(NonCartesian, plane.sampling) for plane in planes]
        mask, points = map(np.concatenate, zip(*((p.mask, p.points) for p in paths), strict=True))
        samples = namespace(self.samples).concatenate([plane.samples for plane in planes], 1)
        return replace(self, samples=samples, sampling=NonCartesian(mask, points, self.shape))


def fitting_mask(mask: Any, shape: tuple[int, ...]) -> Mask:
    """A user's `mask` of any type, if it broadcasts to `shape`."""
    on = as_numpy(mask != 0)
    sizes = zip(on.shape[::-1], shape[::-1], strict=False)
    if on.ndim > len(shape) or any(size not in (1, wanted) for size, wanted in sizes):
        raise UnfoldrError(
            f"The mask has the shape {on.shape}.", f"Give one of {tuple(shape[-2:])}."
        )
    return on


def _checked(samples: Array, mask: Any) -> tuple[Array, Mask]:
    """Finite complex64 samples with an axis of coils, and which of them are not zero in all."""
    if samples.ndim not in (2, 3) or 0 in samples.shape:
        raise UnfoldrError(
            f"K-space has the shape {tuple(samples.shape)}.",
            "Give one slice, as (coil, ky, kx) or (ky, kx).",
        )
    xp, values = namespace(samples), single_precision(samples).reshape(-1, *samples.shape[-2:])
    if mask is not None:
        values = xp.where(like(fitting_mask(mask, values.shape), values), values, 0)
    peaks = as_numpy(xp.amax(abs(real_pairs(values)), 0))
    if not np.isfinite(peaks.max()):
        raise UnfoldrError(
            "K-space holds NaN or infinite samples.",
            "Export the scan again, with zeros where nothing was measured.",
        )
    return values, (peaks[..., 0] > 0) | (peaks[..., 1] > 0)


@np.errstate(over="ignore")
def single_precision(samples: Array) -> Array:
    """Complex64. An array is copied, since it may lie in a file or in the caller's buffer."""
    if isinstance(samples, np.ndarray):
        return np.array(samples, np.complex64, order="C")
    return samples.to(namespace(samples).complex64)


def _around_centre(part: slice, size: int) -> slice:
    """The middle of a range about k = 0, or if little is symmetric, its end that holds k = 0."""
    if (width := min(_reaches(part, size))) >= OWN_ACS:
        return central(size, width)
    start = max(part.start, min(central(size, USUAL_ACS).start, part.stop - USUAL_ACS))
    return slice(start, min(part.stop, start + USUAL_ACS))


def _reaches(part: slice, size: int) -> tuple[int, int]:
    """The widths of the centred ranges that start and that stop where `part` does."""
    return 2 * (size // 2 - part.start) + 1, 2 * (part.stop - size // 2)
