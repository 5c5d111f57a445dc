"""Answering a request to the console: find the sign-in, check a form against CSRF, and run the page."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import parse_qsl

from anyio import CapacityLimiter, to_thread
from starlette import routing
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from kl.errors import ForbiddenError, InvalidInputError, KlError, NotFoundError
from kl.server.auth import sign_ins
from kl.server.console import forms, rendering
from kl.server.console.pages.sign_in import CSRF_COOKIE, SIGN_IN_COOKIE, to_sign_in
from kl.server.console.site import PAGES
from kl.server.console.visit import MOUNT, PageRoute, Visit, redirect
from kl.server.db.database import Database
from kl.server.http.dispatch import read_body
from kl.server.http.recording import record_of

_LARGEST_FORM = 64 * 2**10
# The console has a few threads of its own, so that it never keeps one from a write. The sign-in pages have theirs
# apart, because strangers can call them, and so have the pages that wait for another server.
_PAGE_THREADS, _SIGN_IN_THREADS, _WAITING_THREADS = (CapacityLimiter(4) for _ in range(3))
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}
_HEADINGS = {400: "That cannot be done", 401: "Not signed in", 403: "Not allowed", 404: "Not found"}


def console_routes(db: Database) -> list[routing.BaseRoute]:
    by_path: dict[str, dict[str, PageRoute]] = {}
    for page in PAGES:
        by_path.setdefault(page.path, {})[page.method] = page
    by_path["{unknown:path}"] = {}
    return [
        routing.Route(MOUNT, to_console),
        routing.Route(MOUNT + "/static/{file}", _static),
        *(routing.Route(f"{MOUNT}/{path}", _Path(db, methods)) for path, methods in by_path.items()),
    ]


async def to_console(_: Request) -> Response:
    return redirect(f".{MOUNT}/")


async def _static(request: Request) -> Response:
    record = record_of(request)
    record.method, record.route, record.quiet = "GET", MOUNT + "/static/{file}", True
    file = rendering.static_file(request.path_params["file"])
    # Pages link to it with its fingerprint, so a new release is never hidden by a cache.
    return Response(file.content, headers={"Cache-Control": "max-age=31536000"}, media_type=file.media_type)


class _Path:
    """The ASGI application of one path, with the page of each of its methods."""

    def __init__(self, db: Database, methods: Mapping[str, PageRoute]) -> None:
        self._db = db
        self._methods = methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        record = record_of(request)
        page = self._methods.get("GET" if request.method == "HEAD" else request.method)
        if page:
            record.method, record.route = page.method, f"{MOUNT}/{page.path}"
        visit = Visit(self._db, request, scope["path"].removeprefix(f"{MOUNT}/"), record.caller)
        try:
            form = await read_body(request, _LARGEST_FORM, "form") if request.method == "POST" else None
            response = await to_thread.run_sync(_answer, visit, page, form, limiter=_threads_for(page))
        except Exception as error:
            response = await to_thread.run_sync(_refusal, visit, page, record.fail(error), limiter=_threads_for(page))
        record.caller = visit.caller
        response.headers.update(_HEADERS)
        await response(scope, receive, send)


def _threads_for(page: PageRoute | None) -> CapacityLimiter:
    return _SIGN_IN_THREADS if not (page and page.role) else _WAITING_THREADS if page.waits else _PAGE_THREADS


def _answer(visit: Visit, page: PageRoute | None, form: bytearray | None) -> Response:
    request = visit.request
    if secret := request.cookies.get(SIGN_IN_COOKIE):
        visit.sign_in = sign_ins.resume(visit.db, secret, visit.caller.request_id)
    if visit.sign_in:
        visit.caller, visit.csrf_secret = visit.sign_in.caller, visit.sign_in.secret
    else:
        visit.csrf_secret = request.cookies.get(CSRF_COOKIE) or secrets.token_urlsafe(32)
    fields = dict(request.query_params if form is None else parse_qsl(form.decode(errors="replace")))
    # PostgreSQL refuses NUL in text.
    if any("\0" in value for value in fields.values()):
        raise InvalidInputError("A field holds a NUL character.", "Type the text again.")
    visit.fields = fields
    if page is None:
        raise NotFoundError("The console has no such page.", "Check the address.")
    if page.role:
        if visit.sign_in is None:
            return to_sign_in(visit)
        visit.require(page.role)
    if form is not None:
        _require_own_form(visit, page)
    visit.is_admitted = True
    return forms.answer_once(visit, page.handle) if form is not None and page.role else page.handle(visit)


def _require_own_form(visit: Visit, page: PageRoute) -> None:
    # The sign-in form comes a second time, after a double click, with the cookie that the first time got.
    known = [visit.csrf_secret, *([] if page.role else [visit.request.cookies.get(CSRF_COOKIE, "")])]
    # The header also stops a sibling host, which could plant a cookie whose token it knows.
    from_elsewhere = visit.request.headers.get("sec-fetch-site", "same-origin") not in ("same-origin", "none")
    if from_elsewhere or not any(map(visit.is_own_form, known)):
        raise ForbiddenError(
            "This form did not come from the console, or is older than your sign-in. Nothing was changed.",
            "Reload the page, and try again.",
        )


def _refusal(visit: Visit, page: PageRoute | None, error: KlError) -> Response:
    """The error on the form that it is about, if that can still be shown, and otherwise on a page of its own."""
    visit.problem = error
    if page and page.form and visit.is_admitted and error.status < 500:
        with suppress(KlError):
            return page.form(visit)
    heading = _HEADINGS.get(error.status, "Something went wrong" if error.status >= 500 else "Nothing was changed")
    return visit.page("error.html", heading=heading)
