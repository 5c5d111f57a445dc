"""Finding resources across states."""

from itertools import chain

from starlette.responses import Response

from kl.core.api import inspect
from kl.core.api.endpoint import Role
from kl.core.api.inspect import FindResources
from kl.core.state import query_csv
from kl.errors import InvalidInputError
from kl.server.console.paging import PAGE_ITEMS
from kl.server.console.visit import PageRoute, Visit, download

_MOST_COLUMNS = 8
_CSV_PAGE = 1000


def _request(visit: Visit) -> FindResources:
    conditions = [visit.text("attribute")] if visit.text("attribute") else []
    if visit.text("lacks"):
        conditions.append("!" + visit.text("lacks"))
    if len(visit.words("show")) > _MOST_COLUMNS:
        raise InvalidInputError(f"At most {_MOST_COLUMNS} columns can be shown.", "Leave some out.")
    return FindResources(
        prefix=visit.text("prefix"),
        types=visit.words("type"),
        address=visit.text("address") or None,
        conditions=conditions,
        show=visit.words("show"),
        limit=PAGE_ITEMS,
        cursor=visit.text("cursor") or None,
    )


def _as_csv(visit: Visit, request: FindResources) -> Response:
    request.limit, request.cursor = _CSV_PAGE, None
    parts, notes = [], list[str]()
    while True:
        page = visit.ask(inspect.QUERY, request)
        parts.append(page.items)
        notes += page.notes
        if page.next_cursor is None:
            content = query_csv.table(chain.from_iterable(parts), request.show, list(dict.fromkeys(notes)))
            return download(content, "resources.csv", "text/csv")
        request.cursor = page.next_cursor


def form(visit: Visit) -> Response:
    return visit.page("search.html")


def search(visit: Visit) -> Response:
    if not visit.fields:
        return form(visit)
    request = _request(visit)
    if visit.text("format") == "csv":
        return _as_csv(visit, request)
    return visit.page("search.html", page=visit.ask(inspect.QUERY, request), columns=request.show)


PAGES = [PageRoute("GET", "search", Role.READ, search, form)]
