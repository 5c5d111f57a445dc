"""The part of a review's changes that goes on one page. A set's plans follow one another, the dangerous ones first."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from markupsafe import escape

from kl.core import plan_text, rules
from kl.core.api.inspect import Page
from kl.core.api.reviews import PlannedChange, Review
from kl.core.plan_text import Section
from kl.server.console.paging import page_of

_CHANGES_A_PAGE = 500
_MOST_REMARKS = 20
# About how many bytes of HTML are around a plan, a change and a line of values.
_PLAN_MARKUP, _CHANGE_MARKUP, _LINE_MARKUP = 2000, 400, 40
# `page_of` counts characters before they are escaped, and allows for this growth.
_GROWTH = 4


class PlanPart(NamedTuple):
    """`begins` tells whether the plan starts on this page. `totals` counts all its listed changes by action."""

    review: Review
    begins: bool
    sections: list[Section]
    totals: Counter[str]

    @property
    def broken_rules(self) -> list[str]:
        quota = self.review.summary.quota
        return [rules.describe(each, rules.in_words) for each in quota.broken_rules[:_MOST_REMARKS]] if quota else []


class _Row(NamedTuple):
    """A plan's beginning has no `change`. Changes that are alike share their values, which only the first pays for."""

    plan: Review
    change: PlannedChange | None = None
    repeats: bool = False


def plans_of(review: Review) -> list[Review]:
    return sorted(review.members or [review], key=lambda plan: not is_dangerous(plan))


def is_dangerous(review: Review) -> bool:
    return any(review.summary.counts.get(name) for name in ("delete", "replace", "forget"))


def parts_on_page(review: Review, cursor: int | None) -> Page[PlanPart]:
    rows = [row for plan in plans_of(review) for row in _rows(plan)]
    page = page_of(rows, cursor, limit=_CHANGES_A_PAGE, length=lambda row: _bytes(row) // _GROWTH)
    parts = []
    for _, grouped in groupby(page.items, key=lambda row: row.plan.id):
        own = list(grouped)
        plan, changes = own[0].plan, [row.change for row in own if row.change]
        totals = Counter(change.action for change in plan.summary.changes)
        parts.append(PlanPart(plan, own[0].change is None, plan_text.sections(changes), totals))
    return Page(parts, page.next_cursor)


def _rows(plan: Review) -> Iterator[_Row]:
    yield _Row(plan)
    for section in plan_text.sections(plan.summary.changes):
        for group in section.groups:
            yield from (_Row(plan, change, repeats=number > 0) for number, change in enumerate(group))


def _bytes(row: _Row) -> int:
    summary, change = row.plan.summary, row.change
    if change is None:
        remarks = [*summary.renames[:_MOST_REMARKS], *summary.stacks[:_MOST_REMARKS]]
        return _PLAN_MARKUP + sum(_escaped_size(str(each)) for each in remarks)
    # A name gets a place to break after each dot.
    names = f"{change.address}{change.moved_from}{plan_text.details(change)}"
    lines = [] if row.repeats else plan_text.value_lines(change)
    return _CHANGE_MARKUP + 3 * _escaped_size(names) + sum(_LINE_MARKUP + _escaped_size(text) for _, text in lines)


def _escaped_size(text: str) -> int:
    return len(escape(text).encode())
