"""Moving the store to a new key, or to its first one, while replicas serve.

One short transaction changes the key that all replicas seal with. It leaves a marker in `meta`, sealed with the old
key, so that nothing starts without that key until the last old value has been rewritten.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Table, bindparam, func, select, tuple_

from kl.core.progress import OnProgress, unreported
from kl.errors import KlError
from kl.server.caller import Caller
from kl.server.db import schema
from kl.server.db.database import Database, Tx
from kl.server.db.sealing import CLEAR, SealError, key_id
from kl.server.db.tables import meta
from kl.server.store import audit
from kl.server.upkeep.compaction import compact

RETIRING = "retiring "
_WAS_CLEAR = RETIRING + CLEAR.hex()
_IS_MARKER = meta.c.name.startswith(RETIRING)
_BATCH_ROWS = 400
_BATCH_BYTES = 8 * 2**20


@dataclass
class Rotated:
    """`compacted` is None where it was not called for."""

    key_id: str | None
    values_rewritten: int
    retired_key_ids: list[str]
    compacted: bool | None


def holds_clear_content(db: Database) -> bool:
    with db.reading() as tx:
        return any(value.startswith(CLEAR) for value in tx.execute(select(meta.c.value)).scalars())


def switch(db: Database, caller: Caller, *, only_if_clear: bool = False) -> list[str]:
    """Make the first key given the store's key, and return the markers of those that it replaces."""
    with db.writing(alone=True) as tx:
        old, new = db.sealer.header, db.sealer.first
        if old != new and (old == CLEAR or not only_if_clear):
            tx.execute(meta.insert(), {"name": RETIRING + old.hex(), "value": db.sealer.seal(b"")})
            tx.execute(meta.delete().filter_by(name=RETIRING + new.hex()))
            db.sealer.header = new
            salt = tx.execute(select(meta.c.value).filter_by(name="salt")).scalar_one()
            tx.execute(meta.update().filter_by(name="salt"), {"value": db.sealer.reseal(salt)})
            audit.record(tx, caller, "key.rotate", "", old=key_id(old), new=key_id(new))
        return list(tx.execute(select(meta.c.name).where(_IS_MARKER)).scalars())


def rotate(
    db: Database,
    caller: Caller,
    *,
    only_if_clear: bool = False,
    compacting: bool = False,
    on_progress: OnProgress = unreported,
) -> Rotated:
    """Safe to stop at any point: running it again goes on with what is left."""
    markers = switch(db, caller, only_if_clear=only_if_clear)
    header = db.sealer.header
    count = 0
    for table, names in schema.SEALED.items():
        for name in names:
            for rewritten in _rewrite(db, table, name, header):
                count += rewritten
                on_progress("values", count, None)
    compacted = compact(db) if compacting or _WAS_CLEAR in markers else None
    # If compaction failed, unencrypted content may remain in free pages. Its marker stays, so the next start retries.
    done = [name for name in markers if compacted or name != _WAS_CLEAR]
    with db.writing() as tx:
        _require_same_key(tx, header)
        tx.execute(meta.delete().where(meta.c.name.in_(done)))
    retired = (key_id(bytes.fromhex(name.removeprefix(RETIRING))) for name in done)
    return Rotated(key_id(header), count, sorted(filter(None, retired)), compacted)


def _require_same_key(tx: Tx, header: bytes) -> None:
    if tx.db.sealer.header != header:
        raise KlError("Another rotation has changed the store's key meanwhile.", "Let that one finish.")


def _rewrite(db: Database, table: Table, name: str, header: bytes) -> Iterator[int]:
    """Gives the number of values in each batch."""
    stale = func.substr(table.c[name], 1, len(header)) != bindparam("header", header)
    stale = stale & ~_IS_MARKER if table is meta else stale
    # A pass skips the rows that a writer holds, so passes repeat until one finds nothing to do.
    found_any = True
    while found_any:
        found_any = False
        for keys in _batches(db, table, name, stale):
            found_any = True
            began = time.monotonic()
            with db.writing() as tx:
                _require_same_key(tx, header)
                rewritten = _rewrite_batch(tx, table, name, stale & tuple_(*table.primary_key).in_(keys))
            yield rewritten
            db.pause_for_writers(began)
            if not rewritten:
                time.sleep(0.05)


def _batches(db: Database, table: Table, name: str, stale: ColumnElement[bool]) -> Iterator[list[tuple[Any, ...]]]:
    query = select(func.length(table.c[name]), *table.primary_key).where(stale).order_by(*table.primary_key)
    keys: list[tuple[Any, ...]] = []
    while True:
        with db.reading() as tx:
            rest = query.where(tuple_(*table.primary_key) > keys[-1]) if keys else query
            found = tx.execute(rest.limit(_BATCH_ROWS)).all()
        if not found:
            return
        keys, size = [], 0
        for length, *key in found:
            if size < _BATCH_BYTES:
                keys.append(tuple(key))
                size += length
        yield keys


def _rewrite_batch(tx: Tx, table: Table, name: str, which: ColumnElement[bool]) -> int:
    # Waiting for a row that a writer holds could deadlock with it. The next pass takes what is skipped.
    query = select(table.c[name], *table.primary_key).where(which).with_for_update(skip_locked=True, key_share=True)
    changes = []
    for sealed, *key in tx.execute(query).all():
        try:
            changes.append({name: tx.db.sealer.reseal(sealed)} | {f"key{n}": part for n, part in enumerate(key)})
        except SealError as error:
            error.message += f" It is in the table {table.name}, at {', '.join(map(str, key))}."
            raise
    if changes:
        same_row = (column == bindparam(f"key{n}") for n, column in enumerate(table.primary_key))
        tx.execute(table.update().where(*same_row), changes)
    return len(changes)
