"""The rows that bear on a comparison of other rows."""

from collections.abc import Collection

import msgspec
from sqlalchemy import or_, select

from kl.server.db.database import Tx
from kl.server.db.tables import rows
from kl.server.store.rows import Entry, at

_ENTRIES = select(*rows.c[Entry._fields])
_PATTERNS_AT_ONCE = 100


def stored_after(tx: Tx, state_id: int, version: int) -> list[Entry]:
    """The resources and outputs that any later version has stored."""
    query = _ENTRIES.where(rows.c.state_id == state_id, rows.c.born > version, rows.c.kind != "checks")
    return [Entry(*row) for row in tx.execute(query)]


def depending_on(tx: Tx, state_id: int, version: int, blocks: Collection[str]) -> list[Entry]:
    """The managed rows that depend on one of these blocks, which are addresses without keys."""
    query = _ENTRIES.add_columns(rows.c.needs).where(at(state_id, version), rows.c.kind == "managed")
    if 0 < len(blocks) <= _PATTERNS_AT_ONCE:
        query = query.where(or_(*(rows.c.needs.contains(block, autoescape=True) for block in blocks)))
    wanted = set(blocks)
    return [Entry(*row[:-1]) for row in tx.execute(query) if not wanted.isdisjoint(msgspec.json.decode(row.needs))]
