"""A plan as Markdown for a pull request."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kl.core import quota_text, rules
from kl.core.api.quota import QuotaReply
from kl.core.api.rules import BrokenRule
from kl.plan import wording
from kl.plan.model import Plan
from kl.plan.readers import AffectedStack
from kl.plan.renames import Rename, find_renames
from kl.plan.wording import Entry, Section, single_line

# GitHub takes 65,536 characters. Counting bytes is safe however it counts them, and the rest is left for a CI
# job's own heading or link.
MAX_BYTES = 64_000
_MAX_NAME = 500
_MAX_VERDICT = 3_000
_MAX_LIMITS = 20
_REMOVALS_LISTED = 10
_OMISSION_BYTES = 60
_FOLD_ABOVE = 10
_FIRST_SHARE = 1_500


class _Part(NamedTuple):
    opening: str
    items: list[str]
    closing: str = ""


def markdown(
    plan: Plan,
    quota: QuotaReply | None,
    state_name: str | None,
    stacks: Sequence[AffectedStack] = (),
    *,
    notes: Sequence[str] = (),
    failure: str = "",
) -> str:
    """Names and actions only. Long lists are cut, the least dangerous first, and say how much is left out.

    `failure` and `notes` are paragraphs of Markdown for the top.
    """
    summary = wording.summarize(plan)
    title = f"### Plan for {code(state_name)}" if state_name else "### Plan"
    head = "\n\n".join(filter(None, [title, failure, f"**{summary.headline}**", _quota(quota), *notes])) + "\n"
    parts = []
    if quota and quota.broken_rules:
        parts.append(_Part(_heading("Broken rules", quota.broken_rules), list(map(_broken_rule, quota.broken_rules))))
    parts += [_section(section) for section in summary.sections if section.destructive]
    if renames := find_renames(plan):
        parts.append(_renames(renames))
    if stacks:
        items = [f"- {code(stack.state_name)} {wording.how_affected(stack, code)}\n" for stack in stacks]
        parts.append(_Part(_heading("Affected stacks", stacks), items))
    parts += [_section(section) for section in summary.sections if not section.destructive]
    return head + "".join(map(_render, parts, _items_that_fit(parts, MAX_BYTES - _size(head))))


def _items_that_fit(parts: list[_Part], space: int) -> list[int]:
    """How many items of each part to show. Every part gets a few lines before the first ones take the rest."""
    space -= sum(_size(part.opening + part.closing) + _OMISSION_BYTES for part in parts)
    shown = [0] * len(parts)
    for share in (_FIRST_SHARE, MAX_BYTES):
        for number, part in enumerate(parts):
            kept_for_others = max(0, space - share)
            for item in part.items[shown[number] :]:
                if space - _size(item) < kept_for_others:
                    break
                space -= _size(item)
                shown[number] += 1
    return shown


def _size(text: str) -> int:
    return len(text.encode())


def _render(part: _Part, shown: int) -> str:
    omitted = len(part.items) - shown
    rest = f"\n_{omitted:,} more not shown; see the plan's log._\n" if omitted else ""
    return part.opening + "".join(part.items[:shown]) + part.closing + rest


def _heading(title: str, items: Sequence[object]) -> str:
    return f"\n#### {title} ({len(items):,})\n\n"


def code(text: str) -> str:
    """A code span, inside which Markdown, HTML, mentions and references are all inert."""
    text = single_line(text if len(text) <= _MAX_NAME else text[:_MAX_NAME] + "…")
    ticks = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def _quota(reply: QuotaReply | None) -> str:
    if reply is None:
        return "Quota was not checked."
    verdict = re.sub(r"[\\`*_\[\]<>@#|~&]", r"\\\g<0>", quota_text.verdict(reply)[:_MAX_VERDICT])
    paragraphs = [verdict, _limits(reply), quota_text.UNVERIFIED if reply.unverified else ""]
    return "\n\n".join(filter(None, paragraphs))


def _limits(reply: QuotaReply) -> str:
    """A table of the limits that are set, without the columns that would be empty."""
    rows = []
    for name, pattern, level in reply.dimensions():
        # A limit on a type that the plan leaves alone is not the reviewer's concern.
        matters = pattern is None or level.planned_delta or level.soft_exceeded or level.hard_exceeded
        if matters and (level.soft_limit is not None or level.hard_limit is not None):
            row = {
                "Level": f"{name}, {code(pattern.replace('|', '¦'))}" if pattern else name,
                "Now": f"{level.current:,}",
                "Reserved": f"{level.reserved:,}" if level.reserved else "",
                "Change": f"{level.planned_delta:+,}",
                "After": f"{level.projected:,}",
                "Soft limit": "" if level.soft_limit is None else f"{level.soft_limit:,}",
                "Hard limit": "" if level.hard_limit is None else f"{level.hard_limit:,}",
            }
            rows.append(row)
    if not (rows := rows[:_MAX_LIMITS]):
        return ""
    columns = [name for name in rows[0] if any(row[name] for row in rows)]
    alignment = ["---"] + ["--:"] * (len(columns) - 1)
    lines = [columns, alignment, *([row[name] for name in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _broken_rule(broken: BrokenRule) -> str:
    rule, shown = broken.rule, broken.removals[:_REMOVALS_LISTED]
    outcome = "Overridden" if broken.overridden else "Refused"
    lines = [f"- **{outcome}:** {code(rules.as_flag(rule))}, set on {code(rule.path)} by {code(rule.set_by)}\n"]
    lines += [f"  - {code(removal.address)} ({removal.action})\n" for removal in shown]
    if broken.count > len(shown):
        lines.append(f"  - and {broken.count - len(shown):,} more\n")
    return "".join(lines)


def _item(entry: Entry) -> str:
    origin = f"{code(entry.origin)} to " if entry.origin else ""
    note = f" ({entry.note})" if entry.note else ""
    details = entry.details(code)
    return f"- {origin}{code(entry.address)}{note}{': ' if details else ''}{details}\n"


def _section(section: Section) -> _Part:
    items = list(map(_item, section.entries))
    if section.destructive or len(items) <= _FOLD_ABOVE:
        return _Part(_heading(section.title, items), items)
    return _Part(f"\n<details><summary>{section.title} ({len(items):,})</summary>\n\n", items, "\n</details>\n")


def _renames(renames: list[Rename]) -> _Part:
    # A fence closes only at the start of a line, where no address stands.
    blocks = [Rename(single_line(each.old), single_line(each.new)).moved_block + "\n" for each in renames]
    warning = f"{wording.RENAME_WARNING} {wording.RENAME_ADVICE}"
    return _Part(f"{_heading('Possible renames', renames)}{warning}\n\n```hcl\n", blocks, "```\n")
