"""Taking and ending locks: a plain binary's, and the binary's part in one of kl's runs."""

import msgspec

from kl.core.api.endpoint import Role
from kl.core.api.holds import Released
from kl.core.names import StateName
from kl.core.text import one_line
from kl.errors import WrongLockError
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.model.holds import (
    APPLY_OPERATIONS,
    PLAN_OPERATIONS,
    BinaryLock,
    Hold,
    Label,
    blockers,
    inherited_reservation,
)
from kl.server.model.holds_text import as_holder, locked, wrong_id
from kl.server.services.locking import approval_gate, orphans
from kl.server.store import holds, kept
from kl.server.store.state_tx import StateTx, state_transaction

# The binaries double the pause between tries, up to 16 s. A place in the queue must last until the next one.
_FIRST_RETRY = 2.0
_LONGEST_RETRY = 16.0
_SLACK = 3.0


class LockInfo(msgspec.Struct, rename="pascal"):
    id: str = msgspec.field(default="", name="ID")
    operation: str = ""
    info: str = ""
    who: str = ""
    version: str = ""
    created: str | None = None


def acquire(stx: StateTx, wanted: Hold) -> Hold:
    """Store a lock, run or soft lock, or refuse it with the holds that are in its way."""
    approval_gate.refuse_plain_apply(stx, wanted)
    if wanted.operation in APPLY_OPERATIONS:
        kept.require_room_for_apply(stx)
    if in_the_way := blockers(stx.holds, wanted):
        _queue(stx, wanted, in_the_way)
        stx.commit_and_raise(locked(stx.name, in_the_way, stx.tx.now, wanted))
    if waiter := stx.find_hold("waiter", wanted.id):
        stx.end_hold(waiter)
    if wanted.operation in APPLY_OPERATIONS:
        scoped = wanted.scope is not None
        wanted.reserved = inherited_reservation(stx.holds, wanted.actor, wanted.soft_lock_id, scoped=scoped)
    orphans.limit_plan_token_lock(stx, wanted)
    label = wanted.label
    stx.audit(f"{wanted.kind}.take", id=wanted.id, who=label.who, operation=wanted.operation, reason=label.reason)
    return stx.add_hold(wanted)


def _queue(stx: StateTx, wanted: Hold, in_the_way: list[Hold]) -> None:
    """Give a request for the whole state a place ahead of new scoped applies.

    Not behind a soft lock: that can last for days, and the waiter would stop every scoped apply meanwhile.
    """
    if wanted.scope or any(hold.kind == "soft_lock" for hold in in_the_way):
        return
    if waiter := stx.find_hold("waiter", wanted.id):
        next_pause = min(2 * (stx.tx.now - waiter.term.renewed_at), _LONGEST_RETRY)
        waiter.term.lease = next_pause + _SLACK
        stx.renew_hold(waiter)
    elif any(hold.scope for hold in in_the_way):
        waiter = Hold(kind="waiter", id=wanted.id, label=Label(who=wanted.label.who))
        stx.add_hold(stx.draft_hold(waiter, lease=_FIRST_RETRY + _SLACK))


def lock(
    db: Database, caller: Caller, name: StateName, info: LockInfo, ticket: str | None, soft_lock_id: str | None
) -> None:
    if info.operation not in PLAN_OPERATIONS:
        caller.require(Role.APPLY, str(name), "A lock for anything but a plan")
    with state_transaction(db, caller, name) as stx:
        wanted = Hold(
            kind="lock",
            id=info.id,
            operation=one_line(info.operation),
            soft_lock_id=soft_lock_id,
            label=Label(who=one_line(info.who), reason=one_line(info.info), binary_version=one_line(info.version, 64)),
            binary=BinaryLock(client_id=info.id, attached=True),
        )
        stx.draft_hold(wanted, lease=db.settings.plain_lock_ttl)
        held = stx.whole_lock()
        if held and held.binary.attached and held.binary.client_id == info.id:
            return
        if held and _joins(held, wanted, ticket):
            held.binary.client_id = info.id
            held.binary.attached = True
            held.label.binary_version = wanted.label.binary_version
            stx.save_hold(held)
            return
        if not blockers(stx.holds, wanted):
            orphans.refuse_if_late(stx, wanted, ticket, info.created or "")
        acquire(stx, wanted)


def _joins(run: Hold, lock: Hold, ticket: str | None) -> bool:
    """Whether this LOCK comes from the binary that kl started for `run`."""
    if run.binary.attached or (run.is_plan and not lock.is_plan):
        return False
    if ticket and ticket == run.binary.ticket:
        return True
    same_sender = (run.actor, run.label.who) == (lock.actor, lock.label.who)
    return run.binary.adopt and not run.binary.client_id and not lock.is_plan and same_sender


def unlock(db: Database, caller: Caller, name: StateName, info: LockInfo | None) -> None:
    """A forced unlock has no body, or from OpenTofu only an id. It leaves soft locks and scoped runs alone."""
    if info is None:
        caller.require(Role.APPLY, str(name), "A forced unlock")
    with state_transaction(db, caller, name) as stx:
        held = stx.whole_lock()
        if held is None:
            return
        if info and info.id not in (held.id, held.binary.client_id):
            if _is_repeated_unlock(stx, info):
                return
            raise wrong_id(stx.name, info.id, [held], stx.tx.now)
        require_own(caller, name, held)
        if info is None or (held.operation and not info.operation):
            stx.end_hold(held, f"{held.kind}.force_unlock")
            return
        held.binary.attached = False
        stx.save_hold(held)
        if held.kind == "lock":
            stx.end_hold(held, "lock.release")


def _is_repeated_unlock(stx: StateTx, info: LockInfo) -> bool:
    """After a lost reply, the next in line may have locked by the time that the binary retries.

    A plan's lock is forgotten when it ends, so its unlock cannot be checked. It has written nothing either way.
    """
    if info.operation in PLAN_OPERATIONS:
        return True
    ended = holds.latest_writer(stx.tx, stx.state, info.id)
    return bool(info.operation) and ended is not None and not ended.binary.attached


def force_unlock(db: Database, caller: Caller, name: StateName, lock_id: str) -> Released:
    with state_transaction(db, caller, name) as stx:
        locks = [hold for hold in stx.holds if hold.is_lock]
        if held := next((hold for hold in locks if lock_id in (hold.id, hold.binary.client_id)), None):
            stx.end_hold(held, f"{held.kind}.force_unlock")
            return Released(as_holder(held, stx.name, stx.tx.now))
        if stx.find_hold("soft_lock", lock_id):
            raise WrongLockError(f"{lock_id} is a soft lock.", "End it with `kl state unlock`.")
        if locks:
            raise wrong_id(stx.name, lock_id, locks, stx.tx.now)
        return Released(None)


def require_own(caller: Caller, name: StateName, hold: Hold) -> None:
    """Lock ids are no secret, so the plan role may touch only its own plan locks."""
    if not (hold.is_plan and hold.actor == caller.name):
        caller.require(Role.APPLY, str(name), "Touching someone else's lock")
