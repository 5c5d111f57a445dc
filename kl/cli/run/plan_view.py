"""The compact summary shown after the binary's own plan output."""

from collections.abc import Sequence

from rich.text import Text

from kl.cli.terminal import output
from kl.plan import wording
from kl.plan.model import Plan
from kl.plan.readers import AffectedStack
from kl.plan.renames import Rename, find_renames
from kl.plan.wording import Section, single_line

_LISTED = 10


def show_plan(plan: Plan, stacks: Sequence[AffectedStack] = ()) -> None:
    """Print on stderr the counts, what would be lost and why, outside changes, likely renames and affected stacks."""
    summary = wording.summarize(plan)
    output.note(f"Summary: {summary.headline}", "bold")
    for section in summary.sections:
        if section.destructive:
            _show_section(section, "red", rest=f"to {section.title.lower()}")
        elif section.title == "Changed outside":
            _show_section(section, "yellow", rest="changed outside")
    if renames := find_renames(plan):
        _show_renames(renames)
    if direct := [stack for stack in stacks if not stack.through]:
        lines = [f"  {stack.state_name} {wording.how_affected(stack, single_line)}" for stack in direct[:_LISTED]]
        if len(direct) > _LISTED:
            lines.append(f"  and {len(direct) - _LISTED:,} more")
        output.warn("\n".join(["Other stacks read outputs of this state. Plan them after this apply:", *lines]))


def _show_section(section: Section, style: str, *, rest: str) -> None:
    for entry in section.entries[:_LISTED]:
        verb = section.title.lower() if section.destructive else f"{entry.note} outside:"
        note = f" ({entry.note})" if entry.note and section.destructive else ""
        details = entry.details(single_line)
        ending = f"{note}: {details}" if details else note
        output.note(Text.assemble((f"  {verb} ", style), entry.address, (ending, "dim")))
    if len(section.entries) > _LISTED:
        output.note(f"  and {len(section.entries) - _LISTED:,} more {rest}", "dim")


def _show_renames(renames: list[Rename]) -> None:
    output.warn(f"{wording.RENAME_WARNING}\n{wording.RENAME_ADVICE}")
    for rename in renames[:_LISTED]:
        output.note(f"\n{rename.moved_block}")
    if len(renames) > _LISTED:
        output.note(f"\n{len(renames) - _LISTED:,} more look alike; `kl plan --summary FILE` lists more of them.")
    output.note("")
