"""Keeping a lock that nobody will ever release from blocking applies for ever.

A plain binary sends no heartbeat, so its lock does not normally expire.
"""

from datetime import datetime

from kl.core.api.endpoint import Role
from kl.errors import WrongLockError
from kl.server.model.holds import Hold
from kl.server.store import holds
from kl.server.store.state_tx import StateTx

PLAN_TOKEN_LOCK_SECONDS = 3600.0
DOUBTFUL_LOCK_SECONDS = 86400.0


def limit_plan_token_lock(stx: StateTx, lock: Hold) -> None:
    """A token that may only plan cannot force a lock open, and is handed to jobs that are cancelled all the time.

    A plan that outlasts its lock does no harm: it writes nothing, and is found stale if the state has moved on.
    """
    if lock.kind == "lock" and not stx.caller.can(Role.APPLY, stx.name):
        _expire_within(stx, lock, PLAN_TOKEN_LOCK_SECONDS)


def refuse_if_late(stx: StateTx, lock: Hold, ticket: str | None, created: str) -> None:
    """For a LOCK that has found no run to join. `created` is when the binary made the request, by its own clock.

    A gateway can hold a LOCK back until the binary has given up and kl has ended the run. But the same ticket also
    comes in good faith, when someone applies the saved plan again with the plain binary after `kl apply` has failed.
    """
    if lock.is_plan:
        # A plan has a ticket only while kl is running it.
        if ticket:
            raise _late()
        return
    run = _ended_run(stx, lock, ticket)
    if run is None or run.term.ended_at is None:
        return
    if lock.id == run.binary.client_id or _is_before(created, run.term.ended_at):
        raise _late()
    if ticket:
        # If the client's clock is ahead, a late LOCK looks like a new one.
        _expire_within(stx, lock, DOUBTFUL_LOCK_SECONDS)


def _ended_run(stx: StateTx, lock: Hold, ticket: str | None) -> Hold | None:
    """The run that this LOCK would have joined."""
    if ticket:
        return holds.latest_run_with_ticket(stx.tx, stx.state, ticket)
    return holds.latest_run_adopting(stx.tx, stx.state, lock)


def _is_before(created: str, seconds: float) -> bool:
    try:
        return datetime.fromisoformat(created).timestamp() < seconds
    except (ValueError, OverflowError):
        return False


def _expire_within(stx: StateTx, lock: Hold, seconds: float) -> None:
    if lock.term.lease is None or lock.term.lease > seconds:
        lock.term.lease = seconds
        lock.term.expires_at = stx.tx.now + seconds


def _late() -> WrongLockError:
    error = WrongLockError(
        "This lock was requested for a run of kl that has ended since, so nothing would release it.",
        "Run the command again. If this repeats, check this machine's clock.",
    )
    # Of a refusal, older binaries print nothing but the holder's id.
    error.details["lock"] = {"ID": f"none. {error.message} {error.hint}"}
    return error
