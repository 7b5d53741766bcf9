"""The handles that calls return."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

import tutti

from ._worker import Worker


class Failure(tutti.Error, dist.DistBackendError):
    """A failed communicator, as the exception that callers of NCCL catch."""


def for_caller(error: BaseException) -> BaseException:
    return Failure(*error.args) if isinstance(error, tutti.Error) else error


def _timed_out(timeout: timedelta) -> Failure:
    return Failure(f"a call had not ended after the {timeout.total_seconds():g} s given to wait(); it is still running")


class Work(dist.Work):
    _probe = threading.local()

    def __init__(self, outputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._outputs = outputs

    def result(self) -> list[Tensor]:
        return list(self._outputs)

    def synchronize(self) -> None:
        self.wait()

    def get_future(self) -> Future[list[Tensor]]:
        if (found := getattr(Work._probe, "found", None)) is not None:
            found.append(self)
            return Future()
        return self._future()

    @staticmethod
    def inside(wrapper: dist.Work) -> "Work | None":
        """The handle of ours that one of torch's wraps, if any."""
        found = Work._probe.found = list[Work]()
        with contextlib.suppress(RuntimeError):  # another back end's may have no future
            wrapper.get_future()
        del Work._probe.found
        return found[0] if found else None

    def _future(self) -> Future[list[Tensor]]:
        raise NotImplementedError


class QueuedWork(Work):
    """A call that a Worker makes. It ends when that call returns."""

    def __init__(self, worker: Worker, outputs: Sequence[Tensor]) -> None:
        super().__init__(outputs)
        self._worker = worker
        self._ended = False
        self._error: BaseException | None = None
        self._triggers: list[Future[None]] = []

    def run(self, call: Callable[..., object], *arguments: Any) -> "QueuedWork":
        try:
            call(*arguments)
        except BaseException as error:
            return self.fail(error)
        self._ended = True
        return self

    def fail(self, error: BaseException) -> "QueuedWork":
        if isinstance(error, Exception):
            self._error, self._ended = for_caller(error), True
            return self
        # Ctrl-C is meant for the thread that runs the call, whichever call that thread waits for.
        self._error, self._ended = Failure(f"the call was interrupted by {type(error).__name__}"), True
        self.announce()
        raise error

    def announce(self) -> None:
        while self._triggers:
            try:
                trigger = self._triggers.pop()
            except IndexError:  # another thread took it
                return
            trigger.set_result(None)

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not timeout:
            self._worker.run_until(self._has_ended)
        elif not self._worker.wait_for(self._has_ended, timeout.total_seconds()):
            raise _timed_out(timeout)
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        self._worker.hurry()
        return self._ended

    def is_success(self) -> bool:
        return self._error is None

    def exception(self) -> BaseException | None:
        return self._error

    def _has_ended(self) -> bool:
        return self._ended

    def _future(self) -> Future[list[Tensor]]:
        if self._worker.is_own_thread():  # a callback that waited for this future would block the only thread to end it
            self._worker.run_until(self._has_ended)
        # Only an exception raised by a callback reaches C++ waiters, such as DDP, as an error.
        trigger: Future[None] = Future()
        future = trigger.then(self._value)
        self._triggers.append(trigger)
        if self._ended:
            self.announce()
        self._worker.hurry()
        return future

    def _value(self, _trigger: Future[None]) -> list[Tensor]:
        if self._error is not None:
            raise self._error
        return self.result()


class StreamWork(Work):
    """A call that has just been launched on the current stream. Waiting for it orders streams and does not block."""

    held: object = None  # its inputs, whose memory another stream might otherwise reuse

    def __init__(self, comm: tutti.Communicator, outputs: Sequence[Tensor], device: torch.device, blocks: bool) -> None:
        super().__init__(outputs)
        self._comm = comm
        self._blocks = blocks
        self._stream = torch.cuda.current_stream(device)
        self._event = self._stream.record_event()

    def wait(self, timeout: timedelta | None = None) -> bool:
        stream = torch.cuda.current_stream(self._stream.device)
        if stream != self._stream:
            stream.wait_event(self._event)
        if (timeout or self._blocks) and not torch.cuda.is_current_stream_capturing():
            self._block(timeout)
        if error := self.exception():
            raise error
        return True

    def is_completed(self) -> bool:
        return bool(self._event.query())

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> BaseException | None:
        try:
            if not self._comm.closed:
                self._comm.check()
        except tutti.Error as error:
            return for_caller(error)
        return None

    def _block(self, timeout: timedelta | None) -> None:
        start = time.monotonic()
        while not self._event.query():
            if timeout and time.monotonic() - start > timeout.total_seconds():
                raise _timed_out(timeout)
            time.sleep(1e-4)

    def _future(self) -> Future[list[Tensor]]:
        future: Future[list[Tensor]] = Future(devices=[self._stream.device])
        with torch.cuda.stream(self._stream):  # the future makes its waiters' streams wait for this one
            future.set_result(self.result())
        return future


class OrderedWork(Work):
    """For a caller that asked for no handle: a call that has ended, or that the current stream will run."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def _future(self) -> Future[list[Tensor]]:
        future: Future[list[Tensor]] = Future()
        future.set_result(self.result())
        return future


class JointWork(Work):
    """Several calls. A QueuedWork among them may append to the list."""

    def __init__(self, parts: list[Work], outputs: Sequence[Tensor] = ()) -> None:
        super().__init__(outputs)
        self._parts = parts

    def wait(self, timeout: timedelta | None = None) -> bool:
        for part in self._parts:
            part.wait(timeout or timedelta(0))
        return True

    def is_completed(self) -> bool:
        return all(part.is_completed() for part in self._parts)

    def _future(self) -> Future[list[Tensor]]:
        self.wait()
        future: Future[list[Tensor]] = Future(devices=list({out.device for out in self._outputs if out.is_cuda}))
        future.set_result(self.result())
        return future
