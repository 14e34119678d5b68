"""The ``unfoldr`` command. It imports no library until it can be interrupted cleanly."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from unfoldr.cli.haste import hurried, is_plain
from unfoldr.cli.interrupts import Stopped, ignore_signals, stop_on_signals
from unfoldr.errors import UnfoldrError, explained

_IMPORTED_OBJECTS = 500_000


def command() -> int:
    """The program. Collecting garbage while torch is imported, and at exit, would only slow it."""
    gc.set_threshold(_IMPORTED_OBJECTS)
    gc.callbacks.append(lambda *_: gc.set_threshold(50_000))
    # Idle threads soon sleep. While they spin, runs that share the cores stall each other.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    if Path("/sys/kernel/mm/transparent_hugepage").exists():
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # Large tensors take huge pages.
    stop_on_signals()
    code = hurried(main) if is_plain(sys.argv[1:]) else main()
    ignore_signals()
    gc.freeze()
    return code


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit code."""
    try:
        return _run(arguments)
    except UnfoldrError as error:
        return _fail(str(error), 1)
    except (OSError, MemoryError) as error:
        return _fail(str(explained(error)), 1)
    except KeyboardInterrupt as stop:
        number = stop.number if isinstance(stop, Stopped) else signal.SIGINT
        return _fail("Interrupted.", 128 + number)


def _run(arguments: Sequence[str] | None) -> int:
    from unfoldr.io.guard import start_early

    start_early(sys.argv[1:] if arguments is None else arguments)
    from cyclopts import CycloptsError

    from unfoldr import progress
    from unfoldr.cli.app import app

    try:
        with progress.shown():
            return app(arguments, print_error=False, exit_on_error=False) or 0
    except CycloptsError as error:
        return _fail(f"{error}\nAdd --help to see the commands and their options.", 2)


def _fail(message: str, code: int) -> int:
    print(f"unfoldr: {message}", file=sys.stderr)
    return code
