"""A queue that runs one communicator's blocking calls in order."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Protocol


class Outcome(Protocol):
    def announce(self) -> None:
        """Runs the user's callbacks, which may submit and wait for more jobs."""


Job = Callable[[], Outcome]

_MOST_BACKOFF = 32


class Worker:
    """Runs jobs one at a time, on a thread that waits for them or else on its own.

    Most asynchronous calls are waited for at once, and two thread switches would cost more than the call. So the
    worker's own thread leaves a new job alone for `delay` seconds, and for longer while it keeps finding the jobs done.
    """

    def __init__(self, name: str, delay: float = 0) -> None:
        self._name = name
        self._delay = delay
        self._jobs: deque[Job] = deque()
        self._running = False
        self._stopped = False
        self._lock = threading.Lock()
        self._job_ended = threading.Condition(self._lock)
        self._needed = threading.Event()
        self._urgent = threading.Event()
        self._thread: threading.Thread | None = None

    def is_idle(self) -> bool:
        with self._lock:
            return self._is_idle()

    def is_own_thread(self) -> bool:
        return threading.current_thread() is self._thread

    def submit(self, job: Job) -> None:
        self._jobs.append(job)
        if not self._needed.is_set():
            self._wake()

    def call(self, function: Callable[..., None], *arguments: object) -> None:
        """Runs the jobs so far and then `function`, on this thread."""
        while True:
            with self._lock:
                if not self._running and not self._jobs:
                    self._running = True
                    break
            self.drain()
        try:
            function(*arguments)
        finally:
            self._end_turn()

    def hurry(self) -> None:
        """Ends the delay, for a caller that will not run the jobs itself."""
        if self._jobs:
            self._urgent.set()

    def run_until(self, done: Callable[[], bool]) -> None:
        while True:
            with self._lock:
                while not done() and (self._running or not self._jobs):
                    self._job_ended.wait()
                if done():
                    return
                self._running = True
                job = self._jobs.popleft()
            try:
                outcome = job()
            finally:
                self._end_turn()
            outcome.announce()

    def drain(self) -> None:
        self.run_until(self._is_idle)

    def wait_for(self, done: Callable[[], bool], seconds: float) -> bool:
        """Runs no job, since a job may block for longer. Returns whether `done` came true in time."""
        self.hurry()
        with self._lock:
            return self._job_ended.wait_for(done, seconds)

    def wait_until_idle(self, seconds: float) -> bool:
        return self.wait_for(self._is_idle, seconds)

    def stop(self) -> None:
        """Runs the remaining jobs and ends the thread."""
        self.drain()
        self._stopped = True
        self._urgent.set()
        self._needed.set()
        if self._thread is not None and not self.is_own_thread():
            self._thread.join()

    def _is_idle(self) -> bool:
        return not self._running and not self._jobs

    def _end_turn(self) -> None:
        with self._lock:
            self._running = False
            self._job_ended.notify_all()

    def _wake(self) -> None:
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name=self._name, daemon=True)
                self._thread.start()
        self._needed.set()

    def _serve(self) -> None:
        delay = self._delay
        while not self._stopped:
            self._needed.wait()
            self._urgent.wait(delay)
            delay = self._delay if self._jobs else min(2 * delay, _MOST_BACKOFF * self._delay)
            self._needed.clear()
            self._urgent.clear()
            self.run_until(lambda: not self._jobs)
