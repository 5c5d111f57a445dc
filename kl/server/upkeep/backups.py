"""Copying every table out of one snapshot, and into an empty database of either kind."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import IO, Any

from sqlalchemy import MetaData, Table, exc, func, select, text

from kl.core import atomic
from kl.core.progress import OnProgress, unreported
from kl.errors import InvalidInputError, KlError, UnavailableError
from kl.server import release
from kl.server.caller import Caller
from kl.server.db import schema
from kl.server.db.database import Database, Tx
from kl.server.db.sealing import CLEAR, header_of, key_id
from kl.server.db.tables import meta, metadata
from kl.server.model.holds import moment
from kl.server.store import audit, webhooks
from kl.server.upkeep import archive
from kl.server.upkeep.archive import End, Record, Rows, Start, TableStart
from kl.server.upkeep.rotation import RETIRING

_FETCH_ROWS = 100
_RECORD_ROWS = 2000
_RECORD_BYTES = 4 * 2**20


@dataclass
class Contents:
    """`key_ids` are the keys that opening it takes. `encrypted` is false if any of its content is in clear.

    `deliveries_held` counts the webhook deliveries that a restore found pending, and did not send.
    """

    created_at: datetime
    rows: dict[str, int] = field(default_factory=dict)
    key_ids: list[str] = field(default_factory=list)
    encrypted: bool = False
    deliveries_held: int = 0

    def note_keys(self, tx: Tx) -> None:
        headers = set(map(header_of, tx.execute(select(meta.c.value)).scalars()))
        self.key_ids = sorted(filter(None, map(key_id, headers)))
        self.encrypted = CLEAR not in headers


@contextmanager
def new_file(path: Path, *, replace: bool) -> Iterator[IO[bytes]]:
    """The file appears whole, with mode 0600, or not at all."""
    if not path.parent.is_dir():
        raise KlError(f"There is no folder {path.parent}.", "Make it, or give another path.")
    if os.path.lexists(path):
        if not path.is_file() or not _is_backup(path):
            raise KlError(f"{path} exists and is not a backup.", "Give the name of a new file, or - for stdout.")
        if not replace:
            raise KlError(f"{path} exists.", "Give another name, or add --overwrite to replace it.")
    with atomic.writing(path) as stream:
        yield stream


def _is_backup(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(archive.MAGIC)) == archive.MAGIC


def backup(db: Database, caller: Caller, stream: IO[bytes], on_progress: OnProgress = unreported) -> Contents:
    """Sealed values are copied as they are, so this takes no key."""
    writer = archive.Writer(stream)
    with db.reading() as tx:
        contents = Contents(moment(tx.now))
        contents.note_keys(tx)
        writer.add(Start(schema.HEAD, release.VERSION, tx.now))
        total = sum(tx.execute(select(func.count()).select_from(each)).scalar_one() for each in metadata.sorted_tables)
        for table in metadata.sorted_tables:
            # SQLAlchemy's names are a subclass of str, which the encoder refuses.
            name, columns = str(table.name), [str(column.name) for column in table.c]
            writer.add(TableStart(name, columns, schema.SEALED.get(table, []), _last_id(tx, table)))
            contents.rows[name] = 0
            for rows in _batches(tx, table):
                writer.add(Rows(rows))
                contents.rows[name] += len(rows)
                on_progress("rows", sum(contents.rows.values()), total)
    writer.add(End())
    stream.flush()
    # A database that can no longer be written is the one that most needs its backup.
    with suppress(UnavailableError), db.writing() as tx:
        audit.record(tx, caller, "server.backup", "", size=writer.size)
    return contents


def _batches(tx: Tx, table: Table) -> Iterator[list[list[Any]]]:
    rows: list[list[Any]] = []
    size = 0
    with tx.execute(select(table).execution_options(yield_per=_FETCH_ROWS)) as found:
        for row in found:
            rows.append(list(row))
            size += sum(len(value) for value in row if isinstance(value, bytes | str))
            if len(rows) == _RECORD_ROWS or size > _RECORD_BYTES:
                yield rows
                rows, size = [], 0
    if rows:
        yield rows


def _last_id(tx: Tx, table: Table) -> int:
    if (counter := table.autoincrement_column) is None:
        return 0
    if tx.db.is_postgres:
        query = text("SELECT pg_sequence_last_value(pg_get_serial_sequence(:name, :counter))")
    else:
        query = text("SELECT seq FROM sqlite_sequence WHERE name = :name")
    given = tx.execute(query, {"name": table.name, "counter": counter.name}).scalar()
    return int(max(given or 0, tx.execute(select(func.max(counter))).scalar() or 0))


def _set_last_id(tx: Tx, table: Table, last_id: int) -> None:
    values = {"name": table.name, "counter": table.primary_key.columns[0].name, "last": last_id}
    if tx.db.is_postgres:
        tx.execute(text("SELECT setval(pg_get_serial_sequence(:name, :counter), :last)"), values)
    else:
        tx.execute(text("INSERT INTO sqlite_sequence (name, seq) VALUES (:name, :last)"), values)


def begin_reading(stream: IO[bytes], source: str) -> tuple[Start, Iterator[Record]]:
    """A file that is not a backup is refused here, before any database is made."""
    records = archive.read(stream, source)
    if not isinstance(start := next(records, None), Start):
        raise archive.damaged(source)
    schema.require_known(start.schema, source)
    return start, records


def restore(
    db: Database,
    caller: Caller,
    start: Start,
    records: Iterator[Record],
    source: str,
    on_progress: OnProgress = unreported,
) -> Contents:
    """One transaction, schema included. Given keys, all content is sealed with the first on its way in."""
    contents = Contents(moment(start.created_at))
    try:
        with db.writing(alone=True) as tx:
            if schema.revision(tx.connection):
                raise KlError(
                    "The database already holds a store, and a restore replaces nothing.",
                    "Restore into a new --data-dir or a new database, before any server starts on it.",
                )
            # The tables as they were then. Later migrations run on the restored rows.
            schema.upgrade(tx.connection, start.schema)
            _load(tx, records, contents, source, on_progress)
            schema.upgrade(tx.connection)
            contents.note_keys(tx)
            # The server that was backed up has most likely sent these since.
            contents.deliveries_held = webhooks.fail_pending(tx, "not sent: it was pending in a restored backup")
            audit.record(tx, caller, "server.restore", "", backup_created_at=contents.created_at)
    except (exc.IntegrityError, exc.DataError) as error:
        # The driver's own words may quote a value.
        message = f"This database refuses a row of {source} ({type(error.orig).__name__}). Nothing was restored."
        raise InvalidInputError(message, "Run `kl server verify` on the store that it came from.") from None
    return contents


def _load(tx: Tx, records: Iterator[Record], contents: Contents, source: str, on_progress: OnProgress) -> None:
    target: tuple[Table, TableStart] | None = None
    for record in records:
        if isinstance(record, TableStart):
            target = Table(record.name, MetaData(), autoload_with=tx.connection, resolve_fks=False), record
            contents.rows[record.name] = 0
            if record.last_id:
                _set_last_id(tx, target[0], record.last_id)
        elif isinstance(record, Rows) and target:
            _insert(tx, *target, record.rows)
            contents.rows[target[1].name] += len(record.rows)
            on_progress("rows", sum(contents.rows.values()), None)
        else:
            raise archive.damaged(source)


def _insert(tx: Tx, table: Table, layout: TableStart, rows: list[list[Any]]) -> None:
    values, sealer = [dict(zip(layout.columns, row, strict=True)) for row in rows], tx.db.sealer
    if sealer.first != CLEAR:
        values = [row for row in values if table.name != meta.name or not row["name"].startswith(RETIRING)]
        for row in values:
            row |= {name: sealer.reseal(row[name]) for name in layout.sealed if row[name] is not None}
    if values:
        tx.execute(table.insert(), values)
