"""Finding a state and its newest version."""

from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, and_, bindparam, false, func, or_, select, true

from kl.core.api.endpoint import Role
from kl.core.api.states import Head
from kl.core.names import StateName
from kl.server.caller import Caller
from kl.server.db.database import Tx
from kl.server.db.tables import kept_writes, states, versions
from kl.server.model.admission import Stamp
from kl.server.store import applies


class StoredState(NamedTuple):
    """A state that the server has never heard of has id 0, which matches nothing."""

    name: StateName
    id: int = 0
    version: int = 0
    oldest_version: int = 1
    resources: int = 0
    encrypted: bool = False
    serial: int = 0
    lineage: str = ""
    terraform_version: str = ""
    size: int = 0
    deleted: bool = False

    @property
    def exists(self) -> bool:
        return self.version > 0 and not self.deleted

    @property
    def stamp(self) -> Stamp | None:
        return Stamp(self.serial, self.lineage) if self.exists else None


NEWEST = and_(versions.c.state_id == states.c.id, versions.c.number == states.c.version)
_FIND = (
    select(*(states.c[field] if field in states.c else versions.c[field] for field in StoredState._fields[1:]))
    .select_from(states.outerjoin(versions, NEWEST))
    .where(states.c.name == bindparam("name"))
)
_CLAIM = select(states.c.id).where(states.c.name == bindparam("name")).with_for_update(key_share=True)


def find(tx: Tx, name: StateName) -> StoredState:
    row: Any = tx.execute(_FIND, {"name": str(name)}).mappings().first() or {}
    return StoredState(name, **{field: value for field, value in row.items() if value is not None})


def claim(tx: Tx, name: StateName) -> StoredState:
    """Make the state's row if need be, and shut out other changes to the state until the transaction ends."""
    if tx.execute(_CLAIM, {"name": str(name)}).first() is None:
        values = {"name": str(name), "tenant": name.tenant, "environment": name.environment}
        tx.execute(tx.upsert(states).values(values).on_conflict_do_nothing())
        tx.execute(_CLAIM, {"name": str(name)})
    return find(tx, name)


def head(tx: Tx, state: StoredState) -> Head:
    kept = tx.execute(select(func.count()).where(kept_writes.c.state_id == state.id)).scalar_one()
    return Head(
        str(state.name),
        state.exists,
        state.version,
        state.serial,
        state.lineage,
        state.resources,
        state.size,
        state.encrypted,
        kept,
        tx.db.settings.max_state_bytes,
        applies.unfinished(tx, state.id, state.version),
    )


def under(column: ColumnElement[Any], prefix: str) -> ColumnElement[bool]:
    """Names that a prefix covers.

    It is a range of names, because LIKE would ignore case on SQLite. "0" is the character that sorts after "/".
    """
    return or_(column == prefix, and_(column > f"{prefix}/", column < f"{prefix}0")) if prefix else true()


def granted(column: ColumnElement[Any], caller: Caller, role: Role) -> ColumnElement[bool]:
    """The paths on which the caller has at least this role."""
    single_states = [column == grant.prefix for grant in caller.state_grants if grant.role.includes(role)]
    return or_(false(), *(under(column, prefix) for prefix in caller.prefixes(role)), *single_states)


def visible(caller: Caller, role: Role, prefix: str = "", name: StateName | None = None) -> ColumnElement[bool]:
    """The states under a prefix, or the one that is named, on which the caller has at least this role."""
    named = true() if name is None else states.c.name == str(name)
    return and_(granted(states.c.name, caller, role), under(states.c.name, prefix), named)


def binding(column: ColumnElement[Any], caller: Caller) -> ColumnElement[bool]:
    """The paths whose limits and rules the caller may see: where it may read, and the levels above, which bind it."""
    readable = [grant.prefix.split("/") for grant in caller.all_grants if grant.role.includes(Role.READ)]
    above = ["/".join(parts[:depth]) for parts in readable for depth in (1, 2)]
    return or_(granted(column, caller, Role.READ), column.in_(above))
