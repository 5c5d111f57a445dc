"""The rules that admins set. Those of one path are stored together, so a check reads at most three rows."""

from collections.abc import Callable
from functools import lru_cache

import msgspec
from sqlalchemy import ColumnElement, bindparam, exists, select

from kl.core.api.endpoint import Role
from kl.core.api.rules import Rule, RuleKind, SetRules, UnsetRules
from kl.core.names import StateName, segments
from kl.core.patterns import require_address_pattern
from kl.core.rules import as_flag
from kl.core.text import one_line
from kl.errors import InvalidInputError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.db.tables import rules, states
from kl.server.model.holds import moment
from kl.server.store import audit
from kl.server.store.states import binding

_MOST_AT_ONE_PATH = 1000
_AT = select(rules.c.body).where(rules.c.path.in_([bindparam(name) for name in ("state", "environment", "tenant")]))

# By kind and pattern.
_RulesAtPath = dict[tuple[RuleKind, str | None], Rule]


@lru_cache(256)
def _parsed(body: str) -> tuple[Rule, ...]:
    return msgspec.json.decode(body, type=tuple[Rule, ...])


def in_force(tx: Tx, name: StateName) -> list[Rule]:
    """The tenant's, the environment's and the state's own. All of them apply: a lower level cannot loosen a rule."""
    paths = {"state": str(name), "environment": name.environment_path, "tenant": name.tenant}
    bodies = tx.execute(_AT.order_by(rules.c.path), paths).scalars()
    return [rule for body in bodies for rule in _parsed(body)]


def requires_approval() -> ColumnElement[bool]:
    """For a query on `states`. No pattern or name can pass for the member, since JSON escapes their quotes."""
    paths = [states.c.name, states.c.tenant + "/" + states.c.environment, states.c.tenant]
    has_rule = rules.c.body.contains('"kind":"require_approval"', autoescape=True)
    return exists().where(rules.c.path.in_(paths), has_rule).correlate(states)


def visible(db: Database, caller: Caller) -> list[Rule]:
    query = select(rules.c.body).where(binding(rules.c.path, caller)).order_by(rules.c.path)
    with db.reading() as tx:
        return [rule for body in tx.execute(query).scalars() for rule in _parsed(body)]


def set_rules(db: Database, caller: Caller, request: SetRules) -> list[Rule]:
    """Returns the rules at that path afterwards."""

    def add(stored: _RulesAtPath, now: float) -> None:
        def put(kind: RuleKind, pattern: str | None = None, limit: int | None = None) -> None:
            same = stored.get((kind, pattern))
            if same is None or same.limit != limit:
                stored[kind, pattern] = Rule(request.path, kind, caller.name, moment(now), pattern, limit)

        if request.max_destroy is not None:
            put("max_destroy", limit=request.max_destroy)
        for pattern in request.protect:
            require_address_pattern(pattern)
            put("protect", pattern)
        if request.require_approval:
            put("require_approval")
        if len(stored) > _MOST_AT_ONE_PATH:
            raise InvalidInputError(f"One level takes at most {_MOST_AT_ONE_PATH:,} rules.", "Use patterns with *.")

    return _edit(db, caller, request.path, add)


def unset_rules(db: Database, caller: Caller, request: UnsetRules) -> list[Rule]:
    """Returns the rules at that path afterwards."""

    def remove(stored: _RulesAtPath, _: float) -> None:
        for pattern in dict.fromkeys(request.protect):
            if stored.pop(("protect", pattern), None) is None:
                raise InvalidInputError(
                    f"{request.path} has no rule that protects {one_line(pattern)}. Nothing was changed.",
                    "The list of rules shows where each is set.",
                )
        if request.max_destroy:
            stored.pop(("max_destroy", None), None)
        if request.require_approval:
            stored.pop(("require_approval", None), None)
        if request.all:
            stored.clear()

    return _edit(db, caller, request.path, remove)


def _edit(db: Database, caller: Caller, path: str, edit: Callable[[_RulesAtPath, float], None]) -> list[Rule]:
    segments(path, "tenant, environment or state")
    caller.require(Role.ADMIN, path)
    with db.writing() as tx:
        tx.serialize(f"rules {path}")
        before = _parsed(tx.execute(select(rules.c.body).filter_by(path=path)).scalar() or "[]")
        edited = {(rule.kind, rule.pattern): rule for rule in before}
        edit(edited, tx.now)
        after = sorted(edited.values(), key=lambda rule: (rule.kind, rule.pattern or ""))
        tx.execute(rules.delete().filter_by(path=path))
        if after:
            tx.execute(rules.insert(), {"path": path, "body": msgspec.json.encode(after).decode()})
        if added := [as_flag(rule) for rule in after if rule not in before]:
            audit.record(tx, caller, "rule.set", path, rules=added)
        if removed := [as_flag(rule) for rule in before if (rule.kind, rule.pattern) not in edited]:
            audit.record(tx, caller, "rule.unset", path, rules=removed)
    return after
