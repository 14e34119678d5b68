"""What the commands that turn scans into files share: safe outputs, and folders of scans."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from unfoldr import __version__, progress
from unfoldr.atomic import protect_inputs, staged
from unfoldr.errors import UnfoldrError
from unfoldr.io.outputs import output_suffix, tidy, with_partners
from unfoldr.io.scans import find_scans

SOFTWARE = {"software": f"unfoldr {__version__}"}


@contextmanager
def staged_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> Iterator[dict[Path, Path]]:
    """Yield where to write each output. They all appear together, or none does."""
    if len({output.resolve() for output in outputs}) < len(outputs):
        raise UnfoldrError("Two outputs have the same name.", "Give each its own.")
    protect_inputs(
        [file for output in outputs for file in with_partners(output)],
        [file for source in inputs for file in with_partners(source)],
    )
    with ExitStack() as stack:
        stages = {output: stack.enter_context(staged(output)) for output in outputs}
        yield stages
        written = {file.name for stage in stages.values() for file in stage.parent.iterdir()}
    for output in outputs:
        tidy(output, written)


def for_each_scan(
    folder: Path,
    outputs: Sequence[Path | None],
    suffixes: Callable[[Path], Sequence[str]],
    work: Callable[..., object],
) -> None:
    """Call ``work(scan, *files)`` with a file in each of the `outputs` folders for every scan.

    `suffixes` gives the formats of a scan's files. A bad scan is reported and the rest go on.
    """
    for output in outputs:
        if output and output_suffix(output) and not output.is_dir():
            raise UnfoldrError(
                f"{folder} is a folder of scans, and {output} names one file.",
                "Give a folder to write into, and choose the files' format with --format.",
            )
    scans = find_scans(folder)
    wanted = {scan: suffixes(scan) for scan in scans}
    names = Counter(
        (at, f"{scan.stem}{suffix}".lower())
        for scan in scans
        for at, suffix in enumerate(wanted[scan])
    )
    targets: dict[Path, list[Path | None]] = {scan: [] for scan in scans}
    for scan, files in targets.items():
        for at, (output, suffix) in enumerate(zip(outputs, wanted[scan], strict=True)):
            # Scans that differ only in their suffix keep it.
            stem = scan.stem if names[at, f"{scan.stem}{suffix}".lower()] == 1 else scan.name
            files.append(output and output / f"{stem}{suffix}")
    protect_inputs((file for files in targets.values() for file in files if file), scans)
    failures = []
    for number, (scan, files) in enumerate(targets.items(), 1):
        progress.note(f"{number}/{len(scans)}: {scan.name}")
        try:
            work(scan, *files)
        except (UnfoldrError, OSError) as error:
            progress.note(str(error))
            failures.append((scan.name, error))
    if failures:
        failed = ", ".join(name for name, _ in failures[:10]) + ", ..." * (len(failures) > 10)
        raise UnfoldrError(
            f"{len(failures)} of {len(scans)} scans failed: {failed}.",
            "The others are written. Run a failed one alone to see its cause again.",
        ) from ExceptionGroup("The scans that failed", [error for _, error in failures])


def dotted(format: str) -> str:
    """A format's name as a suffix."""
    suffix = f".{format.lower().lstrip('.')}"
    if output_suffix(Path(f"name{suffix}")) != suffix:
        raise UnfoldrError(
            f"There is no format {format!r}.", "Give a suffix, such as nii.gz or npy."
        )
    return suffix
