"""A plan in words: addresses, actions and the names of attributes, never values."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kl.core.text import plural, printable
from kl.plan.findings import OutsideChange, find_drift
from kl.plan.model import Change, Plan
from kl.plan.readers import AffectedStack

RENAME_WARNING = "This may be a rename: the plan destroys one object and creates a look-alike, which loses its data."
RENAME_ADVICE = "To keep it, add this to the root module and plan again:"

# Turns a user's name into text that is safe where it is shown.
Quote = Callable[[str], str]

_NAMES_LISTED = 8
_REPLACEMENT_REASONS = {
    "replace_because_tainted": "it is tainted",
    "replace_by_request": "asked for with -replace",
    "replace_by_triggers": "set off by replace_triggered_by",
}


class Entry(NamedTuple):
    """`origin` is where it moves from. `about` is what `details` describes."""

    address: str
    note: str = ""
    origin: str = ""
    about: Change | OutsideChange | None = None

    def details(self, quote: Quote) -> str:
        if isinstance(self.about, OutsideChange):
            names = _listed(self.about.finding.attributes, quote)
            return f"{names}; {effect(self.about, quote)}" if names else effect(self.about, quote)
        return _edits(self.about, quote) if self.about else ""


class Section(NamedTuple):
    title: str
    entries: list[Entry]
    destructive: bool = False


class Summary(NamedTuple):
    """What a reviewer must see comes first. Empty sections are left out."""

    headline: str
    sections: list[Section]


def summarize(plan: Plan) -> Summary:
    outside = find_drift(plan).changes
    return Summary(_headline(plan, len(outside)), _sections(plan, outside))


def headline(plan: Plan) -> str:
    return _headline(plan, len(find_drift(plan).changes))


def single_line(address: str) -> str:
    return printable(address).replace("\n", "\\n").replace("\t", "\\t")


def effect(change: OutsideChange, quote: Quote = single_line) -> str:
    """What the next apply does about an outside change."""
    if change.undone:
        return "an apply creates it again" if change.finding.action == "deleted" else "an apply undoes this"
    if change.is_stored:
        return "an apply has recorded this, and nobody has accepted it"
    if change.recorded == change.finding.attributes:
        return "an apply only records this"
    return f"an apply only records {_listed(change.recorded, quote)}, and undoes the rest"


def how_affected(stack: AffectedStack, quote: Quote) -> str:
    if stack.through:
        return f"reads {quote(stack.through)}"
    parts = []
    if stack.removed:
        parts.append(f"{_listed(stack.removed, quote)}, which this plan removes")
    if stack.changed:
        parts.append(f"{_listed(stack.changed, quote)}, which this plan changes")
    return "reads " + ", and ".join(parts)


def _headline(plan: Plan, changed_outside: int) -> str:
    counts = plan.counts
    named = {
        "destroy": counts.delete,
        "replace": counts.replace,
        "create": counts.create,
        "update": counts.update,
        "import": counts.imports,
        "move": counts.moves,
        "forget": counts.forget,
        "read": counts.read,
    }
    parts = [f"{number:,} to {verb}" for verb, number in named.items() if number]
    if counts.outputs:
        parts.append(f"{plural(counts.outputs, 'output')} to change")
    if counts.invocations:
        parts.append(f"{plural(counts.invocations, 'action')} to invoke")
    if changed_outside:
        parts.append(f"{plural(changed_outside, 'object')} changed outside")
    if parts:
        return ", ".join(parts) + "."
    only_refreshes = bool(plan.drift) and not plan.changes
    return "Only the state changes." if plan.has_changes or only_refreshes else "No changes."


def _listed(names: Sequence[str], quote: Quote) -> str:
    rest = f" and {len(names) - _NAMES_LISTED:,} more" if len(names) > _NAMES_LISTED else ""
    return ", ".join(map(quote, names[:_NAMES_LISTED])) + rest


def _edits(change: Change, quote: Quote) -> str:
    """Why a replacement happens, and what else changes."""
    parts = []
    if reason := _REPLACEMENT_REASONS.get(change.action_reason or ""):
        parts.append(reason)
    if change.kind == "replace" and change.forced_by:
        parts.append(f"forced by {_listed(change.forced_by, quote)}")
    if others := [name for name in change.changed_attributes() if name not in change.forced_by]:
        parts.append(f"{'also ' if parts else ''}changes {_listed(others, quote)}")
    return "; ".join(parts)


def _entry(change: Change) -> Entry:
    note = "deposed object" if change.deposed else ""
    if change.kind == "replace":
        note = " then ".join("destroy" if action == "delete" else action for action in change.actions)
    return Entry(single_line(change.address), note, about=change)


def _sections(plan: Plan, outside: list[OutsideChange]) -> list[Section]:
    changes = [change for change in plan.changes if change.mode != "ephemeral" and change.is_change]

    def of_kind(kind: str) -> list[Entry]:
        return [_entry(change) for change in changes if change.kind == kind]

    moves = [Entry(single_line(c.address), origin=single_line(c.previous_address or "")) for c in changes if c.moved]
    drifted = [Entry(single_line(each.finding.address), each.finding.action, about=each) for each in outside]
    outputs = [
        Entry(single_line(name), {"create": "new", "delete": "removed"}.get(actions[0], ""))
        for name, actions in plan.output_changes.items()
        if actions != ("no-op",)
    ]
    every = [
        Section("Destroy", of_kind("delete"), destructive=True),
        Section("Replace", of_kind("replace"), destructive=True),
        Section("Import", [Entry(single_line(change.address)) for change in changes if change.importing]),
        Section("Move", moves),
        Section("Forget", of_kind("forget")),
        Section("Create", of_kind("create")),
        Section("Update", of_kind("update")),
        Section("Read", of_kind("read")),
        Section("Outputs", outputs),
        Section("Changed outside", drifted),
    ]
    return [section for section in every if section.entries]
