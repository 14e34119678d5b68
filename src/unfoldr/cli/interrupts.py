"""Ctrl-C, SIGTERM and a closed terminal all end a command as an exception, which tidies up."""

import _thread
import signal
import threading
import time
import traceback
from types import FrameType

_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP")
_SECONDS_TO_TIDY_UP = 2.0
_SECONDS_BETWEEN_TRIES = 0.02


class Stopped(KeyboardInterrupt):
    """A signal has asked the command to stop."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


def stop_on_signals() -> None:
    """From now on, raise `Stopped`. A signal that is ignored, as under nohup, stays so."""
    last = -_SECONDS_TO_TIDY_UP

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal last
        if _importing(frame):
            # Compiled libraries turn an exception in their start-up into another, or abort.
            again = threading.Timer(_SECONDS_BETWEEN_TRIES, _thread.interrupt_main, [number])
            again.daemon = True
            again.start()
        elif time.monotonic() > last + _SECONDS_TO_TIDY_UP:  # `timeout` sends its signal twice.
            last = time.monotonic()
            raise Stopped(number)

    _handle(stop)


def ignore_signals() -> None:
    """The work is over, and there is nothing left to stop."""
    _handle(lambda *_: None)


def _handle(handler: "signal._HANDLER") -> None:
    for number in (getattr(signal, name) for name in _SIGNALS if hasattr(signal, name)):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)


def _importing(frame: FrameType | None) -> bool:
    files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
    return "<frozen importlib._bootstrap>" in files
