"""A quick end for a process that only reconstructs. Taking torch apart adds a tenth to its time."""

import atexit
import os
import sys
from collections.abc import Callable, Sequence

from unfoldr.cli.own_code import names_code


def is_plain(words: Sequence[str]) -> bool:
    """Whether this command line only reconstructs. A user's own code may leave files open."""
    return list(words[:1]) in (["recon"], ["fit"]) and not any(map(names_code, words))


def hurried(program: Callable[[], int]) -> int:
    """Run it, and have the process end as soon as its exit handlers have run."""
    code = 1

    @atexit.register  # The first to be registered runs last.
    def leave() -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(code)

    code = program()
    return code
