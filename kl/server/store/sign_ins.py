"""Stored sign-ins and one-time codes, by the hash of their secret."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import select

from kl.server.db.database import Tx
from kl.server.db.tables import sign_ins
from kl.server.store.tokens import LOCK_SUBJECT


def add(tx: Tx, kind: str, digest: bytes, token_id: str, seconds: float) -> None:
    tx.serialize(LOCK_SUBJECT)
    tx.execute(sign_ins.delete().where(sign_ins.c.expires_at < tx.now))
    values = {"digest": digest, "kind": kind, "token_id": token_id, "expires_at": tx.now + seconds}
    tx.execute(tx.upsert(sign_ins).on_conflict_do_nothing(), values)


def find(tx: Tx, digest: bytes, kinds: Collection[str]) -> Any:
    query = select(sign_ins).filter_by(digest=digest)
    return tx.execute(query.where(sign_ins.c.kind.in_(kinds), sign_ins.c.expires_at > tx.now)).first()


def remove(tx: Tx, digest: bytes) -> str | None:
    """The id of its token, if it was still there."""
    tx.serialize(LOCK_SUBJECT)
    return tx.execute(sign_ins.delete().filter_by(digest=digest).returning(sign_ins.c.token_id)).scalar()
