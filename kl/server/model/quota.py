"""The one decision on quota, for preflights and for writes."""

from collections.abc import Mapping
from typing import NamedTuple

from kl.core.api.quota import Dimension, QuotaReply
from kl.core.patterns import matches_type

# In the middle of an apply, a count may reach this many times its hard limit. See `_passes_over_limit`.
PEAK_FACTOR = 2
# Stands for the total, wherever counts or limits are kept by type.
ALL_TYPES = "*"


class TypeReserved(NamedTuple):
    growth: int
    peak: int


class Reserved(NamedTuple):
    """What a plan was admitted for.

    `growth` is its net change in the number of resources. `peak` is the most that its apply can stand above its
    start: when everything is created and nothing is destroyed yet. `peak` and `types` are None if the check gave only
    a net change.
    """

    growth: int
    peak: int | None = None
    types: Mapping[str, TypeReserved] | None = None


class Level(NamedTuple):
    """A state, an environment or a tenant.

    `reserved` is what other plans have set aside. `unplanned` is the part of `current` that applies stored beyond
    their admitted growth: a peak that is under way, or one that never came down. `earlier` is the net change of the
    plans of the same set that are applied first.
    """

    current: int = 0
    reserved: int = 0
    soft: int | None = None
    hard: int | None = None
    unplanned: int = 0
    earlier: int = 0


class Allowance(NamedTuple):
    """A reservation as it bears on one limit. `used` is the net change that its apply has stored so far."""

    growth: int
    used: int = 0
    # True for a write, which may be a snapshot taken at a peak. A plan is judged by its end result.
    may_peak: bool = False
    peak: int | None = None

    @property
    def outstanding(self) -> int:
        """How many of the reserved resources have yet to be stored."""
        return max(0, self.growth - self.used)

    def unplanned(self, delta: int) -> int:
        """What a further change adds to `Level.unplanned`, or takes from it."""
        return self._beyond_plan(self.used + delta) - self._beyond_plan(self.used)

    def _beyond_plan(self, used: int) -> int:
        if used > 0:
            return max(0, used - max(0, self.growth))
        # A dip below the planned result does not count as shrinking, because the apply may rise from it again.
        return max(used, min(0, self.growth))


def matching(pattern: str, counts: Mapping[str, int]) -> int:
    """The sum over the types that the pattern matches."""
    if pattern == ALL_TYPES or "*" not in pattern:
        return counts.get(pattern, 0)
    return sum(count for name, count in counts.items() if count and name != ALL_TYPES and matches_type(pattern, name))


def judge(
    state_name: str, levels: tuple[Level, Level, Level], delta: int | None, allowance: Allowance | None = None
) -> QuotaReply:
    """With no `delta` nothing is asked for, and the reply tells how things stand."""
    state, environment, tenant = (dimension(level, delta, allowance) for level in levels)
    return QuotaReply(state_name, state, environment, tenant=tenant).settled()


def dimension(level: Level, delta: int | None, allowance: Allowance | None) -> Dimension:
    planned = level.earlier + (delta or 0)
    projected = level.current + level.reserved + planned
    over = level.hard is not None and projected > level.hard
    return Dimension(
        current=level.current,
        reserved=level.reserved,
        planned_delta=planned,
        projected=projected,
        soft_limit=level.soft,
        hard_limit=level.hard,
        remaining_soft=None if level.soft is None else level.soft - projected,
        remaining_hard=None if level.hard is None else level.hard - projected,
        unlimited=level.soft is None and level.hard is None,
        soft_exceeded=level.soft is not None and projected > level.soft,
        hard_exceeded=over and (delta is None or not _passes_over_limit(level, delta, allowance)),
    )


def _passes_over_limit(level: Level, delta: int, allowance: Allowance | None) -> bool:
    """Whether a change is admitted although the level ends up over its hard limit.

    It is if it adds nothing, or stays within what its plan reserved. A write is also admitted at its plan's peak: an
    apply that swaps 10 resources for 10 others may create the new ones first, and write a snapshot with all 20.
    """
    if delta <= 0 or level.earlier + delta <= 0:
        return True
    if allowance is None:
        return False
    # A reservation was admitted beside the set's earlier plans as they were then. They may have grown since.
    above_start = allowance.used + delta + max(0, level.earlier)
    if above_start <= allowance.growth:
        return True
    if not allowance.may_peak or (allowance.peak is not None and above_start > allowance.peak):
        return False
    # The server cannot tell that the plan which was admitted is the one being applied, so a peak has a cap too. A
    # level that is over a lowered limit needs a cap above its count. Earlier peaks are left out of that count:
    # otherwise each apply that stays at its peak would double the cap for the next.
    own_planned = min(allowance.used, max(0, allowance.growth))
    count_before = level.current - own_planned - max(level.unplanned, allowance.used - own_planned)
    return level.current + delta <= PEAK_FACTOR * max(level.hard or 0, count_before)
