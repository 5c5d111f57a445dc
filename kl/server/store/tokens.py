"""Tokens. Only their hashes are stored."""

import hashlib
import secrets
from collections.abc import Callable

from sqlalchemy import bindparam, select

from kl.core.api.endpoint import Role
from kl.errors import UnauthenticatedError
from kl.server.caller import Caller
from kl.server.store import audit
from kl.server.store.database import Database, Tx
from kl.server.store.tables import tokens

SERVER = Caller("server", Role.ADMIN)
_LAST_USE_SECONDS = 60
_BY_DIGEST = select(tokens).where(tokens.c.digest == bindparam("digest"))


def new_secret() -> str:
    return "kl_" + secrets.token_urlsafe(32)


def _digest(secret: str) -> bytes:
    # A made token has 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).digest()


def add(tx: Tx, caller: Caller, secret: str, name: str, role: Role, scope: str, expires_at: float | None) -> str:
    """Return the new token's id."""
    token_id = secrets.token_hex(6)
    values = {"id": token_id, "digest": _digest(secret), "name": name, "role": role.value, "scope": scope}
    tx.execute(tokens.insert(), values | {"created_by": caller.name, "created_at": tx.now, "expires_at": expires_at})
    audit.record(tx, caller, "token.create", scope, id=token_id, name=name, role=role)
    return token_id


def add_first_admin(db: Database, secret: Callable[[], str]) -> bool:
    """On a store with no token yet. `secret` runs before the commit, so one that cannot be saved is not stored."""
    with db.writing() as tx:
        tx.serialize("first admin")
        if tx.execute(select(tokens.c.id).limit(1)).first():
            return False
        add(tx, SERVER, secret(), "admin", Role.ADMIN, "", None)
        return True


def authenticate(db: Database, secret: str, request_id: str = "") -> Caller:
    with db.reading() as tx:
        token, now = tx.execute(_BY_DIGEST, {"digest": _digest(secret)}).first(), tx.now
    if token is None or token.revoked_at is not None or (token.expires_at is not None and token.expires_at <= now):
        raise UnauthenticatedError("The token is unknown, expired or revoked.", "Set KL_TOKEN, or run `kl login`.")
    if token.last_used_at is None or now - token.last_used_at > _LAST_USE_SECONDS:
        db.later.add(lambda tx: _note_use(tx, token.id, now))
    return Caller(token.name, Role(token.role), token.scope, token.id, token.expires_at, request_id)


def _note_use(tx: Tx, token_id: str, now: float) -> None:
    # Two replicas' batches would otherwise deadlock over tokens taken in different orders.
    tx.serialize("token use")
    tx.execute(tokens.update().filter_by(id=token_id).values(last_used_at=now))
