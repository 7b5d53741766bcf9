"""The plugin under SGLang's own groups, with the stand-in for PyNccl on as in a graph's capture, and off."""

from types import SimpleNamespace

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
from sglang.srt.plugins import load_plugins

load_plugins()

from sglang.srt.distributed import parallel_state  # noqa: E402
from sglang.srt.layers import layernorm  # noqa: E402
from sglang.srt.layers.layer_boundary.fusions import allreduce as fusions  # noqa: E402

import tutti  # noqa: E402
from tutti.engines import _sglang  # noqa: E402


@pytest.fixture(scope="module")
def make_group():
    backend = parallel_state.get_default_distributed_backend(DEVICE.type)
    parallel_state.init_distributed_environment(SIZE, RANK, "env://", LOCAL_RANK, backend)

    def make(name, ranks=EVERYONE):
        return parallel_state.init_model_parallel_group(ranks, LOCAL_RANK, backend, group_name=name)

    return make


@pytest.fixture(scope="module")
def tp(make_group):
    return make_group("tp")


@pytest.fixture(params=[False, True], ids=["eager", "as captured"])
def group(request, tp):
    with tp.pynccl_comm.change_state(enable=request.param):
        yield tp


def test_no_other_all_reduce_is_set_up(tp):
    assert [name for name, each in vars(tp).items() if name.endswith("_comm") and each] == ["pynccl_comm"]
    assert tp.pynccl_comm.disabled
    with pytest.raises(tutti.Error, match="--enable-symm-mem, which needs NCCL"):
        _sglang.PyNcclCommunicator(tp.cpu_group, "cpu", is_symmetric_memory_enabled=True)


def test_a_group_that_names_nccl_is_tuttis(tp):
    group = parallel_state.create_custom_parallel_group(EVERYONE[0], backend="nccl")
    assert dist.get_backend(group) == "tutti"
    with pytest.raises(ValueError, match="no NCCL communicator to hand out"):
        group._get_backend(torch.device("cpu"))._comm_ptr()


def test_all_reduce(group):
    same(group.all_reduce(values(RANK, 6, 576)), total(6, 576))
    # What a GPU's tensors go through.
    group._all_reduce_in_place(x := values(RANK, 6, 576))
    same(x, total(6, 576))
    same(group._all_reduce_out_place(x := values(RANK, 6, 576), "auto"), total(6, 576))
    same(x, values(RANK, 6, 576))


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_all_gather_is_one_call(group, dim, monkeypatch):
    calls = calls_of(group.pynccl_comm.communicator, "allgather", monkeypatch)
    same(group.all_gather(values(RANK, 2, 3, 37), dim=dim), joined(2, 3, 37, dim=dim))
    assert len(calls) == 1


def test_the_other_collectives(group):
    group.all_gather_into_tensor(out := values(9, 2 * SIZE, 9), values(RANK, 2, 9))
    same(out, joined(2, 9, dim=0))
    group.reduce_scatter_tensor(out := values(9, 2, 9), values(RANK, 6, 9))
    same(out, total(6, 9).chunk(SIZE)[RANK])
    group._all_to_all_single(out := values(9, 6, 9), values(RANK, 6, 9))
    same(out, torch.cat([values(rank, 6, 9).chunk(SIZE)[RANK] for rank in range(SIZE)]))
    same(group.reduce_scatterv(values(RANK, 7, 9), sizes=SIZES), total(7, 9).split(SIZES)[RANK])
    same(group.all_gatherv([values(RANK, SIZES[RANK], 9)] * 2, SIZES), [joined_unevenly(9)] * 2)
    same(group.broadcast(values(RANK, 9), 2), values(2, 9))
    if RANK == 0:
        group.send(values(5, 9))
    if RANK == 1:
        same(group.recv(torch.Size([9]), torch.bfloat16), values(5, 9))


def test_a_pipeline_of_two_ranks_beside_one(make_group):
    pp = make_group("pp", [[0, 2], [1]])
    if RANK == 0:
        for each in pp.send_tensor_dict({"hidden": values(0, 6, 576), "step": 7}, async_send=True):
            each.work.wait()
    if RANK == 2:
        same(pp.recv_tensor_dict(), {"hidden": values(0, 6, 576), "step": 7})
    assert RANK == 1 or DEVICE.type != "cpu" or dist.get_backend(pp.cpu_group) == "tutti"


@needs_gpu
def test_a_groups_first_calls_are_captured_and_replayed(make_group):
    group = make_group("tp")

    def step(x):
        summed = group.all_reduce(x.clone())
        group.reduce_scatter_tensor(part := x.new_empty(2, 576), x)
        group.all_gather_into_tensor(rows := x.new_empty(6 * SIZE, 576), x)
        return [summed, part, rows, group.all_gather(x), group.broadcast(x.clone(), 2)]

    expected = [total(6, 576), total(6, 576).chunk(SIZE)[RANK], joined(6, 576, dim=0)]
    check_replays(group, step, [*expected, joined(6, 576, dim=-1), values(2, 6, 576)])


@pytest.fixture
def fuse(tp, monkeypatch):
    parallel = SimpleNamespace(attn_tp_group=tp)
    monkeypatch.setattr(_sglang, "get_parallel", lambda: parallel)
    return lambda plan, x, residual: fusions.fused_ffn_input(plan, x, residual, None)


@pytest.mark.parametrize("kind", [layernorm.RMSNorm, layernorm.GemmaRMSNorm])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_the_fused_norm_is_sglangs_own(fuse, kind, is_compiled):
    norm = kind(576, eps=0.1)
    norm.weight.data = values(8, 576, dtype=torch.float32)
    x, residual = (values(seed, 6, 576, dtype=torch.float32) for seed in (RANK, 7))
    call = torch.compile(fuse, backend="aot_eager", fullgraph=True) if is_compiled else fuse
    with torch.no_grad():
        expected = norm.forward_native(total(6, 576, dtype=torch.float32), residual.clone())
        torch.testing.assert_close(call(SimpleNamespace(norm=norm), x, residual), expected)
    assert not fusions.flashinfer_preserves_residual(residual, None)


@needs_gpu
def test_the_fused_norm_is_captured_and_replayed(fuse, tp):
    norm = layernorm.RMSNorm(576)
    norm.weight.data = values(8, 576)

    def step(x):
        return [fuse(SimpleNamespace(norm=norm), x, x.clone())[1]]

    check_replays(tp, step, [total(6, 576) + values(RANK, 6, 576)])


@pytest.mark.parametrize(
    "variant",
    [{"var_hidden_size": 64}, {"cast_x_before_out_mul": True}, {"fp32_residual": True}, {"weight_dtype": torch.half}],
)
def test_another_kind_of_norm_is_left_to_sglang(fuse, variant):
    x = values(RANK, 6, 576, dtype=torch.float32)
    assert fuse(SimpleNamespace(norm=layernorm.RMSNorm(576, **variant).to(DEVICE)), x, x.clone()) is None
