"""Wrong arguments are named and write nothing, and no refusal or disagreement leads to a wrong result."""

import re

import numpy as np
import pytest
from ranks import Foreign, run_ranks

import tutti


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def frozen(array):
    return np.frombuffer(array.tobytes(), array.dtype)


class OnGpu(Foreign):
    def __dlpack_device__(self):
        return 2, 1


# Each gets a communicator of two ranks and ones(4, 2).
REFUSED = [
    (TypeError, "x is a list", lambda comm, x: comm.allreduce([1.0])),
    (TypeError, "x is None", lambda comm, x: comm.allgather(None)),
    (TypeError, "x has dtype object", lambda comm, x: comm.broadcast(x.astype(object), 0)),
    (TypeError, "x has dtype >f4, which has no sum", lambda comm, x: comm.allreduce(x.astype(">f4"))),
    (TypeError, "complex64, which has no max", lambda comm, x: comm.allreduce(x.astype("complex64"), "max")),
    (TypeError, "out has dtype int32; expected float32", lambda comm, x: comm.allreduce(x, out=x.astype("int32"))),
    (TypeError, "x has dtype complex64; expected one of", lambda comm, x: comm.argmax(x.astype("complex64"))),
    (TypeError, "out has dtype float32; expected int64", lambda comm, x: comm.argmax(x, out=ones(4))),
    (TypeError, "root is '0'", lambda comm, x: comm.broadcast(x, "0")),
    (TypeError, "counts is [1.5, 1]", lambda comm, x: comm.allgatherv(x, [1.5, 1])),
    (TypeError, "eps is None", lambda comm, x: comm.allreduce_rmsnorm(x, ones(4, 2), ones(2), None)),
    (TypeError, "color is 'red'", lambda comm, x: comm.split("red")),
    (TypeError, "cannot make a Foreign", lambda comm, x: comm.allgather(Foreign(x))),
    (TypeError, "unexpected keyword", lambda comm, x: comm.allreduce(x, async_op=True)),
    (ValueError, "op is 'mean'", lambda comm, x: comm.allreduce(x, "mean")),
    (ValueError, "root is 4294967296", lambda comm, x: comm.reduce(x, 1 << 32)),
    (ValueError, "x has shape (2, 4) and strides", lambda comm, x: comm.allreduce(x.T)),
    (ValueError, "x has shape (4,) and strides (2,)", lambda comm, x: comm.allreduce(Foreign(x[:, 0]))),
    (ValueError, "x is read-only", lambda comm, x: comm.allreduce(frozen(x))),
    (ValueError, "out is read-only", lambda comm, x: comm.allreduce(x, out=frozen(x))),
    (ValueError, "x is on device cuda:1, but the communicator is on host", lambda comm, x: comm.allreduce(OnGpu(x))),
    (ValueError, "out has shape (2, 4); expected (4, 2)", lambda comm, x: comm.allreduce(x, out=ones(2, 4))),
    (ValueError, "out has shape (15,); expected (8, 2)", lambda comm, x: comm.allgather(x, out=ones(15))),
    (ValueError, "out has shape (8, 2); expected (4, 4)", lambda comm, x: comm.allgather(x, dim=1, out=ones(8, 2))),
    (ValueError, "dim is 2", lambda comm, x: comm.allgather(x, dim=2)),
    (ValueError, "first dimension that 2 ranks divide", lambda comm, x: comm.reduce_scatter(x[:3])),
    (ValueError, "first dimension that 2 ranks divide", lambda comm, x: comm.alltoall(x[:3])),
    (ValueError, "counts is [5, -1]", lambda comm, x: comm.reduce_scatterv(x, [5, -1])),
    (ValueError, "recv_counts is [4]", lambda comm, x: comm.alltoallv(x, [2, 2], [4])),
    (ValueError, "expected the 3 rows", lambda comm, x: comm.allgatherv(x, [3, 3])),
    (ValueError, "weight has shape (4,)", lambda comm, x: comm.allreduce_rmsnorm(x, ones(4, 2), ones(4))),
    # The library's own.
    (ValueError, "overlap", lambda comm, x: comm.allreduce(x[:3], out=x[1:])),
    (ValueError, "overlap", lambda comm, x: comm.alltoallv(x, [2, 2], [2, 2], out=x)),
    (ValueError, "overlap", lambda comm, x: comm.reduce_scatterv(x, [2, 2], out=x[1:3])),
    (ValueError, "eps is -1", lambda comm, x: comm.allreduce_rmsnorm(ones(4, 2), x * 2, ones(2), -1, residual_out=x)),
]


def test_an_array_that_resembles_a_good_one_is_refused_too():
    with tutti.Communicator() as comm:
        x, weight = ones(2, 2), ones(2)
        for call in [
            comm.allreduce,
            lambda out: comm.allgather(x, out=out),
            lambda residual: comm.allreduce_rmsnorm(x, residual, weight),
            lambda out: comm.send_recv([(x, 0)], [(out, 0)]),
        ]:
            for _ in range(3):
                call(ones(2, 2))
            for spoilt in ones(2, 2).T, frozen(x).reshape(2, 2), ones(2, 2).astype(object):
                with pytest.raises((TypeError, ValueError), match=r"strides|read-only|dtype"):
                    call(spoilt)


