"""Spare loops over large tensors the cost of asking the system for memory again and again."""

import torch


def keep_freed_memory() -> None:
    """Have glibc reuse the memory of one step for the next, which saves up to a third of the time.

    It returns memory to the system above a threshold, which rises to the largest block freed so
    far, up to 32 MiB (see mallopt(3)). This block is never touched, so elsewhere it costs nothing.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8)
