"""The public class: its defaults, the outputs that it allocates, and its documentation."""

import ctypes
import functools
import secrets
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from types import TracebackType
from typing import Any, Concatenate, Literal, NoReturn, ParamSpec, Protocol, TypeVar

from tutti import _library, _setup, _shapes
from tutti._arrays import empty, shape_of
from tutti._calls import Calls
from tutti._handle import Handle
from tutti._library import text
from tutti._store import StoreAllgather


class SupportsDLPack(Protocol):
    """A torch tensor, a NumPy array, or any other array that has DLPack."""

    def __dlpack_device__(self) -> tuple[Any, int]: ...


Array = TypeVar("Array", bound=SupportsDLPack)
Op = Literal["sum", "prod", "min", "max", "avg"]

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class PathInfo:
    """One of the ways by which this rank reaches a peer."""

    peer: int
    kind: str  # "shm", "direct", "forwarded", "relayed" or "tcp"
    via: tuple[int, ...]  # the ranks on the way, nearest first
    local_device: str  # of RDMA
    remote_device: str
    mtu: int
    text: str  # all of this, as the log prints it


@dataclass(frozen=True)
class PathStats:
    """What this rank has sent on a path since set-up."""

    bytes: int
    writes: int
    errors: int  # how often the path has died
    up: bool
    bytes_given: int  # what `bytes` would be without packing


