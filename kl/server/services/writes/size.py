"""The limit on a state's size.

It stops a state from growing, and never traps one: what an apply has built can be stored, and a state that is over
the limit can always be made smaller.
"""

from kl.core.names import StateName
from kl.errors import TooLargeError
from kl.server.db.database import Database, Tx
from kl.server.model.holds import Hold
from kl.server.store import holds, states
from kl.server.store.states import StoredState
from kl.server.store.versions import NewVersion

# A plan cannot know every value that its apply will store, so a write may be this many times larger than expected.
_MARGIN = 2


def largest_body(db: Database, name: StateName) -> int:
    """How much of a document the server will read. Ask only when a body turns out to be over the limit."""
    limit = db.settings.max_state_bytes
    with db.reading() as tx:
        state = states.find(tx, name)
        # Locks that have ended count too: the last write of an apply can arrive late, or be sent from a file.
        applied = holds.latest_apply(tx, state)
    return _MARGIN * max(limit, state.size) if state.size > limit or applied else limit


def require_room_to_grow(tx: Tx, state: StoredState) -> None:
    """For a plan that adds resources. kl also refuses, by its own estimate, a plan that would cross the limit."""
    if state.size > tx.db.settings.max_state_bytes:
        raise _too_large(tx, f"This plan adds to {state.name}, which has {state.size:,} bytes already")


def require_fits(tx: Tx, state: StoredState, new: NewVersion, lock: Hold | None, *, recovering: bool) -> None:
    limit = tx.db.settings.max_state_bytes
    # kl's runs were judged before they built anything.
    if new.size <= limit or (lock and lock.kind == "run") or (recovering and new.size <= _MARGIN * limit):
        return
    # Rows are compared, because the same content takes more or fewer bytes depending on who lays it out.
    if new.encrypted or state.encrypted:
        growth = new.size - state.size
    else:
        growth = sum(row.size for row in new.added) - sum(entry.size for entry in new.removed)
    # An apply that destroys something small also refreshes the rest, and that may add more than it removes.
    tolerated = limit // 10 if new.resources < state.resources else 0
    if growth > tolerated:
        raise _too_large(tx, f"This write would bring {state.name} to {new.size:,} bytes")


def _too_large(tx: Tx, cause: str) -> TooLargeError:
    return TooLargeError(
        f"{cause}, over the server's size limit of {tx.db.settings.max_state_bytes:,}.",
        "Remove resources or split the state, or have `kl serve --max-state-size` raised.",
    )
