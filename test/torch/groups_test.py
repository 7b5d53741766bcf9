"""Subgroups, and the ways that groups begin and end."""

import os
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest
import tomllib
import torch
import torch.distributed as dist
from jobs import free_port, run

import tutti


def ranks_in(group, device="cpu"):
    """As a mask."""
    dist.all_reduce(mask := torch.tensor(1 << dist.get_rank(), device=device), group=group)
    return mask.item()


@pytest.mark.smoke
def test_subgroups(device):
    def work(rank):
        members = [[0, 2], [1, 2], [1]]
        for ranks, group in [(ranks, dist.new_group(ranks)) for ranks in members]:
            if rank in ranks:
                assert dist.get_backend(group) == "tutti"
                assert ranks_in(group, device) == sum(1 << each for each in ranks)
                dist.broadcast(told := torch.tensor(rank, device=device), ranks[-1], group)
                assert told == ranks[-1]
                dist.barrier(group)
        assert ranks_in(None, device) == 0b111

    run(work, **({"device_id": device} if device.type == "cuda" else {}))


@pytest.mark.skipif(torch.__version__ < (2, 16), reason="older versions split only groups that are bound to a GPU")
def test_split_group():
    def work(rank):
        group = dist.split_group(split_ranks=[[0, 2]], timeout=timedelta(seconds=30))
        assert group == dist.GroupMember.NON_GROUP_MEMBER if rank == 1 else ranks_in(group) == 0b101

    run(work)


@pytest.mark.parametrize("backend", ["gloo", "cpu:tutti"])
def test_beside_other_back_ends(backend):
    def work(rank):
        assert ranks_in(dist.new_group(backend="tutti")) == ranks_in(None) == 0b11

    run(work, 2, backend=backend)


def test_a_communicator_from_a_group():
    def work(rank):
        with tutti.Communicator.from_group(device="cpu") as comm:
            assert comm.allreduce(torch.ones(1)) == 2

    run(work, 2)


def test_groups_end_in_any_order_and_leave_nothing_behind():
    def held():
        return len(os.listdir("/proc/self/fd")), threading.active_count()

    def round_of_groups(rank):
        groups = [dist.new_group() for _ in range(3)]
        for group in groups:
            ring = [dist.isend(torch.ones(1), (rank + 1) % 3, group), dist.irecv(torch.ones(1), (rank - 1) % 3, group)]
            for handle in [*ring, dist.all_reduce(torch.ones(1), group=group, async_op=True)]:
                handle.wait()
        for group in groups[rank:] + groups[:rank]:
            dist.destroy_process_group(group)
        dist.barrier()

    def work(rank):
        round_of_groups(rank)
        before = held()
        round_of_groups(rank)
        assert held() == before

    run(work)


def test_a_second_world_on_the_same_store(tmp_path):
    def work(rank):
        dist.destroy_process_group()
        store = dist.FileStore(str(tmp_path / "store"), 2)
        for _ in range(2):
            dist.init_process_group("tutti", store=store, rank=rank, world_size=2)
            tensor = torch.tensor(rank + 5)
            (dist.recv if rank else dist.send)(tensor, 1 - rank)
            assert tensor == 5
            assert ranks_in(None) == 0b11
            dist.destroy_process_group()

    run(work, 2)


def test_the_rank_that_serves_the_store_may_leave_after_its_first_send():
    def work(rank):
        if rank == 1:
            time.sleep(0.3)
        (dist.recv if rank else dist.send)(tensor := torch.tensor(rank + 5), 1 - rank)
        assert tensor == 5

    run(work, 2)


def test_destroy_ends_calls_that_nobody_waited_for():
    def work(rank):
        dist.all_reduce(total := torch.ones(1), async_op=True)
        unmatched = dist.irecv(torch.empty(1), 1 - rank)
        dist.destroy_process_group()
        assert total == 2
        with pytest.raises(RuntimeError, match=r"destroyed before this message was matched|has closed|gave up"):
            unmatched.wait()

    run(work, 2)


PROGRAM = """
import torch, torch.distributed as dist
dist.init_process_group("tutti")
rank, tensor = dist.get_rank(), torch.ones(1 << 20)
(dist.recv if rank else dist.send)(tensor, 1 - rank, dist.new_group())
handle = dist.all_reduce(tensor, async_op=True)
if rank == 1:
    handle.wait()
    print(tensor[-1].item())
"""


@pytest.mark.smoke
def test_a_program_needs_no_import_and_may_exit_without_destroying_its_groups(tmp_path):
    declared = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["entry-points"]
    (installed := tmp_path / "tutti_collectives-0.dist-info").mkdir()
    (installed / "METADATA").write_text("Name: tutti-collectives\nVersion: 0\n")
    sections = [f"[{group}]\ntutti = {entries['tutti']}\n" for group, entries in declared.items()]
    (installed / "entry_points.txt").write_text("".join(sections))
    shared = {**os.environ, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    shared["PYTHONPATH"] = os.pathsep.join([str(tmp_path), str(Path(tutti.__file__).parents[1])])
    command = ["timeout", "120", sys.executable, "-c", PROGRAM]
    ranks = [subprocess.Popen(command, env={**shared, "RANK": rank}, stdout=subprocess.PIPE) for rank in "01"]
    assert [(rank.communicate()[0], rank.returncode) for rank in ranks] == [(b"", 0), (b"2.0\n", 0)]
