"""One request to the console: who asks, what they sent, and the ways to answer."""

import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

import msgspec
from starlette.datastructures import Headers, QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from kl.core.api.endpoint import Endpoint, ReplyT, RequestT, Role
from kl.core.names import StateName
from kl.errors import InvalidInputError, KlError
from kl.server.auth.sign_ins import SignIn
from kl.server.caller import Caller
from kl.server.console import problems, rendering
from kl.server.db.database import Database
from kl.server.routes.routing import Call, Route, all_routes

MOUNT = "/ui"
_BANNER_SECONDS = 30
Style = Literal["good", "info", "warn", "bad"]


class Banner(NamedTuple):
    text: str
    style: str


class Section(NamedTuple):
    path: str
    title: str
    icon: str
    role: Role = Role.READ
    is_current: bool = False


# The main menu.
_SECTIONS = [
    Section("", "Overview", "overview", Role.OUTPUTS),
    Section("states", "States", "state"),
    Section("map", "Stack map", "map"),
    Section("locks", "Locks and recovery", "lock"),
    Section("reviews", "Reviews", "review"),
    Section("quota", "Quota and rules", "quota"),
    Section("search", "Search", "search"),
    Section("admin", "Admin", "admin", Role.ADMIN),
]


@dataclass
class Visit:
    """`path` is what follows /ui/. `fields` are the query's parameters, or on a POST the form's."""

    db: Database
    request: Request
    path: str
    caller: Caller
    fields: Mapping[str, str] = field(default_factory=dict)
    sign_in: SignIn | None = None
    # The cookie that a form's CSRF token is derived from.
    csrf_secret: str = ""
    # Whether the sign-in, the page's role and a form's CSRF token have passed.
    is_admitted: bool = False
    # Why the form that is shown again was refused.
    problem: KlError | None = None

    def text(self, name: str) -> str:
        return self.fields.get(name, "").strip()

    def words(self, name: str) -> list[str]:
        """A list, typed with commas between its items."""
        return [word.strip() for word in self.text(name).split(",") if word.strip()]

    def lines(self, name: str) -> list[str]:
        """A list of addresses, which may hold commas."""
        return [line.strip() for line in self.text(name).split("\n") if line.strip()]

    def number(self, name: str, label: str = "") -> int | None:
        """None if the field is empty."""
        text = self.text(name)
        if text and not re.fullmatch("[0-9]{1,9}", text):
            raise InvalidInputError(f"“{label or name}” must be a whole number, zero or more.", "Correct it.")
        return int(text) if text else None

    def required_number(self, name: str) -> int:
        if (number := self.number(name)) is None:
            raise InvalidInputError(f"The field {name} is missing.", "Go back, and follow the link again.")
        return number

    def state(self) -> StateName:
        return StateName.parse(self.request.path_params.get("name") or self.text("state"))

    def may(self, role: str, path: object = None) -> bool:
        """With no path: anywhere. This only decides what is offered; `ask` decides what is allowed."""
        return self.caller.can_somewhere(Role(role)) if path is None else self.caller.can(Role(role), str(path))

    def require(self, role: Role, path: object = None, action: str = "This page") -> None:
        """With no path: anywhere."""
        with _in_page_words():
            if path is None:
                self.caller.require_somewhere(role, action)
            else:
                self.caller.require(role, str(path), action)

    def ask(self, endpoint: Endpoint[RequestT, ReplyT], request: RequestT) -> ReplyT:
        """Call a route of the API in this process, so that its role and its checks hold here as well."""
        problems.require_valid(request)
        route = _routes()[endpoint.method, endpoint.path]
        query = _as_query(request) if endpoint.uses_query else QueryParams()
        body = b"" if endpoint.uses_query else msgspec.json.encode(request)
        call = Call(self.db, self.caller, route.role, query, Headers(), {}, body)
        with _in_page_words():
            route.admit(call)
            reply: Any = route.handle(call).body
        return reply if endpoint.reply is bytes else msgspec.json.decode(reply, type=endpoint.reply)

    def url(self, path: str, /, **query: object) -> str:
        """Relative to this page, so that a proxy can serve the console under any prefix."""
        given = {name: str(value) for name, value in query.items() if value not in (None, "")}
        root = "../" * self.path.count("/") or "./"
        return root + quote(path) + ("?" + urlencode(given, safe="/") if given else "")

    def state_url(self, name: object, /, **query: object) -> str:
        return self.url(f"states/{name}", **query)

    @property
    def shown_page(self) -> tuple[str, dict[str, str]]:
        """The path and query of the page that the person is on. A form says which page it is part of."""
        if self.request.method != "POST":
            return self.path, {name: value for name, value in self.request.query_params.items() if name != "done"}
        path, _, query = self.text("page").partition("?")
        return unquote(path), dict(parse_qsl(query))

    def form_fields(self) -> dict[str, str]:
        path, query = self.shown_page
        name = secrets.token_hex(16)
        return {"csrf": name + _signature(self.csrf_secret, "form", name), "page": f"{quote(path)}?{urlencode(query)}"}

    def is_own_form(self, secret: str) -> bool:
        name, signature = self.text("csrf")[:32], self.text("csrf")[32:]
        return bool(secret) and hmac.compare_digest(signature.encode(), _signature(secret, "form", name).encode())

    def here(self, **changes: object) -> str:
        path, query = self.shown_page
        return self.url(path, **{**query, **changes})

    def done(self, message: str, path: str, style: Style = "good", /, **query: object) -> Response:
        """Go to a page, with a banner. It is signed and brief, so no copied or old link shows it to anyone."""
        banner = f"{time.time():.0f} {style} {rendering.clip(message, 600)}"
        return redirect(
            self.url(path, **{**query, "done": f"{_signature(self.csrf_secret, 'banner', banner)} {banner}"})
        )

    @property
    def banner(self) -> Banner | None:
        signature, _, banner = self.request.query_params.get("done", "").partition(" ")
        if not hmac.compare_digest(signature.encode(), _signature(self.csrf_secret, "banner", banner).encode()):
            return None
        made_at, style, text = banner.split(" ", 2)
        return Banner(text, style) if time.time() - int(made_at) < _BANNER_SECONDS else None

    def static_url(self, name: str) -> str:
        return self.url(f"static/{name}", v=rendering.static_file(name).fingerprint)

    @property
    def is_secure(self) -> bool:
        forwarded = self.request.headers.get("x-forwarded-proto", "")
        return self.request.scope["scheme"] == "https" or forwarded.startswith("https")

    @property
    def server_url(self) -> str:
        """The address by which the browser reached the server, for commands to copy."""
        headers = self.request.headers
        place = headers.get("x-forwarded-host") or headers.get("host", "")
        place += headers.get("x-forwarded-prefix", "").rstrip("/")
        return f"{'https' if self.is_secure else 'http'}://{quote(place, safe='/:[]')}"

    def sections(self) -> list[Section]:
        current = self.shown_page[0].partition("/")[0]
        return [each._replace(is_current=each.path == current) for each in _SECTIONS if self.may(each.role)]

    def ways_back(self) -> list[tuple[str, str]]:
        """From an error, nearest first: the state that the page was about, and its section."""
        path, query = self.shown_page
        ways = [("Back to the state", self.url(path))] if path.startswith("states/") and query else []
        sections = [each for each in self.sections() if each.is_current] or _SECTIONS[:1]
        return ways + [(f"Go to {each.title}", self.url(each.path)) for each in sections]

    def page(self, template: str, /, **values: object) -> Response:
        status = self.problem.status if self.problem else 200
        return HTMLResponse(rendering.render(template, visit=self, **values), status)

    def set_cookie(self, response: Response, name: str, value: str, seconds: int) -> None:
        """Only from a page directly under /ui/. With no Path, a browser keeps it to that folder, under any prefix."""
        response.set_cookie(name, value, seconds, path=None, secure=self.is_secure, httponly=True, samesite="lax")


