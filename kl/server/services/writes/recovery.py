"""Accepting a kept write, or a client's own copy of one, without dropping newer work."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import msgspec

from kl.core.api.recovery import AcceptFile, Accepting, Outcome, Recovery, Side
from kl.core.api.slices import LINEAGE_PREFIX
from kl.core.names import StateName
from kl.core.recovery_text import clash_error
from kl.core.slicing.units import AddressSet
from kl.core.state.model import State
from kl.core.text import one_line
from kl.errors import ConflictError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.model import admission, merge
from kl.server.model.ancestry import base_version
from kl.server.services import slices
from kl.server.services.writes import ancestry
from kl.server.services.writes.commit import Source, Write, commit, count_changes
from kl.server.services.writes.whole_state import require_free, require_version
from kl.server.store import holds, kept, states, usage
from kl.server.store.state_tx import state_transaction
from kl.server.store.states import StoredState
from kl.server.store.uploads import Upload
from kl.server.store.versions import NewVersion, Origin

_WHOLE = "(the whole state)"
_OPAQUE = "The document or the state is encrypted by OpenTofu, so they cannot be compared or merged."
_DOUBLE = "{} and {} have the same id. If they are one object, `kl state rm` one of them before the next apply."
_REPLACES = "This replaces the whole state. Nothing has been stored since its writer read that."
_UNTRACKED = "{} has another object at {}. It exists, and will be in no state: import it or delete it by hand."
_NO_BASE = "What it descends from is unknown, so it removes nothing, and may bring back objects removed since."


@dataclass
class _Source:
    """For a slice, `covers` picks the rows it may change. `resources` is the count admitted for an encrypted write."""

    data: bytes
    base_version: int | None = None
    covers: Callable[[str], bool] = bool
    kept_id: int | None = None
    resources: int | None = None
    note: str = ""


@dataclass
class _Proposal:
    source: _Source
    report: Recovery
    upload: Upload | None


def preview(db: Database, caller: Caller, name: StateName, kept_id: int, prefer: Side | None) -> Recovery:
    with db.reading() as tx:
        state = states.find(tx, name)
        return _propose(tx, caller, state, _from_kept(tx, kept.find(tx, state, kept_id)), prefer).report


def accept(db: Database, caller: Caller, name: StateName, kept_id: int, request: Accepting) -> Recovery:
    with db.reading() as tx:
        state = states.find(tx, name)
        proposal = _propose(tx, caller, state, _from_kept(tx, kept.find(tx, state, kept_id)), request.prefer)
    return _store(db, caller, name, proposal, request, f"kept write {kept_id}")


def accept_file(db: Database, caller: Caller, name: StateName, upload: Upload, request: AcceptFile) -> Recovery:
    with db.reading() as tx:
        state = states.find(tx, name)
        proposal = _propose(tx, caller, state, _from_file(tx, state, upload, force=request.force), request.prefer)
    return proposal.report if request.dry_run else _store(db, caller, name, proposal, request, "a client's file")


def _from_kept(tx: Tx, row: Any) -> _Source:
    source = _Source(tx.db.sealer.open(row.body), row.base_version, kept_id=row.id, resources=row.resources)
    if row.keys_changed is not None:
        source.covers = set(msgspec.json.decode(row.keys_changed)).__contains__
    return source


def _from_file(tx: Tx, state: StoredState, upload: Upload, *, force: bool) -> _Source:
    serial, lineage = upload.stamp
    run = holds.latest_run_on_slice(tx, state, lineage) if lineage.startswith(LINEAGE_PREFIX) else None
    upload = slices.completed(tx, state, run, upload)
    data = bytes(upload.document.data)
    if twin := kept.with_content(tx, state, upload):
        return _from_kept(tx, twin)
    # OpenTofu encrypts errored.tfstate anew and with the next serial, so it matches its kept write only in size.
    # Another run's write could match too, so the kept write is not removed.
    before = admission.Stamp(serial - 1, lineage)
    if upload.document.encrypted and (twin := kept.encrypted_with_size(tx, state, before, len(data))):
        note = f"Kept write {twin.id} looks like the same write. Discard it once a plan shows no changes."
        return _Source(data, twin.base_version, resources=twin.resources, note=note)
    if run and run.scope and not run.is_plan:
        return _Source(data, run.progress.base_version, AddressSet(run.scope.writes).__contains__)
    if not force and lineage != state.lineage and (state.exists or lineage.startswith(LINEAGE_PREFIX)):
        raise ConflictError(
            f"The file has lineage {one_line(lineage)}, which {state.name} does not: it may be another state's.",
            "If it does belong here, add --force to merge its resources in.",
        )
    return _Source(data)


def _propose(tx: Tx, caller: Caller, state: StoredState, source: _Source, prefer: Side | None) -> _Proposal:
    ours, current = State.parse(source.data), ancestry.content(tx, state, state.version)
    base = base_version(ancestry.history(tx, state), ours) if source.base_version is None else source.base_version
    order = admission.compare(state.stamp, admission.Stamp(ours.serial, ours.lineage))
    unmoved = order is admission.Succession.FIRST or (base == state.version and order is admission.Succession.NEWER)
    report = Recovery(str(state.name), state.version, "exact", [], [], [source.note] if source.note else [])
    data: bytes | None = source.data
    if ours.encrypted or current.encrypted:
        report.notes.append(_OPAQUE)
        if unmoved:
            report.notes.append(_REPLACES)
        else:
            report.clashes = [_WHOLE]
            whole: dict[Side | None, Outcome] = {"kept": "exact", "current": "nothing", None: "clash"}
            report.outcome = "clash" if order is admission.Succession.SLICE else whole[prefer]
            report.losses = _whole_state_losses(report.outcome, base, state.version)
    elif state.exists and ours.holds_the_same_as(current) and order is not admission.Succession.SLICE:
        report.outcome = "nothing"
    else:
        origin = current if unmoved else ancestry.content(tx, state, base)
        merged = merge.merge(origin, ours, current, prefer, source.covers)
        report.changes, report.clashes = merged.changes, merged.clashes
        loser = "The current state" if prefer == "kept" else "The kept write"
        report.losses = [_UNTRACKED.format(loser, one_line(address)) for address in merged.untracked]
        report.notes += [_DOUBLE.format(*map(one_line, pair)) for pair in merged.doubles]
        # A first apply that failed early leaves a file with no lineage. It must be given one, because the lineage is
        # what keeps another stack's state from being written over this one.
        if not (unmoved and (ours.lineage or state.exists)):
            report.outcome = "clash" if merged.clashes and not prefer else "merged" if merged.changes else "nothing"
            if base != 0 and not unmoved and not origin.fields:
                report.notes.append(_NO_BASE)
            data = merged.state.following(state.serial, state.lineage if state.exists else str(uuid.uuid4()))
    proposal = _Proposal(
        source, report, Upload(tx.db, data) if data and report.outcome in ("exact", "merged") else None
    )
    if proposal.upload:
        changes = count_changes(tx, state, _as_version(tx, state, proposal.upload, source), None)
        report.quota = usage.assess(tx, caller, state, usage.Demand(changes=changes, own_groups={None}))
    return proposal


def _whole_state_losses(outcome: Outcome, base: int | None, newest: int) -> list[str]:
    lost = "Objects that only {} records will be in no state."
    if outcome == "exact":
        dropped = f"versions {base + 1} to {newest}" if base is not None and base + 1 < newest else f"version {newest}"
        return [f"This replaces the whole state, and drops {dropped}. {lost.format('that work')}"]
    return [f"This drops the whole kept write. {lost.format('it')}"] if outcome == "nothing" else []


def _as_version(tx: Tx, state: StoredState, upload: Upload, source: _Source) -> NewVersion:
    new = upload.as_version(tx, state)
    if new.encrypted and source.resources is not None:
        new.resources = source.resources
    return new


def _store(
    db: Database, caller: Caller, name: StateName, proposal: _Proposal, request: Accepting, note: str
) -> Recovery:
    report, source = proposal.report, proposal.source
    if report.outcome == "clash":
        raise clash_error(report)
    with state_transaction(db, caller, name) as stx:
        require_free(stx, soft_lock_id=request.soft_lock_id)
        require_version(stx, report.version)
        if request.expected_version is not None:
            require_version(stx, request.expected_version)
        if source.kept_id is not None:
            kept.resolve(stx, source.kept_id, "kept.accept")
        if proposal.upload:
            new = _as_version(stx.tx, stx.state, proposal.upload, source)
            origin = Origin("recover", one_line(request.who), note)
            commit(stx, Write(version=new, origin=origin, source=Source.RECOVERY, upload=proposal.upload))
        report.version, report.applied = stx.state.version, True
    return report
