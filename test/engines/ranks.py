"""What the tests of both engines' groups share. Each of three processes runs the same tests."""

import os

import torch

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
EVERYONE = [list(range(SIZE))]
SIZES = [2, 0, 5]  # an uneven split


def values(rank, *shape, dtype=torch.bfloat16):
    """Every rank can work out what every other holds."""
    return torch.randn(*shape, generator=torch.Generator().manual_seed(rank)).to(dtype)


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
