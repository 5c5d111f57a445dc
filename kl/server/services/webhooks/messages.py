"""What a receiver is sent: the body in either format, signed as Standard Webhooks specifies."""

import base64
import hmac
import html
import secrets

import msgspec

from kl.core.api.access import Event
from kl.core.text import one_line

_SECRET_PREFIX = "whsec_"
_HEADLINES = {
    "kept.add": "A write was refused and kept. See `kl state recover`",
    "kept.full": "A write was refused and could not be kept. Save its errored.tfstate",
    "apply.unfinished": "An apply never finished, so objects may exist that the state lacks. See `kl state recover`",
    "quota.soft_exceeded": "A soft limit was passed",
    "quota.overrun": "An apply ended over a hard limit",
    "quota.override": "An admin accepted a write over a hard limit",
    "drift.accept": "Outside changes were accepted",
    "drift.check": "A drift check has ended",
    "lock.force_unlock": "A lock was forced open",
    "run.force_unlock": "A run's lock was forced open",
    "rule.broken": "A write broke a rule",
    "rule.override": "An admin overrode a rule",
    "review.waiting": "A plan is waiting for approval. See `kl review list`",
    "webhook.test": "This is a test of the webhook",
}
# What a Slack webhook gets unless it names other events.
NEEDS_A_PERSON = [
    "kept.add",
    "kept.full",
    "apply.unfinished",
    "quota.soft_exceeded",
    "quota.overrun",
    "quota.override",
    "drift.check:drifted",
    "*.force_unlock",
    "rule.broken",
    "rule.override",
    "review.waiting",
]


def new_secret() -> str:
    return _SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def as_json(event: Event) -> bytes:
    return msgspec.json.encode({"type": event.action, "timestamp": event.at, "data": event})


def as_slack(event: Event) -> bytes:
    facts = (
        f"{name}: {value if isinstance(value, str) else msgspec.json.encode(value).decode()}"
        for name, value in event.detail.items()
    )
    headline = _HEADLINES.get(event.action, event.action).replace("`", "")
    lines = [
        f"{event.path or 'The server'}: {headline}.",
        one_line(", ".join([f"{event.action} by {event.actor}", *facts]), 450),
    ]
    # Unescaped, a name like <!channel> would notify everyone. A plain_text block keeps *stars* and links as text too.
    text = html.escape("\n".join(lines), quote=False)
    section = {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}}
    return msgspec.json.encode({"text": text, "mrkdwn": False, "blocks": [section]})


def signed_headers(secret: str, delivery_id: str, timestamp: int, body: bytes) -> dict[str, str]:
    key = base64.b64decode(secret.removeprefix(_SECRET_PREFIX))
    signature = hmac.digest(key, f"{delivery_id}.{timestamp}.".encode() + body, "sha256")
    return {
        "Content-Type": "application/json",
        "User-Agent": "KiloLock",
        "webhook-id": delivery_id,
        "webhook-timestamp": str(timestamp),
        "webhook-signature": f"v1,{base64.b64encode(signature).decode()}",
    }
