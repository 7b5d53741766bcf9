"""Each collective of torch.distributed, as calls on a Communicator."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.distributed import ReduceOp

import tutti
from tutti import Communicator

from ._tensors import Unserved, dense, flat, is_dense, joined, writing, writing_all

_T = TypeVar("_T")
Tensors = Sequence[Tensor]

_OPS: dict[str, Any] = {"SUM": "sum", "AVG": "avg", "PRODUCT": "prod", "MIN": "min", "MAX": "max"}
_NATIVE = {getattr(ReduceOp, name): op for name, op in _OPS.items()}
_BITWISE = {ReduceOp.BAND: torch.bitwise_and, ReduceOp.BOR: torch.bitwise_or, ReduceOp.BXOR: torch.bitwise_xor}


def attempt(collective: Callable[..., None], comm: Communicator, *arguments: Any) -> None:
    """Counts a refusal if this rank gives up on the call, so that its peers cannot take its next call for this one."""
    try:
        collective(comm, *arguments)
    except (tutti.Error, ValueError, TypeError):  # the communicator's, which it has counted
        raise
    except Unserved as reason:
        comm.refuse_collective()
        raise tutti.Refused(f"{collective.__name__} {reason}") from None
    except Exception:
        comm.refuse_collective()
        raise


def only(items: Sequence[_T]) -> _T:
    if len(items) != 1:
        raise Unserved(f"got tensors for {len(items)} devices; expected one")
    return items[0]


def _pairs(outputs: Tensors, inputs: Tensors) -> list[tuple[Tensor, Tensor]]:
    if len(outputs) != len(inputs):
        raise Unserved(f"got {len(outputs)} outputs for {len(inputs)} inputs; expected one for each")
    return list(zip(outputs, inputs, strict=True))


def _counts(comm: Communicator, tensors: Tensors, own: Tensor | None = None) -> list[int]:
    if len(tensors) != comm.size:
        raise Unserved(f"got a list of {len(tensors)} tensors; expected {comm.size}, one for each rank")
    counts = [tensor.numel() for tensor in tensors]
    if own is not None and own.numel() != counts[comm.rank]:
        raise Unserved(f"got {counts[comm.rank]} elements in place {comm.rank} of the list; expected {own.numel()}")
    return counts


def _require_even(comm: Communicator, tensors: Tensors, own: Tensor) -> None:
    if len(set(counts := _counts(comm, tensors, own))) != 1:
        raise Unserved(f"got tensors of {counts} elements; expected {own.numel()} in each")


def _operand(comm: Communicator, values: Tensor, op: Any) -> tuple[Tensor, Any]:
    """What to reduce, and with which of tutti's operators, for any ReduceOp."""
    kind = op.op
    if kind in _NATIVE:
        return values, _NATIVE[kind]
    if kind == ReduceOp.PREMUL_SUM and (values.is_floating_point() or values.is_complex()):
        factor = op.__getstate__()[1]
        return values * (factor.reshape(()) if isinstance(factor, Tensor) else factor), "sum"
    if kind in _BITWISE and not values.is_floating_point() and not values.is_complex():
        # The size of this call stands for the operator, so ranks that disagree about it fail.
        comm.allreduce(values.new_zeros(1 + list(_BITWISE).index(kind), dtype=torch.uint8))
        # Each rank works out the whole result, and the maximum of equal values leaves it as it is.
        rows = comm.allgather(values, out=values.new_empty(comm.size, values.numel()))
        return functools.reduce(_BITWISE[kind], rows.view(torch.uint8)).view(values.dtype), "max"
    raise Unserved(f"does not serve ReduceOp.{kind.name} on {values.dtype}")


def allreduce(comm: Communicator, tensors: Tensors, op: Any) -> None:
    tensor, native = only(tensors), _NATIVE.get(op.op)
    if native and is_dense(tensor):
        comm.allreduce(tensor, native)
        return
    with writing(tensor, reads=True) as out:
        comm.allreduce(*_operand(comm, out, op), out=out)


def allreduce_to(comm: Communicator, output: Tensor, tensor: Tensor, op: Any) -> None:
    with writing(output) as out:
        comm.allreduce(*_operand(comm, flat(tensor), op), out=out)


def allreduce_coalesced(comm: Communicator, tensors: Tensors, op: Any) -> None:
    for tensor in tensors:
        allreduce(comm, [tensor], op)


def reduce(comm: Communicator, tensors: Tensors, op: Any, root: int) -> None:
    with writing(only(tensors), reads=True) as out:
        values, native = _operand(comm, out, op)
        comm.reduce(values, root, native, out=out)


def broadcast(comm: Communicator, tensors: Tensors, root: int) -> None:
    if comm.rank == root:  # its tensor is only read, and so may be an expanded one
        comm.broadcast(dense(only(tensors)), root)
        return
    with writing(only(tensors)) as out:
        comm.broadcast(out, root)


