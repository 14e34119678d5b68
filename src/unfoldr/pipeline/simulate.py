"""``unfoldr simulate``."""

import hashlib
import zlib
from collections import Counter
from pathlib import Path

import numpy as np
import torch

from unfoldr import progress
from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays.fastmri_output import write_training_file
from unfoldr.io.arrays.shots_file import write_shots
from unfoldr.io.digest import content_digest
from unfoldr.io.kinds import SOFTWARE
from unfoldr.io.pictures import find_images, image_suffix, read_images
from unfoldr.io.targets import Target, replacing
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.simulation.simulator import Simulator, matrix_for
from unfoldr.options.groups import listed
from unfoldr.options.learning import SimulateOptions
from unfoldr.options.record import takes
from unfoldr.pipeline.retrospective import retrospective


@takes(SimulateOptions)
def simulate(options: SimulateOptions) -> list[Path]:
    """Gives the files that were written."""
    files, mask = find_images(map(Path, listed(options.images))), options.mask
    if not files:
        raise UnfoldrError("There are no images there.", "Give NIfTI volumes or image files.")
    names = _names(files)
    targets = [
        Path(options.output, f"{name if options.keep_names else _anonymous_name(file, name)}.h5")
        for file, name in zip(files, names, strict=True)
    ]
    jobs = list(zip(files, names, _subjects(files), targets, strict=True))
    with replacing(
        [Target(path, "k-space") for path in targets], files, options.overwrite
    ) as stages:
        for file, name, subject, target in progress.track(jobs, "Simulating"):
            timed = options.series or image_suffix(file) == ".npz"
            images = _pictures(file, options.slices, timed)
            scanner = Simulator(
                options.coils, matrix_for(images.shape, options.size), options.noise
            )
            rng = np.random.default_rng([options.seed, zlib.crc32(name.encode(errors="replace"))])
            stacks = [images] if timed else images[:, None]
            scanned = (
                signal + added for each in stacks for signal, added in scanner.parts(each, rng)
            )
            axis = "time" if timed else "slice"
            if mask is None:
                write_training_file(stages[target], scanned, subject=subject, axis=axis)
            else:
                full = _scan_of(list(scanned), axis, subject)
                write_shots(stages[target], retrospective(full, mask, name), SOFTWARE)
    for file, target in zip(files, targets, strict=True):
        progress.note(f"{file} became {target.name}")
    return targets


def _scan_of(planes: list[torch.Tensor], axis: str, subject: str) -> Scan:
    header, order = Header("hdf5", subject=subject, simulated=True), (axis, "coil", "ky", "kx")
    axes, (coils, rows, columns) = {axis: len(planes)}, planes[0].shape
    return Scan(header, axes, coils, (rows, columns), lambda at: KSpace.of(planes[at[axis]]), order)


def _subjects(files: list[Path]) -> list[str]:
    """A code for each file's folder; or for the file, if all lie in one folder.

    The inode goes into it, so that the code of a guessed name cannot be computed.
    """
    folders = [file.absolute().parent.resolve() for file in files]
    places = folders if len(set(folders)) > 1 else [file.resolve() for file in files]
    return [_code(place, place.stat().st_ino) for place in places]


def _anonymous_name(file: Path, name: str) -> str:
    """The same for the same input, so that a later call replaces no scan of another."""
    return f"scan_{_code(name, content_digest([file]))}"


def _code(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]


def _names(files: list[Path]) -> list[str]:
    """A name of its own for each file, with as many of its folders as tell them apart."""
    folders = [file.absolute().parent.resolve().parts[1:] for file in files]
    depth = 1
    while len({folder[-depth:] for folder in folders}) < len(set(folders)):
        depth += 1
    names, taken = [], Counter[str]()
    for file, folder in zip(files, folders, strict=True):
        stem = file.name[: -len(image_suffix(file) or "") or None]
        name = base = "_".join((*folder[-depth:], stem))
        while name.lower() in taken:
            taken[base.lower()] += 1
            name = f"{base}_{taken[base.lower()]}"
        taken[name.lower()] = 1
        names.append(name)
    return names


def _pictures(file: Path, count: int | None, timed: bool) -> torch.Tensor:
    """The slices that show something, each with its bright parts near 1. Frames share a scale."""
    images = read_images(file)
    levels = np.maximum(np.percentile(images, 99.5, axis=(1, 2)), images.max((1, 2)) / 10)
    levels = np.full_like(levels, levels.max()) if timed else levels
    kept = np.flatnonzero(levels > 0.15 * levels.max())
    if not len(kept):
        raise UnfoldrError(f"{file} is black.", "Give images that show something.")
    if count is not None and count < len(kept):
        kept = kept[((np.arange(count) + 0.5) * len(kept) / count).astype(int)]
    return torch.from_numpy(images[kept] / levels[kept, None, None])
