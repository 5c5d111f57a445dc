"""A plan as Markdown for a pull request."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from kl.core import plan_text, quota_text, rules
from kl.core.api.quota import QuotaReply
from kl.core.api.reviews import PlannedChange, PlanSummary
from kl.core.api.rules import BrokenRule
from kl.core.plan_text import Section
from kl.core.text import single_line
from kl.errors import KlError, QuotaExceededError, RuleError

# GitHub takes 65,536 characters. Counting bytes is safe however it counts them, and the rest is left for a CI
# job's own heading or link.
MAX_BYTES = 64_000
_MAX_NAME = 500
_MAX_VERDICT = 3_000
_MAX_LIMITS = 20
_REMOVALS_LISTED = 10
_ADDRESSES_FOLDED = 25
_OMISSION_BYTES = 80
_FOLD_ABOVE = 10
_FIRST_SHARE = 1_500
_DIFF_SIGNS = {"@": "#", "~": "!"}


class _Item(NamedTuple):
    """`text` names that many `objects`. `values` follows it if there is room."""

    text: str
    values: str = ""
    objects: int = 1


class _Part(NamedTuple):
    opening: str
    items: list[_Item]
    closing: str = ""


def markdown(
    summary: PlanSummary,
    state_name: str | None,
    *,
    notes: Sequence[str] = (),
    failure: str = "",
    with_quota: bool = True,
    max_bytes: int = MAX_BYTES,
) -> str:
    """To fit in `max_bytes`, values go first and then names, the least dangerous first. It says what is left out.

    `failure` and `notes` are paragraphs of Markdown for the top, which is never cut. No line starts with a user's text.
    """
    quota = summary.quota
    title = f"### Plan for {code(state_name)}" if state_name else "### Plan"
    # Where nobody asked for values, or all are off, their absence is no news.
    no_values = plan_text.without_values(summary) if summary.values in ("encrypted", "unreadable") else ""
    top = [title, failure, f"**{summary.headline}**", quota_verdict(quota) if with_quota else "", *notes, no_values]
    head = "\n\n".join(filter(None, top)) + "\n"
    sections = plan_text.sections(summary.changes)
    parts = []
    if quota and (broken := quota.broken_rules):
        parts.append(_Part(_heading("Broken rules", broken), [_Item(_broken_rule(each)) for each in broken]))
    parts += [_section(section) for section in sections if section.is_dangerous]
    if renames := summary.renames:
        # A fence closes only at the start of a line, where no address stands.
        opening = f"{_heading('Possible renames', renames)}{plan_text.RENAME_WARNING} {plan_text.RENAME_ADVICE}\n\n"
        blocks = [_Item(plan_text.moved_block(each) + "\n") for each in renames]
        parts.append(_Part(f"{opening}```hcl\n", blocks, "```\n"))
    if stacks := summary.stacks:
        items = [_Item(f"- {code(each.state_name)} {plan_text.how_affected(each, code)}\n") for each in stacks]
        parts.append(_Part(_heading("Affected stacks", stacks), items))
    parts += [_section(section) for section in sections if not section.is_dangerous]
    return head + _fitted(parts, max_bytes - _size(head))


def approval_note(subject: str, review_id: str, page: str) -> str:
    return f"**{subject} approval:** `kl review approve {review_id}`, or <{page}>"


def failure_note(error: BaseException) -> str:
    """Only the first line of kl's own message is known to hold no value."""
    verdict = "Refused" if isinstance(error, RuleError | QuotaExceededError) else "Failed"
    cause = code(error.message.partition("\n")[0]) if isinstance(error, KlError) else "the run did not finish."
    return f"**{verdict}:** {cause} The job's log has the details."


