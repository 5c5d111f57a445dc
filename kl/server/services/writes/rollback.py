"""Storing an earlier version, or some addresses of it, as a new version."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kl.core.addresses import Address, unit_of
from kl.core.api.changes import Change, PreviewRollback, RollBack, RollbackPreview
from kl.core.api.states import WriteResult
from kl.core.names import StateName
from kl.core.patterns import type_of
from kl.core.state import document, edits
from kl.core.state.diff import compare, removals_first
from kl.core.state.model import State, with_fields
from kl.core.text import one_line
from kl.errors import NotFoundError, UsageError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.services.views import differences, masking
from kl.server.services.views.version_index import encrypted_error, index_of, reading
from kl.server.services.writes import move, whole_state
from kl.server.store import audit, history, versions
from kl.server.store.rows import Entry
from kl.server.store.states import StoredState
from kl.server.store.uploads import Upload


class _Rollback(NamedTuple):
    """With `keys`, the states hold only those rows. The rollback leaves all others as they are."""

    current: State
    old: State
    result: State
    keys: frozenset[str] | None


def _prepare(
    tx: Tx, state: StoredState, current_version: int, request: PreviewRollback | RollBack, *, whole: bool
) -> _Rollback:
    if not state.exists:
        raise NotFoundError(f"{state.name} is deleted.", f"`kl state undelete --state {state.name}` brings it back.")
    addresses = [Address.parse(text) for text in request.addresses]
    keys = None if whole else _keys_at_stake(tx, state, request.version, addresses)
    current = _read(tx, state, current_version, keys)
    old = result = _read(tx, state, request.version, keys)
    if request.addresses:
        if old.encrypted or current.encrypted:
            raise encrypted_error(state, current_version if current.encrypted else request.version)
        result = edits.restore(current, old, addresses)
    return _Rollback(current, old, result, keys)


def _keys_at_stake(tx: Tx, state: StoredState, version: int, addresses: list[Address]) -> frozenset[str] | None:
    """The rows that can change. None where it takes the whole documents to tell, or to say what is wrong."""
    if state.encrypted or not versions.stamp(tx, state, version) or history.find(tx, state.id, version).encrypted:
        return None
    newest = index_of(tx, state, state.version)
    now, then = newest.entries, index_of(tx, state, version).entries

    def work_out() -> frozenset[str] | None:
        if not addresses:
            return frozenset(differences.not_in(now, then) | differences.not_in(then, now))
        units = {unit_of(str(address)) for address in addresses}
        in_units = [key for key, entry in (now | then).items() if entry.unit in units]
        near = [[key for key in in_units if differences.is_near(key, [address])] for address in addresses]
        return frozenset().union(*near) if all(near) else None

    return newest.remembered("rollback", (version, addresses), work_out)


def _read(tx: Tx, state: StoredState, version: int, keys: frozenset[str] | None) -> State:
    if keys is None or (stamp := versions.stamp(tx, state, version)) is None:
        return State.parse(versions.read(tx, state, version).data)
    part = index_of(tx, state, version).open(tx, sorted(keys))
    fields = with_fields({}, version=document.FORMAT, serial=stamp.serial, lineage=stamp.lineage)
    return replace(part, fields=fields, indented=any(b"\n" in block.raw for block in part.blocks))


def _double_tracking(tx: Tx, state: StoredState, rollback: _Rollback, changes: list[Change]) -> list[str]:
    """An object that comes back may have the id of any other of its type."""
    sides = [rollback.current, rollback.result]
    types = {type_of(change.address) for change in changes if change.action in ("added", "moved")}
    if types and rollback.keys is not None:
        index = index_of(tx, state, state.version)
        others = index.open(tx, (key for key in index.entries if key not in rollback.keys and type_of(key) in types))
        sides = [side.holding([*side.blocks, *others.blocks]) for side in sides]
    return edits.double_tracking_warnings(*sides)


def preview(db: Database, caller: Caller, name: StateName, asked: PreviewRollback) -> RollbackPreview:
    note = f"to version {asked.version}" + (f": {one_line(' '.join(asked.addresses))}" if asked.addresses else "")
    with reading(db, caller, name) as (tx, state):
        request = RollBack(str(name), state.version, "rollback", note, version=asked.version, addresses=asked.addresses)
        current, old, result, keys = rollback = _prepare(tx, state, state.version, asked, whole=False)
        if old.encrypted or current.encrypted:
            return _preview_encrypted(request, current, old, force=asked.force)
        warnings = move.rollback_warnings(tx, state, asked.version)
        secrets = masking.secrets(tx, caller, state, asked.version)
        dependents = partial(differences.dependents, tx, state.id, state.version, keys) if keys else tuple
        changes = removals_first(compare(current, result, secrets=secrets, dependents=dependents))
        warnings += _double_tracking(tx, state, rollback, changes)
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


def _document(tx: Tx, state: StoredState, request: RollBack) -> tuple[bytes, dict[str, Entry] | None]:
    """A dry run may get only a part, with the rows that it replaces.

    An encrypted version cannot be given the next serial, so it comes back byte for byte.
    """
    whole = not request.dry_run or request.expected_version != state.version
    current, old, result, keys = _prepare(tx, state, request.expected_version, request, whole=whole)
    if old.encrypted:
        return versions.read(tx, state, request.version).data, None
    data = result.following(current.serial, current.lineage)
    if keys is None:
        return data, None
    stored = index_of(tx, state, state.version).entries
    return data, {key: stored[key] for key in keys if key in stored}


def roll_back(db: Database, caller: Caller, name: StateName, request: RollBack) -> WriteResult:
    """The document is made from the version that was previewed, and refused if that is no longer the newest."""
    with reading(db, caller, name) as (tx, state):
        data, replaced = _document(tx, state, request)
    upload = Upload.ahead(db, name, data) if replaced is None else Upload.of_part(db, state, data, replaced)
    return whole_state.replace(db, caller, name, upload, request)
