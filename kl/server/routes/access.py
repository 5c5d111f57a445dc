"""Tokens, trust rules and the audit trail."""

from kl.core.api import access
from kl.core.api.access import (
    AddRule,
    CreateToken,
    Event,
    Exchange,
    ListEvents,
    ListTokens,
    Named,
    NewToken,
    OfPerson,
    Revoked,
    Rule,
    Token,
    TrustRules,
)
from kl.core.api.endpoint import Empty
from kl.core.api.inspect import Page
from kl.server.auth import tokens, trust_rules
from kl.server.auth.exchange import exchange
from kl.server.routes.routing import Call, api
from kl.server.store import audit


@api(access.TOKENS)
def list_tokens(call: Call, request: ListTokens) -> Page[Token]:
    return tokens.listed(call.db, call.caller, request)


@api(access.CREATE_TOKEN)
def create_token(call: Call, request: CreateToken) -> NewToken:
    return tokens.create(call.db, call.caller, request)


@api(access.REVOKE_TOKEN)
def revoke_token(call: Call, request: Named) -> Token:
    return tokens.revoke(call.db, call.caller, request.name)


@api(access.REVOKE_PERSON)
def revoke_person(call: Call, request: OfPerson) -> Revoked:
    return Revoked(tokens.revoke_person(call.db, call.caller, request.person))


@api(access.TRUST_RULES)
def list_rules(call: Call, _: Empty) -> TrustRules:
    return TrustRules(trust_rules.listed(call.db, call.caller))


@api(access.ADD_RULE)
def add_rule(call: Call, request: AddRule) -> Rule:
    return trust_rules.add(call.db, call.caller, request)


@api(access.REMOVE_RULE)
def remove_rule(call: Call, request: Named) -> Rule:
    return trust_rules.remove(call.db, call.caller, request.name)


@api(access.EXCHANGE)
def exchange_token(call: Call, request: Exchange) -> NewToken:
    return exchange(call.db, call.caller, request)


@api(access.AUDIT)
def list_events(call: Call, request: ListEvents) -> Page[Event]:
    return audit.listed(call.db, call.caller, request)


ROUTES = [
    list_tokens,
    create_token,
    revoke_token,
    revoke_person,
    list_rules,
    add_rule,
    remove_rule,
    exchange_token,
    list_events,
]
