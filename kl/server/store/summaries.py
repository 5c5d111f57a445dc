"""One row for each state, with its newest version, its last drift check and its number of kept writes."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import func, or_, select

from kl.core.api.endpoint import Role
from kl.core.api.inspect import ListStates, Unit
from kl.core.names import StateName, parse_prefix
from kl.server.caller import Caller
from kl.server.db.database import Tx
from kl.server.db.tables import drift_checks, kept_writes, states, units, versions
from kl.server.store.states import NEWEST, visible

_KEPT = select(func.count()).where(kept_writes.c.state_id == states.c.id).scalar_subquery()
_SUMMARIES = select(
    states,
    *versions.c["serial", "lineage", "size", "deleted", "created_at", "actor", "terraform_version"],
    *drift_checks.c["status", "checked_at"],
    _KEPT.label("kept"),
).select_from(states.outerjoin(versions, NEWEST).outerjoin(drift_checks, drift_checks.c.state_id == states.c.id))


def find(tx: Tx, name: StateName) -> Any:
    return tx.execute(_SUMMARIES.where(states.c.name == str(name))).first()


def page(tx: Tx, caller: Caller, request: ListStates) -> Sequence[Any]:
    """By name, with one more than the limit if there is a next page."""
    name = states.c.name
    stored = states.c.version > 0 if request.deleted else versions.c.deleted.is_(False)
    wanted = [
        visible(caller, Role.READ, parse_prefix(request.prefix)),
        name > (request.cursor or ""),
        or_(stored, _KEPT > 0),
    ]
    if request.environment:
        wanted.append(states.c.environment == request.environment)
    if request.contains:
        wanted.append(name.icontains(request.contains, autoescape=True))
    if request.drifted:
        wanted.append(drift_checks.c.status == "drifted")
    return tx.execute(_SUMMARIES.where(*wanted).order_by(name).limit(request.limit + 1)).all()


def to_search(tx: Tx, caller: Caller, prefix: str, only: StateName | None, first: str, limit: int) -> Sequence[Any]:
    """`id`, `name`, `version` and `encrypted` of the stored states, by name from `first` on."""
    query = select(*states.c["id", "name", "version", "encrypted"]).where(states.c.version > 0, states.c.name >= first)
    return tx.execute(query.where(visible(caller, Role.READ, prefix, only)).order_by(states.c.name).limit(limit)).all()


def largest_blocks(tx: Tx, state_id: int, limit: int) -> list[Unit]:
    query = select(units.c.unit, units.c.resources).where(units.c.state_id == state_id, units.c.resources > 0)
    return [Unit(*row) for row in tx.execute(query.order_by(units.c.resources.desc(), units.c.unit).limit(limit))]


def version_count(tx: Tx, state_id: int) -> int:
    return int(tx.execute(select(func.count()).where(versions.c.state_id == state_id)).scalar_one())
