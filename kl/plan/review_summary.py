"""A plan as a review records it: addresses, actions and the names of attributes, never values."""

from collections.abc import Iterator

import msgspec

from kl.core.api.quota import QuotaReply
from kl.core.api.reviews import MOST_CHANGES, PlannedChange, PlanSummary
from kl.core.text import one_line
from kl.plan.findings import find_drift
from kl.plan.model import Change, Plan
from kl.plan.wording import effect, headline

# What can lose data comes first, so that a long list is never cut there.
_ORDER = ("destroy", "replace", "forget", "update", "import", "move", "create", "read", "output")
_MOST_NAMES = 50
_LONGEST_TEXT = 1000


def summarize(plan: Plan, *, has_changes: bool, targets: list[str], quota: QuotaReply | None) -> PlanSummary:
    changes = [change for change in plan.changes if change.is_change and change.mode != "ephemeral"]
    changes.sort(key=lambda change: _ORDER.index(_action(change)))
    others = [*_outputs(plan), *_changed_outside(plan)]
    listed = [*map(_entry, changes[:MOST_CHANGES]), *others][:MOST_CHANGES]
    return PlanSummary(
        has_changes=has_changes,
        headline=headline(plan),
        counts={action: count for action, count in msgspec.structs.asdict(plan.counts).items() if count},
        changes=listed,
        unlisted=len(changes) + len(others) - len(listed),
        targets=[_text(target) for target in targets[:MOST_CHANGES]],
        quota=quota,
    )


def _action(change: Change) -> str:
    if change.kind == "no-op":
        return "import" if change.importing else "move"
    return "destroy" if change.kind == "delete" else change.kind


def _entry(change: Change) -> PlannedChange:
    notes = []
    if change.deposed:
        notes.append("deposed object")
    if change.importing and change.kind != "no-op":
        notes.append("imported first")
    if change.action_reason and not change.forced_by:
        notes.append(change.action_reason.replace("_", " "))
    return PlannedChange(
        _text(change.address),
        _action(change),
        attributes=[_text(name) for name in change.changed_attributes()[:_MOST_NAMES]],
        forced_by=[_text(name) for name in change.forced_by[:_MOST_NAMES]],
        moved_from=_text(change.previous_address or "") if change.moved else None,
        note=_text(", ".join(notes)),
    )


def _outputs(plan: Plan) -> Iterator[PlannedChange]:
    for name, actions in plan.output_changes.items():
        if actions != ("no-op",):
            yield PlannedChange(_text(f"output.{name}"), "output", note=" then ".join(actions))


def _changed_outside(plan: Plan) -> Iterator[PlannedChange]:
    for change in find_drift(plan).changes:
        finding = change.finding
        names = [_text(name) for name in finding.attributes[:_MOST_NAMES]]
        note = _text(f"{finding.action} outside; {effect(change)}")
        yield PlannedChange(_text(finding.address), "refresh", attributes=names, note=note)


def _text(text: str) -> str:
    return one_line(text, _LONGEST_TEXT)
