"""Answering a request to the API: check the token against the route's rule, read the body, run the handler."""

import base64
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from starlette import routing
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from kl.core.api import holds
from kl.core.api.run_tokens import PREFIX, Refusal
from kl.errors import ForbiddenError, InvalidInputError, KlError, TooLargeError, UnauthenticatedError
from kl.server import release
from kl.server.auth import run_tokens, tokens
from kl.server.auth.rate_limit import SIGN_IN_LIMIT
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.http.fairness import TURNS
from kl.server.http.recording import record_of
from kl.server.routes.routing import STATE_NAME, Call, Route, all_routes, json_failure
from kl.server.services.writes import size
from kl.server.store.run_tokens import note_refusal

_BODY_LIMITS = {"lock": 64 * 2**10, "message": 16 * 2**20}
_PUBLIC_BODY_LIMIT = 64 * 2**10


class _WrongMethodError(InvalidInputError):
    status = 405


def api_routes(db: Database) -> list[routing.Route]:
    by_path: dict[str, dict[str, Route]] = {}
    for route in all_routes():
        by_path.setdefault(route.path, {})[route.method] = route
    return [
        # A state's name may hold slashes.
        routing.Route(path.replace(STATE_NAME, "{name:path}"), _Path(db, methods))
        for path, methods in by_path.items()
    ]


async def no_such_route(scope: Scope, receive: Receive, send: Send) -> None:
    hint = "A state's address is /v1/states/NAME."
    if scope["path"].startswith(("/v1/api/", "/v1/admin/")):
        hint = f"If kl sent this, upgrade it to {release.VERSION}, like the server. /openapi.json lists every route."
    raise release.NotUnderstoodError("No such route.", hint)


class _Path:
    """The ASGI application of one path, with the route of each of its methods."""

    def __init__(self, db: Database, methods: Mapping[str, Route]) -> None:
        self._db = db
        self._methods = methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        route = self._methods.get("GET" if request.method == "HEAD" else request.method)
        response = await self._answer(route, request) if route else self._wrong_method(request)
        await response(scope, receive, send)

    def _wrong_method(self, request: Request) -> Response:
        allowed = ", ".join(self._methods)
        error = _WrongMethodError("This route does not take that method.", f"It takes {allowed}.")
        response = json_failure(record_of(request).fail(error))
        response.headers["Allow"] = allowed
        return response

    async def _answer(self, route: Route, request: Request) -> Response:
        record = record_of(request)
        record.method = route.method
        record.route = route.path
        record.quiet = route.reach == "public" and route.method == "GET"
        call = Call(self._db, record.caller, route.role, request.query_params, request.headers, request.path_params)
        try:
            return await _serve(route, request, call)
        except Exception as error:
            if isinstance(error, ForbiddenError) and (access := call.caller.run_access):
                with suppress(KlError):
                    await run_in_threadpool(note_refusal, self._db, access, Refusal(error.message, error.hint))
            failure = record.fail(error)
            if route.after_refusal:
                await run_in_threadpool(route.after_refusal, call, failure)
            return route.failure(failure)
        finally:
            record.caller = call.caller
            record.state = call.state
            record.body_bytes = len(call.body)


async def _serve(route: Route, request: Request, call: Call) -> Response:
    """All that can be refused without the body is refused before the body is read."""
    if route.reach != "public":
        secret = _secret(request.headers)
        address = request.client.host if request.client else ""
        call.caller = await SIGN_IN_LIMIT.check(address, secret, lambda: _authenticate(route, call, secret))
        route.admit(call)
    if route.body != "none":
        call.body = await _read_for(route, request, call)
    if not route.blocks:
        return route.handle(call)
    async with TURNS.take(route, call):
        return await run_in_threadpool(route.handle, call)


async def _read_for(route: Route, request: Request, call: Call) -> bytearray:
    if route.reach == "public":
        return await read_body(request, _PUBLIC_BODY_LIMIT, route.body)
    if route.body in _BODY_LIMITS:
        return await read_body(request, _BODY_LIMITS[route.body], route.body)

    def with_envelope(state_bytes: int) -> int:
        # The cloud protocol sends the state in base64, beside a second copy in another form.
        return 3 * state_bytes + _PUBLIC_BODY_LIMIT if route.body == "cloud_state" else state_bytes

    async def for_this_state() -> int:
        return with_envelope(await run_in_threadpool(size.largest_body, call.db, call.name))

    return await read_body(request, with_envelope(call.db.settings.max_state_bytes), route.body, for_this_state)


def _authenticate(route: Route, call: Call, secret: str) -> Caller:
    if secret.startswith(PREFIX):
        return run_tokens.authenticate(call.db, secret, call.caller.request_id)
    releasing = route.endpoint is holds.SOFT_UNLOCK
    return tokens.authenticate(call.db, secret, call.caller.request_id, releasing_soft_lock=releasing)


def _secret(headers: Headers) -> str:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    secret = value if scheme.lower() == "bearer" else ""
    if scheme.lower() == "basic":
        try:
            secret = base64.b64decode(value).decode().partition(":")[2]
        except ValueError:
            secret = ""
    if not secret.strip():
        raise UnauthenticatedError("This needs a token.", "Send it as the Basic password or as a Bearer token.")
    return secret.strip()


async def read_body(
    request: Request, limit: int, kind: str, higher_limit: Callable[[], Awaitable[int]] | None = None
) -> bytearray:
    """`higher_limit` is asked once, and only if the body turns out to be over `limit`."""

    async def require_within_limit(length: int) -> None:
        nonlocal limit, higher_limit
        if length > limit and higher_limit:
            limit, higher_limit = await higher_limit(), None
        if length > limit:
            state_hint = "An operator can raise it with `kl serve --max-state-size`."
            hint = state_hint if kind.endswith("state") else "Send less."
            raise TooLargeError(f"The body is over the limit of {limit:,} bytes.", hint)

    await require_within_limit(int(request.headers.get("content-length", "").lstrip("0") or 0))
    body = bytearray()
    async for chunk in request.stream():
        await require_within_limit(len(body) + len(chunk))
        body += chunk
    return body
