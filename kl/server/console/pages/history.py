"""A state's timeline, the difference between two versions, and rollback."""

from typing import NamedTuple

from msgspec import UNSET, Raw, UnsetType
from starlette.responses import Response

from kl.core.api import changes, inspect
from kl.core.api.changes import Change
from kl.core.api.endpoint import OfState, Role
from kl.core.api.inspect import Page
from kl.core.state.change_text import next_plan
from kl.core.state.diff import tally
from kl.core.state.model import decode
from kl.core.state.sensitive import as_text
from kl.errors import InvalidInputError, KlError, PolicyError
from kl.server.console.paging import PAGE_ITEMS, page_of
from kl.server.console.rendering import clip
from kl.server.console.state_page import StatePage
from kl.server.console.visit import PageRoute, Visit

_VERSIONS_A_PAGE = 20
_ATTRIBUTES_A_CHANGE = 40
_LONGEST_VALUE = 300
# About what the markup around one attribute weighs.
_ROW_CHARACTERS = 30


class _Attribute(NamedTuple):
    path: str
    before: str
    after: str
    sensitive: bool


class _ShownChange(NamedTuple):
    address: str
    action: str
    previous_address: str | None
    attributes: list[_Attribute]
    left_out: int

    def characters(self) -> int:
        return sum(len(each.path) + len(each.before) + len(each.after) + _ROW_CHARACTERS for each in self.attributes)


def timeline(page: StatePage) -> Response:
    visit = page.visit
    request = inspect.ListVersions(
        state_name=str(page.name),
        address=visit.text("address") or None,
        limit=_VERSIONS_A_PAGE,
        cursor=visit.text("cursor") or None,
    )
    return page.show("history", "history", page=visit.ask(inspect.HISTORY, request))


def _text(value: Raw | UnsetType) -> str:
    return "" if value is UNSET else as_text(decode(value))


def _shown(change: Change) -> _ShownChange:
    attributes = []
    for each in change.attributes[:_ATTRIBUTES_A_CHANGE]:
        before, after = _from_first_difference(_text(each.before), _text(each.after))
        attributes.append(_Attribute(clip(each.path or "(all)", _LONGEST_VALUE), before, after, each.sensitive))
    left_out = len(change.attributes) - len(attributes)
    return _ShownChange(change.address, change.action, change.previous_address, attributes, left_out)


def _from_first_difference(before: str, after: str) -> tuple[str, str]:
    """Two long policies that differ near their end would look the same if both were clipped from the start."""
    shared = next(
        (n for n, (a, b) in enumerate(zip(before, after, strict=False)) if a != b), min(len(before), len(after))
    )
    if shared > _LONGEST_VALUE // 2 and max(len(before), len(after)) > _LONGEST_VALUE:
        before, after = (f"…{text[shared - _LONGEST_VALUE // 4 :]}" for text in (before, after))
    return clip(before, _LONGEST_VALUE), clip(after, _LONGEST_VALUE)


def _page(found: list[Change], start: int, total: int) -> Page[_ShownChange]:
    """`found` are the changes from `start` on. Long values can end the page early."""
    shown = page_of([_shown(change) for change in found[:PAGE_ITEMS]], 0, length=_ShownChange.characters).items
    return Page(shown, str(start + len(shown)) if start + len(shown) < total else None)


def _version(page: StatePage, number: int) -> inspect.Version | None:
    request = inspect.ListVersions(state_name=str(page.name), cursor=str(number + 1), limit=1)
    return next((each for each in page.visit.ask(inspect.HISTORY, request).items if each.version == number), None)


def comparison(page: StatePage) -> Response:
    visit = page.visit
    last, first, start = visit.required_number("to"), visit.number("from"), visit.number("cursor") or 0
    request = changes.Compare(
        state_name=str(page.name),
        before=max(0, last - 1) if first is None else first,
        after=last,
        addresses=visit.lines("address"),
        full=bool(visit.text("full")),
        limit=PAGE_ITEMS,
        cursor=str(start),
    )
    try:
        found = visit.ask(changes.DIFF, request)
    except PolicyError:
        return page.show("unreadable", "history", encrypted=True)
    shown = _page(found.items, start, sum(found.counts.values()))
    return page.show("compare", "history", asked=request, version=_version(page, last), counts=found.counts, page=shown)


def _preview(visit: Visit) -> changes.RollbackPreview:
    visit.require(Role.APPLY, visit.state(), "A rollback")
    # `force` only lets an encrypted version be previewed, so that it can be refused in the page's own words.
    request = changes.PreviewRollback(
        str(visit.state()), visit.required_number("to"), visit.lines("address"), force=True
    )
    found = visit.ask(changes.PREVIEW_ROLLBACK, request)
    if found.changes is None:
        raise InvalidInputError("The console cannot roll back a state that is encrypted.", "Use `kl state rollback`.")
    found.request.who = "console"
    return found


def rollback_preview(page: StatePage) -> Response:
    """As in `kl state rollback`, the server judges locks, quota and rules before the question."""
    visit = page.visit
    found, refusal = _preview(visit), None
    try:
        found.request.dry_run = True
        visit.ask(changes.ROLL_BACK, found.request)
    except KlError as error:
        refusal = error
    listed, start = found.changes or [], visit.number("cursor") or 0
    return page.show(
        "rollback",
        "history",
        preview=found,
        version=_version(page, found.request.version),
        refusal=refusal,
        counts=tally(listed),
        next_plan=next_plan(listed),
        page=_page(listed[start:], start, len(listed)),
    )


def rollback_form(visit: Visit) -> Response:
    name = visit.state()
    return rollback_preview(StatePage(visit, name, visit.ask(inspect.STATUS, OfState(str(name)))))


def roll_back(visit: Visit) -> Response:
    request = _preview(visit).request
    # The version that was previewed: the write is refused if the state has moved on since.
    request.expected_version = visit.required_number("expected_version")
    written = visit.ask(changes.ROLL_BACK, request)
    what = ", ".join(request.addresses) or "The whole state"
    message = f"{what} is rolled back to version {request.version}, which is stored as version {written.version}."
    return visit.done(message, f"states/{request.state_name}", view="history")


PAGES = [PageRoute("POST", "rollback", Role.APPLY, roll_back, rollback_form)]
