"""What an admin does with webhooks. Each function checks the caller's role itself."""

import difflib
import re
import secrets
from typing import Any

import msgspec

from kl.core.api.access import Event
from kl.core.api.endpoint import Role
from kl.core.api.inspect import Page
from kl.core.api.webhooks import AddWebhook, Delivery, ListDeliveries, NewWebhook, Webhook
from kl.core.names import parse_prefix
from kl.errors import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.model.holds import moment
from kl.server.services.webhooks import destinations, messages, sending
from kl.server.store import audit, webhook_queue, webhooks
from kl.server.store.audit_actions import ACTIONS

# Fewer than a replica sends at once, so that one tenant's slow receivers cannot hold up another's.
MOST_IN_A_TENANT = 20
# Adding and removing are serialized on this subject.
_SUBJECT = "webhooks"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


def add(db: Database, caller: Caller, request: AddWebhook) -> NewWebhook:
    prefix = _prefix(caller, request.scope)
    caller.require(Role.ADMIN, prefix, "Adding a webhook")
    if caller.exchanged:
        raise ForbiddenError("A CI job's token cannot add a webhook.", "Use a token from `kl token create`.")
    _require_well_formed(request)
    url = destinations.parse_url(request.url)
    allow_private = caller.can(Role.ADMIN, "")
    if not allow_private:
        destinations.require_public(url)
    target = sending.Target(url.geturl(), messages.new_secret())
    events = request.events or (messages.NEEDS_A_PERSON if request.format == "slack" else ["*"])
    webhook_id = secrets.token_hex(6)
    shown = {"id": webhook_id, "name": request.name, "origin": f"{url.scheme}://{url.netloc}", "format": request.format}
    with db.writing() as tx:
        tx.serialize(_SUBJECT)
        _require_room(tx, request.name, prefix)
        # Before the insert, so that the receiver is sent nothing until its secret can have been given to it.
        audit.record(tx, caller, "webhook.add", prefix, events=events, **shown)
        values = {
            "events": msgspec.json.encode(events).decode(),
            "prefix": prefix,
            "allow_private": allow_private,
            "created_by": caller.name,
            "created_at": tx.now,
            "busy_until": 0,
            "target": db.sealer.seal(msgspec.json.encode(target)),
        }
        webhooks.add(tx, shown | values)
        added = _described(tx, _named(tx, caller, webhook_id))
    return NewWebhook(**msgspec.structs.asdict(added), secret=target.secret)


def _prefix(caller: Caller, given: str | None) -> str:
    if given is not None:
        return parse_prefix(given)
    caller.require_somewhere(Role.ADMIN, "Adding a webhook")
    own = caller.prefixes(Role.ADMIN)
    if len(own) != 1:
        raise InvalidInputError(f"You are an admin of {', '.join(own)}.", "Name one prefix as the scope.")
    return own[0]


def _require_well_formed(request: AddWebhook) -> None:
    if not _NAME.fullmatch(request.name):
        raise InvalidInputError(
            f"{request.name[:80]!r} cannot be used as a name.",
            "Use up to 100 letters, digits and ._- and start with a letter or digit.",
        )
    for pattern in request.events:
        if not webhook_queue.can_match(pattern):
            close = difflib.get_close_matches(pattern, ACTIONS, 1)
            raise InvalidInputError(
                f"{pattern[:80]!r} is not a pattern of events: it matches none.",
                f"Did you mean {close[0]}?" if close else "Write each one like kept.add, kept or 'rule.*'.",
            )


def _require_room(tx: Tx, name: str, prefix: str) -> None:
    if webhooks.has_name(tx, prefix, name):
        raise ConflictError(f"There is a webhook named {name} already.", "Choose another name, or remove that one.")
    tenant = prefix.partition("/")[0]
    count = webhooks.count_under(tx, tenant)
    if tenant and count >= MOST_IN_A_TENANT:
        raise ConflictError(f"{tenant} has {count} webhooks, which is the most that a tenant can.", "Remove one.")


def _named(tx: Tx, caller: Caller, name: str) -> Any:
    managed = webhooks.managed(tx, caller)
    found = [row for row in managed if row.id == name] or [row for row in managed if row.name == name]
    if not found:
        raise NotFoundError(f"There is no webhook {name} among those that you manage.", "`kl webhook list` shows them.")
    if len(found) > 1:
        choices = ", ".join(f"{row.id} ({row.prefix or 'everything'})" for row in found[:10])
        raise InvalidInputError(f"More than one webhook is named {name}.", f"Give an id: {choices}.")
    return found[0]


def _described(tx: Tx, row: Any) -> Webhook:
    counts = webhooks.counts_by_status(tx, row.id)
    return Webhook(
        id=row.id,
        name=row.name,
        origin=row.origin,
        events=msgspec.json.decode(row.events),
        scope=row.prefix,
        format=row.format,
        created_by=row.created_by,
        created_at=moment(row.created_at),
        pending=counts.get("pending", 0),
        failed=counts.get("failed", 0),
    )


def _delivery(row: Any) -> Delivery:
    return Delivery(
        id=row.id,
        status=row.status,
        attempts=row.attempts,
        result=row.result,
        last_attempt_at=row.last_attempt_at and moment(row.last_attempt_at),
        next_attempt_at=row.next_attempt_at and moment(row.next_attempt_at),
        event=msgspec.json.decode(row.event, type=Event),
    )


def listed(db: Database, caller: Caller) -> list[Webhook]:
    with db.reading() as tx:
        return [_described(tx, row) for row in webhooks.managed(tx, caller)]


def list_deliveries(db: Database, caller: Caller, request: ListDeliveries) -> Page[Delivery]:
    with db.reading() as tx:
        rows, cursor = webhooks.page_of_deliveries(tx, _named(tx, caller, request.name).id, request)
    return Page([_delivery(row) for row in rows], cursor)


def remove(db: Database, caller: Caller, name: str) -> Webhook:
    """Its deliveries go with it, the pending ones too."""
    with db.writing() as tx:
        tx.serialize(_SUBJECT)
        row = _named(tx, caller, name)
        webhooks.lock_for_removal(tx, row.id)
        removed = _described(tx, row)
        webhooks.remove(tx, row.id)
        audit.record(tx, caller, "webhook.remove", row.prefix, id=row.id, name=row.name)
    return removed


def retry(db: Database, caller: Caller, name: str) -> Webhook:
    """Make every delivery that has failed or is waiting due now. A pause that the receiver asked for still holds."""
    with db.writing() as tx:
        tx.serialize(_SUBJECT)
        row = _named(tx, caller, name)
        count = webhooks.make_undelivered_due(tx, row.id)
        described = _described(tx, row)
        audit.record(tx, caller, "webhook.retry", row.prefix, id=row.id, name=row.name, deliveries=count)
    return described


def send_test(db: Database, caller: Caller, name: str) -> Delivery:
    """Send one `webhook.test` event and wait for the answer. It is not tried again."""
    with db.reading() as tx:
        row = _named(tx, caller, name)
        now = tx.now
    event = Event(moment(now), caller.name, caller.token_id, "webhook.test", row.prefix, caller.request_id, {})
    values = webhook_queue.new_delivery(row.id, event, now)
    attempt = sending.send(db, row, values["id"], event)
    values |= {
        "status": "delivered" if attempt.delivered else "failed",
        "attempts": 1,
        "result": attempt.result,
        "last_attempt_at": now,
        "next_attempt_at": None,
    }
    with db.writing() as tx:
        tx.serialize(_SUBJECT)
        # It may have been removed meanwhile.
        _named(tx, caller, row.id)
        return _delivery(webhooks.add_delivery(tx, values))
