"""Two threads add their numbers through whatever the loader gives for NCCL."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

INT32, SUM = 2, 0


class UniqueId(ctypes.Structure):
    _fields_ = [("bytes", ctypes.c_byte * 128)]


nccl = ctypes.CDLL("libnccl.so.2")
unique_id = UniqueId()
assert nccl.ncclGetUniqueId(ctypes.byref(unique_id)) == 0


def run(rank):
    comm, number = ctypes.c_void_p(), ctypes.c_int32(rank + 1)
    assert nccl.ncclCommInitRank(ctypes.byref(comm), 2, unique_id, rank) == 0
    buffer = ctypes.byref(number)
    assert nccl.ncclAllReduce(buffer, buffer, ctypes.c_size_t(1), INT32, SUM, comm, None) == 0
    assert nccl.ncclCommDestroy(comm) == 0
    return number.value


with ThreadPoolExecutor(2) as pool:
    (total,) = set(pool.map(run, range(2)))
print("the sum is", total)
