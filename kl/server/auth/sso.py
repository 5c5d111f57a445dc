"""Single sign-on: its stored settings, and the personal tokens that it gives to people."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from kl.core import urls
from kl.core.api.access import NewToken
from kl.core.api.grants import Grant, simplified
from kl.core.api.sign_in import CALLBACK_PATH, DEFAULT_TOKEN_TTL, SetSso, Sso
from kl.core.names import parse_prefix
from kl.core.text import one_line
from kl.errors import ForbiddenError, InvalidInputError, NotFoundError
from kl.server.auth import tokens
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.model import trust
from kl.server.store import audit
from kl.server.store import sso as stored
from kl.server.store.tokens import LOCK_SUBJECT, expire_personal, forget_personal

# No name given to `kl token create` holds a colon, so no other token can pass for a person's.
_NAME_START = "sso:"
log = logging.getLogger(__name__)


class SsoSettings(msgspec.Struct):
    issuer: str
    client_id: str
    public_url: str
    groups: dict[str, list[Grant]]
    client_secret: str = ""
    groups_claim: str = "groups"
    name_claim: str = "email"
    scopes: str = "openid email profile"
    token_ttl_seconds: float = DEFAULT_TOKEN_TTL

    @property
    def redirect_uri(self) -> str:
        return self.public_url + CALLBACK_PATH

    def described(self) -> Sso:
        fields = msgspec.structs.asdict(self)
        has_secret = bool(fields.pop("client_secret"))
        return Sso(**fields, has_client_secret=has_secret, redirect_uri=self.redirect_uri)


def _stored(tx: Tx) -> SsoSettings | None:
    document = stored.load(tx)
    return msgspec.json.decode(document, type=SsoSettings) if document else None


def settings(db: Database) -> SsoSettings | None:
    with db.reading() as tx:
        return _stored(tx)


def required_settings(db: Database) -> SsoSettings:
    if found := settings(db):
        return found
    raise NotFoundError("This server has no single sign-on.", "Use a token, or ask an admin to run `kl sso set`.")


def configure(db: Database, caller: Caller, request: SetSso) -> SsoSettings:
    with db.writing() as tx:
        tx.serialize(LOCK_SUBJECT)
        old = _stored(tx)
        new = _edited(old, request)
        if old and _takes_rights_away(old, new):
            expire_personal(tx)
        stored.save(tx, msgspec.json.encode(new))
        audit.record(tx, caller, "sso.set", "", issuer=new.issuer, client_id=new.client_id, groups=new.groups)
    return new


def _edited(old: SsoSettings | None, request: SetSso) -> SsoSettings:
    given = {name: value for name, value in msgspec.structs.asdict(request).items() if value is not None}
    if request.issuer is not None:
        given["issuer"] = trust.parse_issuer(request.issuer)
    if request.public_url is not None:
        given["public_url"] = urls.parse_server_url(request.public_url, "--public-url")
    if request.groups is not None:
        given["groups"] = {
            group: [Grant(grant.role, parse_prefix(grant.prefix)) for grant in grants]
            for group, grants in request.groups.items()
        }
    fields = (msgspec.structs.asdict(old) if old else {}) | given
    for name, flag in {
        "issuer": "issuer",
        "client_id": "client-id",
        "public_url": "public-url",
        "groups": "group",
    }.items():
        if not fields.get(name):
            raise InvalidInputError(f"Single sign-on needs --{flag}.", "`kl sso set --help` explains it.")
    new = SsoSettings(**fields)
    if "openid" not in new.scopes.split():
        raise InvalidInputError("The scopes lack openid, so the provider would not say who signed in.", "Add it.")
    # One provider's secret must never be sent to another.
    if old and request.client_secret is None and (old.issuer, old.client_id) != (new.issuer, new.client_id):
        new.client_secret = ""
    return new


def _takes_rights_away(old: SsoSettings, new: SsoSettings) -> bool:
    if (old.issuer, old.groups_claim, old.name_claim) != (new.issuer, new.groups_claim, new.name_claim):
        return True
    return not all(
        any(kept.allows(grant.role, grant.prefix) for kept in new.groups.get(group, []))
        for group, grants in old.groups.items()
        for grant in grants
    )


def remove(db: Database, caller: Caller) -> None:
    with db.writing() as tx:
        tx.serialize(LOCK_SUBJECT)
        if stored.remove(tx):
            expire_personal(tx)
            audit.record(tx, caller, "sso.unset", "")


def is_unverified(claims: Mapping[str, Any]) -> bool:
    """Some providers send the flag as text, and some never send it."""
    return str(claims.get("email_verified")).lower() == "false"


def _has_too_many_groups(sso: SsoSettings, claims: Mapping[str, Any]) -> bool:
    """Past 200 groups, Entra ID sends none of them, but a pointer to its Graph API or only `hasgroups`."""
    elsewhere = claims.get("_claim_names")
    points_elsewhere = isinstance(elsewhere, dict) and sso.groups_claim in elsewhere
    flagged = sso.groups_claim == "groups" and bool(claims.get("hasgroups"))
    return sso.groups_claim not in claims and (points_elsewhere or flagged)


def identify(sso: SsoSettings, claims: Mapping[str, Any]) -> tuple[str, list[Grant]]:
    """The person whom verified claims name, and the grants of their groups."""
    if sso.name_claim == "email" and is_unverified(claims):
        raise ForbiddenError("The provider has not verified your email address.", "Verify it there, and try again.")
    name = claims.get(sso.name_claim)
    if not isinstance(name, str) or not name.strip():
        raise ForbiddenError(
            f"The provider sent no {sso.name_claim} claim, so there is no name to sign you in under.",
            "Ask an admin to check --scopes and --name-claim of `kl sso set`.",
        )
    # Providers treat an address alike in any case, and a person must have one name only.
    person = one_line(name.lower() if sso.name_claim == "email" else name)
    groups = trust.texts(claims.get(sso.groups_claim))
    grants = simplified(grant for group in [*groups, "*"] for grant in sso.groups.get(group, []))
    if _has_too_many_groups(sso, claims):
        cause = f"The provider left out the groups of {person}, who is in too many for one token (a group overage)."
        remedy = (
            "In Entra ID, an admin can set the groups claim to 'Groups assigned to the application', "
            "or use app roles with `kl sso set --groups-claim roles`."
        )
        log.warning("%s %s", cause, remedy)
        if not grants:
            raise ForbiddenError(cause, remedy)
    if not grants and sso.groups_claim not in claims:
        raise ForbiddenError(
            f"The provider sent no {sso.groups_claim} claim for {person}, so no group gives access.",
            "Ask an admin to have the provider put it in the ID token, or to check `kl sso set --groups-claim`.",
        )
    if not grants:
        raise ForbiddenError(
            f"{person} is in no group that has access. The provider named: {one_line(', '.join(groups)) or 'none'}.",
            "Ask an admin to add one of your groups with `kl sso set --group`.",
        )
    return person, grants


def give_token(
    db: Database,
    stranger: Caller,
    person: str,
    grants: Sequence[Grant],
    seconds: float,
    confirmer: Caller | None = None,
) -> NewToken:
    """`confirmer` is the sign-in that confirmed a `kl login`."""
    secret = tokens.new_secret()
    name = _NAME_START + person
    with db.writing() as tx:
        tx.serialize(LOCK_SUBJECT)
        if confirmer:
            tokens.require_unrevoked(tx, confirmer)
        forget_personal(tx, _NAME_START)
        owner = replace(stranger, name=name)
        token_id = tokens.add(tx, owner, secret, name, grants, expires_at=tx.now + seconds, person=person)
        return tokens.with_secret(tx, token_id, secret)
