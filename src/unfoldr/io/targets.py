"""The one place that decides what an output may replace, and checks that it was written whole."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from unfoldr.atomic import staged_folders
from unfoldr.errors import UnfoldrError, room_for
from unfoldr.io.kinds import kind_of
from unfoldr.io.outputs import tidy

_COMPANIONS = {".cfl": ".hdr", ".nii": ".json", ".nii.gz": ".json"}
_MEMBER = re.compile(r"_\d{4,}(?=\.dcm$)", re.IGNORECASE)


@dataclass(frozen=True)
class Target:
    """An output that a command is about to write.

    Attributes:
        path: Its name, as the user gave it.
        kind: What it holds, as `kind_of` will find it.
        pictures: How many it has. In DICOM, several make a series of numbered files.
    """

    path: Path
    kind: str
    pictures: int = 1

    @property
    def companions(self) -> list[Path]:
        """The files beside it that describe it: BART's header, or a NIfTI's sidecar."""
        name = self.path.name
        return [
            self.path.with_name(name[: -len(suffix)] + other)
            for suffix, other in _COMPANIONS.items()
            if name.lower().endswith(suffix)
        ]

    @property
    def files(self) -> list[Path]:
        path, numbered = self.path, self.pictures > 1 and self.path.suffix.lower() == ".dcm"
        series = (path.with_stem(f"{path.stem}_{at + 1:04}") for at in range(self.pictures))
        return [path, *self.companions, *(series if numbered else ())]


def check_targets(
    targets: Sequence[Target], inputs: Iterable[object] = (), overwrite: bool = False
) -> None:
    """Refuse targets that would replace each other, an input, or a file that is not theirs.

    Args:
        targets: All that the command will write.
        inputs: All that it reads. Whatever is no path, such as an array or None, is passed over.
        overwrite: Let the targets replace any file but an input.
    """
    if shared := clashing(targets):
        raise UnfoldrError(
            f"Two outputs have the same name, or share a file: {shared[0].path}.",
            "Give each a name of its own.",
        )
    named = (Path(source) for source in inputs if isinstance(source, str | os.PathLike))
    read = {_identity(file) for source in named for file in with_partners(source)} - {None}
    for target in targets:
        for file in target.files:
            if _identity(file) in read:
                raise UnfoldrError(f"{file} is also an input.", "Choose another output name.")
    for target in targets:
        for file in target.files:
            _check_replaceable(file, target.kind, overwrite)


@contextmanager
def replacing(
    targets: Sequence[Target], inputs: Iterable[object] = (), overwrite: bool = False
) -> Iterator[dict[Path, Path]]:
    """Do `check_targets`, and yield where to write each target in place of its path.

    Enter it before any work. When it is left, all the outputs appear together, or none does.
    """
    check_targets(targets, inputs, overwrite)
    folders = {target.path: Path(os.path.realpath(target.path.parent)) for target in targets}
    with ExitStack() as stack:
        if targets:
            first = targets[0].path
            stack.enter_context(room_for(f"{first} and the rest" if targets[1:] else first))
        stages = stack.enter_context(staged_folders(folders.values()))
        yield {path: stages[folder] / path.name for path, folder in folders.items()}
        written = {folder: set(os.listdir(stage)) for folder, stage in stages.items()}  # noqa: PTH208
        _check_whole(targets, {path: stages[folder] for path, folder in folders.items()})
        # The work may have taken hours, in which other files can have appeared.
        for folder, stage in stages.items():
            for name in written[folder]:
                if os.path.lexists(folder / name):
                    _check_replaceable(folder / name, kind_of(stage / name), overwrite)
    for path, folder in folders.items():
        tidy(folder / path.name, written[folder])


def clashing(targets: Sequence[Target]) -> list[Target]:
    """The targets that may write a file of another's. A DICOM name stands for a whole series."""
    owners: dict[str, list[int]] = {}
    for at, target in enumerate(targets):
        for file in (target.path, *target.companions):
            owners.setdefault(_spelling(file), []).append(at)
    found = {at for sharers in owners.values() if sharers[1:] for at in sharers}
    for name in filter(_MEMBER.search, owners):
        if series := owners.get(_MEMBER.sub("", name)):
            found.update(series, owners[name])
    return [targets[at] for at in sorted(found)]


def _check_replaceable(file: Path, kind: str | None, overwrite: bool) -> None:
    real = Path(os.path.realpath(file))
    if not real.exists():
        return
    if not real.is_file():
        what = "a folder" if real.is_dir() else "a device or a pipe"
        raise UnfoldrError(f"{file} is {what}.", "Give the name of a file to write.")
    if overwrite or not real.stat().st_size:
        return
    found = kind_of(Path(os.path.realpath(file.parent), file.name))
    if found is None or found != kind:
        what = f"holds unfoldr's {found}, not its {kind}" if found else "is not unfoldr's output"
        raise UnfoldrError(
            f"{file} exists, and {what}.", "Choose another name, or add --overwrite to replace it."
        )


def _check_whole(targets: Sequence[Target], stages: dict[Path, Path]) -> None:
    """Read each output back. Not every library reports a write that failed."""
    for target in targets:
        files = [stages[target.path] / f.name for f in target.files if f not in target.companions]
        if {kind_of(file) for file in files if file.exists()} != {target.kind}:
            raise UnfoldrError(
                f"{target.path} was not written whole, so nothing is replaced.",
                "Check the disk and its free space.",
            )


def _spelling(file: Path) -> str:
    """One for all the names of a place, also where the file system ignores case."""
    return str(Path(os.path.realpath(file.parent), file.name)).casefold()


def _identity(file: Path) -> tuple[int, int] | None:
    """The same for every name and link of a file. ``new/../a`` is ``a`` once ``new`` is made."""
    real = Path(os.path.realpath(file))
    return (real.stat().st_dev, real.stat().st_ino) if real.is_file() else None


def with_partners(source: Path) -> list[Path]:
    """The files that an input's name may stand for: BART's and Philips's come in pairs."""
    stem = source.with_suffix("") if source.suffix.lower() in (".cfl", ".hdr") else source
    pair = [Path(f"{stem}{suffix}") for suffix in (".cfl", ".hdr", ".CFL", ".HDR")]
    if source.suffix.lower() in (".list", ".data"):
        pair = [source.with_suffix(suffix) for suffix in (".list", ".data", ".LIST", ".DATA")]
    return [source, *Target(source, "").companions, *pair]
