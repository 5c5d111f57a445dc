"""Comparing a configuration's keys with a state's baseline, and recording the keys of an apply."""

from collections.abc import Collection, Mapping

from kl.core.addresses import without_keys
from kl.core.api.baselines import (
    Applied,
    ChangedInstances,
    Compare,
    CompareInstances,
    ComparePinned,
    Comparison,
    Converged,
    Difference,
    FailedApply,
    FindUndone,
    PinnedComparison,
    Record,
    Recorded,
    Undone,
)
from kl.core.names import StateName
from kl.core.state.document import CHECKS
from kl.errors import InvalidInputError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.model.admission import MAY_OVERWRITE
from kl.server.model.conflicts import check_hashes, check_statuses
from kl.server.model.holds import Hold
from kl.server.model.holds_text import lost
from kl.server.model.row_hashes import RowHashes, StoredContent, StoredRow
from kl.server.services import upstream_outputs
from kl.server.services.locking import locks
from kl.server.services.writes.move import MOVED_IN
from kl.server.store import applies, audit, baselines, holds, rows, states, versions
from kl.server.store.baseline_rules import Author, Baseline, Stored, stored_for
from kl.server.store.states import StoredState

# The operations that store a document from earlier or from elsewhere.
_RESTORING = ("rollback", "undelete", "import", MOVED_IN, *sorted(MAY_OVERWRITE))


def compare(db: Database, caller: Caller, name: StateName, request: Compare) -> Comparison:
    with db.reading() as tx:
        state = states.find(tx, name)
        baseline = baselines.load(tx, state)
        if baseline is None or baseline.last is None or state.encrypted:
            return Comparison(state.version, state.resources, state.encrypted)
        baseline.distrust(_restored(tx, state, baseline))
        for blocks in applies.blocks_of_expired(tx, state.id):
            baseline.distrust(blocks)
        content = _content(tx, state, state.version, baseline.rows, baseline.salt)
        found = {each.address: each for each in baseline.compare(request, content, tx.now)}
        for address, stored in content.rows.items():
            # A `terraform_remote_state` must also be planned if the state that it reads has new outputs. Check each one
            # that is not yet planned in all of its instances.
            may_be_skipped = address not in found or found[address].cause in ("for_each", "unsettled", "stored")
            if may_be_skipped and address.split(".")[-3:-1] == ["data", "terraform_remote_state"]:
                bodies = [body for _, body in rows.bodies(tx, [row.id for row in stored])]
                if not all(upstream_outputs.are_current(tx, caller, request.server_url, body) for body in bodies):
                    found[address] = Difference(address, "upstream")
        checks = _check_results(tx, state)
        return Comparison(
            state.version,
            state.resources,
            last=baseline.last,
            differences=list(found.values()),
            checks=check_statuses(checks),
            rewritten_checks=baseline.rewritten_checks(check_hashes(checks)),
            warns=baseline.warns,
        )


def compare_pinned(db: Database, caller: Caller, name: StateName, request: ComparePinned) -> PinnedComparison:
    with db.reading() as tx:
        baseline = baselines.load(tx, states.find(tx, name))
    pinned = baseline.pinned if baseline else None
    if pinned is None or pinned.local_key != request.local_key:
        return PinnedComparison()
    if pinned.files_key != request.files_key:
        return PinnedComparison(pinned.files)
    keys = Compare(request.state_name, pinned.blocks, pinned.sources, request.server_url, "", pinned.report_stored)
    blocks = len(pinned.blocks) - pinned.unread
    return PinnedComparison(pinned.files, compare(db, caller, name, keys), blocks, pinned.checks)


def compare_instances(db: Database, name: StateName, request: CompareInstances) -> ChangedInstances:
    with db.reading() as tx:
        baseline = baselines.load(tx, states.find(tx, name))
    return ChangedInstances(baseline.changed_instances(request.recorded, request.values) if baseline else None)


def undone(db: Database, name: StateName, request: FindUndone) -> Undone:
    with db.reading() as tx:
        baseline = baselines.load(tx, states.find(tx, name))
        return Undone(baseline.undone_by(request.edits, request.checkout, tx.now) if baseline else {})


