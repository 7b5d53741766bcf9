"""One rank of a job that knows only torch.distributed. Its own check, on any machine, is the gloo back end.

usage: torch_client.py nccl|gloo [lazy]

With `lazy` each group makes a communicator from an id at its first call, as in vLLM. Otherwise groups are splits.
"""

import copy
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

ON_GPU = sys.argv[1] == "nccl"
DEVICE = torch.device("cuda", 0) if ON_GPU else torch.device("cpu")


def part_of(rank, count=1000, dtype=torch.float32):
    return ((torch.arange(count, device=DEVICE) + 3 * rank) % 11).to(dtype)


def collectives(rank, size, group=None):
    ranks = dist.get_process_group_ranks(group or dist.group.WORLD)
    for dtype in (torch.bfloat16, torch.float32, torch.int64):
        parts = torch.stack([part_of(each, 1000 * size, dtype) for each in ranks])
        total = parts[rank].clone()
        dist.all_reduce(total, group=group)
        assert torch.equal(total, parts.sum(0))
        gathered = torch.empty_like(parts).flatten()
        dist.all_gather_into_tensor(gathered, parts[rank], group=group)
        assert torch.equal(gathered, parts.flatten())
        own = torch.empty_like(total[:1000])
        dist.reduce_scatter_tensor(own, parts[rank].clone(), group=group)
        assert torch.equal(own, total.chunk(size)[rank])
        dist.all_to_all_single(total, parts[rank], group=group)
        assert torch.equal(total, parts.chunk(size, dim=1)[rank].flatten())
        dist.broadcast(total.copy_(parts[rank]), ranks[-1], group=group)
        assert torch.equal(total, parts[-1])
        dist.reduce(total.copy_(parts[rank]), ranks[0], dist.ReduceOp.MAX, group=group)
        assert rank != 0 or torch.equal(total, parts.amax(0))
    dist.barrier(group)


def messages(rank, size):
    previous, got = (rank - 1) % size, torch.empty(300_000, device=DEVICE)
    group = [dist.P2POp(dist.isend, part_of(rank, 300_000), (rank + 1) % size), dist.P2POp(dist.irecv, got, previous)]
    for request in dist.batch_isend_irecv(group):
        request.wait()
    assert torch.equal(got, part_of(previous, 300_000))
    if rank == 0:
        dist.send(part_of(7), size - 1)
    if rank == size - 1:
        dist.recv(got[:1000], 0)
        assert torch.equal(got[:1000], part_of(7))


def uneven(rank, size):
    parts = [torch.empty(100 * each + 1, device=DEVICE) for each in range(size)]
    dist.all_gather(parts, part_of(rank, 100 * rank + 1))
    assert all(torch.equal(part, part_of(each, len(part))) for each, part in enumerate(parts))


def graph(rank, size):
    values, captured = part_of(rank), torch.cuda.CUDAGraph()
    with torch.cuda.graph(captured):
        dist.all_reduce(values)
    for turn in range(3):
        values.copy_(part_of(rank + turn))
        captured.replay()
        assert torch.equal(values, sum(part_of(each + turn) for each in range(size)))


def models(rank, size):
    torch.manual_seed(1)
    whole = torch.nn.Sequential(torch.nn.Linear(16, 8 * size), torch.nn.ReLU(), torch.nn.Linear(8 * size, 16))
    whole, batches = whole.to(DEVICE), torch.randn(size, 4, 16).to(DEVICE)

    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    sharded = parallelize_module(copy.deepcopy(whole), init_device_mesh(DEVICE.type, (size,)), plan)
    torch.testing.assert_close(sharded(batches[0]) + 0, whole(batches[0]))

    replica = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(whole))
    replica(batches[rank]).mean().backward()
    whole(batches).mean().backward()
    for ours, right in zip(replica.parameters(), whole.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, right.grad)


def main():
    if ON_GPU:
        torch.cuda.set_device(DEVICE)
    dist.init_process_group(sys.argv[1], device_id=DEVICE if ON_GPU and "lazy" not in sys.argv else None)
    rank, size = dist.get_rank(), dist.get_world_size()
    collectives(rank, size)
    messages(rank, size)
    ends = dist.new_group([0, size - 1])
    if rank in (0, size - 1):
        collectives(min(rank, 1), 2, ends)
    if ON_GPU:
        uneven(rank, size)
        graph(rank, size)
    models(rank, size)
    dist.destroy_process_group()
    print("all is right")


main()
