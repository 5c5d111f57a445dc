"""A plan's summary: the one model of it that is shown in the terminal, in Markdown and in the console."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from kl.core import plan_text
from kl.core.api.quota import QuotaReply
from kl.core.api.reviews import MOST_CHANGES, AffectedStack, PlannedChange, PlanSummary, PossibleRename, ValueChange
from kl.core.state.model import bounded_depth
from kl.core.text import plural, single_line
from kl.plan.findings import OutsideChange, effect, find_drift
from kl.plan.masking import MaskedPlan, Subject
from kl.plan.model import Change, Plan
from kl.plan.renames import find_renames
from kl.plan.value_changes import value_changes
from kl.plan.values import UNKNOWN

_MOST_NAMES = 50
_MOST_REMARKS = 200
_LONGEST_TEXT = 1000
_OBJECT_BYTES = 30_000
_VALUE_BYTES = 4_000_000
_ADDRESS_BYTES = 4_000_000
_REASONS = {
    "replace_because_tainted": "it is tainted",
    "replace_by_request": "asked for with -replace",
    "replace_by_triggers": "set off by replace_triggered_by",
    "delete_because_no_resource_config": "it is no longer in the configuration",
    "delete_because_no_module": "its module is no longer in the configuration",
    "delete_because_wrong_repetition": "its block gained or lost count or for_each",
    "delete_because_count_index": "its index is beyond the count",
    "delete_because_each_key": "its key is no longer in for_each",
    "delete_because_no_move_target": "it was moved to an address that the configuration lacks",
    "delete_because_enabled_false": "its block is not enabled",
    "read_because_config_unknown": "its arguments are known only after apply",
    "read_because_dependency_pending": "it depends on an object that changes",
}
# Whose values are kept first when not all fit. What a destroyed object was matters less than that it goes.
_VALUES_FIRST = ("replace", "update", "create", "refresh", "output", "read", "destroy", "forget")


def summarize(
    plan: Plan,
    *,
    has_changes: bool | None = None,
    targets: Sequence[str] = (),
    quota: QuotaReply | None = None,
    stacks: Sequence[AffectedStack] = (),
    masked: MaskedPlan | None = None,
) -> PlanSummary:
    """It has values only if `masked` is given. Pass it through `within_limits` before it goes to the server."""
    outside = find_drift(plan).changes
    entries = [*_resources(plan), *_outputs(plan), *map(_changed_outside, outside)]
    changes = [_with_values(entry, subject, masked) if masked else entry for entry, subject in entries]
    changes += [PlannedChange(_text(address), "invoke") for address in plan.invocations]
    order = list(plan_text.TITLES)
    return PlanSummary(
        has_changes=plan.has_changes if has_changes is None else has_changes,
        headline=_headline(plan, len(outside)),
        counts={action: count for action, count in msgspec.structs.asdict(plan.counts).items() if count},
        changes=sorted(changes, key=lambda change: order.index(change.action)),
        targets=list(map(_text, targets)),
        quota=quota,
        renames=[PossibleRename(_text(each.old), _text(each.new)) for each in find_renames(plan)],
        stacks=list(stacks),
        values="shown" if masked else "not_asked",
    )


def within_limits(summary: PlanSummary, *, value_bytes: int = _VALUE_BYTES) -> PlanSummary:
    """Small enough for the server. It counts the changes and values that it leaves out."""
    bare = [each.without_values() for each in summary.changes[:MOST_CHANGES]]
    changes = bare[: _how_many_fit(bare, _ADDRESS_BYTES)]
    with_values = [number for number, each in enumerate(changes) if each.action in _VALUES_FIRST]
    for number in sorted(with_values, key=lambda number: _VALUES_FIRST.index(changes[number].action)):
        whole = summary.changes[number]
        if (size := _size([whole.values, whole.unknown])) <= value_bytes:
            value_bytes -= size
            changes[number] = whole
        else:
            changes[number].unlisted_values = len(whole.values) + whole.unlisted_values
    return replace(
        summary,
        changes=changes,
        unlisted=summary.unlisted + len(summary.changes) - len(changes),
        targets=summary.targets[:_MOST_REMARKS],
        renames=summary.renames[:_MOST_REMARKS],
        stacks=summary.stacks[:_MOST_REMARKS],
    )


def _size(item: object) -> int:
    return len(msgspec.json.encode(item))


def _how_many_fit(items: Sequence[object], space: int) -> int:
    for number, item in enumerate(items):
        if (space := space - _size(item)) < 0:
            return number
    return len(items)


def _headline(plan: Plan, changed_outside: int) -> str:
    parts = plan_text.counted(msgspec.structs.asdict(plan.counts))
    if changed_outside:
        parts.append(f"{plural(changed_outside, 'object')} changed outside")
    if parts:
        return ", ".join(parts) + "."
    only_refreshes = bool(plan.drift) and not plan.changes
    return "Only the state changes." if plan.has_changes or only_refreshes else "No changes."


def _resources(plan: Plan) -> Iterator[tuple[PlannedChange, Subject]]:
    for change in plan.changes:
        if change.is_change and change.mode != "ephemeral":
            entry = PlannedChange(
                _text(change.address),
                _action(change),
                attributes=_names(change.changed_attributes()),
                forced_by=_names(change.forced_by) if change.kind == "replace" else [],
                moved_from=_text(change.previous_address or "") if change.moved else None,
                note="" if change.kind == "forget" else _REASONS.get(change.action_reason or "", ""),
                label=_label(change),
            )
            yield entry, Subject(change.address, change.deposed)


def _action(change: Change) -> str:
    if change.kind == "no-op":
        return "import" if change.importing else "move"
    return "destroy" if change.kind == "delete" else change.kind


def _label(change: Change) -> str:
    labels = ["deposed object"] if change.deposed else []
    if change.importing and change.kind != "no-op":
        labels.append("imported first")
    if change.kind == "replace":
        labels.append(" then ".join("destroy" if action == "delete" else action for action in change.actions))
    return ", ".join(labels)


def _outputs(plan: Plan) -> Iterator[tuple[PlannedChange, Subject]]:
    for name, actions in plan.output_changes.items():
        if actions != ("no-op",):
            label = {"create": "new", "delete": "removed"}.get(actions[0], "")
            yield PlannedChange(_text(f"output.{name}"), "output", label=label), Subject(f"output.{name}")


def _changed_outside(change: OutsideChange) -> tuple[PlannedChange, Subject]:
    finding = change.finding
    names, note = _names(finding.attributes), _text(effect(change))
    entry = PlannedChange(_text(finding.address), "refresh", attributes=names, note=note, label=finding.action)
    return entry, Subject(finding.address, change.deposed, outside=True)


@bounded_depth()
def _with_values(entry: PlannedChange, subject: Subject, masked: MaskedPlan) -> PlannedChange:
    sides = masked.sides(subject)
    if not all(side is None or isinstance(side, dict) for side in sides):
        # The whole object is hidden.
        return replace(entry, values=value_changes({"(all)": sides[0]}, {"(all)": sides[1]}, masked.secrets))
    old, new = (side or {} for side in sides)
    unknown = [] if entry.action == "output" else [name for name, value in new.items() if value is UNKNOWN]

    def is_shown(name: str) -> bool:
        is_named = name in entry.attributes or len(entry.attributes) == _MOST_NAMES
        return name not in unknown and (is_named or entry.action not in ("replace", "refresh"))

    values = value_changes(_only(old, is_shown), _only(new, is_shown), masked.secrets)
    fitting = _fitting(values)
    unknown.sort(key=lambda name: (name not in entry.forced_by, name))
    return replace(entry, values=fitting, unknown=_names(unknown), unlisted_values=len(values) - len(fitting))


def _only(attributes: dict[str, Any], is_shown: Callable[[str], bool]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if is_shown(name)}


def _fitting(values: list[ValueChange]) -> list[ValueChange]:
    """Short values are kept first, so that one long text cannot push out the rest."""
    by_size = sorted(values, key=_size)
    kept = set(by_size[: max(1, _how_many_fit(by_size, _OBJECT_BYTES))])
    return [value for value in values if value in kept]


def _names(names: Sequence[str]) -> list[str]:
    return list(map(_text, names[:_MOST_NAMES]))


def _text(text: str) -> str:
    text = single_line(text)
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "…"
