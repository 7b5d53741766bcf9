"""Finds where an array of any kind keeps its elements, and refuses one that a kernel cannot use."""

import ctypes
import functools
import sys
from collections.abc import Callable, Hashable
from typing import Any

from tutti._elements import Element, element
from tutti._shapes import Shape

# The address, the shape, the number of elements and their type.
Buffer = tuple[Any, Shape, int, Element]
# Takes an array, its name for messages, and whether the call writes it.
Reader = Callable[[Any, str, bool], Buffer]
# Gives an array's address and its form, which holds all that the checks go by.
Glance = Callable[[Any], tuple[int, Hashable]]

_NUMPY_DATA_OFFSET = object.__basicsize__
_pointer_at = ctypes.c_size_t.from_address


def not_an_array(name: str, value: object) -> TypeError:
    kind = "None" if value is None else f"a {type(value).__name__}"
    return TypeError(f"{name} is {kind}; expected a torch tensor, or a NumPy or DLPack array")


def wrong_device(name: str, where: object, device: str) -> ValueError:
    return ValueError(f"{name} is on device {where}, but the communicator is on {device}; expected the same")


def not_contiguous(name: str, shape: Shape, strides: Shape) -> ValueError:
    return ValueError(f"{name} has shape {tuple(shape)} and strides {strides}; expected a contiguous array")


def read_only(name: str) -> ValueError:
    return ValueError(f"{name} is read-only, but the call writes it")


def glance_at_numpy(array: Any) -> tuple[int, Hashable]:
    # This is PyArray_DATA, whose place NumPy's ABI fixes. `array.ctypes.data` would take a microsecond.
    return _pointer_at(id(array) + _NUMPY_DATA_OFFSET).value, (array.shape, array.dtype, array.flags.num)


def glance_at_cpu_tensor(tensor: Any) -> tuple[int, Hashable]:
    return tensor.data_ptr(), (tensor.shape, tensor.dtype, tensor.is_contiguous() and tensor.is_cpu)


def glance_at_gpu_tensor(tensor: Any) -> tuple[int, Hashable]:
    return tensor.data_ptr(), (tensor.shape, tensor.dtype, tensor.is_contiguous(), tensor.get_device())


def form_tells_all(array: Any) -> bool:
    """A form leaves out torch's conjugate and negative views. `z.conj().imag` is contiguous only with one element."""
    return not hasattr(array, "is_neg") or not (
        array.is_complex() or (array.is_floating_point() and array.numel() == 1)
    )


def read_numpy(array: Any, name: str, written: bool, device: str) -> Buffer:
    if device != "host":
        raise wrong_device(name, "cpu", device)
    if array.dtype.hasobject:
        raise TypeError(f"{name} has dtype {array.dtype}; expected plain values")
    if not array.flags.c_contiguous:
        raise not_contiguous(name, array.shape, array.strides)
    if written and not array.flags.writeable:
        raise read_only(name)
    return glance_at_numpy(array)[0], array.shape, array.size, _element_of(array.dtype)


def read_torch(tensor: Any, name: str, device: str) -> Buffer:
    torch = sys.modules["torch"]
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"{name} is a {type(tensor).__name__}; expected a plain tensor")
    if str(tensor.device) != torch_device(device):
        raise wrong_device(name, tensor.device, device)
    if tensor.layout is not torch.strided:
        raise TypeError(f"{name} has layout {tensor.layout}; expected a dense tensor")
    if not tensor.is_contiguous():
        raise not_contiguous(name, tensor.shape, tensor.stride())
    if tensor.is_neg() or tensor.is_conj():
        raise ValueError(f"{name} is a conjugate or negative view; expected it after resolve_conj().resolve_neg()")
    return tensor.data_ptr(), tuple(tensor.shape), tensor.numel(), _element_of(tensor.dtype)


def torch_device(device: str) -> str:
    return "cpu" if device == "host" else device.replace("hip", "cuda")


@functools.cache
def _element_of(dtype: Any) -> Element:
    return element(str(dtype).removeprefix("torch."), dtype.itemsize)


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
