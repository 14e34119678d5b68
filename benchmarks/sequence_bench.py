"""The training runs and the scores behind `benchmarks.sequence_models`."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import unfoldr
from benchmarks.common import DATA
from benchmarks.record import Record, Result, timed_training
from unfoldr.core.metrics import psnr
from unfoldr.sequence.digits import moving_digits
from unfoldr.sequence.model import SequenceModel
from unfoldr.sequence.unfolded import L1L1RNN
from unfoldr.tasks.data.sequences import read_digits

MNIST = DATA / "sequences" / "t10k-images-idx3-ubyte.gz"


def trained(record: Record, recipe: str, fields: dict[str, Any]) -> Result:
    """Train `recipe` with these `fields` changed, and score it on digits that it never saw."""

    def measure(folder: Path) -> Result:
        training = timed_training(recipe, [MNIST], folder, fields)
        return score(unfoldr.load_model(folder).network) | training

    return record.result({"recipe": recipe, **fields}, measure)


@torch.no_grad()
def score(network: SequenceModel) -> Result:
    """The PSNR of 500 sequences of 20 frames, clipped to 0..1 as in the paper."""
    digits = read_digits([MNIST]).parts()[-1]
    signals = moving_digits(digits, 20, 500, np.random.default_rng(0)).flatten(2)
    measurements = network.measure(signals)
    estimate = network(measurements)[0]
    clipped = estimate.clamp(0, 1)
    result = {
        "psnr": psnr(signals, clipped, peak=1),
        "unclipped": psnr(signals, estimate, peak=1),
        "first_frame": psnr(signals[:, 0], clipped[:, 0], peak=1),
        "parameters": sum(parameter.numel() for parameter in network.parameters()),
    }
    return result | _codes(network, measurements) if isinstance(network, L1L1RNN) else result


def _codes(network: L1L1RNN, measurements: Tensor) -> Result:
    """λ₁/a and λ₂/a, and the shares of the last frame's code that they pin to 0 and to v."""
    state = network(measurements[:, :-1])[1]
    guess = network.predictor()(state.memory[0])
    (code,) = network(measurements[:, -1:], state)[1].memory
    return {
        "sparsity": network.sparsity().mean().item(),
        "closeness": network.closeness().mean().item(),
        "zero": (code == 0).float().mean().item(),
        "held": ((code == guess) & (code != 0)).float().mean().item(),
    }
