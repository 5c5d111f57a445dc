"""Usage against limits at any level, and how it has grown."""

from collections.abc import Iterator
from datetime import date, timedelta
from functools import cache, partial
from typing import Literal, NamedTuple

from kl.core.api.endpoint import Role
from kl.core.api.quota import Reservation
from kl.core.names import LEVELS, covers, level_of
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.model.holds import moment
from kl.server.model.quota import ALL_TYPES, matching
from kl.server.store import levels, reservations
from kl.server.store.levels import DAY
from kl.server.store.limits import InForce

_NEAR_SHARE = 0.8


class Usage(NamedTuple):
    """`type` is a limit's pattern, or None for all resources."""

    path: str
    type: str | None
    current: int
    reserved: int
    soft: int | None
    hard: int | None

    @property
    def used(self) -> int:
        return self.current + self.reserved

    @property
    def limit(self) -> int | None:
        return self.soft if self.hard is None else self.hard

    @property
    def share(self) -> float:
        return 0 if self.limit is None else self.used / max(self.limit, 1)

    @property
    def status(self) -> Literal["ok", "near", "full"]:
        """Full means that nothing more fits."""
        used = self.used
        if used and self.hard is not None and used >= self.hard:
            return "full"
        return "near" if self.share >= _NEAR_SHARE or (self.soft is not None and used > self.soft) else "ok"

    @property
    def nearest_limit(self) -> int | None:
        """The one that `standing` speaks of."""
        return self.soft if self.status != "full" and self._is_over(self.soft) else self.limit

    @property
    def standing(self) -> str:
        if self._is_over(self.hard):
            return "over its limit"
        if self.status == "full":
            return "at its limit"
        return "over its soft limit" if self._is_over(self.soft) else "near its limit"

    def _is_over(self, limit: int | None) -> bool:
        return limit is not None and self.used > limit


class Level(NamedTuple):
    """`usages` starts with the total. `children` has the totals of the level below, from the cursor on.

    `above` has the limits of the higher levels, which bind this one too.
    """

    usages: list[Usage]
    above: list[Usage]
    children: list[Usage]
    types: list[tuple[str, int]]
    reservations: list[Reservation]


class _Reader:
    def __init__(self, tx: Tx, caller: Caller) -> None:
        self.limits = levels.limit_rows(tx, caller)
        self.reserving = reservations.live(tx)
        self._counted = cache(partial(reservations.counted, self.reserving))

    def in_force(self, path: str) -> InForce:
        parts = path.split("/")
        paths = {"tenant": parts[0], "environment": "/".join(parts[:2]), "state": path}
        keys = [(each, each_state) for each in paths.values() for each_state in (False, True)]
        return InForce(paths, {key: self.limits[key] for key in keys if key in self.limits})

    def reserved_under(self, path: str, pattern: str) -> list[tuple[int, reservations.Live]]:
        if level_of(path) == "state":
            # A state's own figures leave out the states whose names merely start with its name.
            return [(amount, each) for amount, each in self._counted(pattern) if each.state_name == path]
        return [(amount, each) for amount, each in self._counted(pattern) if covers(path, each.state_name)]

    def usage(self, path: str, pattern: str, counts: dict[str, int]) -> Usage:
        bound = self.in_force(path).bound(level_of(path), pattern)
        reserved = sum(amount for amount, _ in self.reserved_under(path, pattern))
        named = None if pattern == ALL_TYPES else pattern
        return Usage(path, named, matching(pattern, counts), reserved, bound.soft, bound.hard)

    def usages(self, path: str, counts: dict[str, int]) -> list[Usage]:
        found = [self.usage(path, pattern, counts) for pattern in [ALL_TYPES, *sorted(self.in_force(path).patterns)]]
        return [usage for usage in found if usage.type is None or usage.limit is not None]


def levels_above(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[:depth]) for depth in (1, 2) if depth < len(parts)]


