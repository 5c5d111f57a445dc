"""Stored webhooks, and their deliveries once those are queued."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import exists, func, select

from kl.core.api.endpoint import Role
from kl.core.api.webhooks import ListDeliveries
from kl.server.caller import Caller
from kl.server.db.database import Tx
from kl.server.db.tables import webhook_deliveries as deliveries
from kl.server.db.tables import webhooks
from kl.server.store import timeline
from kl.server.store.states import granted, under


def managed(tx: Tx, caller: Caller) -> Sequence[Any]:
    query = select(webhooks).where(granted(webhooks.c.prefix, caller, Role.ADMIN))
    return tx.execute(query.order_by(webhooks.c.created_at, webhooks.c.id)).all()


def has_name(tx: Tx, prefix: str, name: str) -> bool:
    return tx.execute(select(webhooks.c.id).filter_by(name=name, prefix=prefix)).first() is not None


def count_under(tx: Tx, prefix: str) -> int:
    return int(tx.execute(select(func.count()).where(under(webhooks.c.prefix, prefix))).scalar_one())


def add(tx: Tx, values: Mapping[str, Any]) -> None:
    tx.execute(webhooks.insert(), values)


def lock_for_removal(tx: Tx, webhook_id: str) -> None:
    """This waits for the transactions that are queueing events for it."""
    tx.execute(select(webhooks.c.id).filter_by(id=webhook_id).with_for_update())


def remove(tx: Tx, webhook_id: str) -> None:
    tx.execute(deliveries.delete().filter_by(webhook_id=webhook_id))
    tx.execute(webhooks.delete().filter_by(id=webhook_id))


def counts_by_status(tx: Tx, webhook_id: str) -> dict[str, int]:
    query = select(deliveries.c.status, func.count()).filter_by(webhook_id=webhook_id).group_by(deliveries.c.status)
    return dict(tx.execute(query).all())


def page_of_deliveries(tx: Tx, webhook_id: str, request: ListDeliveries) -> tuple[Sequence[Any], str | None]:
    query = select(deliveries).filter_by(webhook_id=webhook_id)
    if request.status:
        query = query.filter_by(status=request.status)
    return timeline.page(tx, query, deliveries.c.created_at, deliveries.c.id, request)


def add_delivery(tx: Tx, values: Mapping[str, Any]) -> Any:
    return tx.execute(deliveries.insert().returning(deliveries), values).one()


def make_undelivered_due(tx: Tx, webhook_id: str) -> int:
    # A replica that records its attempts locks this row and then the same deliveries, in another order.
    tx.execute(select(webhooks.c.id).filter_by(id=webhook_id).with_for_update(key_share=True))
    undelivered = deliveries.update().where(deliveries.c.webhook_id == webhook_id, deliveries.c.status != "delivered")
    return tx.execute(undelivered.values(status="pending", next_attempt_at=deliveries.c.created_at)).rowcount


def fail_pending(tx: Tx, result: str) -> int:
    """Give up on every webhook's pending deliveries, until someone asks for a retry."""
    pending = deliveries.update().filter_by(status="pending")
    return tx.execute(pending.values(status="failed", next_attempt_at=None, result=result)).rowcount


def due(tx: Tx, limit: int) -> list[str]:
    """The ids of those with something to send. The one served longest ago comes first."""
    has_work = exists().where(deliveries.c.webhook_id == webhooks.c.id, deliveries.c.next_attempt_at <= tx.now)
    query = select(webhooks.c.id).where(webhooks.c.busy_until <= tx.now, has_work)
    return list(tx.execute(query.order_by(webhooks.c.busy_until).limit(limit)).scalars())


def lease(tx: Tx, webhook_id: str, seconds: float) -> Any:
    """Its row, or None if it is busy."""
    free = webhooks.update().where(webhooks.c.id == webhook_id, webhooks.c.busy_until <= tx.now)
    return tx.execute(free.values(busy_until=tx.now + seconds).returning(webhooks)).first()


def end_lease(tx: Tx, webhook_id: str, pause: float) -> None:
    """No replica sends anything for `pause` seconds."""
    tx.execute(webhooks.update().filter_by(id=webhook_id).values(busy_until=tx.now + pause))


def due_deliveries(tx: Tx, webhook_id: str, limit: int) -> Sequence[Any]:
    """Those that were tried least come first, so that a backlog of refused events does not delay a new one."""
    query = select(deliveries).where(deliveries.c.webhook_id == webhook_id, deliveries.c.next_attempt_at <= tx.now)
    return tx.execute(query.order_by(deliveries.c.attempts, deliveries.c.next_attempt_at).limit(limit)).all()


def update_pending(tx: Tx, delivery_id: str, values: Mapping[str, Any]) -> None:
    tx.execute(deliveries.update().filter_by(id=delivery_id, status="pending"), values)


def forget_finished(tx: Tx, webhook_id: str, before: float) -> None:
    old = deliveries.delete().where(deliveries.c.created_at < before, deliveries.c.status != "pending")
    tx.execute(old.filter_by(webhook_id=webhook_id))