def _collective(
    method: Callable[Concatenate["Communicator", _Parameters], _Result],
) -> Callable[Concatenate["Communicator", _Parameters], _Result]:
    """Counts what the method raises as a refusal, or this rank's next call could meet the others' previous one."""

    @functools.wraps(method)
    def counted(self: "Communicator", /, *args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        try:
            return method(self, *args, **kwargs)
        except Exception as error:
            self._eager.count_refusal(error)
            raise

    return counted


class Communicator:
    """One rank's end of a group of 1 to 16 ranks, which must all make the same collective calls in the same order.

    Arrays must be contiguous and on the communicator's device. On a GPU a call is queued on torch's current stream, and
    may be captured in a graph; `synchronize` tells whether it went well. On the host a call blocks.

    A call whose result has the shape of `x` works in place unless it is given `out`. The others allocate their result
    unless they are given `out`. Each returns its result.

    Wrong arguments raise TypeError or ValueError and write nothing. If all ranks refuse a call they can go on; if only
    some do, the communicator fails. A failure raises `tutti.Error`, and sticks.
    """

    rank: int
    size: int
    device: str  # "host", "cuda:N" or "hip:N"

    def __init__(
        self,
        rank: int | None = None,
        size: int | None = None,
        *,
        device: object = None,
        address: str | None = None,
        allgather: Callable[[bytes], Sequence[bytes]] | None = None,
        **settings: object,
    ) -> None:
        """Joins the other ranks. Whatever is left out comes from the launcher's variables and from TUTTI_*.

        Args:
            device: "cpu", "cuda", "cuda:1" or a torch.device.
            address: "host:port", where rank 0 listens.
            allgather: Takes this rank's bytes and returns every rank's, in rank order. It replaces the address.
            settings: Any other setting by name, such as timeout=60, transport="tcp" or on_failure="exit".
        """
        self._adopt(_setup.create(rank, size, device, address, allgather, settings))

    @classmethod
    def from_store(
        cls, store: Any, rank: int, size: int, *, poll: Callable[[], object] | None = None, **options: Any
    ) -> "Communicator":
        """Joins the others through a torch.distributed.Store. Unless a token is set, they share a random one.

        `poll` is called now and then while a rank is late. What it raises ends the set-up.
        """
        timeout = options.get("timeout")
        limit = _setup.seconds(store.timeout if timeout is None else timeout)
        allgather = StoreAllgather(store, rank, size, limit, poll)
        try:
            drawn = allgather.meet(secrets.token_hex(32).encode())[0]
            if options.get("token") is None and not _setup.variable("TUTTI_TOKEN"):
                options["token"] = drawn
            return cls(rank, size, allgather=allgather, **options)
        except BaseException as error:
            allgather.give_up(error)
            raise

    @classmethod
    def from_group(cls, group: Any = None, **options: Any) -> "Communicator":
        """Joins the ranks of a torch.distributed process group of any back end; by default, of the world."""
        import torch.distributed as dist

        rank, size = dist.get_rank(group), dist.get_world_size(group)
        if rank < 0:
            raise ValueError("this process is not a member of the group")
        store = dist.distributed_c10d._get_process_group_store(group or dist.distributed_c10d._get_default_group())
        return cls.from_store(store, rank, size, **options)

    # Collectives.

    @_collective
    def allreduce(self, x: Array, op: Op = "sum", *, out: Array | None = None) -> Array:
        """Combines all ranks' `x` in rank order, and gives all ranks the same bits."""
        out = x if out is None else out
        self._calls().allreduce(x, out, op)
        return out

    @_collective
    def reduce(self, x: Array, root: int, op: Op = "sum", *, out: Array | None = None) -> Array | None:
        """Gives the all-reduce to `root` alone. The others write nothing and return None."""
        out = None if root != self.rank else x if out is None else out
        self._calls().reduce(x, out, root, op)
        return out

    @_collective
    def broadcast(self, x: Array, root: int, *, out: Array | None = None) -> Array:
        """Gives every rank the `x` of `root`."""
        out = x if out is None else out
        self._calls().broadcast(x, out, root)
        return out

    @_collective
    def alltoall(self, x: Array, *, out: Array | None = None) -> Array:
        """Cuts `x` into one part a rank along the first dimension, and gives rank r every rank's part r."""
        out = x if out is None else out
        self._calls().alltoall(x, out)
        return out

    @_collective
    def allgather(self, x: Array, *, dim: int = 0, out: Array | None = None) -> Array:
        """Joins all ranks' `x` along `dim`, in rank order."""
        if out is None:
            out = empty(x, _shapes.joined(shape_of(x, "x"), self.size, dim))
        self._calls().allgather(x, out, dim)
        return out

    @_collective
    def reduce_scatter(self, x: Array, op: Op = "sum", *, out: Array | None = None) -> Array:
        """Cuts the all-reduce into one part a rank along the first dimension, and gives rank r part r."""
        if out is None:
            out = empty(x, _shapes.part(shape_of(x, "x"), self.size))
        self._calls().reduce_scatter(x, out, op)
        return out

    @_collective
    def gather(self, x: Array, root: int, *, out: Array | None = None) -> Array | None:
        """Gives the all-gather to `root` alone. The others write nothing and return None."""
        if root != self.rank:
            out = None
        elif out is None:
            out = empty(x, _shapes.joined(shape_of(x, "x"), self.size, 0))
        self._calls().gather(x, out, root)
        return out

    @_collective
    def scatter(self, x: Array | None, root: int, *, out: Array) -> Array:
        """Cuts the `x` of `root` along the first dimension, and gives rank r part r. The others' `x` is ignored."""
        self._calls().scatter(x if root == self.rank else None, out, root)
        return out

    @_collective
    def allgatherv(self, x: Array, counts: Sequence[int], *, out: Array | None = None) -> Array:
        """An all-gather in which rank r's `x` has `counts[r]` rows. All ranks pass the same counts."""
        counts = _shapes.counts(counts, "counts", self.size)
        if out is None:
            out = empty(x, _shapes.with_length(shape_of(x, "x"), sum(counts)))
        self._calls().allgatherv(x, out, counts)
        return out

    @_collective
    def reduce_scatterv(self, x: Array, counts: Sequence[int], op: Op = "sum", *, out: Array | None = None) -> Array:
        """A reduce-scatter in which rank r gets `counts[r]` rows. All ranks pass the same counts."""
        counts = _shapes.counts(counts, "counts", self.size)
        if out is None:
            out = empty(x, _shapes.with_length(shape_of(x, "x"), counts[self.rank]))
        self._calls().reduce_scatterv(x, out, counts, op)
        return out

    @_collective
    def alltoallv(
        self, x: Array, send_counts: Sequence[int], recv_counts: Sequence[int], *, out: Array | None = None
    ) -> Array:
        """An all-to-all in which this rank sends rank r `send_counts[r]` rows, and gets `recv_counts[r]` from it."""
        send_counts = _shapes.counts(send_counts, "send_counts", self.size)
        recv_counts = _shapes.counts(recv_counts, "recv_counts", self.size)
        if out is None:
            out = empty(x, _shapes.with_length(shape_of(x, "x"), sum(recv_counts)))
        self._calls().alltoallv(x, out, send_counts, recv_counts)
        return out

    @_collective
    def barrier(self) -> None:
        """Ends once all ranks have come to it. On a GPU it holds up the stream, not the calling thread."""
        self._calls().barrier()

    # Fused steps.

    @_collective
    def allreduce_rmsnorm(
        self,
        x: Array,
        residual: Array | None,
        weight: Array,
        eps: float = 1e-6,
        *,
        unit_offset: bool = False,
        out: Array | None = None,
        residual_out: Array | None = None,
    ) -> tuple[Array, Array]:
        """Adds the sum of all ranks' `x` to `residual`, and normalises that along the last dimension.

        Returns the normalised rows, scaled by `weight` or with `unit_offset` by 1 + `weight`, and the new residual.
        That replaces the old one unless `residual_out` is given. With no `residual` it is the sum itself.
        """
        out = x if out is None else out
        if residual is None:
            zeros = empty(x, shape_of(x, "x"))
            zeros[...] = -0.0  # adding +0 would change the sign of a sum that is -0
            residual = zeros
        residual_out = residual if residual_out is None else residual_out
        self._calls().allreduce_rmsnorm(x, out, residual, residual_out, weight, eps, unit_offset)
        return out, residual_out

    @_collective
    def argmax(self, x: Array, *, out: Any = None) -> Any:
        """The int64 index of each row's largest element, as if all ranks' `x` were joined along the last dimension.

        Ranks may differ in that dimension. Of equal elements the first wins.
        """
        if out is None:
            out = empty(x, shape_of(x, "x")[:-1], indices=True)
        self._calls().argmax(x, out)
        return out

    # Between two ranks. A rank's nth send to a peer meets that peer's nth recv from it.

    def send(self, x: SupportsDLPack, peer: int) -> None:
        """It may wait for the peer's `recv`, so ranks that send to each other must use `send_recv`."""
        self._calls().send(x, peer)

    def recv(self, out: Array, peer: int) -> Array:
        """`out` must have the dtype and the number of elements of what the peer sends."""
        self._calls().recv(out, peer)
        return out

    def send_recv(
        self,
        sends: Iterable[tuple[SupportsDLPack, int]] = (),
        recvs: Iterable[tuple[SupportsDLPack, int]] = (),
        *,
        as_bytes: bool = False,
    ) -> None:
        """Sends and receives that progress together. Each is an array and a peer.

        With `as_bytes` each message counts as uint8, so its two ends may differ in dtype. It may still be packed.
        """
        sends, recvs = list(sends), list(recvs)
        self._calls().send_recv(
            [array for array, _ in sends],
            [peer for _, peer in sends],
            [array for array, _ in recvs],
            [peer for _, peer in recvs],
            bool(as_bytes),
        )

    # The communicator itself.

    @_collective
    def split(self, color: int | None, key: int = 0) -> "Communicator | None":
        """Makes a communicator of the ranks that pass the same `color`, in the order of `key` and then of rank.

        All ranks call it. One whose color is None or negative joins none.
        """
        color, key = -1 if color is None else _setup.c_int(color, "color"), _setup.c_int(key, "key")
        pointer = ctypes.c_void_p()
        status = self._library.tutti_comm_split(self._handle.pointer, color, key, pointer)
        made = None
        if pointer.value is not None:
            made = object.__new__(type(self))
            made._adopt(Handle(pointer.value))
        self._handle.require(status)
        return made

    def check(self) -> None:
        """Raises `tutti.Error` if anything has failed. It does not wait."""
        self._handle.require(self._library.tutti_check(self._handle.pointer))

    def has_closed(self, peer: int) -> bool:
        """Whether this rank has heard that `peer` has closed its end."""
        return bool(self._library.tutti_has_closed(self._handle.pointer, _setup.c_int(peer, "peer")))

    def synchronize(self) -> None:
        """Waits for this communicator's calls on the GPU, those of replayed graphs too, and then checks."""
        self._handle.require(self._library.tutti_synchronize(self._handle.pointer))

    def set_timeout(self, timeout: float | timedelta) -> None:
        """Changes how long this rank waits for a late peer, also in a call that is waiting now. 0 means for ever."""
        self._handle.require(self._library.tutti_set_timeout(self._handle.pointer, _setup.seconds(timeout)))

    def describe(self) -> list[PathInfo]:
        """Every path to every peer."""
        return [
            PathInfo(
                path.peer,
                text(path.kind),
                tuple(path.via[: path.via_count]),
                text(path.local_device),
                text(path.remote_device),
                path.mtu,
                text(path.text),
            )
            for path in self._list(self._library.tutti_describe, _library.Path)
        ]

    def stats(self) -> list[PathStats]:
        """What each of those paths has carried, in the same order."""
        paths = self._list(self._library.tutti_stats, _library.Traffic)
        return [PathStats(path.bytes, path.writes, path.errors, bool(path.up), path.bytes_given) for path in paths]

    def refuse_collective(self) -> None:
        """For a layer above that refuses a collective before it gets here. It must count that, once."""
        self._library.tutti_refuse_collective(self._handle.pointer)

    def refuse_transfer(self, peer: int, incoming: bool) -> None:
        """The same for a send, or for a recv if `incoming`."""
        self._eager.refuse_transfer(peer, incoming)

    def abort(self) -> None:
        """Fails the communicator on every rank, and ends calls that wait. Any thread may call it."""
        self._handle.abort()

    def close(self) -> None:
        """Waits for this rank's calls, delivers what peers are owed, and frees the memory. Closing again does nothing.

        It raises a failure that no call has raised yet. Graphs that hold its calls must not be replayed afterwards.
        """
        self._handle.close()

    @property
    def closed(self) -> bool:
        return self._handle.closed

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None) -> None:
        # The others may be waiting for a call that this rank will now never make.
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            self.abort()
        self.close()

    def __repr__(self) -> str:
        return f"<tutti.Communicator: rank {self.rank} of {self.size} on {self.device}{', closed' * self.closed}>"

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tutti.Communicator cannot be pickled or copied")

    def _adopt(self, handle: Handle) -> None:
        self.rank, self.size, self.device = handle.rank, handle.size, handle.device
        self._handle, self._library, self._eager = handle, handle.library, Calls(handle)
        weakref.finalize(self, handle.abandon).atexit = False

    def _calls(self) -> Calls:
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            from tutti._compile import Traced

            return Traced(self._eager)  # type: ignore[return-value]
        return self._eager

    def _list(self, call: Callable[..., int], item: type[ctypes.Structure]) -> list[Any]:
        first, count = ctypes.POINTER(item)(), ctypes.c_size_t()
        self._handle.require(call(self._handle.pointer, first, count))
        return list(first[: count.value])
