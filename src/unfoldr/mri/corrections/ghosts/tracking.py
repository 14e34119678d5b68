"""The phase errors of a series of EPI images, which drift."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.mri.corrections.ghosts.model import (
    LINEAR,
    Complex,
    Floats,
    Train,
    regression,
)
from unfoldr.mri.corrections.ghosts.search import FEWEST_LINES, Reference, find_ghost, virtual_coils

_CLEAR = 16.0  # A drift's χ², which noise passes once in 3000 frames.
_ALIKE = 0.9  # The coherence of two frames that show one image with one phase.


class GhostTracker:
    """Corrects the images of one slice and echo. The first is searched, and the others follow it.

    So noise cannot make the correction flicker. A later image adds only a drift that stands clear
    of the noise, and the phases of its own shots.

    Args:
        first: The first image.
        reference: That of the same slice.
    """

    def __init__(self, first: Train, reference: Reference | None = None) -> None:
        self.ghost = find_ghost(first, reference)
        # A few central lines in a few virtual coils are enough to compare with.
        self._lines = np.sort(np.argsort(abs(first.rows), kind="stable")[: 4 * FEWEST_LINES])
        self._mix, self._rows = virtual_coils(first.samples[self._lines]), first.rows
        self._profiles = self._mix @ first.profiles[self._lines]
        self._navigator = first.navigator
        self._reference = None
        if first.shots.any():
            self._reference = reference or (self.ghost.removed(first), first.rows)

    def corrected(self, train: Train) -> Complex:
        polarity = self.ghost.polarity.copy()
        polarity[:LINEAR] += self._drift(train)
        ghost = replace(self.ghost, polarity=polarity)
        if train.shots.any():
            ghost = find_ghost(train, self._reference, ghost)
        return ghost.removed(train)

    def _drift(self, train: Train) -> Floats:
        """The change of the linear phase: by the navigators, or else by the lines themselves."""
        old, new = self._navigator, train.navigator
        if old is not None and new is not None and not np.array_equal(old, new):
            return _clear_line(new * old.conj())
        if train.shots.any() or not np.array_equal(train.rows, self._rows):
            return np.zeros(LINEAR)
        profiles = (self._mix @ train.profiles[self._lines]).astype(complex)
        change = (profiles * self._profiles.conj()).sum(1)
        norms = np.linalg.norm(profiles) * np.linalg.norm(self._profiles.astype(complex))
        if not abs(change.sum(1)).sum() > _ALIKE * norms:
            return np.zeros(LINEAR)
        # Motion and the field's drift turn each line a little more than the last, not to and fro.
        steps, backward = change[1:] * change[:-1].conj() / norms**2, train.backward[self._lines]
        onto, off = steps[backward[1:]].sum(0), steps[~backward[1:]].sum(0)
        return _clear_line(onto * off.conj() / np.sqrt(abs(onto * off)).clip(1e-300)) / 2


def _clear_line(values: NDArray[Any]) -> Floats:
    """`regression`'s line, shrunk to nothing where noise could have made it."""
    line, chi2 = regression(np.nan_to_num(values))
    return line * max(0.0, 1 - _CLEAR / chi2) if chi2 else 0 * line
