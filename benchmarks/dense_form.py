"""The l1-l1-RNN exactly as the paper writes it: a reference for tests and timings."""

import torch
from torch import Tensor

from unfoldr.sequence.model import SequenceModel, State, least_norm
from unfoldr.sequence.unfolded import L1L1RNN


class DenseForm(SequenceModel):
    """`network` as the matrices ``U = Bᵀ/a``, ``S = I − BᵀB/a``, ``W = S G`` and ``V = D``."""

    @torch.no_grad()
    def __init__(self, network: L1L1RNN) -> None:
        super().__init__(network.sensing)
        self.network = network
        encoding = network.encoding()
        identity = torch.eye(encoding.shape[1], dtype=encoding.dtype)
        if network.changes.whitened:
            back = least_norm(encoding)
        else:
            back = encoding.T / torch.linalg.matrix_norm(encoding, 2) ** 2
        self.g = network.predictor()(identity).T
        self.u = [step * back for step in network.step()]  # One, or one for each layer.
        self.s = [identity - u @ encoding for u in self.u]
        self.w = self.s[0] @ self.g

    def recover(self, measurements: Tensor, state: State) -> tuple[Tensor, tuple[Tensor, ...]]:
        network = self.network
        (code,) = state.memory or (network.first,)
        signals = []
        for frame in measurements.unbind(1):
            guess, drives, visited = code @ self.g.T, [frame @ u.T for u in self.u], []
            for layer, thresholds in enumerate(network.thresholds()):
                own = layer % len(self.u)
                mixed = code @ (self.s[own] if layer else self.w).T
                code = five_branches(mixed + drives[own], *thresholds, guess)
                visited.append(code)
            code = network.merged(visited)
            signals.append(code @ network.dictionary.T)
        return torch.stack(signals, 1), (code,)


def five_branches(u: Tensor, g1: Tensor, g2: Tensor, v: Tensor) -> Tensor:
    """The paper's table for φ, with ``φ(u; v) = −φ(−u; −v)`` for negative v."""
    side = torch.where(v < 0, -1, 1)
    u, v = side * u, side * v
    result = torch.where(u < -g1 - g2, u + g1 + g2, 0)
    result = torch.where(u >= g1 - g2, u - g1 + g2, result)
    result = torch.where(u >= v + g1 - g2, v, result)
    return side * torch.where(u >= v + g1 + g2, u - g1 - g2, result)
