"""Reads any array that has `__dlpack__`."""

import ctypes
import math
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any

from tutti import _arrays
from tutti._elements import element


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


class _Borrowed(int):
    """An address, with the capsule that keeps it valid."""

    capsule: object


_READ_ONLY = 1
_TYPES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}
_TYPES |= {10: "float8_e4m3fn", 12: "float8_e5m2"}
# Pinned memory counts as the host's, and managed memory as its GPU's.
_DEVICES = {1: "host", 2: "cuda:{}", 3: "host", 10: "hip:{}", 11: "host", 13: "cuda:{}"}

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def read(array: Any, name: str, written: bool, device: str, stream: int | None) -> _arrays.Buffer:
    """The array's owner orders its earlier work ahead of `stream`."""
    kind, index = array.__dlpack_device__()
    where = _DEVICES.get(kind, f"{kind!r}:{{}}").format(index)
    if where != device:
        raise _arrays.wrong_device(name, where, device)
    if device != "host" and not stream:
        stream = 1 if device.startswith("cuda") else 0  # DLPack's numbers for the default stream
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
    except TypeError:  # as the protocol has it, for owners from before version 1
        capsule = array.__dlpack__(stream=stream)

    label = _capsule_name(capsule)
    if label == b"dltensor_versioned":
        versioned = _Versioned.from_address(_capsule_pointer(capsule, label))
        if written and versioned.flags & _READ_ONLY:
            raise _arrays.read_only(name)
        tensor = versioned.tensor
    else:
        tensor = _Tensor.from_address(_capsule_pointer(capsule, label))

    shape = tuple(tensor.shape[: tensor.ndim])
    count = math.prod(shape)
    if tensor.strides and count:
        strides = tuple(tensor.strides[: tensor.ndim])
        if any(size > 1 and strides[dim] != math.prod(shape[dim + 1 :]) for dim, size in enumerate(shape)):
            raise _arrays.not_contiguous(name, shape, strides)
    if tensor.lanes != 1 or tensor.bits % 8:
        raise TypeError(f"{name} has a dtype of {tensor.lanes} x {tensor.bits} bits; expected one lane of whole bytes")
    type_name = _TYPES.get(tensor.code, f"DLPack's type {tensor.code}").format(tensor.bits)
    address = _Borrowed((tensor.data or 0) + tensor.byte_offset)
    address.capsule = capsule
    return address, shape, count, element(type_name, tensor.bits // 8)
