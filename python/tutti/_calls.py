"""Checks a call's arrays against each other, and hands them to the library.

Everything here is paid on every eager call, which may cost only a few microseconds more than from C++.
"""

import contextlib
import ctypes
import functools
import itertools
import math
import numbers
import operator
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from tutti import _arrays, _dlpack, _shapes
from tutti._arrays import Buffer, Reader
from tutti._elements import Element, element
from tutti._handle import Handle
from tutti._interrupt import pending
from tutti._library import Error, Refused, Transfer
from tutti._shapes import Shape

_ACTIVATIONS = ("float16", "bfloat16", "float32")
_INDEX = element("int64", 8)

# A compiled graph names its communicator by key.
by_key: "weakref.WeakValueDictionary[str, Calls]" = weakref.WeakValueDictionary()
_keys = itertools.count()


class Calls:
    """A communicator's eager calls, with all their outputs given. Those of collectives leave it to their caller to
    count what they raise."""

    order: Any  # torch.compile's; see _compile.py

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.key = f"communicator {next(_keys)}"
        by_key[self.key] = self
        self._library = handle.library
        self._readers: dict[type, Reader] = {}
        self._torch_stream: Callable[[], int] | None = None
        self._is_on_host = handle.device == "host"
        self._has_borrowed = False

    def count_refusal(self, error: Exception) -> None:
        if not isinstance(error, Error | Refused):
            self._library.tutti_refuse_collective(self.handle.pointer)

    def allreduce(self, x: Any, out: Any, op: str) -> None:
        source, target, _, count, type_ = self._read_alike(x, out)
        call = self._library.tutti_allreduce
        self._finish(
            call(self.handle.pointer, source, target, count * type_.lanes, type_.code, type_.op(op), self._stream())
        )

    def reduce(self, x: Any, out: Any, root: int, op: str) -> None:
        root = self._rank(root, "root")
        if root == self.handle.rank:
            source, target, _, count, type_ = self._read_alike(x, out)
        else:
            (source, _, count, type_), target = self._read(x, "x", False), None
        self._run(self._library.tutti_reduce, source, target, count * type_.lanes, type_.code, type_.op(op), root)

    def broadcast(self, x: Any, out: Any, root: int) -> None:
        source, target, _, count, type_ = self._read_alike(x, out, root != self.handle.rank)
        self._run(
            self._library.tutti_broadcast, source, target, count * type_.lanes, type_.code, self._rank(root, "root")
        )

    def alltoall(self, x: Any, out: Any) -> None:
        source, target, shape, count, type_ = self._read_alike(x, out)
        _shapes.part(shape, self.handle.size)
        self._run(self._library.tutti_alltoall, source, target, count // self.handle.size * type_.lanes, type_.code)

    def allgather(self, x: Any, out: Any, dim: int) -> None:
        source, shape, count, type_ = self._read(x, "x", False)
        target = self._address(out, "out", True, _shapes.joined(shape, self.handle.size, dim), type_)
        rows = math.prod(tuple(shape)[:dim]) if dim and count else 1
        self._run(self._library.tutti_allgather_last_dim, source, target, rows, count // rows * type_.lanes, type_.code)

    def reduce_scatter(self, x: Any, out: Any, op: str) -> None:
        source, shape, count, type_ = self._read(x, "x", False)
        target = self._address(out, "out", True, _shapes.part(shape, self.handle.size), type_)
        count = count // self.handle.size * type_.lanes
        self._run(self._library.tutti_reduce_scatter, source, target, count, type_.code, type_.op(op))

    def gather(self, x: Any, out: Any, root: int) -> None:
        source, shape, count, type_ = self._read(x, "x", False)
        root, target = self._rank(root, "root"), None
        if root == self.handle.rank:
            target = self._address(out, "out", True, _shapes.joined(shape, self.handle.size, 0), type_)
        self._run(self._library.tutti_gather, source, target, count * type_.lanes, type_.code, root)

    def scatter(self, x: Any, out: Any, root: int) -> None:
        target, shape, count, type_ = self._read(out, "out", True)
        root, source = self._rank(root, "root"), None
        if root == self.handle.rank:
            source = self._address(x, "x", False, _shapes.joined(shape, self.handle.size, 0), type_)
        self._run(self._library.tutti_scatter, source, target, count * type_.lanes, type_.code, root)

    def allgatherv(self, x: Any, out: Any, counts: list[int]) -> None:
        source, target, row, type_ = self._read_uneven(x, out, counts[self.handle.rank], sum(counts))
        self._run(self._library.tutti_allgatherv, source, target, _sizes(counts, row), type_.code)

    def reduce_scatterv(self, x: Any, out: Any, counts: list[int], op: str) -> None:
        source, target, row, type_ = self._read_uneven(x, out, sum(counts), counts[self.handle.rank])
        self._run(self._library.tutti_reduce_scatterv, source, target, _sizes(counts, row), type_.code, type_.op(op))

    def alltoallv(self, x: Any, out: Any, send_counts: list[int], recv_counts: list[int]) -> None:
        source, target, row, type_ = self._read_uneven(x, out, sum(send_counts), sum(recv_counts))
        sent, received = _sizes(send_counts, row), _sizes(recv_counts, row)
        self._run(self._library.tutti_alltoallv, source, target, sent, received, type_.code)

    def barrier(self) -> None:
        self._run(self._library.tutti_barrier)

    def allreduce_rmsnorm(
        self, x: Any, out: Any, residual: Any, residual_out: Any, weight: Any, eps: float, unit_offset: bool
    ) -> None:
        source, target, shape, count, type_ = self._read_alike(x, out)
        width = _width(shape, type_)
        if residual is residual_out:
            old = new = self._address(residual, "residual", True, shape, type_)
        else:
            old = self._address(residual, "residual", False, shape, type_)
            new = self._address(residual_out, "residual_out", True, shape, type_)
        scales = self._address(weight, "weight", False, (width,), type_)
        if type(eps) is not float and not isinstance(eps, numbers.Real):
            raise TypeError(f"eps is {eps!r}; expected a number")
        rows = count // width if width else 0
        call = self._library.tutti_allreduce_rmsnorm_to
        self._finish(
            call(
                self.handle.pointer,
                source,
                target,
                old,
                new,
                scales,
                rows,
                width,
                type_.code,
                eps,
                bool(unit_offset),
                self._stream(),
            )
        )

    def argmax(self, x: Any, out: Any) -> None:
        source, shape, _, type_ = self._read(x, "x", False)
        width, leading = _width(shape, type_), tuple(shape)[:-1]
        target = self._address(out, "out", True, leading, _INDEX)
        self._run(self._library.tutti_argmax, source, target, math.prod(leading), width, type_.code)

    def send(self, x: Any, peer: int) -> None:
        self._transfer(self._library.tutti_send, x, "x", peer, False)

    def recv(self, out: Any, peer: int) -> None:
        self._transfer(self._library.tutti_recv, out, "out", peer, True)

    def send_recv(
        self, sent: Sequence[Any], to: Sequence[int], received: Sequence[Any], sources: Sequence[int]
    ) -> None:
        listed = [(array, peer, False) for array, peer in zip(sent, to, strict=True)]
        listed += [(array, peer, True) for array, peer in zip(received, sources, strict=True)]
        group = (Transfer * len(listed))()
        addresses = []  # a borrowed one must outlive the call
        try:
            for place, (array, peer, incoming) in enumerate(listed):
                name = f"recvs[{place - len(sent)}]" if incoming else f"sends[{place}]"
                address, _, count, type_ = self._read(array, name, incoming)
                addresses.append(address)
                group[place] = Transfer(address, count * type_.lanes, type_.code, self._rank(peer, "peer"), incoming)
        except Exception:
            for _array, peer, incoming in listed:
                self.refuse_transfer(peer, incoming)
            raise
        self._run(self._library.tutti_send_recv, group, len(listed))

    def refuse_transfer(self, peer: int, incoming: bool) -> None:
        """One that names no rank has no other end to fall out of step with."""
        with contextlib.suppress(TypeError, ValueError):
            self._library.tutti_refuse_transfer(self.handle.pointer, self._rank(peer, "peer"), bool(incoming))

    def _transfer(self, call: Callable[..., int], array: Any, name: str, peer: int, incoming: bool) -> None:
        try:
            address, _, count, type_ = self._read(array, name, incoming)
            peer = self._rank(peer, "peer")
        except Exception:
            self.refuse_transfer(peer, incoming)
            raise
        self._run(call, address, count * type_.lanes, type_.code, peer)

    def _run(self, call: Callable[..., int], *arguments: object) -> None:
        self._finish(call(self.handle.pointer, *arguments, self._stream()))

    def _finish(self, status: int) -> None:
        if status or pending:
            self.handle.require(status)
        if self._has_borrowed:  # DLPack has no way to make an array's owner wait for this stream
            self._has_borrowed = False
            self.handle.require(self._library.tutti_synchronize(self.handle.pointer))

    def _stream(self) -> int | None:
        """torch's current stream, or the default one while torch is not using the GPU."""
        if self._is_on_host:
            return None
        if self._torch_stream is None:
            torch = sys.modules.get("torch")
            if torch is None or not torch.cuda.is_initialized():
                return None
            # `torch.cuda.current_stream` takes several microseconds. Compiled graphs and Triton call this too.
            index = int(self.handle.device.partition(":")[2])
            self._torch_stream = functools.partial(torch._C._cuda_getCurrentRawStream, index)
        return self._torch_stream()

    def _rank(self, rank: int, name: str) -> int:
        try:
            rank = operator.index(rank)
        except TypeError:
            raise TypeError(f"{name} is {rank!r}; expected an integer") from None
        if not 0 <= rank < self.handle.size:
            raise ValueError(f"{name} is {rank}; expected a rank from 0 to {self.handle.size - 1}")
        return rank

    def _read(self, array: Any, name: str, written: bool) -> Buffer:
        return (self._readers.get(type(array)) or self._reader_for(array))(array, name, written)

    def _reader_for(self, array: Any) -> Reader:
        torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
        if torch and isinstance(array, torch.Tensor):
            reader = _arrays.torch_reader(type(array), self.handle.device)
        elif numpy and isinstance(array, numpy.ndarray):
            reader = _arrays.numpy_reader(self.handle.device)
        else:
            return self._borrow
        self._readers[type(array)] = reader
        return reader

    def _borrow(self, array: Any, name: str, written: bool) -> Buffer:
        if not hasattr(array, "__dlpack__"):
            raise _arrays.not_an_array(name, array)
        buffer = _dlpack.read(array, name, written, self.handle.device, self._stream())
        self._has_borrowed = not self._is_on_host
        return buffer

    def _address(self, array: Any, name: str, written: bool, shape: Shape, type_: Element) -> Any:
        """Of an array whose shape and type are known."""
        address, its_shape, _, its_type = (self._readers.get(type(array)) or self._reader_for(array))(
            array, name, written
        )
        if its_type is not type_:
            raise TypeError(f"{name} has dtype {its_type.name}; expected {type_.name}")
        if its_shape != shape:
            _shapes.require(name, its_shape, shape)
        return address

    def _read_alike(self, x: Any, out: Any, written: bool = True) -> tuple[Any, Any, Shape, int, Element]:
        """`written` says whether a call in place changes `x`."""
        source, shape, count, type_ = (self._readers.get(type(x)) or self._reader_for(x))(x, "x", written and out is x)
        return source, source if out is x else self._address(out, "out", True, shape, type_), shape, count, type_

    def _read_uneven(self, x: Any, out: Any, rows_in: int, rows_out: int) -> tuple[Any, Any, int, Element]:
        """Also gives the length of a row, in lanes."""
        source, shape, _, type_ = self._read(x, "x", False)
        if _shapes.length(shape) != rows_in:
            raise ValueError(f"x has shape {tuple(shape)}; expected the {rows_in} rows that the counts give it")
        target = self._address(out, "out", True, _shapes.with_length(shape, rows_out), type_)
        return source, target, math.prod(tuple(shape)[1:]) * type_.lanes, type_


def _sizes(counts: list[int], row: int) -> "ctypes.Array[ctypes.c_size_t]":
    return (ctypes.c_size_t * len(counts))(*[count * row for count in counts])


def _width(shape: Shape, type_: Element) -> int:
    """Of the rows that a fused step works on."""
    if type_.name not in _ACTIVATIONS:
        raise TypeError(f"x has dtype {type_.name}; expected one of {', '.join(_ACTIVATIONS)}")
    if not shape:
        raise ValueError("x has shape (); expected at least one dimension")
    return shape[-1]
