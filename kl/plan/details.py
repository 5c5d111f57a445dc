"""What the server needs to know of a plan, beyond its net change: counts by type, and addresses. No values."""

from collections import Counter
from collections.abc import Iterator

from kl.core.api.quota import PlanDetails
from kl.core.api.rules import Action, Removal
from kl.core.patterns import type_of
from kl.plan.model import Change, Plan

# The server reads at most 16 MiB of a request. About 100,000 addresses fit in this.
_MOST_BYTES = 12 * 2**20
_BYTES_AROUND_ADDRESS = 50
_BYTES_AROUND_INSTANCE = 100


def details_of(plan: Plan, *, whole_state: bool) -> PlanDetails:
    """A scoped plan starts from a slice, so it tells its changes but not the counts that the state ends with."""
    changes = plan.count_changes_by_type()
    for change in plan.changes:
        if change.counted and change.moved and change.previous_address:
            # A `moved` block can change an object's type.
            changes[type_of(change.previous_address)] -= 1
            changes[type_of(change.address)] += 1
    leaving = Counter(type_of(change.address) for change in (*plan.changes, *plan.drift) if change.count_change < 0)
    details = PlanDetails(
        type_changes={name: change for name, change in changes.items() if change}, leaving_types=dict(leaving)
    )
    if whole_state:
        details.projected_types = plan.exact_by_type
    size = 0
    for removal in _removals(plan):
        size += len(f"{removal.address}{removal.moved_to or ''}".encode()) + _BYTES_AROUND_ADDRESS
        if size <= _MOST_BYTES:
            details.removals.append(removal)
        else:
            details.unlisted_removals += 1
    return details


def size_change(plan: Plan) -> int:
    """About how many bytes the plan adds to the state."""
    return sum(
        len(entry.change.after) - len(entry.change.before) + entry.count_change * _BYTES_AROUND_INSTANCE
        for entry in plan.changes
        if entry.kind != "no-op"
    )


def _removals(plan: Plan) -> Iterator[Removal]:
    for change in plan.changes:
        if change.mode == "managed" and (action := _action(change)):
            if change.moved and change.previous_address:
                yield Removal(change.previous_address, action, moved_to=change.address)
            else:
                yield Removal(change.address, action)


def _action(change: Change) -> Action | None:
    if "forget" in change.actions:
        return "forget"
    if "delete" in change.actions:
        return "replace" if "create" in change.actions else "destroy"
    return "move" if change.moved else None
