"""The optimisers that a recipe can name."""

from typing import Any

import torch
from torch import Tensor, nn

from unfoldr.models.settings import TrainSettings

_SMALLEST_MATRIX = 16


def make_optimisers(model: nn.Module, settings: TrainSettings) -> list[torch.optim.Optimizer]:
    """Adam for every parameter, or Muon for the hidden layers' matrices and Adam for the rest."""
    matrices: list[Tensor] = []
    rest: list[Tensor] = []
    for parameter in model.parameters():
        if not parameter.requires_grad:
            continue
        hidden = parameter.ndim > 1 and min(parameter.shape[:2]) >= _SMALLEST_MATRIX
        (matrices if hidden and settings.optimiser == "muon" else rest).append(parameter)
    options: dict[str, Any] = {"lr": settings.rate, "weight_decay": 2 * settings.weight_decay}
    groups = ((torch.optim.Adam, rest), (Muon, matrices))
    return [kind(parameters, **options) for kind, parameters in groups if parameters]


class Muon(torch.optim.Optimizer):
    """Momentum whose updates are orthogonalised (Jordan and others, 2024), sized like Adam's.

    ``torch.optim.Muon`` takes no convolution kernels and iterates in bfloat16, which many
    processors only emulate.
    """

    def __init__(self, parameters: list[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                gradient = parameter.grad.add(parameter, alpha=group["weight_decay"])
                momentum = self.state[parameter].setdefault("momentum", torch.zeros_like(gradient))
                momentum.lerp_(gradient, 0.05)
                update = _orthogonalised(gradient.lerp(momentum, 0.95).flatten(1))
                size = 0.2 * max(update.shape) ** 0.5 * group["lr"]
                parameter.sub_(update.reshape(parameter.shape), alpha=size)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Push the singular values towards 1 with five Newton-Schulz steps."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=3.4445)
    return matrix
