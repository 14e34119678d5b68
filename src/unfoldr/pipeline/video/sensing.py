"""``unfoldr measure`` and ``unfoldr recover``, which work piece by piece in constant memory."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from unfoldr import progress
from unfoldr.core.memory import keep_freed_memory
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.sequences.measurements import (
    Measurements,
    Origin,
    measured_shape,
    open_measurements,
    write_measurements,
)
from unfoldr.io.sequences.signals import (
    Layout,
    Signals,
    as_array,
    gather,
    open_signals,
    write_signals,
)
from unfoldr.io.targets import Target, replacing
from unfoldr.models.loading import SHIPPED, Model, ModelSource, as_model, shipped
from unfoldr.models.sequence import SequenceRecipe
from unfoldr.options.learning import MeasureOptions, RecoverOptions
from unfoldr.options.record import takes
from unfoldr.sequence.blocks import from_blocks, to_blocks
from unfoldr.sequence.dictionaries import Block
from unfoldr.sequence.model import SequenceModel, State

Array = NDArray[Any] | Tensor
SignalSource = str | Path | Array

DEFAULT_MODEL = "video"


@dataclass(frozen=True)
class Codec:
    """A sequence network, applied to the pieces of a `Layout`."""

    network: SequenceModel
    block: Block
    noise: float = 0.0

    @classmethod
    def of(cls, model: Model) -> "Codec":
        recipe, network = model.recipe, model.network
        if not isinstance(recipe, SequenceRecipe) or not isinstance(network, SequenceModel):
            raise UnfoldrError(
                f"{model.name} is a model for MRI, not for sequences.",
                "Give video, digits or a run of a sequence recipe such as l1l1-rnn-plus.",
            )
        return cls(network, recipe.block, recipe.sensing.noise)

    @property
    def measured(self) -> int:
        return self.network.sensing.shape[1]

    @torch.no_grad()
    def measure(self, pieces: Iterable[Tensor], layout: Layout) -> Iterator[Tensor]:
        """Turn ``(sequence, time, channel, y, x)`` into ``(..., channel, row, column, m)``."""
        for (_, times), piece in zip(layout.spans(), pieces, strict=True):
            yield self.network.measure(to_blocks(piece, self.block), times.start)

    @torch.no_grad()
    def recover(self, pieces: Iterable[Tensor], layout: Layout) -> Iterator[Tensor]:
        """The reverse of `measure`. Each channel of each sequence is a stream of its own."""
        keep_freed_memory()
        height, width = layout.size
        state = State()
        for (_, times), piece in zip(layout.spans(), pieces, strict=True):
            self._check_range(piece)
            streams = piece.movedim(2, 1).flatten(0, 1)
            blocks, state = self.network(streams, state if times.start else None)
            frames = from_blocks(blocks, self.block)[..., :height, :width]
            yield frames.unflatten(0, (len(piece), -1)).movedim(1, 2).clamp(0, 1)

    def _check_range(self, measurements: Tensor) -> None:
        """Refuse values far beyond any that a signal in 0..1 and the model's noise could give."""
        limit = 2 * self.network.sensing.abs().sum(-1).max() + 8 * self.noise
        if (largest := measurements.abs().max()) > limit:
            raise UnfoldrError(
                f"A measurement of size {largest:.4g} is out of range for this model.",
                "Scale the measurements to be A times a signal in 0..1.",
            )


@takes(MeasureOptions)
def measure(options: MeasureOptions) -> Array | None:
    signals, output = options.signals, options.output
    loaded = as_model(options.model or shipped(DEFAULT_MODEL))
    codec = Codec.of(loaded)
    targets = [] if output is None else [Target(Path(output), "measurements")]
    with replacing(targets, [signals, loaded.path], options.overwrite) as stages:
        opened = open_signals(signals)
        layout = opened.layout
        shape = measured_shape(layout, codec.block, codec.measured)
        pieces = _tracked(codec.measure(opened.pieces(), layout), "Measuring", layout)
        if output is None:
            return in_kind(torch.cat([piece.flatten() for piece in pieces]).reshape(shape), signals)
        origin = Origin(layout, opened.playback, loaded.name, loaded.digest)
        write_measurements(stages[Path(output)], shape, pieces, origin)
    return None


@takes(RecoverOptions)
def recover(options: RecoverOptions) -> Array | None:
    measurements, output, model = options.measurements, options.output, options.model
    targets = [] if output is None else [Target(Path(output), "image")]
    inputs = [measurements, getattr(model, "path", model)]
    with replacing(targets, inputs, options.overwrite) as stages, ExitStack() as resources:
        if isinstance(measurements, str | Path):
            opened = resources.enter_context(open_measurements(Path(measurements)))
            resources.enter_context(about(measurements))
        else:
            opened = Measurements(as_array(measurements))
        loaded = _model_for(opened.origin, model)
        codec = Codec.of(loaded)
        layout = opened.layout(codec.block, codec.measured)

        def pieces() -> Iterator[Tensor]:
            recovered = codec.recover(opened.pieces(layout, codec.block), layout)
            return _tracked(recovered, "Recovering", layout)

        signals = Signals(layout, opened.playback, pieces)
        if output is None:
            return in_kind(gather(signals), measurements)
        write_signals(stages[Path(output)], signals)
        return None


def in_kind(result: Tensor, given: object) -> Array:
    """A tensor for a caller who gave one, and otherwise an array."""
    return result.to(given.device) if isinstance(given, Tensor) else result.numpy()


def _model_for(origin: Origin | None, asked: ModelSource | None) -> Model:
    """The model that made the measurements. Only a shipped one is found by its recorded name."""
    if origin is None:
        if asked is None:
            raise UnfoldrError(
                "A bare array does not say how it was measured.", "Name its model with --model."
            )
        return as_model(asked)
    ours = origin.model in (path.stem for path in SHIPPED.glob("*.safetensors"))
    model = as_model(asked or shipped(origin.model if ours else DEFAULT_MODEL))
    if model.digest != origin.digest:
        raise UnfoldrError(
            f"It was measured with another model: {origin.model!r} ({origin.digest[:8]}), "
            f"not {model.name!r} ({model.digest[:8]}).",
            "Give that model with --model, or measure again with this one.",
        )
    return model


def _tracked(pieces: Iterable[Tensor], label: str, layout: Layout) -> Iterator[Tensor]:
    return progress.track(pieces, label, len(layout.spans()))
