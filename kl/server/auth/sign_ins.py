"""Sign-ins to the console, and the one-time links that make them. Each stands for a token, and ends with it."""

import secrets
from typing import Any, Literal, NamedTuple

from kl.core.api.sign_in import LINK_SECONDS, Link
from kl.errors import UnauthenticatedError
from kl.server.auth import tokens
from kl.server.auth.tokens import digest_of
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.store import audit
from kl.server.store import sign_ins as stored
from kl.server.store.tokens import revoke

# token and sso: a browser's sign-in, by how it was made. link: from `kl ui`. login: a confirmed code of `kl login`.
Kind = Literal["token", "sso", "link", "login"]
LIFETIME_SECONDS = 12 * 3600


class SignIn(NamedTuple):
    caller: Caller
    secret: str
    by_sso: bool


def store(tx: Tx, kind: Kind, secret: str, token_id: str, seconds: float) -> None:
    stored.add(tx, kind, digest_of(secret), token_id, seconds)


def _find(tx: Tx, secret: str, *kinds: Kind) -> Any:
    return stored.find(tx, digest_of(secret), kinds)


def redeem(db: Database, kind: Kind, secret: str, request_id: str) -> Caller | None:
    """Use up a link or a login code. Of two requests that race, only one gets its caller."""
    # A stranger's wrong guess must not take the write lock.
    with db.reading() as tx:
        if _find(tx, secret, kind) is None:
            return None
    with db.writing() as tx:
        token_id = stored.remove(tx, digest_of(secret))
    return _active_caller(db, token_id, request_id) if token_id else None


def _active_caller(db: Database, token_id: str, request_id: str) -> Caller | None:
    try:
        caller = tokens.authenticate_by_id(db, token_id, request_id)
    except UnauthenticatedError:
        return None
    return None if caller.expired else caller


def make_link(db: Database, caller: Caller) -> Link:
    caller.require_unexpired()
    secret = secrets.token_urlsafe(32)
    with db.writing() as tx:
        store(tx, "link", secret, caller.token_id, LINK_SECONDS)
    return Link(f"/ui/enter?code={secret}", LINK_SECONDS)


def begin(db: Database, caller: Caller, kind: Literal["token", "sso"]) -> str:
    """Return the secret for the browser's cookie."""
    caller.require_unexpired()
    secret = secrets.token_urlsafe(32)
    with db.writing() as tx:
        store(tx, kind, secret, caller.token_id, LIFETIME_SECONDS)
        audit.record(tx, caller, "console.sign_in", caller.audit_path, by=kind)
    return secret


def resume(db: Database, secret: str, request_id: str) -> SignIn | None:
    with db.reading() as tx:
        row = _find(tx, secret, "token", "sso")
    caller = _active_caller(db, row.token_id, request_id) if row else None
    return SignIn(caller, secret, row.kind == "sso") if caller else None


def end(db: Database, sign_in: SignIn) -> None:
    with db.writing() as tx:
        stored.remove(tx, digest_of(sign_in.secret))
        if sign_in.by_sso:  # Its token was made for this sign-in alone.
            revoke(tx, sign_in.caller.token_id)
        audit.record(tx, sign_in.caller, "console.sign_out", sign_in.caller.audit_path)
