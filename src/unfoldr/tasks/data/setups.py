"""The sizes of the simulated scans that the default method learns on, and exercises of them.

They are few, since only examples of one size are solved together.
"""

import math

import numpy as np

from unfoldr.models.auto import AutoSettings
from unfoldr.tasks.data.pictures import Pictures
from unfoldr.tasks.data.practice import Exercise, trajectory_exercise
from unfoldr.tasks.data.protocols import undersampled
from unfoldr.tasks.data.simulated import Setup, simulated_scans

_PIXELS = 2**14  # The set-ups are written for about so many.
# Each has its share of the steps, and what is measured: whole lines, points, or the centre.
_NOISY = (
    (12, "lines", Setup(256, 64, 8)),
    (5, "lines", Setup(256, 64, 4)),
    (4, "lines", Setup(320, 48, 12)),
    (5, "lines", Setup(128, 128, 16)),
    (6, "lines", Setup(128, 128, 6)),
    (4, "lines", Setup(64, 64, 8)),
    (2, "lines", Setup(96, 96, 3)),
    (2, "lines", Setup(256, 64, 1)),
    (7, "points", Setup(224, 144, 8)),
    (4, "points", Setup(128, 128, 12)),
    (3, "points", Setup(96, 96, 4)),
    (2, "points", Setup(64, 64, 6)),
    (1, "points", Setup(128, 128, 1)),
    (1, "centre", Setup(128, 128, 1)),
    (2, "centre", Setup(128, 128, 8)),
    (7, "lines", Setup(192, 80, 8, 6, "contrasts")),
    (4, "lines", Setup(128, 128, 5, 3, "contrasts")),
    (2, "points", Setup(64, 64, 6, 8, "contrasts")),
    (6, "points", Setup(96, 96, 8, 6, "neighbours")),
    (3, "points", Setup(192, 80, 5, 4, "neighbours")),
    (1, "points", Setup(64, 64, 2, 8, "neighbours")),
    (1, "lines", Setup(128, 128, 8, 4, "neighbours")),
)
_QUIET = (  # These take many more steps, so they are kept apart by sizes of their own.
    (5, "lines", Setup(256, 64, 10)),
    (4, "lines", Setup(128, 128, 8)),
    (2, "lines", Setup(96, 96, 16)),
    (2, "lines", Setup(96, 96, 5)),
    (4, "points", Setup(128, 128, 7)),
    (2, "lines", Setup(96, 96, 8, 4, "contrasts")),
    (1, "points", Setup(64, 64, 8, 8, "neighbours")),
    (1, "centre", Setup(96, 96, 4)),
)
_SETUPS = _NOISY + _QUIET


def simulated_exercises(
    images: Pictures, settings: AutoSettings, planes: int, rng: np.random.Generator
) -> list[Exercise]:
    """Of one set-up, with about this many `planes` in all."""
    shares = np.array([share for share, *_ in _SETUPS])
    _, measured, setup = _SETUPS[at := rng.choice(len(shares), p=shares / shares.sum())]
    scale = math.sqrt(settings.pixels / _PIXELS)
    height, width = (max(48, 16 * round(side * scale / 16)) for side in setup[:2])
    setup, quiet, made = setup._replace(height=height, width=width), at >= len(_NOISY), []
    for _ in range(max(1, round(planes / setup.depth))):
        fulls, noises = simulated_scans(images, setup, quiet, rng)
        if measured == "centre":
            made.append(Exercise.sharpening(fulls, noises))
        elif not setup.joint and rng.random() < settings.trajectories:
            made.append(trajectory_exercise(fulls[0], noises[0], settings.pixels, rng))
        else:
            scans = undersampled(fulls, noises[0], measured == "lines", rng, setup.joint)
            made.append(Exercise.of(scans, fulls, noises, setup.joint))
    return made
