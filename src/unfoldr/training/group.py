"""The processes that train one model together, whether torchrun or `launch` started them."""

import logging
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.queues import SimpleQueue
from pathlib import Path

import torch
from torch import distributed, multiprocessing, nn
from torch.nn.parallel import DistributedDataParallel

from unfoldr.errors import UnfoldrError

_SECONDS_TO_STOP = 30


@dataclass(frozen=True)
class ProcessGroup:
    """This process's place among `size`. Only rank 0 writes and reports."""

    rank: int
    size: int
    device: torch.device

    @classmethod
    def current(cls) -> "ProcessGroup":
        cuda = torch.cuda.is_available()
        device = torch.device("cuda", torch.cuda.current_device()) if cuda else torch.device("cpu")
        if not distributed.is_initialized():
            return cls(0, 1, device)
        return cls(distributed.get_rank(), distributed.get_world_size(), device)

    def wrap(self, task: nn.Module) -> nn.Module:
        """`task`, with its gradients averaged over the process group.

        It must be the whole task: a backbone that is wrapped alone has its batch norm's buffers
        overwritten between the calls that a scheme makes before one backward pass.
        """
        return task if self.size == 1 else DistributedDataParallel(task)

    def total(self, value: float) -> float:
        """The sum of every rank's `value`."""
        if self.size == 1:
            return value
        summed = torch.tensor(value, dtype=torch.float64, device=self.device)
        distributed.all_reduce(summed)
        return summed.item()

    def share_buffers(self, task: nn.Module) -> None:
        """Give every rank the running statistics of rank 0, which are the ones stored."""
        if self.size > 1:
            for buffer in task.buffers():
                distributed.broadcast(buffer, 0)


@contextmanager
def membership(
    local_rank: int, address: str = "env://", rank: int = -1, size: int = -1
) -> Iterator[None]:
    """Be part of a process group: over NCCL with a GPU each, or else over gloo."""
    cuda = torch.cuda.is_available()
    if cuda:
        torch.cuda.set_device(local_rank)
    distributed.init_process_group("nccl" if cuda else "gloo", address, rank=rank, world_size=size)
    yield
    # Not after a failure: that would wait for ranks which are waiting for this one.
    distributed.destroy_process_group()


def launch(work: Callable[[], object], devices: int) -> None:
    """Run the picklable `work` in a process group on this machine. One death ends them all."""
    most = torch.cuda.device_count() or max(8, os.cpu_count() or 1)
    if not 1 <= devices <= most:
        raise UnfoldrError(
            f"This machine cannot train on {devices} devices.", f"Give --devices 1 to {most}."
        )
    errors = multiprocessing.get_context("spawn").SimpleQueue()
    threads = max(1, torch.get_num_threads() // devices)
    logging.getLogger("torch.multiprocessing.spawn").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        arguments = (work, devices, threads, folder, errors)
        ranks = multiprocessing.spawn(_member, arguments, devices, join=False)
        try:
            while not ranks.join():
                pass
        except multiprocessing.ProcessRaisedException:
            if errors.empty():
                raise
            raise errors.get() from None
        except multiprocessing.ProcessExitedException as death:
            if not errors.empty():
                raise errors.get() from None
            raise UnfoldrError(
                f"Training process {death.error_index} was ended by "
                f"{death.signal_name or 'an error'}, so the run has stopped.",
                "Add --resume to go on from the last checkpoint.",
            ) from None
        finally:
            for process in ranks.processes:
                process.terminate()  # One that is writing a checkpoint finishes it first.
            for process in ranks.processes:
                process.join(_SECONDS_TO_STOP)
                process.kill()
                process.join()


def _member(
    rank: int,
    work: Callable[[], object],
    size: int,
    threads: int,
    folder: str,
    errors: "SimpleQueue[Exception]",
) -> None:
    # torch sends SIGINT when the parent dies, and a shell's background jobs ignore that.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # A process group on one machine has no reason to listen on the network.
    for library in ("GLOO", "NCCL"):
        os.environ.setdefault(
            f"{library}_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0"
        )
    torch.set_num_threads(threads)
    tempfile.tempdir = folder  # The parent removes it, however this process ends.
    # Loader workers start as they would in any other process, not by importing everything again.
    multiprocessing.set_start_method(None, force=True)
    with membership(rank, Path(folder, "store").as_uri(), rank, size):
        try:
            work()
        except (UnfoldrError, OSError) as error:
            errors.put(error)
            sys.exit(1)
