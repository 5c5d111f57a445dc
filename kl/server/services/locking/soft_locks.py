"""Soft locks: holds that need no running process."""

from kl.core.api.holds import Holder, Released, ReleaseSoftLock, TakeSoftLock
from kl.core.names import StateName
from kl.core.text import one_line
from kl.errors import WrongLockError
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.model.holds import Hold, Label, blockers
from kl.server.model.holds_text import as_holder, locked, wrong_id
from kl.server.services import slices
from kl.server.services.locking import locks
from kl.server.store.state_tx import StateTx, state_transaction


def take(db: Database, caller: Caller, name: StateName, request: TakeSoftLock) -> Holder:
    with state_transaction(db, caller, name) as stx:
        label = Label(
            who=one_line(request.who), reason=one_line(request.reason, 1000), link=one_line(request.link, 1000)
        )
        wanted = Hold(kind="soft_lock", id=request.id, scope=request.scope, by_hand=not request.for_plan, label=label)
        stx.draft_hold(wanted, lease=request.ttl_seconds)
        if wanted.scope and not blockers(stx.holds, wanted):
            slices.require_fresh(stx.tx, stx.state, wanted.scope)
        if held := stx.find_hold("soft_lock", request.id):
            _renew(stx, held, wanted)
        return as_holder(held or locks.acquire(stx, wanted), stx.name, stx.tx.now)


def _renew(stx: StateTx, held: Hold, wanted: Hold) -> None:
    if held.by_hand and not wanted.by_hand:
        # A plan neither narrows nor shortens a soft lock that was taken by hand.
        held.term.expires_at = max(held.term.expires_at or 0, wanted.term.expires_at or 0)
    else:
        if in_the_way := blockers(stx.holds, wanted):
            raise locked(stx.name, in_the_way, stx.tx.now, wanted)
        held.actor = wanted.actor
        held.by_hand = wanted.by_hand
        held.scope = wanted.scope
        held.term.renewed_at = wanted.term.renewed_at
        held.term.expires_at = wanted.term.expires_at
        held.label = Label(
            who=wanted.label.who or held.label.who,
            reason=wanted.label.reason or held.label.reason,
            link=wanted.label.link or held.label.link,
        )
    stx.save_hold(held)
    stx.audit("soft_lock.renew", id=held.id, who=wanted.label.who)


def release(db: Database, caller: Caller, name: StateName, request: ReleaseSoftLock) -> Released:
    with state_transaction(db, caller, name) as stx:
        held = stx.find_hold("soft_lock", request.id)
        if held is None:
            others = [hold for hold in stx.holds if hold.kind == "soft_lock"]
            if others and not request.for_plan:
                raise wrong_id(stx.name, request.id, others, stx.tx.now)
            return Released(None)
        holder = as_holder(held, stx.name, stx.tx.now)
        if request.expires_at and request.expires_at != holder.expires_at:
            raise WrongLockError(
                f"{holder.actor} has taken or renewed the soft lock {held.id} since. It was not released."
            )
        if held.by_hand and request.for_plan:
            held.reserved = None
            stx.save_hold(held)
            return Released(None)
        stx.end_hold(held, "soft_lock.release")
        return Released(holder)
