"""Brings any strided tensor into the form that a Communicator takes: plain memory without gaps."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

# Subclasses may wrap other tensors and have no memory of their own.
_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


class Unserved(Exception):
    """Why the back end refuses a call. Whoever catches it counts the refusal."""


def is_dense(tensor: Tensor) -> bool:
    if tensor.layout is not torch.strided:
        raise Unserved(f"got a tensor with layout {tensor.layout}; expected torch.strided")
    return type(tensor) in _PLAIN_TYPES and tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg()


def _empty(like: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.empty(shape, dtype=like.dtype, device=like.device)


def copy(to: Tensor, values: Tensor) -> Tensor:
    # Like other back ends, this one writes to parameters and inference tensors, whatever the thread's mode.
    with torch.inference_mode():
        return to.copy_(values)


def dense(tensor: Tensor) -> Tensor:
    """The tensor itself, or a copy."""
    return tensor if is_dense(tensor) else copy(_empty(tensor, tensor.shape), tensor)


def flat(tensor: Tensor) -> Tensor:
    return dense(tensor).detach().view(-1)


def bytes_of(values: Tensor) -> Tensor:
    if not values.numel():
        return values.new_empty(0, dtype=torch.uint8)
    return values.as_strided([values.numel()], [1]).view(torch.uint8)  # a lone element may have any stride


def message_of(values: Tensor) -> Tensor:
    """The bytes of a flat tensor, which keeps its dtype if that lets it be packed."""
    return values if values.dtype in (torch.bfloat16, torch.float32) and values.numel() > 1 else bytes_of(values)


@contextmanager
def writing(tensor: Tensor, *, reads: bool = False) -> Iterator[Tensor]:
    """Gives a flat tensor whose final values become those of `tensor`. With `reads` it starts with its values."""
    if is_dense(tensor):
        yield tensor.detach().view(-1)
    else:
        buffer = dense(tensor) if reads else _empty(tensor, tensor.shape)
        yield buffer.view(-1)
        copy(tensor, buffer)


def _cut(buffer: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    pieces = torch.split(buffer, [tensor.numel() for tensor in like])
    return [piece.view(tensor.shape) for piece, tensor in zip(pieces, like, strict=True)]


def _room_for(tensors: Sequence[Tensor]) -> Tensor:
    for tensor in tensors:
        is_dense(tensor)
        if tensor.dtype != tensors[0].dtype:
            raise Unserved(f"got a list with {tensors[0].dtype} and {tensor.dtype}; expected one dtype")
    return _empty(tensors[0], [sum(tensor.numel() for tensor in tensors)])


def joined(tensors: Sequence[Tensor]) -> Tensor:
    """A flat copy of the tensors, one after another."""
    buffer = _room_for(tensors)
    for piece, tensor in zip(_cut(buffer, tensors), tensors, strict=True):
        copy(piece, tensor)
    return buffer


@contextmanager
def writing_all(tensors: Sequence[Tensor]) -> Iterator[Tensor]:
    """Gives a flat tensor whose final values are dealt out to the tensors, in order."""
    buffer = _room_for(tensors)
    yield buffer
    for piece, tensor in zip(_cut(buffer, tensors), tensors, strict=True):
        copy(tensor, piece)
