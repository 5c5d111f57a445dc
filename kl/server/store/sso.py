"""The settings of single sign-on, stored as one sealed document."""

from sqlalchemy import select

from kl.server.db.database import Tx
from kl.server.db.tables import sso


def load(tx: Tx) -> bytes | None:
    sealed = tx.execute(select(sso.c.settings)).scalar()
    return tx.db.sealer.open(sealed) if sealed else None


def save(tx: Tx, settings: bytes) -> None:
    remove(tx)
    tx.execute(sso.insert(), {"id": 1, "settings": tx.db.sealer.seal(settings)})


def remove(tx: Tx) -> bool:
    """Whether there were any."""
    return tx.execute(sso.delete()).rowcount > 0