def record(db: Database, caller: Caller, name: StateName, request: Record) -> Recorded:
    """Rows are hashed before the writing transaction, which would otherwise hold up other writers for seconds."""
    converged = request.converged
    with db.reading() as tx:
        state = states.find(tx, name)
        run = _applying_run(tx, caller, state, request.run_id, whole=converged.whole)
        if state.encrypted:
            return Recorded(0)
        first = baselines.load(tx, state) or Baseline()
        content = _content(tx, state, state.version, first.rows, first.salt)
        addresses = [block.address for block in converged.blocks]
        stored = dict(zip(addresses, stored_for(converged.blocks, converged.sources, content), strict=True))
        for address in _disturbed(tx, state, run, converged, first):
            stored.pop(address, None)
        missing = first.entries.keys() - set(addresses) if converged.whole else converged.gone
        content.read(missing, ())
        gone = [address for address in missing if not content.of_block(address)]
        restored, version, checks = _restored(tx, state, first), state.version, check_hashes(_check_results(tx, state))
    with db.writing() as tx:
        state = states.claim(tx, name)
        baseline = baselines.load(tx, state) or first
        if baseline.salt != first.salt:
            # Another request made the state's first baseline meanwhile. These hashes cannot be compared with its.
            return Recorded(0)
        author = Author(Applied(run.label.who, caller.name, tx.now), request.checkout)
        baseline.distrust(restored)
        baseline.version = max(baseline.version, version)
        baseline.record(converged, stored, gone, author, tx.now - request.plan_age)
        baseline.rows, baseline.checks = content.hashes, checks
        baselines.save(tx, state, baseline)
        audit.record(tx, caller, "baseline.record", str(name), blocks=len(stored), whole=converged.whole)
    return Recorded(len(stored))


def record_failure(db: Database, caller: Caller, name: StateName, request: FailedApply) -> None:
    with db.writing() as tx:
        state = states.claim(tx, name)
        _applying_run(tx, caller, state, request.run_id, whole=False)
        if baseline := baselines.load(tx, state):
            baseline.distrust(request.addresses)
            baselines.save(tx, state, baseline)


def _check_results(tx: Tx, state: StoredState) -> bytes | None:
    return rows.content(tx, rows.entries(tx, state.id, state.version, [CHECKS]).get(CHECKS))


def _applying_run(tx: Tx, caller: Caller, state: StoredState, run_id: str, *, whole: bool) -> Hold:
    """While the run lasts, the rows that it applied are still the newest."""
    run = holds.live_run(tx, state, run_id)
    if run is None:
        raise lost(run_id)
    locks.require_own(caller, state.name, run)
    if run.is_plan or (run.scope and whole):
        raise InvalidInputError("Only an apply records a baseline, and only for what it holds.")
    return run


def _restored(tx: Tx, state: StoredState, baseline: Baseline) -> set[str]:
    """The blocks whose rows a rollback or its like has put back since the last record.

    Such rows may equal the recorded ones, while the real objects are as a later apply left them.
    """
    if not baseline.entries or baseline.version >= state.version:
        return set()
    return set(map(without_keys, versions.keys_written_by(tx, state, baseline.version, _RESTORING)))


def _disturbed(tx: Tx, state: StoredState, run: Hold, converged: Converged, baseline: Baseline) -> Collection[str]:
    """The blocks whose rows, or the rows that they read, another writer has changed since they were chosen.

    A scoped run does not hold data sources, or the instances that it leaves out. A change to those must stay visible.
    """
    if run.scope is None:
        return ()
    since = run.scope.slice.version
    if converged.version is not None:
        since = min(since, converged.version)
    if since == state.version:
        return ()
    if 0 < since < state.oldest_version:
        return [block.address for block in converged.blocks]
    touched = set(map(without_keys, versions.keys_written_by_others(tx, state, since, run.scope.slice.lineage)))
    if not touched:
        return ()

    def of_touched(number: int) -> list[Stored]:
        content = _content(tx, state, number, baseline.rows, baseline.salt, only=touched)
        return stored_for(converged.blocks, converged.sources, content)

    compared = zip(converged.blocks, of_touched(since), of_touched(state.version), strict=True)
    return [block.address for block, before, after in compared if before != after]


def _content(
    tx: Tx,
    state: StoredState,
    version: int,
    known: Mapping[str, RowHashes],
    salt: bytes,
    only: Collection[str] | None = None,
) -> StoredContent:
    found = [
        StoredRow(row_id, key, digest)
        for row_id, key, digest, kind in rows.fetch(tx, state.id, version, ("id", "key", "digest", "kind"))
        if kind != "checks" and (only is None or without_keys(key) in only)
    ]
    return StoredContent(found, known, lambda ids: rows.bodies(tx, ids), salt)
