"""The `terraform_remote_state` rows in the newest version of every state that a caller can read."""

from collections.abc import Collection, Sequence

from sqlalchemy import exists, select

from kl.core.api.endpoint import Role
from kl.core.state.remote_state import TYPE
from kl.server.caller import Caller
from kl.server.db.database import Tx
from kl.server.db.tables import LIVE_DATA_SOURCES, rows, states
from kl.server.store.states import visible

_IS_REMOTE_STATE = (LIVE_DATA_SOURCES, rows.c.key.contains(f"data.{TYPE}."))


def readers(tx: Tx, caller: Caller, after: str, limit: int) -> Sequence[str]:
    """The names of the states that have one, in order."""
    reads_a_state = exists().where(rows.c.state_id == states.c.id, *_IS_REMOTE_STATE)
    query = select(states.c.name).where(visible(caller, Role.READ), reads_a_state, states.c.name > after)
    return tx.execute(query.order_by(states.c.name).limit(limit)).scalars().all()


def of_readers(tx: Tx, caller: Caller, names: Collection[str] | None) -> list[tuple[str, bytes]]:
    """Each row's state and bytes: of the named states, or of all."""
    query = select(states.c.name, rows.c.body).select_from(rows.join(states)).where(*_IS_REMOTE_STATE)
    if names is not None:
        query = query.where(states.c.name.in_(names))
    return [(name, tx.db.sealer.open(body)) for name, body in tx.execute(query.where(visible(caller, Role.READ)))]
