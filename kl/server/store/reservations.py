"""The live reservations, and which of them add up.

Every check and every write reads all of its tenant's, so this works on bare rows and builds no `Hold`.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import msgspec
from sqlalchemy import bindparam, case, func, or_, select

from kl.core.api.quota import Reservation
from kl.server.db.database import Tx
from kl.server.db.tables import holds, states
from kl.server.model.holds import moment
from kl.server.model.quota import ALL_TYPES, TypeReserved, matching
from kl.server.store.rows import batches


class Live(NamedTuple):
    """One hold's reservation. `group` is its `quota_group`, and `total` its growth less what it has stored."""

    number: int
    state_name: str
    group: str | None
    # The soft lock's own id, for a soft lock, and else the id of the soft lock that it works under.
    soft_lock_id: str | None
    is_soft_lock: bool
    total: int
    reserved_types: str | None
    used_types: str | None


_IS_SOFT_LOCK = holds.c.kind == "soft_lock"
_LIVE = (
    select(
        holds.c.number,
        states.c.name,
        case((holds.c.scope.is_not(None), holds.c.id)),
        case((_IS_SOFT_LOCK, holds.c.id), else_=holds.c.soft_id),
        _IS_SOFT_LOCK,
        holds.c.growth - holds.c.used,
        holds.c.reserved_types,
        holds.c.used_types,
    )
    .join_from(holds, states)
    .where(holds.c.ended_at.is_(None), holds.c.growth.is_not(None))
    .where(or_(holds.c.expires_at.is_(None), holds.c.expires_at > bindparam("now")))
)
_IN_TENANT = _LIVE.where(states.c.tenant == bindparam("tenant"))
_DESCRIBED = select(
    holds.c.number, holds.c.id, func.coalesce(func.nullif(holds.c.who, ""), holds.c.actor), holds.c.expires_at
).where(holds.c.number.in_(bindparam("numbers", expanding=True)))


def live(tx: Tx, tenant: str | None = None) -> list[Live]:
    found = tx.execute(_IN_TENANT if tenant else _LIVE, {"now": tx.now, "tenant": tenant})
    return list(map(Live._make, found.all()))


@lru_cache(4096)
def _of_types(reserved_types: str | None, used_types: str | None, pattern: str) -> int:
    reserved = msgspec.json.decode(reserved_types or "null", type=dict[str, TypeReserved] | None)
    if reserved is None:
        return 0
    growth = matching(pattern, {name: each.growth for name, each in reserved.items()})
    return growth - matching(pattern, msgspec.json.decode(used_types or "{}"))


def counted(found: Sequence[Live], pattern: str = ALL_TYPES) -> list[tuple[int, Live]]:
    """Those that add up, each with how many of its matching resources have yet to be stored.

    Of those that exclude each other, only the largest counts.
    """
    if pattern == ALL_TYPES:
        amounts = [(each.total, each) for each in found]
    else:
        amounts = [(_of_types(each.reserved_types, each.used_types, pattern), each) for each in found]
    # An apply takes its soft lock's reservation over, and that must not be counted twice.
    key: tuple[str, str | None]
    taken_over: dict[tuple[str, str | None], int] = {}
    for amount, each in amounts:
        if each.soft_lock_id and not each.is_soft_lock:
            key = each.state_name, each.soft_lock_id
            taken_over[key] = max(amount, taken_over.get(key, 0))
    largest: dict[tuple[str, str | None], tuple[int, Live]] = {}
    for pair in amounts:
        amount, each = pair
        if amount > (taken_over.get((each.state_name, each.soft_lock_id), 0) if each.is_soft_lock else 0):
            key = each.state_name, each.group
            if key not in largest or amount > largest[key][0]:
                largest[key] = pair
    return list(largest.values())


def described(tx: Tx, found: Iterable[Live]) -> list[Reservation]:
    """Oldest first."""
    by_number = {each.number: each for each in found}
    rows = [row for numbers in batches(by_number) for row in tx.execute(_DESCRIBED, {"numbers": numbers})]
    listed = []
    for number, hold_id, holder, expires_at in sorted(rows):
        each = by_number[number]
        names = msgspec.json.decode(each.reserved_types or "null") or ()
        types = {
            name: amount for name in names if (amount := _of_types(each.reserved_types, each.used_types, name)) > 0
        }
        expiry = None if expires_at is None else moment(expires_at)
        listed.append(Reservation(hold_id, each.state_name, holder, max(0, each.total), expiry, types))
    return listed
