"""What torch builds on a back end: functional collectives, DTensor, DDP and FSDP."""

import copy

import pytest
import torch
import torch.distributed as dist
from jobs import assert_equal, run, values


def functional_collectives(tensor, group):
    from torch.distributed import _functional_collectives as functional

    gather = getattr(functional, "all_gather_single", None) or functional.all_gather_tensor
    reduce_scatter = getattr(functional, "reduce_scatter_single", None) or functional.reduce_scatter_tensor
    results = [
        functional.all_reduce(tensor, "sum", group),
        functional.all_reduce(tensor.t(), "max", group),
        functional.broadcast(tensor, 1, group),
        gather(tensor, 0, group),
        reduce_scatter(tensor, "sum", 0, group),
        functional.all_to_all_single(tensor, None, None, group),
        *functional.all_reduce_coalesced([tensor, tensor + 1], "sum", group),
    ]
    return [result + 1 for result in results]


@pytest.mark.smoke
def test_functional_collectives(device):
    def work(rank):
        from torch.distributed import _functional_collectives as functional

        tensor = values(rank, (6, 4))
        expected = functional_collectives(tensor, dist.new_group(backend="gloo"))
        assert_equal(functional_collectives(tensor.to(device), dist.group.WORLD), expected)

        pending = functional.all_reduce(tensor.to(device), "sum", dist.group.WORLD)
        dist.all_reduce(pending)
        assert_equal(pending + 0, 3 * (expected[0] - 1))

        if torch.__version__ >= (2, 14):
            out, name = torch.empty(18, 4, device=device), dist.group.WORLD.group_name
            torch.ops._c10d_functional.all_gather_into_tensor_out(tensor.to(device), 3, name, out=out)
            assert_equal(functional.wait_tensor(out), torch.cat([values(each, (6, 4)) for each in range(3)]))

    run(work)


def test_compiled_functional_collectives(device):
    def work(rank):
        tensor = values(rank, (6, 4))
        expected = functional_collectives(tensor, dist.new_group(backend="gloo"))
        compiled = torch.compile(functional_collectives, fullgraph=True)
        assert_equal(compiled(tensor.to(device), dist.group.WORLD), expected)

    run(work, 2, timeout=200)


@pytest.mark.smoke
def test_dtensor_on_a_mesh_of_two_dimensions(device):
    def work(rank):
        from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh

        mesh, whole = init_device_mesh(device.type, (2, 2)), values(1, (7, 6), device=device)
        spread = distribute_tensor(whole if rank == 0 else whole * 0, mesh, [Shard(0), Replicate()])
        assert_equal(spread.full_tensor(), whole)
        assert_equal(spread.redistribute(mesh, [Shard(1), Shard(0)]).full_tensor(), whole)
        # This is how a GPU's DTensor moves from one sharded dimension to another.
        name, blocks = dist.group.WORLD.group_name, values(2, (8, 4), device=device)
        assert_equal(torch.ops._dtensor.shard_dim_alltoall(blocks.chunk(4)[rank], 0, 1, name), blocks.chunk(4, 1)[rank])
        partial = DTensor.from_local(whole * rank, mesh, [Partial(), Partial()])
        assert_equal(partial.redistribute(mesh, [Shard(0), Replicate()]).full_tensor(), whole * 6)

    run(work, 4, **({"device_id": device} if device.type == "cuda" else {}))


def test_training_gives_the_gradients_of_one_process(device):
    def work(rank):
        from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.tensor import init_device_mesh
        from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
        from torch.nn import Linear, ReLU, Sequential

        torch.manual_seed(1)
        whole, batches = Sequential(Linear(16, 8), ReLU(), Linear(8, 16)).to(device), torch.randn(2, 4, 16).to(device)
        mesh = init_device_mesh(device.type, (2,))
        plain, hooked = (torch.nn.parallel.DistributedDataParallel(copy.deepcopy(whole)) for _ in range(2))
        hooked.register_comm_hook(None, allreduce_hook)
        sharded = fully_shard(copy.deepcopy(whole), mesh=mesh)
        split = parallelize_module(copy.deepcopy(whole), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})

        whole(batches).square().mean().backward()
        for model in (plain, hooked, sharded, split):
            for _ in range(2):  # DDP makes new buckets after its first step
                model.zero_grad()
                model(batches if model is split else batches[rank]).square().mean().backward()
            for ours, right in zip(model.parameters(), whole.parameters(), strict=True):
                gradient = ours.grad.full_tensor() if hasattr(ours.grad, "full_tensor") else ours.grad
                torch.testing.assert_close(gradient, right.grad)

        if rank == 0 and device.type == "cpu":  # rank 1 is leaving
            with pytest.raises(RuntimeError, match="rank 1"):
                plain(batches[0]).mean().backward()

    run(work, 2)
