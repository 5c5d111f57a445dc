"""Holds as callers see them: in listings, and in the refusal that names who is in the way."""

from collections.abc import Sequence

import msgspec

from kl.core.api.holds import Holder
from kl.core.durations import format_duration
from kl.core.text import one_line
from kl.errors import LockedError, WrongLockError
from kl.server.model.conflicts import clash
from kl.server.model.holds import Hold, moment

_NAMED_HOLDERS = 3


def as_holder(hold: Hold, state_name: str, now: float) -> Holder:
    term = hold.term
    return Holder(
        id=hold.id,
        kind=hold.kind,
        state_name=state_name,
        actor=hold.actor,
        who=hold.label.who,
        operation=hold.operation,
        reason=hold.label.reason,
        link=hold.label.link,
        created_at=moment(term.created_at),
        expires_at=None if term.expires_at is None else moment(term.expires_at),
        age_seconds=max(0.0, now - term.created_at),
        writes=hold.scope.writes if hold.scope else None,
    )


def describe(hold: Hold, now: float, wanted: Hold | None = None) -> str:
    label, term = hold.label, hold.term
    what = {"soft_lock": "soft lock", "waiter": "waiting whole-state lock"}.get(hold.kind, hold.kind)
    text = f"{'scoped ' if hold.scope else ''}{what} {hold.id}"
    if hold.scope:
        address = clash(hold.scope, wanted.scope) if wanted and wanted.scope else next(iter(hold.scope.writes), None)
        text += f" on {address}" if address else ""
    text += f" of {label.who} (token {hold.actor})" if label.who else f" of token {hold.actor}"
    facts = [hold.operation, f"for {format_duration(now - term.created_at)}"]
    if label.reason:
        facts.append(f"reason: {label.reason}")
    if term.expires_at is not None and hold.kind != "waiter":
        facts.append(f"expires {moment(term.expires_at):%Y-%m-%d %H:%M:%S} UTC")
    return one_line(", ".join(filter(None, [text, *facts, label.link])), 1500)


def locked(state_name: str, holds: Sequence[Hold], now: float, wanted: Hold | None = None) -> LockedError:
    """`details["lock"]` is the first holder as the binaries expect to read it."""
    first = holds[0]
    named = [describe(hold, now, wanted) for hold in holds[:_NAMED_HOLDERS]]
    more = f"; and {len(holds) - len(named)} more" if len(holds) > len(named) else ""
    if first.kind == "soft_lock":
        hint = "Wait with --lock-timeout, work under it with --soft-lock-id, or end it with `kl state unlock ID`."
    elif first.term.expires_at is None:
        hint = "Wait with --lock-timeout. If its holder is gone, run `kl state force-unlock ID`."
    else:
        hint = "Wait with --lock-timeout. If its holder is gone, the lock expires by itself."
    lock = {
        # Older binaries print nothing but the id, so the description goes there, unless `force-unlock` needs the id.
        "ID": first.id if first.is_whole_lock else named[0],
        "Operation": first.operation,
        "Info": first.label.reason if first.kind == "lock" else named[0],
        "Who": first.label.who,
        "Version": first.label.binary_version,
        "Created": moment(first.term.created_at),
        "Path": "",
    }
    details = msgspec.to_builtins({"holders": [as_holder(hold, state_name, now) for hold in holds], "lock": lock})
    return LockedError(f"{state_name} is held by the {'; and the '.join(named)}{more}.", hint, details)


def wrong_id(state_name: str, given: str, holds: Sequence[Hold], now: float) -> WrongLockError:
    return WrongLockError(
        f"{state_name} is held by the {describe(holds[0], now)}, and not under the id {one_line(given)}.",
        "`kl state locks` shows the ids.",
        locked(state_name, holds, now).details,
    )


def lost(lock_id: str) -> WrongLockError:
    return WrongLockError(
        f"The lock {one_line(lock_id)} is not held: it was released, was forced open, or its lease ran out.",
        "Plan again.",
    )
