"""Ranks as threads of the test's process."""

import threading
from concurrent.futures import ThreadPoolExecutor

import tutti


class Meeting:
    """An all-gather among threads."""

    def __init__(self, size):
        self._barrier = threading.Barrier(size, timeout=60)
        self._parts = [None] * size

    def allgather(self, rank):
        def call(own):
            self._parts[rank] = own
            self._barrier.wait()
            parts = list(self._parts)
            self._barrier.wait()
            return parts

        return call


def on_threads(function, items):
    """Raises the error of an assertion rather than its echo on another rank."""
    with ThreadPoolExecutor(len(items)) as pool:
        futures = [pool.submit(function, item) for item in items]
    errors = [future.exception() for future in futures if future.exception()]
    if errors:
        raise min(errors, key=lambda error: isinstance(error, tutti.Error))
    return [future.result() for future in futures]


def connect(size, **settings):
    meeting = Meeting(size)
    # With no algorithm to choose, set-up skips its calibration.
    settings = {"device": "cpu", "timeout": 30, "algorithm": "one-shot", "blocks": 1, **settings}
    return on_threads(
        lambda rank: tutti.Communicator(rank, size, allgather=meeting.allgather(rank), **settings), range(size)
    )


def run_ranks(size, body, **settings):
    def run(comm):
        with comm:
            return body(comm)

    return on_threads(run, connect(size, **settings))


class Foreign:
    """An array that has nothing but DLPack."""

    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class OldForeign(Foreign):
    """One from before DLPack had versions."""

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__(stream=stream)
