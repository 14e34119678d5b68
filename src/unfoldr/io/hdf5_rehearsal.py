"""Read an HDF5 file's structure in another process first.

Damage to a type or to the heap of variable-length data can make the HDF5 library crash, or loop
for ever, where no exception can be caught. Run as a script, this module is that other process:
it takes a path on each line of its input, and answers whether the file read well.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

_BLOCK = 128
_CPU_SECONDS_PER_READ = 2
_MEMORY = 2**31

_helpers: dict[int, subprocess.Popen[bytes]] = {}  # By our process ID: a fork starts its own.
_lock = threading.Lock()


def readable(path: Path) -> bool:
    """Whether the library got through the file without an error, a crash or an endless loop."""
    with _lock:
        helper, answer = _helpers.pop(os.getpid(), None) or _start(), b""
        try:
            assert helper.stdin and helper.stdout
            helper.stdin.write(f"{json.dumps(str(path.absolute()))}\n".encode())
            answer = helper.stdout.readline()
        finally:
            if answer:
                _helpers[os.getpid()] = helper
            else:
                _stop(helper)
        return answer.strip() == b"True"


def _start() -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", __file__],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is not for it. It ends when its input does.
    )


@atexit.register
def _stop(helper: subprocess.Popen[bytes] | None = None) -> None:
    if helper := helper or _helpers.pop(os.getpid(), None):
        with helper:
            helper.kill()


def _allow_one_read() -> None:
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS_PER_READ)


def _rehearse(name: str, item: object) -> None:
    """Read the strings and tables, whose parts lie in the heap."""
    _allow_one_read()
    if not isinstance(item, h5py.Dataset):
        return
    _check_fields(item.dtype)
    if item.dtype.hasobject and item.ndim == 1:
        for start in range(0, min(len(item), item.id.get_storage_size()), _BLOCK):
            _allow_one_read()
            item[start : start + _BLOCK]
    elif item.dtype.hasobject and item.size:
        item[(0,) * item.ndim]


def _check_fields(dtype: np.dtype[Any]) -> None:
    """h5py widens a float whose layout is damaged, and then writes past the end of its field."""
    end = dtype.itemsize
    for field, offset, *_ in sorted((dtype.fields or {}).values(), key=lambda each: -each[1]):
        if offset + field.itemsize > end:
            raise ValueError("fields overlap")
        _check_fields(field.base)
        end = offset


def _reads_well(path: str) -> bool:
    _allow_one_read()
    try:
        file = h5py.File(path, "r")
    except OSError:
        return True  # The reader will meet the same error, and can tell its cause.
    with suppress(Exception), file:
        dict(file.attrs)
        file.visititems(_rehearse)
        return True
    return False


def _serve() -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError):  # The limit is lower already.
            resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    for line in sys.stdin:
        print(_reads_well(json.loads(line)), flush=True)


if __name__ == "__main__":
    _serve()
