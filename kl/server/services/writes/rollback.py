"""Storing an earlier version, or some addresses of it, as a new version."""

from typing import NamedTuple

from kl.core.addresses import Address
from kl.core.api.changes import PreviewRollback, RollBack, RollbackPreview
from kl.core.api.states import WriteResult
from kl.core.names import StateName
from kl.core.state import edits
from kl.core.state.diff import compare, removals_first
from kl.core.state.model import State
from kl.core.text import one_line
from kl.errors import NotFoundError, UsageError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.services.views import masking
from kl.server.services.views.version_index import encrypted_error, reading
from kl.server.services.writes import move, whole_state
from kl.server.store import audit, versions
from kl.server.store.states import StoredState
from kl.server.store.uploads import Upload


class _Rollback(NamedTuple):
    current: State
    old: State
    result: State


def _prepare(tx: Tx, state: StoredState, current_version: int, request: PreviewRollback | RollBack) -> _Rollback:
    if not state.exists:
        raise NotFoundError(f"{state.name} is deleted.", f"`kl state undelete --state {state.name}` brings it back.")
    current = State.parse(versions.read(tx, state, current_version).data)
    old = result = State.parse(versions.read(tx, state, request.version).data)
    if request.addresses:
        if old.encrypted or current.encrypted:
            raise encrypted_error(state, current_version if current.encrypted else request.version)
        result = edits.restore(current, old, [Address.parse(text) for text in request.addresses])
    return _Rollback(current, old, result)


def preview(db: Database, caller: Caller, name: StateName, asked: PreviewRollback) -> RollbackPreview:
    note = f"to version {asked.version}" + (f": {one_line(' '.join(asked.addresses))}" if asked.addresses else "")
    with reading(db, caller, name) as (tx, state):
        request = RollBack(str(name), state.version, "rollback", note, version=asked.version, addresses=asked.addresses)
        current, old, result = _prepare(tx, state, state.version, asked)
        if old.encrypted or current.encrypted:
            return _preview_encrypted(request, current, old, force=asked.force)
        warnings = move.rollback_warnings(tx, state, asked.version)
        secrets = masking.secrets(tx, caller, state, asked.version)
    changes = removals_first(compare(current, result, secrets=secrets))
    warnings += edits.double_tracking_warnings(current, result)
    if old.lineage != current.lineage:
        warnings.append(f"Version {asked.version} has another lineage, so it may describe other infrastructure.")
    audit.record_repeating(db, caller, "state.query", str(name))
    return RollbackPreview(request, changes, warnings, needed=bool(changes) or not result.holds_the_same_as(current))


def _preview_encrypted(request: RollBack, current: State, old: State, *, force: bool) -> RollbackPreview:
    warnings = ["OpenTofu encrypted this state, so counts and diffs are unavailable."]
    needed = request.version != request.expected_version
    if not old.encrypted:
        warnings.append("That version is in clear text. OpenTofu reads it only with an `unencrypted` fallback method.")
    elif needed and not force:
        raise UsageError(
            f"That version is encrypted, so its serial cannot be raised and would go from {current.serial} to "
            f"{old.serial}. A plan saved earlier could then pass for fresh.",
            "Discard this state's saved plans, check that you still have that version's key, and add --force.",
        )
    else:
        request.force = True
        warnings.append(
            f"The serial goes from {current.serial} to {old.serial}. Discard every saved plan of this state."
        )
    return RollbackPreview(request, None, warnings, needed)


def _document(tx: Tx, state: StoredState, request: RollBack) -> bytes:
    """An encrypted version cannot be given the next serial, so it comes back byte for byte."""
    current, old, result = _prepare(tx, state, request.expected_version, request)
    if old.encrypted:
        return versions.read(tx, state, request.version).data
    return result.following(current.serial, current.lineage)


def roll_back(db: Database, caller: Caller, name: StateName, request: RollBack) -> WriteResult:
    """The document is made from the version that was previewed, and refused if that is no longer the newest."""
    with reading(db, caller, name) as (tx, state):
        document = _document(tx, state, request)
    return whole_state.replace(db, caller, name, Upload.ahead(db, name, document), request)
