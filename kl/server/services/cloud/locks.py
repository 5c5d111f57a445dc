"""Locks in a protocol that sends no lock id, user or operation. The token is all that tells whose lock it is."""

import secrets

from kl.core.api.endpoint import Role
from kl.core.names import StateName
from kl.core.text import one_line
from kl.errors import UnavailableError
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.model.holds import BinaryLock, Hold, Label
from kl.server.model.holds_text import locked
from kl.server.services.locking.locks import acquire
from kl.server.store import holds, states
from kl.server.store.state_tx import StateTx, state_transaction

ID_PREFIX = "cloud-"
# A binary that has the lock always reads the state next. If no read comes in this time, the reply never reached it.
UNCONFIRMED_SECONDS = 10.0
# For this long after an unlock, another from the same token is taken for a retry.
_RETRY_SECONDS = 60.0


def new_id() -> str:
    return ID_PREFIX + secrets.token_hex(8)


def is_own(caller: Caller, hold: Hold) -> bool:
    """Whether this caller took the hold through this protocol."""
    return hold.kind in ("lock", "waiter") and hold.actor == caller.name and hold.id.startswith(ID_PREFIX)


def own_lock(stx: StateTx) -> Hold | None:
    held = stx.whole_lock()
    return held if held and is_own(stx.caller, held) else None


def new_lock(lock_id: str, operation: str, label: Label) -> Hold:
    binary = BinaryLock(client_id=lock_id, attached=True)
    return Hold(kind="lock", id=lock_id, operation=operation, label=label, binary=binary)


def lock(db: Database, caller: Caller, name: StateName, reason: str, binary_version: str) -> None:
    # A plan and an apply look alike, so a token that may apply is taken to be applying.
    operation = "OperationTypeApply" if caller.can(Role.APPLY, str(name)) else "OperationTypePlan"
    label = Label(reason=one_line(reason), binary_version=one_line(binary_version, 64))
    with state_transaction(db, caller, name) as stx:
        if (held := own_lock(stx)) and not held.binary.attached:
            # This is a retry after a lost reply, or another run with the same token. The binaries retry a 503, and by
            # then the lock has either been confirmed or expired.
            raise UnavailableError(f"This token has only just locked {name}.", "Try again in a few seconds.")
        # Under -lock-timeout the binary tries again and again, and must keep its place in the queue.
        waiting = [hold.id for hold in stx.holds if hold.kind == "waiter" and is_own(caller, hold)]
        wanted = new_lock(waiting[0] if waiting else new_id(), operation, label)
        acquire(stx, stx.draft_hold(wanted, lease=db.settings.plain_lock_ttl))
        # A script that locks a workspace sends no version, and may never read it.
        if binary_version:
            wanted.binary.attached = False
            wanted.term.expires_at = stx.tx.now + UNCONFIRMED_SECONDS
            stx.save_hold(wanted)


def note_read(db: Database, caller: Caller, name: StateName) -> None:
    if caller.run_access:
        return
    # Most reads confirm nothing, and must not take the write lock.
    with db.reading() as tx:
        live = holds.live_on(tx, states.find(tx, name))
    if any(hold.kind == "lock" and is_own(caller, hold) and not hold.binary.attached for hold in live):
        with state_transaction(db, caller, name) as stx:
            if held := own_lock(stx):
                confirm(stx, held)


def confirm(stx: StateTx, held: Hold) -> None:
    """The binary knows that it has the lock, which now lasts as long as any other."""
    if not held.binary.attached:
        held.binary.attached = True
        held.term.expires_at = None
        stx.renew_hold(held)


def unlock(db: Database, caller: Caller, name: StateName) -> None:
    with state_transaction(db, caller, name) as stx:
        if held := own_lock(stx):
            held.binary.attached = False
            stx.save_hold(held)
            stx.end_hold(held, "lock.release")
        elif (other := stx.whole_lock()) and not _has_just_unlocked(stx):
            raise locked(stx.name, [other], stx.tx.now)


def _has_just_unlocked(stx: StateTx) -> bool:
    """A retry must not fail the command because the next in line has locked meanwhile."""
    last = holds.latest_lock_of(stx.tx, stx.state, stx.caller.name)
    return last is not None and not last.binary.attached and (last.term.ended_at or 0) > stx.tx.now - _RETRY_SECONDS


def end_after_refusal(db: Database, caller: Caller, name: StateName) -> None:
    """Once a write has been refused, the binary never unlocks, even if a later write of its own is stored."""
    with state_transaction(db, caller, name) as stx:
        if held := own_lock(stx):
            stx.end_hold(held, "lock.abandoned")
