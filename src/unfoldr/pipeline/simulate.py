"""``unfoldr simulate``."""

import hashlib
import math
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from unfoldr import progress
from unfoldr.arguments import checked
from unfoldr.errors import UnfoldrError
from unfoldr.io.arrays.fastmri_output import write_training_file
from unfoldr.io.arrays.shots_file import write_shots
from unfoldr.io.digest import content_digest
from unfoldr.io.kinds import SOFTWARE
from unfoldr.io.pictures import find_pictures, picture_suffix, read_pictures
from unfoldr.io.targets import Target, replacing
from unfoldr.mri.data.header import Header
from unfoldr.mri.data.kspace import KSpace
from unfoldr.mri.data.masks import MaskSpec
from unfoldr.mri.data.scan import Scan
from unfoldr.mri.simulation.simulator import Simulator, matrix_for
from unfoldr.pipeline.planes import retrospective

_MOST_COILS = 128


@checked
def simulate(
    images: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    coils: int = 16,
    size: int = 192,
    slices: int | None = None,
    noise: float | None = None,
    seed: int = 0,
    series: bool = False,
    mask: MaskSpec | None = None,
    keep_names: bool = False,
    overwrite: bool = False,
) -> list[Path]:
    """Write a fully sampled scan in fastMRI's layout for each picture file, and list them.

    Folders and files are often named after people, so the scans get anonymous names and subjects.

    Args:
        images: NIfTI volumes, image files, ``.npy`` stacks, ``.npz`` series, or folders of them.
        output: The folder to write into.
        coils: The number of receive coils.
        size: The longer side of the matrix. Smaller pictures keep their size.
        slices: Take this many from each volume, evenly spread; by default all with anatomy.
        noise: The noise's standard deviation relative to bright tissue; by default it varies.
        seed: Fixes the coils, the phase and the noise.
        series: Take every stack for the frames of one slice, as an ``.npz`` always is.
        mask: Spokes or a spiral to sample along, in place of the full Cartesian grid.
        keep_names: Name each scan by its picture's folder and file.
        overwrite: Also replace files that are not unfoldr's own of the same kind, but no input.
    """
    _check(coils, size, slices, noise, seed)
    if mask is not None and not mask.has_trajectory:
        raise UnfoldrError(
            f"{mask} is no trajectory.",
            "Use radial180, radial360, golden or spiral; `unfoldr undersample` applies masks.",
        )
    paths = [images] if isinstance(images, str | Path) else images
    files = find_pictures(map(Path, paths))
    if not files:
        raise UnfoldrError("There are no pictures there.", "Give NIfTI volumes or image files.")
    names = _names(files)
    targets = [
        Path(output, f"{name if keep_names else _anonymous_name(file, name)}.h5")
        for file, name in zip(files, names, strict=True)
    ]
    jobs = list(zip(files, names, _subjects(files), targets, strict=True))
    with replacing([Target(path, "k-space") for path in targets], files, overwrite) as stages:
        for file, name, subject, target in progress.track(jobs, "Simulating"):
            timed = series or picture_suffix(file) == ".npz"
            pictures = _pictures(file, slices, timed)
            scanner = Simulator(coils, matrix_for(pictures.shape, size), noise)
            rng = np.random.default_rng([seed, zlib.crc32(name.encode(errors="replace"))])
            stacks = [pictures] if timed else pictures[:, None]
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
    header, (coils, rows, columns) = (
        Header("hdf5", subject=subject, simulated=True),
        planes[0].shape,
    )
    order = (axis, "coil", "ky", "kx")
    return Scan(
        header,
        {axis: len(planes)},
        coils,
        (rows, columns),
        lambda at: KSpace.of(planes[at[axis]]),
        order,
    )


def _check(coils: int, size: int, slices: int | None, noise: float | None, seed: int) -> None:
    for name, value, least, most in (
        ("coils", coils, 1, _MOST_COILS),
        ("size", size, 16, 2048),
        ("slices", 1 if slices is None else slices, 1, math.inf),
        ("noise", noise or 0, 0, 10),
        ("seed", seed, 0, math.inf),
    ):
        if not least <= value <= most:
            raise UnfoldrError(f"--{name} is {value}.", f"Give a value from {least} to {most}.")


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
        stem = file.name[: -len(picture_suffix(file) or "") or None]
        name = base = "_".join((*folder[-depth:], stem))
        while name.lower() in taken:
            taken[base.lower()] += 1
            name = f"{base}_{taken[base.lower()]}"
        taken[name.lower()] = 1
        names.append(name)
    return names


def _pictures(file: Path, count: int | None, timed: bool) -> torch.Tensor:
    """The slices that show something, each with its bright parts near 1. Frames share a scale."""
    pictures = read_pictures(file)
    levels = np.maximum(np.percentile(pictures, 99.5, axis=(1, 2)), pictures.max((1, 2)) / 10)
    levels = np.full_like(levels, levels.max()) if timed else levels
    kept = np.flatnonzero(levels > 0.15 * levels.max())
    if not len(kept):
        raise UnfoldrError(f"{file} is black.", "Give pictures that show something.")
    if count is not None and count < len(kept):
        kept = kept[((np.arange(count) + 0.5) * len(kept) / count).astype(int)]
    return torch.from_numpy(pictures[kept] / levels[kept, None, None])
