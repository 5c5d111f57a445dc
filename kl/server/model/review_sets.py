"""The one review that sums up the plans of a set."""

from collections import Counter

import msgspec

from kl.core import plan_text
from kl.core.api.reviews import PlanSummary, Review, Status
from kl.core.text import plural

# A set has the first of these that any of its plans has. So it is applied only when all of them are.
_PRECEDENCE: tuple[Status, ...] = (
    "rejected",
    "applying",
    "failed",
    "replaced",
    "stale",
    "expired",
    "pending",
    "approved",
    "applied",
)


def summed_up(members: list[Review], *, hidden: int) -> Review:
    telling = min(members, key=lambda each: _PRECEDENCE.index(each.status))
    counts = Counter[str]()
    for member in members:
        counts.update(member.summary.counts)
    actions = ", ".join(plan_text.counted(counts))
    summary = PlanSummary(
        has_changes=any(each.summary.has_changes for each in members),
        headline=f"{plural(len(members), 'stack')}: {actions or 'no object changes'}.",
        counts=dict(counts),
        changes=[],
        waiting=list(dict.fromkeys(name for each in members for name in each.summary.waiting)),
    )
    return msgspec.structs.replace(
        telling,
        id=str(telling.set_id),
        set_id=None,
        state_name=members[0].state_name,
        base_version=members[0].base_version,
        required=any(each.required for each in members),
        expires_at=min(each.expires_at for each in members),
        summary=summary,
        members=members,
        hidden_members=hidden,
    )
