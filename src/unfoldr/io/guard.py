"""Let another process be the first to read a file that could crash its library.

Damage can make HDF5 or SciPy's MATLAB reader crash, or loop for ever, where no exception can be
caught. Run as a script, this module is that other process: it takes a job on each line of its
input, and answers with a line of JSON. To start quickly, it imports nothing of unfoldr, and a
library only for the job that needs it.
"""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

_BLOCK = 128
_CPU_SECONDS_PER_READ = 2
_MEMORY = 2**31
_MATLAB_MEMORY = 2**35
_MATLAB_BYTES_PER_SECOND = 2**20
_BEST_COMPRESSION = 1000
_LIBRARIES = {".mat": "scipy.io", ".h5": "h5py", ".hdf5": "h5py", ".mrd": "h5py"}

_helpers: dict[int, subprocess.Popen[bytes]] = {}  # By our process ID: a fork starts its own.
_lock = threading.Lock()


def guarded(job: str, *paths: Path) -> Any:
    """What the job returns, or the text of its exception, or None if it crashed or hung.

    Jobs:
        ``hdf5``: Reads a file's structure, and returns True.
        ``matlab``: Saves the numeric arrays of a version 5 file into a folder, as ``0.npy`` and so
            on, and returns their names.
    """
    request = json.dumps([job, *(str(path.absolute()) for path in paths)])
    with _lock:
        helper, answer = _helpers.pop(os.getpid(), None) or _start(), b""
        try:
            assert helper.stdin and helper.stdout
            helper.stdin.write(f"{request}\n".encode())
            answer = helper.stdout.readline()
        finally:
            if answer:
                _helpers[os.getpid()] = helper
            else:
                _stop(helper)
        return json.loads(answer) if answer else None


def start_early(names: Iterable[str]) -> None:
    """If these files may need the other process, let it import its libraries while we do ours."""
    libraries = {_LIBRARIES.get(Path(name).suffix.lower(), "") for name in names} - {""}
    if libraries and os.getpid() not in _helpers:
        _helpers[os.getpid()] = _start(*libraries)


def _start(*libraries: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        [sys.executable, "-P", __file__, *libraries],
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


def _allow(seconds: float = _CPU_SECONDS_PER_READ) -> None:
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)


def _limit_memory(size: int) -> None:
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        with suppress(ValueError):  # The limit is lower already.
            resource.setrlimit(resource.RLIMIT_DATA, (size, hard))


def _rehearse(name: str, item: object) -> None:
    """Read the strings and tables, whose parts lie in the heap."""
    import h5py

    _allow()
    if not isinstance(item, h5py.Dataset):
        return
    _check_fields(item.dtype)
    if item.dtype.hasobject and item.ndim == 1:
        for start in range(0, min(len(item), item.id.get_storage_size()), _BLOCK):
            _allow()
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


def _hdf5(path: str) -> bool:
    import h5py

    _limit_memory(_MEMORY)
    try:
        file = h5py.File(path, "r")
    except OSError:
        return True  # The reader will meet the same error, and can tell its cause.
    with file:
        dict(file.attrs)
        file.visititems(_rehearse)
    return True


def _matlab(path: str, folder: str) -> list[str] | dict[str, int | None]:
    """If the folder cannot take the arrays, the answer is the number of the error."""
    size = Path(path).stat().st_size
    _limit_memory(min(_MEMORY + _BEST_COMPRESSION * size, _MATLAB_MEMORY))
    _allow(5 * _CPU_SECONDS_PER_READ + size / _MATLAB_BYTES_PER_SECOND)
    from scipy.io import loadmat

    variables = loadmat(path, appendmat=False)
    arrays = dict(pair for name, value in variables.items() for pair in _numeric(name, value))
    try:
        for number, array in enumerate(arrays.values()):
            np.save(Path(folder, f"{number}.npy"), array)
    except OSError as error:
        return {"errno": error.errno}
    return list(arrays)


def _numeric(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The numeric arrays in a variable, with a struct's fields named as ``struct.field``."""
    if isinstance(value, np.ndarray) and not name.startswith("__"):
        if value.dtype.kind in "buifc":
            yield name, value
        elif value.size == 1:
            for field in value.dtype.names or ():
                yield from _numeric(f"{name}.{field}", value.flat[0][field])


def _serve() -> None:
    for library in sys.argv[1:]:
        import_module(library)
    for line in sys.stdin:
        job, *paths = json.loads(line)
        _allow()
        try:
            answer: object = _hdf5(*paths) if job == "hdf5" else _matlab(*paths)
        except Exception as error:
            answer = f"{type(error).__name__}: {error}"
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
