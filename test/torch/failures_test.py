"""No caller of torch.distributed asks whether a call went well, so every failure must find its own way to them."""

import os
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from jobs import run

import tutti

KILLED = -signal.SIGKILL


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def fails(match):
    return pytest.raises(dist.DistBackendError, match=match)


def stay_until(path):
    """Keeps a rank open and idle."""
    while not path.exists():
        time.sleep(0.01)


WAYS_TO_WAIT = {
    "call": lambda: dist.all_reduce(torch.ones(1)),
    "handle": lambda: dist.all_reduce(torch.ones(1), async_op=True).wait(),
    "future": lambda: dist.all_reduce(torch.ones(1), async_op=True).get_future().wait(),
    "first recv": lambda: dist.recv(torch.ones(1), 1),
    "first send": lambda: dist.send(torch.ones(1), 1),
}


@pytest.mark.parametrize("way", WAYS_TO_WAIT)
@pytest.mark.parametrize("dies", [True, False], ids=["dies", "leaves"])
def test_a_peer_that_has_gone_raises(way, dies):
    def work(rank):
        dist.barrier()
        if rank == 1:
            time.sleep(0.1)
            return die() if dies else None
        with pytest.raises(RuntimeError, match="rank 1") as caught:
            WAYS_TO_WAIT[way]()
        assert "timed out" not in str(caught.value)

    run(work, 2, statuses=[0, KILLED if dies else 0])


@pytest.mark.parametrize("way", ["call", "first recv"])
def test_the_groups_timeout_holds(way, tmp_path):
    def work(rank):
        if rank == 1:
            return stay_until(tmp_path / "end")
        dist.group.WORLD.set_timeout(timedelta(seconds=0.5))
        with fails("timed out after 0.5 s"):
            WAYS_TO_WAIT[way]()
        (tmp_path / "end").touch()

    run(work, 2)


def test_a_new_groups_timeout_holds(tmp_path):
    def work(rank):
        group = dist.new_group(timeout=timedelta(seconds=3))
        if rank == 1:
            return stay_until(tmp_path / "end")
        with fails("timed out after 3 s"):
            dist.barrier(group)
        (tmp_path / "end").touch()

    run(work, 2)


@pytest.mark.skipif(torch.__version__ < (2, 16), reason="torch allows it only on gloo")
def test_a_monitored_barrier_names_the_late_rank(tmp_path):
    def work(rank):
        dist.monitored_barrier(timeout=timedelta(seconds=30))
        if rank == 2:
            return stay_until(tmp_path / "end")
        with fails("timed out after 1 s.* rank 2"):
            dist.monitored_barrier(timeout=timedelta(seconds=1))
        (tmp_path / "end").touch()

    run(work)


def test_a_wait_that_times_out_leaves_the_call_running(tmp_path):
    def work(rank):
        if rank == 1:
            stay_until(tmp_path / "go")
        handle = dist.all_reduce(total := torch.ones(1), async_op=True)
        if rank == 0:
            with fails("0.1 s given to wait"):
                handle.wait(timedelta(seconds=0.1))
            (tmp_path / "go").touch()
        handle.wait(timedelta(seconds=30))
        assert total == 2

    run(work, 2)


@pytest.mark.parametrize("way", ["call", "handle", "first recv"])
def test_ctrl_c_interrupts(way, tmp_path):
    def work(rank):
        if rank == 1:
            return stay_until(tmp_path / "end")
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            WAYS_TO_WAIT[way]()
        dist.distributed_c10d._abort_process_group()
        (tmp_path / "end").touch()

    run(work, 2)


DISAGREEMENTS = {
    "size": lambda rank: dist.all_reduce(torch.ones(1 + rank)),
    "operator": lambda rank: dist.all_reduce(torch.ones(1), dist.ReduceOp.MAX if rank else dist.ReduceOp.SUM),
    "bitwise operator": lambda rank: dist.all_reduce(
        torch.tensor([1 + rank]), dist.ReduceOp.BOR if rank else dist.ReduceOp.BAND
    ),
    "root": lambda rank: dist.gather(torch.ones(1), [torch.ones(1), torch.ones(1)], rank),
}


