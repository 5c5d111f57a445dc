"""Adding and removing trust rules, and the tokens that they give out."""

from collections.abc import Mapping
from dataclasses import replace

from kl.core.api.access import AddRule, NewToken, Rule
from kl.core.api.endpoint import Role
from kl.core.text import one_line
from kl.errors import ForbiddenError, NotFoundError
from kl.server.auth import granting, tokens
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.model import trust
from kl.server.store import audit
from kl.server.store import trust_rules as stored
from kl.server.store.tokens import LOCK_SUBJECT, forget_given_by, revoke_given_by

_AUDITED_CLAIMS = ("sub", "actor", "user_login", "ref", "sha")


def listed(db: Database, caller: Caller) -> list[Rule]:
    with db.reading() as tx:
        return stored.managed(tx, caller)


def matching(db: Database, claims: Mapping[str, object]) -> list[Rule]:
    with db.reading() as tx:
        rules = stored.of_issuer(tx, one_line(str(claims.get("iss"))).rstrip("/"))
    return [rule for rule in rules if trust.matches(rule, claims)]


def add(db: Database, caller: Caller, request: AddRule) -> Rule:
    """Adding the same rule again is harmless."""
    grants = granting.requested(caller, request)
    issuer = trust.parse_issuer(request.issuer)
    # The server will call the issuer, so a tenant must not choose the address.
    allowed = (*trust.PUBLIC_ISSUERS.values(), *db.settings.oidc_issuers)
    if issuer not in allowed and not caller.can(Role.ADMIN, ""):
        raise ForbiddenError(
            f"Only an admin of the whole server can trust the issuer {issuer}.",
            "Ask one to add the rule, or to allow the issuer with `kl serve --oidc-issuer`.",
        )
    trust.require_owner(issuer, request.claims, request.owner_claim)
    terms = {
        "name": request.name,
        "issuer": issuer,
        "audience": request.audience.rstrip("/"),
        "ttl_seconds": request.ttl_seconds,
    }
    with db.writing() as tx:
        tx.serialize(LOCK_SUBJECT)
        if same := stored.find_same(tx, terms, request.claims, grants):
            return same
        rule = stored.add(tx, caller, terms, request.claims, grants)
        for grant in grants:
            detail = terms | {"role": grant.role, "scope": grant.prefix, "claims": request.claims}
            audit.record(tx, caller, "oidc.add", grant.prefix, id=rule.id, **detail)
        return rule


def remove(db: Database, caller: Caller, name: str) -> Rule:
    with db.writing() as tx:
        tx.serialize(LOCK_SUBJECT)
        rule = stored.named(tx, caller, name)
        if rule is None:
            raise NotFoundError(
                f"There is no trust rule {name} among those that you manage.", "`kl oidc list` shows them."
            )
        stored.remove(tx, rule.id)
        revoke_given_by(tx, rule.id)
        for grant in rule.grants:
            audit.record(tx, caller, "oidc.remove", grant.prefix, id=rule.id, name=rule.name)
        return rule


def give_token(db: Database, anonymous: Caller, rule: Rule, claims: Mapping[str, object]) -> NewToken:
    """`claims` must have been verified."""
    job = replace(anonymous, name=trust.job_name(rule, claims))
    secret = tokens.new_secret()
    with db.writing() as tx:
        tx.serialize(LOCK_SUBJECT)
        if not stored.exists(tx, rule.id):
            raise ForbiddenError(f"The trust rule {rule.name} has just been removed.", "See `kl oidc list`.")
        forget_given_by(tx, rule.id)
        facts = {name: one_line(str(claims[name])) for name in _AUDITED_CLAIMS if name in claims}
        expires_at = tx.now + rule.ttl_seconds
        token_id = tokens.add(
            tx, job, secret, job.name, rule.grants, expires_at=expires_at, rule_id=rule.id, claims=facts
        )
        return tokens.with_secret(tx, token_id, secret)
