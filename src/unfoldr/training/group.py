"""The processes that train one model together, whether torchrun, srun or `launch` started them."""

import logging
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import count
from multiprocessing.queues import SimpleQueue
from pathlib import Path

import torch
from torch import distributed, multiprocessing, nn
from torch.nn.parallel import DistributedDataParallel

from unfoldr.core.launchers import LOOPBACK, Step, local_rank
from unfoldr.errors import UnfoldrError

_SECONDS_TO_STOP = 30
_TIME_TO_MEET = timedelta(minutes=10)
_MEETINGS = count()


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

    def wrap(self, task: nn.Module, sparse: bool = False) -> nn.Module:
        """`task`, with its gradients averaged over the process group.

        It must be the whole task: a backbone that is wrapped alone has its batch norm's buffers
        overwritten between the calls that a scheme makes before one backward pass.
        """
        return (
            task if self.size == 1 else DistributedDataParallel(task, find_unused_parameters=sparse)
        )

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
    local_rank: int, store: distributed.Store | None = None, rank: int = -1, size: int = -1
) -> Iterator[None]:
    """Be part of a process group, by default torchrun's. GPUs talk over NCCL where there is one."""
    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(local_rank % gpus)  # Slurm may show each task only its own.
    backend = "nccl" if gpus and distributed.is_nccl_available() else "gloo"
    distributed.init_process_group(backend, store=store, rank=rank, world_size=size)
    yield
    # Not after a failure: that would wait for ranks which are waiting for this one.
    distributed.destroy_process_group()


def slurm_membership(step: Step, folder: Path) -> AbstractContextManager[None]:
    """Join the tasks that train into the same `folder`. Those of a sweep each have their own."""
    try:
        store = distributed.PrefixStore(str(next(_MEETINGS)), _meeting_place(step))
        store.set(str(step.rank), str(folder.resolve()))
        folders = [store.get(str(rank)) for rank in range(step.size)]
    except distributed.DistError as error:
        raise UnfoldrError(
            f"Slurm's {step.size} tasks did not all meet at {step.host}:{step.port}.",
            "Start them all with one srun, and see their messages; or set MASTER_ADDR and "
            "MASTER_PORT to a node and a free port that all can reach.",
        ) from error
    if step.host == LOOPBACK and os.environ.get("SLURM_STEP_NUM_NODES", "1") == "1":
        _keep_to_loopback()
    team = [rank for rank, each in enumerate(folders) if each == folders[step.rank]]
    own = distributed.PrefixStore(f"team {team[0]}", store) if team[1:] else distributed.HashStore()
    return membership(local_rank(), own, team.index(step.rank), len(team))


@cache
def _meeting_place(step: Step) -> distributed.Store:
    """It lasts as long as the process, since a script may train again before another has ended."""
    return distributed.TCPStore(step.host, step.port, step.size, step.rank == 0, _TIME_TO_MEET)


def _keep_to_loopback() -> None:
    """A process group on one machine has no reason to listen on the network."""
    if sys.platform != "win32":  # Windows has no such name for it.
        for library in ("GLOO", "NCCL"):
            name = "lo" if sys.platform == "linux" else "lo0"
            os.environ.setdefault(f"{library}_SOCKET_IFNAME", name)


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
    _keep_to_loopback()
    torch.set_num_threads(threads)
    tempfile.tempdir = folder  # The parent removes it, however this process ends.
    # Loader workers start as they would in any other process, not by importing everything again.
    multiprocessing.set_start_method(None, force=True)
    with membership(rank, distributed.FileStore(str(Path(folder, "store")), size), rank, size):
        try:
            work()
        except (UnfoldrError, OSError) as error:
            errors.put(error)
            sys.exit(1)
