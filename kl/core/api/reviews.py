"""Reviews: what a saved plan does, and who approved it. The client masks any values that a review holds."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field
from msgspec.structs import replace

from kl.core.api.endpoint import MOST_PLANS, Count, Endpoint, Id, OfState, PageSize, Role, Text
from kl.core.api.quota import QuotaReply
from kl.core.api.slices import Scope

MOST_CHANGES = 10_000
MOST_UNCOMMITTED = 100
Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]

# failed: an apply began and did not succeed. replaced: a newer plan has the same soft lock.
Status = Literal["pending", "approved", "rejected", "applying", "applied", "failed", "stale", "expired", "replaced"]
# Whether a summary holds values, and if not, why.
ValuesStatus = Literal["shown", "not_asked", "withheld", "encrypted", "unreadable", "pruned"]


class ValueChange(Struct, frozen=True, omit_defaults=True):
    """One masked value, as text. `before` or `after` is None where there is no value, or the old one is hidden.

    A long text, a JSON document or a block has `lines` instead. Each starts with `+`, `-` or a space, or with `@`
    where it says how many lines are left out.
    """

    path: Text
    before: Text | None = None
    after: Text | None = None
    lines: tuple[Text, ...] = ()


class PlannedChange(Struct, omit_defaults=True):
    """`forced_by` names the attributes that force a replacement, and `note` gives any other reason.

    `label` qualifies the action, as "create then destroy" does. `unknown` names the attributes that only the apply
    will know. `unlisted_values` counts the changed values that did not fit in `values`.
    """

    address: Text
    action: Id
    attributes: list[Text] = []
    forced_by: list[Text] = []
    moved_from: Text | None = None
    note: Text = ""
    label: Text = ""
    values: list[ValueChange] = []
    unknown: list[Text] = []
    unlisted_values: Count = 0

    def without_values(self) -> "PlannedChange":
        return replace(self, values=[], unknown=[], unlisted_values=0)


class PossibleRename(Struct, frozen=True):
    old: Text
    new: Text


class AffectedStack(Struct, frozen=True):
    """It reads the `changed` and `removed` outputs itself, or else it reads the affected stack `through`."""

    state_name: Text
    changed: list[Text] = []
    removed: list[Text] = []
    through: Text | None = None


class PlanSummary(Struct, kw_only=True):
    """All that is shown of a plan: in the terminal, in Markdown and in the console.

    `changes` has the destructive ones first, and leaves out `unlisted` more. `counts` is by action. `waiting` names
    the stacks that are planned only after this plan's apply, which its approval does not cover. `hidden_stacks`
    counts the affected stacks that the caller may not see.
    """

    has_changes: bool
    headline: Text
    counts: dict[Id, Count]
    changes: Annotated[list[PlannedChange], Meta(max_length=MOST_CHANGES)]
    unlisted: Count = 0
    targets: list[Text] = []
    quota: QuotaReply | None = None
    renames: list[PossibleRename] = []
    stacks: list[AffectedStack] = []
    hidden_stacks: Count = 0
    waiting: list[Text] = []
    values: ValuesStatus = "not_asked"


class Register(OfState, kw_only=True):
    """`plan_digest` is the SHA-256 of the saved plan, and `base_version` the version that it was made on.

    `uncommitted` names files that differ from `commit`. Registering the same plan again returns the review that it has.
    """

    plan_digest: Digest
    base_version: Count
    summary: PlanSummary
    scope: Scope | None = None
    soft_lock_id: Id | None = None
    who: Text = ""
    commit: Text = ""
    uncommitted: Annotated[list[Text], Meta(max_length=MOST_UNCOMMITTED)] = field(default_factory=list)
    link: Text = ""
    reason: Text = ""


class RegisterSet(Struct):
    """Plans of different states, in the order of their applies, which are approved or rejected together."""

    plans: Annotated[list[Register], Meta(min_length=1, max_length=MOST_PLANS)]


class Review(Struct, kw_only=True):
    """`author` and `decided_by` are verified: a person, or else a token's name. `who` is what the client said.

    `required` tells whether this plan applies only once it is approved. `cause` says why it is stale, or how its
    apply failed. A list leaves that empty, and the summary's `changes`, `renames` and `stacks` too.

    The review of a set has a member for each plan, and sums them up. Its `state_name` is that of the first.
    `hidden_members` counts those on states that the caller may not read. Only a member has a `set_id`.
    """

    id: str
    state_name: str
    status: Status
    required: bool
    author: str
    who: str
    commit: str
    link: str
    base_version: int
    created_at: datetime
    expires_at: datetime
    decided_by: str | None
    decided_at: datetime | None
    comment: str
    summary: PlanSummary
    uncommitted: list[str] = []
    reason: str = ""
    soft_lock_id: str | None = None
    soft_lock_held: bool = False
    cause: str = ""
    set_id: str | None = None
    members: "list[Review]" = []
    hidden_members: int = 0

    @property
    def place(self) -> str:
        """Such as `acme/prod/app`, or `acme/prod/app and 2 more`."""
        others = len(self.members[1:]) + self.hidden_members
        return f"{self.state_name} and {others:,} more" if others else self.state_name

    @property
    def is_waiting(self) -> bool:
        return self.required and self.status == "pending"


class OfReview(Struct, omit_defaults=True):
    """With `brief`, the review is as in a list."""

    id: Id
    brief: bool = False


class Decide(Struct):
    id: Id
    comment: Text = ""


class ListReviews(Struct, omit_defaults=True):
    """Newest first. Without `all`, only those that can still be applied.

    With `waiting`, only those that a rule holds back until someone approves them, and with `not_waiting` only
    the others. `after` is the id of the last review of the page before.
    """

    prefix: str = ""
    state_name: str | None = None
    all: bool = False
    limit: PageSize = 100
    waiting: bool = False
    not_waiting: bool = False
    after: Id | None = None


class Reviews(Struct):
    reviews: list[Review]


class Requirement(Struct):
    required: bool


_BASE = "/v1/api/reviews"
REGISTER = Endpoint("POST", f"{_BASE}/register", Register, Review, Role.PLAN, "Register a saved plan for review")
REGISTER_SET = Endpoint(
    "POST", f"{_BASE}/register-set", RegisterSet, Review, Role.PLAN, "Register several plans as one", reach="prefix"
)
REQUIRED = Endpoint("GET", f"{_BASE}/required", OfState, Requirement, Role.READ, "Whether applies need approval")
LIST = Endpoint("GET", _BASE, ListReviews, Reviews, Role.READ, "List reviews", reach="prefix")
SHOW = Endpoint("GET", f"{_BASE}/show", OfReview, Review, Role.READ, "One review, with its changes", reach="prefix")
APPROVE = Endpoint("POST", f"{_BASE}/approve", Decide, Review, Role.APPLY, "Approve a plan", reach="prefix")
REJECT = Endpoint("POST", f"{_BASE}/reject", Decide, Review, Role.APPLY, "Reject a plan", reach="prefix")
