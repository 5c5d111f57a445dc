"""What the stored history says about where a document came from."""

from functools import lru_cache, partial

from kl.core.state.model import State
from kl.errors import ConflictError, NotFoundError
from kl.server.db.database import Tx
from kl.server.model import merge
from kl.server.model.ancestry import History
from kl.server.store import holds, kept, versions
from kl.server.store.state_tx import StateTx
from kl.server.store.states import StoredState
from kl.server.store.uploads import Upload


def content(tx: Tx, state: StoredState, number: int | None) -> State:
    """Empty where there was no state, or the version is pruned."""
    try:
        return State.parse(versions.read(tx, state, number).data) if number else State.empty()
    except NotFoundError:
        return State.empty()


def history(tx: Tx, state: StoredState) -> History:
    return History(
        oldest=state.oldest_version,
        newest=state.version,
        stamp=partial(versions.stamp, tx, state),
        # The walk reads each version twice in a row, and states can be large.
        content=lru_cache(2)(partial(content, tx, state)),
        failed_from=holds.bases_of_failed_applies(tx, state),
    )


def require_no_fork(stx: StateTx, upload: Upload) -> None:
    """Refuse a write without a lock that continues a refused one.

    An apply with -lock=false is refused because a rival has written. It goes on building, and raises its serial with
    each snapshot, until the serial is higher than the stored one. Storing that snapshot would drop the rival's work.
    """
    tx, state = stx.tx, stx.state
    refused = kept.sent_without_lock(stx)
    previous = [row.id for row in refused if row.serial + 1 == upload.stamp.serial]
    if not previous or not any(row.serial <= state.serial or row.code == ConflictError.code for row in refused):
        return
    sealed = kept.find(tx, state, previous[-1]).body
    document = State.parse(bytes(upload.document.data))
    current = content(tx, state, state.version)
    continues_refused = merge.evidence(document, current, State.parse(tx.db.sealer.open(sealed))).proof
    if continues_refused and merge.evidence(document, content(tx, state, state.version - 1), current).missed:
        raise ConflictError(
            f"This document follows a refused write, and lacks the work stored in version {state.version}.",
            "Run with locking on.",
        )
