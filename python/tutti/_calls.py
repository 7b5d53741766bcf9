"""Eager calls, which may cost only a few microseconds more than from C++.

Checking a call's arguments takes longer than that, but an engine makes the same few calls over and over. So a call only
glances at each array, for its address and its form, and looks the forms up among those that have passed the checks.
"""

import contextlib
import functools
import itertools
import struct
import sys
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tutti import _arrays, _dlpack
from tutti._checks import Checked, Checks, Plan
from tutti._handle import Handle
from tutti._interrupt import pending
from tutti._library import Error, Refused, Transfer

_MOST_PLANS = 4096
# The communicator and the buffers, ahead of a plan's arguments; and the stream, behind them.
_ONE_BUFFER, _TWO_BUFFERS, _FIVE_BUFFERS = (struct.Struct("P" * (1 + buffers)).pack for buffers in (1, 2, 5))
_STREAM = struct.Struct("P").pack
_NO_STREAM = _STREAM(0)

# A compiled graph names its communicator by key.
by_key: "weakref.WeakValueDictionary[str, Calls]" = weakref.WeakValueDictionary()
_keys = itertools.count()


def _on_two_arrays(check: Callable[..., Checked]) -> Callable[..., None]:
    def call(self: "Calls", x: Any, out: Any, *parameters: object) -> None:
        key = plan = None
        try:
            source, x_form = self._glances[type(x)](x)
            target, out_form = (source, 0) if out is x else self._glances[type(out)](out)
            plan = self._plans.get(key := (check, x_form, out_form, parameters))
        except Exception:  # the checks name the cause
            key = None
        if plan is None:
            plan, (source, target) = self._learn(key, (x, out), parameters, check(self._checks, x, out, *parameters))
        stream = _STREAM(self._stream()) if self._stream else _NO_STREAM
        status = plan[0](_TWO_BUFFERS(self.handle.pointer, source, target) + plan[1] + stream)
        if status or pending or self._has_borrowed:
            self._finish(status)

    return call


