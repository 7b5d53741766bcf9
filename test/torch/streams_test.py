"""Streams and graphs."""

import pytest
import torch
import torch.distributed as dist
from jobs import assert_equal, run, values


def test_the_first_call_may_be_captured_if_the_group_knows_its_device(gpu):
    def step(rank, tensor, gathered, heard):
        dist.all_reduce(tensor)
        dist.all_reduce(tensor[:, ::2], dist.ReduceOp.MAX, async_op=True).wait()
        dist.all_gather(gathered, tensor + rank)
        for handle in [dist.isend(gathered[rank], 1 - rank), dist.irecv(heard, 1 - rank)]:
            handle.wait()

    def work(rank):
        tensor, heard, *gathered = (torch.zeros(8, 64, device=gpu) for _ in range(4))
        for handle in [dist.isend(tensor, 1 - rank), dist.irecv(heard, 1 - rank)]:  # lanes cannot be made in a capture
            handle.wait()
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step(rank, tensor, gathered, heard)
        for turn in range(4):
            tensor.copy_(values(10 * turn + rank, (8, 64)))
            step(rank, tensor, gathered, heard) if turn == 2 else graph.replay()
            total = values(10 * turn, (8, 64)) + values(10 * turn + 1, (8, 64))
            assert_equal([tensor, heard, *gathered], [total, total + 1 - rank, total, total + 1])

    run(work, 2, device_id=gpu)


def test_a_capture_refuses_a_call_that_needs_set_up(gpu):
    def work(rank):
        tensor = torch.ones(4, device=gpu)
        with torch.cuda.graph(torch.cuda.CUDAGraph()), pytest.raises(ValueError, match="inside a graph capture"):
            dist.all_reduce(tensor + 1)
        dist.all_reduce(tensor)
        assert tensor.tolist() == [2] * 4

    run(work, 2)


def test_wait_orders_streams_and_does_not_block(gpu):
    def work(rank):
        tensor, doubled, side = torch.ones(4, device=gpu), torch.ones(4, device=gpu), torch.cuda.Stream()
        torch.mul(tensor, 2, out=doubled)
        torch.cuda.synchronize()
        if rank == 1:
            dist.recv(torch.empty(1), 0)  # only once rank 0's wait has returned
        with torch.cuda.stream(side):
            handle = dist.all_reduce(tensor, async_op=True)
        handle.wait()
        torch.mul(tensor, 2, out=doubled)
        if rank == 0:
            assert not handle.is_completed()
            dist.send(torch.empty(1), 1)
        assert doubled.tolist() == [4] * 4
        assert handle.is_completed()

    run(work, 2, device_id=gpu)
