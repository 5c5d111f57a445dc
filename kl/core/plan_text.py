"""A plan's summary in words. The terminal, Markdown and the console all lay out what these functions return."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from kl.core.api.reviews import AffectedStack, PlannedChange, PlanSummary, PossibleRename, ValueChange, ValuesStatus
from kl.core.text import plural, single_line

RENAME_WARNING = "This may be a rename: the plan destroys one object and creates a look-alike, which loses its data."
RENAME_ADVICE = "To keep it, add this to the root module and plan again:"
# By action, in the order of display. What can lose data comes first, so that a long list is never cut there.
TITLES = {
    "destroy": "Destroy",
    "replace": "Replace",
    "forget": "Forget",
    "invoke": "Invoke",
    "import": "Import",
    "move": "Move",
    "create": "Create",
    "update": "Update",
    "read": "Read",
    "output": "Outputs",
    "refresh": "Changed outside",
}
DANGEROUS = ("destroy", "replace", "forget")
WITHOUT_VALUES: dict[ValuesStatus, str] = {
    "not_asked": "No values are shown. A plan made with --show-values has them.",
    "withheld": "No values are shown: the plan's author turned them off.",
    "encrypted": "No values are shown: OpenTofu encrypts this plan or its state.",
    "unreadable": "No values are shown: kl could not read them. The plan's log says why.",
    "pruned": "The values have been pruned.",
}

# Turns a user's name into text that is safe where it is shown.
Quote = Callable[[str], str]

_NAMES_LISTED = 8
_FOLD_FROM = 5
_VERBS = {
    "delete": "destroy",
    "replace": "replace",
    "create": "create",
    "update": "update",
    "imports": "import",
    "moves": "move",
    "forget": "forget",
    "read": "read",
}


class Section(NamedTuple):
    """Each group has the changes that differ only in their address. It is shown once, with all the addresses."""

    action: str
    groups: list[list[PlannedChange]]

    @property
    def title(self) -> str:
        return TITLES.get(self.action, "Other")

    @property
    def is_dangerous(self) -> bool:
        return self.action in DANGEROUS

    @property
    def changes(self) -> list[PlannedChange]:
        return [change for group in self.groups for change in group]


def sections(changes: Sequence[PlannedChange]) -> list[Section]:
    """The plan's author chose the order of `changes`, so it is not relied on. Only changes with values are folded."""
    by_action: dict[str, dict[object, list[PlannedChange]]] = {action: {} for action in TITLES}
    for number, change in enumerate(changes):
        key = (
            (*change.values, tuple(change.unknown), change.label, details(change))
            if change.values and not (change.unlisted_values or change.moved_from)
            else number
        )
        by_action.setdefault(change.action, {}).setdefault(key, []).append(change)
    found = {action: list(groups.values()) for action, groups in by_action.items() if groups}
    if "update" in found:
        found["update"] = _with_repeats_folded(found["update"])
    # A change that stands alone is easier to miss, so it comes before those that repeat.
    return [Section(action, sorted(groups, key=len)) for action, groups in found.items()]


def _with_repeats_folded(groups: list[list[PlannedChange]]) -> list[list[PlannedChange]]:
    """A value that many objects change alike stays in the largest group that has it. The other groups point there."""
    counts = Counter(value for group in groups for change in group for value in change.values if not _is_remark(value))
    shown_at: dict[ValueChange, str] = {}
    folded = []
    for group in sorted(groups, key=len, reverse=True):
        own, repeated = [], dict[str, list[str]]()
        for value in group[0].values:
            if value in shown_at:
                repeated.setdefault(shown_at[value], []).append(value.path)
            else:
                own.append(value)
        shown_at |= {value: group[0].address for value in own if counts[value] >= _FOLD_FROM}
        own += [ValueChange(", ".join(paths), lines=(f"@as in {place}",)) for place, paths in repeated.items()]
        folded.append([replace(change, values=own) for change in group] if repeated else group)
    return folded


