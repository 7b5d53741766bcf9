"""Every call's result, against NumPy."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from ranks import Foreign, OldForeign, run_ranks

import tutti

SIZE = 3
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NUMBERS = [*INTEGERS, "float16", "float32", "float64"]
FOLDS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum, "avg": np.add}


def inputs(shape, dtype="float32"):
    """Every rank's."""
    random = np.random.default_rng(7)
    return [np.asarray(np.abs(random.normal(size=shape)) * 9).astype(dtype) for _ in range(SIZE)]


def reduced(arrays, op="sum"):
    """In rank order, and rounded once."""
    dtype = arrays[0].dtype
    total = functools.reduce(FOLDS[op], [each.astype("float32" if dtype == "float16" else dtype) for each in arrays])
    if op == "avg":
        total = total / SIZE if dtype.kind in "fc" else total // SIZE
    return total.astype(dtype)


def same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tobytes() == expected.tobytes()


def test_allreduce_of_every_type_and_op():
    def body(comm):
        for dtype in NUMBERS:
            for op in FOLDS:
                xs = inputs((5, 7), dtype)
                x = xs[comm.rank].copy()
                assert comm.allreduce(x, op) is x
                same(x, reduced(xs, op))

    run_ranks(SIZE, body)


def test_signed_and_unsigned_types_are_told_apart():
    def body(comm):
        for dtype in INTEGERS:
            xs = [np.array([rank - 1]).astype(dtype) for rank in range(SIZE)]
            same(comm.allreduce(xs[comm.rank].copy(), "max"), reduced(xs, "max"))

    run_ranks(SIZE, body)


def test_bool_and_complex_reduce_and_any_type_is_copied():
    def body(comm):
        flags = np.array([True, comm.rank == 1, False])
        same(comm.allreduce(flags.copy()), np.array([True, True, False]))
        same(comm.allreduce(flags.copy(), "prod"), np.array([True, False, False]))
        xs = [each * (1 + 2j) for each in inputs(5, "complex64")]
        same(comm.allreduce(xs[comm.rank].copy()), reduced(xs))
        for dtype in "U3", ">f4", "complex128":
            xs = inputs((2, 2), dtype)
            assert_array_equal(comm.allgather(xs[comm.rank], dim=1), np.concatenate(xs, 1))

    run_ranks(SIZE, body)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("shape", [(6, 5), (3, 2, 40_001), (0, 4), (3, 0)])
def test_even_collectives(shape, transport):
    xs = inputs(shape)
    total, whole = reduced(xs), np.concatenate(xs)

    def body(comm):
        rank, x = comm.rank, xs[comm.rank].copy()
        x.flags.writeable = False
        same(comm.allreduce(x, out=np.empty_like(x)), total)
        for dim in range(-len(shape), len(shape)):
            same(comm.allgather(x, dim=dim), np.concatenate(xs, dim))
        same(comm.reduce_scatter(x), np.split(total, SIZE)[rank])
        same(comm.alltoall(x.copy()), np.concatenate([np.split(each, SIZE)[rank] for each in xs]))
        for root in range(SIZE):
            same(comm.broadcast(x if rank == root else x.copy(), root), xs[root])
            same(comm.scatter(whole if rank == root else None, root, out=np.empty_like(x)), xs[rank])
            results = comm.reduce(x.copy() if rank == root else x, root, "max"), comm.gather(x, root)
            if rank == root:
                same(results[0], reduced(xs, "max"))
                same(results[1], whole)
            else:
                assert results == (None, None)
        comm.barrier()

    run_ranks(SIZE, body, transport=transport, socket_ifname="lo")


@pytest.mark.parametrize("counts", [[2, 0, 5], [0, 0, 0], [30_000, 1, 7]])
def test_uneven_collectives(counts):
    xs = inputs((sum(counts), 3), "float16")
    cuts = np.cumsum(counts)[:-1]

    def body(comm):
        rank, x = comm.rank, xs[comm.rank]
        same(
            comm.allgatherv(np.split(x, cuts)[rank], counts),
            np.concatenate([np.split(xs[r], cuts)[r] for r in range(SIZE)]),
        )
        same(comm.reduce_scatterv(x, np.array(counts), "avg"), np.split(reduced(xs, "avg"), cuts)[rank])
        same(
            comm.alltoallv(x, counts, [counts[rank]] * SIZE),
            np.concatenate([np.split(each, cuts)[rank] for each in xs]),
        )

    run_ranks(SIZE, body)


