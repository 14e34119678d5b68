"""``unfoldr serve``."""

import os
from contextlib import ExitStack
from functools import partial
from io import FileIO

from unfoldr.options.record import takes
from unfoldr.options.scans import ServeOptions
from unfoldr.server.connection import Connection
from unfoldr.server.engine import Engine
from unfoldr.server.listener import Server

_STDIN, _STDOUT = 0, 1


@takes(ServeOptions)
def serve(options: ServeOptions) -> Server | None:
    """Gives, with `background`, the running `Server`, which has an ``address`` and ``close()``. It
    logs to the logger ``unfoldr.server``.
    """
    with ExitStack() as resources:
        engine = Engine(options.method, options.model, options.device)
        resources.callback(engine.close)
        if options.stdio:
            _answer_pipes(engine, options)
            return None
        server = resources.enter_context(Server(engine, options))
        server.start()
        if options.background:
            resources.pop_all()
            return server
        server.wait()
    return None


def _answer_pipes(engine: Engine, options: ServeOptions) -> None:
    """Unbuffered, since Python cannot exit while a thread waits in ``sys.stdin``."""
    receive, send = FileIO(_STDIN, closefd=False).readinto, partial(os.write, _STDOUT)
    connection = Connection("Standard input", receive, send, engine, options)
    connection.close(failure := connection.answer())
    if failure:
        raise failure
