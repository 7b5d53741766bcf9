"""The plugin under vLLM's own groups and compiler passes. The CPU takes the class that a GPU takes."""

import pickle
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from ranks import (
    DEVICE,
    EVERYONE,
    LOCAL_RANK,
    RANK,
    SIZE,
    SIZES,
    calls_of,
    check_replays,
    joined,
    joined_unevenly,
    needs_gpu,
    same,
    total,
    values,
)
from vllm.plugins import load_general_plugins

load_general_plugins()

from vllm import ir  # noqa: E402
from vllm.compilation.passes.inductor_pass import pass_context  # noqa: E402
from vllm.compilation.passes.ir.inplace_functionalization import VllmIRInplaceFunctionalizationPass  # noqa: E402
from vllm.compilation.passes.pass_manager import PostGradPassManager  # noqa: E402
from vllm.compilation.passes.utility.noop_elimination import NoOpEliminationPass  # noqa: E402
from vllm.config import CompilationMode, VllmConfig, set_current_vllm_config  # noqa: E402
from vllm.config.utils import Range  # noqa: E402
from vllm.distributed import parallel_state  # noqa: E402
from vllm.platforms import current_platform  # noqa: E402

from tutti.engines import _vllm  # noqa: E402

PASS_KEY = "post_grad_custom_post_pass"


def default_config():
    """From 0.36 the CPU's asks for Triton's CPU back end, which only a model needs."""
    with mock.patch("vllm.triton_utils.HAS_TRITON", True):
        return VllmConfig()


@pytest.fixture(scope="module")
def make_group():
    with set_current_vllm_config(default_config()):
        parallel_state.init_distributed_environment(SIZE, RANK, "env://", LOCAL_RANK, current_platform.dist_backend)
        groups = []

        def make(name, ranks=EVERYONE):
            backend = dist.get_backend()
            groups.append(parallel_state.init_model_parallel_group(ranks, LOCAL_RANK, backend, group_name=name))
            return groups[-1]

        yield make
        for group in groups:
            group.destroy()
        parallel_state.destroy_distributed_environment()


@pytest.fixture(scope="module")
def tp(make_group):
    return make_group("tp")


def test_no_other_all_reduce_is_set_up(tp):
    from vllm.distributed.device_communicators.cuda_communicator import CudaCommunicator

    communicator = tp.device_communicator
    assert isinstance(communicator, CudaCommunicator)  # graph_capture insists
    assert communicator.unique_name == tp.unique_name
    assert [name for name, each in vars(communicator).items() if name.endswith("_comm") and each] == ["pynccl_comm"]
    with pytest.raises(AttributeError, match="tutti stands in for vLLM's NCCL communicator, and has no nccl"):
        _ = communicator.pynccl_comm.nccl


def test_all_reduce_leaves_its_input(tp):
    x = values(RANK, 6, 576)
    same(tp.all_reduce(x), total(6, 576))
    same(x, values(RANK, 6, 576))
    # The compiler is promised the input's strides.
    out = tp.all_reduce(x.t())
    same(out, total(6, 576).t())
    assert out.stride() == x.t().stride()
    same(tp.all_reduce(x[:, ::2]), total(6, 576)[:, ::2])


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_all_gather_is_one_call(tp, dim, monkeypatch):
    calls = calls_of(tp.device_communicator.pynccl_comm.communicator, "allgather", monkeypatch)
    same(tp.all_gather(values(RANK, 2, 3, 37), dim), joined(2, 3, 37, dim=dim))
    assert len(calls) == 1


def test_the_other_collectives(tp):
    same(tp.reduce_scatter(values(RANK, 6, 9), 0), total(6, 9).chunk(SIZE)[RANK])
    same(tp.reduce_scatter(values(RANK, 6, 9), -1), total(6, 9).chunk(SIZE, -1)[RANK])
    same(tp.reduce_scatterv(values(RANK, 7, 9), 0, SIZES), total(7, 9).split(SIZES)[RANK])
    same(tp.all_gatherv([values(RANK, SIZES[RANK], 9)] * 2, 0, SIZES), [joined_unevenly(9)] * 2)
    same(tp.gather(values(RANK, 2, 9), 1), joined(2, 9, dim=-1) if RANK == 1 else None)
    same(tp.broadcast(values(RANK, 9), 2), values(2, 9))
    same(tp.device_communicator.broadcast(values(RANK, 9), 1), values(1, 9))


def test_the_calls_that_vllm_makes_on_pynccl_itself(tp):
    pynccl = tp.device_communicator.pynccl_comm
    x, reduced, part = values(RANK, 7, 9), values(9, 7, 9), values(9, SIZES[RANK], 9)
    pynccl.reduce(reduced, x, root=0)
    pynccl.scatter(part, reduced, SIZES, root=0)
    same(part, total(7, 9).split(SIZES)[RANK])
    same(x, values(RANK, 7, 9))

    out = values(9, SIZE * SIZES[RANK] + 1, 9)
    pynccl.all_to_all_single(out, x, [SIZES[RANK]] * SIZE, SIZES)
    same(out[:-1], torch.cat([values(rank, 7, 9).split(SIZES)[RANK] for rank in range(SIZE)]))

    highest = torch.stack([values(rank, 9) for rank in range(SIZE)]).amax(0)
    same(pynccl.all_reduce(values(RANK, 9), op=dist.ReduceOp.MAX), highest)


def test_sleep_leaves_the_group_working(tp):
    tp.device_communicator.suspend()
    tp.device_communicator.resume()
    same(tp.all_reduce(values(RANK, 9)), total(9))


