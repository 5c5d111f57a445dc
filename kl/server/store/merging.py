"""Merging a scoped run's snapshots into the state, each as its difference from the one before."""

import uuid
from dataclasses import dataclass, field

import msgspec
from msgspec import Raw
from sqlalchemy import select

from kl.core import document
from kl.core.addresses import unit_of
from kl.core.api.slices import Scope
from kl.core.document import CHECKS, Piece, Row
from kl.core.holds import Hold
from kl.core.names import StateName
from kl.core.scopes import Claims, merge_checks
from kl.core.text import one_line
from kl.errors import ConflictError, KlError, PolicyError, QuotaExceededError, WrongLockError
from kl.server.caller import Caller
from kl.server.store import kept, rows, runs, slices, tables, usage, versions
from kl.server.store.database import Database
from kl.server.store.holds import Change, changing
from kl.server.store.rows import Entry, NewRow
from kl.server.store.uploads import Upload
from kl.server.store.versions import NewVersion, Origin

Incoming = dict[str, tuple[Row, bytes]]


class _Snapshot(msgspec.Struct):
    """The last one that was merged: its serial, and the digests of its rows."""

    serial: int
    digests: dict[str, bytes]


@dataclass
class _Difference:
    """`own` lists the rows that the run changed on purpose, and `clashes` those of them that are not its to change."""

    removed: list[Entry] = field(default_factory=list)
    added: list[NewRow] = field(default_factory=list)
    own: list[str] = field(default_factory=list)
    clashes: list[str] = field(default_factory=list)


def post(db: Database, caller: Caller, name: StateName, upload: Upload, run_id: str) -> None:
    described = [(document.describe(piece), rows.digest_of(db, piece)) for piece in upload.document.pieces]
    document.require_distinct([row.key for row, _ in described])
    incoming = {row.key: (row, digest) for row, digest in described}
    digests = {key: digest for key, (_, digest) in incoming.items() if key != CHECKS}
    resources = sum(row.resources for row, _ in described)
    with changing(db, caller, name) as change:
        live = change.find("run", run_id)
        run = live or slices.run_of(change.tx, change.state, run_id)
        if run is None or run.scope is None or run.is_plan or upload.stamp.lineage != run.scope.slice.lineage:
            refusal: KlError = ConflictError("This document belongs to no scoped apply.", "Use `kl apply`.")
            kept.keep(change, upload, refusal, run_id, run, resources, None)
            change.refuse(refusal)
        previous = _previous(change, run, run.scope)
        if previous.serial == upload.stamp.serial and previous.digests == digests:
            return
        difference = _difference(change, run.scope, previous.digests, incoming)
        try:
            if live is None:
                raise runs.lost(run_id)
            _require_mergeable(upload, previous, difference)
            new = _as_version(change, upload, difference)
            usage.admit(change, new.resources - change.state.resources, live, encrypted=False)
        except (WrongLockError, ConflictError, PolicyError, QuotaExceededError) as error:
            if upload.stamp.serial >= previous.serial:
                kept.keep(change, upload, error, run_id, run, resources, run.base_version, difference.own)
            change.refuse(error)
        if difference.added or difference.removed:
            versions.append(change, new, Origin("scoped apply", live.who), live)
        snapshot = msgspec.json.encode(_Snapshot(upload.stamp.serial, digests)).decode()
        change.tx.execute(tables.holds.update().filter_by(number=live.number).values(snapshot=snapshot))
        kept.drop_superseded(change, upload, run_id)


def _previous(change: Change, run: Hold, scope: Scope) -> _Snapshot:
    if text := change.tx.execute(select(tables.holds.c.snapshot).filter_by(number=run.number)).scalar():
        return msgspec.json.decode(text, type=_Snapshot)
    served = rows.entries(change.tx, change.state.id, scope.slice.version, scope.slice.units)
    return _Snapshot(slices.SERIAL, {key: entry.digest for key, entry in served.items()})


def _difference(change: Change, scope: Scope, previous: dict[str, bytes], incoming: Incoming) -> _Difference:
    db, state, found, writes = change.tx.db, change.state, _Difference(), Claims(scope.writes)
    keys = (previous.keys() | incoming.keys()) - {CHECKS}
    changed = sorted(key for key in keys if previous.get(key) != (incoming[key][1] if key in incoming else None))
    stored = rows.entries(change.tx, state.id, state.version, {CHECKS, *changed, *map(unit_of, changed)})
    for key in changed:
        entry, (row, digest) = stored.get(key), incoming.get(key, (None, b""))
        untouched = (entry.digest if entry else None) == previous.get(key)
        # Whatever the plan said, an object that the binary has newly recorded must not be lost.
        unplanned = key not in writes and key not in previous and row is not None and row.resources > 0
        if key in writes or unplanned:
            found.own.append(key)
        if unplanned and not untouched:
            found.clashes.append(key)
        elif (key in writes or untouched) and digest != (entry.digest if entry else b""):
            found.removed += [entry] if entry else []
            rev = entry.rev if entry and key not in writes else None
            found.added += [rows.sealed(db, row, digest, rev)] if row else []
    if CHECKS in incoming:
        old = stored.get(CHECKS)
        if merged := merge_checks(rows.content(change.tx, old), bytes(incoming[CHECKS][0].raw)):
            piece = Piece(CHECKS, Raw(merged))
            found.removed += [old] if old else []
            found.added.append(rows.sealed(db, document.describe(piece), rows.digest_of(db, piece)))
    return found


def _require_mergeable(upload: Upload, previous: _Snapshot, difference: _Difference) -> None:
    if upload.document.encrypted:
        raise ConflictError("An encrypted slice cannot be merged.", "Use --no-slice with an `encryption` block.")
    if upload.stamp.serial <= previous.serial:
        raise ConflictError(f"This run has already stored serial {previous.serial}.", "Plan again.")
    if difference.clashes:
        raise ConflictError(f"{one_line(difference.clashes[0])} is in the state, but outside this run's scope.")


def _as_version(change: Change, upload: Upload, difference: _Difference) -> NewVersion:
    state, added, removed = change.state, difference.added, difference.removed
    return NewVersion(
        state.serial + 1,
        state.lineage if state.exists else str(uuid.uuid4()),
        upload.document.terraform_version,
        state.resources + sum(row.resources for row in added) - sum(entry.resources for entry in removed),
        # Close enough: the exact size would take every row.
        state.size + sum(row.size for row in added) - sum(entry.size for entry in removed),
        slice_lineage=upload.stamp.lineage,
        removed=removed,
        added=added,
    )
