"""The options of the commands that simulate scans, train models and sense video."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

from unfoldr.errors import UnfoldrError
from unfoldr.models.loading import ModelSource
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.options.groups import Name, Source, Writing, models_to_load, to_read
from unfoldr.options.record import file_to_write, folder_to_write, within


def _trajectory(flag: str, mask: MaskSpec) -> None:
    if not mask.has_trajectory:
        raise UnfoldrError(
            f"{mask} is no trajectory.",
            "Use radial180, radial360, golden or spiral; `unfoldr undersample` applies masks.",
        )


@dataclass(frozen=True)
class DemoOptions(Writing):
    """Simulate scans and a video, recover them, and give the scores."""

    output: Annotated[Name, folder_to_write] = "demo"
    """The folder for the data, the images and the reports."""


@dataclass(frozen=True)
class SimulateOptions(Writing):
    """Make fully sampled multi-coil scans from images, to train and test on.

    Folders and files are often named after people, so the scans get anonymous names and subjects.
    """

    images: Annotated[Name | Sequence[Name], to_read]
    """NIfTI volumes, image files, .npy stacks, .npz series, or folders of them."""
    output: Annotated[Name, folder_to_write]
    """The folder for the scans, one .h5 in fastMRI's layout for each input."""
    _: KW_ONLY
    coils: Annotated[int, within(1, 128)] = 16
    """The number of receive coils."""
    size: Annotated[int, within(16, 2048)] = 192
    """The longer side of the matrix. Smaller images keep their size."""
    slices: Annotated[int | None, within(1)] = None
    """Take this many from each volume, evenly spread. By default all that show something."""
    noise: Annotated[float | None, within(0, 10)] = None
    """The noise's standard deviation, relative to bright tissue. By default 0.003 to 0.03."""
    seed: Annotated[int, within(0)] = 0
    """Fixes the coils, the phase and the noise."""
    series: bool = False
    """Take every stack for the frames of one slice, as an .npz always is."""
    mask: Annotated[MaskSpec | None, _trajectory] = None
    """Spokes or a spiral to sample along, in place of the full Cartesian grid."""
    keep_names: bool = False
    """Name each scan by its image's folder and file, which may name a person."""


@dataclass(frozen=True)
class TrainOptions(Writing):
    """Train a model from a recipe."""

    recipe: Name
    """A TOML file, or a built-in name such as image-iterative or l1l1-rnn."""
    data: Annotated[Name | Sequence[Name], to_read]
    """Files or folders to learn from."""
    output: Annotated[Name, folder_to_write]
    """The run folder. Its model.safetensors is the model to use."""
    _: KW_ONLY
    overrides: Mapping[str, Any] | None = None
    """Fields of the recipe by their dotted keys, such as ``{"train.steps": 100}``."""
    resume: bool = False
    """Go on from the run's last checkpoint, with the same data. Only the steps and the rate may be
    overridden anew."""
    devices: Annotated[int, within(1)] = 1
    """How many GPUs of this machine, or else processes, train together. Under torchrun or srun,
    leave it at 1."""
    workers: Annotated[int, within(0, 256)] = 0
    """How many processes prepare batches for each device."""
    tensorboard: bool = False
    """Log the losses for TensorBoard too, in the run's folder."""
    backbone: Callable[[int], Any] | None = None
    """Makes your own network from its number of channels, in place of the U-Net."""
    overwrite: bool = False
    """Replace a run that is there, or other files of its names, but never an input."""

    def __post_init__(self) -> None:
        from unfoldr.models.recipes import read_recipe  # Other commands need not wait for pydantic.

        super().__post_init__()
        read_recipe(self.recipe, self.overrides)


@dataclass(frozen=True)
class MeasureOptions(Writing):
    """Take compressive measurements of a video."""

    signals: Annotated[Source, to_read]
    """A video file, or a .npy of (time, y, x) or (sequence, time, y, x) in 0..1.

    Or such an array or tensor."""
    output: Annotated[Name | None, file_to_write(".npz")] = None
    """The .npz file of measurements.

    Without one, they are returned."""
    _: KW_ONLY
    model: Annotated[ModelSource | None, models_to_load] = None
    """Whose sensing to apply: video (the default), digits, a run or a .safetensors file."""


@dataclass(frozen=True)
class RecoverOptions(Writing):
    """Recover a video from its measurements."""

    measurements: Annotated[Source, to_read]
    """A .npz that was measured by unfoldr, or a bare .npy from your own hardware.

    Or such an array or tensor."""
    output: Annotated[
        Name | None, file_to_write(".npy", ".mp4", ".mov", ".webm", ".gif", ".mkv", ".avi")
    ] = None
    """A .npy, .mp4, .mov, .webm or .gif file, or a lossless .mkv or .avi.

    Without one, the frames are returned."""
    _: KW_ONLY
    model: Annotated[ModelSource | None, models_to_load] = None
    """The model that measured. A .npz made with a shipped model needs none."""
