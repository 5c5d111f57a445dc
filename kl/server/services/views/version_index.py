"""What browsing needs to know about one version as a whole. A version never changes, so this is kept in memory."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, TypeVar

import msgspec

from kl.core.api.endpoint import Role
from kl.core.names import StateName
from kl.core.state.model import State, bounded_depth
from kl.core.state.sensitive import has_marks
from kl.errors import NotFoundError, PolicyError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.model.tree import StateTree, StoredBlock
from kl.server.store import history, rows, states
from kl.server.store.opening import opened
from kl.server.store.rows import Entry
from kl.server.store.states import StoredState

T = TypeVar("T")
_MOST_ROWS = 100_000
_MOST_VERSIONS = 1000
# Keyed by state id, version and time of writing: an id can be used again after its state is pruned.
_recent: OrderedDict[tuple[int, int, float], "VersionIndex"] = OrderedDict()
_lock = threading.Lock()


class VersionIndex:
    def __init__(self, tx: Tx, state_id: int, number: int, unmarked: frozenset[bytes]) -> None:
        found = rows.fetch(tx, state_id, number, (*Entry._fields, "needs"))
        self.entries = {row.key: Entry(*row[:-1]) for row in found if row.kind != "checks"}
        self._needs = {row.key: row.needs for row in found}
        # Digests of rows that are known to mark nothing sensitive. The next version need not open them again.
        self.unmarked = unmarked
        self._marked: State | None = None
        self._results: dict[str, tuple[object, Any]] = {}

    @cached_property
    def tree(self) -> StateTree:
        return StateTree(
            [
                StoredBlock(key, entry.kind, entry.resources, msgspec.json.decode(self._needs[key]))
                for key, entry in self.entries.items()
                if entry.kind != "output"
            ]
        )

    @cached_property
    def outputs(self) -> list[Entry]:
        return [entry for _, entry in sorted(self.entries.items()) if entry.kind == "output"]

    def remembered(self, kind: str, question: object, work_out: Callable[[], T]) -> T:
        """The last result of each kind is kept, so that each page of it does not cost the whole."""
        known = self._results.get(kind)
        if known is None or known[0] != question:
            known = self._results[kind] = question, work_out()
        result: T = known[1]
        return result

    def open(self, tx: Tx, keys: Iterable[str]) -> State:
        """Those of these rows that this version has."""
        return open_rows(tx, [self.entries[key] for key in keys if key in self.entries])

    def marked(self, tx: Tx) -> State:
        """The rows that mark a value sensitive. A copy of a secret in any other row is known only by these."""
        if self._marked is None:
            unknown = [entry for entry in self.entries.values() if entry.digest not in self.unmarked]
            found = [(entry, raw) for entry, raw in opened(tx, unknown) if entry.kind == "output" or has_marks(raw)]
            self.unmarked = frozenset(e.digest for e in self.entries.values()) - {e.digest for e, _ in found}
            self._marked = State.of_rows((entry.key, entry.kind, raw) for entry, raw in found)
        return self._marked


def open_rows(tx: Tx, entries: Iterable[Entry]) -> State:
    return State.of_rows((entry.key, entry.kind, raw) for entry, raw in opened(tx, entries))


def no_such_state(name: StateName) -> NotFoundError:
    return NotFoundError(f"There is no state {name}.", "`kl state list` shows the states that you can see.")


def encrypted_error(state: StoredState, number: int) -> PolicyError:
    return PolicyError(
        f"Version {number} of {state.name} is encrypted by OpenTofu, so counts and diffs are unavailable.",
        "Use `kl exec -- state ...` in its directory, where OpenTofu has the key.",
    )


@contextmanager
def reading(db: Database, caller: Caller, name: StateName, role: Role = Role.READ) -> Iterator[tuple[Tx, StoredState]]:
    caller.require(role, str(name))
    with db.reading() as tx, bounded_depth():
        state = states.find(tx, name)
        if not state.version:
            raise no_such_state(name)
        yield tx, state


def index_of(tx: Tx, state: StoredState, number: int) -> VersionIndex:
    """Version 0 is the empty state before the first."""
    version = history.find(tx, state.id, number)
    if version is None and number:
        cause = "was pruned" if number < state.version else "does not exist"
        raise NotFoundError(f"Version {number} of {state.name} {cause}.", "`kl state history` lists the versions.")
    if version and version.encrypted:
        raise encrypted_error(state, number)
    key = (state.id, number, version.created_at if version else 0.0)
    with _lock:
        if key in _recent:
            _recent.move_to_end(key)
            return _recent[key]
        known = (index.unmarked for (state_id, *_), index in reversed(_recent.items()) if state_id == state.id)
        unmarked = next(filter(None, known), frozenset())
    index = VersionIndex(tx, state.id, number, unmarked)
    with _lock:
        _recent[key] = index
        while len(_recent) > _MOST_VERSIONS or (len(_recent) > 2 and _rows_kept() > _MOST_ROWS):
            _recent.popitem(last=False)
    return index


def _rows_kept() -> int:
    return sum(len(index.entries) for index in _recent.values())
