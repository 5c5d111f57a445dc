"""Each state's baseline, stored as one sealed document."""

from collections.abc import Collection

import msgspec
from sqlalchemy import select

from kl.server.db.database import Tx
from kl.server.db.sealing import MissingKeyError, SealError
from kl.server.db.tables import baselines
from kl.server.store.baseline_rules import Baseline
from kl.server.store.states import StoredState

_DECODER = msgspec.msgpack.Decoder(Baseline)


def load(tx: Tx, state: StoredState) -> Baseline | None:
    """One that cannot be read counts as none: `--changed` then plans everything, and its apply stores a new one."""
    body = tx.execute(select(baselines.c.body).filter_by(state_id=state.id)).scalar()
    try:
        return _DECODER.decode(tx.db.sealer.open(body)) if body else None
    except MissingKeyError:
        raise
    except (SealError, msgspec.DecodeError):
        return None


def save(tx: Tx, state: StoredState, baseline: Baseline) -> None:
    """The transaction must have locked the state, with `states.claim`."""
    tx.execute(baselines.delete().filter_by(state_id=state.id))
    tx.execute(baselines.insert(), {"state_id": state.id, "body": tx.db.sealer.seal(msgspec.msgpack.encode(baseline))})


def note_drift(tx: Tx, state: StoredState, addresses: Collection[str]) -> None:
    """Keep what a drift check found, in place of what the one before found."""
    baseline = load(tx, state) or Baseline()
    if addresses or baseline.drift:
        baseline.note_drift(addresses, tx.now)
        save(tx, state, baseline)
