"""All-reduce, residual add and RMS norm as one operator, which an engine's compiler may trace, cache and replay."""

import torch
from torch import Tensor

from tutti.distributed._tensors import dense, writing
from tutti.engines._pynccl import by_group_name

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_MOST_ROW_BYTES = 128 << 10


def can_fuse(x: Tensor, residual: Tensor, weight: Tensor) -> bool:
    """It looks only at what all ranks share, and never at the number of rows, which a compiler leaves open."""
    return (
        x.dtype in _DTYPES
        and x.dtype == residual.dtype == weight.dtype
        and x.dim() == residual.dim()
        and weight.shape == x.shape[-1:] == residual.shape[-1:]
        and x.shape[-1] * x.element_size() <= _MOST_ROW_BYTES
    )


def _run(x: Tensor, residual: Tensor, weight: Tensor, eps: float, unit_offset: bool, group_name: str) -> Tensor:
    comm, out = by_group_name[group_name].communicator, x.new_empty(x.shape)
    with writing(residual, reads=True) as values:
        comm.allreduce_rmsnorm(dense(x), values.view(x.shape), dense(weight), eps, unit_offset=unit_offset, out=out)
    return out


_NAME = "tutti::engine_allreduce_rmsnorm"
torch.library.define(
    _NAME,
    "(Tensor x, Tensor(a!) residual, Tensor weight, float eps, bool unit_offset, str group_name) -> Tensor",
    tags=[torch.Tag.pt2_compliant_tag],
)
torch.library.impl(_NAME, "default", _run)
torch.library.register_fake(_NAME, lambda x, *_: x.new_empty(x.shape))

allreduce_rmsnorm = torch.ops.tutti.engine_allreduce_rmsnorm.default
