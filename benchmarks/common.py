"""What the benchmarks share."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from unfoldr.report.tables import text_table

DATA = Path(os.environ.get("UNFOLDR_DATA", Path(__file__).parents[2] / "shared" / "data"))
UNFOLDR = [sys.executable, "-m", "unfoldr"]

# A child's peak memory starts from its parent's, so a small process stands between the two.
_WATCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:.0f} MB"


def measured(command: Sequence[object], **environment: str) -> Cost:
    """The wall time and the peak memory of a whole process, on Linux."""
    watched = [sys.executable, "-c", _WATCHER, *map(str, command)]
    done = subprocess.run(watched, env=os.environ | environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return Cost(seconds, peak / 1e6)


def print_with_mean(
    header: Sequence[str], rows: Mapping[str, Sequence[float]], form: str = ".2f"
) -> None:
    """A table of named rows, and of each column's mean."""
    means = [fmean(column) for column in zip(*rows.values(), strict=True)]
    named = {**rows, "Mean": means}.items()
    print(text_table(header, [[name, *(format(v, form) for v in row)] for name, row in named]))
