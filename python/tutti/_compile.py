"""The calls as custom operators, which is how torch.compile sees them. Eager calls never come here.

A compiler may drop an operator whose output is unused, and swap two that share no tensor. Either would put this rank
out of step with the others. So each operator also claims to write `order`, a tensor that outlives the graph.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch

from tutti._arrays import torch_device
from tutti._calls import Calls, by_key
from tutti._library import Error

_COLLECTIVES = {
    "allreduce": "Tensor x, Tensor(a!) out, str op",
    "reduce": "Tensor x, Tensor(a!)? out, int root, str op",
    "broadcast": "Tensor x, Tensor(a!) out, int root",
    "alltoall": "Tensor x, Tensor(a!) out",
    "allgather": "Tensor x, Tensor(a!) out, int dim",
    "reduce_scatter": "Tensor x, Tensor(a!) out, str op",
    "gather": "Tensor x, Tensor(a!)? out, int root",
    "scatter": "Tensor? x, Tensor(a!) out, int root",
    "allgatherv": "Tensor x, Tensor(a!) out, SymInt[] counts",
    "reduce_scatterv": "Tensor x, Tensor(a!) out, SymInt[] counts, str op",
    "alltoallv": "Tensor x, Tensor(a!) out, SymInt[] send_counts, SymInt[] recv_counts",
    "barrier": "",
    "allreduce_rmsnorm": "Tensor x, Tensor(a!) out, Tensor residual, Tensor(b!) residual_out, Tensor weight, "
    "float eps, bool unit_offset",
    "argmax": "Tensor x, Tensor(a!) out",
}
_TRANSFERS = {
    "send": "Tensor x, int peer",
    "recv": "Tensor(a!) out, int peer",
    "send_recv": "Tensor[] sent, int[] to, Tensor(a!)[] received, int[] sources, bool as_bytes",
}


def _run(name: str, key: str, _order: torch.Tensor, *arguments: object) -> None:
    calls = by_key.get(key)
    if calls is None:
        raise Error("the communicator of this compiled function no longer exists")
    try:
        getattr(calls, name)(*[tuple(each) if isinstance(each, list) else each for each in arguments])
    except Exception as error:
        if name in _COLLECTIVES:
            calls.count_refusal(error)
        raise


def _define(name: str, parameters: str) -> None:
    def run(*arguments: Any) -> None:
        _run(name, *arguments)

    schema = ", ".join(filter(None, ("str communicator", "Tensor(z!) order", parameters)))
    torch.library.define(f"tutti::{name}", f"({schema}) -> ()", tags=[torch.Tag.pt2_compliant_tag])
    torch.library.impl(f"tutti::{name}", "default", run)
    torch.library.register_fake(f"tutti::{name}", lambda *_: None)


for _name, _parameters in (_COLLECTIVES | _TRANSFERS).items():
    _define(_name, _parameters)


@functools.cache
def _order_on(device: str) -> torch.Tensor:
    """All communicators of a device share it, so that their calls keep their order too."""
    with torch.inference_mode(False):
        order = torch.empty(1, dtype=torch.uint8, device=torch_device(device))
    torch._dynamo.mark_static_address(order)  # or writing it would rule out CUDA graphs
    return order


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _prepare(key: str) -> bool:
    """The compiler runs this instead of tracing it."""
    by_key[key].order = _order_on(by_key[key].handle.device)
    return True


class Traced:
    """Stands in for Calls while the compiler traces."""

    def __init__(self, calls: Calls) -> None:
        _prepare(calls.key)
        self._key, self._order = calls.key, calls.order

    def __getattr__(self, name: str) -> Callable[..., None]:
        return functools.partial(getattr(torch.ops.tutti, name), self._key, self._order)
