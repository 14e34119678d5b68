"""Independent jobs side by side. That keeps cores busier than sharing out each small operation."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")


def side_by_side(work: Callable[[T], R], jobs: Iterable[T], most: int) -> Generator[R, None, None]:
    """``map(work, jobs)``, with torch's threads divided among at `most` workers.

    The calling thread draws the jobs, and stays just ahead of the workers.
    """
    threads = torch.get_num_threads()
    workers = min(most, threads)
    if workers < 2:
        yield from map(work, jobs)
        return
    torch.set_num_threads(threads // workers)  # Each new thread takes this for its own count.
    pool = ThreadPoolExecutor(workers)
    pending: deque[Future[R]] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(work, job))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
