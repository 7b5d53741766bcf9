"""The "tutti" back end of torch.distributed. Importing this package registers it."""

from typing import Any

__all__ = ["register"]


def register() -> None:
    """Makes `torch.distributed.init_process_group("tutti")` known. Calling it again does nothing."""
    import torch.distributed as dist

    if dist.is_available():
        dist.Backend.register_backend("tutti", _create, extended_api=True, devices=["cpu", "cuda"])


def _torch_version() -> tuple[int, ...]:
    import torch

    return tuple(map(int, torch.__version__.split(".")[:2]))


def _create(options: Any, _backend_options: object) -> Any:
    # Registration runs inside `import torch`, so the rest is loaded only for programs that use it.
    if _torch_version() >= (2, 14):
        from ._backend import Backend as Adapter
    else:
        from ._process_group import ProcessGroup as Adapter  # type: ignore[assignment]
    return Adapter(options.store, options.group_rank, options.group_size, options.timeout)


register()
