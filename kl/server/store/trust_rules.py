"""Stored trust rules. `terms` are a rule's name, issuer, audience and ttl_seconds."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from sqlalchemy import select

from kl.core.api.access import Rule
from kl.core.api.endpoint import Role
from kl.core.api.grants import Grant
from kl.server.caller import Caller
from kl.server.db.database import Tx
from kl.server.db.tables import trust_rules
from kl.server.model.holds import moment
from kl.server.store import grants


def _rule(row: Any) -> Rule:
    fields = row._asdict()
    del fields["more_grants"]
    decoded = {"claims": msgspec.json.decode(row.claims), "role": Role(row.role), "created_at": moment(row.created_at)}
    return Rule(**fields | decoded, grants=grants.grants_of(row))


def _columns(terms: Mapping[str, Any], claims: Mapping[str, str], given: Sequence[Grant]) -> dict[str, Any]:
    return {**terms, **grants.as_columns(given), "claims": msgspec.json.encode(claims, order="sorted").decode()}


def managed(tx: Tx, caller: Caller) -> list[Rule]:
    return [_rule(row) for row in grants.managed(tx, caller, trust_rules)]


def named(tx: Tx, caller: Caller, name: str) -> Rule | None:
    row = grants.named(tx, caller, trust_rules, name)
    return _rule(row) if row else None


def of_issuer(tx: Tx, issuer: str) -> list[Rule]:
    query = select(trust_rules).filter_by(issuer=issuer).order_by(trust_rules.c.created_at, trust_rules.c.id)
    return [_rule(row) for row in tx.execute(query)]


def exists(tx: Tx, rule_id: str) -> bool:
    return tx.execute(select(trust_rules.c.id).filter_by(id=rule_id)).first() is not None


def find_same(tx: Tx, terms: Mapping[str, Any], claims: Mapping[str, str], given: Sequence[Grant]) -> Rule | None:
    row = tx.execute(select(trust_rules).filter_by(**_columns(terms, claims, given))).first()
    return _rule(row) if row else None


def add(tx: Tx, caller: Caller, terms: Mapping[str, Any], claims: Mapping[str, str], given: Sequence[Grant]) -> Rule:
    grants.require_unused(tx, trust_rules, terms["name"], given)
    made = {"id": secrets.token_hex(6), "created_by": caller.name, "created_at": tx.now}
    return _rule(tx.execute(trust_rules.insert().returning(trust_rules), _columns(terms, claims, given) | made).one())


def remove(tx: Tx, rule_id: str) -> None:
    tx.execute(trust_rules.delete().filter_by(id=rule_id))
