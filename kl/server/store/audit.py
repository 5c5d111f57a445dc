"""Who did what. A detail never holds state content or a token, and webhooks send it on."""

import time

import msgspec
from sqlalchemy import func, or_, select

from kl.core.api.access import Event, ListEvents
from kl.core.api.endpoint import Role
from kl.core.api.inspect import Page
from kl.core.names import StateName, parse_prefix
from kl.server.caller import Caller
from kl.server.db import tables
from kl.server.db.database import Database, Tx
from kl.server.model.holds import moment
from kl.server.store import timeline, webhook_queue
from kl.server.store.states import granted, under


def record(tx: Tx, caller: Caller, action: str, path: str, **detail: object) -> None:
    """The event commits with the change that it tells of."""
    _store(tx, tx.now, caller, action, path, detail)


def record_later(db: Database, caller: Caller, action: str, path: str, **detail: object) -> None:
    at = (db.clock or time.time)()
    db.later.add(lambda tx: _store(tx, at, caller, action, path, detail))


def record_repeating(db: Database, caller: Caller, action: str, path: str, **detail: object) -> None:
    """For what a waiting client does once a second: repeats become one event with their number."""
    at = (db.clock or time.time)()

    def job(tx: Tx, repeats: int) -> None:
        _store(tx, at, caller, action, path, detail | {"repeats": repeats or None})

    # A caller with no token could vary the details without end, so its events count as repeats whatever those are.
    db.later.add_repeating((caller.token_id, action, path, repr(detail) if caller.token_id else ""), job)


def _store(tx: Tx, at: float, caller: Caller, action: str, path: str, detail: dict[str, object]) -> None:
    detail = {name: value for name, value in detail.items() if value not in (None, "")}
    event = Event(moment(at), caller.name, caller.token_id, action, path, caller.request_id, detail)
    row = msgspec.structs.asdict(event) | {"at": at, "detail": msgspec.json.encode(detail).decode()}
    tx.execute(tables.audit.insert(), row)
    webhook_queue.enqueue(tx, event)


def listed(db: Database, caller: Caller, request: ListEvents) -> Page[Event]:
    event = tables.audit.c
    query = select(tables.audit).where(granted(event.path, caller, Role.ADMIN))
    query = query.where(under(event.path, parse_prefix(request.prefix)))
    if request.state is not None:
        name = str(StateName.parse(request.state))
        caller.require(Role.ADMIN, name)
        query = query.where(event.path == name)
    if request.actor:
        query = query.where(or_(event.actor == request.actor, event.token_id == request.actor))
    if action := request.action:
        query = query.where(or_(event.action == action, func.substr(event.action, 1, len(action) + 1) == f"{action}."))
    if request.request_id:
        query = query.where(event.request_id == request.request_id)
    if request.since:
        query = query.where(event.at >= request.since.timestamp())
    if request.until:
        query = query.where(event.at < request.until.timestamp())
    db.later.flush()
    with db.reading() as tx:
        rows, cursor = timeline.page(tx, query, event.at, event.id, request)
    events = [
        Event(moment(r.at), r.actor, r.token_id, r.action, r.path, r.request_id, msgspec.json.decode(r.detail))
        for r in rows
    ]
    return Page(events, cursor)
