"""Runs Python's signal handlers while the main thread waits inside the library."""

import ctypes
import threading
from collections.abc import Generator

from tutti._library import Interrupted

# What a handler has raised, until the call that it interrupted raises it.
pending: list[BaseException] = []


def _poll() -> Generator[bool, None, None]:
    # A function would run the handlers as it is entered, before any `try`, and ctypes drops what a callback raises.
    # A generator resumes inside its `try`.
    while True:
        try:
            while True:
                yield bool(pending)
                ctypes.pythonapi.PyErr_CheckSignals()
        except GeneratorExit:
            return
        except BaseException as error:
            pending.append(error)


_polls = _poll()
next(_polls)
callback = Interrupted(_polls.send)


def raise_pending() -> None:
    if pending and threading.current_thread() is threading.main_thread():
        error = pending[0]
        pending.clear()
        raise error
