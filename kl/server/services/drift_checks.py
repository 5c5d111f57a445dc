"""Recording drift checks, and keeping outside changes until they are accepted."""

from kl.core.api.drift import AcceptChanges, DriftCheck, UnacceptedChange, UpdateUnaccepted
from kl.core.names import StateName
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.store import audit, baselines, drift, states
from kl.server.store.baseline_rules import EVERY_BLOCK
from kl.server.store.state_tx import state_transaction

_MOST_AUDITED = 100


def record(db: Database, caller: Caller, name: StateName, check: DriftCheck) -> None:
    """Only the last check is kept; the audit log has the earlier ones."""
    result = {"status": check.status, "changed_outside": check.changed_outside, "not_applied": check.not_applied}
    with db.writing() as tx:
        state = states.claim(tx, name)
        drift.save_check(tx, state, caller.name, result)
        if check.status == "clean":
            baselines.note_drift(tx, state, check.addresses or ())
        elif check.status != "failed":
            baselines.note_drift(tx, state, check.addresses or [EVERY_BLOCK])
        audit.record(tx, caller, "drift.check", str(name), **result)


def unaccepted(db: Database, name: StateName) -> list[UnacceptedChange]:
    with db.reading() as tx:
        return drift.unaccepted(tx, states.find(tx, name))


def update_unaccepted(db: Database, caller: Caller, name: StateName, request: UpdateUnaccepted) -> None:
    with state_transaction(db, caller, name) as stx:
        # A check takes no lock. One that overlapped an apply may have taken that apply's work for an outside change.
        is_applying = any(hold.is_lock and not hold.is_plan for hold in stx.holds)
        if request.checked_version is not None and (is_applying or request.checked_version != stx.state.version):
            return
        ended = set(request.ended)
        changes = {each.key: each for each in drift.unaccepted(stx.tx, stx.state) if each.key not in ended}
        changes |= {each.key: each for each in request.changes}
        drift.save_unaccepted(stx.tx, stx.state, list(changes.values()))


def accept(db: Database, caller: Caller, name: StateName, request: AcceptChanges) -> None:
    with state_transaction(db, caller, name) as stx:
        stored, keys = drift.unaccepted(stx.tx, stx.state), set(request.keys)
        drift.save_unaccepted(stx.tx, stx.state, [each for each in stored if each.key not in keys])
        if addresses := sorted({each.address for each in stored if each.key in keys}):
            stx.audit("drift.accept", count=len(addresses), addresses=addresses[:_MOST_AUDITED])
