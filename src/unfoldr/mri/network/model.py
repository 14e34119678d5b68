"""A scheme around the U-Net, with all that lies between it and a scan."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from unfoldr.core.devices import Precision
from unfoldr.core.fastpath import inference_copy
from unfoldr.core.fourier import fft, ifft, resize
from unfoldr.errors import UnfoldrError
from unfoldr.mri.data.kspace import KSpace, Reconstruction, Reconstructor, root_sum_of_squares
from unfoldr.mri.network.rotation import LocalRotation, principal_axes
from unfoldr.mri.network.schemes import Scheme

Domain = Literal["image", "kspace"]
Turn = Literal["none", "principal", "local"]

_GUIDE = 32
_LEAST_CALIBRATION = 4
_PROBE = 64


class NetworkInput(NamedTuple):
    """A slice as a network takes it: at unit scale, with the network's number of coils.

    Attributes:
        samples: Zero-filled k-space ``(coil, ky, kx)``, or a stack of such for one mask.
        guide: The tapered centre of k-space, whose blurred images steer the local turn.
        free: The ``(ky, kx)`` samples that the network may change. Padding is never among them.
        centre: The ``(ky, kx)`` calibration region, which bootstrap masks keep.
    """

    samples: Tensor
    guide: Tensor
    free: Tensor
    centre: Tensor

    def to(self, device: torch.device) -> "NetworkInput":
        return NetworkInput(*(part.to(device) for part in self))

    def cropped(self, shape: Sequence[int]) -> "NetworkInput":
        """The same problem at a lower resolution: at most `shape` central samples."""
        kept = [min(pair) for pair in zip(shape, self.free.shape, strict=True)]
        return NetworkInput(*(resize(part, kept) for part in self))


@dataclass(frozen=True)
class Basis:
    """The way from a scan's coils and scale to a network's, and back.

    Attributes:
        axes: ``(network's coils, scan's coils)``. Its rows are orthonormal, or zero as padding.
        scale: The standard deviation of the zero-filled image.
    """

    axes: Tensor
    scale: float

    def forward(self, samples: Tensor) -> Tensor:
        return torch.tensordot(self.axes, samples / self.scale, 1)

    def inverse(self, samples: Tensor) -> Tensor:
        return torch.tensordot(self.axes.mH, samples, 1) * self.scale


class Network(nn.Module):
    """Completes the k-space of a `NetworkInput`.

    Attributes:
        scheme: Takes ``2·components`` real channels.
        components: The complex channels. A scan with fewer coils is padded with empty ones; one
            with more keeps its weakest principal components as they were measured.
        coils: The least and the greatest number of coils that the network was trained for.
        domain: Whether the scheme sees coil images or k-space.
        turn: ``principal`` rotates the coils to principal components; ``local`` adds a local one.
        consistent: Whether measured samples are put back, after each round and at the end.
        error_ratio: The error that it leaves over the change that it makes, as training found it.
    """

    error_ratio: Tensor

    def __init__(
        self,
        scheme: Scheme,
        components: int,
        coils: tuple[int, int],
        domain: Domain,
        turn: Turn,
        consistent: bool,
    ) -> None:
        super().__init__()
        self.scheme = scheme
        self.components = components
        self.coils = coils
        self.domain = domain
        self.turn = turn
        self.consistent = consistent
        self.register_buffer("error_ratio", torch.tensor(0.1))

    def forward(self, problem: NetworkInput) -> Tensor:
        scan = _Scan(self, problem)
        return scan.completed(self.scheme(scan.encoded(problem.samples), scan))

    def pose(self, kspace: KSpace) -> tuple[NetworkInput, Basis]:
        """Bring a slice that is not empty into the form that the network takes."""
        self.check_coils(kspace.coils)
        samples = kspace.samples
        image = root_sum_of_squares(ifft(samples.detach())).double()
        scale = max(float(image.std(correction=0)), 1e-3 * float(image.max()))
        if self.turn == "none":
            axes = torch.eye(kspace.coils, dtype=samples.dtype, device=samples.device)
        else:
            axes = principal_axes(samples.detach())
        padding = axes.new_zeros(self.components, kspace.coils)
        basis = Basis(torch.cat([axes, padding])[: self.components], scale)
        local = self.turn == "local"
        block = _guide(kspace.calibration(_LEAST_CALIBRATION)) if local else samples[:, :0, :0]
        free = kspace.missing | (kspace.mask & (not self.consistent))
        centre = torch.zeros_like(free)
        centre[kspace.sampling.calibration] = True
        guide = resize(basis.forward(block), kspace.shape)
        return NetworkInput(basis.forward(samples), guide, free, centre), basis

    def check_coils(self, coils: int) -> None:
        least, most = self.coils
        if not least <= coils <= most:
            trained = str(least) if least == most else f"{least} to {most}"
            raise UnfoldrError(
                f"The model was trained for {trained} coils, and this scan has {coils}.",
                f"Train one on scans with {coils} coils, or leave out --model to use the default.",
            )

    def reconstructor(self) -> Reconstructor:
        """The fast path: batch norm folded away, on the scan's device, in bfloat16 if harmless."""
        fast, ratio = inference_copy(self), float(self.error_ratio)

        def reconstruct(kspace: KSpace) -> Reconstruction:
            self.check_coils(kspace.coils)
            if not kspace.has_gaps:
                return Reconstruction(kspace.samples)
            if kspace.sampling.skipped_axis == 1:
                return Reconstruction(reconstruct(kspace.transposed()).kspace.mT)
            problem, basis = self.pose(kspace)
            network, probe = fast.to(kspace.samples.device), problem.cropped((_PROBE, _PROBE))
            precision = Precision(probe.samples.device, lambda: network(probe) - probe.samples)
            with precision.leaving(ratio * precision.change):
                change = network(problem) - problem.samples
            return Reconstruction(kspace.samples + basis.inverse(change))

        return reconstruct


