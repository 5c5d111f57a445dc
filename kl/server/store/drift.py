"""Each state's last drift check, and its outside changes that nobody has accepted."""

from collections.abc import Mapping, Sequence

import msgspec
from sqlalchemy import select

from kl.core.api.drift import UnacceptedChange
from kl.server.db.database import Tx
from kl.server.db.tables import drift_checks, unaccepted_drift
from kl.server.store.states import StoredState


def save_check(tx: Tx, state: StoredState, actor: str, result: Mapping[str, object]) -> None:
    row = {**result, "actor": actor, "checked_at": tx.now}
    insert = tx.upsert(drift_checks).values(state_id=state.id, **row)
    tx.execute(insert.on_conflict_do_update(index_elements=["state_id"], set_=row))


def unaccepted(tx: Tx, state: StoredState) -> list[UnacceptedChange]:
    body = tx.execute(select(unaccepted_drift.c.body).filter_by(state_id=state.id)).scalar()
    return msgspec.json.decode(tx.db.sealer.open(body), type=list[UnacceptedChange]) if body else []


def save_unaccepted(tx: Tx, state: StoredState, changes: Sequence[UnacceptedChange]) -> None:
    """The transaction must have locked the state, with `states.claim`."""
    tx.execute(unaccepted_drift.delete().filter_by(state_id=state.id))
    if changes:
        body = tx.db.sealer.seal(msgspec.json.encode(changes))
        tx.execute(unaccepted_drift.insert(), {"state_id": state.id, "body": body})
