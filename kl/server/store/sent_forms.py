"""The console's forms that have been sent. They share the table of sign-ins, and expire like its other rows."""

from kl.server.db.database import Database
from kl.server.db.tables import sign_ins


def claim(db: Database, digest: bytes, token_id: str, seconds: float) -> bool:
    """True for the first request with this form, on any replica."""
    with db.writing() as tx:
        values = {"digest": digest, "kind": "form", "token_id": token_id, "expires_at": tx.now + seconds}
        return (
            tx.execute(tx.upsert(sign_ins).on_conflict_do_nothing().returning(sign_ins.c.kind), values).first()
            is not None
        )


def release(db: Database, digest: bytes) -> None:
    with db.writing() as tx:
        tx.execute(sign_ins.delete().filter_by(digest=digest))
