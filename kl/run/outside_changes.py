"""Keeping the outside changes that an apply only records, so that `kl drift` still reports them."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from kl.client.context import Context
from kl.core.addresses import Address
from kl.core.api import drift
from kl.core.api.drift import UnacceptedChange
from kl.core.api.endpoint import OfState
from kl.core.text import one_line
from kl.plan.findings import find_drift
from kl.plan.model import Plan
from kl.plan.unaccepted import track
from kl.run.job import Job
from kl.run.results import Planned

T = TypeVar("T")
_PER_REQUEST = 200
_LISTED = 10


def fetch(context: Context) -> list[UnacceptedChange]:
    return context.api.call(drift.UNACCEPTED, OfState(context.state_name)).changes


def remember(context: Context, plan: Plan) -> None:
    """Call it before the apply, which records the changes even if it then fails.

    It ends no earlier change, since the plan may hold only a part of the state. The next drift check does that.
    """
    if any(change.recorded for change in find_drift(plan).changes):
        earlier = fetch(context)
        store(context, earlier, track(plan, earlier, lambda *_: False).unaccepted)


def store(
    context: Context,
    earlier: Sequence[UnacceptedChange],
    current: Sequence[UnacceptedChange],
    *,
    checked_version: int | None = None,
) -> None:
    """A check of the whole state gives the version that it started from. What it no longer finds has then ended."""
    name, known = context.state_name, set(earlier)
    for changes in _batches([change for change in current if change not in known]):
        context.api.call(drift.UPDATE_UNACCEPTED, drift.UpdateUnaccepted(name, checked_version, changes=changes))
    if checked_version is not None:
        for keys in _batches(sorted({each.key for each in earlier} - {each.key for each in current})):
            context.api.call(drift.UPDATE_UNACCEPTED, drift.UpdateUnaccepted(name, checked_version, ended=keys))


def refresh_targets(job: Job, planned: Planned) -> list[str] | None:
    """What a refresh-only plan was made for, where no target means the whole state. None for any other plan."""
    if planned.selection is None:
        return planned.refresh_targets
    leaves_out = job.arguments.given("exclude", "exclude-file", "target-file")
    return planned.targets if job.arguments.refresh_only and not leaves_out else None


def accept_refreshed(job: Job, applied: Planned) -> None:
    """A refresh-only apply is how a user says that outside changes may stay, those that were recorded earlier too."""
    if (targets := refresh_targets(job, applied)) is None:
        return
    context, within = job.context, [Address.parse(target) for target in targets]
    changes = [
        change
        for change in fetch(context)
        if not within or any(target.contains(Address.parse(change.address)) for target in within)
    ]
    for keys in _batches([change.key for change in changes]):
        context.api.call(drift.ACCEPT, drift.AcceptChanges(context.state_name, keys))
    if addresses := sorted({change.address for change in changes}):
        more = f" and {len(addresses) - _LISTED:,} more" if len(addresses) > _LISTED else ""
        job.reporter.note(f"Accepted what changed outside in {', '.join(map(one_line, addresses[:_LISTED]))}{more}.")


def _batches(items: list[T]) -> Iterator[list[T]]:
    return (items[start : start + _PER_REQUEST] for start in range(0, len(items), _PER_REQUEST))
