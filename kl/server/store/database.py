"""Transactions. A failure of the database becomes UnavailableError here, and nowhere reads as "no state"."""

import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

from sqlalchemy import URL, Connection, CursorResult, Double, Executable, Table, cast, exc, func, select
from sqlalchemy.dialects import postgresql, sqlite

from kl.core.text import one_line
from kl.errors import UnavailableError
from kl.server.sealing import Sealer
from kl.server.settings import Settings
from kl.server.store import engines, schema, tables
from kl.server.store.deferred import Deferred

log = logging.getLogger(__name__)


class Tx:
    def __init__(self, db: "Database", connection: Connection) -> None:
        self.db, self.connection = db, connection

    @cached_property
    def now(self) -> float:
        """Replicas share the database's clock. It is read at first use, so take locks before that."""
        if self.db.clock:
            return self.db.clock()
        return float(self.execute(select(cast(func.extract("epoch", func.clock_timestamp()), Double))).scalar_one())

    def execute(
        self, statement: Executable, values: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None
    ) -> "CursorResult[*tuple[Any, ...]]":
        return self.connection.execute(statement, values)

    def upsert(self, table: Table) -> postgresql.Insert | sqlite.Insert:
        """An INSERT that has the `on_conflict_*` methods."""
        return postgresql.insert(table) if self.db.is_postgres else sqlite.insert(table)

    def serialize(self, subject: str) -> None:
        """Wait for other writing transactions on this subject. SQLite runs only one at a time anyway."""
        if self.db.is_postgres:
            number = int.from_bytes(hashlib.sha256(f"kilolock {subject}".encode()).digest()[:8], signed=True)
            self.execute(select(func.pg_advisory_xact_lock(number)))


class Database:
    """Opening one brings its schema up to date. Never open a transaction inside another."""

    def __init__(
        self,
        url: URL,
        settings: Settings | None = None,
        sealer: Sealer | None = None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self.settings, self.sealer = settings or Settings(), sealer or Sealer()
        self.engine = engines.connect(url)
        self.is_postgres = self.engine.name == "postgresql"
        self.clock = clock or (None if self.is_postgres else time.time)
        self._snapshots = self.engine
        if self.is_postgres:
            self._snapshots = self.engine.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
        # SQLite's own wait for the write lock polls, and is unfair.
        self._turn = nullcontext() if self.is_postgres else threading.Lock()
        self.later = Deferred(self.writing)
        try:
            with self.writing() as tx:
                tx.serialize("schema")
                schema.upgrade(tx.connection)
                self._salted = hashlib.sha256(self._salt(tx))
        except BaseException:
            self.close()
            raise

    def _salt(self, tx: Tx) -> bytes:
        fresh = tx.upsert(tables.meta).values(name="salt", value=self.sealer.seal(os.urandom(32)))
        tx.execute(fresh.on_conflict_do_nothing())
        return self.sealer.open(tx.execute(select(tables.meta.c.value).filter_by(name="salt")).scalar_one())

    def digest(self, *parts: bytes | bytearray | memoryview) -> bytes:
        """Salted, so that an encrypted store's digests cannot confirm a guess at its content."""
        digest = self._salted.copy()
        for part in parts:
            digest.update(part)
        return digest.digest()[:20]

    @contextmanager
    def reading(self) -> Iterator[Tx]:
        """One consistent view. It waits for no writer."""
        with _translated(), self._snapshots.connect() as connection:
            if not self.is_postgres:
                connection.exec_driver_sql("BEGIN")
            yield Tx(self, connection)

    @contextmanager
    def writing(self) -> Iterator[Tx]:
        with _translated(), self._turn, self.engine.begin() as connection:
            if not self.is_postgres:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield Tx(self, connection)

    def close(self) -> None:
        self.later.close()
        self.engine.dispose()

    def __enter__(self) -> "Database":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class DatabaseDownError(UnavailableError):
    """`cause` is the driver's account. It is for the operator, and is not sent to callers."""

    def __init__(self, cause: str) -> None:
        super().__init__("The server's database cannot be used just now.", "Try again; the server's log has the cause.")
        self.cause = cause


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (exc.IntegrityError, exc.DataError):
        raise
    except (exc.DBAPIError, exc.TimeoutError) as error:
        cause = one_line(str(getattr(error, "orig", error)).partition("\n")[0], 500)
        log.error("The database failed: %s", cause)
        raise DatabaseDownError(cause) from None
