"""A Gauss-Newton step on the image, the maps and the poses at once.

The cost is ``Σ w |y − P(θ) S x|²`` and weak priors (after Cordero-Grande and others, 2016). Were
they to take turns, the image would soak up most of each error in θ. And the ACS has moved too, so
the maps are unknowns as well: sums of a few cosines (after Ying and Sheng, 2007).

P takes the coils along with the object. If they stay, tissue that has moved by d sees
``S + d·(α ∇S + h S)``. ∇S is what changes between coils, and α is then 1. The smooth field h is
what all coils share, which a still scan could not tell from the image. The term is small, so a
step takes its S and x as known.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor

from unfoldr.core.cg import conjugate_gradients
from unfoldr.core.filters import gaussian, power, total_power
from unfoldr.core.fourier import fft, ifft, positions, resize
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.encoding import Fourier, Sampler
from unfoldr.mri.motion.poses import Poses, points_of
from unfoldr.mri.noncartesian.nufft import Nufft

_COSINES = {2: 16, 3: 10}  # Along each axis, by the number of axes.
_MARGIN = 3  # A coarse matrix reaches so far beyond its samples, as turns and maps need.
_CG_STEPS = 20
_SPARSITY = 0.1  # The weight of the prior on edges. At 1 it holds ghosts in place.
_WANDER = 0.01  # The prior's least step between shots, as a share of the view.
_REACH = 0.1  # A match at a shift of this share of the view counts half, for lines repeat it.
_STEEPNESS = 100.0  # The prior's variance of h over that of the maps.


class Unknowns(NamedTuple):
    """x, the cosines of S, θ, α and the cosines of h; or steps in them."""

    image: Tensor
    maps: Tensor
    values: Tensor
    staying: Tensor
    shared: Tensor

    def packed(self) -> Tensor:
        return torch.cat([each.flatten().to(torch.complex64) for each in self])

    def unpacked(self, vector: Tensor) -> "Unknowns":
        """The inverse of `packed`, for unknowns like these."""
        parts = zip(vector.split([each.numel() for each in self]), self, strict=True)
        return Unknowns(*((p if own.is_complex() else p.real).view_as(own) for p, own in parts))


class Level:
    """A whitened scan on a coarse matrix, with a ball of its samples.

    Args:
        kspace: The scan, with its other effects.
        poses: Its shots and its view, whose longest axis is 1 long.
        side: The matrix along that axis.
        least: The least side along the others.
    """

    def __init__(self, kspace: KSpace, poses: Poses, side: int, least: int = 16) -> None:
        whole, view = torch.tensor(kspace.shape), poses.view
        sides = (2 * (side * view / 2).round()).clamp_min(least).minimum(whole)
        self.side, self.shape = side, tuple(sides.int().tolist())
        self.dims, self.bare = tuple(range(-len(view), 0)), Fourier(torch.ones(self.shape))
        small, reach = kspace.cropped(self.shape), sides / 2 - _MARGIN * (sides < whole)
        ball = small.sampling.mask.copy()
        ball[small.sampling.mask] = (points_of(small.sampling) / reach).norm(dim=1) <= 1
        self.sampling, self.effects = small.sampling.keeping(ball), small.effects
        self.poses, self.samples = (
            replace(poses, tolerance=1e-3),
            small.samples[:, torch.from_numpy(ball)],
        )
        self.labels, self.waves = poses.labels(self.sampling), points_of(self.sampling) / view
        self.rings = (4 * torch.log2(1 + self.waves.norm(dim=1) / 4)).long()

        lines = [positions(size, view) / size for size in self.shape]
        self.places = _mesh([line * length for line, length in zip(lines, view, strict=True)])
        shifts = torch.eye(len(view))[..., *[None] * len(view)].expand(-1, -1, *self.shape)
        self.flows = torch.cat([shifts, torch.tensordot(poses.generators, self.places, 1)])
        orders = [torch.arange(min(_COSINES[len(view)], 1 + size // 3)) for size in kspace.shape]
        angles = [
            math.pi * (line[:, None] + 0.5) * n for line, n in zip(lines, orders, strict=True)
        ]
        self.cosines = [each.cos() for each in angles]
        self.slopes = [-math.pi * n * each.sin() for n, each in zip(orders, angles, strict=True)]
        fineness = _mesh([*map(torch.div, orders, view)]).square().sum(0)
        # Maps that are as fine as the matrix would explain anything.
        cut = (fineness / (0.3 * side) ** 2).clamp_max(10) ** 8
        self.roughness = 10 * (1 + fineness / 9) ** 3 * (1 + cut)

    def first(self, centre: Tensor) -> Unknowns:
        """No image and no motion, and the maps that a `centre` of k-space roughly shows."""
        sides = [min(side, 12) for side in centre.shape[1:]]
        window = _mesh([torch.hann_window(side + 1, False)[:-1] for side in sides]).prod(0)
        images = ifft(resize(resize(centre, sides) * window, self.shape), self.dims)
        image = total_power(images).sqrt() * images[0].sgn()
        weights = 1e5 * image.conj() / power(image).sum()
        maps = self.projected(weights * images).flatten(1) @ self.inverse((weights * image).real)
        maps = maps.view(-1, *self.roughness.shape)
        shared = maps.new_zeros(len(self.shape), *self.roughness.shape)
        return Unknowns(0 * image, maps, self.poses.values, torch.tensor(0.5), shared)

    def resized(self, known: Unknowns) -> Unknowns:
        """Those of another level, on this one's matrix."""
        spectrum = resize(fft(known.image, self.dims), self.shape)
        return known._replace(image=ifft(spectrum, self.dims))

    def sampler(self, values: Tensor) -> Sampler:
        """P, under the poses with these `values`."""
        effects = replace(self.poses, values=values), *self.effects
        return KSpace(self.samples, self.sampling, effects=effects).affected(self.bare)

    def in_rings(self, values: Tensor, weights: Tensor | float = 1.0) -> Tensor:
        """For each sample, the mean of the `values` in its ring of k-space."""
        return _means(values, self.rings, weights)[self.rings]

    def in_shots(self, values: Tensor) -> Tensor:
        """Their mean in each shot, in which all rings count alike; 0 if it has no samples here."""
        weights = 1 / self.rings.bincount()[self.rings]
        return _means(values, self.labels, weights, len(self.poses.values))

    def smooth(self, cosines: Tensor) -> Tensor:
        """From the weights of the cosines to images."""
        return _along_axes(self.cosines, cosines)

    def projected(self, images: Tensor) -> Tensor:
        """The adjoint of `smooth`."""
        return _along_axes([each.T for each in self.cosines], images)

    def inverse(self, weights: Tensor) -> Tensor:
        """That of the cosines' Hessian, where each pixel counts with these `weights`."""
        pairs = [(each[:, :, None] * each[:, None]).flatten(1).T for each in self.cosines]
        gram, count = _along_axes(pairs, weights), self.roughness.numel()
        gram = gram.reshape([n for n in self.roughness.shape for _ in range(2)])
        gram = gram.permute(*range(0, gram.ndim, 2), *range(1, gram.ndim, 2)).reshape(count, count)
        return (gram + self.roughness.flatten().diag()).double().inverse().to(torch.complex64)


