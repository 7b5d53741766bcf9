"""What both engines call PyNccl: a communicator beside each process group, for the calls that graphs capture."""

import contextlib
import logging
import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NoReturn, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

import tutti
from tutti._log import logger
from tutti._setup import variable
from tutti.distributed import _collectives as collectives
from tutti.distributed._connections import NO_MAP
from tutti.distributed._tensors import bytes_of, dense, flat, message_of, writing

SUM = dist.ReduceOp.SUM
Stream: TypeAlias = torch.Stream | None

# A compiled graph names its communicator by the engine's name for the group.
by_group_name: "weakref.WeakValueDictionary[str, PyNccl]" = weakref.WeakValueDictionary()

# SGLang enables INFO for every logger, and each of its groups would list its paths.
if logger.level == logging.NOTSET:
    logger.setLevel(logging.WARNING)


class PyNccl:
    """The calls, on the current stream. Each engine's subclass gives them that engine's names and arguments."""

    engine: str
    nccl_version = 0  # too old for the engines' symmetric memory
    _has_announced = False

    def __init__(self, group: dist.ProcessGroup, device: int | str | torch.device) -> None:
        self.group, self.device = group, torch.device(device)
        self.rank, self.world_size = dist.get_rank(group), dist.get_world_size(group)
        self.available, self.disabled = True, False
        self._comm = self._connect()
        self._bound: dict[int, tutti.Communicator] = {}  # by stream
        self._depth = 0  # of groups
        self._held: dict[Stream, list[tuple[Tensor, int, bool]]] = {}
        if self.world_size > 1 and not PyNccl._has_announced:
            PyNccl._has_announced = True
            self._announce()

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"tutti stands in for {self.engine}'s NCCL communicator, and has no {name}; "
            "for this feature, unset TUTTI_ENABLE and set LD_PRELOAD=$(tutti preload nccl)"
        )

    @property
    def communicator(self) -> tutti.Communicator:
        if self._bound:
            return self._bound.get(torch.cuda.current_stream(self.device).cuda_stream, self._comm)
        return self._comm

    def bind_stream(self, stream: torch.Stream) -> None:
        """Gives the stream a communicator of its own, so that its calls can overlap the others."""
        handle = stream.native_handle  # type: ignore[attr-defined]  # torch's stubs lack it
        if handle not in self._bound:
            self._bound[handle] = self._connect()

    def destroy(self) -> None:
        for comm in *self._bound.values(), self._comm:
            with contextlib.suppress(tutti.Error):  # the log has it
                comm.close()
        self.available, self.disabled = False, True

    def suspend(self) -> None:
        """Sleep mode frees nothing of ours, so graphs stay valid."""

    def resume(self) -> None:
        """Nothing was freed."""

    def joined(self, x: Tensor, dim: int) -> Tensor:
        """An all-gather that writes each part where it belongs along `dim`, with no copy after it."""
        return self.communicator.allgather(dense(x), dim=dim)

    def group_start(self) -> None:
        self._depth += 1

    def group_end(self) -> None:
        """A group's collectives have run already. Its messages go together, since they may wait for each other."""
        self._depth -= 1
        while self._held and not self._depth:
            stream = next(iter(self._held))
            messages = self._held.pop(stream)
            sends, recvs = [], []
            with self._on(stream), contextlib.ExitStack() as outputs:
                for tensor, peer, incoming in messages:
                    if incoming:
                        recvs.append((bytes_of(outputs.enter_context(writing(tensor))), peer))
                    else:
                        sends.append((message_of(flat(tensor)), peer))
                self.communicator.send_recv(sends, recvs, as_bytes=True)

    def send(self, tensor: Tensor, dst: int, stream: Stream = None) -> None:
        with self._grouped():
            self._held.setdefault(stream, []).append((tensor, dst, False))

    def recv(self, tensor: Tensor, src: int, stream: Stream = None) -> None:
        with self._grouped():
            self._held.setdefault(stream, []).append((tensor, src, True))

    def broadcast(self, tensor: Tensor, src: int, stream: Stream = None) -> None:
        self._run(stream, collectives.broadcast, [tensor], src)

    def _all_reduce(self, out: Tensor | None, x: Tensor, op: Any, stream: Stream = None) -> Tensor:
        out = torch.empty_like(x) if out is None else out
        if op is SUM and stream is None and x.is_contiguous() and out.is_contiguous():  # a decode step's
            return self.communicator.allreduce(x, out=out)
        self._run(stream, collectives.allreduce_to, out, x, dist.ReduceOp(op))
        return out

    def _all_gather(self, out: Tensor, x: Tensor, sizes: Sequence[int] | None, stream: Stream = None) -> None:
        self._run(stream, collectives.all_gather_rows, out, x, sizes or ())

    def _reduce_scatter(
        self, out: Tensor, x: Tensor, sizes: Sequence[int] | None, op: Any, stream: Stream = None
    ) -> None:
        self._run(stream, collectives.reduce_scatter_rows, out, x, sizes or (), dist.ReduceOp(op))

    def _run(self, stream: Stream, collective: Any, *arguments: Any) -> None:
        with self._on(stream):
            collectives.attempt(collective, self.communicator, *arguments)

    @contextlib.contextmanager
    def _grouped(self) -> Iterator[None]:
        self.group_start()
        yield
        self.group_end()

    @staticmethod
    def _on(stream: Stream) -> AbstractContextManager[object]:
        return stream or contextlib.nullcontext()

    def _connect(self) -> tutti.Communicator:
        # SGLang may turn NCCL's mixing off, but our eager calls share this communicator with the graphs.
        options = {"window_bytes": 0, "graph_mixing": variable("TUTTI_GRAPH_MIXING") or 1}
        if self.world_size != dist.get_world_size():
            options |= NO_MAP
        comm = tutti.Communicator.from_group(self.group, device=self.device, **options)
        if not variable("TUTTI_TIMEOUT"):
            comm.set_timeout(0)  # a peer may compile for many minutes
        return comm

    def _announce(self) -> None:
        ranks = dist.get_process_group_ranks(self.group)
        paths = "; ".join(f"rank {ranks[path.peer]}: {path.text}" for path in self._comm.describe())
        line = f"tutti {tutti.version()} carries the collectives of {self.engine} on {self._comm.device} ({paths})"
        sys.stderr.write(f"tutti[{dist.get_rank()}]: {line}\n")
