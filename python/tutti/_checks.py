"""Checks a call's arguments against each other, and turns them into the library's."""

import ctypes
import math
import numbers
import operator
import struct
from collections.abc import Callable
from typing import Any

from tutti import _shapes
from tutti._arrays import Reader
from tutti._elements import Element, element
from tutti._handle import Handle
from tutti._library import packed
from tutti._shapes import Shape

# A function of the library's, and its arguments between the buffers and the stream: packed, and as they were.
Plan = tuple[Callable[[bytes], int], bytes, tuple[Any, ...]]
# A plan, and then the addresses of its buffers.
Checked = tuple[Plan, tuple[Any, ...]]

_ACTIVATIONS = ("float16", "bfloat16", "float32")
_INDEX = element("int64", 8)


class Checks:
    """It has a method for each call, which raises TypeError or ValueError, and does nothing else."""

    def __init__(self, handle: Handle, read: Reader) -> None:
        self._rank, self._size, self._read = handle.rank, handle.size, read

    def allreduce(self, x: Any, out: Any, op: str) -> Checked:
        addresses, _, count, type_ = self._read_alike(x, out)
        return _plan("allreduce", count * type_.lanes, type_.code, type_.op(op)), addresses

    def reduce(self, x: Any, out: Any, root: int, op: str) -> Checked:
        root = self.rank(root, "root")
        if root == self._rank:
            addresses, _, count, type_ = self._read_alike(x, out)
        else:
            source, _, count, type_ = self._read(x, "x", False)
            addresses = source, 0
        return _plan("reduce", count * type_.lanes, type_.code, type_.op(op), root), addresses

    def broadcast(self, x: Any, out: Any, root: int) -> Checked:
        root = self.rank(root, "root")
        addresses, _, count, type_ = self._read_alike(x, out, root != self._rank)
        return _plan("broadcast", count * type_.lanes, type_.code, root), addresses

    def alltoall(self, x: Any, out: Any) -> Checked:
        addresses, shape, _, type_ = self._read_alike(x, out)
        count = math.prod(_shapes.part(shape, self._size))
        return _plan("alltoall", count * type_.lanes, type_.code), addresses

    def allgather(self, x: Any, out: Any, dim: int) -> Checked:
        source, shape, count, type_ = self._read(x, "x", False)
        target = self._address(out, "out", True, _shapes.joined(shape, self._size, dim), type_)
        rows = math.prod(shape[:dim]) if count else 1
        plan = _plan("allgather_last_dim", rows, count // rows * type_.lanes, type_.code)
        return plan, (source, target)

    def reduce_scatter(self, x: Any, out: Any, op: str) -> Checked:
        source, shape, count, type_ = self._read(x, "x", False)
        target = self._address(out, "out", True, _shapes.part(shape, self._size), type_)
        plan = _plan("reduce_scatter", count // self._size * type_.lanes, type_.code, type_.op(op))
        return plan, (source, target)

    def gather(self, x: Any, out: Any, root: int) -> Checked:
        source, shape, count, type_ = self._read(x, "x", False)
        root, target = self.rank(root, "root"), 0
        if root == self._rank:
            target = self._address(out, "out", True, _shapes.joined(shape, self._size, 0), type_)
        return _plan("gather", count * type_.lanes, type_.code, root), (source, target)

    def scatter(self, x: Any, out: Any, root: int) -> Checked:
        target, shape, count, type_ = self._read(out, "out", True)
        root, source = self.rank(root, "root"), 0
        if root == self._rank:
            source = self._address(x, "x", False, _shapes.joined(shape, self._size, 0), type_)
        return _plan("scatter", count * type_.lanes, type_.code, root), (source, target)

    def allgatherv(self, x: Any, out: Any, counts: tuple[int, ...]) -> Checked:
        addresses, row, type_ = self._read_uneven(x, out, counts[self._rank], sum(counts))
        return _plan("allgatherv", _sizes(counts, row), type_.code), addresses

    def reduce_scatterv(self, x: Any, out: Any, counts: tuple[int, ...], op: str) -> Checked:
        addresses, row, type_ = self._read_uneven(x, out, sum(counts), counts[self._rank])
        return _plan("reduce_scatterv", _sizes(counts, row), type_.code, type_.op(op)), addresses

    def alltoallv(self, x: Any, out: Any, send_counts: tuple[int, ...], recv_counts: tuple[int, ...]) -> Checked:
        addresses, row, type_ = self._read_uneven(x, out, sum(send_counts), sum(recv_counts))
        plan = _plan("alltoallv", _sizes(send_counts, row), _sizes(recv_counts, row), type_.code)
        return plan, addresses

    def allreduce_rmsnorm(
        self, x: Any, out: Any, residual: Any, residual_out: Any, weight: Any, eps: float, unit_offset: bool
    ) -> Checked:
        addresses, shape, _, type_ = self._read_alike(x, out)
        rows, width = _rows(shape, type_)
        old = self._address(residual, "residual", residual is residual_out, shape, type_)
        new = self._address(residual_out, "residual_out", True, shape, type_)
        scales = self._address(weight, "weight", False, (width,), type_)
        if not isinstance(eps, numbers.Real):
            raise TypeError(f"eps is {eps!r}; expected a number")
        plan = _plan("allreduce_rmsnorm_to", rows, width, type_.code, float(eps), bool(unit_offset))
        return plan, (*addresses, old, new, scales)

    def argmax(self, x: Any, out: Any) -> Checked:
        source, shape, _, type_ = self._read(x, "x", False)
        plan = _plan("argmax", *_rows(shape, type_), type_.code)
        return plan, (source, self._address(out, "out", True, shape[:-1], _INDEX))

    def transfer(self, array: Any, name: str, peer: int, incoming: bool) -> Checked:
        address, _, count, type_ = self._read(array, name, incoming)
        plan = _plan("recv" if incoming else "send", count * type_.lanes, type_.code, self.rank(peer, "peer"))
        return plan, (address,)

    def rank(self, rank: int, name: str) -> int:
        try:
            rank = operator.index(rank)
        except TypeError:
            raise TypeError(f"{name} is {rank!r}; expected an integer") from None
        if not 0 <= rank < self._size:
            raise ValueError(f"{name} is {rank}; expected a rank from 0 to {self._size - 1}")
        return rank

    def _address(self, array: Any, name: str, written: bool, shape: Shape, type_: Element) -> Any:
        """Of an array whose shape and type are known."""
        address, its_shape, _, its_type = self._read(array, name, written)
        if its_type.name != type_.name:
            raise TypeError(f"{name} has dtype {its_type.name}; expected {type_.name}")
        _shapes.require(name, its_shape, shape)
        return address

    def _read_alike(self, x: Any, out: Any, written: bool = True) -> tuple[tuple[Any, Any], Shape, int, Element]:
        """`written` says whether a call in place changes `x`."""
        source, shape, count, type_ = self._read(x, "x", written and out is x)
        target = source if out is x else self._address(out, "out", True, shape, type_)
        return (source, target), shape, count, type_

    def _read_uneven(self, x: Any, out: Any, rows_in: int, rows_out: int) -> tuple[tuple[Any, Any], int, Element]:
        """Also gives the length of a row, in lanes."""
        source, shape, _, type_ = self._read(x, "x", False)
        if _shapes.length(shape) != rows_in:
            raise ValueError(f"x has shape {shape}; expected the {rows_in} rows that the counts give it")
        target = self._address(out, "out", True, _shapes.with_length(shape, rows_out), type_)
        return (source, target), math.prod(shape[1:]) * type_.lanes, type_


def _plan(name: str, *arguments: "float | ctypes.Array[ctypes.c_size_t]") -> Plan:
    words = [ctypes.addressof(each) if isinstance(each, ctypes.Array) else each for each in arguments]
    layout = "".join("d" if isinstance(each, float) else "q" for each in words)
    return packed(name), struct.pack(layout, *words), arguments


def _sizes(counts: tuple[int, ...], row: int) -> "ctypes.Array[ctypes.c_size_t]":
    return (ctypes.c_size_t * len(counts))(*[count * row for count in counts])


def _rows(shape: Shape, type_: Element) -> tuple[int, int]:
    """How many a fused step works on, and their width."""
    if type_.name not in _ACTIVATIONS:
        raise TypeError(f"x has dtype {type_.name}; expected one of {', '.join(_ACTIVATIONS)}")
    if not shape:
        raise ValueError("x has shape (); expected at least one dimension")
    return math.prod(shape[:-1]), shape[-1]
