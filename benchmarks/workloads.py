"""Every kind of job through the command, Python and the server, beside the fastest peer.

python -m benchmarks.workloads [WORDS...] [--scale 10] [--peers FILE] [--command-only]

WORDS pick the jobs whose names hold them. The command and the peers are whole processes. Python is
a call in a running process. The server is sent the whole scan at once, on loopback. No peer is
tuned, and each gets the gain that suits it best. BART runs ``ecalib -m1`` once for all that share
their coils, and ``pics`` with 100 steps.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import unfoldr
from benchmarks.common import UNFOLDR, Cost, measured
from benchmarks.record import Record, Result, results_table
from benchmarks.server import Client, messages_of, running_server
from benchmarks.workload_cases import JOBS, Job
from unfoldr.core.metrics import psnr

_LONG = 3.0
_FILES = ("uncertainty", "noise_map")
_COLUMNS = {
    "command": ("Command, s", ".1f"),
    "megabytes": ("MB", ".0f"),
    "python": ("Python, s", ".2f"),
    "server": ("Server, s", ".1f"),
    "peer": ("Peer", ""),
    "seconds": ("Peer, s", ".1f"),
    "ratio": ("Ratio", ".1f"),
    "psnr": ("PSNR", ".1f"),
    "theirs": ("Peer's PSNR", ".1f"),
}


def by_command(job: Job, folder: Path) -> Cost:
    words = ["fit", job.model] if job.model else ["recon"]
    words += [job.source, "-o", folder / ("maps" if job.model else "image.npy"), "--overwrite"]
    for name, value in job.options.items():
        value = ",".join(map(str, value)) if isinstance(value, list) else value
        value = folder / f"{name}.npy" if name in _FILES else value
        words += [f"--{name.replace('_', '-')}", *[value] * (value is not True)]
    return measured([*UNFOLDR, *words])


def in_python(job: Job) -> float:
    start = time.perf_counter()
    if job.model:
        unfoldr.fit(job.model, job.source, **job.options)
    else:
        unfoldr.reconstruct(job.source, **job.options)
    return time.perf_counter() - start


def by_server(path: Path, address: tuple[str, int]) -> float:
    messages = messages_of(path)
    with Client(address) as client, ThreadPoolExecutor(1) as reader:
        start, replies = time.perf_counter(), reader.submit(list, client.replies)
        client.send(*messages)
        client.close()
        if errors := [each for each in replies.result() if isinstance(each, str)]:
            raise SystemExit(errors[0])
        return time.perf_counter() - start


def _score(truth: Any, image: Any) -> float:
    truth = np.asarray(truth)
    image = np.asarray(image).reshape(truth.shape)
    return float(psnr(truth, image * (truth * image).sum() / (image**2).sum()))


def _command(job: Job, folder: Path) -> Result:
    cost = by_command(job, folder)
    return {"command": cost.seconds, "megabytes": cost.megabytes} | (
        {} if job.truth is None else {"psnr": _score(job.truth, np.load(folder / "image.npy"))}
    )


def _others(job: Job, address: tuple[str, int]) -> Result:
    if (seconds := in_python(job)) < _LONG:  # The first call may have had modules to import.
        seconds = in_python(job)
    return {"python": seconds} | ({"server": by_server(job.stream, address)} if job.stream else {})


def _theirs(job: Job) -> Result:
    assert job.peer
    image, seconds = job.peer[1]()
    scored = image is not None and job.truth is not None
    return {"peer": job.peer[0], "seconds": seconds} | (
        {"theirs": _score(job.truth, image)} if scored else {}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--scale", type=int, default=1, help="A factor on each job's size.")
    parser.add_argument("--peers", type=Path, help="Keeps their figures, for this machine.")
    parser.add_argument("--command-only", action="store_true")
    options, rows = parser.parse_args(), []
    names = [name for name in JOBS if any(word in name for word in options.words or [""])]
    with running_server() as (address, _):
        for name in names:
            with tempfile.TemporaryDirectory() as path:
                job = JOBS[name](folder := Path(path), options.scale)
                made = _command(job, folder)
                made |= {} if options.command_only else _others(job, address)
                if job.peer and not options.command_only:
                    kept = Record(options.peers or folder / "peers.jsonl", folder)
                    key = {"job": name, "scale": options.scale}
                    made |= kept.result(key, lambda _, job=job: _theirs(job))
                    made["ratio"] = made["seconds"] / made["command"]
            rows.append((name, made))
            print(name, made, file=sys.stderr)
    print(results_table("Job", rows, _COLUMNS))


if __name__ == "__main__":
    main()
