"""What both engines' GroupCoordinators need once they are made."""

from typing import Any

import torch.distributed as dist

from tutti._library import Error
from tutti.engines._pynccl import PyNccl, by_group_name


def adopt(coordinator: Any, group_ranks: list[list[int]], pynccl: object) -> None:
    """All ranks call it, for each coordinator in the order they were made."""
    name, backend = coordinator.unique_name, dist.get_backend(coordinator.device_group)
    if backend != "tutti" or not isinstance(pynccl, PyNccl | None):
        served_by = type(pynccl).__module__ if backend == "tutti" else backend
        raise Error(f"TUTTI_ENABLE is set, but the engine has made its group {name} with {served_by}; expected tutti")
    if pynccl is not None:
        by_group_name[name] = pynccl

    # A pipeline sends each CPU tensor through the group that otherwise carries only metadata.
    if name.startswith("pp:") and coordinator.device.type == "cpu" and coordinator.world_size > 1:
        coordinator.cpu_group, _ = dist.new_subgroups_by_enumeration(group_ranks, backend="tutti")
