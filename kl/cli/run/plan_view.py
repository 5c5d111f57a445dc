"""A plan's summary in the terminal: in short after Terraform's own output, and in full for a reviewer."""

from collections.abc import Iterator

from rich.text import Text

from kl.cli.terminal import output
from kl.core import plan_text
from kl.core.api.reviews import PlannedChange, PlanSummary
from kl.core.text import plural, single_line

_LISTED = 10
_STACKS_WARNING = "Other stacks read outputs of this state. Plan them after this apply:"
_ACTION_STYLES = {"destroy": "bold red", "replace": "bold red", "forget": "red", "update": "yellow", "create": "green"}
_SIGN_STYLES = {"+": "green", "-": "red", "~": "yellow", "@": "dim"}


def show_plan(summary: PlanSummary) -> None:
    """Print on stderr the counts, what would be lost and why, outside changes, likely renames and affected stacks."""
    output.note(f"Summary: {summary.headline}", "bold")
    for section in plan_text.sections(summary.changes):
        if not (section.is_dangerous or section.action == "refresh"):
            continue
        changes = section.changes
        for change in changes[:_LISTED]:
            output.note(_short_line(change))
        if len(changes) > _LISTED:
            rest = f"to {section.action}" if section.is_dangerous else "changed outside"
            output.note(f"  and {len(changes) - _LISTED:,} more {rest}", "dim")
    if summary.renames:
        output.warn(f"{plan_text.RENAME_WARNING}\n{plan_text.RENAME_ADVICE}")
        for rename in summary.renames[:_LISTED]:
            output.note(f"\n{plan_text.moved_block(rename)}")
        if (more := len(summary.renames) - _LISTED) > 0:
            output.note(f"\n{more:,} more look alike; `kl plan --summary FILE` lists more of them.")
        output.note("")
    if direct := [stack for stack in summary.stacks if not stack.through]:
        lines = [f"  {stack.state_name} {plan_text.how_affected(stack)}" for stack in direct[:_LISTED]]
        if len(direct) > _LISTED:
            lines.append(f"  and {len(direct) - _LISTED:,} more")
        output.warn("\n".join([_STACKS_WARNING, *lines]))


def in_full(summary: PlanSummary) -> Iterator[str | Text]:
    """Every change, with its values."""
    yield output.text(single_line(summary.headline), "bold")
    for section in plan_text.sections(summary.changes):
        for first, *rest in section.groups:
            yield _heading(first, _facts(first))
            yield from (_heading(change, []) for change in rest)
            if rest:
                yield output.text(f"      The same for all {len(rest) + 1:,}:", "dim")
            for sign, text in plan_text.value_lines(first):
                yield output.text(f"      {sign.replace('@', '#')} {text}", _SIGN_STYLES.get(sign, ""))
    if summary.unlisted:
        yield f"  and {plural(summary.unlisted, 'more change')}, which the plan itself lists"
    if reason := plan_text.without_values(summary):
        yield output.text(reason, "dim")
    if summary.renames:
        yield output.text(f"\n{plan_text.RENAME_WARNING}\n{plan_text.RENAME_ADVICE}", "yellow")
        yield from (f"\n{plan_text.moved_block(rename)}" for rename in summary.renames)
    if summary.stacks or summary.hidden_stacks:
        yield output.text(f"\n{_STACKS_WARNING}", "yellow")
        yield from (f"  {single_line(each.state_name)} {plan_text.how_affected(each)}" for each in summary.stacks)
        if summary.hidden_stacks:
            yield f"  {plural(summary.hidden_stacks, 'stack')} that you may not read"


def _facts(change: PlannedChange) -> list[str]:
    return [change.label, plan_text.details(change), f"moved from {change.moved_from}" if change.moved_from else ""]


def _heading(change: PlannedChange, facts: list[str]) -> Text:
    ending = f" ({'; '.join(filter(None, facts))})" if any(facts) else ""
    action = (f"  {single_line(change.action):<8}", _ACTION_STYLES.get(change.action, ""))
    return Text.assemble(action, single_line(change.address), (single_line(ending), "dim"))


def _short_line(change: PlannedChange) -> Text:
    is_outside = change.action == "refresh"
    verb = (f"  {change.label} outside: ", "yellow") if is_outside else (f"  {change.action} ", "red")
    label = f" ({change.label})" if change.label and not is_outside else ""
    details = plan_text.details(change)
    return Text.assemble(verb, change.address, (f"{label}: {details}" if details else label, "dim"))
