"""Samples along a trajectory, by the direct sum."""

import torch

from tests.simulated import head, picture_of
from unfoldr import Shots
from unfoldr.core.fourier import ifft
from unfoldr.mri.noncartesian import designs


def spokes(*arguments):
    return torch.from_numpy(designs.spokes(*arguments))


def spiral(*arguments):
    return torch.from_numpy(designs.spiral(*arguments))


def direct_sum(images, points):
    """``(..., y, x)`` at ``(point, 2)``."""
    down, across = (
        torch.exp(-2j * torch.pi * points[:, at, None].double() * (torch.arange(n) - n // 2) / n)
        / n**0.5
        for at, n in enumerate(images.shape[-2:])
    )
    return ((images.to(torch.cdouble) @ across.T) * down.T).sum(-2).to(torch.cfloat)


def scanned(full, trajectory):
    trajectory = torch.as_tensor(trajectory)
    samples = direct_sum(ifft(full), trajectory.flatten(0, 1)).unflatten(-1, trajectory.shape[:2])
    return Shots.along(samples, trajectory, full.shape[-1])


def in_disc(full):
    places = torch.arange(side := full.shape[-1]) - side // 2.0
    return full * (torch.hypot(places[:, None], places) <= side / 2)


FULL = head(6, (64, 64))
REFERENCE = picture_of(in_disc(FULL))
