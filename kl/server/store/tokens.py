"""Stored tokens. Only their hashes are kept."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, and_, bindparam, func, or_, select

from kl.core.api.access import ListTokens
from kl.core.api.endpoint import Role
from kl.core.api.grants import Grant
from kl.server.caller import Caller
from kl.server.db.database import Tx
from kl.server.db.tables import holds, states, tokens
from kl.server.model.holds import PLAN_OPERATIONS
from kl.server.store import grants, timeline
from kl.server.store.states import granted

# Every change to tokens or trust rules is serialized on this subject, so that replicas neither race nor deadlock.
LOCK_SUBJECT = "tokens"
# How long after its expiry a token may go on with a run.
LONGEST_GRACE = 7 * 86400
# A binary's last write, or kl's report on it, can arrive after the lock has ended.
_AFTER_LOCK_SECONDS = 600
_BY_DIGEST = select(tokens).where(tokens.c.digest == bindparam("digest"))
_BY_ID = select(tokens).where(tokens.c.id == bindparam("id"))


def _active(tx: Tx) -> ColumnElement[bool]:
    return and_(tokens.c.revoked_at.is_(None), or_(tokens.c.expires_at.is_(None), tokens.c.expires_at > tx.now))


def by_digest(tx: Tx, digest: bytes) -> Any:
    return tx.execute(_BY_DIGEST, {"digest": digest}).first()


def by_id(tx: Tx, token_id: str) -> Any:
    return tx.execute(_BY_ID, {"id": token_id}).first()


def any_exist(tx: Tx) -> bool:
    return tx.execute(select(tokens.c.id).limit(1)).first() is not None


def of_person(tx: Tx, person: str) -> Sequence[Any]:
    """An email address is stored in lower case."""
    return tx.execute(select(tokens).where(tokens.c.person.in_([person, person.lower()]))).all()


def page(tx: Tx, caller: Caller, request: ListTokens) -> tuple[list[Any], str | None]:
    query = select(tokens).where(grants.maybe_managed(tokens, caller))
    if request.id is not None:
        query = query.filter_by(id=request.id)
    if not request.all:
        query = query.where(_active(tx), tokens.c.rule_id.is_(None))
    rows, cursor = timeline.page(tx, query, tokens.c.created_at, tokens.c.id, request)
    return [row for row in rows if grants.manages(caller, row)], cursor


def named(tx: Tx, caller: Caller, name: str) -> Any:
    """Of those that the caller manages, the one with this id or name. An active one wins over the others."""
    if found := grants.named(tx, caller, tokens, name, _active(tx)):
        return found
    inactive = grants.managed(tx, caller, tokens, tokens.c.name == name)
    return inactive[-1] if inactive else None


def require_unused(tx: Tx, name: str, wanted: Sequence[Grant]) -> None:
    grants.require_unused(tx, tokens, name, wanted, _active(tx))


def is_last_server_admin(tx: Tx, token_id: str) -> bool:
    admins = select(tokens.c.id).filter_by(role=Role.ADMIN.value, scope="", rule_id=None, person=None)
    return list(tx.execute(admins.where(_active(tx)).limit(2)).scalars()) == [token_id]


def states_in_use(tx: Tx, token: Any, caller: Caller, *, with_soft_locks: bool) -> Sequence[str]:
    """The states on which a run or an apply that began before the token expired is under way, or has just ended."""
    held_until = func.coalesce(holds.c.ended_at, holds.c.expires_at, tx.now)
    under_way = and_(
        or_(holds.c.kind == "run", and_(holds.c.kind == "lock", holds.c.operation.not_in(PLAN_OPERATIONS))),
        holds.c.created_at.between(token.created_at, token.expires_at),
        held_until >= max(tx.now - _AFTER_LOCK_SECONDS, token.expires_at),
    )
    if with_soft_locks:
        under_way = or_(under_way, and_(holds.c.kind == "soft_lock", ~holds.c.sticky, held_until > tx.now))
    query = select(states.c.name).join_from(holds, states).distinct().order_by(states.c.name)
    query = query.where(granted(states.c.name, caller, Role.PLAN), holds.c.actor == token.name, under_way)
    return tx.execute(query).scalars().all()


def add(tx: Tx, given: Sequence[Grant], **values: object) -> None:
    tx.execute(tokens.insert(), values | grants.as_columns(given))


def note_use(tx: Tx, token_id: str, at: float) -> None:
    tx.serialize(LOCK_SUBJECT)
    tx.execute(tokens.update().filter_by(id=token_id).values(last_used_at=at))


def revoke(tx: Tx, token_id: str) -> Any:
    return tx.execute(tokens.update().filter_by(id=token_id).values(revoked_at=tx.now).returning(tokens)).one()


def revoke_given_by(tx: Tx, rule_id: str) -> None:
    tx.execute(tokens.update().filter_by(rule_id=rule_id, revoked_at=None).values(revoked_at=tx.now))


def expire_personal(tx: Tx) -> None:
    """They are not marked revoked, so that an apply under way can still store what it builds."""
    personal = tokens.update().where(tokens.c.person.is_not(None), tokens.c.expires_at > tx.now)
    tx.execute(personal.values(expires_at=tx.now))


def forget_given_by(tx: Tx, rule_id: str) -> None:
    """Remove the long-expired tokens of a trust rule, which gives one to every command of every job."""
    tx.execute(tokens.delete().where(tokens.c.rule_id == rule_id, tokens.c.expires_at < tx.now - LONGEST_GRACE))


def forget_personal(tx: Tx, name_start: str) -> None:
    """Remove the long-expired tokens of sign-ins and logins."""
    personal = (tokens.c.name.startswith(name_start), tokens.c.person.is_not(None))
    tx.execute(tokens.delete().where(*personal, tokens.c.expires_at < tx.now - LONGEST_GRACE))
