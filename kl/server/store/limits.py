"""The limits that admins set. Those of one path share a row, so a check reads a few rows however many there are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import bindparam, select

from kl.core.api.endpoint import Role
from kl.core.api.quota import Limit, Limits, LimitScope, SetLimit, UnsetLimit
from kl.core.names import StateName, segments
from kl.core.patterns import require_type_pattern
from kl.errors import ForbiddenError, InvalidInputError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.db.tables import limits
from kl.server.model.quota import ALL_TYPES
from kl.server.store import audit
from kl.server.store.counters import paths_of
from kl.server.store.states import binding

_MOST_TYPES_AT_ONE_PATH = 1000
_AT = select(limits).where(limits.c.path.in_([bindparam(name) for name in ("state", "environment", "tenant")]))


class _Figures(msgspec.Struct, frozen=True, omit_defaults=True):
    soft: int | None = None
    hard: int | None = None
    ceiling: int | None = None


class Bound(NamedTuple):
    """The limit that holds at one level. `hard` is at most `ceiling`, and `set_on` is the path that it comes from."""

    soft: int | None
    hard: int | None
    ceiling: int | None
    set_on: str

    def admin_for(self, count: int) -> str:
        """The path whose admin may accept this count, which is over `hard`. Empty is the whole server."""
        return "" if self.ceiling is not None and count > self.ceiling else self.set_on


@dataclass
class InForce:
    """The limits on one state. `rows` are keyed by path and `each_state`."""

    paths: dict[str, str]
    rows: dict[tuple[str, bool], Any]

    @property
    def forbid_encrypted(self) -> bool:
        return any(row.forbid_encrypted for row in self.rows.values())

    @property
    def patterns(self) -> tuple[str, ...]:
        """The type patterns that have a limit at any level."""
        return _patterns(tuple(row.types for row in self.rows.values() if row.types))

    def bound(self, level: str, pattern: str) -> Bound:
        """Each figure that a state lacks comes from its environment's default, and then from its tenant's."""
        sources = [(self.paths[level], False)]
        if level == "state":
            sources += [(self.paths["environment"], True), (self.paths["tenant"], True)]
        soft = hard = ceiling = None
        set_on = self.paths[level]
        for source in sources:
            figures = _figures(self.rows.get(source), pattern)
            soft = figures.soft if soft is None else soft
            ceiling = figures.ceiling if ceiling is None else ceiling
            if hard is None and figures.hard is not None:
                hard, set_on = figures.hard, source[0]
        if ceiling is not None and (hard is None or hard > ceiling):
            hard = ceiling
        return Bound(soft, hard, ceiling, set_on)


@lru_cache(256)
def _by_pattern(types: str | None) -> Mapping[str, _Figures]:
    return msgspec.json.decode(types or "{}", type=dict[str, _Figures])


@lru_cache(256)
def _patterns(columns: tuple[str, ...]) -> tuple[str, ...]:
    return tuple({pattern for types in columns for pattern in _by_pattern(types)})


def _figures(row: Any, pattern: str) -> _Figures:
    if row is None:
        return _Figures()
    if pattern == ALL_TYPES:
        return _Figures(row.soft, row.hard, row.ceiling)
    return _by_pattern(row.types).get(pattern, _Figures())


def _as_limit(scope: LimitScope, row: Any) -> Limit:
    figures = _figures(row, scope.type or ALL_TYPES)
    return Limit(
        scope.path,
        scope.each_state,
        soft=figures.soft,
        hard=figures.hard,
        forbid_encrypted=bool(row and row.forbid_encrypted and scope.type is None),
        ceiling=figures.ceiling,
        type=scope.type,
    )


def in_force(tx: Tx, name: StateName) -> InForce:
    paths = paths_of(name)
    return InForce(paths, {(row.path, row.each_state): row for row in tx.execute(_AT, paths)})


def visible(db: Database, caller: Caller) -> Limits:
    query = select(limits).where(binding(limits.c.path, caller)).order_by(limits.c.path, limits.c.each_state)
    with db.reading() as tx:
        rows = tx.execute(query).all()
    totals = (_as_limit(LimitScope(row.path, row.each_state), row) for row in rows)
    by_type = [
        _as_limit(LimitScope(row.path, row.each_state, type=pattern), row)
        for row in rows
        for pattern in sorted(_by_pattern(row.types))
    ]
    return Limits([limit for limit in totals if not limit.is_blank], by_type)


def set_limit(db: Database, caller: Caller, request: SetLimit) -> Limit:
    if request.ceiling is not None and (request.each_state or "/" in request.path):
        raise InvalidInputError("A ceiling is on a tenant's total.", "Give it with --tenant, and without --each-state.")
    if request.type is not None and request.forbid_encrypted is not None:
        raise InvalidInputError("Encryption is forbidden or allowed for all types at once.", "Leave out --type.")
    given = {field: getattr(request, field) for field in ("soft", "hard", "ceiling", "forbid_encrypted")}
    changes = {field: value for field, value in given.items() if value is not None}

    def edit(stored: Limit) -> Limit:
        limit = msgspec.structs.replace(stored, **changes)
        if request.hard is not None and limit.ceiling is not None and request.hard > limit.ceiling:
            raise ForbiddenError(
                f"A hard limit of {request.hard:,} would be above the ceiling of {limit.ceiling:,} on {limit.path}.",
                "Only an admin of the whole server can raise that, with `kl quota set --ceiling`.",
            )
        if limit.soft is not None and limit.hard is not None and limit.soft > limit.hard:
            raise InvalidInputError(
                f"The soft limit of {limit.soft:,} would be above the hard limit of {limit.hard:,}.",
                "Give both together, or remove the stored limit first.",
            )
        return limit

    return _edit(db, caller, request, "limit.set", edit)


def unset_limit(db: Database, caller: Caller, request: UnsetLimit) -> Limit:
    """A ceiling goes only when it is named."""
    changes: dict[str, Any] = {request.only: None} if request.only else {"soft": None, "hard": None}
    if request.only is None:
        changes["forbid_encrypted"] = False
    return _edit(db, caller, request, "limit.unset", lambda limit: msgspec.structs.replace(limit, **changes))


def _edit(db: Database, caller: Caller, scope: LimitScope, action: str, edit: Callable[[Limit], Limit]) -> Limit:
    parts = segments(scope.path, "tenant, environment or state")
    caller.require(Role.ADMIN, scope.path)
    if scope.each_state and len(parts) > 2:
        raise InvalidInputError("A default for each state belongs to an environment or a tenant.", "Name one of those.")
    if scope.type is not None:
        require_type_pattern(scope.type)
    with db.writing() as tx:
        tx.serialize(f"quota {parts[0]}")
        row = tx.execute(select(limits).filter_by(path=scope.path, each_state=scope.each_state)).first()
        before = _as_limit(scope, row)
        limit = edit(before)
        if limit.ceiling != before.ceiling:
            caller.require(Role.ADMIN, "", "Changing a ceiling")
        if before.forbid_encrypted and not limit.forbid_encrypted and _has_ceiling(row):
            # An encrypted state cannot be counted, so it would be a way round the ceiling.
            caller.require(Role.ADMIN, "", "Allowing encrypted states under a ceiling")
        _store(tx, limit, row)
        detail = msgspec.structs.asdict(limit)
        audit.record(tx, caller, action, detail.pop("path"), **detail)
    return limit


def _has_ceiling(row: Any) -> bool:
    return row.ceiling is not None or any(each.ceiling is not None for each in _by_pattern(row.types).values())


def _store(tx: Tx, limit: Limit, row: Any) -> None:
    types = dict(_by_pattern(row.types if row else None))
    total = limit if limit.type is None else _as_limit(LimitScope(limit.path, limit.each_state), row)
    if limit.type is not None:
        types[limit.type] = _Figures(limit.soft, limit.hard, limit.ceiling)
        if limit.is_blank:
            del types[limit.type]
    if len(types) > _MOST_TYPES_AT_ONE_PATH:
        raise InvalidInputError(f"One level takes at most {_MOST_TYPES_AT_ONE_PATH:,} limits.", "Use patterns with *.")
    tx.execute(limits.delete().filter_by(path=limit.path, each_state=limit.each_state))
    if types or not total.is_blank:
        values = {name: value for name, value in msgspec.structs.asdict(total).items() if name != "type"}
        tx.execute(limits.insert(), values | {"types": msgspec.json.encode(types).decode() if types else None})
