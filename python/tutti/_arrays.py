"""Finds where an array of any kind keeps its elements, and refuses one that a kernel cannot use."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

from tutti._elements import Element, element
from tutti._shapes import Shape

# The address, the shape, the number of elements and their type.
Buffer = tuple[Any, Shape, int, Element]
# Takes an array, its name for messages, and whether the call writes it.
Reader = Callable[[Any, str, bool], Buffer]

_NUMPY_DATA_OFFSET = object.__basicsize__
_pointer_at = ctypes.c_void_p.from_address


def not_an_array(name: str, value: object) -> TypeError:
    kind = "None" if value is None else f"a {type(value).__name__}"
    return TypeError(f"{name} is {kind}; expected a torch tensor, or a NumPy or DLPack array")


def wrong_device(name: str, where: object, device: str) -> ValueError:
    return ValueError(f"{name} is on device {where}, but the communicator is on {device}; expected the same")


def not_contiguous(name: str, shape: Shape, strides: Shape) -> ValueError:
    return ValueError(f"{name} has shape {tuple(shape)} and strides {strides}; expected a contiguous array")


def read_only(name: str) -> ValueError:
    return ValueError(f"{name} is read-only, but the call writes it")


@functools.cache
def _numpy_element(dtype: Any) -> Element:
    return element(str(dtype), dtype.itemsize)


def numpy_reader(device: str) -> Reader:
    is_elsewhere = device != "host"

    def read(array: Any, name: str, written: bool) -> Buffer:
        flags, dtype = array.flags, array.dtype
        if is_elsewhere:
            raise wrong_device(name, "cpu", device)
        if dtype.hasobject:
            raise TypeError(f"{name} has dtype {dtype}; expected plain values")
        if not flags.c_contiguous:
            raise not_contiguous(name, array.shape, array.strides)
        if written and not flags.writeable:
            raise read_only(name)
        # This is PyArray_DATA, whose place NumPy's ABI fixes. `array.ctypes.data` would take a microsecond.
        return _pointer_at(id(array) + _NUMPY_DATA_OFFSET).value, array.shape, array.size, _numpy_element(dtype)

    return read


@functools.cache
def _torch_element(dtype: Any) -> Element:
    return element(str(dtype).removeprefix("torch."), dtype.itemsize)


def torch_reader(kind: type[Any], device: str) -> Reader:
    torch = sys.modules["torch"]
    place = torch.device("cpu" if device == "host" else device.replace("hip", "cuda"))
    strided = torch.strided
    is_wrapper = kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__

    def read(tensor: Any, name: str, _: bool) -> Buffer:
        if is_wrapper:
            raise TypeError(f"{name} is a {kind.__name__}; expected a plain tensor")
        if tensor.device != place:
            raise wrong_device(name, tensor.device, device)
        if tensor.layout is not strided:
            raise TypeError(f"{name} has layout {tensor.layout}; expected a dense tensor")
        if not tensor.is_contiguous():
            raise not_contiguous(name, tensor.shape, tensor.stride())
        type_ = _torch_element(tensor.dtype)
        if tensor.is_neg() or (type_.lanes == 2 and tensor.is_conj()):
            raise ValueError(f"{name} is a conjugate or negative view; expected it after resolve_conj().resolve_neg()")
        return tensor.data_ptr(), tensor.shape, tensor.numel(), type_

    return read


def shape_of(array: Any, name: str) -> Shape:
    if not hasattr(array, "shape"):
        if hasattr(array, "__dlpack__"):
            raise _needs_out(array)
        raise not_an_array(name, array)
    return tuple(array.shape)


def empty(like: Any, shape: Shape, *, indices: bool = False) -> Any:
    """A new contiguous array of the same kind and device, and of the same type or for indices."""
    if hasattr(like, "new_empty"):
        return like.new_empty(shape, dtype=sys.modules["torch"].int64 if indices else like.dtype)
    if hasattr(like, "__array_function__"):  # NumPy's, or one such as CuPy's that NumPy hands the job to
        return sys.modules["numpy"].empty_like(like, dtype="int64" if indices else None, order="C", shape=shape)
    raise _needs_out(like)


def _needs_out(like: object) -> TypeError:
    return TypeError(f"tutti cannot make a {type(like).__name__} for the result; expected `out`")
