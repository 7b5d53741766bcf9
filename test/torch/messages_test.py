"""Sends and receives. Each pattern runs on gloo too, which shows that the program itself is sound."""

import os
import time

import pytest
import torch
import torch.distributed as dist
from jobs import assert_equal, run, values

from tutti.distributed._batch import Batch

LARGE = (600_001,)  # more than a lane's rings hold, so a send blocks until its recv


def exchange(rank, group, device):
    """Everyone sends to everyone before anyone receives."""
    peers = [peer for peer in range(3) if peer != rank]
    sent = [values(10 * rank + peer, LARGE, device=device) for peer in peers]
    received = [torch.empty(LARGE, device=device) for _ in peers]
    handles = [dist.isend(tensor, peer, group) for tensor, peer in zip(sent, peers, strict=True)]
    handles += [dist.irecv(tensor, peer, group) for tensor, peer in zip(received, peers, strict=True)]
    for handle in handles:
        handle.wait()
    assert_equal(received, [values(10 * peer + rank, LARGE) for peer in peers])


def around_a_collective(rank, group, device):
    """Rank 1 receives rank 0's message before the all-reduce, and rank 2 after it."""
    sent, received = values(7, LARGE, device=device), torch.empty(LARGE, device=device)
    total = torch.ones(4, device=device)
    handles = [dist.isend(sent, peer, group) for peer in (2, 1)] if rank == 0 else []
    if rank == 1:
        dist.recv(received, 0, group)
    dist.all_reduce(total, group=group)
    if rank == 2:
        dist.recv(received, 0, group)
    for handle in handles:
        handle.wait()
    assert total.tolist() == [3] * 4
    assert rank == 0 or torch.equal(received, sent)


def ring_in_a_batch(rank, group, device):
    sent, received = values(rank, LARGE, device=device), torch.empty(LARGE, device=device)
    batch = [
        dist.P2POp(dist.irecv, received, (rank - 1) % 3, group),
        dist.P2POp(dist.isend, sent, (rank + 1) % 3, group),
    ]
    for handle in dist.batch_isend_irecv(batch):
        handle.wait()
    assert_equal(received, values((rank - 1) % 3, LARGE))


def in_order(rank, group, device):
    kinds = [
        ((), torch.int64),
        ((0,), torch.float32),
        ((3,), torch.bool),
        ((2, 3), torch.complex64),
        (LARGE, torch.int8),
    ]
    for seed, (shape, dtype) in enumerate(kinds):
        if rank == 2:
            dist.send(values(seed, shape, dtype, device), 0, group)
        if rank == 0:
            dist.recv(received := torch.empty(shape, dtype=dtype, device=device), 2, group)
            assert_equal(received, values(seed, shape, dtype))


@pytest.mark.smoke
def test_no_pattern_that_gloo_serves_deadlocks(device):
    def work(rank):
        gloo = dist.new_group(backend="gloo")
        dist.all_reduce(torch.ones(1, device=device))
        for pattern in (in_order, around_a_collective, ring_in_a_batch, exchange):
            pattern(rank, gloo, "cpu")
            for _ in range(2):  # a lane is made at its first message
                pattern(rank, None, device)

    run(work)


def test_a_batch_needs_only_one_hardware_queue(gpu, monkeypatch):
    monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", "1")  # as Megatron sets it

    def work(rank):
        for turn in range(2):  # a lane is made at its first message
            sent = [values(turn + 10 * rank + peer, LARGE, device=gpu) for peer in range(3)]
            received = [torch.empty(LARGE, device=gpu) for _ in range(3)]
            batch = [dist.P2POp(dist.irecv, tensor, peer) for peer, tensor in enumerate(received)]
            batch += [dist.P2POp(dist.isend, tensor, peer) for peer, tensor in enumerate(sent)]
            for handle in dist.batch_isend_irecv(batch):
                handle.wait()
            assert_equal(received, [values(turn + 10 * peer + rank, LARGE) for peer in range(3)])

    run(work, timeout=20)


