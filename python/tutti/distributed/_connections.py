"""The communicators of one process group, from set-up to close."""

import atexit
import contextlib
import logging
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import HashStore, PrefixStore, Store

import tutti
from tutti import Communicator
from tutti._setup import variable
from tutti._store import LATE_AFTER

from ._messages import RECEIVER, SENDER, HostReceiver, HostSender, Lane, StreamLane
from ._tensors import Unserved
from ._work import Failure, for_caller
from ._worker import Worker

_HANDOVER_DELAY = 1e-3
# A map of the cabling names ranks of the world. Ranks that are numbered otherwise find their paths by themselves.
NO_MAP = {"peer_hca_map": ""}

_logger = logging.getLogger("tutti")
_open: dict["Connections", None] = {}  # in the order they were made


def _torch_setting(name: str, default: str) -> str:
    """Of TORCH_NCCL_`name`, which torch also reads under its older name."""
    values = (variable(f"{prefix}NCCL_{name}").lower() for prefix in ("TORCH_", ""))
    return next(filter(None, values), default)


class Connections:
    """The host's communicator is made at once, the GPU's at its first call, and a lane's at its first message."""

    def __init__(self, store: Store, rank: int, size: int, timeout: float) -> None:
        self.rank, self.size, self.timeout = rank, size, timeout
        self.blocking_wait = _torch_setting("BLOCKING_WAIT", "0") in ("1", "y", "yes", "t", "true")
        self.worker = Worker("tutti: collectives", _HANDOVER_DELAY)
        self.gpu: Communicator | None = None
        self.gpu_device: torch.device | None = None
        self._refusals_owed = 0  # by a GPU communicator that is not made yet
        self._lanes: dict[tuple[str, int, int, int], Lane] = {}
        self._making_lane = threading.Lock()

        self.host = self._connect_all(store, torch.device("cpu"))
        # Groups that share a store, or a name in it, must not meet each other's lanes.
        name = self.host.broadcast(torch.tensor([secrets.randbits(63)], device="cpu"), 0).item()
        self._store = PrefixStore(f"tutti/{name}", store)
        self._own_store = HashStore()  # for messages to this rank itself, which may outlive the store's server
        _open[self] = None

    def connect_gpu(self, device: torch.device) -> Communicator:
        self._use(device)
        if self.gpu is None:
            self._require_open()
            self._require_no_capture(device, "the group's first CUDA collective")
            poll = partial(self._require_present, range(self.size))
            self.gpu = self._connect_all(PrefixStore("cuda", self._store), device, poll=poll)
            for _ in range(self._refusals_owed):
                self.gpu.refuse_collective()
        return self.gpu

    def refuse_on_gpu(self) -> None:
        if self.gpu is None:
            self._refusals_owed += 1
        else:
            self.gpu.refuse_collective()

    def lane(self, device: torch.device, peer: int, end: int) -> Lane:
        sender, receiver = (self.rank, peer) if end == SENDER else (peer, self.rank)
        key = device.type, sender, receiver, end
        with self._making_lane:
            self._require_open()
            if key not in self._lanes:
                name = f"{device.type} messages from rank {sender} to rank {receiver}"
                connect = partial(self._connect_lane, name, device, peer, end)
                if device.type == "cuda":
                    self._lanes[key] = StreamLane(name, end, connect, (sender, receiver), device, self.blocking_wait)
                else:
                    self._lanes[key] = (HostReceiver if end == RECEIVER else HostSender)(name, end, connect)
            return self._lanes[key]

    def require_usable(self, lane: Lane | None, device: torch.device) -> None:
        if device.type != "cpu":
            self._use(device)
        if isinstance(lane, StreamLane) and not lane.is_ready():
            self._require_no_capture(device, f"the first of the {lane.name}")

    def set_timeout(self, seconds: float) -> None:
        self.timeout = seconds
        for each in self._parts():
            each.set_timeout(seconds)

    def abort(self) -> None:
        for comm in self._communicators():
            comm.abort()
        for lane in list(self._lanes.values()):
            lane.abort("the process group has been aborted")
        self.close()

    def close(self) -> None:
        if self not in _open:
            return
        self.worker.stop()
        # Nobody will wait for these any more, and a message that has not been met by now may never be.
        deadline = time.monotonic() + LATE_AFTER
        for lane in self._lanes.values():
            if not lane.worker.wait_until_idle(max(deadline - time.monotonic(), 0)):
                _logger.warning("rank %d drops its unmatched %s", self.rank, lane.name)
                lane.abort("the process group was destroyed before this message was matched")
        for each in self._parts():
            with contextlib.suppress(tutti.Error):  # the log has it, and torch's destroy must go on
                each.close()
        # The store's server stops, and frees its port, when the last reference to it goes.
        del _open[self], self._store

    def _communicators(self) -> list[Communicator]:
        return [self.host] if self.gpu is None else [self.host, self.gpu]

    def _parts(self) -> list[Communicator | Lane]:
        """In one order on all ranks, since a close waits for kernels, which may wait for a peer's close."""
        return [*self._communicators(), *(self._lanes[key] for key in sorted(self._lanes))]

    def _connect(self, store: Store, rank: int, size: int, device: torch.device, **options: Any) -> Communicator:
        # A host call raises. A GPU call has returned before it fails, so NCCL's watchdog ends the process.
        tears_down = _torch_setting("ASYNC_ERROR_HANDLING", "3") not in ("0", "2") and not self.blocking_wait
        if not variable("TUTTI_ON_FAILURE"):
            options["on_failure"] = "exit-in-call" if device.type == "cuda" and tears_down else "report"
        if dist.is_initialized() and size != dist.get_world_size():
            options.update(NO_MAP)
        return Communicator.from_store(
            store, rank, size, device=device, timeout=self.timeout, window_bytes=0, **options
        )

    def _connect_all(self, store: Store, device: torch.device, **options: Any) -> Communicator:
        try:
            comm = self._connect(store, self.rank, self.size, device, **options)
            comm.barrier()  # or the rank that serves the store could leave before the others have read from it
        except tutti.Error as error:
            raise for_caller(error) from None
        return comm

    def _connect_lane(
        self, name: str, device: torch.device, peer: int, end: int, check_lane: Callable[[], None]
    ) -> Communicator:
        warn_at = time.monotonic() + LATE_AFTER

        def poll() -> None:
            nonlocal warn_at
            check_lane()
            self._require_present([peer])
            if time.monotonic() > warn_at:
                _logger.warning("rank %d is still waiting for rank %d to take part in %s", self.rank, peer, name)
                warn_at = float("inf")

        # A lane runs no collectives. Naming their algorithm and blocks spares set-up the trials that would choose them.
        store = PrefixStore(name, self._own_store if peer == self.rank else self._store)
        return self._connect(store, end, 2, device, poll=poll, algorithm="one-shot", blocks=1, **NO_MAP)

    def _require_present(self, ranks: Sequence[int]) -> None:
        self.host.check()
        for rank in ranks:
            if rank != self.rank and self.host.has_closed(rank):
                raise Failure(f"rank {rank} has closed its process group")

    def _require_open(self) -> None:
        if self not in _open:
            raise Failure("the process group has been destroyed")

    def _use(self, device: torch.device) -> None:
        if device.type != "cuda":
            raise Unserved(f"got a tensor on {device}; expected one on the CPU or on a CUDA device")
        if self.gpu_device is None:
            self.gpu_device = device
        elif device != self.gpu_device:
            raise Unserved(f"got a tensor on {device}; expected {self.gpu_device}, since a rank has one GPU in a group")

    @staticmethod
    def _require_no_capture(device: torch.device, call: str) -> None:
        with torch.cuda.device(device):
            if torch.cuda.is_current_stream_capturing():
                raise Unserved(f"is {call}, which cannot set up inside a graph capture; make one such call before it")


@atexit.register  # after the package's own, and so it runs first
def _close_all() -> None:
    gives_up = hasattr(sys, "last_value")  # an exception has ended the program
    for connections in reversed(list(_open)):
        if gives_up:
            connections.abort()
        connections.close()


os.register_at_fork(after_in_child=_open.clear)
