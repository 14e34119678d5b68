"""``unfoldr serve``."""

import os
from contextlib import ExitStack, closing
from functools import partial
from io import FileIO

from unfoldr.arguments import checked
from unfoldr.core.devices import Device
from unfoldr.errors import UnfoldrError
from unfoldr.models.loading import ModelSource
from unfoldr.pipeline.catalogue import MethodSource
from unfoldr.server.connection import Connection
from unfoldr.server.engine import Engine
from unfoldr.server.limits import Limits
from unfoldr.server.listener import Server

_STDIN, _STDOUT = 0, 1


@checked
def serve(
    port: int = 9002,
    host: str = "127.0.0.1",
    *,
    method: MethodSource | None = None,
    model: ModelSource | None = None,
    device: Device | None = None,
    scanner: bool = False,
    connections: int = 8,
    memory: float = 16,
    idle: float = 600,
    stdio: bool = False,
    background: bool = False,
) -> Server | None:
    """Reconstruct the scans that clients send by the ISMRMRD streaming protocol.

    It runs until it is interrupted, and logs to the logger ``unfoldr.server``.

    Args:
        port: With 0, any free one.
        host: The address to listen on. The protocol has no login or encryption.
        method: For clients that name no method of ours. By default ``"auto"``. Or any callable
            from a `KSpace` to a `Reconstruction` or an image.
        model: In place of that method: a run folder, a model file, or what `load_model` gave.
        device: By default CUDA where present, or else the CPU.
        scanner: Send images as a scanner's console takes them: 16-bit integers on one scale, one
            for each partition, and the phase as a series of its own.
        connections: How many clients may be connected at once.
        memory: The GiB of readouts and series that are held for each.
        idle: The seconds that a client may leave between its messages.
        stdio: In place of listening, answer one scan from standard input on standard output.
        background: Return as soon as the server listens.

    Returns:
        With `background`, the running `Server`, which has an ``address`` and ``close()``.
    """
    limits = Limits(connections, memory, idle)
    if stdio and (background or os.isatty(_STDIN) or os.isatty(_STDOUT)):
        raise UnfoldrError(
            "--stdio needs a pipe or a file on both sides, and does not run in the background.",
            "Run it as in: unfoldr serve --stdio < readouts > images",
        )
    with ExitStack() as resources:
        engine = resources.enter_context(closing(Engine(method, model, device)))
        if stdio:
            _answer_pipes(engine, limits, scanner)
            return None
        server = resources.enter_context(Server(host, port, engine, limits, scanner))
        server.start()
        if background:
            resources.pop_all()
            return server
        server.wait()
    return None


def _answer_pipes(engine: Engine, limits: Limits, scanner: bool) -> None:
    """Unbuffered, since Python cannot exit while a thread waits in ``sys.stdin``."""
    source = FileIO(_STDIN, closefd=False)
    connection = Connection(
        "Standard input", source.readinto, partial(os.write, _STDOUT), engine, limits, scanner
    )
    connection.close(failure := connection.answer())
    if failure:
        raise failure