@pytest.mark.smoke
def test_the_back_end_knows_where_a_batch_begins_and_ends(monkeypatch):
    ends = []
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(Batch, "launch", lambda batch: ends.append(len(batch.result())))

    def work(rank):
        for _ in range(2):
            ring_in_a_batch(rank, None, "cpu")
            in_order(rank, None, "cpu")
        assert ends and set(ends) == {2}

    run(work)


def test_a_rank_sends_to_itself_after_the_store_has_gone():
    def work(rank):
        server = [os.getpid()]
        dist.broadcast_object_list(server, src=0)
        if rank == 1:
            while os.path.exists(f"/proc/{server[0]}"):
                time.sleep(0.05)
            sent, received = values(rank, (6,)), torch.zeros(6)
            for handle in dist.batch_isend_irecv(
                [dist.P2POp(dist.isend, sent, 1), dist.P2POp(dist.irecv, received, 1)]
            ):
                handle.wait()
            assert_equal(received, sent)

    run(work, 2)


def test_strided_tensors_and_a_rank_that_is_its_own_peer(device):
    def work(rank):
        sent, whole = values(rank, (4, 6), device=device).t(), torch.zeros(6, 8, device=device)
        whole[:, ::2].copy_(sent.contiguous())  # loading a kernel may wait for those that are running
        for peer in (1 - rank, rank):
            batch = [dist.P2POp(dist.isend, sent, peer), dist.P2POp(dist.irecv, whole.zero_()[:, ::2], peer)]
            for handle in dist.batch_isend_irecv(batch):
                handle.wait()
            assert_equal(whole[:, ::2], values(peer, (4, 6)).t())
            assert not whole[:, 1::2].any()

    run(work, 2)


def test_tags_match_in_any_order():
    def pattern(rank, group):
        tensors = [values(tag, LARGE) if rank == 0 else torch.empty(LARGE) for tag in range(5)]
        if rank == 0:
            for handle in [dist.isend(tensors[tag], 1, group, tag) for tag in range(4)]:
                handle.wait()
            dist.recv(torch.empty(1), 1, group)
            dist.send(tensors[4], 1, group, 4)
        else:
            last = dist.irecv(tensors[4], 0, group, 4)
            for tag in (2, 0, 3, 1):
                dist.recv(tensors[tag], 0, group, tag)
            assert not last.is_completed()
            dist.send(torch.empty(1), 0, group)
            last.wait()
        assert_equal(tensors, [values(tag, LARGE) for tag in range(5)])

    run(lambda rank: [pattern(rank, group) for group in (dist.new_group(backend="gloo"), None)], 2)


def test_messages_progress_while_nobody_waits():
    def work(rank):
        tensor = values(rank, LARGE)
        handle = dist.isend(tensor, 1) if rank == 0 else dist.irecv(tensor, 0)
        while not handle.is_completed():
            time.sleep(0.001)
        assert_equal(tensor, values(0, LARGE))

    run(work, 2)


def test_a_slice_of_one_element(device):
    def work(rank):
        tokens = torch.tensor([[1, 2, 3 + rank]], device=device)
        dist.send(tokens[:, -1], 1) if rank == 0 else dist.recv(tokens[:, -1], 0)
        assert tokens.tolist() == [[1, 2, 3]]

    run(work, 2)


def test_a_map_of_the_worlds_cabling_does_not_reach_lanes_or_subgroups():
    def work(rank):
        os.environ["TUTTI_PEER_HCA_MAPS"] = "1=0,2=1;0=1,2=0;0=0,1=1"
        pair, value = dist.new_group([1, 2]), torch.ones(1)
        if rank != 0:
            dist.all_reduce(value, group=pair)
            dist.send(value, 1) if rank == 2 else dist.recv(value.zero_(), 2)
            assert value == 2
        dist.barrier()

    run(work)
