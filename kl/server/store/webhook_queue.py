"""Queueing an audit event for the webhooks that want it."""

import secrets
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any, get_args

import msgspec
from sqlalchemy import bindparam, select

from kl.core.api import drift
from kl.core.api.access import Event
from kl.server.db.database import Tx
from kl.server.db.tables import webhook_deliveries, webhooks
from kl.server.store.audit_actions import ACTIONS

# The row lock keeps a webhook from being removed before this transaction ends, which would fail the event's own write.
_COVERING = (
    select(webhooks.c.id, webhooks.c.events)
    .where(webhooks.c.prefix.in_(bindparam("prefixes", expanding=True)))
    .with_for_update(read=True, key_share=True)
)


def _names(action: str, status: object) -> list[str]:
    """A pattern matches the action, the part before its dot, or `ACTION:STATUS` for an event that has a status."""
    return [action, action.partition(".")[0], *([f"{action}:{status}"] if status else [])]


def wants(patterns: Iterable[str], event: Event) -> bool:
    names = _names(event.action, event.detail.get("status"))
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in names)


def can_match(pattern: str) -> bool:
    kinds = [*((action, None) for action in ACTIONS), *(("drift.check", status) for status in get_args(drift.Status))]
    return any(fnmatchcase(name, pattern) for kind in kinds for name in _names(*kind))


def enqueue(tx: Tx, event: Event) -> None:
    """In the event's own transaction, so that neither is stored without the other."""
    parts = event.path.split("/")
    prefixes = ["/".join(parts[:depth]) for depth in range(len(parts) + 1)]
    for webhook in tx.execute(_COVERING, {"prefixes": prefixes}).all():
        if wants(msgspec.json.decode(webhook.events), event):
            tx.execute(webhook_deliveries.insert(), new_delivery(webhook.id, event, tx.now))


def new_delivery(webhook_id: str, event: Event, now: float) -> dict[str, Any]:
    return {
        # Random, so that a receiver which drops repeats is not misled after a restore.
        "id": secrets.token_hex(9),
        "webhook_id": webhook_id,
        "created_at": now,
        "status": "pending",
        "attempts": 0,
        "next_attempt_at": now,
        "result": "",
        "event": msgspec.json.encode(event).decode(),
    }
