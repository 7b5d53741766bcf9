"""Makes a tutti_comm from Python's arguments."""

import ctypes
import logging
import operator
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta

from tutti import _interrupt, _library, _log
from tutti._handle import Handle, error_of

Allgather = Callable[[bytes], Sequence[bytes]]

_PADDING = " \t\r\n\"'\N{BYTE ORDER MARK}"


def seconds(timeout: float | timedelta) -> float:
    return timeout.total_seconds() if isinstance(timeout, timedelta) else float(timeout)


def variable(name: str) -> str:
    """Its value as the library reads it, without the padding of shells and env files. Empty if it is not set."""
    return os.environ.get(name, "").strip(_PADDING).rstrip(",;").strip(_PADDING)


def c_int(value: int, name: str) -> int:
    """ctypes would wrap one that does not fit."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; expected an integer") from None
    if ctypes.c_int(number).value != number:
        raise ValueError(f"{name} is {number}; expected an integer of 32 bits")
    return number


def _device_name(device: object) -> str:
    """The library's name for a device of torch's."""
    platform, colon, index = str(device).strip().lower().partition(":")
    if platform == "cpu":
        return "host"
    if platform == "cuda" and "hip" in _library.platforms():
        platform = "hip"
    torch = sys.modules.get("torch")
    if platform in ("cuda", "hip") and not colon and torch and torch.cuda.is_initialized():
        return f"{platform}:{torch.cuda.current_device()}"
    return platform + colon + index


def _encode(name: str, value: object) -> bytes:
    encoded = os.fsencode(
        value if isinstance(value, bytes) else str(seconds(value) if isinstance(value, timedelta) else value)
    )
    if b"\0" in encoded:
        raise ValueError(f"{name} holds a NUL; expected text")
    return encoded


class _Gatherer:
    """The caller's all-gather as a callback, which keeps what it raises."""

    def __init__(self, allgather: Allgather, size: int) -> None:
        self._allgather, self._size = allgather, size
        self.error: BaseException | None = None

    def __call__(self, _: int | None, own: int, out: int, length: int) -> int:
        try:
            if self.error is None:
                parts = self._allgather(ctypes.string_at(own, length))
                lengths = [len(part) for part in parts]
                if lengths != [length] * self._size:
                    raise ValueError(f"allgather returned parts of {lengths} bytes; expected {self._size} of {length}")
                ctypes.memmove(out, b"".join(parts), length * self._size)
        except BaseException as error:
            self.error = error
        return self.error is not None


def create(
    rank: int | None,
    size: int | None,
    device: object,
    address: str | None,
    allgather: Allgather | None,
    settings: Mapping[str, object],
) -> Handle:
    library = _library.load()
    options = _library.Options(
        struct_size=ctypes.sizeof(_library.Options),
        interrupted=_interrupt.callback,
        interrupted_on_main_only=True,
        log_socket=_log.descriptor(),
    )
    if rank is not None and size is not None:
        options.rank, options.size = c_int(rank, "rank"), c_int(size, "size")
        if size < 1:
            raise ValueError(f"size is {size}; expected at least 1")
    elif rank is not None or size is not None or allgather is not None:
        raise TypeError(f"rank is {rank} and size is {size}; expected both{'' if allgather else ' or neither'}")
    if device is not None:
        options.device = _encode("device", _device_name(device))
    if address is not None:
        options.address = _encode("address", address)
    gatherer = None if allgather is None else _Gatherer(allgather, options.size)
    if gatherer:
        options.allgather = _library.Allgather(gatherer)

    chosen = {name: value for name, value in settings.items() if value is not None}
    if _log.logger.isEnabledFor(logging.INFO) and not variable("TUTTI_LOG"):
        chosen.setdefault("log", "info")
    lines = [name.encode() + b"=" + _encode(name, value) for name, value in chosen.items()]
    options.settings = (ctypes.c_char_p * (len(lines) + 1))(*lines)

    pointer = ctypes.c_void_p()
    status = library.tutti_comm_create(pointer, options)
    if pointer.value is None:
        error = error_of(status)
        raise gatherer.error if gatherer and gatherer.error else error
    handle = Handle(pointer.value)
    _log.flush()
    _interrupt.raise_pending()
    return handle
