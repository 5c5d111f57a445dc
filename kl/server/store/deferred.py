"""Bookkeeping that a read must not wait for: audit events of reads and refusals, and tokens' last use."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Generic, TypeVar

from kl.errors import UnavailableError

TxT = TypeVar("TxT")
_PAUSE_SECONDS = 0.5
_BACKLOG = 100_000


class Deferred(Generic[TxT]):
    """Jobs run in batches. They wait out a database outage, but a crash loses those not yet run."""

    def __init__(self, writing: Callable[[], AbstractContextManager[TxT]]) -> None:
        self._writing = writing
        self._jobs: deque[Callable[[TxT], object]] = deque(maxlen=_BACKLOG)
        self._flushing, self._closed = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="deferred", daemon=True)
        self._thread.start()

    def add(self, job: Callable[[TxT], object]) -> None:
        self._jobs.append(job)

    def flush(self) -> None:
        with self._flushing:
            batch = [self._jobs.popleft() for _ in range(len(self._jobs))]
            if not batch:
                return
            try:
                with self._writing() as tx:
                    for job in batch:
                        job(tx)
            except UnavailableError:
                self._jobs.extendleft(reversed(batch))
                raise

    def close(self) -> None:
        self._closed.set()
        self._thread.join()

    def _run(self) -> None:
        closing = False
        while not closing:
            closing = self._closed.wait(_PAUSE_SECONDS)
            with suppress(UnavailableError):
                self.flush()
