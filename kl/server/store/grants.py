"""What the tables of tokens and of trust rules share: how grants are stored, and which rows an admin manages."""

from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Table, select

from kl.core.api.endpoint import Role
from kl.core.api.grants import Grant
from kl.core.names import covers
from kl.errors import ConflictError, InvalidInputError
from kl.server.caller import Caller
from kl.server.db.database import Tx
from kl.server.store.states import granted


def grants_of(row: Any) -> list[Grant]:
    more = msgspec.json.decode(row.more_grants or "[]", type=list[Grant])
    return [Grant(Role(row.role), row.scope), *more]


def as_columns(grants: Sequence[Grant]) -> dict[str, Any]:
    first, *more = grants
    more_grants = msgspec.json.encode(more).decode() if more else None
    return {"role": first.role.value, "scope": first.prefix, "more_grants": more_grants}


def manages(caller: Caller, row: Any) -> bool:
    """An admin sees and removes only what it could have made."""
    return all(caller.can(Role.ADMIN, grant.prefix) for grant in grants_of(row))


def maybe_managed(table: Table, caller: Caller) -> ColumnElement[bool]:
    """Narrows a query by the first grant alone. Check each row that it finds with `manages`."""
    return granted(table.c.scope, caller, Role.ADMIN)


def require_unused(tx: Tx, table: Table, name: str, grants: Sequence[Grant], *conditions: ColumnElement[bool]) -> None:
    """Refuse a name that another token, or trust rule, has on any of the same states.

    Holds and history record their owner by name alone, so they could not tell the two apart.
    """
    rows = tx.execute(select(table).where(table.c.name == name, *conditions))
    taken = [grant.prefix for row in rows for grant in grants_of(row)]
    if any(covers(grant.prefix, other) or covers(other, grant.prefix) for grant in grants for other in taken):
        raise ConflictError(f"The name {name} is in use for some of these states.", "Choose another name.")


def managed(tx: Tx, caller: Caller, table: Table, *conditions: ColumnElement[bool]) -> list[Any]:
    """Oldest first."""
    query = select(table).where(maybe_managed(table, caller), *conditions).order_by(table.c.created_at, table.c.id)
    return [row for row in tx.execute(query).all() if manages(caller, row)]


def named(tx: Tx, caller: Caller, table: Table, name: str, *conditions: ColumnElement[bool]) -> Any:
    """Of the rows that the caller manages, the one with this id, or the only one with this name, or None."""
    by_id = managed(tx, caller, table, table.c.id == name)
    found = by_id or managed(tx, caller, table, table.c.name == name, *conditions)
    if len(found) > 1:
        choices = ", ".join(f"{row.id} ({row.scope or 'everything'})" for row in found[:10])
        raise InvalidInputError(f"More than one is named {name}.", f"Give an id: {choices}.")
    return found[0] if found else None
