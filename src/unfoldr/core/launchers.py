"""What torchrun and Slurm tell a process about its place."""

import os
import re
from typing import NamedTuple

LOOPBACK = "127.0.0.1"

_SIZES = ("WORLD_SIZE", "SLURM_NTASKS", "SLURM_ARRAY_TASK_COUNT")
_LOCAL_RANKS = ("LOCAL_RANK", "SLURM_LOCALID")
_PORTS = range(15000, 30000)  # Above the usual services, and below those that Linux hands out.


class Step(NamedTuple):
    """One of the `size` tasks of an srun, and where the first of them waits for the others."""

    rank: int
    size: int
    host: str
    port: int


def has_peers() -> bool:
    """Whether other processes may have been started on the same command."""
    return any(int(os.environ.get(name) or 1) > 1 for name in _SIZES)


def under_torchrun() -> bool:
    """Whether this is one of several processes that are to form a group."""
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE") or 1) > 1


def slurm_step() -> Step | None:
    """This process's task, if srun has started several.

    A batch script has a rank and a number of tasks too, and runs once. It has no step's nodes.
    """
    get = os.environ.get
    host = get("MASTER_ADDR") or _first_node(get("SLURM_STEP_NODELIST", ""))
    size = int(get("SLURM_STEP_NUM_TASKS") or (host and get("SLURM_NTASKS")) or 1)
    if size < 2 or "SLURM_PROCID" not in os.environ:
        return None
    # Jobs that share a node, and the steps of one job, each need a port of their own.
    own = _PORTS[
        (101 * int(get("SLURM_JOB_ID") or 0) + int(get("SLURM_STEP_ID") or 0)) % len(_PORTS)
    ]
    return Step(
        int(get("SLURM_PROCID") or 0), size, host or LOOPBACK, int(get("MASTER_PORT") or own)
    )


def _first_node(nodes: str) -> str:
    """Of a list such as ``gpu[07-09,12],big3``. A single node needs no network."""
    if nodes and not re.search(r"[\[,]", nodes):
        return LOOPBACK
    return re.sub(r"\[(\d+)[^]]*]", r"\1", nodes).partition(",")[0]


def local_rank() -> int:
    """This process's number among those on its node."""
    return int(next(filter(None, map(os.environ.get, _LOCAL_RANKS)), 0))
