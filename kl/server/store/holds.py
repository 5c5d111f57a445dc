"""Reading holds, and their form as rows of the `holds` table."""

from collections.abc import Collection
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, and_, bindparam, or_, select

from kl.core.api.endpoint import Role
from kl.core.api.holds import Holder
from kl.core.api.slices import Scope
from kl.core.names import StateName
from kl.server.caller import Caller
from kl.server.db import tables
from kl.server.db.database import Tx
from kl.server.db.tables import holds
from kl.server.model.holds import PLAN_OPERATIONS, BinaryLock, Hold, Label, Progress, Term
from kl.server.model.holds_text import as_holder
from kl.server.model.quota import ALL_TYPES, Reserved, TypeReserved
from kl.server.store import states
from kl.server.store.states import StoredState

# Each field of these parts of a Hold is a column of the same name.
_PARTS: dict[str, Any] = {"label": Label, "term": Term, "binary": BinaryLock}
_ReservedTypes = dict[str, TypeReserved] | None
# The snapshot can be large, and only a scoped run's write needs it.
_COLUMNS = [column for column in holds.c if column.name != "snapshot"]
_NOT_ENDED = (
    select(*_COLUMNS).where(holds.c.state_id == bindparam("state"), holds.c.ended_at.is_(None)).order_by(holds.c.number)
)


def _from_row(row: Any) -> Hold:
    stored = row._mapping
    parts = {name: part(**{field: stored[field] for field in part.__struct_fields__}) for name, part in _PARTS.items()}
    return Hold(
        number=row.number,
        kind=row.kind,
        id=row.id,
        actor=row.actor,
        operation=row.operation,
        scope=msgspec.json.decode(row.scope, type=Scope) if row.scope else None,
        soft_lock_id=row.soft_id,
        by_hand=row.sticky,
        reserved=_reserved(row),
        progress=Progress(
            wrote=row.wrote,
            used={ALL_TYPES: row.used} | msgspec.json.decode(row.used_types or "{}"),
            destroyed=row.destroyed,
            override_reason=row.override_reason,
            review_id=row.review_id,
            base_version=row.base_version,
        ),
        **parts,
    )


def _reserved(row: Any) -> Reserved | None:
    if row.growth is None:
        return None
    return Reserved(row.growth, row.peak, msgspec.json.decode(row.reserved_types or "null", type=_ReservedTypes))


def _json(value: object) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()


def as_row(hold: Hold) -> dict[str, Any]:
    """The columns' values, without those that the store fills in."""
    reserved, progress = hold.reserved, hold.progress
    row = {
        "kind": hold.kind,
        "id": hold.id,
        "actor": hold.actor,
        "operation": hold.operation,
        "scope": _json(hold.scope),
        "soft_id": hold.soft_lock_id,
        "sticky": hold.by_hand,
        "growth": reserved.growth if reserved else None,
        "peak": reserved.peak if reserved else None,
        "reserved_types": _json(reserved.types if reserved else None),
        "wrote": progress.wrote,
        "used": progress.used.get(ALL_TYPES, 0),
        "used_types": _json({name: used for name, used in progress.used.items() if name != ALL_TYPES} or None),
        "destroyed": progress.destroyed,
        "override_reason": progress.override_reason,
        "review_id": progress.review_id,
        "base_version": progress.base_version,
    }
    for name in _PARTS:
        row |= msgspec.structs.asdict(getattr(hold, name))
    return row


def not_ended(tx: Tx, state: StoredState) -> list[Hold]:
    """Oldest first. Some may have expired: those are ended by the next transaction that changes the state."""
    return [_from_row(row) for row in tx.execute(_NOT_ENDED, {"state": state.id})]


def live(tx: Tx, *conditions: ColumnElement[bool]) -> list[tuple[str, Hold]]:
    """State names and holds, oldest first. Conditions may name the tables `holds` and `states`."""
    unexpired = or_(holds.c.expires_at.is_(None), holds.c.expires_at > tx.now)
    query = select(*_COLUMNS, tables.states.c.name).join_from(holds, tables.states).order_by(holds.c.number)
    found = tx.execute(query.where(holds.c.ended_at.is_(None), unexpired, *conditions))
    return [(row.name, _from_row(row)) for row in found]


