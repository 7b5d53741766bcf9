"""The methods that torch calls on a back end, under the names that torch 2.14 gives them."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C._distributed_c10d import BarrierOptions, Store

import tutti

from . import _collectives as collectives
from ._batch import Batch
from ._collectives import Tensors, attempt, only
from ._connections import Connections
from ._messages import RECEIVER, SENDER, StreamLane
from ._tensors import Unserved, is_dense
from ._work import OrderedWork, QueuedWork, StreamWork, Work, for_caller


def _flatten(lists: Sequence[Tensors]) -> list[Tensor]:
    return [tensor for tensors in lists for tensor in tensors]


class Group:
    """The core of both adapters. Each `opts` is the torch options class of that call."""

    # A split is a new group, made through the store. Only a back end that can split is told of its device at set-up.
    supports_splitting = True

    def __init__(self, store: Store, rank: int, size: int, timeout: timedelta) -> None:
        self._connections = Connections(store, rank, size, timeout.total_seconds())
        self._batch: Batch | None = None
        self._sequence = 0

    @property
    def supports_coalescing(self) -> bool:
        """Only GPU messages need it. Without it batch_isend_irecv gives a handle for each message, as with gloo."""
        return bool(torch.cuda.is_initialized())  # type: ignore[no-untyped-call]

    def allreduce(self, tensors: Tensors, opts: Any) -> Work:
        return self._start(tensors[0], tensors, opts, collectives.allreduce, tensors, opts.reduceOp)

    def allreduce_coalesced(self, tensors: Tensors, opts: Any) -> Work:
        return self._start(tensors[0], tensors, opts, collectives.allreduce_coalesced, tensors, opts.reduceOp)

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        return self._start(tensors[0], tensors, opts, collectives.reduce, tensors, opts.reduceOp, opts.rootRank)

    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        return self._start(tensors[0], tensors, opts, collectives.broadcast, tensors, opts.rootRank)

    def allgather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Work:
        return self._start(inputs[0], _flatten(outputs), opts, collectives.all_gather, outputs, inputs)

    def allgather_coalesced(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Work:
        return self._start(inputs[0], _flatten(outputs), opts, collectives.all_gather_coalesced, outputs, inputs)

    def all_gather_single(self, output: Tensor, tensor: Tensor, opts: Any) -> Work:
        return self._start(tensor, [output], opts, collectives.all_gather_single, [output], [tensor])

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        return self._start(inputs[0], outputs, opts, collectives.all_gather_single, outputs, inputs)

    def gather(self, outputs: Sequence[Tensors], inputs: Tensors, opts: Any) -> Work:
        return self._start(inputs[0], _flatten(outputs), opts, collectives.gather, outputs, inputs, opts.rootRank)

    def gather_single(self, output: Tensor, tensor: Tensor, opts: Any) -> Work:
        return self._start(tensor, [output], opts, collectives.gather_single, output, tensor, opts.rootRank)

    def scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Work:
        return self._start(outputs[0], outputs, opts, collectives.scatter, outputs, inputs, opts.rootRank)

    def reduce_scatter(self, outputs: Tensors, inputs: Sequence[Tensors], opts: Any) -> Work:
        return self._start(outputs[0], outputs, opts, collectives.reduce_scatter, outputs, inputs, opts.reduceOp)

    def reduce_scatter_single(self, output: Tensor, tensor: Tensor, opts: Any) -> Work:
        return self._start(output, [output], opts, collectives.reduce_scatter_single, [output], [tensor], opts.reduceOp)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        return self._start(outputs[0], outputs, opts, collectives.reduce_scatter_single, outputs, inputs, opts.reduceOp)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        return self._start([*outputs, *inputs][0], outputs, opts, collectives.all_to_all, outputs, inputs)

    def all_to_all_single(
        self, output: Tensor, tensor: Tensor, output_rows: Sequence[int], input_rows: Sequence[int], opts: Any
    ) -> Work:
        splits = list(output_rows), list(input_rows)
        return self._start(tensor, [output], opts, collectives.all_to_all_single, output, tensor, *splits)

    def barrier(self, opts: Any) -> Work:
        """As NCCL's, it also waits for the current stream."""
        device = opts.device if opts.device is not None and opts.device.type == "cuda" else self._connections.gpu_device
        event = None if device is None else torch.cuda.current_stream(device).record_event()
        return self._queue((), opts, self._meet, event, opts.timeout.total_seconds())

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        """Any call that times out names all the ranks that it waits for."""
        blocking = BarrierOptions()
        blocking.timeout, blocking.asyncOp = opts.timeout, False
        Group.barrier(self, blocking)

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._post("send", tensors, peer, tag, SENDER)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Work:
        return self._post("recv", tensors, peer, tag, RECEIVER)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> NoReturn:
        raise tutti.Refused("recv from any source is not served; expected src or group_src")

    def start_coalescing(self) -> None:
        self._batch = Batch(self._connections)

    def end_coalescing(self) -> Work:
        batch, self._batch = self._batch or Batch(self._connections), None
        batch.launch()
        return batch

    def eager_connect_single_device(self, device: torch.device) -> None:
        if device.type == "cuda":
            self._connections.connect_gpu(device)

    def set_timeout(self, timeout: timedelta) -> None:
        self._connections.set_timeout(timeout.total_seconds())

    def shutdown(self) -> None:
        self._connections.close()

    def abort(self) -> None:
        self._connections.abort()

    def getBackendName(self) -> str:
        return "tutti"

    def _comm_ptr(self) -> NoReturn:
        """Loaders such as InstantTensor ask for it."""
        raise tutti.Refused(
            "this process group is tutti's, and has no NCCL communicator to hand out; "
            "do without what asks for it, or use the nccl back end with LD_PRELOAD=$(tutti preload nccl)"
        )

    def _get_sequence_number_for_group(self) -> int:
        return self._sequence

    def _set_sequence_number_for_group(self) -> None:
        """All ranks count from zero."""

    def _start(self, tensor: Tensor, outputs: Tensors, opts: Any, collective: Callable[..., None], *args: Any) -> Work:
        """Starts a collective on the device of `tensor`."""
        connections = self._connections
        if tensor.is_cpu:
            return self._queue(outputs, opts, attempt, collective, connections.host, *args)
        device = tensor.device
        try:
            comm = connections.connect_gpu(device)
        except Unserved as reason:
            connections.refuse_on_gpu()
            if device.type != "cuda":  # the others' tensors may be on either device
                connections.worker.call(connections.host.refuse_collective)
            raise tutti.Refused(f"{collective.__name__} {reason}") from None
        try:
            attempt(collective, comm, *args)
        except tutti.Error as error:
            raise for_caller(error) from None
        if not opts.asyncOp and not connections.blocking_wait:
            return self._noted(OrderedWork(outputs))
        work = StreamWork(comm, outputs, device, connections.blocking_wait)
        work.held = args
        return self._noted(work)

    def _queue(self, outputs: Tensors, opts: Any, call: Callable[..., None], *args: Any) -> Work:
        worker = self._connections.worker
        if opts.asyncOp:
            work = QueuedWork(worker, outputs)
            worker.submit(partial(work.run, call, *args))
            return self._noted(work)
        try:
            worker.call(call, *args)
        except tutti.Error as error:
            raise for_caller(error) from None
        return self._noted(OrderedWork(outputs))

    def _noted(self, work: Work) -> Work:
        self._sequence += 1
        if self._batch is not None:
            self._batch.add(work)
        return work

    def _meet(self, event: torch.cuda.Event | None, timeout: float) -> None:
        connections = self._connections
        if event is not None:
            event.synchronize()
        if connections.gpu is not None:
            connections.gpu.check()
        if timeout <= 0:  # torch's value for none given
            return connections.host.barrier()
        connections.host.set_timeout(timeout)
        connections.host.barrier()  # after a failure no call needs the old timeout
        connections.host.set_timeout(connections.timeout)

    def _post(self, name: str, tensors: Tensors, peer: int, tag: int, end: int) -> Work:
        connections, device, batch = self._connections, tensors[0].device, self._batch
        lane = None
        try:
            if not 0 <= peer < connections.size:
                raise Unserved(f"got peer {peer}; expected a rank from 0 to {connections.size - 1}")
            if device.type != "cuda" or peer != connections.rank:
                lane = connections.lane(device if device.type == "cuda" else torch.device("cpu"), peer, end)
            is_dense(tensor := only(tensors))
            connections.require_usable(lane, device)
            if lane is None:
                if batch is None:
                    raise Unserved("got this rank as the peer on a GPU; expected that only in batch_isend_irecv")
                return batch.hold_own(tensor, end)
            if batch is not None and isinstance(lane, StreamLane):
                return batch.hold(lane, tensor)
            work = lane.post(tensor, tag)
        except Exception as error:
            if lane is not None and not isinstance(error, tutti.Error | tutti.Refused):  # those have been counted
                lane.refuse()
            cause = tutti.Refused(f"{name} {error}") if isinstance(error, Unserved) else error
            if batch is not None:  # torch will not end it
                self._batch = None
                batch.drop(cause)
            raise cause from None
        if batch is not None:
            batch.add(work)
        return work