@pytest.mark.parametrize("about", DISAGREEMENTS)
def test_ranks_that_disagree_raise(about):
    def work(rank):
        with fails("disagree"):
            DISAGREEMENTS[about](rank)
        with fails("disagree"):
            dist.barrier()

    run(work, 2)


def test_a_message_of_another_size_raises():
    def work(rank):
        if rank == 0:
            return dist.isend(torch.ones(2), 1) and None
        with fails("a message of 8 bytes met a recv of 12 bytes"):
            dist.recv(torch.ones(3), 0)

    run(work, 2)


def refusals(device):
    ones = torch.ones(4, device=device)
    return [
        ("ReduceOp.BAND on torch.float32", lambda: dist.all_reduce(ones, dist.ReduceOp.BAND)),
        ("layout torch.sparse_coo", lambda: dist.all_reduce(ones.to_sparse())),
        ("list of 1 tensors; expected 2", lambda: dist.all_gather([ones.clone()], ones)),
        ("add up to 4 rows", lambda: dist.all_to_all_single(ones.clone(), ones, [1, 1], [2, 2])),
        ("shape", lambda: dist.reduce_scatter_tensor(ones.clone(), ones)),
        ("ReduceOp.BOR", lambda: dist.all_reduce(ones, dist.ReduceOp.BOR, async_op=True).wait()),
    ]


@pytest.mark.smoke
def test_ranks_that_all_refuse_a_call_go_on(device):
    def work(rank):
        # In another order on each rank, so a call that is counted twice or never puts them out of step.
        for cause, call in refusals(device)[:: 1 if rank else -1]:
            with pytest.raises(ValueError, match=cause):
                call()
            dist.all_reduce(total := torch.ones(1, device=device))
            assert total == 2
        with pytest.raises(tutti.Refused, match="any source"):
            dist.recv(torch.ones(1, device=device))

    run(work, 2)


@pytest.mark.parametrize("which", range(6))
def test_a_call_that_one_rank_refuses_is_not_followed_by_a_wrong_sum(which):
    def work(rank):
        if rank == 0:
            with pytest.raises(ValueError):
                refusals("cpu")[which][1]()
        with fails("refused"):
            dist.all_reduce(torch.ones(4))

    run(work, 2)


def test_a_refused_send_is_not_replaced_by_the_next():
    def work(rank):
        if rank == 1:
            with fails("refused"):
                dist.recv(torch.ones(4), 0)
            return
        with pytest.raises(ValueError, match="2 devices"):
            dist.group.WORLD.send([torch.ones(4), torch.ones(4)], 1, 0)
        dist.isend(torch.ones(4), 1)

    run(work, 2)


def test_a_failure_on_a_gpu_ends_the_process(gpu, capfd):
    def work(rank):
        dist.all_reduce(total := torch.ones(4, device=gpu))
        torch.cuda.synchronize()
        dist.all_reduce(total[: 1 + rank])
        torch.cuda.synchronize()
        print("went on")

    run(work, 2, statuses=[1, 1])
    printed = capfd.readouterr()
    assert "disagree" in printed.err and "went on" not in printed.out


@pytest.mark.parametrize("setting", ["TORCH_NCCL_ASYNC_ERROR_HANDLING=0", "TORCH_NCCL_BLOCKING_WAIT=1"])
def test_torchs_settings_turn_that_into_an_exception(gpu, monkeypatch, setting):
    def work(rank):
        with fails("disagree"):
            dist.all_reduce(torch.ones(1 + rank, device=gpu))
            assert "BLOCKING" not in setting
            dist.barrier()

    monkeypatch.setenv(*setting.split("="))
    run(work, 2)