def all_gather(comm: Communicator, output_lists: Sequence[Tensors], inputs: Tensors) -> None:
    outputs, tensor = only(output_lists), only(inputs)
    counts = _counts(comm, outputs, tensor)
    with writing_all(outputs) as out:
        if len(set(counts)) == 1:
            comm.allgather(flat(tensor), out=out)
        else:
            comm.allgatherv(flat(tensor), counts, out=out)


def all_gather_coalesced(comm: Communicator, output_lists: Sequence[Tensors], inputs: Tensors) -> None:
    """`output_lists[rank][i]` gets that rank's `inputs[i]`."""
    if any(len(outputs) != len(inputs) for outputs in output_lists):
        raise Unserved(f"got output lists of {[len(each) for each in output_lists]} tensors; expected {len(inputs)}")
    for index, tensor in enumerate(inputs):
        all_gather(comm, [[outputs[index] for outputs in output_lists]], [tensor])


def all_gather_single(comm: Communicator, outputs: Tensors, inputs: Tensors) -> None:
    for output, tensor in _pairs(outputs, inputs):
        with writing(output) as out:
            comm.allgather(flat(tensor), out=out)


def gather(comm: Communicator, output_lists: Sequence[Tensors], inputs: Tensors, root: int) -> None:
    tensor = only(inputs)
    if comm.rank != root:
        comm.gather(flat(tensor), root)
        return
    _require_even(comm, only(output_lists), tensor)
    with writing_all(output_lists[0]) as out:
        comm.gather(flat(tensor), root, out=out)


def gather_single(comm: Communicator, output: Tensor, tensor: Tensor, root: int) -> None:
    with writing(output, reads=True) as out:
        comm.gather(flat(tensor), root, out=out if comm.rank == root else None)


def scatter(comm: Communicator, outputs: Tensors, input_lists: Sequence[Tensors], root: int) -> None:
    output, values = only(outputs), None
    if comm.rank == root:
        _require_even(comm, only(input_lists), output)
        values = joined(input_lists[0])
    with writing(output) as out:
        comm.scatter(values, root, out=out)


def reduce_scatter(comm: Communicator, outputs: Tensors, input_lists: Sequence[Tensors], op: Any) -> None:
    output, inputs = only(outputs), only(input_lists)
    counts = _counts(comm, inputs, output)
    values, native = _operand(comm, joined(inputs), op)
    with writing(output) as out:
        if len(set(counts)) == 1:
            comm.reduce_scatter(values, native, out=out)
        else:
            comm.reduce_scatterv(values, counts, native, out=out)


def reduce_scatter_single(comm: Communicator, outputs: Tensors, inputs: Tensors, op: Any) -> None:
    for output, tensor in _pairs(outputs, inputs):
        with writing(output) as out:
            comm.reduce_scatter(*_operand(comm, flat(tensor), op), out=out)


def all_to_all(comm: Communicator, outputs: Tensors, inputs: Tensors) -> None:
    sent, received = _counts(comm, inputs), _counts(comm, outputs)
    with writing_all(outputs) as out:
        comm.alltoallv(joined(inputs), sent, received, out=out)


def _split_counts(comm: Communicator, tensor: Tensor, rows: Sequence[int]) -> list[int]:
    """The elements in each rank's rows. No rows mean an even split."""
    total = tensor.shape[0] if tensor.dim() else 1
    if not rows and total % comm.size != 0:
        raise Unserved(f"got a tensor of {total} rows; expected a multiple of {comm.size}, or split sizes")
    rows = rows or [total // comm.size] * comm.size
    if len(rows) != comm.size or sum(rows) != total or min(rows) < 0:
        raise Unserved(f"got split sizes {list(rows)}; expected {comm.size} sizes that add up to {total} rows")
    return [count * math.prod(tensor.shape[1:]) for count in rows]


def all_to_all_single(
    comm: Communicator, output: Tensor, tensor: Tensor, output_rows: Sequence[int], input_rows: Sequence[int]
) -> None:
    sent, received = _split_counts(comm, tensor, input_rows), _split_counts(comm, output, output_rows)
    with writing(output) as out:
        if output_rows or input_rows:
            comm.alltoallv(flat(tensor), sent, received, out=out)
        else:
            comm.alltoall(flat(tensor), out=out)


def all_gather_rows(comm: Communicator, output: Tensor, tensor: Tensor, rows: Sequence[int]) -> None:
    """Rank r gives `rows[r]` rows. No rows mean equal parts."""
    if not rows:
        return all_gather_single(comm, [output], [tensor])
    counts = _split_counts(comm, output, rows)
    with writing(output) as out:
        comm.allgatherv(flat(tensor), counts, out=out)


def reduce_scatter_rows(comm: Communicator, output: Tensor, tensor: Tensor, rows: Sequence[int], op: Any) -> None:
    """Rank r gets `rows[r]` rows. No rows mean equal parts."""
    if not rows:
        return reduce_scatter_single(comm, [output], [tensor], op)
    counts, (values, native) = _split_counts(comm, tensor, rows), _operand(comm, flat(tensor), op)
    with writing(output) as out:
        comm.reduce_scatterv(values, counts, native, out=out)
