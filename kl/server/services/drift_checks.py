"""Each state's last drift check."""

from kl.core.api.drift import DriftCheck
from kl.core.names import StateName
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.db.tables import drift_checks
from kl.server.store import audit, baselines, states
from kl.server.store.baseline_rules import EVERY_BLOCK


def record(db: Database, caller: Caller, name: StateName, check: DriftCheck) -> None:
    """Only the last check is kept; the audit log has the earlier ones."""
    result = {"status": check.status, "changed_outside": check.changed_outside, "not_applied": check.not_applied}
    with db.writing() as tx:
        state = states.claim(tx, name)
        row = result | {"actor": caller.name, "checked_at": tx.now}
        insert = tx.upsert(drift_checks).values(state_id=state.id, **row)
        tx.execute(insert.on_conflict_do_update(index_elements=["state_id"], set_=row))
        if check.status == "clean":
            baselines.note_drift(tx, state, ())
        elif check.status != "failed":
            baselines.note_drift(tx, state, check.addresses or [EVERY_BLOCK])
        audit.record(tx, caller, "drift.check", str(name), **result)
