"""Passes the library's log on to `logging`.

The lines come through a socket, because the proxy's thread writes some of them and must never wait for the GIL.
"""

import contextlib
import fcntl
import logging
import os
import select
import socket
import threading

from tutti._library import text

logger = logging.getLogger("tutti")

_LEVELS = {1: logging.ERROR, 2: logging.WARNING, 3: logging.INFO}
_LONGEST_LINE = 1 << 16

_lock = threading.RLock()
_ends: list[int] = []  # the socket's, to read and to write


def descriptor() -> int:
    """Where the library writes. It stays open for the life of the process."""
    with _lock:
        if not _ends:
            for end in socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK):
                with end:  # it may have taken the number of a standard stream that is closed
                    _ends.append(fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 3))
            threading.Thread(target=_follow, name="tutti-log", daemon=True).start()
        return _ends[1]


def flush() -> None:
    """Logs the lines that have come so far."""
    with _lock, contextlib.suppress(BlockingIOError):
        while _ends and (message := os.read(_ends[0], _LONGEST_LINE)):
            _emit(_LEVELS.get(message[0], logging.INFO), text(message[1:]))


def _emit(level: int, line: str) -> None:
    # The library writes an info line only if somebody has asked for it, perhaps by TUTTI_LOG.
    if level == logging.INFO or logger.isEnabledFor(level):
        record = logger.makeRecord(logger.name, level, "libtutti", 0, line, (), None)
        if logger.hasHandlers():
            logger.handle(record)
        elif logging.lastResort:
            logging.lastResort.handle(record)


def _follow() -> None:
    poller = select.poll()
    poller.register(_ends[0], select.POLLIN)
    while poller.poll()[0][1] == select.POLLIN:
        flush()


def _leave_to_parent() -> None:
    global _lock
    _lock = threading.RLock()
    while _ends:
        os.close(_ends.pop())


os.register_at_fork(after_in_child=_leave_to_parent)
