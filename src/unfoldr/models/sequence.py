"""The recipe of the sequence models."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from unfoldr.arguments import Tensor
from unfoldr.models.family import Family, Recipe
from unfoldr.models.settings import Section
from unfoldr.sequence import CELL

if TYPE_CHECKING:
    from unfoldr.sequence.model import SequenceModel

PHASES = 8
"""The video network's usual number of sensing matrices."""

MOST_PIXELS = 4096
"""Of one block. The published network has a matrix of 16 times its square."""

Side = Annotated[int, Field(ge=1, le=MOST_PIXELS)]

# Each kind's `Start`.
_PLAIN = {"l1l1-rnn": {}, "sista-rnn": {"closeness": 0.05}, "lista": {}}
_TUNED = {
    "l1l1-rnn": {"transition": 0.25, "step": 2.0, "sparsity": 0.05, "closeness": 0.0125},
    "sista-rnn": {"transition": 0.25, "step": 2.0, "sparsity": 0.025, "closeness": 0.2},
    "lista": {"step": 2.0, "sparsity": 0.05},
}
_TUNED_GRU_GAIN = 10.0


class SensingSettings(Section):
    """The ``[sensing]`` table. Training fills in the fields that are left out."""

    rate: float = Field(default=0.25, gt=0, le=1)
    """Measurements per pixel, m/n."""
    block: tuple[Side, Side] | None = None
    """Height and width of what A measures: 16×16, or what the data and the matrix imply."""
    phases: int | None = Field(default=None, ge=1, le=64)
    """The length of the cycle of matrices: 8 for the video network, and otherwise 1."""
    matrix: str | None = None
    """A ``.npy`` file with the user's own A, ``(m, n)``. It sets the rate."""
    frozen: bool | None = None
    """Whether A is left as it starts. The user's own is, and so is the video network's."""
    noise: float = Field(default=0.0, ge=0)
    """The standard deviation of Gaussian noise on each measurement in training."""


class SequenceShape(Section):
    """The ``[model]`` table. The four switches are those of `unfoldr.sequence.unfolded.Changes`."""

    kind: Literal["l1l1-rnn", "sista-rnn", "lista", "rnn", "lstm", "gru"] = "l1l1-rnn"
    layers: int = Field(default=3, ge=1, le=64)
    dictionary: Literal["overcomplete-dct", "pixels-and-dct"] = "overcomplete-dct"
    """The start of D, with 4n or 2n atoms."""
    per_layer: bool = False
    """A step for each layer, and thresholds for each layer and unit."""
    summed: bool = False
    """The code is a learned sum of the layers' codes."""
    whitened: bool = False
    """``Bᵀ(BBᵀ + εI)⁻¹`` in place of ``Bᵀ/a``, for B = A D."""
    contractive: bool = False
    """G is diagonal and below 1."""
    width: int = Field(default=256, ge=1, le=4096)
    """Cells in each layer of a stacked RNN, LSTM or GRU."""
    tuned: bool = False
    """Take the start, and each parameter's pace, that were found best for this kind of network."""
    closeness: float | None = Field(default=None, ge=0)
    """Where the weight of the temporal term starts, as in `Start`. Zero leaves that term out."""


class VideoSettings(Section):
    """The ``[video]`` table, for the network that recovers whole frames."""

    use: bool | Literal["auto"] = False
    """It ignores ``[model]``. ``auto`` takes it for frames of several blocks, unless the matrix is
    the user's own."""
    layers: int = Field(default=2, ge=0, le=64)
    atoms: int = Field(default=48, ge=12, le=64)
    """Of the dictionary. They start as the lowest cosines of 8×8 pixels."""
    width: int = Field(default=32, ge=1, le=512)
    """Channels of the gate."""
    motion: bool = True
    crop: int = Field(default=64, ge=CELL, le=1024)
    """The side of the crops that it trains on."""