def holders(tx: Tx, *conditions: ColumnElement[bool]) -> list[Holder]:
    return [as_holder(hold, name, tx.now) for name, hold in live(tx, *conditions) if hold.is_shown]


def visible(tx: Tx, caller: Caller, prefix: str, name: StateName | None = None) -> list[Holder]:
    return holders(tx, states.visible(caller, Role.READ, prefix, name))


def holders_on(tx: Tx, names: Collection[str]) -> list[Holder]:
    return holders(tx, tables.states.c.name.in_(names))


def live_on(tx: Tx, state: StoredState) -> list[Hold]:
    return [hold for hold in not_ended(tx, state) if not hold.term.has_expired(tx.now)]


def live_run(tx: Tx, state: StoredState, run_id: str) -> Hold | None:
    found = live(tx, holds.c.state_id == state.id, holds.c.kind == "run", holds.c.id == run_id)
    return next((run for _, run in found), None)


def _latest(tx: Tx, state: StoredState, *conditions: ColumnElement[bool]) -> Hold | None:
    """The newest hold that fits, whether or not it has ended."""
    query = select(*_COLUMNS).where(holds.c.state_id == state.id, *conditions).order_by(holds.c.number.desc())
    row = tx.execute(query.limit(1)).first()
    return _from_row(row) if row else None


def latest_run(tx: Tx, state: StoredState, run_id: str) -> Hold | None:
    return _latest(tx, state, holds.c.kind == "run", holds.c.id == run_id)


def latest_run_on_slice(tx: Tx, state: StoredState, lineage: str) -> Hold | None:
    return _latest(tx, state, holds.c.kind == "run", holds.c.scope.contains(lineage, autoescape=True))


def latest_run_with_ticket(tx: Tx, state: StoredState, ticket: str) -> Hold | None:
    return _latest(tx, state, holds.c.ticket == ticket)


def latest_run_adopting(tx: Tx, state: StoredState, lock: Hold) -> Hold | None:
    """A run with no ticket, which this lock would have joined as the next one of the same token and user."""
    not_joined_by_another = or_(holds.c.client_id.is_(None), holds.c.client_id == lock.id)
    same_sender = and_(holds.c.actor == lock.actor, holds.c.who == lock.label.who)
    return _latest(tx, state, holds.c.adopt.is_(True), same_sender, not_joined_by_another)


def latest_lock_of(tx: Tx, state: StoredState, actor: str) -> Hold | None:
    return _latest(tx, state, holds.c.kind == "lock", holds.c.actor == actor)


def latest_apply(tx: Tx, state: StoredState) -> Hold | None:
    return _latest(tx, state, holds.c.kind.in_(("lock", "run")), holds.c.operation.not_in(PLAN_OPERATIONS))


def latest_writer(tx: Tx, state: StoredState, lock_id: str) -> Hold | None:
    """The lock or run that a write's id names.

    kl never learns its binary's lock id, so it sends that binary's errored.tfstate under the run's id.
    """
    return _latest(tx, state, or_(holds.c.client_id == lock_id, and_(holds.c.kind == "run", holds.c.id == lock_id)))


def bases_of_failed_applies(tx: Tx, state: StoredState) -> set[int]:
    """An apply counts as failed if it stored nothing, or if its binary never unlocked."""
    query = select(holds.c.base_version).filter_by(state_id=state.id, scope=None)
    return set(tx.execute(query.where(holds.c.ended_at.is_not(None), or_(holds.c.attached, ~holds.c.wrote))).scalars())


def snapshot(tx: Tx, run: Hold) -> str | None:
    return tx.execute(select(holds.c.snapshot).filter_by(number=run.number)).scalar()


def save_snapshot(tx: Tx, run: Hold, text: str) -> None:
    tx.execute(holds.update().filter_by(number=run.number).values(snapshot=text))
