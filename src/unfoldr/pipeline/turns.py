"""Which scans of a folder are left to do, when runs stop and go on, or share the folder.

No list is kept. Each output carries a stamp of its inputs and settings, so a scan is done if its
outputs have the stamp that this run would give them. Processes that share a folder lock one scan
at a time, and the system frees the lock of one that dies.
"""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from unfoldr.core.launchers import has_peers
from unfoldr.io.kinds import SOFTWARE, record_of
from unfoldr.io.targets import earlier_outputs, samples_in, with_partners


@dataclass(frozen=True)
class Stamps:
    """The stamps of one run.

    Attributes:
        causes: For a scan, all else that decides its outputs. A path stands for its file.
        lasting: Whether those are known in full. A user's function or array may have changed
            since an earlier run, and then only what was written during this one counts as done.
    """

    causes: Callable[[Path], Iterable[object]]
    lasting: bool
    began: float = field(default_factory=time.time)

    def of(self, scan: Path) -> str:
        """A digest, which gives away no name."""
        facts = [SOFTWARE, *map(_state, (scan, *self.causes(scan)))]
        return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]

    def is_on(self, output: Path, scan: Path) -> bool:
        """Whether `output` is there and whole, and is what this run would make of the `scan`."""
        stamp = self.of(scan)
        return any(
            all(map(record_of, target.companions))
            and all(record_of(file).get("stamp") == stamp for file in target.members[1:])
            and (self.lasting or target.members[0].stat().st_mtime >= self.began)
            for target, record in earlier_outputs(output)
            if record.get("stamp") == stamp
        )


def in_turn(outputs: Mapping[Path, Path]) -> Iterator[Path]:
    """Each scan, while no other process works on its output.

    Those that are busy come last, so no process ends while the folder is unfinished. Under
    torchrun, an end with an error would stop all the others.
    """
    if not has_peers():
        yield from outputs
        return
    busy = []
    for scan, output in outputs.items():
        with _locked(output, wait=False) as ours:
            if ours:
                yield scan
            else:
                busy.append(scan)
    for scan in busy:
        with _locked(outputs[scan], wait=True):
            yield scan


@contextmanager
def _locked(output: Path, wait: bool) -> Iterator[bool]:
    from filelock import FileLock, Timeout

    name = hashlib.sha256(os.fsencode(output.name)).hexdigest()[:16]
    lock = FileLock(output.with_name(f".unfoldr-{name}.lock"))
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        # Whoever gets past a removed lock finds the scan done.
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


def _state(cause: object) -> object:
    """A file by its size and its times. The time of change also tells a file that was renamed."""
    if not isinstance(cause, str | Path):
        return cause
    if not (os.path.isfile(cause) or samples_in(Path(cause))):  # noqa: PTH113
        return cause
    states = (file.stat() for file in with_partners(Path(cause)) if file.is_file())
    return [(each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in states]
