"""Short lists and totals across all the states that a caller can read."""

from datetime import datetime
from typing import Any, Generic, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, Select, func, select

from kl.core.api.endpoint import Role
from kl.core.api.unfinished import UnfinishedApply
from kl.server.caller import Caller
from kl.server.db import tables
from kl.server.db.database import Database, Tx
from kl.server.db.tables import drift_checks, kept_writes, states, versions
from kl.server.model.holds import moment
from kl.server.store import applies
from kl.server.store.history import growth
from kl.server.store.states import NEWEST, granted

T = TypeVar("T")


class Newest(NamedTuple, Generic[T]):
    items: list[T]
    total: int


class Totals(NamedTuple):
    states: int
    resources: int


class Write(NamedTuple):
    state_name: str
    version: int
    actor: str
    operation: str
    growth: int | None
    created_at: datetime


class KeptWrite(NamedTuple):
    state_name: str
    id: int
    actor: str
    reason: str
    created_at: datetime


class Drift(NamedTuple):
    state_name: str
    changed_outside: int
    checked_at: datetime


def _readable(caller: Caller) -> ColumnElement[bool]:
    return granted(states.c.name, caller, Role.READ)


def totals(db: Database, caller: Caller) -> Totals:
    query = select(func.count(), func.sum(states.c.resources)).where(_readable(caller), states.c.version > 0)
    deleted = select(func.count()).join_from(versions, states).where(_readable(caller))
    with db.reading() as tx:
        count, resources = tx.execute(query).one()
        count -= tx.execute(deleted.where(versions.c.deleted, versions.c.number == states.c.version)).scalar_one()
    return Totals(count, int(resources or 0))


def environments(db: Database, caller: Caller) -> list[tuple[str, str]]:
    """Tenants and their environments."""
    query = select(states.c.tenant, states.c.environment).where(_readable(caller), states.c.version > 0).distinct()
    with db.reading() as tx:
        return sorted((row.tenant, row.environment) for row in tx.execute(query))


def recent_writes(db: Database, caller: Caller, limit: int) -> list[Write]:
    earlier = versions.alias()
    before = select(earlier.c.resources).where(
        earlier.c.state_id == versions.c.state_id, earlier.c.number == versions.c.number - 1
    )
    query = select(states.c.name, *versions.c["number", "actor", "operation", "resources", "created_at"])
    query = query.add_columns(before.scalar_subquery().label("before")).join_from(versions, states)
    with db.reading() as tx:
        found = tx.execute(query.where(_readable(caller)).order_by(versions.c.created_at.desc()).limit(limit)).all()
    return [
        Write(
            row.name,
            row.number,
            row.actor,
            row.operation,
            growth(row.number, row.resources, row.before),
            moment(row.created_at),
        )
        for row in found
    ]


def kept(db: Database, caller: Caller, limit: int, state_name: str | None = None) -> Newest[KeptWrite]:
    query = select(states.c.name, *kept_writes.c["id", "actor", "reason", "created_at"]).join_from(kept_writes, states)
    if state_name:
        query = query.where(states.c.name == state_name)
    with db.reading() as tx:
        rows, total = _newest(tx, query.where(_readable(caller)), kept_writes.c.id, limit)
    return Newest([KeptWrite(row.name, row.id, row.actor, row.reason, moment(row.created_at)) for row in rows], total)


def unfinished_applies(db: Database, caller: Caller) -> list[tuple[str, UnfinishedApply]]:
    """Each with its state's name."""
    query = select(*states.c["id", "name", "version"]).where(
        _readable(caller), states.c.id.in_(select(tables.applies.c.state_id))
    )
    with db.reading() as tx:
        found = tx.execute(query.order_by(states.c.name)).all()
        return [(state.name, each) for state in found for each in applies.unfinished(tx, state.id, state.version)]


def drifted(db: Database, caller: Caller, limit: int) -> Newest[Drift]:
    query = select(states.c.name, *drift_checks.c["changed_outside", "checked_at"]).join_from(drift_checks, states)
    with db.reading() as tx:
        query = query.join(versions, NEWEST).where(~versions.c.deleted)
        query = query.where(_readable(caller), drift_checks.c.status == "drifted")
        rows, total = _newest(tx, query, drift_checks.c.checked_at, limit)
    return Newest([Drift(row.name, row.changed_outside, moment(row.checked_at)) for row in rows], total)


def _newest(tx: Tx, query: "Select[*tuple[Any, ...]]", order: ColumnElement[Any], limit: int) -> Newest[Any]:
    rows = list(tx.execute(query.order_by(order.desc()).limit(limit)).all())
    if len(rows) < limit:
        return Newest(rows, len(rows))
    return Newest(rows, tx.execute(select(func.count()).select_from(query.subquery())).scalar_one())
