"""Low-latency collectives for a few small machines, on torch tensors and on NumPy or DLPack arrays."""

from tutti._communicator import Communicator, PathInfo, PathStats
from tutti._library import Error, Refused, get_include, get_library, platforms, version

__all__ = [
    "Communicator",
    "Error",
    "PathInfo",
    "PathStats",
    "Refused",
    "get_include",
    "get_library",
    "platforms",
    "version",
]
