"""Merging a scoped run's snapshots into the state, each as its difference from the one before."""

import uuid
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
from msgspec import Raw

from kl.core.addresses import without_keys
from kl.core.api.slices import Scope, Slice
from kl.core.names import StateName
from kl.core.slicing.units import AddressSet
from kl.core.state import document
from kl.core.state.document import CHECKS, Piece, Row
from kl.core.state.model import same_json
from kl.core.text import one_line
from kl.errors import ConflictError, KlError, PolicyError, QuotaExceededError, WrongLockError
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.model import partial_rows
from kl.server.model.conflicts import RowAction, merge_checks, row_action
from kl.server.model.holds import Hold
from kl.server.model.holds_text import lost
from kl.server.services import slices
from kl.server.services.writes.commit import Write, commit
from kl.server.store import holds, kept, rows, slice_rows, states
from kl.server.store.rows import Entry, NewRow
from kl.server.store.state_tx import StateTx, state_transaction
from kl.server.store.uploads import Upload
from kl.server.store.versions import NewVersion, Origin

Incoming = dict[str, tuple[Row, bytes]]


class _Seen(NamedTuple):
    digest: bytes
    resources: int


_ABSENT = _Seen(b"", 0)


class _Snapshot(msgspec.Struct):
    """The run's last snapshot that was merged: its serial, and its rows by key."""

    serial: int
    rows: dict[str, _Seen]


@dataclass
class _Difference:
    """`own` lists the rows that the run changed, and did not just refresh.

    `clashes` are those of them outside its scope that another run holds or has changed.
    """

    removed: list[Entry] = field(default_factory=list)
    added: list[NewRow] = field(default_factory=list)
    own: list[str] = field(default_factory=list)
    clashes: list[str] = field(default_factory=list)


def post(db: Database, caller: Caller, name: StateName, upload: Upload, run_id: str) -> None:
    with db.reading() as tx:
        state = states.find(tx, name)
        upload = slices.completed(tx, state, holds.latest_run(tx, state, run_id), upload)
    described = [(document.describe(piece), rows.digest_of(db, piece)) for piece in upload.document.pieces]
    document.require_distinct([row.key for row, _ in described])
    incoming = {row.key: (row, digest) for row, digest in described}
    snapshot = _Snapshot(upload.stamp.serial, _seen(incoming))
    resources = sum(row.resources for row, _ in described)
    with state_transaction(db, caller, name) as stx:
        live = stx.find_hold("run", run_id)
        run = live or holds.latest_run(stx.tx, stx.state, run_id)
        if run is None or run.scope is None or run.is_plan or upload.stamp.lineage != run.scope.slice.lineage:
            refusal: KlError = ConflictError("This document belongs to no scoped apply.", "Use `kl apply`.")
            kept.keep(stx, upload, refusal, writer=run_id, sender=run, resources=resources, base_version=None)
            stx.commit_and_raise(refusal)
        previous = _previous(stx, run, run.scope)
        if previous == snapshot:
            return
        difference = _difference(stx, run, run.scope, previous.rows, incoming)
        try:
            if live is None:
                raise lost(run_id)
            _require_mergeable(upload, previous, difference)
            if difference.added or difference.removed:
                new = _as_version(stx, upload, difference)
                commit(stx, Write(version=new, origin=Origin("scoped apply", live.label.who), lock=live))
        except (WrongLockError, ConflictError, PolicyError, QuotaExceededError) as error:
            if upload.stamp.serial >= previous.serial:
                kept.keep(
                    stx,
                    upload,
                    error,
                    writer=run_id,
                    sender=run,
                    resources=resources,
                    base_version=run.progress.base_version,
                    keys=difference.own,
                )
            stx.commit_and_raise(error)
        holds.save_snapshot(stx.tx, live, msgspec.json.encode(snapshot).decode())
        kept.drop_superseded(stx, upload, run_id)


def _seen(incoming: Incoming) -> dict[str, _Seen]:
    return {key: _Seen(digest, row.resources) for key, (row, digest) in incoming.items() if key != CHECKS}