class Fit:
    """The model at the `known` values, and what it leaves of a level's samples.

    Attributes:
        stayed: What coils that stay add to the samples.
        errors: The residual's power in each sample, for an average coil.
    """

    def __init__(self, level: Level, known: Unknowns) -> None:
        self.level, self.known = level, known
        self.poses = poses = replace(level.poses, values=known.values)
        self.sampler, maps = level.sampler(known.values), level.smooth(known.maps)
        self.maps, self.images, self.strength = maps, maps * known.image, total_power(maps) + 1e-3
        slopes = []
        for axis, length in enumerate(poses.view):
            bases = [*level.cosines[:axis], level.slopes[axis] / length, *level.cosines[axis + 1 :]]
            slope = _along_axes(bases, known.maps)
            slopes.append(slope - maps * ((maps.conj() * slope).sum(0) / self.strength))
        apart = self._passed(torch.stack(slopes) * known.image)
        self._passing = known.staying * apart + self._shared(known.shared)
        self.apart, self.stayed = (self._summed(p, known.values) for p in (apart, self._passing))
        self.explained = self.sampler(self.images)
        self.left = level.samples - self.explained - self.stayed
        self.errors = total_power(self.left) / len(maps)

    @cached_property
    def points(self) -> Tensor:
        """Where the samples lie in the image's k-space, ``(axis, sample)``."""
        return self.poses.seen(self.level.sampling)[0].T

    def stepped(
        self, weights: Tensor, maps: bool = True, poses: bool = True, sharing: bool = False
    ) -> "Fit":
        """After a step with these `weights` on the samples.

        The `maps` or the `poses` may be held. So is h unless `sharing`, which takes far longer.
        """
        level, known, sampler = self.level, self.known, self.sampler
        moments = [sampler(self.images * place) for place in level.places]
        slopes = _by_pose(self.poses, level.waves.T, self.explained, self.points, moments)
        slopes += self._passing
        curvature = _Curvature(self, weights, maps, poses, sharing)

        def gradient(left: Tensor) -> Tensor:
            images, shared = sampler.adjoint(left := left * weights), torch.zeros_like(known.shared)
            for flow, values in zip(level.flows, known.values.T, strict=True) if sharing else ():
                seen = self.images.conj() * sampler.adjoint(left * values[level.labels])
                shared += level.projected(flow * seen.sum(0))
            shares = (slopes * left.conj()).sum(1).real.T
            return Unknowns(
                (self.maps.conj() * images).sum(0),
                level.projected(images * known.image.conj()),
                torch.zeros_like(known.values).index_add(0, level.labels, shares),
                (self.apart * left.conj()).real.sum(),
                shared,
            ).packed()

        def normal(vector: Tensor) -> Tensor:
            step = known.unpacked(vector)
            change = sampler(self.maps * step.image + level.smooth(step.maps) * known.image)
            change += self._summed(slopes, step.values) + step.staying * self.apart
            if sharing:
                change += self._summed(self._shared(step.shared), known.values)
            return gradient(change) + curvature.of_priors(step)

        pull = curvature.of_priors(known._replace(staying=known.staying - 0.5))
        solution = conjugate_gradients(
            normal, gradient(self.left) - pull, _CG_STEPS, prior=(curvature.inverse, 0.0)
        )
        step, new = known.unpacked(solution), known.unpacked(known.packed() + solution)
        # The image and the maps may trade a large factor, which a linear step would spoil.
        changed = level.smooth(new.maps)
        traded = (changed.conj() * (changed - self.maps)).sum(0) / (total_power(changed) + 1e-3)
        image, staying = new.image - traded * step.image, new.staying.clamp(0, 1)
        return Fit(level, new._replace(image=image, staying=staying))

    def registered(self, shots: Tensor, weights: Tensor) -> "Fit":
        """With these `shots` in the poses that best match the model, beyond the reach of a step.

        Each axis is turned about in turn, and one transform tries all shifts within an eighth of
        the view.
        """
        level, view, axes = self.level, self.poses.view, len(self.poses.view)
        shape = tuple(side // 2 for side in level.shape)
        shifts = _mesh([positions(side, view) / (4 * side) for side in shape]).flatten(1).T * view
        nearness = 1 / (1 + (shifts / _REACH).square().sum(1))
        owns = {at: level.labels == at for at in level.labels.unique().tolist() if shots[at]}
        matchers = {at: Nufft(level.waves[own] * view / 4, shape, 1e-2) for at, own in owns.items()}
        values, best = self.known.values.clone(), torch.zeros(len(shots))
        for turn, times in product(torch.eye(values.shape[1])[axes:], range(-4, 5)) if owns else ():
            tried = self.known.values + turn * (times * 1.5 / level.side)
            model = level.sampler(tried)(self.images)
            products, sizes = (level.samples * model.conj()).sum(0), total_power(model)
            for at, own in owns.items():
                match = matchers[at].adjoint((products * weights)[own]).real.flatten() * nearness
                if (score := match.max() / (sizes * weights)[own].sum().sqrt()) > best[at]:
                    best[at], values[at] = score, tried[at]
                    values[at, :axes] += shifts[match.argmax()]
        moved = not values.equal(self.known.values)
        return Fit(level, self.known._replace(values=values)) if moved else self

    def _passed(self, slopes: Tensor) -> Tensor:
        """The samples that each parameter adds, as it moves tissue along the coils' `slopes`."""
        flows = self.level.flows[:, :, None]
        return torch.stack([self.sampler((flow * slopes).sum(0)) for flow in flows])

    def _shared(self, cosines: Tensor) -> Tensor:
        return self._passed(self.level.smooth(cosines)[:, None] * self.images)

    def _summed(self, slopes: Tensor, values: Tensor) -> Tensor:
        """The samples that each shot's `values` add, by the `slopes` of each parameter."""
        return (slopes * values[self.level.labels].T[:, None]).sum(0)


class _Curvature:
    """That of the priors, and a preconditioner for the whole cost that is 0 for what is held.

    The maps spread each sample over its neighbours in k-space. A point of the image's spectrum
    thus follows the shots that weigh on it, and a pose is stiff only where shots overlap. That is
    close to the Schur complement, and without it lines that were taken in order hardly converge.
    """

    def __init__(self, fit: Fit, weights: Tensor, maps: bool, poses: bool, sharing: bool) -> None:
        self.level, self.known = level, known = fit.level, fit.known
        dims, sides, (shots, count) = level.dims, torch.tensor(level.shape), known.values.shape
        self.scale = (fit.strength + 0.1 * fit.strength.mean()).rsqrt()
        edges = torch.stack([power(known.image.roll(1, axis) - known.image) for axis in dims])
        edges = _along_axes([gaussian(side, 1.0, weights) for side in level.shape], edges.mean(0))
        self.stiffness = _SPARSITY / (edges + 2 * self.scale**2 * sides.prod() / weights.sum())
        changes = torch.eye(shots).diff(dim=0)
        found = (changes @ known.values * fit.poses.levers).square().mean().sqrt()
        sizes = (fit.poses.levers / (2 * found).clamp_min(_WANDER)).square().diag()
        self.wander = torch.kron(changes.T @ changes + 0.05 * torch.eye(shots), sizes)

        cycles = _mesh([torch.fft.fftfreq(side) for side in level.shape])
        cells = fit.points.round().long() % sides[:, None]
        held = torch.zeros(shots, *level.shape).index_put_((level.labels, *cells), weights, True)
        seen = _spread(held.sum(0), torch.exp(-8 * (math.pi * cycles).square().sum(0)))
        counts = power(torch.fft.ifftn(torch.fft.fftn(known.image) * seen.sqrt()))
        self.of_maps = maps * level.inverse(counts)
        self.of_shared = torch.zeros_like(self.of_maps)
        if sharing:
            paths = torch.tensordot(known.values, level.flows, 1).square().mean((0, 1))
            self.of_shared = _STEEPNESS * level.inverse(_STEEPNESS * counts * fit.strength * paths)
        self.of_staying = poses / ((total_power(fit.apart) * weights).sum() + 4)

        kernel = total_power(torch.fft.fftn(fit.maps * self.scale, dim=dims, norm="forward"))
        held = _spread(held, torch.fft.fftn(kernel).conj()).flatten(1)
        steep = (2 * torch.sin(math.pi * cycles)).square().sum(0).flatten() + 1e-3
        self.of_image = 1 / (held.sum(0) + steep * (self.stiffness * self.scale**2).mean())
        self.shares = held * self.of_image
        image, grid = known.image / self.scale, cycles.flatten(1) * sides[:, None]
        waves, moments = grid / fit.poses.view[:, None], [*map(_spectrum, image * level.places)]
        self.slopes = _by_pose(fit.poses, waves, _spectrum(image), grid, moments)
        products = (self.slopes[:, None].conj() * self.slopes).real.flatten(0, 1)
        blocks = [(1.01 * held @ each).diag() - (held * each) @ self.shares.T for each in products]
        schur = torch.stack(blocks).view(count, count, shots, shots).permute(2, 0, 3, 1)
        inverse = (schur.reshape_as(self.wander).double() + self.wander).inverse()
        # No samples can tell the common pose, so the steps of the shots in sight have no mean.
        sighted = (level.in_shots(weights) > 0).double()
        centring = torch.kron(torch.eye(shots) - sighted / sighted.sum(), torch.eye(count))
        self.of_values = poses * (centring @ inverse @ centring.T).float()

    def of_priors(self, step: Unknowns) -> Tensor:
        """Edges are sparse, S and h are smooth, poses wander slowly, and α is about ½ ± ½."""
        image, rough = torch.zeros_like(step.image), self.level.roughness
        for axis in self.level.dims:
            edges = self.stiffness * (step.image.roll(1, axis) - step.image)
            image += edges.roll(-1, axis) - edges
        values, shared = self.wander @ step.values.flatten(), rough / _STEEPNESS * step.shared
        return Unknowns(image, rough * step.maps, values, 4 * step.staying, shared).packed()

    def inverse(self, vector: Tensor) -> Tensor:
        image, maps, values, staying, shared = self.known.unpacked(vector)
        spectrum = _spectrum(image * self.scale)
        values = values - self.shares @ (self.slopes.conj() * spectrum).real.T
        values = (self.of_values @ values.flatten()).view_as(values)
        spectrum = self.of_image * spectrum - (self.slopes * (values.T @ self.shares)).sum(0)
        image = torch.fft.ifftn(spectrum.view_as(image), norm="ortho") * self.scale
        maps, shared = maps.flatten(1) @ self.of_maps, shared.flatten(1) @ self.of_shared
        return Unknowns(image, maps, values, staying * self.of_staying, shared).packed()


def _by_pose(
    poses: Poses, waves: Tensor, spectrum: Tensor, points: Tensor, moments: Sequence[Tensor]
) -> Tensor:
    """The derivatives of an image's `spectrum`, whose `waves` have been turned to `points`.

    `moments` are the spectra of the image times each coordinate.
    """
    turned = poses.generators.mT @ (points / poses.view[:, None])
    turns = [sum(map(torch.mul, each, moments), 0 * spectrum) for each in turned]
    return -2j * math.pi * torch.stack([*(wave * spectrum for wave in waves), *turns])


def _spectrum(image: Tensor) -> Tensor:
    return torch.fft.fftn(image, norm="ortho").flatten()


def _spread(weights: Tensor, transfer: Tensor) -> Tensor:
    """A cyclic convolution of `weights` that are not negative."""
    dims = tuple(range(-transfer.ndim, 0))
    halved = torch.fft.rfftn(weights, dim=dims) * transfer[..., : transfer.shape[-1] // 2 + 1]
    return torch.fft.irfftn(halved, transfer.shape).clamp_min(0)


def _along_axes(matrices: Sequence[Tensor], values: Tensor) -> Tensor:
    """Each of the `matrices` along one of the last axes."""
    for matrix in reversed(matrices):
        values = (values @ matrix.T.to(values.dtype)).movedim(-1, -len(matrices))
    return values


def _mesh(lines: Sequence[Tensor]) -> Tensor:
    return torch.stack(torch.meshgrid(*lines, indexing="ij"))


def _means(values: Tensor, groups: Tensor, weights: Tensor | float, count: int = 0) -> Tensor:
    weights = torch.ones_like(values) * weights
    sums, totals = (groups.bincount(each, count) for each in (values * weights, weights))
    return sums / totals.clamp_min(1e-12)
