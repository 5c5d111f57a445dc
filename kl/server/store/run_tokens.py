"""Stored run tokens, each with the record of what its binary has done. The parent is the token that asked for one."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from sqlalchemy import bindparam, or_, select

from kl.core.api.run_tokens import LEASE_SECONDS, Refusal
from kl.errors import UnauthenticatedError
from kl.server.db.database import Database, Tx
from kl.server.db.tables import run_tokens, tokens
from kl.server.model.run_tokens import RunAccess, Terms, Use
from kl.server.store.tokens import LONGEST_GRACE

_MOST_REFUSALS = 10
_BY_DIGEST = (
    select(run_tokens, tokens.c.name, tokens.c.person, tokens.c.rule_id)
    .join_from(run_tokens, tokens, tokens.c.id == run_tokens.c.token_id)
    .where(tokens.c.revoked_at.is_(None))
    .where(or_(run_tokens.c.digest == bindparam("digest"), run_tokens.c.outputs_digest == bindparam("digest")))
)


def add(tx: Tx, token_id: str, parent_id: str, terms: Terms, digest: bytes, outputs_digest: bytes) -> None:
    row = {
        "id": token_id,
        "digest": digest,
        "outputs_digest": outputs_digest,
        "token_id": parent_id,
        "expires_at": tx.now + LEASE_SECONDS,
        "terms": msgspec.json.encode(terms).decode(),
        "use": msgspec.json.encode(Use()).decode(),
    }
    tx.execute(run_tokens.insert(), row)
    # A kl that is killed leaves its row behind.
    tx.execute(run_tokens.delete().where(run_tokens.c.expires_at < tx.now - LONGEST_GRACE))


def by_digest(tx: Tx, digest: bytes) -> Any:
    """Its row, with its parent's `name`, `person` and `rule_id`. None if the parent is revoked."""
    return tx.execute(_BY_DIGEST, {"digest": digest}).first()


def renew(tx: Tx, token_id: str, parent_id: str) -> None:
    own = run_tokens.update().filter_by(id=token_id, token_id=parent_id)
    tx.execute(own.values(expires_at=tx.now + LEASE_SECONDS))


def remove(tx: Tx, token_id: str, parent_id: str) -> Use:
    own = run_tokens.delete().filter_by(id=token_id, token_id=parent_id)
    use = tx.execute(own.returning(run_tokens.c.use)).scalar()
    return msgspec.json.decode(use, type=Use) if use else Use()


@contextmanager
def changing_use(db: Database, access: RunAccess) -> Iterator[Use]:
    """The stored record, which is saved when the block ends. Requests of one token take turns at it."""
    with db.writing() as tx:
        tx.serialize(f"run token {access.id}")
        stored = tx.execute(select(run_tokens.c.use).filter_by(id=access.id)).scalar()
        if stored is None:
            raise ended()
        access.use = msgspec.json.decode(stored, type=Use)
        yield access.use
        tx.execute(run_tokens.update().filter_by(id=access.id).values(use=msgspec.json.encode(access.use).decode()))


def note_refusal(db: Database, access: RunAccess, refusal: Refusal) -> None:
    """Keep it for kl to show, since the binary prints no more of a refusal than "invalid auth"."""
    if refusal in access.use.refusals or len(access.use.refusals) >= _MOST_REFUSALS:
        return
    with changing_use(db, access) as use:
        if refusal not in use.refusals:
            use.refusals.append(refusal)


def ended() -> UnauthenticatedError:
    return UnauthenticatedError("This run token has ended.", "It lasts only as long as the kl command that got it.")
