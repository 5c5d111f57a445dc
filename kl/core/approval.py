"""Who may approve a plan, and what a review's status means for applying it."""

from typing import NamedTuple

from kl.core.api.reviews import Review
from kl.errors import KlError, RuleError, StalePlanError

_PLAN_AGAIN = "Plan again. A new plan needs a new approval."


class Identity(NamedTuple):
    """`person` is set for someone's own token."""

    token_id: str
    token_name: str
    person: str | None

    def __str__(self) -> str:
        return self.person or self.token_name


def is_same(first: Identity, second: Identity) -> bool:
    """One person's two tokens are one identity. So are two tokens of one name, such as two commands of a CI job get."""
    if first.person and second.person:
        return first.person.casefold() == second.person.casefold()
    return first.token_name == second.token_name or (first.token_id != "" and first.token_id == second.token_id)


def how_to_approve(review: Review) -> str:
    role = "the apply role on each state" if review.set_id or review.members else "the apply role"
    return (
        f"Someone other than {review.author}, with {role}, approves it with: "
        f"kl review approve {review.set_id or review.id}"
    )


def obstacle(review: Review) -> KlError | None:
    """Why this plan cannot be applied now, if it cannot. A rejection stands even where no approval is required."""
    plan = f"The plan of review {review.set_id or review.id}"
    details = {"review_id": review.id, "status": review.status}
    if review.status == "rejected":
        reason = f": {review.comment.rstrip('.')}" if review.comment else ""
        return RuleError(f"{plan} was rejected by {review.decided_by}{reason}.", _PLAN_AGAIN, details)
    if not review.required:
        return None
    match review.status:
        case "approved":
            return None
        case "pending":
            return RuleError(f"{plan} is not approved yet.", how_to_approve(review), details)
        case "expired":
            return RuleError(f"{plan} expired on {review.expires_at:%Y-%m-%d %H:%M} UTC.", _PLAN_AGAIN, details)
        case "replaced":
            return RuleError(f"{plan} was replaced by a newer plan under its soft lock.", _PLAN_AGAIN, details)
        case "stale":
            return StalePlanError(f"{plan} is stale: {review.state_name} has changed since.", _PLAN_AGAIN, details)
        case "applying" | "applied" | "failed":
            used = {"applying": "is being applied", "applied": "has been applied", "failed": "has been tried"}
            message = f"{plan} {used[review.status]} already, and an approval is good for one apply."
            return StalePlanError(message, _PLAN_AGAIN, details)
