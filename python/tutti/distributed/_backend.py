"""The adapter for torch 2.14 and later, which let Python subclass a back end."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from . import _torch_version
from ._group import Group
from ._work import Work


class Backend(Group, c10d.Backend):  # type: ignore[misc]
    def __init__(self, store: c10d.Store, rank: int, size: int, timeout: timedelta) -> None:
        c10d.Backend.__init__(self, rank, size)
        Group.__init__(self, store, rank, size, timeout)
        self._options = c10d.Backend.Options("tutti", timeout)

    @property
    def options(self) -> c10d.Backend.Options:
        return self._options

    def split(self, store: c10d.Store, ranks: list[int], options: c10d.Backend.Options) -> "Backend | None":
        if self.rank() not in ranks:
            if _torch_version() < (2, 16):  # which would crash on None
                raise ValueError(f"split_group leaves rank {self.rank()} out, which needs torch 2.16; use new_group")
            return None
        split = Backend(store, ranks.index(self.rank()), len(ranks), options._timeout)
        if self.bound_device_id is not None:  # type: ignore[attr-defined]
            split.eager_connect_single_device(self.bound_device_id)  # type: ignore[attr-defined]
        return split

    def perform_nocolor_split(self, device: torch.device) -> None:
        """Ranks outside a new group take no part in its set-up."""

    def allreduce_sparse(self, tensors: list[torch.Tensor], opts: Any) -> Work:
        return Group.allreduce(self, tensors, opts)  # which refuses them, and counts that


def _forward_is_completed() -> None:
    """Before 2.16 torch wraps a Python handle in one that passes on only `wait` and `get_future`, so a loop on its
    `is_completed` would never end."""
    stock = dist.Work.is_completed
    unknown = int(c10d.Work()._get_op_type())  # type: ignore[attr-defined]

    def is_completed(wrapper: Any) -> bool:
        if type(wrapper) is not dist.Work or int(wrapper._get_op_type()) != unknown:  # type: ignore[attr-defined]
            return stock(wrapper)
        work = Work.inside(wrapper)
        return stock(wrapper) if work is None else work.is_completed()

    dist.Work.is_completed = is_completed  # type: ignore[method-assign, assignment]


if _torch_version() < (2, 16):
    _forward_is_completed()
