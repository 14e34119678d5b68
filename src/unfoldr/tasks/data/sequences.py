"""Training data for the sequence models: Moving MNIST, or crops of clips."""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from unfoldr import progress
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.sequences import video
from unfoldr.io.sequences.mnist import is_mnist, read_mnist
from unfoldr.io.sequences.signals import is_npy, open_signals
from unfoldr.sequence.crops import random_crops
from unfoldr.sequence.digits import CANVAS, SIZE, moving_digits
from unfoldr.training.task import Batch

Clip = NDArray[Any]
Draw = Callable[[int, np.random.Generator], Tensor]
"""Makes that many sequences ``(time, y, x)``."""

_MOST_PIXELS_OF_A_VIDEO = 2**31
_VALIDATION_BATCHES = 8


@dataclass(frozen=True)
class SequenceData:
    """Batches of `size` sequences."""

    training: Draw
    held_out: Draw
    size: int

    def batch(self, index: int, rng: np.random.Generator) -> Batch:
        return (self.training(self.size, rng),)

    def validation(self) -> Iterator[Batch]:
        for index in range(_VALIDATION_BATCHES):
            yield (self.held_out(self.size, np.random.default_rng(index)),)


@dataclass(frozen=True)
class Digits:
    """MNIST's images. The first 80% train, the next 10% validate, and the rest are for tests."""

    pictures: NDArray[np.uint8]
    size = (SIZE, SIZE)

    def parts(self) -> list[NDArray[np.uint8]]:
        return np.split(self.pictures, [len(self.pictures) * tenths // 10 for tenths in (8, 9)])

    def draws(self, frames: int, crop: tuple[int, int], augment: bool) -> list[Draw]:
        return [partial(moving_digits, part, frames) for part in self.parts()[:2]]


@dataclass(frozen=True)
class VideoClips:
    """Grey clips ``(time, y, x)``, of bytes or in 0..1. A tenth of them, or of each, validates."""

    clips: list[Clip]

    @property
    def size(self) -> tuple[int, int]:
        return min(clip.shape[1] for clip in self.clips), min(clip.shape[2] for clip in self.clips)

    def parts(self, frames: int) -> tuple[list[Clip], list[Clip]]:
        if held := len(self.clips) // 10:
            return self.clips[:-held], self.clips[-held:]
        tails = [max(1, len(clip) // 10, min(frames, len(clip) // 4)) for clip in self.clips]
        pairs = list(zip(self.clips, tails, strict=True))
        return [clip[:-tail] for clip, tail in pairs], [clip[-tail:] for clip, tail in pairs]

    def draws(self, frames: int, crop: tuple[int, int], augment: bool) -> list[Draw]:
        return [
            partial(random_crops, part, (min(frames, *map(len, part)), *crop), augment)
            for part in self.parts(frames)
        ]


def find_material(paths: Sequence[Path]) -> tuple[list[Path], list[Path]]:
    """The MNIST files, and the videos and arrays, among the given files and below the folders."""
    digits, clips = [], []
    for path in paths:
        for file in sorted(path.rglob("[!.]*")) if path.is_dir() else [path]:
            if file.is_file() and is_mnist(file):
                digits.append(file)
            elif file == path or file.suffix.lower() in (".npy", *video.SUFFIXES):
                clips.append(file)
    if not digits and not clips:
        raise UnfoldrError(
            f"There are no sequences in {', '.join(map(str, paths))}.",
            "Give MNIST's idx file of images, video files or .npy arrays of frames.",
        )
    return digits, clips


def read_material(paths: Sequence[Path], prefer: str) -> Digits | VideoClips:
    """Read what `find_material` finds. Of digits and clips together, only one kind is taken."""
    digits, clips = find_material(paths)
    if digits and clips:
        progress.note(f"The data has digits and clips. Taking the {prefer}, as data.prefer says.")
    if digits and (prefer == "digits" or not clips):
        return read_digits(digits)
    return VideoClips([clip for file in clips for clip in _clips(file)])


def read_digits(files: list[Path]) -> Digits:
    """Join MNIST files."""
    # A folder often holds the same file zipped and unzipped, which would put tests among training.
    sets = list({pictures.tobytes(): pictures for pictures in map(read_mnist, files)}.values())
    sizes = {pictures.shape[1:] for pictures in sets}
    if len(sizes) > 1 or max(sets[0].shape[1:]) >= CANVAS or sum(map(len, sets)) < 10:
        raise UnfoldrError(
            f"The digits are {' and '.join(str(pictures.shape) for pictures in sets)}.",
            f"Give 10 or more images of one size, below {CANVAS}×{CANVAS}.",
        )
    return Digits(np.concatenate(sets))


def _clips(path: Path) -> list[Clip]:
    if is_npy(path):
        full = open_signals(path).layout.full
        array = np.moveaxis(np.asarray(np.load(path, mmap_mode="r")).reshape(full), -1, 1)
        if array.dtype == np.uint8:  # It holds only 0 and 1, and bytes stand for levels of 255.
            array = array.view(bool)
        clips = list(itertools.chain.from_iterable(array))
    else:
        with about(path):
            clips = [_decoded(path)]
    if len(clips[0]) < 2:
        raise UnfoldrError(f"{path} has a single frame.", "Give sequences of two frames or more.")
    return clips


def _decoded(path: Path) -> Clip:
    """The video in grey, kept in a temporary file so that it takes no memory."""
    with tempfile.TemporaryFile() as file:
        for count, frame in enumerate(video.read_frames(path), 1):
            file.write(frame.tobytes())
            if file.tell() > _MOST_PIXELS_OF_A_VIDEO:
                progress.note(f"{path}: learning from its first {count:,} frames.")
                break
        file.flush()
        return np.memmap(file, np.uint8, "r", shape=(count, *frame.shape))