class _Scan:
    """One problem's k-space as the real channels ``z`` of a scheme, and back."""

    def __init__(self, network: Network, problem: NetworkInput) -> None:
        self.problem = problem
        self.consistent = network.consistent
        self.in_images = network.domain == "image"
        self.turn = LocalRotation.towards(ifft(problem.guide)) if network.turn == "local" else None

    def encoded(self, values: Tensor) -> Tensor:
        if self.turn:
            values = self.turn.forward(ifft(values))
            values = values if self.in_images else fft(values)
        elif self.in_images:
            values = ifft(values)
        z = torch.cat([values.real, values.imag], -3)
        return z.reshape(-1, *z.shape[-3:])

    def completed(self, z: Tensor) -> Tensor:
        """The k-space of `z` where it is free, and the problem's own elsewhere."""
        values = torch.complex(*z.chunk(2, 1)).reshape(self.problem.samples.shape)
        if self.turn:
            values = fft(self.turn.inverse(values if self.in_images else ifft(values)))
        elif self.in_images:
            values = fft(values)
        return torch.where(self.problem.free, values, self.problem.samples)

    def restored(self, z: Tensor) -> Tensor:
        return self.encoded(self.completed(z)) if self.consistent else z

    def thinned(self, keep: float, generator: torch.Generator | None) -> Tensor:
        centre = self.problem.centre
        drawn = torch.rand(centre.shape, generator=generator, device="cpu").to(centre.device) < keep
        return self.encoded(self.problem.samples * (drawn | centre))


def _guide(block: Tensor) -> Tensor:
    """A square of the ACS under the root of a Hann window."""
    side = min(_GUIDE, *block.shape[1:]) // 2 * 2
    window = torch.hann_window(side, device=block.device).sqrt()
    return resize(block, (side, side)) * window[:, None] * window
