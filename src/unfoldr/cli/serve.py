"""``unfoldr serve``."""

import logging
from contextlib import ExitStack
from pathlib import Path

import unfoldr
from unfoldr.cli.options import DeviceName, Flag


def serve_command(
    *,
    port: int = 9002,
    host: str = "127.0.0.1",
    method: str | None = None,
    model: Path | None = None,
    scanner: Flag = False,
    stdio: Flag = False,
    connections: int = 8,
    memory: float = 16,
    idle: float = 600,
    device: DeviceName = None,
) -> None:
    """Reconstruct at the scanner, as an ISMRMRD streaming server.

    Args:
        port: With 0, any free one.
        host: The address to listen on. The protocol has no login or encryption.
        method: For clients that name no method of ours. Default: auto.
        model: A trained model's run folder or file, in place of that method.
        scanner: Send images as a scanner's console takes them: 16-bit integers on one scale, one
            for each partition, and the phase as a series of its own.
        stdio: In place of listening, answer one scan from standard input on standard output.
        connections: How many clients may be connected at once.
        memory: The GiB of readouts and series that are held for each.
        idle: The seconds that a client may leave between its messages.
    """
    log = logging.getLogger("unfoldr.server")
    # A pipe's one failure is the command's own, and is printed once.
    handler = logging.StreamHandler()
    handler.setLevel(logging.ERROR if stdio else logging.INFO)
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    with ExitStack() as undo:
        undo.callback(log.setLevel, log.level)
        undo.callback(log.removeHandler, handler)
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        unfoldr.serve(
            port,
            host,
            method=method,
            model=model,
            device=device,
            scanner=scanner,
            connections=connections,
            memory=memory,
            idle=idle,
            stdio=stdio,
        )
