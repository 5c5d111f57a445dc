"""How many resources each state, environment and tenant has, in all and by type. Quota is judged from these."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Executable, bindparam, or_, select

from kl.core.names import StateName
from kl.core.patterns import type_of
from kl.server.db.database import Tx
from kl.server.db.tables import counters
from kl.server.model.quota import ALL_TYPES
from kl.server.store.rows import Entry, NewRow

_MOST_NAMED_TYPES = 500
_MOST_PATTERNS = 20
_AT = select(counters).where(counters.c.path.in_([bindparam(name) for name in ("state", "environment", "tenant")]))
_OF_TYPES = _AT.where(counters.c.type.in_(bindparam("types", expanding=True)))


class Count(NamedTuple):
    """`unplanned` is the part of `resources` that applies stored beyond the growth that they were admitted for."""

    resources: int = 0
    unplanned: int = 0


def paths_of(name: StateName) -> dict[str, str]:
    """By level, lowest first."""
    return {"state": str(name), "environment": name.environment_path, "tenant": name.tenant}


def read(tx: Tx, name: StateName, types: Collection[str] | None = None) -> dict[str, dict[str, Count]]:
    """By path and then by type, for the state and the levels above it. A count of zero may be left out."""
    paths = paths_of(name)
    if types is None or len(types) > _MOST_NAMED_TYPES:
        rows = tx.execute(_AT, paths)
    else:
        rows = tx.execute(_OF_TYPES, {**paths, "types": list(types)})
    return _by_path(name, rows)


def read_matching(tx: Tx, name: StateName, patterns: Collection[str]) -> dict[str, dict[str, Count]]:
    """Like `read`, for the total and at least the types that match. LIKE lets a few others through."""
    if len(patterns) > _MOST_PATTERNS:
        return read(tx, name)
    likes = {f"like{number}": pattern.replace("*", "%") for number, pattern in enumerate(patterns)}
    return _by_path(name, tx.execute(_matching(len(likes)), paths_of(name) | likes))


@cache
def _matching(patterns: int) -> Executable:
    likes = (counters.c.type.like(bindparam(f"like{number}")) for number in range(patterns))
    return _AT.where(or_(counters.c.type == ALL_TYPES, *likes))


def _by_path(name: StateName, rows: Iterable[Any]) -> dict[str, dict[str, Count]]:
    found: dict[str, dict[str, Count]] = {path: {} for path in paths_of(name).values()}
    for path, resource_type, resources, unplanned in rows:
        found[path][resource_type] = Count(resources, unplanned)
    return found


def of_state(tx: Tx, name: StateName) -> Counter[str]:
    query = select(counters.c.type, counters.c.resources).filter_by(path=str(name))
    return Counter(dict(tx.execute(query.where(counters.c.type != ALL_TYPES)).tuples().all()))


def by_type(rows: Iterable[Entry | NewRow]) -> Counter[str]:
    found = Counter[str]()
    for row in rows:
        if row.resources:
            found[type_of(row.key)] += row.resources
    # No binary writes a type of that name, and it must not be mistaken for the total.
    del found[ALL_TYPES]
    return found


def add(tx: Tx, name: StateName, changes: Mapping[str, int], unplanned: Mapping[str, int]) -> None:
    """Add a write's changes at all three levels. The caller holds the tenant's quota lock.

    `unplanned` has the change to `Count.unplanned`, for the types that the writer has a reservation for. For any other
    type, removing resources lowers `Count.unplanned` too.
    """
    if not changes:
        return
    values = []
    for path, stored in read(tx, name, changes).items():
        for resource_type, change in changes.items():
            count = stored.get(resource_type, Count())
            beyond = max(0, count.unplanned + unplanned.get(resource_type, min(0, change)))
            values.append(
                {"path": path, "type": resource_type, "resources": count.resources + change, "unplanned": beyond}
            )
    insert = tx.upsert(counters)
    newer = {"resources": insert.excluded.resources, "unplanned": insert.excluded.unplanned}
    tx.execute(insert.on_conflict_do_update(index_elements=["path", "type"], set_=newer), values)
    if any(row["resources"] == 0 for row in values):
        here = counters.c.path.in_(paths_of(name).values())
        tx.execute(counters.delete().where(here).filter_by(resources=0, unplanned=0))
