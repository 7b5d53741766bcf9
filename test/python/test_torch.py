"""tutti.Communicator on torch tensors. Every rank of a job runs this file; see run-torch."""

import os
import re
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import Foreign, on_threads

import tutti
import tutti.distributed

HAS_GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="torch sees no GPU")
GPU = pytest.param("cuda:0", marks=needs_gpu)
on_gpu_only = pytest.mark.parametrize("device", [GPU], indirect=True)


@pytest.fixture(scope="module", autouse=True)
def world():
    dist.init_process_group("gloo", timeout=timedelta(seconds=300))
    yield
    dist.destroy_process_group()


@pytest.fixture(params=["cpu", GPU])
def device(request):
    return torch.device(request.param)


@pytest.fixture
def comm(device):
    torch.compiler.reset()
    with tutti.Communicator.from_group(device=device, timeout=300) as made:
        yield made


def inputs(comm, device, *shape, dtype=torch.float32, seed=0):
    """Every rank's. Small whole numbers, whose sums are exact."""
    random = torch.Generator().manual_seed(seed)
    return [torch.randint(-4, 5, shape, generator=random).to(dtype).to(device) for _ in range(comm.size)]


def same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def every_call(comm, x, residual, weight):
    """Takes [2 * size, width], and leaves its arguments alone."""
    rank, size, rows = comm.rank, comm.size, x.shape[0]
    after, before = (rank + 1) % size, (rank - 1) % size
    counts = [rows - size + 1] + [1] * (size - 1)
    heard, passed = torch.empty_like(x), torch.zeros_like(x)
    comm.send_recv([(x, after)], [(heard, before)])
    comm.barrier()
    if rank == 0:
        comm.send(x + 1, 1)
    if rank == 1:
        comm.recv(passed, 0)
    comm.allreduce(x * 3)  # its result is unused
    return {
        "heard": heard,
        "passed": passed,
        "allreduce": comm.allreduce(x * 2) + 1,
        "max": comm.allreduce(x, "max", out=torch.empty_like(x)),
        "reduce": comm.reduce(x.clone(), 1),
        "broadcast": comm.broadcast(x.clone(), 1),
        "alltoall": comm.alltoall(x.clone()),
        "allgather": comm.allgather(x, dim=-1),
        "reduce_scatter": comm.reduce_scatter(x),
        "gather": comm.gather(x, 0),
        "scatter": comm.scatter(x, 0, out=torch.empty_like(x[: rows // size])),
        "allgatherv": comm.allgatherv(x[: counts[rank]], counts),
        "reduce_scatterv": comm.reduce_scatterv(x, counts),
        "alltoallv": comm.alltoallv(x, counts, [counts[rank]] * size),
        "norm": comm.allreduce_rmsnorm(x.clone(), residual.clone(), weight, eps=1e-5),
        "norm apart": comm.allreduce_rmsnorm(x.clone(), residual, weight, 1e-5, residual_out=torch.empty_like(x)),
        "first norm": comm.allreduce_rmsnorm(x.clone(), None, weight, 1e-5),
        "argmax": comm.argmax(x),
    }


def require_every_result(comm, results, xs, residual, weight):
    rank, size, total = comm.rank, comm.size, sum(xs)
    counts = [len(total) - size + 1] + [1] * (size - 1)

    def norm(z):
        return torch.nn.functional.rms_norm(z.float(), z.shape[-1:], weight.float(), 1e-5).to(z.dtype), z

    expected = {
        "heard": xs[rank - 1],
        "passed": (xs[0] + 1) * (rank == 1),
        "allreduce": total * 2 + 1,
        "max": torch.stack(xs).amax(0),
        "reduce": total if rank == 1 else None,
        "broadcast": xs[1],
        "alltoall": torch.cat([x.chunk(size)[rank] for x in xs]),
        "allgather": torch.cat(xs, -1),
        "reduce_scatter": total.chunk(size)[rank],
        "gather": torch.cat(xs) if rank == 0 else None,
        "scatter": xs[0].chunk(size)[rank],
        "allgatherv": torch.cat([x[:count] for x, count in zip(xs, counts, strict=True)]),
        "reduce_scatterv": total.split(counts)[rank],
        "alltoallv": torch.cat([x.split(counts)[rank] for x in xs]),
        "norm": norm(total + residual),
        "norm apart": norm(total + residual),
        "first norm": norm(total),
        "argmax": torch.cat(xs, -1).cpu().argmax(-1).to(total.device),
    }
    comm.synchronize()
    torch.testing.assert_close(results, expected)


def arguments(comm, device, rows=2, seed=0):
    xs = inputs(comm, device, rows * comm.size, 64, dtype=torch.bfloat16, seed=seed)
    return xs, xs[0].flip(1), xs[1][0] / 4


def test_every_call(comm, device):
    xs, residual, weight = arguments(comm, device)
    require_every_result(comm, every_call(comm, xs[comm.rank], residual, weight), xs, residual, weight)


def test_types(comm, device):
    for name in "int8 int16 int32 int64 float8_e4m3fn float8_e5m2 float16 bfloat16 float32 float64 complex64".split():
        dtype = getattr(torch, name)
        xs = inputs(comm, device, 9, dtype=dtype)
        total = sum(x.cpu().to(torch.complex64).real for x in xs).to(dtype)
        same(comm.allreduce(xs[comm.rank]).cpu().view(torch.uint8), total.view(torch.uint8))
    assert comm.allreduce(torch.tensor([True, comm.rank == 1, False], device=device)).tolist() == [True, True, False]
    assert comm.allreduce(torch.nn.Parameter(torch.ones((), device=device))).item() == comm.size
    assert comm.allgather(torch.ones(0, 3, device=device)).shape == (0, 3)
    with torch.inference_mode():
        assert comm.allreduce(torch.ones(4, device=device)[1:]).tolist() == [comm.size] * 3


def test_dlpack(comm, device):
    xs = inputs(comm, device, 3, 5, dtype=torch.bfloat16)
    x = xs[comm.rank].clone()
    comm.allreduce(Foreign(x))
    same(x, sum(xs))


def test_refusals(comm, device):
    x = torch.ones(4, 2, device=device)
    one = torch.ones(1, dtype=torch.complex64, device=device)
    for _ in range(3):  # so that a refusal cannot rest on the form being new
        for good in x.clone(), x.T.contiguous(), x.to(torch.complex64), one.real.clone():
            comm.allreduce(good)
    for kind, words, tensor in [
        (ValueError, "x is on device meta", x.to("meta")),
        (ValueError, "x has shape (2, 4) and strides (1, 2)", x.T),
        (ValueError, "conjugate", x.to(torch.complex64).conj()),
        (ValueError, "negative view", one.conj().imag),
        (TypeError, "layout torch.sparse_coo", x.to_sparse()),
        (TypeError, "float8_e4m3fnuz, which has no sum", x.to(torch.uint8).view(torch.float8_e4m3fnuz)),
        (TypeError, "x is a FakeTensor", torch._subclasses.FakeTensorMode().from_tensor(x)),
        *[(ValueError, "x is on device cpu, but the communicator is on", x.cpu())] * x.is_cuda,
    ]:
        with pytest.raises(kind, match=re.escape(words)):
            comm.allreduce(tensor)
    same(comm.allreduce(x), torch.full_like(x, comm.size))


@pytest.mark.parametrize(("backend", "dynamic"), [("aot_eager", True), ("inductor", False)])
def test_compile_has_no_break(comm, device, backend, dynamic):
    compiled = torch.compile(every_call, fullgraph=True, backend=backend, dynamic=dynamic)
    for seed in range(3):
        xs, residual, weight = arguments(comm, device, 2 + seed * dynamic, seed)
        with torch.compiler.set_stance("fail_on_recompile" if seed else "default"):
            results = compiled(comm, xs[comm.rank], residual, weight)
        require_every_result(comm, results, xs, residual, weight)


def test_inductor_keeps_calls_in_step_with_eager_ranks(comm, device):
    def step(x, residual, weight):
        first, second = comm.allreduce(x + 1), comm.allreduce(x[0] * 2)
        comm.allreduce_rmsnorm(x, residual, weight)
        comm.barrier()
        return second, first

    xs, residual, weight = arguments(comm, device)
    x, new, weight = xs[comm.rank].clone(), residual.clone(), torch.nn.Parameter(weight)
    with torch.inference_mode():
        second, first = (torch.compile(step, fullgraph=True) if comm.rank == 0 else step)(x, new, weight)
    same((first, second, new), (sum(xs) + comm.size, sum(xs)[0] * 2, sum(xs) + residual))


def test_a_refusal_in_a_compiled_function_counts(comm, device):
    x = torch.ones(4, device=device)
    if comm.rank == 0:
        with pytest.raises(ValueError, match="op is 'mean'"):
            torch.compile(lambda: comm.allreduce(x, "mean"), fullgraph=True, backend="aot_eager")()
    else:
        comm.refuse_collective()
    same(comm.allreduce(x), torch.full_like(x, comm.size))


@on_gpu_only
def test_calls_follow_the_current_stream(comm, device):
    x = torch.zeros(8, device=device)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        total = comm.allreduce(x.add_(1)).clone()
    torch.cuda.synchronize()
    same(total, torch.full_like(x, comm.size))


@on_gpu_only
def test_graph_capture(comm, device):
    xs, residual, weight = arguments(comm, device)
    x = xs[comm.rank].clone()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = every_call(comm, x, residual, weight)
    for seed in range(3):
        xs = arguments(comm, device, seed=seed)[0]
        x.copy_(xs[comm.rank])
        graph.replay()
        comm.barrier()
        require_every_result(comm, results, xs, residual, weight)


@on_gpu_only
def test_compile_with_cuda_graphs(comm, device):
    torch._dynamo.utils.counters.clear()
    compiled = torch.compile(lambda x: comm.allreduce(x * 2) + 1, fullgraph=True, mode="reduce-overhead")
    for seed in range(4):
        xs = inputs(comm, device, 64, seed=seed)
        same(compiled(xs[comm.rank]), sum(xs) * 2 + 1)
    assert not torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]


def test_ctrl_c_ends_a_wait(comm, device):
    if comm.rank == 0:
        x = torch.ones(4, device=device)
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            comm.allreduce(x)
            comm.synchronize()
        assert x.isnan().all()
    else:
        with pytest.raises(tutti.Error, match="rank 0 aborted"):
            for _ in range(3000):
                comm.check()
                time.sleep(0.01)


def test_a_rank_that_gives_up_on_a_store_tells_the_others():
    store = dist.HashStore()

    def join(rank):
        with pytest.raises(tutti.Error, match="timeot"):
            tutti.Communicator.from_store(store, rank, 2, **({"timeot": 1} if rank else {}))

    on_threads(join, range(2))
    with pytest.raises(tutti.Error, match=r"timed out .* rank 1"):
        tutti.Communicator.from_store(store, 0, 2, timeout=0.1)
    with pytest.raises(ZeroDivisionError):
        tutti.Communicator.from_store(store, 0, 2, poll=lambda: 1 / 0)


def test_a_rank_that_is_late_for_a_store_is_named(caplog, monkeypatch):
    monkeypatch.setattr(tutti._store, "LATE_AFTER", 0.1)
    with pytest.raises(tutti.Error, match="timed out"):
        tutti.Communicator.from_store(dist.HashStore(), 0, 2, timeout=1)
    assert caplog.text.count("rank 0 is still waiting for rank 1") == 1


class Killed(BaseException):
    pass


@pytest.mark.parametrize("gone", [(0,), (1,), (0, 1), (0, 2)])
@pytest.mark.parametrize("last", range(3))
def test_a_restarted_job_meets_on_the_store_of_one_that_was_killed_in_set_up(gone, last, monkeypatch):
    store = dist.HashStore()

    def kill():
        raise Killed

    def join(rank):
        time.sleep(0.2 * (rank == last))
        with tutti.Communicator.from_store(store, rank, 3, device="cpu", timeout=20) as comm:
            assert comm.allreduce(torch.ones(1)) == 3

    with monkeypatch.context() as patch:
        patch.setattr(tutti._store.StoreAllgather, "give_up", lambda *_: None)  # a killed rank cannot
        for rank in gone:
            with pytest.raises(Killed):
                tutti.Communicator.from_store(store, rank, 3, poll=kill)
    on_threads(join, range(3))


def test_from_a_group_of_tuttis_own(device):
    group = dist.new_group(backend="tutti")
    with tutti.Communicator.from_group(group, device=device, timeout=60) as comm:
        x = torch.ones(4, 4096, dtype=torch.bfloat16, device=device)
        residual, weight = torch.zeros_like(x), torch.ones_like(x[0])
        comm.allreduce(x)
        y = comm.allreduce(x, out=torch.empty_like(x))
        graph = torch.cuda.CUDAGraph() if x.is_cuda else None
        with torch.cuda.graph(graph) if graph else torch.no_grad():
            hidden, residual = comm.allreduce_rmsnorm(y, residual, weight, eps=1e-5)
            token = comm.argmax(hidden)
        if graph:
            graph.replay()
        comm.synchronize()
        same((hidden, residual), (torch.ones_like(x), x * comm.size**2))
        assert token.tolist() == [0] * 4
        assert {path.peer for path in comm.describe()} == set(range(comm.size)) - {comm.rank}
    dist.destroy_process_group(group)
