"""What the tests of both engines' groups share. Each of three processes runs the same tests."""

import os

import pytest
import torch

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
EVERYONE = [list(range(SIZE))]
SIZES = [2, 0, 5]  # an uneven split
DEVICE = torch.device(os.environ.get("ENGINE_DEVICE", "cpu"))
LOCAL_RANK = RANK if DEVICE.type == "cpu" else 0  # the ranks share one GPU

needs_gpu = pytest.mark.skipif(DEVICE.type == "cpu", reason="it needs a GPU")


def values(rank, *shape, dtype=torch.bfloat16):
    """Every rank can work out what every other holds."""
    return torch.randn(*shape, generator=torch.Generator().manual_seed(rank)).to(DEVICE, dtype)


def total(*shape, dtype=torch.bfloat16):
    """With tutti's bits, which are neither gloo's nor those of the engines' own all-reduces."""
    parts = [values(rank, *shape, dtype=dtype).float() for rank in range(SIZE)]
    return sum(parts[1:], parts[0]).to(dtype)


def joined(*shape, dim):
    return torch.cat([values(rank, *shape) for rank in range(SIZE)], dim)


def joined_unevenly(width):
    return torch.cat([values(rank, rows, width) for rank, rows in enumerate(SIZES)])


def calls_of(comm, name, monkeypatch):
    """A list that grows with each such call of the communicator's."""
    calls, stock = [], getattr(comm, name)
    monkeypatch.setattr(comm, name, lambda *args, **kwargs: calls.append(args) or stock(*args, **kwargs))
    return calls


def same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def check_replays(group, step, expected, between=lambda: None):
    """Captures `step(values(RANK, 6, 576))` as the engine would. Its outputs must double with its input."""
    x, graph = values(RANK, 6, 576), torch.cuda.CUDAGraph()
    with group.graph_capture() as context, torch.cuda.graph(graph, stream=context.stream):
        outputs = step(x)
    for scale in 2, 4, 8:
        x *= 2
        graph.replay()
        same(step(x), [each * scale for each in expected])
        same(outputs, [each * scale for each in expected])
        between()
