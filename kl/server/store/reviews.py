"""Stored reviews. A row records what was decided and done; whether it is stale or expired is worked out on reading."""

import itertools
from collections.abc import Iterator
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, and_, case, select

from kl.core.api.endpoint import MOST_PLANS, Role
from kl.core.api.reviews import ListReviews, PlannedChange, PlanSummary
from kl.core.names import StateName, parse_prefix
from kl.server.caller import Caller
from kl.server.db import tables
from kl.server.db.database import Tx
from kl.server.db.tables import UNUSED_WITH_CHANGES, reviews
from kl.server.store import rules, states
from kl.server.store.states import StoredState

# A review that was never applied is removed this long after it expires. An applied one is part of the history.
_REMEMBERED_SECONDS = 30 * 86400
# A rejection stops a plan even where no rule asks for approval, so it stays for as long as the plan could be applied.
STILL_REFUSES = and_(
    reviews.c.decision.is_not_distinct_from("rejected"),
    select(tables.states.c.id)
    .where(
        tables.states.c.id == reviews.c.state_id,
        reviews.c.base_version
        >= case((reviews.c.scope.is_(None), tables.states.c.version), else_=tables.states.c.oldest_version - 1),
    )
    .correlate(reviews)
    .exists(),
)
_LARGE = ("changes", "changes_with_values")
_FACTS = select(
    *(column for column in reviews.c if column.name not in _LARGE), tables.states.c.name.label("state_name")
)
_NEWEST_FIRST = _FACTS.join_from(reviews, tables.states).order_by(reviews.c.created_at.desc(), reviews.c.id)


def _matching(tx: Tx, *conditions: ColumnElement[bool], limit: int, offset: int = 0) -> list[Any]:
    """Newest first. Conditions may name the tables `reviews` and `states`."""
    return list(tx.execute(_NEWEST_FIRST.where(*conditions).limit(limit).offset(offset)))


def candidates(tx: Tx, caller: Caller, request: ListReviews, name: StateName | None) -> Iterator[Any]:
    """Newest first, without most of the unwanted ones. Whether a scoped plan is stale takes a look at its rows."""
    column = reviews.c
    conditions = [states.visible(caller, Role.READ, parse_prefix(request.prefix), name)]
    if request.after and (found := with_members(tx, request.after)):
        last = found[-1]
        conditions.append(
            (column.created_at < last.created_at) | ((column.created_at == last.created_at) & (column.id > last.id))
        )
    undecided = and_(column.decision.is_(None), rules.requires_approval())
    if request.waiting or not request.all:
        current = column.scope.is_not(None) | (column.base_version == tables.states.c.version)
        conditions.append(and_(UNUSED_WITH_CHANGES, column.expires_at > tx.now, current))
        if request.waiting or request.not_waiting:
            conditions.append(undecided if request.waiting else ~undecided)
    for offset in itertools.count(0, request.limit):
        found = _matching(tx, *conditions, limit=request.limit, offset=offset)
        yield from found
        if len(found) < request.limit:
            return


def find(tx: Tx, review_id: str) -> Any | None:
    return next(iter(_matching(tx, reviews.c.id == review_id, limit=1)), None)


def with_members(tx: Tx, review_id: str) -> list[Any]:
    """The row with this id, or the rows of the set with this id, in the order of their applies."""
    return _matching(tx, (reviews.c.id == review_id) | (reviews.c.set_id == review_id), limit=MOST_PLANS)


def of_plan(tx: Tx, state: StoredState, digest: str) -> Any | None:
    return next(iter(_matching(tx, reviews.c.state_id == state.id, reviews.c.plan_digest == digest, limit=1)), None)


def add(tx: Tx, state: StoredState, summary: PlanSummary, **values: object) -> None:
    forgotten = reviews.c.expires_at < tx.now - _REMEMBERED_SECONDS
    tx.execute(reviews.delete().filter_by(state_id=state.id, run_id=None).where(forgotten, ~STILL_REFUSES))
    bare = [change.without_values() for change in summary.changes]
    whole = msgspec.json.encode(summary.changes)
    values |= {
        "state_id": state.id,
        "has_changes": summary.has_changes,
        "summary": msgspec.json.encode(msgspec.structs.replace(summary, changes=[])).decode(),
        "changes": msgspec.json.encode(bare).decode(),
        "changes_with_values": tx.db.sealer.seal(whole) if summary.values == "shown" else None,
    }
    tx.execute(reviews.insert(), values)


def update(tx: Tx, review_id: str, **values: object) -> None:
    tx.execute(reviews.update().filter_by(id=review_id).values(values))


def mark_replaced(tx: Tx, state: StoredState, soft_lock_id: str) -> None:
    earlier = reviews.update().filter_by(state_id=state.id, soft_lock_id=soft_lock_id, run_id=None)
    tx.execute(earlier.values(replaced=True))


def summary(tx: Tx, row: Any, *, with_changes: bool) -> PlanSummary:
    found = msgspec.json.decode(row.summary, type=PlanSummary)
    if not with_changes:
        return msgspec.structs.replace(found, renames=[], stacks=[])
    bare, sealed = tx.execute(select(reviews.c.changes, reviews.c.changes_with_values).filter_by(id=row.id)).one()
    found.changes = msgspec.json.decode(tx.db.sealer.open(sealed) if sealed else bare, type=list[PlannedChange])
    if found.values == "shown" and not sealed:
        found.values = "pruned"
    return found


def unused_with_values(tx: Tx, prefix: str, *, expired_before: float) -> list[str]:
    """The ids of expired reviews that were never applied, and still have values. A rejection needs none to stand."""
    column = reviews.c
    unused = and_(column.run_id.is_(None), column.expires_at < expired_before, column.changes_with_values.is_not(None))
    query = (
        select(column.id).join_from(reviews, tables.states).where(states.under(tables.states.c.name, prefix), unused)
    )
    return list(tx.execute(query).scalars())


def forget_values(tx: Tx, *conditions: ColumnElement[bool]) -> None:
    """The rest of those reviews stays."""
    having = reviews.update().where(reviews.c.changes_with_values.is_not(None), *conditions)
    tx.execute(having.values(changes_with_values=None))
