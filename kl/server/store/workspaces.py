"""Workspaces. Every stored state is one; the `workspaces` table adds their tags, and those with no state yet."""

from typing import NamedTuple

import msgspec
from sqlalchemy import ColumnElement, or_, select

from kl.core.api.endpoint import Role
from kl.core.names import StateName
from kl.server.caller import Caller
from kl.server.db.database import Tx
from kl.server.db.tables import states, versions, workspaces
from kl.server.store.states import NEWEST, StoredState, granted

# A workspace that was made before its state was deleted has gone with that state.
_EXISTS = or_(versions.c.deleted.is_(False), workspaces.c.made_at_version == states.c.version)
_WORKSPACES = (
    select(states.c.name, workspaces.c.name, workspaces.c.tags)
    .select_from(states.outerjoin(versions, NEWEST).outerjoin(workspaces, workspaces.c.state_id == states.c.id))
    .where(_EXISTS)
    .order_by(states.c.name)
)


class StoredWorkspace(NamedTuple):
    """`name` is None for a state that came by the `http` backend."""

    state: StateName
    name: str | None
    tags: dict[str, str]


def _where(tx: Tx, *conditions: ColumnElement[bool]) -> list[StoredWorkspace]:
    return [
        StoredWorkspace(StateName.parse(state), name, msgspec.json.decode(tags or "{}", type=dict[str, str]))
        for state, name, tags in tx.execute(_WORKSPACES.where(*conditions))
    ]


def find(tx: Tx, state: StateName) -> StoredWorkspace | None:
    return next(iter(_where(tx, states.c.name == str(state))), None)


def readable(tx: Tx, caller: Caller, tenant: str) -> list[StoredWorkspace]:
    return _where(tx, states.c.tenant == tenant, granted(states.c.name, caller, Role.READ))


def save(tx: Tx, state: StoredState, name: str, tags: dict[str, str]) -> None:
    delete(tx, state)
    row = {"name": name, "made_at_version": state.version, "tags": msgspec.json.encode(tags).decode()}
    tx.execute(workspaces.insert(), row | {"state_id": state.id})


def delete(tx: Tx, state: StoredState) -> bool:
    return bool(tx.execute(workspaces.delete().filter_by(state_id=state.id)).rowcount)
