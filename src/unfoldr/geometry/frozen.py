"""The affine map that a ReLU network applies on the region around one input (equation 31)."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from unfoldr.mri.network.attention import BranchWeights

M = TypeVar("M", bound=nn.Module)
Map = Callable[[Tensor], Tensor]


def switches(network: nn.Module) -> list[nn.Module]:
    """The ReLUs of `network`, less those inside an attention, whose weights are frozen whole."""
    if isinstance(network, nn.ReLU):
        return [network]
    children = [] if isinstance(network, BranchWeights) else network.children()
    return [switch for child in children for switch in switches(child)]


@contextmanager
def watched(modules: list[nn.Module]) -> Iterator[list[Tensor]]:
    """A list that gains the input of each call to one of `modules`, in the order of the calls."""
    inputs: list[Tensor] = []
    hooks = [
        module.register_forward_pre_hook(lambda _, given: inputs.append(given[0].clone()))
        for module in modules
    ]
    try:
        yield inputs
    finally:
        for hook in hooks:
            hook.remove()


def freeze(network: M, *inputs: Any) -> M:
    """A copy of `network` that keeps the activation pattern and attention weights of `inputs`.

    Batch norm uses its running statistics. So the copy is affine, and equals the network on the
    whole region that holds `inputs`.
    """
    network = copy.deepcopy(network).eval().requires_grad_(False)
    attentions = [module for module in network.modules() if isinstance(module, BranchWeights)]
    replays = [_Replay(module) for module in switches(network) + attentions]
    network(*inputs)
    for replay in replays:
        replay.start()
    return network


class _Replay:
    """Records what a module decides in each of its calls, and then repeats that call by call."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module
        self.gates = isinstance(module, nn.ReLU)
        self.decisions: list[Tensor] = []
        self.hook = module.register_forward_hook(self.record)

    def record(self, module: nn.Module, inputs: object, output: Tensor) -> None:
        self.decisions.append(output > 0 if self.gates else output.detach())

    def start(self) -> None:
        self.hook.remove()
        decisions = cycle(self.decisions)
        self.module.forward = lambda x: x * next(decisions) if self.gates else next(decisions)


@torch.no_grad()
def frozen_error(exact: Tensor, frozen: Map, z: Tensor) -> float:
    """How far `frozen` is from giving `exact` at `z`, and from being affine, relative to `exact`.

    It is judged from two far points on either side of `z`. At `z` itself even a map that was not
    frozen would be right.
    """
    noise = torch.randn(z.shape, dtype=z.dtype, generator=torch.Generator().manual_seed(0))
    step = noise * z.norm() / noise.norm()
    return float(((frozen(z + step) + frozen(z - step)) / 2 - exact).norm() / exact.norm())


def row(frozen: Map, z: Tensor, weights: Tensor) -> Tensor:
    """``Aᵀ weights`` for the linear part ``A``: what the outputs that `weights` pick draw on."""
    z = z.detach().requires_grad_()
    return torch.autograd.grad(frozen(z), z, weights)[0]


@torch.no_grad()
def column(frozen: Map, impulse: Tensor) -> Tensor:
    """``A impulse``: where the inputs that `impulse` picks go."""
    return frozen(impulse) - frozen(torch.zeros_like(impulse))


def basis_pair(
    frozen: nn.Module, layer: nn.Module, z: Tensor, neuron: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """``b_i(z)`` and ``b̃_i(z)`` for the `neuron` at that index in the output of `layer`.

    The neuron's value is ``⟨b_i, z⟩`` plus a constant, and it adds that much of ``b̃_i`` to the
    output. `layer` is a part of `frozen` that is called once.
    """
    z = z.detach().requires_grad_()
    features: list[Tensor] = []
    with layer.register_forward_hook(lambda _, __, output: features.append(output)):
        before = frozen(z).detach()
    impulse = torch.zeros_like(features[0])
    impulse[neuron] = 1
    with torch.no_grad(), layer.register_forward_hook(lambda _, __, output: output + impulse):
        synthesis = frozen(z) - before
    return torch.autograd.grad(features[0][neuron], z)[0], synthesis
