"""Reading and writing a workspace's state."""

from typing import NamedTuple

from kl.core.api.endpoint import Role
from kl.core.names import StateName
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.model.holds import Hold, Label, blockers
from kl.server.services import binary_requests
from kl.server.services.cloud import locks
from kl.server.services.views import outputs
from kl.server.services.writes import whole_state
from kl.server.store import holds, states
from kl.server.store.state_tx import StateTx, state_transaction
from kl.server.store.states import StoredState
from kl.server.store.uploads import Upload

_FORCED_PUSH = "state-push"
# A refused write ends the binary's lock, but the binary goes on applying. For this long, a write with the same token is
# taken to be part of that apply.
_LONGEST_APPLY_SECONDS = 86400
# The lease of a lock that is taken for one write. It matters only if the server dies before it can unlock.
_ONE_WRITE_SECONDS = 60


def current(db: Database, name: StateName) -> StoredState:
    with db.reading() as tx:
        return states.find(tx, name)


def read(db: Database, caller: Caller, name: StateName, run_id: str | None) -> bytes:
    """`terraform_remote_state` has no route of its own here, so the outputs role gets the outputs as the state."""
    if caller.run_access is None and not caller.can(Role.READ, str(name)):
        return outputs.read(db, caller, name)[0]
    return binary_requests.read(db, caller, name, run_id).data


class _Writer(NamedTuple):
    """The lock that a write is judged under. `borrowed` says that it was taken for this write alone."""

    lock_id: str | None
    borrowed: bool = False


def write(db: Database, caller: Caller, name: StateName, upload: Upload, *, force: bool) -> None:
    with state_transaction(db, caller, name) as stx:
        writer = _writer(stx, force=force)
    whole_state.post(db, caller, name, upload, writer.lock_id)
    if writer.borrowed:
        with state_transaction(db, caller, name) as stx:
            if held := stx.find_hold("lock", writer.lock_id):
                stx.end_hold(held)


def _writer(stx: StateTx, *, force: bool) -> _Writer:
    if held := locks.own_lock(stx):
        locks.confirm(stx, held)
        if force:
            held.operation = _FORCED_PUSH
            stx.save_hold(held)
        return _Writer(held.id)
    if force:
        wanted = locks.new_lock(locks.new_id(), _FORCED_PUSH, Label())
        return _Writer(wanted.id, borrowed=True) if _borrow(stx, wanted) else _Writer(None)
    lost = _lost_lock(stx)
    if lost is None:
        return _Writer(None)
    # A snapshot in the middle of an apply was refused, which ended the lock, and the binary has gone on building.
    # If nobody else has written since, its next write is as good as the first. Otherwise it is refused and kept.
    undisturbed = lost.progress.base_version == stx.state.version
    return _Writer(lost.id, undisturbed and _borrow(stx, locks.new_lock(lost.id, lost.operation, lost.label)))


def _lost_lock(stx: StateTx) -> Hold | None:
    """The caller's last lock, if it ended lately and not by the binary's own unlock."""
    last = holds.latest_lock_of(stx.tx, stx.state, stx.caller.name)
    if last is None or not locks.is_own(stx.caller, last):
        return None
    # A lock that expired unconfirmed is lost too: an outage may have held up the binary's first read.
    if not (last.binary.attached or last.term.has_expired(last.term.ended_at or 0)):
        return None
    if last.operation == _FORCED_PUSH or (last.term.ended_at or 0) < stx.tx.now - _LONGEST_APPLY_SECONDS:
        return None
    return last


def _borrow(stx: StateTx, wanted: Hold) -> bool:
    """If another holds the state, the write goes on without the lock, to be refused and kept."""
    if blockers(stx.holds, wanted):
        return False
    # Not through `acquire`: a rule may refuse an apply its lock, but never the write of what it has built.
    stx.add_hold(stx.draft_hold(wanted, lease=_ONE_WRITE_SECONDS))
    return True
