"""Tokens, OIDC trust rules and the audit trail."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Struct

from kl.core.api.endpoint import Empty, Endpoint, Id, Role, Seconds, Text
from kl.core.api.grants import MOST_GRANTS, Grant
from kl.core.api.inspect import Page, Paged

DEFAULT_TTL = 3600.0
LONGEST_TTL = 86400.0
Instant = Annotated[datetime, msgspec.Meta(tz=True)]
Grants = Annotated[list[Grant], msgspec.Meta(max_length=MOST_GRANTS)]


class CreateToken(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """`role` with `scope` is one grant, and `grants` are more. A `role` alone goes wherever the caller is an admin.

    The token never expires later than the caller's does.
    """

    name: Text
    role: Role | None = None
    scope: Text | None = None
    expires_in_seconds: Seconds | None = None
    grants: Grants = []


class Token(Struct):
    """`role` and `scope` are those of the first grant. `last_used_at` is right to the minute."""

    id: str
    name: str
    role: Role
    scope: str
    status: Literal["active", "expired", "revoked"]
    created_by: str
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    last_used_at: datetime | None
    grants: list[Grant]
    person: str | None = None


class NewToken(Token, kw_only=True):
    """The only reply that holds the secret."""

    token: str


class ListTokens(Paged, kw_only=True):
    """`all` adds expired and revoked tokens, and those that CI jobs got by exchange."""

    all: bool = False
    id: Id | None = None


class Named(Struct, forbid_unknown_fields=True):
    """An id, or a name that only one has."""

    name: Id


class OfPerson(Struct, forbid_unknown_fields=True):
    """`person` is the name that single sign-on gives, as a token's `person` shows it."""

    person: Id


class Revoked(Struct):
    tokens: list[Token]


class AddRule(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """An identity token must match every claim. `*` in a value stands for any text.

    `role`, `scope` and `grants` are as for a token. `owner_claim` says which claim names the job's owner, for a CI
    system that the server does not know.
    """

    name: Text
    issuer: Id
    audience: Id
    claims: Annotated[dict[Id, Id], msgspec.Meta(max_length=20)]
    role: Role | None = None
    scope: Text | None = None
    ttl_seconds: Annotated[float, msgspec.Meta(ge=1, le=LONGEST_TTL)] = DEFAULT_TTL
    grants: Grants = []
    owner_claim: Id | None = None


class Rule(Struct):
    """`role` and `scope` are those of the first grant."""

    id: str
    name: str
    issuer: str
    audience: str
    claims: dict[str, str]
    role: Role
    scope: str
    ttl_seconds: float
    created_by: str
    created_at: datetime
    grants: list[Grant]


class TrustRules(Struct):
    rules: list[Rule]


class Exchange(Struct):
    """Of the rules that match, one that covers `state_name` is preferred."""

    id_token: str
    state_name: str | None = None


class ListEvents(Paged, kw_only=True):
    """`action` is a whole action, or the part before its dot."""

    prefix: Text = ""
    state: Text | None = None
    actor: Text | None = None
    action: Text | None = None
    request_id: Text | None = None
    since: Instant | None = None
    until: Instant | None = None


class Event(Struct):
    """`path` is a state's name or a prefix. `actor` is the name of the token with `token_id`."""

    at: datetime
    actor: str
    token_id: str
    action: str
    path: str
    request_id: str
    detail: dict[str, Any]


_TOKENS, _RULES, _ADMIN = "/v1/admin/tokens", "/v1/admin/oidc/rules", Role.ADMIN
TOKENS = Endpoint("GET", _TOKENS, ListTokens, Page[Token], _ADMIN, "List tokens", reach="prefix")
CREATE_TOKEN = Endpoint("POST", f"{_TOKENS}/create", CreateToken, NewToken, _ADMIN, "Create a token", reach="prefix")
REVOKE_TOKEN = Endpoint("POST", f"{_TOKENS}/revoke", Named, Token, _ADMIN, "Revoke a token", reach="prefix")
REVOKE_PERSON = Endpoint(
    "POST", f"{_TOKENS}/revoke-person", OfPerson, Revoked, _ADMIN, "End all of a person's access", reach="platform"
)
TRUST_RULES = Endpoint("GET", _RULES, Empty, TrustRules, _ADMIN, "List trust rules", reach="prefix")
ADD_RULE = Endpoint("POST", f"{_RULES}/add", AddRule, Rule, _ADMIN, "Add a trust rule", reach="prefix")
REMOVE_RULE = Endpoint("POST", f"{_RULES}/remove", Named, Rule, _ADMIN, "Remove a trust rule", reach="prefix")
EXCHANGE = Endpoint(
    "POST", "/v1/oidc/exchange", Exchange, NewToken, Role.OUTPUTS, "Exchange an identity token", reach="public"
)
AUDIT = Endpoint("GET", "/v1/admin/audit", ListEvents, Page[Event], _ADMIN, "List audit events", reach="prefix")
