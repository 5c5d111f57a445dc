"""Reviews: what a saved plan does, and who approved it. A review names addresses and attributes, never values."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from kl.core.api.endpoint import Count, Endpoint, Id, OfState, PageSize, Role, Text
from kl.core.api.quota import QuotaReply
from kl.core.api.slices import Scope

MOST_CHANGES = 2000
Digest = Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]

# failed: an apply began and did not succeed. replaced: a newer plan has the same soft lock.
Status = Literal["pending", "approved", "rejected", "applying", "applied", "failed", "stale", "expired", "replaced"]


class PlannedChange(Struct, omit_defaults=True):
    """`forced_by` names the attributes that force a replacement, and `note` gives any other reason."""

    address: Text
    action: Id
    attributes: list[Text] = []
    forced_by: list[Text] = []
    moved_from: Text | None = None
    note: Text = ""


class PlanSummary(Struct, kw_only=True):
    """`changes` has the destructive ones first, and leaves out `unlisted` more. `counts` is by action."""

    has_changes: bool
    headline: Text
    counts: dict[Id, Count]
    changes: Annotated[list[PlannedChange], Meta(max_length=MOST_CHANGES)]
    unlisted: Count = 0
    targets: list[Text] = []
    quota: QuotaReply | None = None


class Register(OfState, kw_only=True):
    """`plan_digest` is the SHA-256 of the saved plan, and `base_version` the version that it was made on.

    Registering the same plan again returns the review that it has.
    """

    plan_digest: Digest
    base_version: Count
    summary: PlanSummary
    scope: Scope | None = None
    soft_lock_id: Id | None = None
    who: Text = ""
    commit: Text = ""
    link: Text = ""


class Review(Struct, kw_only=True):
    """`author` and `decided_by` are verified: a person, or else a token's name. `who` is what the client said.

    `required` tells whether this plan applies only once it is approved. A list leaves `summary.changes` empty.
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

    @property
    def is_waiting(self) -> bool:
        return self.required and self.status == "pending"


class OfReview(Struct):
    id: Id


class Decide(OfReview):
    comment: Text = ""


class ListReviews(Struct, omit_defaults=True):
    """Newest first. Without `all`, only those that can still be applied.

    With `waiting`, only those that a rule holds back until someone approves them. `after` is the id of the last
    review of the page before.
    """

    prefix: str = ""
    state_name: str | None = None
    all: bool = False
    limit: PageSize = 100
    waiting: bool = False
    after: Id | None = None


class Reviews(Struct):
    reviews: list[Review]


class Requirement(Struct):
    required: bool


_BASE = "/v1/api/reviews"
REGISTER = Endpoint("POST", f"{_BASE}/register", Register, Review, Role.PLAN, "Register a saved plan for review")
REQUIRED = Endpoint("GET", f"{_BASE}/required", OfState, Requirement, Role.READ, "Whether applies need approval")
LIST = Endpoint("GET", _BASE, ListReviews, Reviews, Role.READ, "List reviews", reach="prefix")
SHOW = Endpoint("GET", f"{_BASE}/show", OfReview, Review, Role.READ, "One review, with its changes", reach="prefix")
APPROVE = Endpoint("POST", f"{_BASE}/approve", Decide, Review, Role.APPLY, "Approve a plan", reach="prefix")
REJECT = Endpoint("POST", f"{_BASE}/reject", Decide, Review, Role.APPLY, "Reject a plan", reach="prefix")