def _fitted(parts: list[_Part], space: int) -> str:
    space -= sum(_size(part.opening + part.closing) + _OMISSION_BYTES for part in parts)
    if space < 0:
        return "\n_The changes are not shown; see the plan's log._\n" if parts else ""
    shown: list[list[str]] = [[] for _ in parts]
    # Every part gets a few lines before the first ones take the rest.
    for share in (_FIRST_SHARE, space):
        for part, texts in zip(parts, shown, strict=True):
            kept_for_others = max(0, space - share)
            for item in part.items[len(texts) :]:
                if space - _size(item.text) < kept_for_others:
                    break
                space -= _size(item.text)
                texts.append(item.text)
    # The shortest values first, so that one long text does not take the room of many.
    waiting = [
        (item.values, texts, n)
        for part, texts in zip(parts, shown, strict=True)
        for n, item in enumerate(part.items[: len(texts)])
    ]
    for values, texts, number in sorted(waiting, key=lambda each: len(each[0])):
        if (space := space - _size(values)) >= 0:
            texts[number] += values
    return "".join(map(_render, parts, shown))


def _size(text: str) -> int:
    return len(text.encode())


def _render(part: _Part, texts: list[str]) -> str:
    omitted = sum(item.objects for item in part.items[len(texts) :])
    bare = sum(item.objects for item, text in zip(part.items, texts, strict=False) if item.values and text == item.text)
    lacking = [f"{omitted:,} more" if omitted else "", f"the values of {bare:,}" if bare else ""]
    rest = f"\n_{' and '.join(filter(None, lacking)).capitalize()} not shown; see the plan's log._\n"
    return part.opening + "".join(texts) + part.closing + (rest if any(lacking) else "")


def _heading(title: str, items: Sequence[object]) -> str:
    return f"\n#### {title} ({len(items):,})\n\n"


def code(text: str) -> str:
    """A code span, inside which Markdown, HTML, mentions and references are all inert."""
    text = single_line(text if len(text) <= _MAX_NAME else text[:_MAX_NAME] + "…")
    ticks = _ticks_around(text)
    return f"{ticks} {text} {ticks}" if "`" in text or not text else f"`{text}`"


def _ticks_around(text: str) -> str:
    return "`" * (1 + max(map(len, re.findall("`+", text)), default=0))


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>@#|~&]", r"\\\g<0>", text)


def quota_verdict(reply: QuotaReply | None) -> str:
    if reply is None:
        return "Quota was not checked."
    verdict = _escaped(quota_text.verdict(reply)[:_MAX_VERDICT])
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


def _item(group: list[PlannedChange]) -> _Item:
    change = group[0]
    origin = f"{code(change.moved_from)} to " if change.moved_from else ""
    addresses = [each.address.removeprefix("output.") if each.action == "output" else each.address for each in group]
    names = ", ".join(map(code, addresses[:_ADDRESSES_FOLDED]))
    if len(group) > 1:
        more = len(group) - _ADDRESSES_FOLDED
        names = f"**{len(group):,} alike:** {names}{f' and {more:,} more' if more > 0 else ''}"
    label = f" ({_escaped(change.label)})" if change.label else ""
    details = plan_text.details(change, code, _escaped)
    return _Item(f"- {origin}{names}{label}{': ' if details else ''}{details}\n", _values(change), len(group))


def _values(change: PlannedChange) -> str:
    """The fence is longer than any run of backticks in a value, and every line is indented under its list item."""
    lines = [f"  {_DIFF_SIGNS.get(sign, sign)} {text}\n" for sign, text in plan_text.value_lines(change)]
    body = "".join(lines)
    fence = "``" + _ticks_around(body)
    return f"  {fence}diff\n{body}  {fence}\n" if lines else ""


def _section(section: Section) -> _Part:
    # Each dangerous change keeps its name, however many are alike.
    size = _ADDRESSES_FOLDED if section.is_dangerous else len(section.changes)
    items = [_item(group[start : start + size]) for group in section.groups for start in range(0, len(group), size)]
    if section.is_dangerous or len(items) <= _FOLD_ABOVE:
        return _Part(_heading(section.title, section.changes), items)
    return _Part(
        f"\n<details><summary>{section.title} ({len(section.changes):,})</summary>\n\n", items, "\n</details>\n"
    )
