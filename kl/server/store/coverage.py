"""The states and resources at a level, as far as a caller may read them."""

from collections import Counter

from sqlalchemy import select

from kl.core.api.endpoint import Role
from kl.server.caller import Caller
from kl.server.db.database import Tx
from kl.server.db.tables import ALIVE, rows, states, versions
from kl.server.store.states import NEWEST, granted, under


def readable_states(tx: Tx, caller: Caller) -> list[tuple[str, int, bool]]:
    """Each state's name, its count of resources, and whether it is encrypted."""
    query = select(*states.c["name", "resources", "encrypted"]).join_from(states, versions, NEWEST)
    query = query.where(versions.c.deleted.is_(False), granted(states.c.name, caller, Role.READ))
    return [(name, resources, encrypted) for name, resources, encrypted in tx.execute(query)]


def blocks_at(tx: Tx, caller: Caller, path: str) -> Counter[str]:
    """The count of instances at each resource block's address, over all the states that `path` binds."""
    # A rule on a state does not bind the states whose names start with that state's.
    bound = states.c.name == path if path.count("/") > 1 else under(states.c.name, path)
    query = select(rows.c.key, rows.c.resources).join_from(rows, states)
    query = query.where(bound, granted(states.c.name, caller, Role.READ), rows.c.died == ALIVE, rows.c.resources > 0)
    found = Counter[str]()
    for address, count in tx.execute(query):
        found[address] += count
    return found