def test_a_batch_of_messages_goes_round_a_ring(tp):
    """Each is too large to be sent before it is received."""
    ahead, behind, count = (RANK + 1) % SIZE, (RANK - 1) % SIZE, 8 << 20
    out = torch.empty(count, dtype=torch.bfloat16, device=DEVICE)
    messages = (dist.isend, values(RANK, count), ahead), (dist.irecv, out, behind)
    tp.device_communicator.batch_isend_irecv([dist.P2POp(*each, tp.device_group) for each in messages])
    same(out, values(behind, count))


def test_a_pipeline_of_two_ranks_beside_one(make_group):
    pp = make_group("pp", [[0, 2], [1]])
    if RANK == 0:
        pp.send_tensor_dict({"hidden": values(0, 6, 576), "step": 7})
        pp.send(values(5, 9))
    if RANK == 2:
        same(pp.recv_tensor_dict(), {"hidden": values(0, 6, 576), "step": 7})
        same(pp.recv(torch.Size([9]), torch.bfloat16), values(5, 9))
    assert RANK == 1 or DEVICE.type != "cpu" or dist.get_backend(pp.cpu_group) == "tutti"


@needs_gpu
def test_a_groups_first_calls_are_captured_and_replayed_across_a_sleep(make_group):
    group = make_group("tp")
    communicator, ahead, behind = group.device_communicator, (RANK + 1) % SIZE, (RANK - 1) % SIZE
    group.broadcast(values(RANK, 9), 0)  # a process group connects at its first call, as in vLLM's warm-up

    def step(x):
        summed, passed_on = group.all_reduce(x), torch.empty_like(x)
        messages = (dist.isend, x, ahead), (dist.irecv, passed_on, behind)
        communicator.batch_isend_irecv([dist.P2POp(*each, group.device_group) for each in messages])
        return [summed, passed_on, group.all_gather(x), group.reduce_scatter(x, 0), group.broadcast(x.clone(), 2)]

    expected = [total(6, 576), values(behind, 6, 576), joined(6, 576, dim=-1)]
    expected += [total(6, 576).chunk(SIZE)[RANK], values(2, 6, 576)]
    check_replays(group, step, expected, lambda: (communicator.suspend(), communicator.resume()))


@needs_gpu
def test_the_calls_of_a_bound_stream_overlap_the_others(make_group):
    group, side = make_group("tp"), torch.cuda.Stream()
    group.device_communicator.pynccl_comm.bind_stream(side)

    def step(x):
        side.wait_stream(torch.cuda.current_stream())
        first = group.all_reduce(x)
        with torch.cuda.stream(side):
            second = group.all_gather(x)
        torch.cuda.current_stream().wait_stream(side)
        return [first, second]

    check_replays(group, step, [total(6, 576), joined(6, 576, dim=-1)])


def gpu_config():
    """As a GPU's platform leaves it. The CPU's would take another compiler."""
    config = default_config()
    config.parallel_config.tensor_parallel_size = SIZE
    config.compilation_config.mode = CompilationMode.VLLM_COMPILE
    return config


def test_the_pass_changes_the_key_of_the_compile_cache():
    config = gpu_config()
    key = getattr(config.compilation_config, "compile_factors", None) or config.compilation_config.compute_hash
    without = key()
    _vllm._add_fusion(config)
    _vllm._add_fusion(config)  # vLLM checks a config more than once
    in_worker = pickle.loads(pickle.dumps(config.compilation_config.inductor_compile_config))
    assert in_worker[PASS_KEY].uuid() == config.compilation_config.inductor_compile_config[PASS_KEY].uuid()
    assert key() != without


def test_the_compiler_fuses_a_norm_whose_sum_has_no_other_use(tp, monkeypatch):
    def layers(x, residual, weight):
        for _ in range(2):
            x, residual = ir.ops.fused_add_rms_norm.maybe_inplace(tp.all_reduce(x * 2), residual, weight, 1e-5, None)
        shared = tp.all_reduce(x)
        x, last = ir.ops.fused_add_rms_norm(shared, residual, weight, 1e-5, None)
        return x, last, residual, shared

    def inputs(rows):
        shapes = (RANK, rows, 576), (7, rows, 576), (8, 576)
        return [values(*each, dtype=torch.float32) for each in shapes]

    config = gpu_config()
    _vllm._add_fusion(config)
    manager = PostGradPassManager()
    manager.configure(config)
    manager.fix_functionalization = NoOpEliminationPass(config)  # it names GPU kernels, and leaves others alone
    manager.add(config.compilation_config.inductor_compile_config[PASS_KEY])
    options = {PASS_KEY: manager, "pre_grad_custom_pass": VllmIRInplaceFunctionalizationPass(config)}
    options |= {"enable_auto_functionalized_v2": False}
    monkeypatch.setattr(torch.compiler.config, "force_disable_caches", True)
    compiled = torch.compile(layers, fullgraph=True, options=options)

    calls = calls_of(tp.device_communicator.pynccl_comm.communicator, "allreduce_rmsnorm", monkeypatch)
    for rows in 6, 17:
        arguments = inputs(rows)
        for each in arguments[:2]:
            torch._dynamo.mark_dynamic(each, 0)
        with pass_context(Range(1, 64)), ir.enable_torch_wrap(True), torch.no_grad():
            got = compiled(*arguments)
        torch.testing.assert_close(got, layers(*inputs(rows)), rtol=1e-4, atol=1e-4)
    assert len(calls) == 4

    if DEVICE.type != "cpu":
        arguments, graph = inputs(6), torch.cuda.CUDAGraph()
        with tp.graph_capture() as context, torch.cuda.graph(graph, stream=context.stream):
            with pass_context(Range(1, 64)), ir.enable_torch_wrap(True), torch.no_grad():
                got = compiled(*arguments)
        graph.replay()
        torch.testing.assert_close(got, layers(*inputs(6)), rtol=1e-4, atol=1e-4)
        assert len(calls) == 6
