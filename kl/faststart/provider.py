"""One provider during one step: its schema, and the processes that serve its instances."""

import threading
from collections.abc import Callable

import msgspec

from kl.faststart import packages
from kl.faststart.cache import Cache
from kl.faststart.connection import Connection
from kl.faststart.interface import UnfitError
from kl.faststart.packages import Package
from kl.faststart.process import Process, Surroundings
from kl.faststart.schemas import Replies, Schema, variables_that_shape


class Provider:
    """Making one checks its package. `texts` gives those that name the types in use, or None for all types."""

    def __init__(
        self,
        package: Package,
        cache: Cache,
        surroundings: Surroundings,
        start: Callable[[Package, Surroundings], Process],
        texts: Callable[[], list[bytes] | None],
    ) -> None:
        self.package = package
        self.connections: list[Connection] = []
        self.has_lost_process = False
        self._hash = packages.checked_hash(package, cache)
        self._cache, self._surroundings, self._start, self._texts = cache, surroundings, start, texts
        self._lock = threading.RLock()
        self._spare: Process | None = None
        self._schemas: dict[str, Schema] = {}
        self._replies: Replies | None = None

    def start_early(self) -> Process:
        """The process that the next instance will get."""
        with self._lock:
            self._spare = self._spare or self._start(self.package, self._surroundings)
            return self._spare

    def move_to(self, surroundings: Surroundings) -> None:
        with self._lock:
            if self._spare and surroundings != self._surroundings:
                self._spare.ask_to_exit()
                self._spare = None
            self._surroundings = surroundings

    def protocol(self) -> int:
        return int(self._cache.get(f"protocol {self._hash}", lambda: b"%d" % self.start_early().protocol))

    def schema(self) -> Schema:
        """A small provider is asked every time, which costs next to nothing."""
        with self._lock:
            key = f"schema {self._hash} {variables_that_shape(self.package.type, self._surroundings.env)}"
            if key not in self._schemas:
                if self.package.is_large:
                    replies = msgspec.msgpack.decode(self._cache.get(key, self._schema_to_keep), type=Replies)
                else:
                    replies = self.start_early().ask_for_schema()
                self._schemas[key] = Schema(replies)
            return self._schemas[key]

    def replies(self) -> Replies:
        with self._lock:
            self._replies = self._replies or self.schema().cut_to(self._texts() if self.package.is_large else None)
            return self._replies

    def take_process(self) -> Process:
        with self._lock:
            needs_schema_call = not self.schema().is_optional
            given_up = (each.give_up_process() for each in list(self.connections))
            process = self._spare or next(filter(None, given_up), None) or self.start_early()
            self._spare = None
        if needs_schema_call and not process.gave_schema:
            process.ask_for_schema()
        return process

    def _schema_to_keep(self) -> bytes:
        replies = self.start_early().ask_for_schema()
        if Schema(replies).has_diagnostics:
            raise UnfitError(f"{self.package.title} reports a problem with its schema")
        return msgspec.msgpack.encode(replies)
