"""Calls that torch coalesces, such as the messages of batch_isend_irecv.

A process's streams share a few hardware queues, in which a kernel that waits for its peer holds up those behind it. So
a batch holds back its GPU messages and launches them by sender and then by receiver. As all ranks keep that order, both
ends of the first unfinished message are always at the head of their queues.
"""

from collections.abc import Callable
from datetime import timedelta

from torch import Tensor

import tutti

from ._connections import Connections
from ._messages import StreamLane
from ._tensors import bytes_of, copy, flat, writing
from ._work import JointWork, StreamWork, Work


class Batch(JointWork):
    """It is also the handle of each message that it holds."""

    def __init__(self, connections: Connections) -> None:
        super().__init__([])
        self._connections = connections
        self._held: list[tuple[StreamLane, Callable[[], Work]]] = []
        self._own: tuple[list[Tensor], list[Tensor]] = [], []  # to this rank itself, and from it
        self._error: BaseException | None = None

    def add(self, work: Work) -> None:
        self._parts.append(work)
        self._outputs = [*self._outputs, *work.result()]

    def hold(self, lane: StreamLane, tensor: Tensor) -> Work:
        self._held.append((lane, lane.prepare(tensor)))
        self._outputs = [*self._outputs, tensor]
        return self

    def hold_own(self, tensor: Tensor, end: int) -> Work:
        """The two ends of such a message could share a queue in any order, so it becomes a copy."""
        self._own[end].append(tensor)
        self._outputs = [*self._outputs, tensor]
        return self

    def drop(self, error: BaseException) -> None:
        """Counts the held messages as refused."""
        self._error = error
        while self._held:
            self._held.pop()[0].refuse()

    def launch(self) -> None:
        if self._error is not None:
            raise self._error
        try:
            self._copy_own()
            self._held.sort(key=lambda message: message[0].ranks)
            # Set-up waits for its own streams, so no message may be running yet.
            for lane, _ in self._held:
                lane.start_connecting()
            for lane, _ in self._held:
                lane.worker.drain()
            while self._held:
                self._parts.append(self._held.pop(0)[1]())
        except BaseException as error:
            self.drop(error)
            raise

    def wait(self, timeout: timedelta | None = None) -> bool:
        self.launch()
        return super().wait(timeout)

    def is_completed(self) -> bool:
        self.launch()
        return super().is_completed()

    def _copy_own(self) -> None:
        (sent, received), self._own = self._own, ([], [])
        sizes = [[tensor.nbytes for tensor in tensors] for tensors in (sent, received)]
        if sizes[0] != sizes[1]:
            raise tutti.Refused(
                f"a rank sends itself messages of {sizes[0]} bytes on the GPU and receives {sizes[1]}; "
                "expected the same, in one batch_isend_irecv"
            )
        for values, tensor in zip(sent, received, strict=True):
            with writing(tensor) as out:
                copy(bytes_of(out), bytes_of(flat(values)))
        if received:
            connections = self._connections
            self._parts.append(StreamWork(connections.host, received, received[0].device, connections.blocking_wait))