class Calls:
    """A communicator's calls, with all their outputs given. A collective leaves it to its caller to count what it
    raises."""

    order: Any  # torch.compile's; see _compile.py

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        self.key = f"communicator {next(_keys)}"
        by_key[self.key] = self
        self._library = handle.library
        self._checks = Checks(handle, self._read)
        self._glances: dict[type, _arrays.Glance] = {type(None): lambda _: (0, None)}
        self._plans: dict[Hashable, Plan] = {}
        self._stream: Callable[[], int] | None = None if handle.device == "host" else self._find_stream
        self._has_borrowed = False

    allreduce = _on_two_arrays(Checks.allreduce)
    reduce = _on_two_arrays(Checks.reduce)
    broadcast = _on_two_arrays(Checks.broadcast)
    alltoall = _on_two_arrays(Checks.alltoall)
    allgather = _on_two_arrays(Checks.allgather)
    reduce_scatter = _on_two_arrays(Checks.reduce_scatter)
    gather = _on_two_arrays(Checks.gather)
    scatter = _on_two_arrays(Checks.scatter)
    allgatherv = _on_two_arrays(Checks.allgatherv)
    reduce_scatterv = _on_two_arrays(Checks.reduce_scatterv)
    alltoallv = _on_two_arrays(Checks.alltoallv)
    argmax = _on_two_arrays(Checks.argmax)

    def allreduce_rmsnorm(
        self, x: Any, out: Any, residual: Any, residual_out: Any, weight: Any, eps: float, unit_offset: bool
    ) -> None:
        key = plan = None
        glances = self._glances
        try:
            source, x_form = glances[type(x)](x)
            target, out_form = (source, 0) if out is x else glances[type(out)](out)
            old, old_form = glances[type(residual)](residual)
            new, new_form = (old, 0) if residual_out is residual else glances[type(residual_out)](residual_out)
            scales, weight_form = glances[type(weight)](weight)
            plan = self._plans.get(key := (x_form, out_form, old_form, new_form, weight_form, eps, unit_offset))
        except Exception:
            key = None
        if plan is None:
            arrays = x, out, residual, residual_out, weight
            checked = self._checks.allreduce_rmsnorm(*arrays, eps, unit_offset)
            plan, (source, target, old, new, scales) = self._learn(key, arrays, (eps, unit_offset), checked)
        stream = _STREAM(self._stream()) if self._stream else _NO_STREAM
        status = plan[0](_FIVE_BUFFERS(self.handle.pointer, source, target, old, new, scales) + plan[1] + stream)
        if status or pending or self._has_borrowed:
            self._finish(status)

    def barrier(self) -> None:
        self._finish(self._library.tutti_barrier(self.handle.pointer, self._stream and self._stream()))

    def send(self, x: Any, peer: int) -> None:
        self._transfer(x, "x", peer, False)

    def recv(self, out: Any, peer: int) -> None:
        self._transfer(out, "out", peer, True)

    def send_recv(
        self, sent: Sequence[Any], to: Sequence[int], received: Sequence[Any], sources: Sequence[int], as_bytes: bool
    ) -> None:
        group = (Transfer * (len(sent) + len(received)))()
        addresses: list[object] = []  # a borrowed one must outlive the call
        try:
            for name, arrays, peers, incoming in ("sends", sent, to, False), ("recvs", received, sources, True):
                for place, array in enumerate(arrays):
                    (_, _, numbers), address = self._plan_transfer(array, f"{name}[{place}]", peers[place], incoming)
                    group[len(addresses)] = Transfer(address, *numbers, incoming)
                    addresses.append(address)
        except Exception:
            for peers, incoming in (to, False), (sources, True):
                for peer in peers:
                    self.refuse_transfer(peer, incoming)
            raise
        stream = self._stream and self._stream()
        call = self._library.tutti_send_recv_bytes if as_bytes else self._library.tutti_send_recv
        self._finish(call(self.handle.pointer, group, len(addresses), stream))

    def count_refusal(self, error: Exception) -> None:
        """Of a collective, unless it came from the library."""
        self._has_borrowed = False
        if not isinstance(error, Error | Refused):
            self._library.tutti_refuse_collective(self.handle.pointer)

    def refuse_transfer(self, peer: int, incoming: bool) -> None:
        """One that names no rank has no other end to fall out of step with."""
        self._has_borrowed = False
        with contextlib.suppress(TypeError, ValueError):
            self._library.tutti_refuse_transfer(self.handle.pointer, self._checks.rank(peer, "peer"), bool(incoming))

    def _transfer(self, array: Any, name: str, peer: int, incoming: bool) -> None:
        try:
            plan, address = self._plan_transfer(array, name, peer, incoming)
        except Exception:
            self.refuse_transfer(peer, incoming)
            raise
        stream = _STREAM(self._stream()) if self._stream else _NO_STREAM
        self._finish(plan[0](_ONE_BUFFER(self.handle.pointer, address) + plan[1] + stream))

    def _plan_transfer(self, array: Any, name: str, peer: int, incoming: bool) -> tuple[Plan, object]:
        key = plan = None
        try:
            address, form = self._glances[type(array)](array)
            plan = self._plans.get(key := (form, peer, incoming))
        except Exception:
            key = None
        if plan is None:
            plan, (address,) = self._learn(key, (array,), (peer,), self._checks.transfer(array, name, peer, incoming))
        return plan, address

    def _learn(
        self, key: Hashable, arrays: tuple[Any, ...], parameters: tuple[object, ...], checked: Checked
    ) -> Checked:
        # A tensor may serve as a rank, and would be the same key after its value had changed.
        are_values = all(isinstance(each, int | float | str | tuple) for each in parameters)
        if key is not None and are_values and all(map(_arrays.form_tells_all, arrays)):
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[key] = checked[0]
        return checked

    def _read(self, array: Any, name: str, written: bool) -> _arrays.Buffer:
        device, torch, numpy = self.handle.device, sys.modules.get("torch"), sys.modules.get("numpy")
        glance: _arrays.Glance
        if numpy and isinstance(array, numpy.ndarray):
            buffer, glance = _arrays.read_numpy(array, name, written, device), _arrays.glance_at_numpy
        elif torch and isinstance(array, torch.Tensor):
            buffer = _arrays.read_torch(array, name, device)
            glance = _arrays.glance_at_cpu_tensor if device == "host" else _arrays.glance_at_gpu_tensor
        elif hasattr(array, "__dlpack__"):
            self._has_borrowed = device != "host"
            return _dlpack.read(array, name, written, device, (self._stream() or None) if self._stream else None)
        else:
            raise _arrays.not_an_array(name, array)
        self._glances[type(array)] = glance
        return buffer

    def _finish(self, status: int) -> None:
        has_borrowed, self._has_borrowed = self._has_borrowed, False
        if status or pending:
            self.handle.require(status)
        if has_borrowed:  # DLPack has no way to make an array's owner wait for this stream
            self.handle.require(self._library.tutti_synchronize(self.handle.pointer))

    def _find_stream(self) -> int:
        """torch's current stream, or the default one while torch is not using the GPU."""
        torch = sys.modules.get("torch")
        if torch is None or not torch.cuda.is_initialized():
            return 0
        # `torch.cuda.current_stream` takes several microseconds. Compiled graphs and Triton call this too.
        current: Callable[[int], int] = torch._C._cuda_getCurrentRawStream
        self._stream = functools.partial(current, int(self.handle.device.partition(":")[2]))
        return self._stream()
