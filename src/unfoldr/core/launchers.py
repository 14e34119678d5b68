"""What torchrun and Slurm tell a process about its place."""

import os

_SIZES = ("WORLD_SIZE", "SLURM_NTASKS", "SLURM_ARRAY_TASK_COUNT")
_LOCAL_RANKS = ("LOCAL_RANK", "SLURM_LOCALID")


def has_peers() -> bool:
    """Whether other processes may have been started on the same command."""
    return any(int(os.environ.get(name) or 1) > 1 for name in _SIZES)


def under_torchrun() -> bool:
    """Whether this is one of several processes that are to form a group."""
    return "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE") or 1) > 1


def local_rank() -> int:
    """This process's number among those on its node."""
    return int(next(filter(None, map(os.environ.get, _LOCAL_RANKS)), 0))
