"""Set-up's all-gather, over a key-value store of torch.distributed."""

import contextlib
import secrets
import time
from collections.abc import Callable
from typing import Any

from tutti._library import Error, text
from tutti._log import logger

_FIRST_SLEEP, _LONGEST_SLEEP = 5e-5, 2e-2
LATE_AFTER = 5.0  # seconds, as in the library
_LATEST = "tutti/latest"  # names the set-up that rank 0 has begun last


class _Superseded(Exception):
    """Rank 0 has begun another set-up than the one that this rank has joined."""


class StoreAllgather:
    """It polls, since a wait in the store ignores Ctrl-C and shuts out the other threads that use it."""

    def __init__(self, store: Any, rank: int, size: int, timeout: float, poll: Callable[[], object] | None) -> None:
        self._store, self._rank, self._size, self._timeout, self._poll = store, rank, size, timeout, poll
        self._name: str | None = None
        self._round = 0
        self._may_warn = poll is None  # a caller that polls knows better what it waits for

    def meet(self, own: bytes) -> list[bytes]:
        """The first all-gather. A store may outlive a job, so the latest set-up may be one whose ranks have gone."""
        if self._rank == 0:
            self._store.set(_LATEST, secrets.token_hex(8))
        while True:
            self._name, self._round = None, 0
            self._await(lambda: [] if self._join_latest() else [0])
            with contextlib.suppress(_Superseded):
                self(own)
                return self(own)  # a rank gets this far only if it has seen this rank join, and so is alive

    def __call__(self, own: bytes) -> list[bytes]:
        self._round += 1
        keys = [self._key(self._round, rank) for rank in range(self._size)]
        self._store.set(keys[self._rank], own)
        if self._round > 2:  # all ranks have written the last round, so they have read the one before
            self._store.delete_key(self._key(self._round - 2, self._rank))
        self._await(lambda: [] if self._store.check(keys) else self._absent(keys))
        return list(self._store.multi_get(keys))

    def give_up(self, error: BaseException) -> None:
        """Spares the others their timeout. The first rank to give up names the cause."""
        if self._name is not None:
            with contextlib.suppress(RuntimeError):  # the store may be what has failed
                self._store.compare_set(self._key("gave_up"), "", f"rank {self._rank} gave up the set-up: {error!r}")

    def _key(self, *parts: object) -> str:
        return "/".join(map(str, ("tutti", self._name, *parts)))

    def _absent(self, keys: list[str]) -> list[int]:
        return [rank for rank, key in enumerate(keys) if not self._store.check([key])]

    def _join_latest(self) -> bool:
        """Unless it has been given up, or has had a rank of this number."""
        if not self._store.check([_LATEST]):
            return False
        self._name = text(self._store.get(_LATEST))
        if self._store.check([self._key("gave_up")]) or self._store.add(self._key("joined", self._rank), 1) != 1:
            self._name = None
        return self._name is not None

    def _await(self, late_ranks: Callable[[], list[int]]) -> None:
        start, pause = time.monotonic(), _FIRST_SLEEP
        while late := late_ranks():
            try:
                if pause == _LONGEST_SLEEP:
                    self._require_hope(late, time.monotonic() - start)
            except Exception:
                if not late_ranks():  # a rank may have written its key and then gone
                    return
                raise
            time.sleep(pause)
            pause = min(pause * 1.25, _LONGEST_SLEEP)

    def _require_hope(self, late: list[int], waited: float) -> None:
        if self._name is not None:
            if self._store.check([gave_up := self._key("gave_up")]):
                raise Error(text(self._store.get(gave_up)))
            if self._round <= 2 and text(self._store.get(_LATEST)) != self._name:
                raise _Superseded
        names = ", ".join(f"rank {rank}" for rank in late)
        if self._may_warn and waited > LATE_AFTER:
            self._may_warn = False
            logger.warning("rank %d is still waiting for %s to join its set-up of tutti", self._rank, names)
        if 0 < self._timeout < waited:
            raise Error(f"rank {self._rank} timed out after {self._timeout:g} s of set-up, waiting for {names}")
        if self._poll:
            self._poll()
