"""The adapter for torch 2.11 to 2.13, where Python can subclass only a whole process group."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from ._group import Group
from ._work import Work


def _overloaded(name: str, method: Callable[..., Work], options: type) -> Callable[..., Work]:
    """torch's method of that name also takes short forms, such as a tensor and an operator. It expands those, and calls
    back with the full form, which ends in the options."""
    arity = method.__code__.co_argcount - 2

    def call(self: "ProcessGroup", *args: Any, **kwargs: Any) -> Work:
        if len(args) == arity + 1 and isinstance(args[-1], options):
            return method(self, *args)
        if len(args) == arity and kwargs.keys() <= {"opts"} and not (name in _LISTS and torch.is_tensor(args[0])):
            return method(self, *args, kwargs.get("opts") or options())
        return getattr(dist.ProcessGroup, name)(self, *args, **kwargs)  # type: ignore[no-any-return]

    return call


_LISTS = ("allreduce", "allgather", "reduce_scatter")


class ProcessGroup(Group, dist.ProcessGroup):  # type: ignore[misc]
    def __init__(self, store: c10d.Store, rank: int, size: int, timeout: timedelta) -> None:
        dist.ProcessGroup.__init__(self, rank, size)
        Group.__init__(self, store, rank, size, timeout)
        self._store: c10d.Store | None = store
        self._name = ""
        self._messages_to_come = 0  # in a batch
        self._bound_device: torch.device | None = None
        # torch passes init_process_group's device_id on to subgroups only if the world is a group of its own.
        if isinstance(world := dist.group.WORLD, ProcessGroup) and world._bound_device is not None:
            self.eager_connect_single_device(world._bound_device)

    def eager_connect_single_device(self, device: torch.device) -> None:
        self._bound_device = device
        super().eager_connect_single_device(device)

    def shutdown(self) -> None:
        self._store = None
        super().shutdown()

    def expect_batch(self, messages: int) -> None:
        self.start_coalescing()
        self._messages_to_come = messages

    def _post(self, *args: Any) -> Work:
        to_come, self._messages_to_come = self._messages_to_come, 0
        work = super()._post(*args)
        if to_come == 1:
            self.end_coalescing()
        self._messages_to_come = max(to_come - 1, 0)
        return work

    # What torch's own group leaves to the back ends that it holds.

    def _get_backend(self, device: torch.device) -> Any:
        return self

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), torch.device("cuda")]

    def _get_backend_name(self) -> str:
        return self.getBackendName()

    def get_group_store(self) -> Any:
        return self._store

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def _start_coalescing(self, device: torch.device) -> None:
        self.start_coalescing()

    def _end_coalescing(self, device: torch.device) -> Work:
        return self.end_coalescing()


def _announce_batches() -> None:
    """batch_isend_irecv coalesces for no subclass of ProcessGroup. It begins by checking its list, which tells the
    group how many messages belong together."""
    check = dist.distributed_c10d._check_p2p_op_list

    def check_and_announce(messages: list[dist.P2POp]) -> None:
        check(messages)
        if isinstance(group := messages[0].group or dist.group.WORLD, ProcessGroup):
            group.expect_batch(len(messages))

    dist.distributed_c10d._check_p2p_op_list = check_and_announce  # type: ignore[assignment]


_announce_batches()

# Each method under every name that it has in these versions.
for _method, _options, *_old_names in (
    (Group.allreduce, c10d.AllreduceOptions),
    (Group.allreduce_coalesced, c10d.AllreduceCoalescedOptions),
    (Group.reduce, c10d.ReduceOptions),
    (Group.broadcast, c10d.BroadcastOptions),
    (Group.allgather, c10d.AllgatherOptions),
    (Group.allgather_coalesced, c10d.AllgatherOptions),
    (Group.all_gather_single, c10d.AllgatherOptions, "_allgather_base"),
    (Group.all_gather_single_coalesced, c10d.AllgatherOptions, "allgather_into_tensor_coalesced"),
    (Group.gather, c10d.GatherOptions),
    (Group.scatter, c10d.ScatterOptions),
    (Group.reduce_scatter, c10d.ReduceScatterOptions),
    (Group.reduce_scatter_single, c10d.ReduceScatterOptions, "_reduce_scatter_base"),
    (Group.reduce_scatter_single_coalesced, c10d.ReduceScatterOptions, "reduce_scatter_tensor_coalesced"),
    (Group.alltoall, c10d.AllToAllOptions),
    (Group.all_to_all_single, c10d.AllToAllOptions, "alltoall_base"),
    (Group.barrier, c10d.BarrierOptions),
):
    for _name in (_method.__name__, *_old_names):
        setattr(ProcessGroup, _name, _overloaded(_name, _method, _options))
