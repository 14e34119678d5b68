"""The images that the default method's networks learn from."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from unfoldr import progress
from unfoldr.errors import UnfoldrError, about
from unfoldr.io.pictures import find_images, image_suffix, read_images
from unfoldr.mri.simulation.phantom import random_shapes

# How often each kind of image is drawn, among the kinds that the data holds.
_SHARES = {"anatomy": 0.7, "series": 0.18, "video": 0.06, "shapes": 0.06}
_MOVING_SHARES = {"anatomy": 0.22, "series": 0.62, "video": 0.1, "shapes": 0.06}
_MOST_FRAMES = 256
_MOST_PIXELS = 2**23  # Of a file. A larger one keeps runs of neighbouring planes.
_RUN = 16
_DRAWN_SHAPES = 120


@dataclass(frozen=True)
class Pictures:
    """Stacks of magnitude images by kind and by subject, each with its 99.5th percentile near 1."""

    kinds: Mapping[str, Mapping[Path, Sequence[Tensor]]]
    shares: Mapping[str, float]

    def stack(self, rng: np.random.Generator) -> Tensor:
        """Slices or frames in order, in half precision. All subjects of a kind are as likely."""
        return self._drawn(rng)[1]

    def draw(self, rng: np.random.Generator) -> Tensor:
        """One slice of anatomy, or all frames of anything else."""
        kind, stack = self._drawn(rng)
        still = kind in ("anatomy", "shapes")
        return (stack[int(rng.integers(len(stack)))] if still else stack).float()

    def _drawn(self, rng: np.random.Generator) -> tuple[str, Tensor]:
        shares = np.array([self.shares[kind] for kind in self.kinds])
        kind = str(rng.choice(list(self.kinds), p=shares / shares.sum()))
        subjects = list(self.kinds[kind].values())
        stacks = subjects[rng.integers(len(subjects))]
        return kind, stacks[int(rng.integers(len(stacks)))]


def load_images(
    paths: Sequence[Path], exclude: Sequence[str], moving: bool = False
) -> tuple[Pictures, Pictures]:
    """Training and validation images. Paths that contain a word of `exclude` are not read.

    Validation takes one file of each kind that has several; for volumes, the whole of its folder,
    which is a subject, unless all lie in one folder. With `moving`, series are drawn most.
    """
    files = [file for file in find_images(paths) if not any(w in str(file) for w in exclude)]
    if not files:
        raise UnfoldrError("The data holds no images.", "Give NIfTI volumes, images or video.")
    by_kind = defaultdict(list)
    for file in files:
        suffix = image_suffix(file)
        by_kind["video" if not suffix else "series" if suffix == ".npz" else "anatomy"].append(file)
    held = {group[-1] for kind, group in by_kind.items() if len(group) > 1 and kind != "video"}
    folders = [file.parent for file in by_kind["anatomy"]]
    if len(set(folders)) > 1:
        # A lone volume is often the only one of its anatomy.
        smallest = min(folders, key=lambda each: (folders.count(each) == 1, folders.count(each)))
        held -= set(by_kind["anatomy"])
        held |= {file for file in by_kind["anatomy"] if file.parent == smallest}
    training: dict[str, dict[Path, list[Tensor]]] = defaultdict(dict)
    validation: dict[str, dict[Path, list[Tensor]]] = defaultdict(dict)
    pairs = [(kind, file) for kind, group in by_kind.items() for file in group]
    for kind, file in progress.track(pairs, "Reading images"):
        for stack in _read(file, kind):
            part = validation if file in held else training
            part[kind].setdefault(file.parent, []).append(stack)
    rng = np.random.default_rng(0)
    for part, count in ((training, _DRAWN_SHAPES), (validation, _DRAWN_SHAPES // 10)):
        part["shapes"] = {Path(): [random_shapes(320, rng)[None] for _ in range(count)]}
    shares = _MOVING_SHARES if moving else _SHARES
    return Pictures(dict(training), shares), Pictures(dict(validation), shares)


def _read(file: Path, kind: str) -> list[Tensor]:
    if kind == "video":
        from unfoldr.io.sequences.video import (
            read_frames,  # Loading a model need not wait for FFmpeg.
        )

        with about(file):
            frames = islice(read_frames(file), _MOST_FRAMES)
            stack = torch.from_numpy(np.stack(list(frames))).float()
        shrink = min(1.0, 360 / min(stack.shape[1:]))
        stack = functional.interpolate(stack[None], scale_factor=shrink, mode="area")[0]
    else:
        stack = torch.from_numpy(read_images(file))
    runs = stack.split(_RUN)
    stack = torch.cat(runs[:: -(-stack.numel() // _MOST_PIXELS)] if kind == "anatomy" else runs)
    levels = torch.from_numpy(np.percentile(stack[:, ::2, ::2].numpy(), 99.5, axis=(1, 2))).float()
    # The ends of a volume hold little but noise.
    kept = levels > 0.3 * levels.max()
    return [(stack[kept] / levels[kept].median()).clamp_max(100).half()] if kept.any() else []
