"""Training the sequence models: their loss, and the settings that the data decides."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from unfoldr.core.memory import keep_freed_memory
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.sequences.signals import open_real, read_span
from unfoldr.models.recipes import parse_recipe
from unfoldr.models.sequence import MOST_PIXELS, PHASES, SequenceRecipe, build_sequence_model
from unfoldr.sequence.blocks import to_blocks
from unfoldr.sequence.model import SequenceModel
from unfoldr.sequence.motion import CELL
from unfoldr.sequence.video import VideoRNN
from unfoldr.tasks.data.sequences import SequenceData, read_material
from unfoldr.tasks.job import Job
from unfoldr.training.optimisers import Pace
from unfoldr.training.task import Task

_GOOD_ENOUGH = 1e-4  # The mean squared error below which a crop of video counts for less.

# The first pattern that fits a parameter's name gives its pace. G and Ξ have a million entries,
# which drown the codes in noise if each moves as fast as those of A and D.
_THIN = {"*.sensing": Pace(4, orthogonal=True), "*.dictionary": Pace(6, orthogonal=True)}
_PACES = {
    "l1l1-rnn": _THIN | {"*.transition": Pace(0.4)},
    "sista-rnn": _THIN | {"*.transition": Pace(4, orthogonal=True)},
    "lista": _THIN | {"*.entry": Pace(4, orthogonal=True), "*.mixing": Pace(1)},
    "rnn": {"*": Pace(3)},
    "lstm": {
        "*.sensing": Pace(4, orthogonal=True),
        "*.weight*": Pace(4, orthogonal=True),
        "*": Pace(3),
    },
    "gru": {"*": Pace(10)},
}


class SequenceTask(Task):
    """The paper's loss ``Σ_t ‖s_t − ŝ_t‖²``, for each sequence of blocks.

    The video network minimises the logarithm of each crop's error instead. That follows PSNR,
    where the plain sum would heed only the hardest crops.
    """

    model: SequenceModel

    def __init__(self, model: SequenceModel, recipe: SequenceRecipe) -> None:
        super().__init__()
        self.model, self.block, self.noise = model, recipe.block, recipe.sensing.noise
        self.paces = (
            _PACES[recipe.model.kind] if recipe.model.tuned and not recipe.video.use else {}
        )

    def forward(self, frames: Tensor) -> Tensor:
        signals = to_blocks(frames, self.block)
        measurements = self.model.measure(signals)
        if self.noise:
            measurements = measurements + self.noise * torch.randn_like(measurements)
        errors = (self.model(measurements)[0] - signals).square()
        if isinstance(self.model, VideoRNN):
            return (errors.flatten(1).mean(1) + _GOOD_ENOUGH).log().mean()
        return errors.sum((1, -1)).mean()


def sequence_job(asked: SequenceRecipe, paths: Sequence[Path]) -> Job:
    """Read the data and the user's matrix, and settle what the recipe left to them."""
    matrix = _read_matrix(Path(asked.sensing.matrix)) if asked.sensing.matrix else None
    keep_freed_memory()
    material = read_material(paths, asked.data.prefer)
    recipe = _settled(asked, material.size, matrix)
    model = build_sequence_model(recipe, matrix)
    model.sensing.requires_grad_(not recipe.sensing.frozen)
    side = recipe.video.crop if recipe.video.use else 1
    rows, columns = (
        max(1, min(side, size) // block)
        for size, block in zip(material.size, recipe.block, strict=True)
    )
    crop = (rows * recipe.block[0], columns * recipe.block[1])
    training, held_out = material.draws(recipe.data.frames, crop, recipe.data.augment)
    # A batch counts sequences of blocks, so that a step costs about the same whatever the crop.
    data = SequenceData(training, held_out, -(-recipe.train.batch // (rows * columns)))
    return Job(recipe, SequenceTask(model, recipe), data)


def _settled(asked: SequenceRecipe, size: tuple[int, int], matrix: Tensor | None) -> SequenceRecipe:
    block = asked.sensing.block or _fitting_block(size, matrix)
    if block[0] > size[0] or block[1] > size[1]:
        raise UnfoldrError(
            f"The frames are {size[0]}×{size[1]}, smaller than a block of {block[0]}×{block[1]}.",
            "Give larger frames, or a smaller sensing.block or matrix.",
        )
    video = asked.video.use
    if video == "auto":
        fits = size != block and not any(side % CELL for side in block)
        video = fits and (matrix is None or len(matrix) > 1)
    sensing = {"block": block, "phases": asked.sensing.phases or (PHASES if video else 1)}
    if matrix is not None:
        phases, measured, pixels = matrix.shape
        if pixels != math.prod(block):
            raise UnfoldrError(
                f"The matrix has {pixels} columns, and a block has {math.prod(block)} pixels.",
                "Give A as (m, n), and its block's shape as in --set 'sensing.block=[8, 32]'.",
            )
        sensing |= {"phases": phases, "rate": measured / pixels}
    if asked.sensing.frozen is None:
        sensing["frozen"] = video or matrix is not None
    fields = asked.model_dump()
    fields["sensing"] |= sensing
    fields["video"]["use"] = video
    recipe = parse_recipe(fields)
    assert isinstance(recipe, SequenceRecipe)
    return recipe


def _fitting_block(size: tuple[int, int], matrix: Tensor | None) -> tuple[int, int]:
    if matrix is None:
        return min(size[0], 16), min(size[1], 16)
    side = math.isqrt(matrix.shape[-1])
    return size if math.prod(size) == matrix.shape[-1] else (side, side)


def _read_matrix(path: Path) -> Tensor:
    """The user's A as ``(phases, m, n)``."""
    with about(path):
        array = open_real(path)
        shape = array.shape
        if len(shape) not in (2, 3) or not 0 < shape[-2] <= shape[-1] <= MOST_PIXELS:
            raise UnfoldrError(
                f"The matrix has shape {shape}.",
                f"Give A as (m, n): a row for each measurement, with m ≤ n ≤ {MOST_PIXELS}.",
            )
        matrix = read_span(array, (slice(None), slice(None)), batched=False)
        if not matrix.any():
            raise UnfoldrError("The matrix is all zeros.", "Give the A that your hardware applies.")
    return matrix.reshape(-1, *shape[-2:])
