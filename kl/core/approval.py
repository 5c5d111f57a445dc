"""Who may approve a plan, and what a review's status means for applying it."""

from typing import NamedTuple

from kl.core.api.reviews import Review
from kl.core.plan_text import listed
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


def explanation(review: Review) -> str:
    """Why a plan is no longer open, and what to do now. Empty for any other, and for one that was applied."""
    again = _PLAN_AGAIN if review.required else "Plan again."
    match review.status:
        case "stale":
            sentences = ["This plan is stale.", review.cause, again]
        case "failed":
            remedy = "The log of the apply has the error. Fix that first: a new plan shows what is left to do."
            sentences = ["The apply of this plan failed, or was stopped.", review.cause, remedy, again]
        case "expired":
            how = f", when its soft lock {review.soft_lock_id} ran out" if review.soft_lock_id else ""
            sentences = [f"This review expired on {review.expires_at:%Y-%m-%d %H:%M} UTC{how}."]
            sentences.append(again if review.required else "Its plan needs no approval, so it can still be applied.")
        case "replaced":
            sentences = [f"A newer plan has taken over the soft lock {review.soft_lock_id}.", "Review that one."]
        case "rejected":
            sentences = [f"{review.decided_by} rejected this plan, so it can never be applied.", again]
        case _:
            sentences = []
    return " ".join(filter(None, sentences))


def uncommitted_warning(review: Review) -> str:
    if not review.uncommitted:
        return ""
    source = f", so commit {review.commit[:12]} is not what was planned" if review.commit else ""
    return f"Planned with uncommitted edits{source}: {listed(review.uncommitted)}."


def soft_lock_text(review: Review) -> str:
    """Empty for a plan that never had one."""
    if not review.soft_lock_id:
        return ""
    return f"{review.soft_lock_id}, {'held' if review.soft_lock_held else 'no longer held for this plan'}"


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
