"""Recording who did what. A detail never holds state content or a token."""

import time

import msgspec

from kl.server.caller import Caller
from kl.server.store import tables
from kl.server.store.database import Database, Tx


def record(tx: Tx, caller: Caller, action: str, path: str, **detail: object) -> None:
    """The event commits with the change that it tells of."""
    tx.execute(tables.audit.insert(), _event(tx.now, caller, action, path, detail))


def record_later(db: Database, caller: Caller, action: str, path: str, **detail: object) -> None:
    event = _event((db.clock or time.time)(), caller, action, path, detail)
    db.later.add(lambda tx: tx.execute(tables.audit.insert(), event))


def _event(at: float, caller: Caller, action: str, path: str, detail: dict[str, object]) -> dict[str, object]:
    text = msgspec.json.encode({name: value for name, value in detail.items() if value not in (None, "")}).decode()
    who = {"actor": caller.name, "request_id": caller.request_id}
    return {"at": at, "action": action, "path": path, "detail": text, **who}
