"""Runs a function on several ranks. They are forks, since importing torch takes seconds."""

import faulthandler
import multiprocessing
import os
import socket
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist

import tutti.distributed  # noqa: F401


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def _rank(work, rank, size, port, backend, timeout, options):
    faulthandler.dump_traceback_later(1.5 * timeout, exit=True, file=sys.__stderr__)  # it counts as hung
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), RANK=str(rank), WORLD_SIZE=str(size))
    os.environ["LOCAL_RANK"] = "0"
    dist.init_process_group(backend, timeout=timedelta(seconds=timeout), **options)
    work(rank)
    if dist.is_initialized():
        dist.destroy_process_group()


def run(work, size=3, *, statuses=None, backend="tutti", timeout=60, **options):
    """Calls `work(rank)` on each rank, and requires their exit statuses, by default 0."""
    port, fork = free_port(), multiprocessing.get_context("fork")
    ranks = [
        fork.Process(target=_rank, args=(work, each, size, port, backend, timeout, options)) for each in range(size)
    ]
    expected = statuses or [0] * size
    for rank in ranks:
        rank.start()
    give_up = float("inf")
    while any(rank.is_alive() for rank in ranks) and time.monotonic() < give_up:
        if any(rank.exitcode not in (None, status) for rank, status in zip(ranks, expected, strict=True)):
            give_up = min(give_up, time.monotonic() + 3)  # the others may have something to say
        time.sleep(0.02)
    for rank in ranks:
        rank.kill()
        rank.join()
    assert [rank.exitcode for rank in ranks] == expected


def values(seed, shape, dtype=torch.float32, device="cpu"):
    """Small whole numbers, whose sums and products are exact in any type and order."""
    generator = torch.Generator().manual_seed(seed)
    drawn = torch.randint(0, 2 if dtype == torch.bool else 4, (2, *shape), generator=generator)
    return (torch.complex(*drawn.float()) if dtype.is_complex else drawn[0]).to(dtype).to(device)


def assert_equal(actual, expected, what=None):
    message = what and (lambda text: f"{what}: {text}")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False, msg=message)
