"""Everything that can hold a state, and who must wait for whom."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from enum import Enum, auto

from msgspec import Struct, field

from kl.core.api.holds import Kind
from kl.core.api.slices import Scope
from kl.server.model.conflicts import clash
from kl.server.model.quota import ALL_TYPES, Allowance, Reserved, matching

PLAN_OPERATIONS = ("OperationTypePlan", "plan")
APPLY_OPERATIONS = ("OperationTypeApply", "apply")
# Follows a stored commit if what was applied differs from it, as in `git describe --dirty`.
DIRTY = "-dirty"


def commit_label(commit: str, *, uncommitted: bool) -> str:
    return commit + DIRTY if commit and uncommitted else commit


class Label(Struct, kw_only=True):
    """What the client said of itself. It is shown to whoever has to wait, and is not verified."""

    who: str = ""
    reason: str = ""
    link: str = ""
    git_commit: str = ""
    binary_version: str = ""


class Term(Struct, kw_only=True):
    """Times are seconds since the epoch. Each renewal lasts `lease` seconds; with no lease, a hold never expires."""

    created_at: float = 0
    renewed_at: float = 0
    expires_at: float | None = None
    ended_at: float | None = None
    lease: float | None = None

    def has_expired(self, now: float) -> bool:
        return self.expires_at is not None and self.expires_at <= now


class BinaryLock(Struct, kw_only=True):
    """The binary's own lock. Under a run, it joins the run and does not become a second hold."""

    # A LOCK whose address carries this ticket joins the run.
    ticket: str | None = None
    # For a saved plan whose lock address has no ticket: the next apply LOCK of the same token and user joins.
    adopt: bool = False
    # The id that the binary chose for its lock, and sends with each write.
    client_id: str | None = None
    # True from the binary's LOCK until its UNLOCK.
    attached: bool = False


class Progress(Struct, kw_only=True):
    """What has been stored under a hold."""

    wrote: bool = False
    # The net change in the number of resources: for each type, and for ALL_TYPES.
    used: dict[str, int] = {}
    # How many objects have been destroyed. They are counted only while a rule is in force.
    destroyed: int = 0
    # The reason for which an admin let this apply break rules.
    override_reason: str | None = None
    # The review of the plan that is being applied.
    review_id: str | None = None
    # The newest version that the holder has seen or written. If a write of theirs is refused, it descends from this.
    base_version: int = 0


class Purpose(Enum):
    """What a hold is for, as far as conflicts go. A lock and a run differ only in who takes them."""

    PLAN = auto()
    SCOPED_PLAN = auto()
    # Any lock that may write: also `import`, `state rm` and the like.
    APPLY = auto()
    SCOPED_APPLY = auto()
    SOFT_LOCK = auto()
    WAITER = auto()
    RESERVATION = auto()


class Hold(Struct, kw_only=True):
    """A lock, run, soft lock, reservation or waiter. `id` is the client's name for it, and `number` the store's."""

    number: int = 0
    kind: Kind
    id: str
    # The name of the token that took it.
    actor: str = ""
    operation: str = ""
    # None for the whole state.
    scope: Scope | None = None
    # The soft lock that a lock or run works under.
    soft_lock_id: str | None = None
    # A soft lock from `kl state lock` outlasts applies. One that a plan took ends with that plan's apply.
    by_hand: bool = False
    reserved: Reserved | None = None
    label: Label = field(default_factory=Label)
    term: Term = field(default_factory=Term)
    binary: BinaryLock = field(default_factory=BinaryLock)
    progress: Progress = field(default_factory=Progress)

    @property
    def is_lock(self) -> bool:
        return self.kind in ("lock", "run")

    @property
    def is_plan(self) -> bool:
        return self.is_lock and self.operation in PLAN_OPERATIONS

    @property
    def is_whole_lock(self) -> bool:
        return self.is_lock and self.scope is None

    @property
    def purpose(self) -> Purpose:
        if self.is_plan:
            return Purpose.SCOPED_PLAN if self.scope else Purpose.PLAN
        if self.is_lock:
            return Purpose.SCOPED_APPLY if self.scope else Purpose.APPLY
        return Purpose[self.kind.upper()]

    @property
    def is_shown(self) -> bool:
        """A waiter counts only from its second try: a client without --lock-timeout tries once and goes away."""
        return self.kind != "waiter" or self.term.renewed_at > self.term.created_at

    def allowance(self, pattern: str = ALL_TYPES) -> Allowance | None:
        """Its reservation, for the types that match. None if it has none, or if the client sent no counts by type."""
        reserved, used = self.reserved, matching(pattern, self.progress.used)
        if reserved and pattern == ALL_TYPES:
            return Allowance(reserved.growth, used, peak=reserved.peak)
        if reserved is None or reserved.types is None:
            return None
        growth = matching(pattern, {name: each.growth for name, each in reserved.types.items()})
        return Allowance(
            growth, used, peak=matching(pattern, {name: each.peak for name, each in reserved.types.items()})
        )