class ClipSettings(Section):
    """The ``[data]`` table.

    MNIST's idx file becomes Moving MNIST, of which 80% trains, 10% validates and ``eval`` scores
    the rest. Of ten or more clips, the last tenth validates; of fewer, the end of each does. Videos
    are learned in grey, from their first 2³¹ pixels. The loss is ``Σ_t ‖s_t − ŝ_t‖²``, and for the
    video network ``log(MSE + 10⁻⁴)`` of each crop.
    """

    frames: int = Field(default=20, ge=1, le=1000)
    prefer: Literal["digits", "clips"] = "digits"
    """What to learn from when the data holds both MNIST and clips."""
    augment: bool = False
    """Vary the clips' scale, speed, camera motion, contrast and noise, and add cuts."""


class SequenceRecipe(Recipe):
    sensing: SensingSettings = SensingSettings()
    model: SequenceShape = SequenceShape()
    video: VideoSettings = VideoSettings()
    data: ClipSettings = ClipSettings()

    @property
    def block(self) -> tuple[int, int]:
        return self.sensing.block or (16, 16)

    @property
    def measured(self) -> int:
        """m, the number of measurements of a block."""
        return max(1, round(self.sensing.rate * math.prod(self.block)))

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if math.prod(self.block) > MOST_PIXELS:
            raise ValueError(f"sensing.block can have at most {MOST_PIXELS} pixels")
        if self.video.use and self.model.kind != "l1l1-rnn":
            raise ValueError("video.use needs model.kind = 'l1l1-rnn'")
        if self.video.use is True and any(side % CELL for side in self.block):
            raise ValueError(f"video.use needs the sides of sensing.block to divide by {CELL}")
        if self.video.use is False and (self.sensing.phases or 1) > 1:
            raise ValueError("sensing with several phases needs video.use = true")
        return self


def build_sequence_model(recipe: SequenceRecipe, sensing: Tensor | None = None) -> "SequenceModel":
    """The untrained network, around the given matrix or the recipe's own start."""
    import torch

    from unfoldr.sequence.blocks import cycling_dct
    from unfoldr.sequence.dictionaries import dct, pixels_and_dct
    from unfoldr.sequence.stacked import CELLS, StackedRNN
    from unfoldr.sequence.unfolded import L1L1RNN, Changes, Lista, SistaRNN, Start
    from unfoldr.sequence.video import VideoRNN

    block, model, video = recipe.block, recipe.model, recipe.video
    if video.use is True:
        if sensing is None:
            sensing = cycling_dct(block, recipe.measured, recipe.sensing.phases or PHASES)
        return VideoRNN(sensing, block, video.layers, video.atoms, video.width, video.motion)
    if sensing is None:
        sensing = torch.nn.init.orthogonal_(torch.empty(recipe.measured, math.prod(block)))
    if model.kind in CELLS:
        gain = _TUNED_GRU_GAIN if model.tuned and model.kind == "gru" else 1.0
        return StackedRNN(sensing, model.kind, model.width, model.layers, gain)
    dictionary = dct(block, 2) if model.dictionary == "overcomplete-dct" else pixels_and_dct(block)
    if model.tuned and model.dictionary == "overcomplete-dct":
        dictionary = dictionary / 4  # Short atoms are soon reshaped, as steps have a fixed size.
    start = Start(**(_TUNED if model.tuned else _PLAIN)[model.kind])
    if model.closeness is not None:
        start = replace(start, closeness=model.closeness)
    if model.kind == "l1l1-rnn":
        changes = Changes(model.per_layer, model.summed, model.whitened, model.contractive)
        return L1L1RNN(sensing, dictionary, model.layers, changes, start)
    return (Lista if model.kind == "lista" else SistaRNN)(sensing, dictionary, model.layers, start)


SEQUENCE = Family(
    SequenceRecipe, build_sequence_model, "tasks.sequence:sequence_job", material="clips"
)