def test_ranks_that_all_refuse_a_call_go_on():
    def body(comm):
        for kind, words, call in REFUSED:
            x = ones(4, 2)
            with pytest.raises(kind, match=re.escape(words)):
                call(comm, x)
            assert (comm.allreduce(x) == 2).all()

    run_ranks(2, body)


def test_each_refusal_counts_once():
    def body(comm):
        for kind, _, call in REFUSED:
            if comm.rank == 0:
                comm.refuse_collective()
            else:
                with pytest.raises(kind):
                    call(comm, ones(4, 2))
            comm.barrier()

    run_ranks(2, body)


def test_a_call_that_one_rank_refuses_fails_the_next():
    def body(comm):
        if comm.rank == 0:
            with pytest.raises(TypeError):
                comm.allreduce([1.0])
        x = ones(4)
        with pytest.raises(tutti.Error, match="refused"):
            comm.allreduce(x)
        assert np.isnan(x).all()

    run_ranks(2, body, log="off")


def test_a_message_that_both_ends_refuse_is_skipped():
    def body(comm):
        x, peer = ones(4, 2) * comm.rank, 1 - comm.rank
        with pytest.raises(ValueError, match="strides"):
            comm.recv(x.T, peer) if comm.rank else comm.send(x.T, peer)
        with pytest.raises(ValueError, match=r"recvs\[0\] is read-only" if comm.rank else "overlap"):
            comm.send_recv([(x, peer)], [(frozen(x) if comm.rank else x, peer)])
        with pytest.raises(ValueError, match="peer is 2"):
            comm.send(x, 2)
        out = ones(4, 2)
        comm.send_recv([(x, peer)], [(out, peer)])
        assert (out == peer).all()

    run_ranks(2, body)


def test_a_send_that_one_end_refuses_is_not_replaced_by_the_next():
    def body(comm):
        with pytest.raises(tutti.Error, match="refused"):
            if comm.rank == 0:
                with pytest.raises(TypeError):
                    comm.send([1.0], 1)
                comm.send(ones(1), 1)
            else:
                comm.recv(ones(1), 0)
            comm.barrier()

    run_ranks(2, body, log="off")


def gather_past_a_message(comm):
    if comm.rank == 1:
        comm.send(ones(2), 0)
    comm.gather(ones(2), 0)


DISAGREEMENTS = {
    "gather's root": lambda comm: comm.gather(ones(2), comm.rank),
    "gather's count": lambda comm: comm.gather(ones(2 + comm.rank), 0),
    "scatter's root": lambda comm: comm.scatter(ones(4), 1 - comm.rank, out=ones(2)),
    "gather or scatter": lambda comm: comm.scatter(None, 0, out=ones(2)) if comm.rank else comm.gather(ones(2), 0),
    "alltoallv's counts": lambda comm: comm.alltoallv(ones(2), [1, 1], [1, 1] if comm.rank else [1, 0]),
    "alltoallv or another": lambda comm: comm.alltoallv(ones(2), [1, 1], [1, 1]) if comm.rank else comm.barrier(),
    "reduce_scatterv's counts": lambda comm: comm.reduce_scatterv(ones(3), [1, 2] if comm.rank else [2, 1]),
    "an unmatched message": gather_past_a_message,
}


@pytest.mark.parametrize("call", DISAGREEMENTS.values(), ids=DISAGREEMENTS)
def test_ranks_that_disagree_about_a_composed_call_fail(call):
    def body(comm):
        with pytest.raises(tutti.Error) as caught:
            call(comm)
            assert comm.rank != 0, "a rank that receives got a result"
            comm.barrier()
        assert "timed out" not in str(caught.value)

    run_ranks(2, body, log="off")


def test_a_composed_call_that_fails_leaves_no_result():
    def body(comm):
        out = ones(4)
        with pytest.raises(tutti.Error):
            comm.gather(ones(2), comm.rank, out=out)
        assert np.isnan(out).all()

    run_ranks(2, body, log="off")


@pytest.mark.parametrize(
    ("kind", "words", "options"),
    [
        (tutti.Error, "timeot", {"timeot": 3}),
        (tutti.Error, "transport", {"transport": "pigeon"}),
        (tutti.Error, "device", {"device": "tpu"}),
        (ValueError, "token holds a NUL", {"token": "a\0b"}),
        (ValueError, "size is 0", {"rank": 0, "size": 0}),
        (TypeError, "expected both", {"rank": 1}),
        (ValueError, "allgather returned parts of", {"rank": 0, "size": 2, "allgather": lambda own: [own]}),
        (ZeroDivisionError, "division", {"rank": 0, "size": 2, "allgather": lambda own: 1 / 0}),
    ],
)
def test_a_bad_option_is_named(kind, words, options):
    with pytest.raises(kind, match=words):
        tutti.Communicator(**options)