def test_a_part_may_lie_in_the_whole_and_out_may_be_flat_or_stacked():
    xs = inputs((2, 4))
    stacked = np.stack(xs)

    def body(comm):
        rank = comm.rank
        for call in comm.allgather, functools.partial(comm.gather, root=1):
            out = np.zeros_like(stacked)
            out[rank] = xs[rank]
            if call(out[rank], out=out) is not None:
                same(out, stacked)
        same(comm.allgather(xs[rank], out=np.empty(24, "float32")), stacked.ravel())
        whole = stacked.copy() * (rank == 2)
        same(comm.scatter(whole, 2, out=whole[rank]), xs[rank])
        whole = stacked.copy()
        same(comm.reduce_scatterv(whole, [1, 1, 1], out=whole[rank]), reduced([xs[rank]] * SIZE))
        same(comm.allgather(np.array(rank)), np.arange(SIZE))

    run_ranks(SIZE, body)


def test_messages():
    def body(comm):
        after, before = (comm.rank + 1) % SIZE, (comm.rank - 1) % SIZE
        large, small = np.empty(1 << 20, "int32"), np.empty(2, "int8")
        sends = [(np.full_like(large, comm.rank), after), (np.full_like(small, comm.rank), before)]
        comm.send_recv(iter(sends), [(large, before), (small, after)])
        assert (large == before).all()
        assert (small == after).all()
        if comm.rank == 0:
            comm.send(np.arange(4.0), 2)
        if comm.rank == 2:
            same(comm.recv(np.empty(4), 0), np.arange(4.0))
        comm.barrier()

    run_ranks(SIZE, body)


def test_rmsnorm():
    xs = inputs((2, 3, 64))
    residual, weight = np.sin(xs[0]), np.cos(xs[1][0, 0])

    def norm(z, scale):
        return z / np.sqrt((z * z).mean(-1, keepdims=True) + 0.5) * scale

    def body(comm):
        x, old = xs[comm.rank].copy(), residual.copy()
        out, new = comm.allreduce_rmsnorm(x, old, weight, 0.5, out=np.empty_like(x), residual_out=np.empty_like(x))
        same(old, residual)
        same(new, reduced(xs) + residual)
        assert_allclose(out, norm(new, weight), rtol=1e-5)

        results = comm.allreduce_rmsnorm(x, old, weight, eps=0.5)
        assert results[0] is x
        assert results[1] is old
        same(x, out)
        same(old, new)

        out, new = comm.allreduce_rmsnorm(xs[comm.rank].copy(), None, weight, 0.5, unit_offset=True)
        same(new, reduced(xs))
        assert_allclose(out, norm(new, 1 + weight), rtol=1e-5)
        assert np.signbit(comm.allreduce_rmsnorm(np.full_like(x, -0.0), None, weight)[1]).all()

    run_ranks(SIZE, body)


def test_argmax_over_parts_of_different_widths():
    logits = inputs((2, 4, 30))[0]

    def body(comm):
        own = np.split(logits, [7, 19], -1)[comm.rank].copy()
        same(comm.argmax(own), logits.argmax(-1))
        assert comm.argmax(own[0, 0]) == logits[0, 0].argmax()

    run_ranks(SIZE, body)


@pytest.mark.parametrize("kind", [Foreign, OldForeign])
def test_dlpack(kind):
    def body(comm):
        for dtype in *NUMBERS, "complex64":
            xs = inputs((4, 1, 6), dtype)
            x = xs[comm.rank].copy()
            comm.allreduce(kind(x[1:]))
            same(x, np.concatenate([xs[comm.rank][:1], reduced(xs)[1:]]))
        out = np.empty((SIZE, 2), "int16")
        comm.allgather(kind(np.full(2, comm.rank, "int16")), out=out)
        assert out[:, 1].tolist() == [0, 1, 2]
        comm.send_recv([(kind(out[2]), comm.rank)], [(kind(out[0]), comm.rank)])
        assert out[:, 1].tolist() == [2, 1, 2]

    run_ranks(SIZE, body)


def test_split():
    def body(comm):
        pair = comm.split(None if comm.rank == 1 else 5, key=-comm.rank)
        if comm.rank == 1:
            assert pair is None
        else:
            with pair:
                assert (pair.rank, pair.size, pair.device) == (1 - comm.rank // 2, 2, "host")
                assert pair.allgather(np.array([comm.rank])).tolist() == [2, 0]
        comm.barrier()

    run_ranks(SIZE, body)


def test_describe_and_stats():
    def body(comm):
        (path,) = comm.describe()
        assert (path.peer, path.kind, path.via) == (1 - comm.rank, "tcp", ())
        assert "127.0.0.1" in path.text
        comm.allreduce(np.ones(1000))
        comm.barrier()
        (stats,) = comm.stats()
        assert 8000 <= stats.bytes < 16000
        assert (stats.errors, stats.up) == (0, True)
        comm.barrier()

    run_ranks(2, body, transport="tcp", socket_ifname="lo")
    assert tutti.platforms()[0] == "host"
    assert tutti.version().count(".") == 2
