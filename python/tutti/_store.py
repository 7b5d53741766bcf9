"""Set-up's all-gather, over a key-value store of torch.distributed."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

from tutti._library import Error, text

_FIRST_NAP, _LONGEST_NAP = 5e-5, 2e-2


class StoreAllgather:
    """It polls, since a wait in the store ignores Ctrl-C and shuts out the other threads that use it."""

    def __init__(self, store: Any, rank: int, size: int, timeout: float, poll: Callable[[], object] | None) -> None:
        self._store, self._rank, self._size, self._timeout, self._poll = store, rank, size, timeout, poll
        # Ranks make their communicators in the same order, so their own counts agree.
        self._prefix = f"tutti/{store.add(f'tutti/made/{rank}', 1)}"
        self._farewell = f"{self._prefix}/farewell"
        self._round = 0

    def __call__(self, own: bytes) -> list[bytes]:
        self._round += 1
        keys = [self._key(self._round, rank) for rank in range(self._size)]
        self._store.set(keys[self._rank], own)
        if self._round > 2:  # all ranks have written the last round, so they have read the one before
            self._store.delete_key(self._key(self._round - 2, self._rank))
        self._await(keys)
        return list(self._store.multi_get(keys))

    def give_up(self, error: BaseException) -> None:
        """Spares the others their timeout. The first rank to give up names the cause."""
        with contextlib.suppress(RuntimeError):  # the store may be what has failed
            self._store.compare_set(self._farewell, "", f"rank {self._rank} gave up the set-up: {error!r}")

    def _key(self, round_: int, rank: int) -> str:
        return f"{self._prefix}/{round_}/{rank}"

    def _await(self, keys: list[str]) -> None:
        start, nap = time.monotonic(), _FIRST_NAP
        while not self._store.check(keys):
            try:
                if nap == _LONGEST_NAP:
                    self._require_hope(keys, time.monotonic() - start)
            except Exception:
                if self._store.check(keys):  # a rank may have written its key and then gone
                    return
                raise
            time.sleep(nap)
            nap = min(nap * 1.25, _LONGEST_NAP)

    def _require_hope(self, keys: list[str], waited: float) -> None:
        if self._store.check([self._farewell]):
            raise Error(text(self._store.get(self._farewell)))
        if 0 < self._timeout < waited:
            late = ", ".join(f"rank {rank}" for rank, key in enumerate(keys) if not self._store.check([key]))
            raise Error(f"rank {self._rank} timed out after {self._timeout:g} s of set-up, waiting for {late}")
        if self._poll:
            self._poll()