def _previous(stx: StateTx, run: Hold, scope: Scope) -> _Snapshot:
    if text := holds.snapshot(stx.tx, run):
        return msgspec.json.decode(text, type=_Snapshot)
    served = slice_rows.entries(stx.tx, stx.state.id, scope.slice.version, scope.slice.units)
    return _Snapshot(slices.SERIAL, {key: _Seen(entry.digest, entry.resources) for key, entry in served.items()})


def _difference(stx: StateTx, run: Hold, scope: Scope, previous: dict[str, _Seen], incoming: Incoming) -> _Difference:
    state = stx.state
    found = _Difference()
    writes = AddressSet(scope.writes)
    units = AddressSet(scope.slice.units)
    inherit_order = set(scope.slice.inherit_order)
    rivals = [hold.scope for hold in stx.holds if hold.scope and hold is not run and hold.id != run.soft_lock_id]
    wanted = AddressSet(address for rival in rivals for address in (*rival.reads, *rival.writes))
    current = _seen(incoming)
    changed = sorted(key for key in previous.keys() | current.keys() if previous.get(key) != current.get(key))
    stored = slice_rows.entries(stx.tx, state.id, state.version, changed)
    for key in changed:
        entry = stored.get(key)
        before = previous.get(key, _ABSENT)
        after = current.get(key, _ABSENT)
        held = entry.digest if entry else _ABSENT.digest
        outcome = row_action(
            after.resources - before.resources,
            written=key in writes,
            in_slice=key in units,
            untouched=held == before.digest,
            wanted=key in wanted,
        )
        if outcome in (RowAction.WRITE, RowAction.CLASH):
            found.own.append(key)
        if outcome is RowAction.CLASH:
            found.clashes.append(key)
        elif outcome is not RowAction.IGNORE and after.digest != held:
            rev = entry.rev if entry and outcome is RowAction.REFRESH else None
            new = incoming.get(key)
            if new and entry and without_keys(key) in inherit_order:
                stored_row = rows.content(stx.tx, entry) or b""
                raw = partial_rows.with_stored_order(bytes(new[0].raw), stored_row)
                if same_json(raw, stored_row):
                    continue
                new = new[0]._replace(raw=raw), rows.digest_of(stx.tx.db, Piece("", Raw(raw)))
            if entry:
                found.removed.append(entry)
            if new:
                found.added.append(rows.sealed(stx.tx.db, *new, rev))
    if CHECKS in incoming or scope.slice.dropped_checks:
        _add_checks(stx, bytes(incoming[CHECKS][0].raw) if CHECKS in incoming else b"[]", scope.slice, found)
    return found


def _add_checks(stx: StateTx, reported: bytes, slice_: Slice, found: _Difference) -> None:
    db = stx.tx.db
    old = rows.entries(stx.tx, stx.state.id, stx.state.version, [CHECKS]).get(CHECKS)
    if merged := merge_checks(rows.content(stx.tx, old), reported, slice_):
        piece = Piece(CHECKS, Raw(merged))
        if old:
            found.removed.append(old)
        found.added.append(rows.sealed(db, document.describe(piece), rows.digest_of(db, piece)))


def _require_mergeable(upload: Upload, previous: _Snapshot, difference: _Difference) -> None:
    if upload.document.encrypted:
        raise ConflictError("An encrypted slice cannot be merged.", "Use --no-slice with an `encryption` block.")
    if upload.stamp.serial <= previous.serial:
        raise ConflictError(f"This run has already stored serial {previous.serial}.", "Plan again.")
    if difference.clashes:
        raise ConflictError(f"{one_line(difference.clashes[0])} is outside this run's scope, and in use.")


def _as_version(stx: StateTx, upload: Upload, difference: _Difference) -> NewVersion:
    state, added, removed = stx.state, difference.added, difference.removed
    return NewVersion(
        serial=state.serial + 1,
        lineage=state.lineage if state.exists else str(uuid.uuid4()),
        terraform_version=upload.document.terraform_version,
        resources=state.resources + sum(row.resources for row in added) - sum(entry.resources for entry in removed),
        # An estimate that leaves out the bytes between rows. The exact size would mean reading every row.
        size=state.size + sum(row.size for row in added) - sum(entry.size for entry in removed),
        slice_lineage=upload.stamp.lineage,
        removed=removed,
        added=added,
    )
