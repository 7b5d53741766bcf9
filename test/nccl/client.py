"""Binds NCCL through ctypes, as vLLM and SGLang do, and plays one rank on the platform that TUTTI_DEVICE names.

usage: client.py FOLDER work|leave|outlive|die|again|abort|draw
"""

import ctypes
import os
import pathlib
import sys
import threading
import time
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_void_p

INT32, SUM, MIN, REMOTE_ERROR = 2, 0, 3, 6
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
FOLDER = pathlib.Path(sys.argv[1])


class UniqueId(ctypes.Structure):
    _fields_ = (("internal", ctypes.c_byte * 128),)


TWO_BUFFERS = (c_void_p, c_void_p, c_size_t, c_int)
TAIL = (c_void_p, c_void_p)  # the communicator and the stream
SIGNATURES = {
    "GetVersion": (POINTER(c_int),),
    "GetUniqueId": (POINTER(UniqueId),),
    "CommInitRank": (POINTER(c_void_p), c_int, UniqueId, c_int),
    "AllReduce": (*TWO_BUFFERS, c_int, *TAIL),
    "AllReduceConfig": (*TWO_BUFFERS, c_int, *TAIL, c_void_p),
    "Reduce": (*TWO_BUFFERS, c_int, c_int, *TAIL),
    "AllGather": (*TWO_BUFFERS, *TAIL),
    "ReduceScatter": (*TWO_BUFFERS, c_int, *TAIL),
    "Broadcast": (*TWO_BUFFERS, c_int, *TAIL),
    "Send": (c_void_p, c_size_t, c_int, c_int, *TAIL),
    "Recv": (c_void_p, c_size_t, c_int, c_int, *TAIL),
    "GroupStart": (),
    "GroupEnd": (),
    "CommWindowRegister": (c_void_p, c_void_p, c_size_t, POINTER(c_void_p), c_int),
    "CommWindowDeregister": (c_void_p, c_void_p),
    "CommSuspend": (c_void_p, c_int),
    "CommResume": (c_void_p,),
    "CommDestroy": (c_void_p,),
    "CommAbort": (c_void_p,),
    "CommGetAsyncError": (c_void_p, POINTER(c_int)),
}

library = ctypes.CDLL("libnccl.so.2")
driver = ctypes.CDLL("libcuda.so.1") if os.environ["TUTTI_DEVICE"] == "cuda" else None
library.ncclGetErrorString.restype = c_char_p
for function, types in SIGNATURES.items():
    getattr(library, "nccl" + function).argtypes = types


def call(name, *arguments):
    result = getattr(library, "nccl" + name)(*arguments)
    assert result == 0, library.ncclGetErrorString(result)
    if driver and name in ("AllReduce", "Reduce", "AllGather", "ReduceScatter", "Broadcast", "GroupEnd"):
        assert driver.cuCtxSynchronize() == 0


def ints(*values):
    kind, pinned = ctypes.c_int32 * len(values), c_void_p()
    if not driver:
        return kind(*values)
    assert driver.cuMemAllocHost_v2(byref(pinned), c_size_t(ctypes.sizeof(kind))) == 0
    array = kind.from_address(pinned.value)
    array[:] = values
    return array


def draw(path):
    unique = UniqueId()
    call("GetUniqueId", byref(unique))
    path.with_suffix(".new").write_bytes(bytes(unique))
    path.with_suffix(".new").rename(path)


def connect(path):
    if RANK == int(os.environ.get("ID_FROM", 0)):
        draw(path)
    while not path.exists():
        time.sleep(0.01)
    comm = c_void_p()
    call("CommInitRank", byref(comm), SIZE, UniqueId.from_buffer_copy(path.read_bytes()), RANK)
    return comm


def work(comm):
    version, window = c_int(), c_void_p()
    call("GetVersion", byref(version))
    assert version.value >= 23100 and len(str(version.value)) == 5
    own, one, each = ints(RANK + 1), ints(0), ints(*range(SIZE))
    call("CommWindowRegister", comm, own, 4, byref(window), 1)
    call("AllReduce", own, one, 1, INT32, MIN, comm, None)
    assert one[0] == 1
    call("CommSuspend", comm, 1)
    call("CommResume", comm)
    call("Reduce", own, one, 1, INT32, SUM, 0, comm, None)
    assert one[0] == (SIZE * (SIZE + 1) // 2 if RANK == 0 else 1)
    call("ReduceScatter", each, one, 1, INT32, SUM, comm, None)
    assert one[0] == SIZE * RANK
    call("AllGather", own, each, 1, INT32, comm, None)
    assert list(each) == list(range(1, SIZE + 1))
    call("Broadcast", own, one, 1, INT32, SIZE - 1, comm, None)
    assert one[0] == SIZE
    call("GroupStart")
    call("Recv", one, 1, INT32, (RANK + 1) % SIZE, comm, None)
    call("Send", own, 1, INT32, (RANK - 1) % SIZE, comm, None)
    call("GroupEnd")
    assert one[0] == (RANK + 1) % SIZE + 1
    call("CommWindowDeregister", comm, window)


class CollConfig(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("magic", ctypes.c_uint),
        ("version", ctypes.c_uint),
        ("tuning", ctypes.c_uint64 * 6),
        ("launch_completion_event", c_void_p),
    )


def check_launch_event(comm):
    """The event is recorded: it is pending for as long as a receive holds up the stream ahead of the call."""
    disable_timing, not_ready = 2, 600
    event, gate, total = c_void_p(), ints(0), ints(1)
    assert driver.cuEventCreate(byref(event), disable_timing) == 0
    config = CollConfig(ctypes.sizeof(CollConfig), 0xCAFEBEEF, 23207, launch_completion_event=event)
    if RANK == 0:
        assert library.ncclRecv(gate, 1, INT32, 1, comm, None) == 0
    if RANK == 1:
        while not (FOLDER / "queried").exists():
            time.sleep(0.01)
        assert library.ncclSend(gate, 1, INT32, 0, comm, None) == 0
    assert library.ncclAllReduceConfig(total, total, 1, INT32, SUM, comm, None, byref(config)) == 0
    if RANK == 0:
        assert driver.cuEventQuery(event) == not_ready
        (FOLDER / "queried").touch()
    assert driver.cuCtxSynchronize() == 0
    assert driver.cuEventQuery(event) == 0 and total[0] == SIZE


def main(mode):
    if mode == "draw":
        draw(FOLDER / "id")
        return sys.stdin.read()
    comm = connect(FOLDER / "id")
    work(comm)
    if mode == "work":
        if driver:
            check_launch_event(comm)
        call("CommDestroy", comm)
        return print("all is right")
    call("AllReduce", ints(0), ints(0), 1, INT32, SUM, comm, None)
    if mode == "abort":
        threading.Timer(0.2 + 0.1 * RANK, call, ("CommAbort", comm)).start()
        assert library.ncclRecv(ints(0), 1, INT32, (RANK + 1) % SIZE, comm, None) != 0
        return print("it is free")
    if RANK == 1:
        time.sleep(0.1)
        if mode in ("leave", "again"):
            ctypes.CDLL(None).exit(0 if mode == "leave" else 1)
        os._exit(0)
    time.sleep(1)
    state = c_int(-1)
    call("CommGetAsyncError", comm, byref(state))
    assert state.value == (0 if mode == "leave" else REMOTE_ERROR)
    print("an idle rank outlives its peer", flush=True)
    if mode == "again":
        connect(FOLDER / "second id")
    if mode == "die":
        library.ncclAllReduce(ints(0), ints(0), 1, INT32, SUM, comm, None)
        print("the output is used")
    return None


main(sys.argv[2])
