"""Quota checks, reservations and limits."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from kl.core.api.endpoint import MOST_PLANS, Count, Delta, Empty, Endpoint, Id, OfState, Role, Seconds, Text
from kl.core.api.rules import BrokenRule, Reason, Removal

TypeName = Annotated[str, Meta(max_length=200, pattern=r"\A[^\x00]*\Z")]
Status = Literal["ok", "soft_exceeded", "hard_exceeded"]


class Dimension(Struct):
    """One level's figures. `projected` is current + reserved + planned_delta, and `remaining_*` is measured from it."""

    current: int = 0
    reserved: int = 0
    planned_delta: int = 0
    projected: int = 0
    soft_limit: int | None = None
    hard_limit: int | None = None
    remaining_soft: int | None = None
    remaining_hard: int | None = None
    unlimited: bool = False
    soft_exceeded: bool = False
    hard_exceeded: bool = False


class TypeDimension(Dimension, kw_only=True):
    """The figures of one limit by type. `type` is its pattern, and `level` is state, environment or tenant."""

    level: str
    type: str


class Reservation(Struct):
    """`amount` is what is set aside in all, and `types` what is set aside for each type."""

    id: str
    state_name: str
    holder: str
    amount: int
    expires_at: datetime | None
    types: dict[str, int] = {}


class QuotaReply(Struct):
    """`settled()` works `status` out from the figures, where it is missing."""

    state_name: str
    state: Dimension
    environment: Dimension
    status: Status | None = None
    tenant: Dimension | None = None
    unverified: bool = False
    reservations: list[Reservation] = []
    reservation_id: str | None = None
    # For a plan or a write, only the limits on the types that it changes.
    types: list[TypeDimension] = []
    broken_rules: list[BrokenRule] = []
    # Rules or limits by type are in force, and a check that came without `details` was not held to them.
    wants_details: bool = False

    @property
    def admitted(self) -> bool:
        return self.settled().status != "hard_exceeded" and not self.standing_rules()

    def standing_rules(self) -> list[BrokenRule]:
        """The broken rules that were not overridden."""
        return [broken for broken in self.broken_rules if not broken.overridden]

    def dimensions(self) -> list[tuple[str, str | None, Dimension]]:
        """Level, type pattern and figures: the totals, whose pattern is None, and then the limits by type."""
        totals: list[tuple[str, str | None, Dimension]] = [(name, None, level) for name, level in self.levels()]
        return totals + [(each.level, each.type, each) for each in self.types]

    def levels(self) -> list[tuple[str, Dimension]]:
        named = [("state", self.state), ("environment", self.environment), ("tenant", self.tenant)]
        return [(name, level) for name, level in named if level is not None]

    def settled(self) -> "QuotaReply":
        if self.status is None:
            levels = [level for _, _, level in self.dimensions()]
            hard, soft = any(d.hard_exceeded for d in levels), any(d.soft_exceeded for d in levels)
            self.status = "hard_exceeded" if hard else "soft_exceeded" if soft else "ok"
        return self


class PlanDetails(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """What limits by type and rules are judged on. It holds no values."""

    # The net change for each type. `projected_types`, the exact count after the apply, wins where it is known.
    type_changes: dict[TypeName, Delta] = {}
    projected_types: dict[TypeName, Count] | None = None
    # The instances that are destroyed or forgotten, and not replaced. They bound the apply's peak.
    leaving_types: dict[TypeName, Count] = {}
    removals: list[Removal] = []
    # How many more removals there are than a request has room for.
    unlisted_removals: Count = 0


class QuotaCheck(OfState):
    """With `reserve`, a plan that is admitted keeps its headroom: on the run, else the soft lock, else on its own."""

    planned_resource_delta: Delta | None = None
    projected_resources: Count | None = None
    reserve: bool = False
    run_id: Id | None = None
    soft_lock_id: Id | None = None
    ttl_seconds: Seconds = 3600.0
    holder: Text = ""
    encrypted: bool = False
    details: PlanDetails | None = None
    override_rules: Reason | None = None


class SetCheck(Struct):
    """Plans of different states, in the order of their applies. Each is judged with those before it added.

    Nothing is reserved unless every plan is admitted.
    """

    checks: Annotated[list[QuotaCheck], Meta(max_length=MOST_PLANS)]


class SetVerdict(Struct):
    """A reply for each check. Above the state, `planned_delta` is the running total."""

    replies: list[QuotaReply]


class Release(OfState):
    id: Id


class _OfType(Struct, kw_only=True):
    """`type` is a pattern. With none, a limit is on all resources."""

    type: Text | None = None


class LimitScope(_OfType):
    """`path` is `tenant`, `tenant/environment` or a state's full name."""

    path: str
    each_state: bool = False


class SetLimit(LimitScope):
    """Fields left null keep their stored value. Only an admin of the whole server may change a tenant's `ceiling`."""

    soft: Count | None = None
    hard: Count | None = None
    forbid_encrypted: bool | None = None
    ceiling: Count | None = None


class UnsetLimit(LimitScope):
    only: Literal["soft", "hard", "ceiling"] | None = None


class Limit(LimitScope):
    soft: int | None = None
    hard: int | None = None
    forbid_encrypted: bool = False
    ceiling: int | None = None

    @property
    def is_blank(self) -> bool:
        return (self.soft, self.hard, self.ceiling, self.forbid_encrypted) == (None, None, None, False)


class Limits(Struct):
    limits: list[Limit]
    type_limits: list[Limit] = []


_BASE = "/v1/api/quota"
_ADMIN = "/v1/admin/quota"
REMAINING = Endpoint("GET", f"{_BASE}/remaining", OfState, QuotaReply, Role.READ, "A state's headroom")
CHECK = Endpoint("POST", f"{_BASE}/check", QuotaCheck, QuotaReply, Role.PLAN, "Judge a plan; reserving needs apply")
CHECK_SET = Endpoint(
    "POST", f"{_BASE}/check-set", SetCheck, SetVerdict, Role.PLAN, "Judge the sum of several plans", reach="prefix"
)
RELEASE = Endpoint("POST", f"{_BASE}/release", Release, Empty, Role.APPLY, "Give up a reservation")
SET_LIMIT = Endpoint("POST", f"{_ADMIN}/set", SetLimit, Limit, Role.ADMIN, "Set a limit", reach="prefix")
UNSET_LIMIT = Endpoint("POST", f"{_ADMIN}/unset", UnsetLimit, Limit, Role.ADMIN, "Remove a limit", reach="prefix")
LIMITS = Endpoint("GET", f"{_BASE}/limits", Empty, Limits, Role.READ, "List limits", reach="prefix")