def is_visible(caller: Caller, path: str) -> bool:
    """A reader also sees the levels above its states, since their limits bind it."""
    readable = (grant.prefix for grant in caller.all_grants if grant.role.includes(Role.READ))
    return caller.can(Role.READ, path) or (level_of(path) != "state" and any(covers(path, each) for each in readable))


def level(db: Database, caller: Caller, path: str, after: str, limit: int) -> Level:
    """The empty path has the tenants as its children, and no figures of its own."""
    if path and not is_visible(caller, path):
        caller.require(Role.READ, path)
    with db.reading() as tx:
        reader = _Reader(tx, caller)
        below = _children(tx, caller, reader, path, after, limit)
        totals = levels.counts(tx, below, totals_only=True)
        children = [reader.usage(child, ALL_TYPES, totals[child]) for child in below]
        if not path:
            return Level([], [], children, [], [])
        higher = levels_above(path)
        by_path = levels.counts(tx, [path, *higher])
        held = (each for _, each in reader.reserved_under(path, ALL_TYPES) if caller.can(Role.READ, each.state_name))
        listed = reservations.described(tx, held)
    counts = by_path[path]
    above = [
        usage for each in reversed(higher) for usage in reader.usages(each, by_path[each]) if usage.limit is not None
    ]
    types = sorted((each for each in counts.items() if each[0] != ALL_TYPES), key=lambda each: (-each[1], each[0]))
    return Level(reader.usages(path, counts), above, children, types if caller.can(Role.READ, path) else [], listed)


def _children(tx: Tx, caller: Caller, reader: _Reader, path: str, after: str, limit: int) -> list[str]:
    """A level that has a limit is listed even before it has a state."""
    depth = len(path.split("/")) if path else 0
    if depth > 2:
        return []
    stored = levels.children(tx, caller, path, after, limit)
    limited = {each for each, _ in reader.limits if covers(path, each) and each != path}
    if depth < 2:
        limited = {"/".join(each.split("/")[: depth + 1]) for each in limited}
    return sorted(each for each in {*stored, *limited} if each > after)[:limit]


def near_limits(db: Database, caller: Caller) -> list[Usage]:
    """Fullest first."""
    with db.reading() as tx:
        reader = _Reader(tx, caller)
        paths = {path for path, each_state in reader.limits if not each_state}
        for path in (path for path, each_state in reader.limits if each_state):
            paths.update(_states_near_default(tx, caller, reader, path))
        counts = levels.counts(tx, paths)
    usages = (usage for path in sorted(paths) for usage in reader.usages(path, counts[path]))
    return sorted((usage for usage in usages if usage.status != "ok"), key=lambda usage: -usage.share)


def _states_near_default(tx: Tx, caller: Caller, reader: _Reader, path: str) -> Iterator[str]:
    """A default for each state can bind thousands, so the database picks those that are large enough to matter."""
    default = InForce(dict.fromkeys(LEVELS, path), {(path, True): reader.limits[path, True]})
    for pattern in [ALL_TYPES, *default.patterns]:
        bound = default.bound("state", pattern)
        if figures := [figure for figure in (bound.soft, bound.hard) if figure is not None]:
            yield from levels.states_with_at_least(tx, caller, path, pattern, _NEAR_SHARE * min(figures))
    names = (each.state_name for each in reader.reserving)
    yield from (name for name in names if covers(path, name) and caller.can(Role.READ, name))


def daily_totals(db: Database, caller: Caller, path: str, current: int, days: int) -> list[tuple[date, int]]:
    """The count at the end of each day in UTC, oldest first, worked back from today's by what each version added."""
    caller.require(Role.READ, path)
    with db.reading() as tx:
        today = int(tx.now // DAY)
        growth = levels.growth_by_day(tx, path, today - days + 1)
    totals = []
    for age in range(days):
        totals.append((moment(today * DAY).date() - timedelta(age), current))
        current -= growth.get(today - age, 0)
    return totals[::-1]
