"""Slices: the graph they are cut by, their content, and whether a plan made on one still holds."""

from collections import defaultdict
from collections.abc import Collection
from functools import cache

import msgspec
from msgspec import Raw

from kl.core.addresses import unit_of, without_keys
from kl.core.api.slices import Blocks, Graph, Scope, Slice
from kl.core.names import StateName
from kl.core.state import document
from kl.core.state.document import Piece
from kl.core.text import one_line
from kl.errors import InvalidInputError, StalePlanError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.model import partial_rows
from kl.server.model.conflicts import may_depend, plan_relevant_content
from kl.server.model.holds import Hold
from kl.server.store import audit, holds, rows, slice_rows, states, versions
from kl.server.store.states import StoredState
from kl.server.store.uploads import Upload

SERIAL = 1


def graph(db: Database, name: StateName) -> Graph:
    with db.reading() as tx:
        state = states.find(tx, name)
        return Graph(state.version, state.lineage, state.encrypted, rows.root_dependencies(tx, state.id))


def blocks(db: Database, name: StateName, version: int, within: list[str]) -> Blocks:
    with db.reading() as tx:
        found = rows.fetch(tx, states.find(tx, name).id, version, ("key", "needs"), within)
    # The instances of a module mostly have the same dependencies, so each distinct list is decoded once.
    lists = defaultdict(set)
    for key, needs in found:
        lists[without_keys(key)].add(needs)
    decode = cache(msgspec.json.decode)
    return Blocks({block: sorted({n for needs in each for n in decode(needs)}) for block, each in lists.items()})


def count(tx: Tx, state: StoredState, slice_: Slice) -> int:
    counts = dict(slice_rows.fetch(tx, state.id, slice_.version, ["key", "resources"], slice_.units))
    if slice_.instances:
        counts |= dict.fromkeys(slice_.instances, 0)
        for key, _, raw in _served(tx, state, slice_, slice_.instances):
            counts[key] = document.describe(Piece("", Raw(raw))).resources
    return sum(counts.values())


def _served(tx: Tx, state: StoredState, slice_: Slice, units: Collection[str]) -> list[tuple[str, str, bytes]]:
    """Key, kind and bytes."""
    served = []
    for key, kind, raw in slice_rows.contents(tx, state.id, slice_.version, units):
        keys = slice_.instances.get(key) if kind == "managed" else None
        if part := raw if keys is None else partial_rows.only_instances(raw, set(keys)):
            served.append((key, kind, part))
    return served


def completed(tx: Tx, state: StoredState, run: Hold | None, upload: Upload) -> Upload:
    """A run's snapshot, with the instances that its slice left out of the rows in it."""
    slice_ = run.scope.slice if run and run.scope else None
    if not (run and slice_ and slice_.instances) or upload.document.encrypted or upload.stamp.lineage != slice_.lineage:
        return upload
    version = slice_.version if slice_.version >= state.oldest_version else run.progress.base_version
    found = slice_rows.contents(tx, state.id, version, slice_.instances)
    stored = [raw for key, kind, raw in found if kind == "managed" and key in slice_.instances]
    return Upload(tx.db, partial_rows.with_other_instances(bytes(upload.document.data), stored, slice_.instances))


def read(db: Database, caller: Caller, name: StateName, run_id: str) -> bytes:
    """Always the slice as it was planned: the binary reads it once, and checks its plan against it."""
    with db.reading() as tx:
        state = states.find(tx, name)
        run = holds.live_run(tx, state, run_id)
        if run is None or run.scope is None:
            raise InvalidInputError("No scoped run with that id is under way.", "Apply scoped plans with `kl apply`.")
        slice_ = run.scope.slice
        _require_readable(state, slice_)
        stored = _served(tx, state, slice_, slice_.units)
    audit.record_later(db, caller, "state.read", str(name), version=slice_.version, run=run_id, rows=len(stored))
    return document.compose(SERIAL, slice_.lineage, state.terraform_version, stored)


def _stale(cause: str) -> StalePlanError:
    return StalePlanError(f"The plan is stale: {cause}.", "Plan again.")


def _require_readable(state: StoredState, slice_: Slice) -> None:
    if 0 < slice_.version < state.oldest_version:
        raise _stale(f"version {slice_.version}, which it was made on, has been pruned")


def _require_same_state(tx: Tx, state: StoredState, slice_: Slice) -> None:
    _require_readable(state, slice_)
    then = versions.stamp(tx, state, slice_.version)
    known = slice_.version <= state.version and (then.lineage if then else "") == slice_.state_lineage
    if not known or slice_.state_lineage not in ("", state.lineage):
        raise _stale(f"{state.name} has been deleted or replaced since, or the plan is for another state")
    if state.encrypted:
        raise _stale(f"{state.name} is encrypted, so it cannot be sliced")


def require_current(tx: Tx, state: StoredState, scope: Scope) -> None:
    """Before planning: a whole-state write since the slice was chosen makes it stale.

    The run may have waited for a whole apply. Planning on the version from before that would only waste a plan.
    """
    _require_same_state(tx, state, scope.slice)
    if versions.written_since(tx, state, scope.slice.version, None):
        raise _stale(f"{state.name} was written while it waited")


def require_fresh(tx: Tx, state: StoredState, scope: Scope) -> None:
    """Before applying. The binary compares only serial and lineage, so content is compared here, row by row."""
    slice_ = scope.slice
    addresses = [*scope.reads, *scope.writes]
    if outside := set(map(unit_of, addresses)) - set(map(unit_of, slice_.units)):
        raise InvalidInputError(f"The scope names {one_line(min(outside))}, outside its slice.", "Plan again.")
    _require_same_state(tx, state, slice_)
    if state.version == slice_.version:
        return
    if versions.written_since(tx, state, slice_.version, slice_.lineage):
        raise _stale("it has been applied already, wholly or in part")
    then = slice_rows.entries(tx, state.id, slice_.version, addresses)
    now = slice_rows.entries(tx, state.id, state.version, addresses)
    for key in sorted(then.keys() | now.keys()):
        old, new = then.get(key), now.get(key)
        if old and new and old.rev == new.rev:
            continue
        if plan_relevant_content(rows.content(tx, old)) != plan_relevant_content(rows.content(tx, new)):
            raise _stale(f"{one_line(key)} has changed since it was made")
    _require_no_new_dependent(tx, state, scope)


def _require_no_new_dependent(tx: Tx, state: StoredState, scope: Scope) -> None:
    if not scope.removes:
        return
    removed = defaultdict(list)
    for address in scope.removes:
        removed[without_keys(address)].append(address)
    version = scope.slice.version
    recent = rows.managed_since(tx, state.id, version)
    suspects = [(row, used) for row in recent if (used := removed.keys() & set(msgspec.json.decode(row.needs)))]
    earlier = slice_rows.fetch(tx, state.id, version, ("key", "resources", "needs"), [row.key for row, _ in suspects])
    before = {key: (resources, set(msgspec.json.decode(needs))) for key, resources, needs in earlier}
    for row, used in suspects:
        resources, needs = before.get(row.key, (0, set()))
        gained = used if row.resources > resources else used - needs
        for address in (each for block in sorted(gained) for each in removed[block] if may_depend(row.key, each)):
            raise _stale(f"{one_line(row.key)} has come to depend on {one_line(address)}, which it would remove")
