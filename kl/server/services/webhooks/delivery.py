"""Working through the queue, in the background of every replica.

A replica takes a short lease on one webhook, sends what is due with no transaction open, and then records the results.
If it dies in between, the lease runs out and the events are sent again: at least once, and sometimes twice.
"""

import logging
import threading
import time
from collections.abc import Mapping
from typing import Any

import msgspec

from kl.core.api.access import Event
from kl.errors import UnavailableError
from kl.server import metrics
from kl.server.db.database import Database, Tx
from kl.server.services.webhooks import sending
from kl.server.services.webhooks.sending import Attempt
from kl.server.store import webhooks

log = logging.getLogger(__name__)
# The pause after each failed attempt. The last one repeats.
BACKOFF_SECONDS = (2, 10, 30, 120, 600, 1800, 3600)
GIVE_UP_SECONDS = 3 * 86400
KEEP_SECONDS = 14 * 86400
# Under one lease, no attempt starts after this many seconds or this many deliveries.
_BATCH_SECONDS = 5
_BATCH_SIZE = 200
LEASE_SECONDS = _BATCH_SECONDS + sending.TIMEOUT_SECONDS + 5
_WEBHOOKS_AT_ONCE = 32
_POLL_SECONDS = 0.5
_POLL_SECONDS_IN_AN_OUTAGE = 5


def due_webhooks(db: Database, limit: int) -> list[str]:
    with db.reading() as tx:
        return webhooks.due(tx, limit)


def deliver(db: Database, webhook_id: str, stopping: threading.Event | None = None) -> None:
    """Send one batch, unless another replica has the lease."""
    with db.writing() as tx:
        webhook = webhooks.lease(tx, webhook_id, LEASE_SECONDS)
        if webhook is None:
            return
        batch = webhooks.due_deliveries(tx, webhook_id, _BATCH_SIZE)
    deadline = time.monotonic() + _BATCH_SECONDS
    attempts: dict[Any, Attempt] = {}
    for delivery in batch:
        attempt = sending.send(db, webhook, delivery.id, msgspec.json.decode(delivery.event, type=Event))
        attempts[delivery] = attempt
        metrics.WEBHOOK_ATTEMPTS.labels("delivered" if attempt.delivered else "failed").inc()
        if not attempt.delivered:
            log.warning("A delivery to the webhook %s failed: %s", webhook.id, attempt.result)
        # A receiver that refuses one event may take the next. One that is down or overloaded would take none.
        if attempt.pause or not attempt.answered:
            break
        if time.monotonic() > deadline or (stopping and stopping.is_set()):
            break
    with db.writing() as tx:
        # First, because removing a webhook also locks its row before its deliveries.
        webhooks.end_lease(tx, webhook_id, max((attempt.pause for attempt in attempts.values()), default=0))
        _record(tx, webhook_id, attempts)


def _record(tx: Tx, webhook_id: str, attempts: Mapping[Any, Attempt]) -> None:
    for delivery, attempt in attempts.items():
        values = {"attempts": delivery.attempts + 1, "last_attempt_at": tx.now, "result": attempt.result}
        if attempt.delivered:
            values |= {"status": "delivered", "next_attempt_at": None}
        elif tx.now - delivery.created_at > GIVE_UP_SECONDS:
            values |= {"status": "failed", "next_attempt_at": None}
        else:
            backoff = BACKOFF_SECONDS[min(delivery.attempts, len(BACKOFF_SECONDS) - 1)]
            values |= {"next_attempt_at": tx.now + (attempt.pause or backoff)}
        webhooks.update_pending(tx, delivery.id, values)
    webhooks.forget_finished(tx, webhook_id, tx.now - KEEP_SECONDS)


class Deliverer:
    """Delivers for as long as its `with` block lasts. Each webhook has a thread, so a slow one delays no other."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._stopping = threading.Event()
        self._workers: dict[str, threading.Thread] = {}
        self._poller = threading.Thread(target=self._poll, name="webhooks", daemon=True)

    def __enter__(self) -> "Deliverer":
        self._poller.start()
        return self

    def __exit__(self, *_: object) -> None:
        """A slow receiver is not waited for. Its events are sent again later."""
        self._stopping.set()
        deadline = time.monotonic() + 2
        for thread in [self._poller, *self._workers.values()]:
            thread.join(max(0, deadline - time.monotonic()))

    def _poll(self) -> None:
        pause = _POLL_SECONDS
        while not self._stopping.wait(pause):
            try:
                self._start_workers()
                pause = _POLL_SECONDS
            except UnavailableError:
                pause = _POLL_SECONDS_IN_AN_OUTAGE
            except Exception:
                log.exception("Looking for due webhooks failed")
                pause = _POLL_SECONDS_IN_AN_OUTAGE

    def _start_workers(self) -> None:
        self._workers = {key: worker for key, worker in self._workers.items() if worker.is_alive()}
        for webhook_id in due_webhooks(self._db, _WEBHOOKS_AT_ONCE - len(self._workers)):
            if webhook_id not in self._workers:
                worker = threading.Thread(target=self._work, args=[webhook_id], name="webhook", daemon=True)
                worker.start()
                self._workers = self._workers | {webhook_id: worker}

    def _work(self, webhook_id: str) -> None:
        try:
            deliver(self._db, webhook_id, self._stopping)
        except UnavailableError:
            self._stopping.wait(_POLL_SECONDS_IN_AN_OUTAGE)
        except Exception:
            log.exception("Delivering to the webhook %s failed", webhook_id)