def _is_remark(value: ValueChange) -> bool:
    return len(value.lines) == 1 and value.lines[0].startswith("@as in ")


def counted(counts: Mapping[str, int]) -> list[str]:
    """A summary's `counts` as the parts of a headline, such as "2 to destroy"."""
    parts = [f"{counts[name]:,} to {verb}" for name, verb in _VERBS.items() if counts.get(name)]
    if outputs := counts.get("outputs"):
        parts.append(f"{plural(outputs, 'output')} to change")
    if invocations := counts.get("invocations"):
        parts.append(f"{plural(invocations, 'action')} to invoke")
    return parts


def listed(names: Sequence[str], quote: Quote = single_line) -> str:
    rest = f" and {len(names) - _NAMES_LISTED:,} more" if len(names) > _NAMES_LISTED else ""
    return ", ".join(map(quote, names[:_NAMES_LISTED])) + rest


def details(change: PlannedChange, quote: Quote = single_line, escape: Quote = single_line) -> str:
    """Why it happens, and what changes. `escape` makes a sentence safe, as `quote` does a name."""
    if change.action == "forget":
        return "it leaves the state, and the real object stays"
    note = escape(change.note)
    if change.action == "refresh":
        return "; ".join(filter(None, [listed(change.attributes, quote), note]))
    parts = [note] if note else []
    if change.forced_by:
        parts.append(f"forced by {listed(change.forced_by, quote)}")
    if others := [name for name in change.attributes if name not in change.forced_by]:
        parts.append(f"{'also ' if change.action == 'replace' and parts else ''}changes {listed(others, quote)}")
    return "; ".join(parts)


class Line(NamedTuple):
    """`sign` is `+`, `-`, `~`, a space, or `@` for a remark. `text` is safe for a terminal."""

    sign: str
    text: str


def value_lines(change: PlannedChange) -> list[Line]:
    lines = [line for value in change.values for line in _value_lines(value, change)]
    if change.unlisted_values:
        lines.append(Line("@", f"{plural(change.unlisted_values, 'more value')} did not fit; see the plan's log"))
    if change.unknown:
        lines.append(Line("@", f"known after apply: {', '.join(change.unknown)}"))
    return [Line(sign if sign in ("+", "-", "~", "@") else " ", single_line(text)) for sign, text in lines]


def _value_lines(value: ValueChange, change: PlannedChange) -> Iterator[Line]:
    """The old value is above the new one, so that the two line up."""
    if _is_remark(value):
        yield Line("@", f"{value.path}: {value.lines[0][1:]}")
        return
    if value.lines:
        signs = {line[:1] for line in value.lines} - {"@"}
        yield Line(signs.pop() if signs in ({"+"}, {"-"}) else "~", f"{value.path}:")
        yield from (Line(line[:1], f"    {line[1:]}") for line in value.lines)
        return
    name = "" if change.action == "output" and value.path == "value" else f"{value.path} = "
    yield from (Line(sign, name + text) for sign, text in (("-", value.before), ("+", value.after)) if text is not None)


def how_affected(stack: AffectedStack, quote: Quote = single_line) -> str:
    if stack.through:
        return f"reads {quote(stack.through)}"
    parts = []
    if stack.removed:
        parts.append(f"{listed(stack.removed, quote)}, which this plan removes")
    if stack.changed:
        parts.append(f"{listed(stack.changed, quote)}, which this plan changes")
    return "reads " + ", and ".join(parts)


def moved_block(rename: PossibleRename) -> str:
    return f"moved {{\n  from = {single_line(rename.old)}\n  to   = {single_line(rename.new)}\n}}"


def without_values(summary: PlanSummary) -> str:
    """Why a reviewer sees no values, or nothing if they do or there are none to see."""
    return WITHOUT_VALUES.get(summary.values, "") if summary.changes else ""
