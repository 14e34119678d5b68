"""Commands that turn each scan of a folder into files."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from unfoldr import progress
from unfoldr.errors import UnfoldrError, explained, without_locals
from unfoldr.io.scans import find_scans
from unfoldr.io.targets import Target, check_targets, clashing
from unfoldr.pipeline.turns import in_turn


def for_each_scan(
    folder: Path,
    outputs: Sequence[Target | None],
    suffixes: Callable[[Path], Sequence[str]],
    work: Callable[..., object],
    inputs: Iterable[object] = (),
    overwrite: bool = False,
    is_done: Callable[..., bool] | None = None,
) -> None:
    """Call ``work(scan, *files)`` with a file in each of the `outputs` folders for every scan.

    `suffixes` gives the formats of a scan's files. They all pass `check_targets` before any work,
    with the scans and `inputs` as what is read. A bad scan is reported and the rest go on.
    If ``is_done(scan, *files)`` can tell which to pass over, processes can share the folder.
    """
    scans = find_scans(folder)
    targets = _named({scan: suffixes(scan) for scan in scans}, outputs)
    check_targets(
        [file for files in targets.values() for file in files if file], [*scans, *inputs], overwrite
    )
    failures = []
    paths = {scan: [file and file.path for file in files] for scan, files in targets.items()}
    firsts = {scan: next(file for file in files if file) for scan, files in paths.items()}
    for number, scan in enumerate(in_turn(firsts) if is_done else scans, 1):
        try:
            done = bool(is_done and is_done(scan, *paths[scan]))
            progress.note(f"{number}/{len(scans)}: {scan.name}{' is done already.' * done}")
            if not done:
                work(scan, *paths[scan])
        except Exception as error:
            progress.note(str(explained(error)))
            failures.append((scan.name, without_locals(error)))
    if failures:
        failed = ", ".join(name for name, _ in failures[:10]) + ", ..." * (len(failures) > 10)
        raise UnfoldrError(
            f"{len(failures)} of {len(scans)} scans failed: {failed}.",
            "The others are written. Run a failed one alone to see its cause again.",
        ) from ExceptionGroup("The scans that failed", [error for _, error in failures])


def _named(
    suffixes: dict[Path, Sequence[str]], folders: Sequence[Target | None]
) -> dict[Path, list[Target | None]]:
    """Files are named by their scan's stem, or by its whole name where stems would clash."""
    long: set[tuple[Path, int]] = set()
    while True:
        files = {
            (scan, at): Target(
                folder.path / f"{scan.name if (scan, at) in long else scan.stem}{suffix}",
                folder.kind,
            )
            for scan in suffixes
            for at, (folder, suffix) in enumerate(zip(folders, suffixes[scan], strict=True))
            if folder
        }
        shared = set(clashing(list(files.values())))
        more = {key for key, file in files.items() if file in shared} - long
        if not more:
            return {
                scan: [files.get((scan, at)) for at in range(len(folders))] for scan in suffixes
            }
        long |= more
