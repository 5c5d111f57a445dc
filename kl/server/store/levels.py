"""Limits and counts across tenants, environments and states, for showing many of them at once."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Integer, cast, func, select

from kl.core.api.endpoint import Role
from kl.core.names import level_of
from kl.server.caller import Caller
from kl.server.db.database import Tx
from kl.server.db.tables import counters, limits, states, versions
from kl.server.model.quota import ALL_TYPES
from kl.server.store.rows import batches
from kl.server.store.states import binding, granted, under, visible

DAY = 86400


def limit_rows(tx: Tx, caller: Caller) -> dict[tuple[str, bool], Any]:
    """Those that the caller may see, by path and `each_state`."""
    return {(row.path, row.each_state): row for row in tx.execute(select(limits).where(binding(limits.c.path, caller)))}


def counts(tx: Tx, paths: Collection[str], *, totals_only: bool = False) -> dict[str, dict[str, int]]:
    """By path, and then by type."""
    found: dict[str, dict[str, int]] = {path: {} for path in paths}
    query = select(counters.c.path, counters.c.type, counters.c.resources)
    if totals_only:
        query = query.where(counters.c.type == ALL_TYPES)
    for batch in batches(paths):
        for path, resource_type, resources in tx.execute(query.where(counters.c.path.in_(batch))):
            found[path][resource_type] = resources
    return found


def children(tx: Tx, caller: Caller, path: str, after: str, limit: int) -> Sequence[str]:
    """The paths one level below the server, a tenant or an environment that hold a state."""
    depth = len(path.split("/")) if path else 0
    child = [states.c.tenant, states.c.tenant + "/" + states.c.environment, states.c.name][depth]
    query = select(child).where(visible(caller, Role.READ, path), states.c.version > 0, child > after)
    return tx.execute(query.distinct().order_by(child).limit(limit)).scalars().all()


def states_with_at_least(tx: Tx, caller: Caller, path: str, pattern: str, resources: float) -> Sequence[str]:
    """LIKE lets a few types through that the pattern does not match."""
    like = (counters.c.type != ALL_TYPES) & counters.c.type.like(pattern.replace("*", "%"))
    query = select(counters.c.path).where(
        under(counters.c.path, path),
        counters.c.path.like("%/%/%"),
        granted(counters.c.path, caller, Role.READ),
        counters.c.type == ALL_TYPES if pattern == ALL_TYPES else like,
    )
    return (
        tx.execute(query.group_by(counters.c.path).having(func.sum(counters.c.resources) >= resources)).scalars().all()
    )


def growth_by_day(tx: Tx, path: str, first_day: int) -> dict[int, int]:
    """The resources that each day's versions added. Days are counted from the epoch, in UTC."""
    earlier = versions.alias()
    previous = (earlier.c.state_id == versions.c.state_id) & (earlier.c.number == versions.c.number - 1)
    # What the oldest version left by pruning added is unknown, and counts as nothing.
    is_known = (versions.c.number == 1) | earlier.c.number.is_not(None)
    days = versions.c.created_at / DAY
    day = (func.floor(days) if tx.db.is_postgres else cast(days, Integer)).label("day")
    query = select(day, func.sum(versions.c.resources - func.coalesce(earlier.c.resources, 0)))
    query = query.select_from(versions.join(states).outerjoin(earlier, previous)).group_by("day")
    here = states.c.name == path if level_of(path) == "state" else under(states.c.name, path)
    found = tx.execute(query.where(here, versions.c.created_at >= first_day * DAY, is_known))
    return {int(number): int(added) for number, added in found}
