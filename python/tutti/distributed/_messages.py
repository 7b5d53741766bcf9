"""isend and irecv.

A Communicator's send may block until the recv has started, and it runs one call at a time. So each direction between
two ranks gets a lane: a communicator of two, with its own thread or stream. A message then waits only for earlier
ones in the same lane, and never for a collective or for traffic the other way.
"""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor

import tutti
from tutti import Communicator

from ._tensors import bytes_of, flat, message_of, writing
from ._work import Failure, JointWork, QueuedWork, StreamWork, Work
from ._worker import Worker

_Item = TypeVar("_Item")

# The ranks of a lane's communicator.
SENDER, RECEIVER = 0, 1


class Lane:
    """This rank's end of a lane. Its first job makes the communicator, so posting a message never blocks."""

    def __init__(self, name: str, end: int, connect: Callable[[Callable[[], None]], Communicator]) -> None:
        """`connect` takes a function to call while it waits, which raises to give up."""
        self.name = name
        self.worker = Worker(f"tutti: {name}")
        self._end = end
        self._connect = connect
        self._comm: Communicator | None = None
        self._has_met = False
        self._fault: str | None = None

    def post(self, tensor: Tensor, tag: int) -> Work:
        raise NotImplementedError

    def refuse(self) -> None:
        """Counts a refused message in its place among the others."""
        work = QueuedWork(self.worker, ())
        incoming = self._end == RECEIVER
        self.worker.submit(lambda: work.run(lambda: self._connected().refuse_transfer(1 - self._end, incoming)))

    def set_timeout(self, seconds: float) -> None:
        if self._comm is not None:
            self._comm.set_timeout(seconds)

    def abort(self, cause: str) -> None:
        self._fault = self._fault or cause
        if self._comm is not None:
            self._comm.abort()

    def close(self) -> None:
        self.worker.stop()
        self._fault = self._fault or "the process group has been destroyed"
        if self._comm is not None:
            self._comm.close()

    def _check(self) -> None:
        if self._fault is not None:
            raise Failure(f"{self.name}: {self._fault}")

    def _connected(self) -> Communicator:
        self._check()
        if self._comm is None:
            try:
                self._comm = self._connect(self._check)
            except BaseException as error:
                self._fault = self._fault or str(error) or type(error).__name__
                if isinstance(error, Exception):
                    self._check()
                raise
            if self._fault is not None:  # an abort that came too late to stop the set-up
                self._comm.abort()
        return self._comm

    def _transfer(self, *tensors: Tensor) -> None:
        comm = self._connected()
        try:
            if not self._has_met:  # or the rank that serves the store could leave before its peer has read from it
                comm.barrier()
                self._has_met = True
            if self._end == SENDER:
                comm.send_recv(sends=[(tensor, RECEIVER) for tensor in tensors], as_bytes=True)
            else:
                comm.send_recv(recvs=[(tensor, SENDER) for tensor in tensors], as_bytes=True)
        except tutti.Error as error:
            self._check()
            raise Failure(f"{self.name}, whose sender counts as rank 0 and receiver as rank 1: {error}") from None


class HostSender(Lane):
    def post(self, tensor: Tensor, tag: int) -> Work:
        payload = message_of(flat(tensor))
        header = torch.tensor([tag, payload.nbytes], dtype=torch.int64, device="cpu")
        work = QueuedWork(self.worker, [tensor])
        self.worker.submit(partial(work.run, self._transfer, header, payload))
        return work


