"""Simulated receive arrays: wire loops around the object, with Biot-Savart fields."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from unfoldr.mri.simulation.phantom import grid, through_knots

_KNOTS = 40  # Fields are smooth, so they are computed on a grid this wide and interpolated.
_SEGMENTS = 16


def coil_maps(
    coils: int, shape: tuple[int, int], radii: tuple[float, float], rng: np.random.Generator
) -> Tensor:
    """Sensitivities ``(coil, y, x)`` of a random array around an object with these half-axes.

    The layout is a ring, a helmet of several rings, or pads on two sides. The root-sum-of-squares
    averages 1 over the object.
    """
    centres, normals, size = _layout(coils, radii, rng)
    y, x = grid(shape)
    across = (torch.linspace(float(axis.min()), float(axis.max()), _KNOTS) for axis in (y, x))
    points = torch.cartesian_prod(*across, torch.zeros(1))
    field = _field(_wires(centres, normals, size), points)
    # Only the field at right angles to the magnet's is received. Most slices are axial.
    first, second = (0, 1) if rng.random() < 0.75 else (int(rng.integers(2)), 2)
    maps = torch.complex(field[..., first], float(rng.choice([-1, 1])) * field[..., second])
    # In tissue the wavelength is near the body's size, which delays and damps the far field.
    delay = rng.uniform(0.3, 2.5) * torch.cdist(centres, points)
    start = torch.from_numpy(rng.uniform(0, 2 * math.pi, (coils, 1))).float()
    maps = maps * torch.polar((-rng.uniform(0, 0.15) * delay).exp(), start - delay)
    # Neighbouring loops couple a little.
    coupling = torch.from_numpy(_complex_normal((coils, coils), rng)) * rng.uniform(0, 0.12)
    maps = maps + (coupling * (-torch.cdist(centres, centres).square() / size).exp()) @ maps
    parts = torch.view_as_real(maps).reshape(coils, _KNOTS, _KNOTS, 2).permute(0, 3, 1, 2)
    parts = through_knots(parts, shape)
    # Real heads are lit more evenly than in this quasi-static model, and scanners flatten them too.
    parts = parts * parts.square().sum((0, 1)) ** -rng.uniform(0.2, 0.45)
    inside = torch.hypot(y / radii[0], x / radii[1]) < 1
    parts = parts / parts.square().sum((0, 1)).sqrt()[inside].mean()
    return torch.complex(parts[:, 0], parts[:, 1])


def noise_mixing(maps: Tensor, rng: np.random.Generator) -> Tensor:
    """``L`` such that ``L Lᴴ`` is a noise covariance with a mean variance of 1.

    Loops that see the same tissue share its thermal noise, and their amplifiers add their own.
    """
    flat = functional.normalize(maps[:, ::4, ::4].flatten(1), dim=1)
    shared = rng.uniform(0.1, 0.6)
    covariance = shared * flat @ flat.mH + (1 - shared) * torch.eye(len(maps))
    gains = torch.from_numpy(rng.normal(0, 0.12, (len(maps), 1))).float().exp()
    return torch.linalg.cholesky(covariance) * gains / gains.square().mean().sqrt()


def coil_noise(mixing: Tensor, shape: tuple[int, int], rng: np.random.Generator) -> Tensor:
    """Complex noise ``(coil, ky, kx)`` with the covariance ``mixing mixingᴴ``."""
    white = torch.from_numpy(_complex_normal((len(mixing), math.prod(shape)), rng))
    return (mixing @ white).reshape(-1, *shape)


def _complex_normal(shape: tuple[int, int], rng: np.random.Generator) -> NDArray[np.complex64]:
    return (rng.standard_normal((*shape, 2), np.float32) * 0.5**0.5).view(np.complex64)[..., 0]


def _layout(
    coils: int, radii: tuple[float, float], rng: np.random.Generator
) -> tuple[Tensor, Tensor, float]:
    """The loops' centres and normals as ``(y, x, z)``, and their radius."""
    rings = int(rng.integers(1, 2 + min(3, coils // 7)))
    per_ring = math.ceil(coils / rings)
    ring, place = np.divmod(np.arange(coils), per_ring)
    turn = (place + 0.5 * (ring % 2) + rng.normal(0, 0.06, coils)) / per_ring
    spacing = 2 * math.pi / per_ring
    if rng.random() < 0.2 and per_ring >= 4:  # Pads leave a gap on either side.
        turn = 0.7 * turn + 0.15 * (turn >= 0.5)
        spacing *= 0.7
    angle = 2 * math.pi * turn + rng.uniform(0, 2 * math.pi)
    round_ = rng.random()  # A rigid head coil is rounder than the head.
    half_axes = [(r + round_ * (max(radii) - r)) * rng.uniform(1.15, 1.55) for r in radii]
    size = min(0.5 * spacing * float(np.mean(half_axes)) * rng.uniform(0.8, 1.3), 0.9)
    height = (ring - (rings - 1) / 2 + rng.normal(0, 0.2)) * 1.5 * size
    outward = np.stack([np.sin(angle), np.cos(angle), np.zeros(coils)], 1)
    centres = outward * [*half_axes, 0] + np.outer(height, [0, 0, 1])
    centres[:, :2] += rng.normal(0, 0.03, 2)
    normals = outward / [*half_axes, 1] + rng.normal(0, 0.08, (coils, 3))
    return torch.from_numpy(centres).float(), torch.from_numpy(normals).float(), size


def _wires(centres: Tensor, normals: Tensor, size: float) -> Tensor:
    """The corners ``(coil, corner, 3)`` of each loop."""
    up = torch.tensor([0.0, 0.0, 1.0]).expand_as(normals)
    side = functional.normalize(torch.linalg.cross(normals, up))
    top = functional.normalize(torch.linalg.cross(side, normals))
    angle = torch.linspace(0, 2 * math.pi, _SEGMENTS + 1)[:, None]
    return centres[:, None] + size * (angle.cos() * side[:, None] + angle.sin() * top[:, None])


def _field(wires: Tensor, points: Tensor) -> Tensor:
    """``Σ dl × (p − m) / |p − m|³`` over segments with midpoints ``m``, as ``(coil, point, 3)``."""
    middles, lengths = (wires[:, 1:] + wires[:, :-1]) / 2, wires.diff(dim=1)
    # The wire has a thickness, which keeps the field finite where it crosses the slice.
    weights = (torch.cdist(points[None], middles).square() + 0.2**2) ** -1.5
    moment = weights @ torch.linalg.cross(lengths, middles)
    return torch.linalg.cross(weights @ lengths, points[None]) - moment
