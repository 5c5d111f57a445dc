"""A state's rows: reading them at a version, and replacing some."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import msgspec
from sqlalchemy import ColumnElement, and_, select

from kl.core.addresses import unit_of
from kl.core.state.document import Piece, Row
from kl.server.db.database import Database, Tx
from kl.server.db.tables import ALIVE, rows, units

T = TypeVar("T")
_BATCH = 500
_BODIES_AT_ONCE = 100


class Entry(NamedTuple):
    """A stored row without its content."""

    id: int
    key: str
    kind: str
    unit: str
    rev: int
    resources: int
    size: int
    digest: bytes


class NewRow(NamedTuple):
    """A `rev` of None stands for the version that stores it."""

    key: str
    kind: str
    unit: str
    rev: int | None
    resources: int
    size: int
    digest: bytes
    needs: str
    body: bytes


def digest_of(db: Database, piece: Piece) -> bytes:
    return db.digest(piece.key.encode(), b"\0", memoryview(piece.raw))


def sealed(db: Database, row: Row, digest: bytes, rev: int | None = None) -> NewRow:
    raw, needs = memoryview(row.raw), msgspec.json.encode(row.needs).decode()
    return NewRow(row.key, row.kind, row.unit, rev, row.resources, len(raw), digest, needs, db.sealer.seal(raw))


def at(state_id: int, version: int) -> ColumnElement[bool]:
    # "+ 0" hides `born` from the query planner. With the index on `born` it would visit every row in the history.
    return and_(rows.c.state_id == state_id, rows.c.died > version, rows.c.born + 0 <= version)


def batches(items: Iterable[T], size: int = _BATCH) -> Iterator[list[T]]:
    """Lists short enough for one statement: both databases limit its number of parameters."""
    listed = list(items)
    return (listed[start : start + size] for start in range(0, len(listed), size))


def fetch(tx: Tx, state_id: int, version: int, columns: Sequence[str], of: Collection[str] | None = None) -> list[Any]:
    """Columns of the rows at a version: all of them, or those of some units."""
    query = select(*(rows.c[column] for column in columns)).where(at(state_id, version))
    if of is None:
        return list(tx.execute(query).all())
    return [row for batch in batches(set(of)) for row in tx.execute(query.where(rows.c.unit.in_(batch))).all()]


def entries(tx: Tx, state_id: int, version: int, of: Collection[str] | None = None) -> dict[str, Entry]:
    return {row[1]: Entry(*row) for row in fetch(tx, state_id, version, Entry._fields, of)}


def contents(tx: Tx, state_id: int, version: int, of: Collection[str] | None = None) -> list[tuple[str, str, bytes]]:
    """Key, kind and bytes."""
    unseal = tx.db.sealer.open
    return [(key, kind, unseal(body)) for key, kind, body in fetch(tx, state_id, version, ("key", "kind", "body"), of)]


def content(tx: Tx, entry: Entry | None) -> bytes | None:
    return entry and tx.db.sealer.open(tx.execute(select(rows.c.body).filter_by(id=entry.id)).scalar_one())


def bodies(tx: Tx, ids: Iterable[int]) -> Iterator[tuple[int, bytes]]:
    """Each id with its bytes, in the order given. Few rows are in memory at a time."""
    for batch in batches(ids, _BODIES_AT_ONCE):
        stored = dict(tx.execute(select(rows.c.id, rows.c.body).where(rows.c.id.in_(batch))).tuples().all())
        yield from ((row_id, tx.db.sealer.open(stored[row_id])) for row_id in batch)


def outputs(tx: Tx, state_id: int, version: int) -> dict[str, bytes]:
    """By key."""
    # An output is a unit of its own, so this range uses the index on units and visits no resource.
    is_output = (rows.c.unit > "output.", rows.c.unit < "output/", rows.c.kind == "output")
    query = select(rows.c.key, rows.c.body).where(at(state_id, version), *is_output)
    return {key: tx.db.sealer.open(body) for key, body in tx.execute(query)}


def managed_since(tx: Tx, state_id: int, version: int) -> Sequence[Any]:
    """`key`, `resources` and `needs` of the newest version's managed rows that were stored after `version`."""
    # "+ 0" hides `died` from the query planner. It then uses the index on `born`, and visits only the newer rows.
    newer = (rows.c.state_id == state_id, rows.c.born > version, rows.c.died + 0 == ALIVE, rows.c.kind == "managed")
    return tx.execute(select(rows.c.key, rows.c.resources, rows.c.needs).where(*newer)).all()


def root_dependencies(tx: Tx, state_id: int) -> dict[str, list[str]]:
    """The root module's blocks in the newest version, each with those that it depends on."""
    found = tx.execute(select(units.c.unit, units.c.needs).filter_by(state_id=state_id))
    return {unit: msgspec.json.decode(needs) for unit, needs in found}


def replace(tx: Tx, state_id: int, version: int, removed: Sequence[Entry], added: Sequence[NewRow]) -> None:
    for ids in batches(entry.id for entry in removed):
        tx.execute(rows.update().where(rows.c.id.in_(ids)).values(died=version))
    for batch in batches(added):
        lifetime = {"state_id": state_id, "born": version, "died": ALIVE}
        tx.execute(rows.insert(), [row._asdict() | lifetime | {"rev": row.rev or version} for row in batch])
    touched: list[Entry | NewRow] = [*removed, *added]
    _index_units(tx, state_id, version, {row.unit for row in touched if row.kind != "checks"})


def _index_units(tx: Tx, state_id: int, version: int, touched: set[str]) -> None:
    counts = defaultdict[str, int](int)
    lists = defaultdict[str, set[str]](set)
    for unit, resources, listed in fetch(tx, state_id, version, ("unit", "resources", "needs"), touched):
        counts[unit] += resources
        lists[unit].add(listed)
    # The thousands of rows of one large call share few lists, so each is decoded once.
    needs = {unit: {unit_of(n) for listed in each for n in msgspec.json.decode(listed)} for unit, each in lists.items()}
    for names in batches(touched):
        tx.execute(units.delete().where(units.c.state_id == state_id, units.c.unit.in_(names)))
    for names in batches(counts):
        edges = {unit: msgspec.json.encode(sorted(needs[unit] - {unit})).decode() for unit in names}
        values = [{"unit": unit, "resources": counts[unit], "needs": edges[unit]} for unit in names]
        tx.execute(units.insert().values(state_id=state_id), values)
