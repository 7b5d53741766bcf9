"""The life of a tutti_comm: its statuses, and its end by close, garbage collection, exit or fork."""

import _thread
import atexit
import contextlib
import os
import sys
import warnings

from tutti import _interrupt, _log
from tutti._library import REFUSED, Error, Refused, load, text

# In the order they were made.
_open: dict["Handle", None] = {}


def error_of(status: int) -> Exception:
    """What this thread's last call has to raise, unless a signal's handler has raised something first."""
    cause = text(load().tutti_last_error())
    _log.flush()
    _interrupt.raise_pending()
    return Refused(cause) if status == REFUSED else Error(cause)


class Handle:
    def __init__(self, pointer: int) -> None:
        self.library = load()
        self.pointer = pointer  # 0 in a forked child
        self.closed = False
        self._has_told_failure = False
        self.rank: int = self.library.tutti_rank(pointer)
        self.size: int = self.library.tutti_size(pointer)
        self.device = text(self.library.tutti_device(pointer))
        _open[self] = None

    def __del__(self) -> None:
        if self.closed:  # so this does not block
            self.library.tutti_comm_destroy(self.pointer)

    def require(self, status: int) -> None:
        if not status:
            return _interrupt.raise_pending()
        if not self.pointer:
            raise Error("this communicator belongs to the process that this one was forked from")
        self._has_told_failure |= status != REFUSED
        raise error_of(status)

    def abort(self) -> None:
        self._has_told_failure = True
        self.library.tutti_abort(self.pointer)

    def close(self) -> None:
        """Raises a failure only if the program has not heard of it."""
        if self.closed:
            return
        status = self.library.tutti_comm_close(self.pointer)
        self.closed = True
        _open.pop(self, None)
        self.require(0 if self._has_told_failure else status)
        _log.flush()

    def close_quietly(self) -> None:
        with contextlib.suppress(Error):  # the log has it
            self.close()

    def abandon(self) -> None:
        """For the garbage collector, which must not wait."""
        if self.closed:
            return
        # One on a GPU stays open until exit: graphs may hold its calls, and freeing its memory would spoil a capture.
        if self.device == "host":
            with contextlib.suppress(RuntimeError):  # the interpreter is exiting
                _thread.start_new_thread(self.close_quietly, ())  # `threading` takes locks that this thread may hold
        warnings.warn(f"unclosed tutti.Communicator on {self.device}", ResourceWarning, stacklevel=1)


@atexit.register
def _close_all() -> None:
    """Delivers what peers are owed, and leaves no thread of the library's running into the exit."""
    gives_up = hasattr(sys, "last_value")  # an exception has ended the program
    for handle in reversed(list(_open)):  # splits before the communicators that relay for them
        if gives_up:
            handle.abort()
        try:
            handle.close_quietly()
        except KeyboardInterrupt:
            gives_up = True
    _log.flush()


def _leave_to_parent() -> None:
    for handle in _open:
        handle.pointer, handle.closed = 0, True
    _open.clear()


os.register_at_fork(after_in_child=_leave_to_parent)
