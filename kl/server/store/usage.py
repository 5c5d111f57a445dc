"""What is in use and what is reserved, read from counters and never from a state."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

import msgspec

from kl.core.api.endpoint import Role
from kl.core.api.quota import QuotaReply, TypeDimension
from kl.core.names import StateName
from kl.core.patterns import patterns_for_type
from kl.errors import PolicyError
from kl.server.caller import Caller
from kl.server.db.database import Tx
from kl.server.model.holds import Hold
from kl.server.model.quota import ALL_TYPES, Allowance, Level, dimension, judge, matching
from kl.server.store import counters, limits, reservations
from kl.server.store.counters import Count
from kl.server.store.states import StoredState

# A verdict names only the largest reservations, so that its cost and size stay bounded.
_MOST_LISTED = 100


@dataclass(kw_only=True)
class Demand:
    """What a plan or a write asks for. `changes` has the net change for each type, and for ALL_TYPES."""

    changes: Mapping[str, int]
    encrypted: bool = False
    # The asker's own reservation, which lets it pass a limit that has been lowered since.
    own: Hold | None = None
    # True for a write under `own`, which may be a snapshot at a peak.
    may_peak: bool = False
    # Reservations on this state in these groups are the asker's, or end with its write, so they are not counted.
    own_groups: Collection[str | None] = ()
    plan_set: "PlanSet | None" = None


@dataclass
class PlanSet:
    """Plans that are judged as a sum. `rivals` are the live reservations of each tenant, without the set's own."""

    rivals: Mapping[str, list[reservations.Live]]
    # The changes of the plans that are applied earlier, by the path of each environment and tenant.
    earlier: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))

    def add(self, name: StateName, changes: Mapping[str, int]) -> None:
        for path in (name.environment_path, name.tenant):
            self.earlier[path].update(changes)


def assess(tx: Tx, caller: Caller, state: StoredState, demand: Demand | None) -> QuotaReply:
    """Judge a demand against the total, and against the limits on the types that it changes.

    With no demand, the reply tells how things stand, for every limit.
    """
    name = state.name
    in_force = limits.in_force(tx, name)
    if demand and demand.encrypted and in_force.forbid_encrypted:
        raise PolicyError(
            f"Encrypted states are forbidden for {name}, because their resources cannot be counted.",
            "Remove the `encryption` block, or ask an admin to lift the rule with `kl quota set`.",
        )
    patterns = tuple(sorted(in_force.patterns) if demand is None else _touched(in_force.patterns, demand.changes))
    own, own_groups = str(name), demand.own_groups if demand else ()
    plan_set = demand.plan_set if demand else None
    live = plan_set.rivals[name.tenant] if plan_set else reservations.live(tx, name.tenant)
    usage = _Usage(
        in_force=in_force,
        counts=_counts(tx, name, patterns),
        rivals=[each for each in live if each.state_name != own or each.group not in own_groups],
        earlier=plan_set.earlier if plan_set else {},
    )
    total = usage.levels(ALL_TYPES)
    reply = judge(str(name), (total["state"], total["environment"], total["tenant"]), *_asked(demand, ALL_TYPES))
    for pattern in patterns:
        delta, allowance = _asked(demand, pattern)
        for level_name, level in usage.levels(pattern).items():
            if level.soft is not None or level.hard is not None:
                figures = msgspec.structs.asdict(dimension(level, delta, allowance))
                reply.types.append(TypeDimension(level=level_name, type=pattern, **figures))
    # `judge` has settled the status by the totals alone.
    reply.status = None
    reply.unverified = state.encrypted
    shown: Iterable[reservations.Live] = usage.counted.values()
    if demand:
        shown = heapq.nlargest(_MOST_LISTED, shown, key=attrgetter("total"))
    reply.reservations = reservations.described(tx, (each for each in shown if caller.can(Role.READ, each.state_name)))
    reply.wants_details = bool(demand and in_force.patterns)
    return reply.settled()


@dataclass(kw_only=True)
class _Usage:
    in_force: limits.InForce
    # By path, and then by pattern.
    counts: Mapping[str, Mapping[str, Count]]
    rivals: list[reservations.Live]
    earlier: Mapping[str, Mapping[str, int]]
    # The reservations that `levels` has counted so far, by their hold's number.
    counted: dict[int, reservations.Live] = field(default_factory=dict)

    def levels(self, pattern: str) -> dict[str, Level]:
        counted = reservations.counted(self.rivals, pattern)
        self.counted.update({each.number: each for _, each in counted})
        state, environment = self.in_force.paths["state"], self.in_force.paths["environment"] + "/"
        reserved = {
            "state": sum(amount for amount, each in counted if each.state_name == state),
            "environment": sum(amount for amount, each in counted if each.state_name.startswith(environment)),
            "tenant": sum(amount for amount, _ in counted),
        }
        found = {}
        for level, path in self.in_force.paths.items():
            bound = self.in_force.bound(level, pattern)
            count = self.counts[path].get(pattern, Count())
            earlier = matching(pattern, self.earlier.get(path, {}))
            found[level] = Level(count.resources, reserved[level], bound.soft, bound.hard, count.unplanned, earlier)
        return found


def _asked(demand: Demand | None, pattern: str) -> tuple[int | None, Allowance | None]:
    """The change in the types that match, and the asker's reservation for them."""
    if demand is None:
        return None, None
    own = demand.own.allowance(pattern) if demand.own else None
    return matching(pattern, demand.changes), own._replace(may_peak=demand.may_peak) if own else None


def _counts(tx: Tx, name: StateName, patterns: tuple[str, ...]) -> dict[str, dict[str, Count]]:
    """By path, and then by pattern. A pattern without a star is a type's name, and has a counter of its own."""
    starred = tuple(pattern for pattern in patterns if "*" in pattern)
    if not starred:
        return counters.read(tx, name, [ALL_TYPES, *patterns])
    found = counters.read_matching(tx, name, patterns)
    for counts in found.values():
        for resource_type, count in list(counts.items()):
            for pattern in patterns_for_type(starred, resource_type):
                so_far = counts.get(pattern, Count())
                counts[pattern] = Count(so_far.resources + count.resources, so_far.unplanned + count.unplanned)
    return found


def _touched(patterns: tuple[str, ...], changes: Mapping[str, int]) -> list[str]:
    if not patterns:
        return []
    changed = (name for name, change in changes.items() if change and name != ALL_TYPES)
    return sorted({pattern for name in changed for pattern in patterns_for_type(patterns, name)})
