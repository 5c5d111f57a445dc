"""Reading a state's versions, and which rows each one replaced."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from sqlalchemy import Select, select

from kl.server.db.database import Tx
from kl.server.db.tables import ALIVE, rows, versions
from kl.server.store.rows import Entry, batches

# Higher than the number of any version.
AFTER_ALL = ALIVE
_FACTS = [column for column in versions.c if column.name not in ("frame", "md5")]
_PREVIOUS = versions.alias("previous")
_VERSIONS = select(
    *_FACTS,
    _PREVIOUS.c.encrypted.label("was_encrypted"),
    _PREVIOUS.c.terraform_version.label("was_written_by"),
    _PREVIOUS.c.resources.label("had_resources"),
).select_from(
    versions.outerjoin(
        _PREVIOUS, (_PREVIOUS.c.state_id == versions.c.state_id) & (_PREVIOUS.c.number == versions.c.number - 1)
    )
)


def _newest_first(state_id: int, serial: int | None) -> "Select[*tuple[Any, ...]]":
    query = _VERSIONS.where(versions.c.state_id == state_id).order_by(versions.c.number.desc())
    return query if serial is None else query.where(versions.c.serial == serial)


def newest(tx: Tx, state_id: int, before: int, serial: int | None, limit: int) -> Sequence[Any]:
    return tx.execute(_newest_first(state_id, serial).where(versions.c.number < before).limit(limit)).all()


def numbered(tx: Tx, state_id: int, numbers: Collection[int], serial: int | None) -> Iterator[Any]:
    """Newest first."""
    for batch in batches(sorted(numbers, reverse=True)):
        yield from tx.execute(_newest_first(state_id, serial).where(versions.c.number.in_(batch))).all()


def find(tx: Tx, state_id: int, number: int) -> Any:
    """Its `created_at` and `encrypted`."""
    return tx.execute(
        select(*versions.c["created_at", "encrypted"]).filter_by(state_id=state_id, number=number)
    ).first()


def has_encrypted(tx: Tx, state_id: int) -> bool:
    return (
        tx.execute(select(versions.c.number).filter_by(state_id=state_id, encrypted=True).limit(1)).first() is not None
    )


def lifetimes(tx: Tx, state_id: int, root_blocks: Collection[str]) -> Sequence[Any]:
    """Key, first version and first version without it, of every row that these blocks have had."""
    query = select(*rows.c["key", "born", "died"]).filter_by(state_id=state_id)
    return tx.execute(query.where(rows.c.unit.in_(root_blocks))).all()


def replaced_rows(tx: Tx, state_id: int, number: int) -> tuple[dict[str, Entry], dict[str, Entry]]:
    """The rows that a version removed and those that it added, by key."""

    def entries(**when: int) -> dict[str, Entry]:
        query = select(*rows.c[Entry._fields]).filter_by(state_id=state_id, **when)
        return {row.key: Entry(*row) for row in tx.execute(query) if row.kind != "checks"}

    return entries(died=number), entries(born=number)


def growth(number: int, resources: int, had_resources: int | None) -> int | None:
    """None if the version before has been pruned."""
    return None if had_resources is None and number > 1 else resources - (had_resources or 0)
