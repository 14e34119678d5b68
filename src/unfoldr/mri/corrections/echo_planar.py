"""``--epi``: an array whose lines were read in alternating directions, without its ghosts."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unfoldr.core.fourier import resize
from unfoldr.errors import UnfoldrError
from unfoldr.mri.corrections.ghosts.model import Train
from unfoldr.mri.corrections.ghosts.search import find_ghost
from unfoldr.mri.corrections.ghosts.tracking import GhostTracker
from unfoldr.mri.data.header import EchoPlanar
from unfoldr.mri.data.plane import Plane
from unfoldr.mri.data.scan import Position, Scan

_RAW = "twix", "ismrmrd", "philips", "bruker", "ge"


def without_ghosts(scan: Scan, shots: int, folded: bool = False) -> Scan:
    """Measured line j is of shot ``j % shots``, and has the polarity ``j // shots % 2``.

    Args:
        scan: With any reference scan, which may be EPI too. A raw file has corrected itself.
        shots: The echo trains of one image.
        folded: Whether each plane is the sum of several slices.
    """
    if scan.header.epi:
        return scan
    if scan.header.format in _RAW or scan.shots or scan.decoupled:
        raise UnfoldrError(
            "--epi is for arrays of 2-D Cartesian k-space. A raw file says itself if it is EPI.",
            "Leave out --epi.",
        )

    def train(plane: Plane[Any]) -> Train:
        if not isinstance(plane.samples, np.ndarray):
            raise UnfoldrError("Gradients do not flow through --epi.", "Detach the tensor.")
        measured = np.flatnonzero(plane.mask.any(1))
        if 0 < len(measured) < 2 * shots:
            raise UnfoldrError(
                f"Its {len(measured)} lines cannot be {shots} shots of EPI.", "Check --shots."
            )
        order, lines = np.arange(len(measured)), plane.samples.swapaxes(0, 1)[measured]
        rows = measured - plane.shape[0] // 2
        return Train(lines, rows, order // shots % 2 == 1, order % shots, folded=folded)

    @cache
    def tracker(*place: tuple[str, int]) -> tuple[GhostTracker, NDArray[Any] | None]:
        """That of a slice and echo, from its first frame with samples; and its reference."""
        series = [name for name in scan.axes if name not in dict(place)]
        frames = np.ndindex(*(scan.axes[name] for name in series))
        planes = (scan.read(dict(place) | dict(zip(series, at, strict=True))) for at in frames)
        first = next(plane for plane in planes if plane.mask.any())
        if first.reference is None:
            return GhostTracker(train(first)), None
        lines, rows = _reference_lines(first.reference)
        guide = None if folded else (resize(lines, first.shape[1:]), rows)
        return GhostTracker(train(first), guide), np.ascontiguousarray(lines.swapaxes(0, 1))

    def corrected(plane: Plane[Any], position: Position) -> Plane[Any]:
        if not plane.mask.any():
            return plane
        own = train(plane)
        found, reference = tracker(*(at for at in position.items() if at[0] in ("slice", "echo")))
        samples = np.zeros_like(plane.samples)
        samples[:, own.rows + plane.shape[0] // 2] = found.corrected(own).swapaxes(0, 1)
        samples *= plane.mask
        return replace(
            plane, samples=samples, reference=plane.reference if reference is None else reference
        )

    note = "This is EPI. Its ghosts are corrected by its samples."
    header = replace(scan.header, epi=EchoPlanar(shots=shots), notes=(*scan.header.notes, note))
    return replace(scan.changed(corrected), header=header)


def _reference_lines(block: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Its lines and their rows. If it is one shot of EPI, and so has a ghost, that is removed."""
    order = np.arange(block.shape[1])
    own = Train(block.swapaxes(0, 1), order - len(order) // 2, order % 2 == 1, 0 * order)
    ghost = find_ghost(own, doubtful=True)
    return ghost.removed(own) if ghost.polarity.any() else own.samples, own.rows