class HostReceiver(Lane):
    """Matches messages with receives by tag, as gloo does. A message that no posted receive wants is kept."""

    def __init__(self, name: str, end: int, connect: Callable[[Callable[[], None]], Communicator]) -> None:
        super().__init__(name, end, connect)
        self._matching = threading.Lock()
        self._posted: defaultdict[int, deque[QueuedWork]] = defaultdict(deque)
        self._unexpected: defaultdict[int, deque[Tensor]] = defaultdict(deque)

    def post(self, tensor: Tensor, tag: int) -> Work:
        work = QueuedWork(self.worker, [tensor])
        with self._matching:
            payload = _take(self._unexpected, tag)
            if payload is None:
                self._posted[tag].append(work)
                self.worker.submit(self._deliver_one)
                return work
        return work.run(self._fill, tensor, payload.numel(), payload)

    def _deliver_one(self) -> QueuedWork:
        """Ends one posted receive: whichever the next wanted message is for."""
        try:
            work, size, payload = self._next_wanted()
        except BaseException as error:
            with self._matching:
                failed = _take(self._posted, next(iter(self._posted)))
            assert failed is not None
            return failed.fail(error)
        return work.run(self._fill, work.result()[0], size, payload)

    def _next_wanted(self) -> tuple[QueuedWork, int, Tensor | None]:
        """A message's receive, its size, and its payload unless that is still to be taken off the wire."""
        header = torch.empty(2, dtype=torch.int64, device="cpu")
        while True:
            self._transfer(header)
            tag, size = header.tolist()
            with self._matching:
                if work := _take(self._posted, tag):
                    return work, size, None
            payload = torch.empty(size, dtype=torch.uint8, device="cpu")
            self._transfer(payload)
            with self._matching:
                if work := _take(self._posted, tag):  # it has been posted meanwhile
                    return work, size, payload
                self._unexpected[tag].append(payload)

    def _fill(self, tensor: Tensor, size: int, payload: Tensor | None) -> None:
        """From `payload`, or else from the wire."""
        if size != (room := tensor.numel() * tensor.element_size()):
            self.abort(f"a message of {size} bytes met a recv of {room} bytes; expected the same size")
            self._check()
        with writing(tensor) as out:
            if payload is None:
                self._transfer(bytes_of(out))
            else:
                with torch.inference_mode():
                    bytes_of(out).copy_(payload)


def _take(queues: defaultdict[int, deque[_Item]], tag: int) -> _Item | None:
    if tag not in queues:
        return None
    item = queues[tag].popleft()
    if not queues[tag]:
        del queues[tag]
    return item


class StreamLane(Lane):
    """Either end on a GPU. Messages meet in the order they were posted, whatever their tags, as with NCCL."""

    def __init__(
        self,
        name: str,
        end: int,
        connect: Callable[[Callable[[], None]], Communicator],
        ranks: tuple[int, int],
        device: torch.device,
        blocks: bool,
    ) -> None:
        super().__init__(name, end, connect)
        self.ranks = ranks  # the sender's and the receiver's, in the group
        self._blocks = blocks
        self._stream = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]

    def is_ready(self) -> bool:
        return self._has_met and self.worker.is_idle()

    def start_connecting(self) -> None:
        if self._comm is None:
            self.worker.submit(partial(QueuedWork(self.worker, ()).run, self._connected))

    def prepare(self, tensor: Tensor) -> Callable[[], Work]:
        """What launches the message, behind the work that the current stream has now."""
        if self._end == SENDER:
            tensor = flat(tensor)
        return partial(self._launch, tensor, torch.cuda.current_stream(tensor.device).record_event())

    def post(self, tensor: Tensor, tag: int) -> Work:
        launch = self.prepare(tensor)
        if self.is_ready():
            return launch()
        queued = QueuedWork(self.worker, ())
        steps: list[Work] = [queued]
        self.worker.submit(partial(queued.run, lambda: steps.append(launch())))
        return JointWork(steps, [tensor])

    def _launch(self, tensor: Tensor, written: torch.cuda.Event) -> Work:
        comm = self._connected()
        with torch.cuda.stream(self._stream):
            self._stream.wait_event(written)
            with writing(tensor) as values:
                self._transfer(message_of(values))
            tensor.record_stream(self._stream)
            return StreamWork(comm, [tensor], tensor.device, self._blocks)
