"""Making, checking and revoking tokens."""

import hashlib
import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

from kl.core.api.access import CreateToken, ListTokens, NewToken, Token
from kl.core.api.endpoint import Role
from kl.core.api.grants import Grant
from kl.core.api.inspect import Page
from kl.core.text import one_line
from kl.errors import ConflictError, NotFoundError, UnauthenticatedError
from kl.server.auth import granting
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.model.holds import moment
from kl.server.store import audit
from kl.server.store import tokens as stored
from kl.server.store.grants import grants_of, manages
from kl.server.store.tokens import LOCK_SUBJECT, LONGEST_GRACE

SERVER = Caller.operator(granting.SERVER_NAME)
_LAST_USE_SECONDS = 60


def new_secret() -> str:
    return "kl_" + secrets.token_urlsafe(32)


def digest_of(secret: str) -> bytes:
    # A made token has 256 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).digest()


def add(
    tx: Tx,
    caller: Caller,
    secret: str,
    name: str,
    grants: Sequence[Grant],
    *,
    expires_at: float | None = None,
    rule_id: str | None = None,
    person: str | None = None,
    **detail: object,
) -> str:
    """Return the new token's id. `detail` goes into the audit event."""
    token_id = secrets.token_hex(6)
    stored.add(
        tx,
        grants,
        id=token_id,
        digest=digest_of(secret),
        name=name,
        person=person,
        created_by=caller.name,
        created_at=tx.now,
        expires_at=expires_at,
        rule_id=rule_id,
    )
    action = "token.exchange" if rule_id else "token.create"
    granting.record(tx, caller, action, grants, id=token_id, name=name, person=person, **detail)
    return token_id


def add_first_admin(db: Database, secret: Callable[[], str]) -> bool:
    """On a store with no token yet. `secret` runs before the commit, so one that cannot be saved is not stored."""
    with db.writing() as tx:
        tx.serialize(LOCK_SUBJECT)
        if stored.any_exist(tx):
            return False
        add(tx, SERVER, secret(), "admin", SERVER.grants)
        return True


def authenticate(db: Database, secret: str, request_id: str = "", *, releasing_soft_lock: bool = False) -> Caller:
    return _authenticate(db, request_id, lambda tx: stored.by_digest(tx, digest_of(secret)), releasing_soft_lock)


def authenticate_by_id(db: Database, token_id: str, request_id: str = "") -> Caller:
    """For a credential that stands for a token, and must end with it."""
    return _authenticate(db, request_id, lambda tx: stored.by_id(tx, token_id), False)


def _authenticate(db: Database, request_id: str, find: Callable[[Tx], Any], releasing_soft_lock: bool) -> Caller:
    with db.reading() as tx:
        token = find(tx)
        if token is None:
            raise _refusal()
        now = tx.now
        status = _status(token, now)
        caller = Caller(
            token.name,
            tuple(grants_of(token)),
            token_id=token.id,
            person=token.person,
            expires_at=token.expires_at,
            request_id=request_id,
            exchanged=bool(token.rule_id),
        )
        unfinished = _unfinished(tx, token, caller, releasing_soft_lock) if status == "expired" else ()
    if unfinished:
        caller = replace(caller, grants=(), state_grants=unfinished, expired=True)
    elif status != "active":
        audit.record_repeating(db, caller, "refused", caller.audit_path, cause=f"token_{status}")
        raise _refusal()
    if token.last_used_at is None or now - token.last_used_at > _LAST_USE_SECONDS:
        db.later.add(lambda tx: stored.note_use(tx, token.id, now))
    return caller


def _refusal() -> UnauthenticatedError:
    return UnauthenticatedError("The token is unknown, expired or revoked.", "Set KL_TOKEN, or run `kl login`.")


def _unfinished(tx: Tx, token: Any, caller: Caller, releasing_soft_lock: bool) -> tuple[Grant, ...]:
    """What an expired token keeps on the states that it is still working on.

    If an apply's write were refused now, the state would lack what it has built. If a plan were refused, nothing would
    release its soft lock.
    """
    if tx.now > token.expires_at + LONGEST_GRACE:
        return ()
    # A plan that fails or finds no changes releases its soft lock after its run has ended.
    names = stored.states_in_use(tx, token, caller, with_soft_locks=releasing_soft_lock)
    return tuple(Grant(Role.APPLY if caller.can(Role.APPLY, name) else Role.PLAN, name) for name in names)


