#!/usr/bin/env python3
"""How much longer an eager call takes from Python than from C++.

Both make the same calls on the same buffers, in turns, on a communicator of one rank. On a GPU the time is that of the
calling thread, which only queues the work. It measures NumPy, torch on the CPU and torch on a GPU, as far as they are
installed.
"""

import argparse
import ctypes
import importlib
import importlib.util
import os
import statistics
import sys
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Any

WIDTH = 64
CALLS = 25  # few enough that a GPU's queue never fills, and that most rounds are not preempted
STATEMENTS = {
    "allreduce": "comm.allreduce(x)",
    "allreduce, out": "comm.allreduce(x, out=out)",
    "allgather, out": "comm.allgather(x, out=out)",
    "reduce_scatter, out": "comm.reduce_scatter(x, out=out)",
    "broadcast": "comm.broadcast(x, 0)",
    "alltoall": "comm.alltoall(x)",
    "allreduce_rmsnorm": "comm.allreduce_rmsnorm(x, residual, weight)",
    "argmax, out": "comm.argmax(x, out=index)",
    "barrier": "comm.barrier()",
    "send or recv": "comm.send(x, 0); comm.recv(out, 0)",
}
SHAPES = {"x": (1, WIDTH), "out": (1, WIDTH), "residual": (1, WIDTH), "weight": (WIDTH,), "index": (1,)}


def array_kinds() -> Iterator[tuple[str, str, dict[str, Any], list[int]]]:
    """A title, a device, the arrays by name and their addresses."""
    types = {name: "int64" if name == "index" else "float32" for name in SHAPES}
    if importlib.util.find_spec("numpy"):
        numpy = importlib.import_module("numpy")
        arrays = {name: numpy.zeros(shape, types[name]) for name, shape in SHAPES.items()}
        yield f"NumPy {numpy.__version__}", "cpu", arrays, [array.ctypes.data for array in arrays.values()]
    if importlib.util.find_spec("torch"):
        torch = importlib.import_module("torch")
        importlib.import_module("torch._dynamo")  # as any engine has, and it makes each call a little dearer
        for device in ["cpu"] + ["cuda:0"] * torch.cuda.is_available():
            arrays = {
                name: torch.zeros(shape, dtype=getattr(torch, types[name]), device=device)
                for name, shape in SHAPES.items()
            }
            yield (
                f"torch {torch.__version__}, {device}",
                device,
                arrays,
                [array.data_ptr() for array in arrays.values()],
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder")
    parser.add_argument("--rounds", type=int, default=1001, help="the median is taken over these")
    arguments = parser.parse_args()

    os.environ["TUTTI_LIBRARY"] = str(arguments.build.resolve() / "lib/libtutti.so.0")
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "python"))
    import tutti

    time_in_cpp = ctypes.CDLL(arguments.build.resolve() / "bench/libpython-overhead.so").time_in_cpp
    time_in_cpp.restype = ctypes.c_double
    time_in_cpp.argtypes = [
        ctypes.c_int,
        ctypes.c_char_p,
        ctypes.c_int,
        *[ctypes.c_void_p] * 5,
        ctypes.c_size_t,
        ctypes.c_void_p,
    ]

    for title, device, arrays, addresses in array_kinds():
        print(f"\n{f'Python {sys.version.split()[0]}, {title}':48} {'C++':>7} {'Python':>7} {'more':>7}  (us a call)")
        with tutti.Communicator(0, 1, device=device) as comm:
            for name, statement in STATEMENTS.items():
                timer = timeit.Timer(statement, globals={"comm": comm, **arrays})
                in_cpp, in_python = [], []
                for _ in range(arguments.rounds):
                    in_cpp.append(time_in_cpp(device != "cpu", name.encode(), CALLS, *addresses, WIDTH, None))
                    comm.barrier()  # both use the default stream
                    comm.synchronize()
                    in_python.append(timer.timeit(CALLS) / CALLS)
                    comm.synchronize()
                cpp, python = (
                    statistics.median(times) * 1e6 / statement.count("comm.") for times in (in_cpp, in_python)
                )
                print(f"{name:48} {cpp:7.2f} {python:7.2f} {python - cpp:7.2f}")


if __name__ == "__main__":
    main()
