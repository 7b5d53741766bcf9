"""libtutti's C interface, as tutti/tutti.h declares it."""

import functools
import os
from collections.abc import Callable
from ctypes import (
    CDLL,
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int,
    c_size_t,
    c_uint64,
    c_void_p,
)
from importlib import resources
from typing import Any

REFUSED = 1


class Error(RuntimeError):
    """The communicator has failed for good, is closed, or could not be made."""


class Refused(ValueError):
    """The library refused a call's arguments, and has counted that."""


Allgather = CFUNCTYPE(c_int, c_void_p, c_void_p, c_void_p, c_size_t)
Interrupted = CFUNCTYPE(c_int, c_void_p)


class Options(Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("rank", c_int),
        ("size", c_int),
        ("address", c_char_p),
        ("device", c_char_p),
        ("token", c_char_p),
        ("allgather", Allgather),
        ("logger", c_void_p),
        ("user", c_void_p),
        ("settings", POINTER(c_char_p)),
        ("interrupted", Interrupted),
        ("interrupted_on_main_only", c_int),
        ("log_socket", c_int),
    )


class Transfer(Structure):
    _fields_ = (("data", c_void_p), ("count", c_size_t), ("dtype", c_int), ("peer", c_int), ("incoming", c_int))


class Path(Structure):
    _fields_ = (
        ("peer", c_int),
        ("mtu", c_int),
        ("kind", c_char_p),
        ("via", POINTER(c_int)),
        ("via_count", c_size_t),
        ("local_device", c_char_p),
        ("remote_device", c_char_p),
        ("text", c_char_p),
    )


class Traffic(Structure):
    _fields_ = (*((name, c_uint64) for name in ("bytes", "bytes_given", "writes", "errors")), ("up", c_int))


_COMM = _STREAM = c_void_p
_COUNTS = POINTER(c_size_t)

# Each function's result, and then its arguments.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "version": (c_char_p,),
    "platforms": (c_char_p,),
    "last_error": (c_char_p,),
    "comm_create": (c_int, POINTER(_COMM), POINTER(Options)),
    "comm_split": (c_int, _COMM, c_int, c_int, POINTER(_COMM)),
    "comm_close": (c_int, _COMM),
    "comm_destroy": (None, _COMM),
    "abort": (None, _COMM),
    "rank": (c_int, _COMM),
    "size": (c_int, _COMM),
    "device": (c_char_p, _COMM),
    "check": (c_int, _COMM),
    "has_closed": (c_int, _COMM, c_int),
    "synchronize": (c_int, _COMM),
    "set_timeout": (c_int, _COMM, c_double),
    "describe": (c_int, _COMM, POINTER(POINTER(Path)), _COUNTS),
    "stats": (c_int, _COMM, POINTER(POINTER(Traffic)), _COUNTS),
    "refuse_collective": (None, _COMM),
    "refuse_transfer": (None, _COMM, c_int, c_int),
    "packed": (c_void_p, c_char_p),
    "barrier": (c_int, _COMM, _STREAM),
    "send_recv": (c_int, _COMM, POINTER(Transfer), c_size_t, _STREAM),
    "send_recv_bytes": (c_int, _COMM, POINTER(Transfer), c_size_t, _STREAM),
}


def packaged(path: str) -> str:
    """Where a file of the package is."""
    return str(resources.files("tutti").joinpath(path))


def get_library() -> str:
    """The path of libtutti: the package's own, or the one that TUTTI_LIBRARY names."""
    return os.environ.get("TUTTI_LIBRARY", "").strip() or packaged("lib/libtutti.so.0")


def get_include() -> str:
    """The folder that holds the C and C++ headers, for a compiler's -I."""
    return os.path.dirname(os.path.dirname(packaged("include/tutti/tutti.h")))


@functools.cache
def load() -> CDLL:
    """Not done on import, since every `import torch` imports this package."""
    try:
        library = CDLL(get_library())
        for name, (result, *arguments) in _PROTOTYPES.items():
            function = getattr(library, f"tutti_{name}")
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise Error(
            f"cannot load libtutti: {error}. Install the package with pip, or set TUTTI_LIBRARY to a build's library"
        ) from None
    return library


@functools.cache
def packed(name: str) -> Callable[[bytes], int]:
    """The call tutti_`name`, taking its arguments as 8-byte words."""
    return CFUNCTYPE(c_int, c_char_p)(load().tutti_packed(name.encode()))


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


def version() -> str:
    """The library's version, such as "0.1.0"."""
    return text(load().tutti_version())


def platforms() -> list[str]:
    """The platforms that the library was built for: "host", and perhaps "cuda" or "hip"."""
    return text(load().tutti_platforms()).split(",")
