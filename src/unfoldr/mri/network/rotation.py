"""Unitary changes of the coil axis that make scans from different coil arrays look alike."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unfoldr.core.devices import for_linalg
from unfoldr.core.filters import phase_of, unit


def principal_axes(samples: Tensor) -> Tensor:
    """The unitary matrix whose rows turn ``(coil, ky, kx)`` into its principal components.

    The strongest comes first, and each one's largest sample is real and positive. So the
    components do not depend on the order or the phases of the coils.
    """
    rows = for_linalg(samples[:, (samples != 0).any(0)]).to(torch.complex128)
    axes = torch.linalg.eigh(rows @ rows.mH).eigenvectors.flip(1).mH
    components = axes @ rows
    peaks = components.gather(1, components.abs().argmax(1, keepdim=True))
    return (phase_of(peaks).conj() * axes).to(samples)


@dataclass(frozen=True)
class LocalRotation:
    """In each pixel, the unitary map that takes the coils' direction ``s`` to the first axis.

    The first channel becomes ``sᴴ z``: the combined image, without its smooth phase. The others
    hold what the coils there cannot have seen, which is aliasing and noise. The map is
    ``−φ̄ (I − v vᴴ)``, Householder's reflection with ``v ∝ s + φ e₁`` and ``φ`` the phase of ``s₁``.
    """

    normal: Tensor
    phase: Tensor

    @classmethod
    def towards(cls, images: Tensor) -> "LocalRotation":
        """Take ``s`` from blurred coil images ``(coil, y, x)``."""
        phase = phase_of(images[:1])
        normal = unit(images)
        normal[:1] += phase
        return cls(2**0.5 * unit(normal), -phase)

    def forward(self, images: Tensor) -> Tensor:
        return self.phase.conj() * self._reflected(images)

    def inverse(self, images: Tensor) -> Tensor:
        return self._reflected(self.phase * images)

    def _reflected(self, images: Tensor) -> Tensor:
        return images - self.normal * (self.normal.conj() * images).sum(-3, keepdim=True)
