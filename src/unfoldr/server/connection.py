"""One client's scan, from its first message to the server's last."""

import io
import logging
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any

from unfoldr.errors import UnfoldrError
from unfoldr.io.raw.stream import Part, ReadoutStream
from unfoldr.options.recon import Finishing
from unfoldr.options.scans import ServeOptions
from unfoldr.pipeline.stages.finish import Finish
from unfoldr.server.configuration import Configuration
from unfoldr.server.engine import Engine
from unfoldr.server.imager import Finished, Imager, Step
from unfoldr.server.messages import (
    CLOSE_MESSAGE,
    MessageId,
    ReadoutMessage,
    TextMessage,
    error_message,
    image_message,
    read_messages,
)
from unfoldr.server.replies import Replies

_BUFFER_BYTES = 2**20
_log = logging.getLogger("unfoldr.server")


class Connection:
    """Receives in a thread of its own, so that a slow reconstruction does not stall the sender.

    Args:
        name: Starts its lines in the log.
        receive: Fills a buffer with what has come, and gives its size, which is 0 at the end.
        send: Sends some of its bytes, and gives their number. Like `receive`, it raises
            `TimeoutError` now and then while it waits, if the limit on idle time is to hold.
    """

    def __init__(
        self,
        name: str,
        receive: Callable[[Any], int],
        send: Callable[[memoryview], int],
        engine: Engine,
        options: ServeOptions,
    ) -> None:
        self._name, self._receive, self._send = name, receive, send
        self._engine, self._idle = engine, options.idle
        self._room = int(options.memory * 2**29)  # For incomplete parts, and again for whole ones.
        self._configuration = Configuration(scanner=options.scanner)
        self._changed = threading.Condition()  # Of the next four.
        self._backlog: deque[Part] = deque()  # A part stays until its images have been sent.
        self._backlog_bytes = self._kept_bytes = 0
        self._ended = False
        self._failure: UnfoldrError | None = None  # Why the input ended early.
        self._stopped = threading.Event()  # No more is received or reconstructed.
        self._hurried = False  # Nor is the client waited for.
        self._active = time.monotonic()  # When a whole message last came or went.
        self._sent = self._failed = 0  # Images, and slices or series that gave none.
        self._told: UnfoldrError | None = None  # The first of those failures.
        self._intact = True  # No message has been sent by half.

    def answer(self) -> UnfoldrError | None:
        """Send each image when it is ready, until the scan ends. Gives the cause if it failed."""
        threading.Thread(target=self._listen, name="unfoldr-receiver", daemon=True).start()
        try:
            self._reconstruct()
        except Exception as error:
            self._failure = _explained(error)
        finally:
            self._halt()
        failure = self._failure or self._told
        outcome = f"{failure.cause} {failure.remedy}" if failure else "Done."
        others = f" Failures: {self._failed}." * (self._failed > 1)
        self._note(f"{outcome} Images sent: {self._sent}.{others}", failed=bool(failure))
        return failure

    def close(self, failure: UnfoldrError | None) -> None:
        """Send the last messages, if the client can still take them."""
        if self._intact:
            with suppress(UnfoldrError):
                untold = failure and failure is not self._told
                self._write((error_message(failure) if failure and untold else b"") + CLOSE_MESSAGE)

    def stop(self) -> None:
        """Give up the work that is left. Any thread may call this."""
        self._hurried = True
        self._halt()

    def _halt(self) -> None:
        self._stopped.set()
        with self._changed:
            self._changed.notify_all()

    def _listen(self) -> None:
        try:
            self._gather()
        except Exception as error:
            if not self._stopped.is_set():
                self._failure = _explained(error)
        finally:
            with self._changed:
                self._ended = True
                self._changed.notify_all()

    def _gather(self) -> None:
        stream, started = None, False
        for message in read_messages(io.BufferedReader(_Input(self._fill), _BUFFER_BYTES).read):
            match message:
                case TextMessage(MessageId.HEADER, xml):
                    if stream:
                        raise UnfoldrError("A second header came.", "Connect anew for each scan.")
                    if b"<!ENTITY" in xml:  # They can swell it a hundredfold.
                        raise UnfoldrError("The header defines XML entities.", "Leave them out.")
                    stream = ReadoutStream(xml, self._room)
                case TextMessage() if not started:
                    self._configuration = self._configuration.after(message)
                case ReadoutMessage():
                    if not stream:
                        raise UnfoldrError(
                            "A readout came before the header.", "Send the XML header first."
                        )
                    started = True
                    self._queue(stream.push(message.head, message.samples, message.trajectory))
            self._active = time.monotonic()
        self._queue(stream.close() if stream else [])

    def _fill(self, buffer: Any) -> int:
        """Receive. A client that waits for its images is not idle, and one that trickles is."""
        while True:
            self._check()
            if not self._backlog and time.monotonic() > self._active + self._idle:
                raise UnfoldrError(
                    f"No whole message came for {self._idle:g} s.",
                    "Send the scan again, or start the server with a longer --idle.",
                )
            with suppress(TimeoutError):
                return self._receive(buffer)

    def _queue(self, parts: list[Part]) -> None:
        """Only when the memory is full does the sender have to wait."""
        for part in parts:
            with self._changed:
                room = self._room - part.size
                while self._backlog and self._backlog_bytes + self._kept_bytes > room:
                    self._check()
                    self._changed.wait()
                self._backlog.append(part)
                self._backlog_bytes += part.size
                self._changed.notify_all()

    def _next(self) -> Part | None:
        with self._changed:
            self._changed.wait_for(lambda: self._backlog or self._ended or self._stopped.is_set())
            self._check()
            return self._backlog[0] if self._backlog else None

    def _reconstruct(self) -> None:
        if not self._next():
            return
        imager, replies = self._engine.compute(self._imager), Replies(self._configuration.scanner)
        while part := self._next():
            self._deliver(imager.take(part), replies)
            with self._changed:
                self._active, self._kept_bytes = time.monotonic(), imager.size
                self._backlog_bytes -= self._backlog.popleft().size
                self._changed.notify_all()
            if self._kept_bytes > self._room:
                raise UnfoldrError(
                    f"The series take more than the limit of {self._room:,} bytes.",
                    "Start the server with more --memory, or reconstruct the scan from a file.",
                )
        if not self._failure:
            self._deliver(imager.close(), replies)

    def _imager(self) -> Imager:
        asked = self._configuration
        method = self._engine.served(asked.method, asked.uncertainty)
        unknown = f" There is no method {asked.unknown!r}." * bool(asked.unknown)
        self._note(f"Reconstructing with {method.name}.{unknown}")
        finish = Finish(Finishing(denoise=asked.denoise, sharpen=asked.sharpen))
        return Imager(method, finish, asked.complex, self._room, self._check)

    def _deliver(self, steps: Iterable[Step], replies: Replies) -> None:
        """A step that fails is answered with its cause, and the others go on."""
        for step in steps:
            made = self._engine.compute(partial(_attempt, step))
            self._check()
            if isinstance(made, UnfoldrError):
                self._told, self._failed = self._told or made, self._failed + 1
                self._write(error_message(made))
                continue
            for reply in chain.from_iterable(map(replies, made)):
                self._write(image_message(reply))
                self._sent += 1

    def _write(self, message: bytes) -> None:
        """A client may send its whole scan before it reads, so it is not idle while it sends."""
        rest, start, self._intact = memoryview(message), time.monotonic(), False
        while rest:
            try:
                rest = rest[self._send(rest) :]
            except TimeoutError:
                if self._hurried:
                    self._check()
            except OSError as error:
                raise _explained(error) from None
            if rest and time.monotonic() > max(start, self._active) + self._idle:
                raise UnfoldrError(
                    f"The client took no image for {self._idle:g} s.",
                    "Have it read while it sends.",
                )
        self._intact = True

    def _check(self) -> None:
        if self._stopped.is_set():
            raise UnfoldrError("The server is stopping.", "Send the scan again when it is back.")

    def _note(self, text: str, failed: bool = False) -> None:
        """A client's text can neither start a line of the log nor steer a terminal."""
        plain = "".join(char if char.isprintable() else " " for char in text)
        _log.log(logging.WARNING if failed else logging.INFO, "%s: %s", self._name, plain)


class _Input(io.RawIOBase):
    def __init__(self, fill: Callable[[Any], int]) -> None:
        self._fill = fill

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._fill(buffer)


def _attempt(step: Step) -> list[Finished] | UnfoldrError:
    """Raised through a future, a failure would hold its frames in a reference cycle."""
    try:
        return step()
    except Exception as error:
        return _explained(error)


def _explained(error: Exception) -> UnfoldrError:
    """Without its traceback, whose frames would keep the scan in memory."""
    if isinstance(error, UnfoldrError):
        return UnfoldrError(error.cause, error.remedy)
    if isinstance(error, ConnectionError):
        return UnfoldrError("The client broke off the connection.", "Send the whole scan again.")
    # The text of an unforeseen error might quote the header, so only its place is told.
    _log.error("%s at\n%s", type(error).__name__, "".join(traceback.format_tb(error.__traceback__)))
    return UnfoldrError(f"The server failed with a {type(error).__name__}.", "Its log says where.")
