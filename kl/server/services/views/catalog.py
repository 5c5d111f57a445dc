"""The list of states and one state's status. Neither opens a resource's row."""

from collections import Counter
from typing import Any

from sqlalchemy import func, or_, select

from kl.core.api.endpoint import Role
from kl.core.api.inspect import LastDrift, ListStates, Page, StateSummary, Status, Unit
from kl.core.holds import moment
from kl.core.names import StateName, parse_prefix
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.db.tables import drift_checks, kept_writes, states, units, versions
from kl.server.services.views import links
from kl.server.services.views.version_index import no_such_state
from kl.server.store import applies, holds
from kl.server.store.states import NEWEST, granted, under

_LARGEST = 5
_KEPT = select(func.count()).where(kept_writes.c.state_id == states.c.id).scalar_subquery()
_SUMMARIES = select(
    states,
    *versions.c["serial", "lineage", "size", "deleted", "created_at", "actor", "terraform_version"],
    *drift_checks.c["status", "checked_at"],
    _KEPT.label("kept"),
).select_from(states.outerjoin(versions, NEWEST).outerjoin(drift_checks, drift_checks.c.state_id == states.c.id))


def _summary(row: Any, holders: int, outdated: dict[str, list[str]]) -> dict[str, Any]:
    return {
        "state_name": row.name,
        "version": row.version,
        "serial": row.serial or 0,
        "resources": row.resources,
        "size": row.size or 0,
        "encrypted": row.encrypted,
        "deleted": bool(row.deleted),
        "updated_at": moment(row.created_at) if row.version else None,
        "updated_by": row.actor or "",
        "terraform_version": row.terraform_version or "",
        "holders": holders,
        "kept_writes": row.kept,
        "drift": LastDrift(row.status, moment(row.checked_at)) if row.status else None,
        "outdated_sources": outdated.get(row.name, []),
    }


def listing(db: Database, caller: Caller, request: ListStates) -> Page[StateSummary]:
    """A state with a kept write is listed even if it holds nothing, because its resources exist."""
    name = states.c.name
    stored = states.c.version > 0 if request.deleted else versions.c.deleted.is_(False)
    visible = [
        granted(name, caller, Role.READ),
        under(name, parse_prefix(request.prefix)),
        name > (request.cursor or ""),
    ]
    wanted = [or_(stored, _KEPT > 0)]
    if request.environment:
        wanted.append(states.c.environment == request.environment)
    if request.contains:
        wanted.append(name.icontains(request.contains, autoescape=True))
    if request.drifted:
        wanted.append(drift_checks.c.status == "drifted")
    with db.reading() as tx:
        query = _SUMMARIES.where(*visible, *wanted).order_by(name).limit(request.limit + 1)
        found = tx.execute(query).all()
        held = Counter(holder.state_name for holder in holds.holders(tx, *visible))
        outdated = links.outdated_sources(tx, caller, [row.name for row in found])
    items = [StateSummary(**_summary(row, held[row.name], outdated)) for row in found[: request.limit]]
    return Page(items, items[-1].state_name if len(found) > request.limit else None)


def status(db: Database, name: StateName, caller: Caller) -> Status:
    with db.reading() as tx:
        row = tx.execute(_SUMMARIES.where(states.c.name == str(name))).first()
        held_by = holds.holders(tx, states.c.name == str(name))
        unfinished = applies.unfinished(tx, row.id, row.version) if row else []
        if row is None or not (row.version or row.kept or held_by or unfinished):
            raise no_such_state(name)
        biggest = select(units.c.unit, units.c.resources).where(units.c.state_id == row.id, units.c.resources > 0)
        largest = tx.execute(biggest.order_by(units.c.resources.desc(), units.c.unit).limit(_LARGEST)).all()
        count = tx.execute(select(func.count()).where(versions.c.state_id == row.id)).scalar_one()
        outdated = links.outdated_sources(tx, caller, [row.name])
    return Status(
        **_summary(row, len(held_by), outdated),
        lineage=row.lineage or "",
        versions=count,
        oldest_version=min(row.oldest_version, row.version),
        max_state_bytes=db.settings.max_state_bytes,
        locks=row.locks,
        locked_seconds=row.locked_seconds,
        held_by=held_by,
        largest=[Unit(*unit) for unit in largest],
        unfinished_applies=unfinished,
    )
