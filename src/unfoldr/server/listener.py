"""The TCP side of the server: a thread for each client, and no more clients than the limit."""

import ipaddress
import itertools
import logging
import socket
import threading
import time
from contextlib import suppress
from typing import Self

from unfoldr.errors import UnfoldrError
from unfoldr.options.scans import ServeOptions
from unfoldr.server.connection import Connection
from unfoldr.server.engine import Engine

_TICK_SECONDS = 0.25  # How often a thread that waits looks at the clock.
_LINGER_SECONDS = 10.0
_MOST_LEAVING = 64  # Clients that are being told why they were refused, or that their scan failed.
_log = logging.getLogger("unfoldr.server")


class Server:
    """A running server, as `serve` gives it. As a context manager, it closes when it is left.

    Attributes:
        address: The host and port that it listens on.
    """

    def __init__(self, engine: Engine, options: ServeOptions) -> None:
        self._engine, self._options = engine, options
        self._socket = _listening(options.host, options.port)
        self.address: tuple[str, int] = self._socket.getsockname()[:2]
        self._slots = threading.Semaphore(options.connections)
        self._clients: dict[Connection, threading.Thread] = {}
        self._closing = threading.Event()
        self._acceptor = threading.Thread(target=self._accept, name="unfoldr-server", daemon=True)

    def start(self) -> None:
        """Warm the models, and then take clients. Those that come meanwhile wait."""
        self._engine.warm_up()
        self._acceptor.start()
        _log.info("Listening on %s:%d.", *self.address)
        if not ipaddress.ip_address(self.address[0]).is_loopback:
            _log.warning("The protocol has no login or encryption. Keep this network private.")

    def wait(self) -> None:
        """Return when another thread has closed the server."""
        while not self._closing.wait(_TICK_SECONDS):
            pass

    def close(self) -> None:
        """Stop listening, tell the clients, and wait for the plane that is being reconstructed."""
        self._closing.set()
        if self._acceptor.is_alive():
            self._acceptor.join()
        self._socket.close()
        clients = dict(self._clients)
        for connection in clients:
            connection.stop()
        for thread in clients.values():
            thread.join()
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _accept(self) -> None:
        numbers = itertools.count(1)
        while not self._closing.is_set():
            try:
                client, (peer, *_) = self._socket.accept()
            except TimeoutError:
                continue
            except OSError as error:  # Such as too many open files, which passes.
                _log.warning("A client could not be accepted: %s.", error.strerror)
                self._closing.wait(_TICK_SECONDS)
                continue
            if len(self._clients) >= self._options.connections + _MOST_LEAVING:
                client.close()
                continue
            name = f"Client {next(numbers)} at {peer}"
            connection = Connection(
                name, client.recv_into, client.send, self._engine, self._options
            )
            arguments = client, connection, name, self._slots.acquire(blocking=False)
            thread = threading.Thread(target=self._attend, args=arguments, daemon=True)
            self._clients[connection] = thread
            thread.start()

    def _attend(
        self, client: socket.socket, connection: Connection, name: str, admitted: bool
    ) -> None:
        try:
            with client, suppress(OSError):
                client.settimeout(_TICK_SECONDS)
                connection.close(self._answer(client, connection) if admitted else self._full(name))
                self._linger(client)
        finally:
            del self._clients[connection]

    def _answer(self, client: socket.socket, connection: Connection) -> UnfoldrError | None:
        """The slot is free before the client hears of the end, so it may come again at once."""
        try:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            return connection.answer()
        finally:
            self._slots.release()

    def _full(self, name: str) -> UnfoldrError:
        cause = f"The server is at its limit of {self._options.connections} connections."
        _log.warning("%s: %s", name, cause)
        return UnfoldrError(cause, "Try again later, or start it with more --connections.")

    def _linger(self, client: socket.socket) -> None:
        """Closing with unread input would reset the connection, and lose the last messages."""
        client.shutdown(socket.SHUT_WR)
        deadline = time.monotonic() + _LINGER_SECONDS
        while time.monotonic() < deadline and not self._closing.is_set():
            with suppress(TimeoutError):
                if not client.recv(2**16):
                    return


def _listening(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise UnfoldrError(
            f"Cannot listen on {host}:{port}: {error.strerror}.",
            "Give a free --port, and a --host that is an address of this machine.",
        ) from error
    listener.settimeout(_TICK_SECONDS)
    return listener
