"""``unfoldr serve``."""

import os
from contextlib import ExitStack, closing
from functools import partial
from io import FileIO

from unfoldr.options.record import takes
from unfoldr.options.scans import ServeOptions
from unfoldr.server.connection import Connection
from unfoldr.server.engine import Engine
from unfoldr.server.limits import Limits
from unfoldr.server.listener import Server

_STDIN, _STDOUT = 0, 1


@takes(ServeOptions)
def serve(options: ServeOptions) -> Server | None:
    """Gives, with `background`, the running `Server`, which has an ``address`` and ``close()``. It
    logs to the logger ``unfoldr.server``.
    """
    limits, scanner = Limits(options.connections, options.memory, options.idle), options.scanner
    with ExitStack() as resources:
        engine = resources.enter_context(
            closing(Engine(options.method, options.model, options.device))
        )
        if options.stdio:
            _answer_pipes(engine, limits, scanner)
            return None
        server = resources.enter_context(
            Server(options.host, options.port, engine, limits, scanner)
        )
        server.start()
        if options.background:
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
