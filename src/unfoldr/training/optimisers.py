"""The optimisers that a recipe can name."""

from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, cast

import torch
from torch import Tensor, nn

from unfoldr.models.settings import TrainSettings
from unfoldr.training.graphs import Graphs

_SMALLEST_MATRIX = 16
_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.775, 2.0315)
_NEWTON_SCHULZ_STEPS = 5
_GRAPHS = Graphs()


@dataclass(frozen=True)
class Pace:
    """How one parameter moves.

    Attributes:
        factor: On the recipe's rate.
        orthogonal: Whether it takes `Muon`'s step instead, if it is a matrix that is large enough.
    """

    factor: float = 1.0
    orthogonal: bool = False


def make_optimisers(model: nn.Module, settings: TrainSettings) -> list[torch.optim.Optimizer]:
    """Adam for every parameter, or Muon for the hidden layers' matrices and Adam for the rest.

    A `model` may have `paces`, which map patterns of its parameters' names to a `Pace`.
    """
    paces: Mapping[str, Pace] = getattr(model, "paces", {})
    matrices: list[dict[str, Any]] = []
    rest: dict[str, Tensor] = {}
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        hidden = parameter.ndim > 1 and min(parameter.shape[:2]) >= _SMALLEST_MATRIX
        if hidden and settings.optimiser == "muon":
            matrices.append({"params": [parameter], "factor": _pace(name, paces).factor})
        else:
            rest[name] = parameter
    options: dict[str, Any] = {"lr": settings.rate, "weight_decay": 2 * settings.weight_decay}
    optimisers: list[torch.optim.Optimizer] = []
    if rest and paces:
        optimisers.append(PacedAdam(rest, paces, **options))
    elif rest:
        optimisers.append(torch.optim.Adam(rest.values(), **options))
    return [*optimisers, Muon(matrices, **options)] if matrices else optimisers


def _pace(name: str, paces: Mapping[str, Pace]) -> Pace:
    return next((paces[key] for key in paces if fnmatchcase(name, key)), Pace())


class PacedAdam(torch.optim.Adam):
    """Adam with a `Pace` for each parameter. Its state is Adam's, so either resumes the other."""

    def __init__(
        self, named: Mapping[str, Tensor], paces: Mapping[str, Pace], lr: float, weight_decay: float
    ) -> None:
        groups = []
        for name, parameter in named.items():
            pace = _pace(name, paces)
            shape = parameter.squeeze().shape
            orthogonal = pace.orthogonal and len(shape) == 2 and min(shape) >= _SMALLEST_MATRIX
            group = {"params": [parameter], "factor": pace.factor, "orthogonal": orthogonal}
            groups.append(group | ({"betas": (_MOMENTUM, 0.999)} if orthogonal else {}))
        fused = all(p.is_floating_point() and p.is_contiguous() for p in named.values())
        super().__init__(groups, lr, weight_decay=weight_decay, fused=fused)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        rates = [group["lr"] for group in self.param_groups]
        for group in self.param_groups:  # At a rate of zero, Adam only keeps the momentum.
            group["lr"] *= 0 if group["orthogonal"] else group["factor"]
        super().step()
        for group, rate in zip(self.param_groups, rates, strict=True):
            group["lr"], (parameter,) = rate, group["params"]
            if group["orthogonal"] and parameter.grad is not None:
                gradient = parameter.grad.add(parameter, alpha=group["weight_decay"])
                ahead = gradient.lerp(self.state[parameter]["exp_avg"], _MOMENTUM)
                _move_orthogonally(parameter, ahead.squeeze(), rate * group["factor"])


class Muon(torch.optim.Optimizer):
    """Momentum whose updates are orthogonalised (Jordan and others, 2024), sized like Adam's.

    ``torch.optim.Muon`` takes no convolution kernels and iterates in bfloat16, which many
    processors only emulate.
    """

    def __init__(self, parameters: list[Any], lr: float, weight_decay: float) -> None:
        super().__init__(parameters, {"lr": lr, "weight_decay": weight_decay, "factor": 1.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                gradient = parameter.grad.add(parameter, alpha=group["weight_decay"])
                momentum = self.state[parameter].setdefault("momentum", torch.zeros_like(gradient))
                momentum.lerp_(gradient, 1 - _MOMENTUM)
                ahead = gradient.lerp(momentum, _MOMENTUM)
                _move_orthogonally(parameter, ahead.flatten(1), group["lr"] * group["factor"])


def _move_orthogonally(parameter: Tensor, direction: Tensor, rate: float) -> None:
    size = 0.2 * max(direction.shape) ** 0.5 * rate
    (step,) = _GRAPHS(None, lambda each: [_orthogonalised(each)], direction)
    parameter.sub_(cast(Tensor, step).reshape(parameter.shape), alpha=size)


def _orthogonalised(matrix: Tensor) -> Tensor:
    """Push the singular values towards 1 by Newton-Schulz steps ``X ← (a + bR + cR²) X``.

    ``R = XXᵀ``. For a wide X it is cheaper to carry R and the product of the factors along.
    """
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    if matrix.shape[1] < 2 * matrix.shape[0]:
        for _ in range(_NEWTON_SCHULZ_STEPS):
            matrix = _quintic(matrix @ matrix.T) @ matrix
        return matrix
    gram = matrix @ matrix.T
    product = factor = _quintic(gram)
    for _ in range(_NEWTON_SCHULZ_STEPS - 1):
        gram = factor @ gram @ factor
        factor = _quintic(gram)
        product = factor @ product
    return product @ matrix


def _quintic(gram: Tensor) -> Tensor:
    a, b, c = _QUINTIC
    factor = torch.addmm(gram, gram, gram, beta=b, alpha=c)
    factor.diagonal().add_(a)
    return factor