class When(Enum):
    """The condition under which one hold blocks another."""

    ALWAYS = auto()
    SCOPES_OVERLAP = auto()
    # The scopes overlap, and the two do not belong to the same soft lock.
    OVERLAP_AND_NOT_SAME_SOFT_LOCK = auto()
    WAITER_HAS_RETRIED = auto()


# What is held -> what is wanted -> when it must wait. A pair that is not listed never waits.
CONFLICTS: dict[Purpose, dict[Purpose, When]] = {
    Purpose.PLAN: {
        Purpose.PLAN: When.ALWAYS,
        Purpose.APPLY: When.ALWAYS,
        Purpose.SCOPED_APPLY: When.ALWAYS,
    },
    # It reads a fixed version, and its freshness is checked when it is applied.
    Purpose.SCOPED_PLAN: {},
    Purpose.APPLY: {
        Purpose.PLAN: When.ALWAYS,
        Purpose.SCOPED_PLAN: When.ALWAYS,
        Purpose.APPLY: When.ALWAYS,
        Purpose.SCOPED_APPLY: When.ALWAYS,
        Purpose.SOFT_LOCK: When.OVERLAP_AND_NOT_SAME_SOFT_LOCK,
    },
    Purpose.SCOPED_APPLY: {
        Purpose.PLAN: When.ALWAYS,
        Purpose.APPLY: When.ALWAYS,
        Purpose.SCOPED_APPLY: When.SCOPES_OVERLAP,
        Purpose.SOFT_LOCK: When.OVERLAP_AND_NOT_SAME_SOFT_LOCK,
    },
    # It keeps the state as it was planned, so others may still plan.
    Purpose.SOFT_LOCK: {
        Purpose.APPLY: When.OVERLAP_AND_NOT_SAME_SOFT_LOCK,
        Purpose.SCOPED_APPLY: When.OVERLAP_AND_NOT_SAME_SOFT_LOCK,
        Purpose.SOFT_LOCK: When.OVERLAP_AND_NOT_SAME_SOFT_LOCK,
    },
    # Otherwise a steady stream of scoped applies would keep a request for the whole state waiting for ever.
    Purpose.WAITER: {Purpose.SCOPED_APPLY: When.WAITER_HAS_RETRIED},
    # It holds quota, and not the state.
    Purpose.RESERVATION: {},
}


def blocks(held: Hold, wanted: Hold) -> bool:
    """Whether `wanted` must wait until `held` ends."""
    match CONFLICTS[held.purpose].get(wanted.purpose):
        case None:
            return False
        case When.ALWAYS:
            return True
        case When.WAITER_HAS_RETRIED:
            return held.is_shown
        case When.SCOPES_OVERLAP:
            return _overlap(held, wanted)
        case When.OVERLAP_AND_NOT_SAME_SOFT_LOCK:
            return _soft_lock_of(held) != _soft_lock_of(wanted) and _overlap(held, wanted)


def _overlap(first: Hold, second: Hold) -> bool:
    if first.scope is None or second.scope is None:
        return True
    return clash(first.scope, second.scope) is not None


def _soft_lock_of(hold: Hold) -> str | None:
    return hold.id if hold.kind == "soft_lock" else hold.soft_lock_id


def blockers(holds: Iterable[Hold], wanted: Hold) -> list[Hold]:
    """A soft lock comes first, since it outlasts any lock under it."""
    return sorted((held for held in holds if blocks(held, wanted)), key=lambda held: held.kind != "soft_lock")


def write_blockers(holds: Iterable[Hold], lock: Hold | None, soft_lock_id: str | None) -> list[Hold]:
    """Who stands in the way of a whole-state write made under `lock`, or under none."""
    writer = Hold(kind="lock", id="", soft_lock_id=soft_lock_id)
    return blockers((held for held in holds if held is not lock), writer)


def reserved_applies_under(holds: Iterable[Hold], soft_lock_id: str | None) -> list[Hold]:
    """The applies under a soft lock that have a reservation of their own."""
    return [hold for hold in holds if soft_lock_id and hold.soft_lock_id == soft_lock_id and hold.reserved]


def inherited_reservation(
    holds: Sequence[Hold], actor: str, soft_lock_id: str | None, *, scoped: bool
) -> Reserved | None:
    """What a new apply takes over: its soft lock's reservation, or else one that its token made for this state."""
    if reserved_applies_under(holds, soft_lock_id):
        return None
    for hold in holds:
        if hold.kind == "soft_lock" and hold.id == soft_lock_id and hold.reserved:
            return hold.reserved
    own = (hold.reserved for hold in holds if hold.kind == "reservation" and hold.actor == actor)
    return None if scoped else next(own, None)


def quota_group(hold: Hold) -> str | None:
    """Whole-state plans are one group, because the first to be applied makes the others stale."""
    return None if hold.scope is None else hold.id


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
