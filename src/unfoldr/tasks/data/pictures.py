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
_SHARES = {"anatomy": 0.6, "series": 0.2, "video": 0.1, "shapes": 0.1}
_MOVING_SHARES = {"anatomy": 0.22, "series": 0.62, "video": 0.1, "shapes": 0.06}
_MOST_PER_FILE = 64
_DRAWN_SHAPES = 120


@dataclass(frozen=True)
class Pictures:
    """Magnitude images by kind and by subject, each with its 99.5th percentile near 1."""

    kinds: Mapping[str, Mapping[Path, Sequence[Tensor]]]
    shares: Mapping[str, float]

    def draw(self, rng: np.random.Generator) -> Tensor:
        """All subjects of a kind are as likely, however many images they have."""
        shares = np.array([self.shares[kind] for kind in self.kinds])
        subjects = list(self.kinds[rng.choice(list(self.kinds), p=shares / shares.sum())].values())
        images = subjects[rng.integers(len(subjects))]
        return images[int(rng.integers(len(images)))]


def load_images(
    paths: Sequence[Path], exclude: Sequence[str], moving: bool = False
) -> tuple[Pictures, Pictures]:
    """Training and validation images. Paths that contain a word of `exclude` are not read.

    Validation takes one file of each kind that has several; for volumes, the whole of its folder,
    which is a subject, unless all lie in one folder. With `moving`, series and video stay whole.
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
        for image in _read(file, kind, moving):
            (validation if file in held else training)[kind].setdefault(file.parent, []).append(
                image
            )
    rng = np.random.default_rng(0)
    training["shapes"] = {Path(): [random_shapes(320, rng) for _ in range(_DRAWN_SHAPES)]}
    validation["shapes"] = {Path(): [random_shapes(320, rng) for _ in range(_DRAWN_SHAPES // 10)]}
    shares = _MOVING_SHARES if moving else _SHARES
    return Pictures(dict(training), shares), Pictures(dict(validation), shares)


def _read(file: Path, kind: str, moving: bool) -> list[Tensor]:
    if kind == "video":
        from unfoldr.io.sequences.video import (
            read_frames,  # Loading a model need not wait for FFmpeg.
        )

        with about(file):
            frames = islice(read_frames(file), 0, 4 * _MOST_PER_FILE, 1 if moving else 4)
            stack = torch.from_numpy(np.stack(list(frames))).float()
        shrink = min(1.0, 360 / min(stack.shape[1:]))
        stack = functional.interpolate(stack[None], scale_factor=shrink, mode="area")[0]
    else:
        stack = torch.from_numpy(read_images(file))
    if moving and kind != "anatomy":
        return [stack / max(float(np.percentile(stack[::8].numpy(), 99.5)), 1e-30)]
    stack = stack[:: -(-len(stack) // _MOST_PER_FILE)]
    levels = torch.from_numpy(np.percentile(stack.numpy(), 99.5, axis=(1, 2))).float()
    # The ends of a volume hold little but noise.
    return list((stack / levels[:, None, None])[levels > 0.3 * levels.max()])
