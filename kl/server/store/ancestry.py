"""Finding the version that a document descends from, when its sender's lock does not tell.

Serials cannot: a client counts on past refused writes. A guess that is too late would read newer work as deleted by
the document, while one that is too early only names clashes, so every doubt goes the early way.
"""

from sqlalchemy import or_, select

from kl.core.admission import Stamp
from kl.core.merge import has_seen
from kl.core.state_model import State
from kl.errors import NotFoundError
from kl.server.store import versions
from kl.server.store.database import Tx
from kl.server.store.states import StoredState
from kl.server.store.tables import holds

_FURTHEST = 50


def content(tx: Tx, state: StoredState, number: int | None) -> State:
    """Empty where there was no state, or the version is pruned."""
    try:
        return State.parse(versions.read(tx, state, number).data) if number else State.empty()
    except NotFoundError:
        return State.empty()


def base_version(tx: Tx, state: StoredState, document: State) -> int | None:
    mine, failed = Stamp(document.serial, document.lineage), _failed_runs(tx, state)
    for number in range(state.version, max(0, state.version - _FURTHEST), -1):
        stamp = versions.stamp(tx, state, number)
        if stamp is None or stamp.lineage != mine.lineage or stamp.serial >= mine.serial:
            continue
        earlier = versions.stamp(tx, state, number - 1)
        if number > 1 and number == state.oldest_version:
            return None
        if earlier is None or earlier.lineage != mine.lineage:
            return number
        before, after = content(tx, state, number - 1), content(tx, state, number)
        seen = None if document.encrypted or before.encrypted or after.encrypted else has_seen(document, before, after)
        next_in_line = stamp.serial + 1 == mine.serial and all(start >= number for start in failed)
        if seen or (seen is None and (number in failed or next_in_line)):
            return number
    return None


def _failed_runs(tx: Tx, state: StoredState) -> set[int]:
    """The versions last seen by writers that stored nothing, or never unlocked."""
    unfinished = or_(holds.c.attached, ~holds.c.wrote)
    query = select(holds.c.base_version).filter_by(state_id=state.id, scope=None)
    return set(tx.execute(query.where(holds.c.ended_at.is_not(None), unfinished)).scalars())
