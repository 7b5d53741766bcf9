"""The shapes of results. torch.compile traces these too."""

import math
import operator
from collections.abc import Sequence

Shape = tuple[int, ...]


def with_length(shape: Shape, length: int) -> Shape:
    return (length, *shape[1:])


def length(shape: Shape) -> int:
    """A scalar counts as one row."""
    return shape[0] if shape else 1


def joined(shape: Shape, ranks: int, dim: int) -> Shape:
    sizes = list(shape) or [1]
    if not -len(sizes) <= dim < len(sizes):
        raise ValueError(f"dim is {dim}, but x has shape {shape}")
    sizes[dim] *= ranks
    return tuple(sizes)


def part(shape: Shape, ranks: int) -> Shape:
    if length(shape) % ranks:
        raise ValueError(f"x has shape {shape}; expected a first dimension that {ranks} ranks divide")
    return with_length(shape, length(shape) // ranks)


def counts(given: Sequence[int], name: str, ranks: int) -> tuple[int, ...]:
    try:
        # Under torch.compile a symbolic size passes for an int, and `index` would pin it to its present value.
        listed = [count if isinstance(count, int) else operator.index(count) for count in given]
    except TypeError:
        raise TypeError(f"{name} is {given!r}; expected a sequence of integers") from None
    if len(listed) != ranks or any(count < 0 or count >= 1 << 40 for count in listed):
        raise ValueError(f"{name} is {listed}; expected {ranks} counts, one a rank, from 0 to 2^40")
    return tuple(listed)


def require(name: str, shape: Shape, expected: Shape) -> None:
    """Leading dimensions may be merged or split, so that flat and stacked buffers serve."""
    short, long = (shape, expected) if len(shape) < len(expected) else (expected, shape)
    if math.prod(shape) != math.prod(expected) or (len(short) > 1 and short[1:] != long[1 - len(short) :]):
        raise ValueError(f"{name} has shape {shape}; expected {expected}")