def _signature(secret: str, purpose: str, text: str) -> str:
    return hmac.new(secret.encode(), f"{purpose} {text}".encode(), hashlib.sha256).hexdigest()[:32]


@contextmanager
def _in_page_words() -> Iterator[None]:
    try:
        yield
    except KlError as error:
        raise problems.reworded(error) from None


def redirect(url: str) -> Response:
    return Response(status_code=303, headers={"Location": url})


def download(content: bytes, name: str, media_type: str) -> Response:
    safe_name = re.sub("[^A-Za-z0-9._-]", "_", name)
    return Response(
        content, headers={"Content-Disposition": f'attachment; filename="{safe_name}"'}, media_type=media_type
    )


class Question(NamedTuple):
    """What confirm.html asks before a dangerous action. Its form posts `fields` to the page's own path."""

    title: str
    facts: Mapping[str, object]
    consequence: str
    button: str
    fields: Mapping[str, object]
    back: str


class PageRoute(NamedTuple):
    """`role` is needed somewhere to open the page at all; None opens it to people who have not signed in.

    `form` shows the page's form again if `handle` refuses what was typed. A page that `waits` calls another server.
    """

    method: Literal["GET", "POST"]
    path: str
    role: Role | None
    handle: Callable[[Visit], Response]
    form: Callable[[Visit], Response] | None = None
    waits: bool = False


@cache
def _routes() -> dict[tuple[str, str], Route]:
    return {(route.method, route.path): route for route in all_routes()}


def _as_query(request: msgspec.Struct) -> QueryParams:
    pairs = []
    for name, value in msgspec.to_builtins(request).items():
        for item in value if isinstance(value, list) else [value]:
            if item is not None:
                pairs.append((name, item if isinstance(item, str) else msgspec.json.encode(item).decode()))
    return QueryParams(pairs)
