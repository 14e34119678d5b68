"""The one place that decides what an output may replace, and checks that it was written whole."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from unfoldr.atomic import staged_folders
from unfoldr.errors import UnfoldrError, room_for
from unfoldr.io.formats import FORMATS, format_named
from unfoldr.io.images.bids import Split, is_bids_name, keep_users_fields, split_names, users_fields
from unfoldr.io.kinds import Record, kind_of, may_be_cut, record_of

# What sets one file of an output apart: a DICOM's number, or BIDS's echo and inversion.
_MEMBER = re.compile(r"_\d{4,}(?=\.dcm$)|_(echo|inv)-\d+(?=_[^/]*\.nii(\.gz)?$)", re.IGNORECASE)


@dataclass(frozen=True)
class Target:
    """An output that a command is about to write.

    Attributes:
        path: Its name, as the user gave it.
        kind: What it holds, as `kind_of` will find it.
        pictures: How many it has. In DICOM, several make a series of numbered files.
        split: The echoes and inversions that get a file each, under a BIDS name.
    """

    path: Path
    kind: str
    pictures: int = 1
    split: Split = field(default_factory=dict, hash=False)

    @classmethod
    def recorded(cls, path: Path, record: Record) -> "Target":
        """The output to `path` of which one file has this `record`."""
        split = json.loads(record.get("split", "{}"))
        return cls(path, record.get("kind", "image"), record.get("pictures", 1), split)

    @property
    def members(self) -> list[Path]:
        """The files that hold its values."""
        path = self.path
        if self.pictures > 1 and path.suffix.lower() == ".dcm":
            return [path.with_stem(f"{path.stem}_{at + 1:04}") for at in range(self.pictures)]
        return split_names(path, self.split)

    @property
    def companions(self) -> list[Path]:
        """The files beside it that describe it: BART's header, or a NIfTI's sidecar."""
        format = format_named(self.path)
        if not (format.companion and (suffix := format.suffix_of(self.path))):
            return []
        names = split_names(self.path, self.split)
        return [file.with_name(file.name[: -len(suffix)] + format.companion) for file in names]

    @property
    def files(self) -> list[Path]:
        return list(dict.fromkeys([self.path, *self.companions, *self.members]))


def earlier_outputs(path: Path) -> Iterator[tuple[Target, Record]]:
    """What was written to `path`, by the record of its first file, whose name may be another."""
    splits: list[Split] = [{"echo": 1}, {"inv": 1}, {"echo": 1, "inv": 1}] * is_bids_name(path)
    firsts = [path, *(Target(path, "", 2, split).members[0] for split in [{}, *splits])]
    for first in filter(Path.is_file, dict.fromkeys(firsts)):
        if (target := Target.recorded(path, record := record_of(first))).members[0] == first:
            yield target, record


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
                    new = stage / name
                    _check_replaceable(folder / name, kind_of(new), overwrite, new)
        for target in targets:
            # The fields of a file of all the echoes go to the file of each.
            for sidecar in (file for file in target.companions if file.suffix == ".json"):
                for earlier in dict.fromkeys([*Target(target.path, "").companions, sidecar]):
                    keep_users_fields(earlier, stages[folders[target.path]] / sidecar.name)
    for path, folder in folders.items():
        _tidy(folder / path.name, written[folder])


def clashing(targets: Sequence[Target]) -> list[Target]:
    """The targets that may write a file of another's. A name may stand for several files."""
    owners: dict[str, list[int]] = {}
    for at, target in enumerate(targets):
        for file in (target.path, *target.companions):
            owners.setdefault(_spelling(file), []).append(at)
    found = {at for sharers in owners.values() if sharers[1:] for at in sharers}
    for name in filter(_MEMBER.search, owners):
        if series := owners.get(_MEMBER.sub("", name)):
            found.update(series, owners[name])
    return [targets[at] for at in sorted(found)]


def _check_replaceable(
    file: Path, kind: str | None, overwrite: bool, new: Path | None = None
) -> None:
    """A file that was cut short of its record is ours if the `new` one starts with all of it."""
    real = Path(os.path.realpath(file))
    if not os.path.exists(real):  # noqa: PTH110  Unlike pathlib, it allows for a closed folder.
        return
    if not real.is_file():
        what = "a folder" if real.is_dir() else "a device or a pipe"
        raise UnfoldrError(f"{file} is {what}.", "Give the name of a file to write.")
    if overwrite or not real.stat().st_size:
        return
    found = kind_of(named := Path(os.path.realpath(file.parent), file.name), whole=False)
    if found is None and may_be_cut(named) and (new is None or _starts_with(new, real)):
        return
    if found is None or found != kind:
        what = f"holds unfoldr's {found}, not its {kind}" if found else "is not unfoldr's output"
        raise UnfoldrError(
            f"{file} exists, and {what}.", "Choose another name, or add --overwrite to replace it."
        )


def _starts_with(file: Path, start: Path) -> bool:
    with file.open("rb") as whole, start.open("rb") as part:
        return all(block == whole.read(len(block)) for block in iter(lambda: part.read(2**20), b""))


def _tidy(path: Path, written: set[str]) -> None:
    """Remove what an earlier output to `path` had beyond the files now `written`.

    A sidecar stays if it has fields of the user's that the new ones have not taken over.
    """
    if path.suffix.lower() != ".dcm" and not is_bids_name(path):
        return
    members = cache(lambda target: set(target.members))
    for file in path.parent.iterdir():
        if file.name in written or path.name not in (file.name, _MEMBER.sub("", file.name)):
            continue
        record = record_of(file, whole=False)
        if record and file in members(Target.recorded(path, record)):
            file.unlink()
            for sidecar in Target(file, "").companions:
                if record_of(sidecar) and (file == path or not users_fields(sidecar)):
                    sidecar.unlink()


def _check_whole(targets: Sequence[Target], stages: dict[Path, Path]) -> None:
    """Read each output back. Not every library reports a write that failed."""
    for target in targets:
        files = [stages[target.path] / file.name for file in (target.path, *target.members)]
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
    return (real.stat().st_dev, real.stat().st_ino) if os.path.isfile(real) else None  # noqa: PTH113


def samples_in(folder: Path) -> Path | None:
    """The file of samples, if the `folder` is one scan, as Bruker's are."""
    files = (folder / name for format in FORMATS for name in format.names.split())
    found = filter(os.path.isfile, files)  # Unlike pathlib, it allows for a closed folder.
    return min(found, key=lambda file: not file.stat().st_size, default=None)


def existing(path: Path) -> Path:
    """The file that an input's name stands for. BART's users name a pair of files by its stem."""
    for candidate in (samples_in(path) or path, Path(f"{path}.cfl")):
        if candidate.is_file():
            return candidate
    if path.is_symlink() and not path.exists():
        raise UnfoldrError(
            f"{path} is a link to {path.readlink()}, which does not exist.",
            "Fetch that file or mount its disk, or remove the link.",
        )
    problem = "is not a file" if path.exists() else "does not exist"
    raise UnfoldrError(f"{path} {problem}.", "Check the path.")


def with_partners(source: Path) -> list[Path]:
    """The files that an input's name may stand for. A pair is named by either, or by its stem."""
    source = samples_in(source) or source
    files = [source, *Target(source, "").companions]
    files += [source.with_name(name) for name in format_named(source).parameters.split()]
    for format in FORMATS:
        if format.read and format.companion:
            pair = [format.suffixes, format.companion]
            stem = source.with_suffix("") if source.suffix.lower() in pair else source
            files += [Path(f"{stem}{suffix}") for suffix in (*pair, *map(str.upper, pair))]
    return files