def _status(token: Any, now: float) -> Literal["active", "expired", "revoked"]:
    if token.revoked_at is not None:
        return "revoked"
    return "expired" if token.expires_at is not None and token.expires_at <= now else "active"


def _described(token: Any, now: float) -> dict[str, Any]:
    fields = {name: getattr(token, name) for name in Token.__struct_fields__ if name not in ("status", "grants")}
    times = {name: moment(value) for name, value in fields.items() if name.endswith("_at") and value is not None}
    return fields | times | {"role": Role(token.role), "grants": grants_of(token), "status": _status(token, now)}


def with_secret(tx: Tx, token_id: str, secret: str) -> NewToken:
    return NewToken(**_described(stored.by_id(tx, token_id), tx.now), token=secret)


def create(db: Database, caller: Caller, request: CreateToken) -> NewToken:
    grants = granting.requested(caller, request)
    secret = new_secret()
    with db.writing() as tx:
        tx.serialize(LOCK_SUBJECT)
        require_unrevoked(tx, caller)
        stored.require_unused(tx, request.name, grants)
        asked = request.expires_in_seconds and tx.now + request.expires_in_seconds
        expires_at = min(filter(None, (asked, caller.expires_at)), default=None)
        # A person's new token still stands for them, or they could approve their own plan with it.
        token_id = add(tx, caller, secret, request.name, grants, expires_at=expires_at, person=caller.person)
        return with_secret(tx, token_id, secret)


def listed(db: Database, caller: Caller, request: ListTokens) -> Page[Token]:
    db.later.flush()
    with db.reading() as tx:
        rows, cursor = stored.page(tx, caller, request)
        return Page([Token(**_described(row, tx.now)) for row in rows], cursor)


def require_unrevoked(tx: Tx, caller: Caller) -> None:
    """Call this under LOCK_SUBJECT, so that a request that races a revocation leaves no new token behind."""
    token = stored.by_id(tx, caller.token_id)
    if token is not None and token.revoked_at is not None:
        raise _refusal()


def revoke(db: Database, caller: Caller, name: str) -> Token:
    """An expired token can still be finishing an apply, so it can be revoked too."""
    with db.writing() as tx:
        tx.serialize(LOCK_SUBJECT)
        # Whoever finds a leaked token may know nothing else about it, so `name` may be the secret itself.
        by_secret = stored.by_digest(tx, digest_of(name))
        token = by_secret if by_secret and manages(caller, by_secret) else stored.named(tx, caller, name)
        if token is None:
            raise NotFoundError("There is no such token among those that you manage.", "`kl token list` shows them.")
        if stored.is_last_server_admin(tx, token.id):
            raise ConflictError(
                f"{token.name} is the last admin token for the whole server.",
                "Create its successor first: `kl token create NAME --role admin`.",
            )
        return _revoked(tx, caller, token)


def revoke_person(db: Database, caller: Caller, person: str) -> list[Token]:
    """Revoke every token that stands for a person. Their sign-ins, login codes and run tokens end with those."""
    caller.require(Role.ADMIN, "", "Ending all of a person's access")
    with db.writing() as tx:
        tx.serialize(LOCK_SUBJECT)
        found = stored.of_person(tx, person)
        if not found:
            raise NotFoundError(
                f"No token stands for {one_line(person)}.", "`kl token list --all` shows the person of each token."
            )
        revoked = [_revoked(tx, caller, token) for token in found if token.revoked_at is None]
        audit.record(tx, caller, "token.revoke_person", "", person=found[0].person, tokens=len(revoked))
    return revoked


def _revoked(tx: Tx, caller: Caller, token: Any) -> Token:
    if token.revoked_at is None:
        token = stored.revoke(tx, token.id)
        for grant in grants_of(token):
            audit.record(tx, caller, "token.revoke", grant.prefix, id=token.id, name=token.name)
    return Token(**_described(token, tx.now))
