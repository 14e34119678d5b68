"""A small encoder-decoder network as explicit matrices (equations 8 to 30 and 38 to 42).

Signals are vectors of `channels · length` values, one channel after another, and convolutions
are circular.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from unfoldr.errors import UnfoldrError


def convolution_matrix(filters: Tensor, pooling: Tensor) -> Tensor:
    """The blocks ``Φ ⊛ ψ`` of (9), from `filters` ``(input, tap, output)`` and `pooling` ``Φ``.

    Each column is the normal of a neuron's hyperplane. Without pooling, those of one output
    channel are the shifts of one filter (38).
    """
    shifts = torch.stack([pooling.roll(tap, 0) for tap in range(filters.shape[1])])
    return torch.einsum("ito,tmn->imon", filters, shifts).flatten(2).flatten(0, 1)


@dataclass(frozen=True)
class Layer:
    """``E`` and ``D`` of one level, and ``S`` and ``S̃`` of its skip, which may have no columns."""

    encoder: Tensor
    decoder: Tensor
    skip_encoder: Tensor
    skip_decoder: Tensor

    def chosen_frame(self, coefficients: Tensor) -> Tensor:
        """``[D Λ(ξ), S̃]``: the columns that the ReLUs leave on, and the skip's (41, 42)."""
        return torch.cat([self.decoder * (coefficients > 0), self.skip_decoder], 1)


def framelet_layers(
    length: int, channels: Sequence[int], taps: int, skips: bool, alpha: float = 2.0, seed: int = 0
) -> list[Layer]:
    """Random layers that meet the frame conditions: (19) without `skips`, and (28) with them.

    These are ``Φ̃ Φᵀ = α I`` and ``Ψ Ψ̃ᵀ = I / (r α)``, with ``α + 1`` for ``α`` in the second
    where there are skips. `channels` begins with the input's.
    """
    generator = torch.Generator().manual_seed(seed)
    identity = torch.eye(length, dtype=torch.float64)
    layers = []
    for inputs, outputs in pairwise(channels):
        if outputs < taps * inputs:
            raise UnfoldrError(
                f"{outputs} filters of {taps} taps cannot be a frame for {inputs} channels.",
                f"Give the layer at least {taps * inputs} channels.",
            )
        filters = torch.randn(inputs * taps, outputs, generator=generator, dtype=torch.float64)
        duals = torch.linalg.pinv(filters).T / (taps * (alpha + skips))
        filters, duals = (bank.reshape(inputs, taps, outputs) for bank in (filters, duals))
        pooling = torch.linalg.qr(torch.randn(length, length, generator=generator).double()).Q
        bypass = identity if skips else identity[:, :0]
        pairs = (filters, pooling), (duals, alpha * pooling), (filters, bypass), (duals, bypass)
        layers.append(Layer(*(convolution_matrix(*pair) for pair in pairs)))
    return layers


def apply(layers: Sequence[Layer], z: Tensor, relu: bool = False) -> Tensor:
    """The network's output, layer by layer (8 to 13). No ReLU follows the last decoder."""
    activate = torch.relu if relu else torch.clone
    layer, *inner = layers
    features, skipped = activate(layer.encoder.T @ z), activate(layer.skip_encoder.T @ z)
    if inner:
        features = activate(apply(inner, features, relu))
    return layer.decoder @ features + layer.skip_decoder @ skipped


def frames(layers: Sequence[Layer], z: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """``B`` and ``B̃``, such that the output is ``B̃ Bᵀ z``.

    They are those of the linear network (18, 24, 25), or the ones that the ReLUs choose for `z`
    (29, 30).
    """
    layer, *inner = layers
    encoder, skip, decoder = layer.encoder, layer.skip_encoder, layer.decoder
    if z is not None:
        encoder, skip = encoder * (encoder.T @ z > 0), skip * (skip.T @ z > 0)
    if inner:
        features = None if z is None else encoder.T @ z
        analysis, synthesis = frames(inner, features)
        if features is not None:
            decoder = decoder * (synthesis @ analysis.T @ features > 0)
        encoder, decoder = encoder @ analysis, decoder @ synthesis
    return torch.cat([encoder, skip], 1), torch.cat([decoder, layer.skip_decoder], 1)


def reconstruction_error(layers: Sequence[Layer]) -> float:
    """The largest entry of ``B̃ Bᵀ − I``, which is zero under the frame conditions (22)."""
    analysis, synthesis = frames(layers)
    return float((synthesis @ analysis.T - torch.eye(len(analysis))).abs().max())
