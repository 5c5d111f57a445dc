"""The ASGI application: find the route, apply its rule, read the body, and turn failures into statuses."""

import base64
import importlib
import logging
import pkgutil
import uuid
from collections.abc import Mapping

import msgspec
from starlette import routing
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from kl.core.api.endpoint import Role
from kl.errors import InvalidInputError, KlError, TooLargeError, UnauthenticatedError
from kl.server import routes
from kl.server.caller import Caller
from kl.server.routing import JSON, Call, Route
from kl.server.store import audit, tokens
from kl.server.store.database import Database

log = logging.getLogger(__name__)
_BODY_LIMITS = {"lock": 64 * 2**10, "message": 16 * 2**20}
_PUBLIC_BODY_LIMIT = 64 * 2**10
_REFUSALS = (402, 403, 409, 413, 422, 423)


def all_routes() -> list[Route]:
    """The ROUTES of every module in kl.server.routes."""
    modules = [importlib.import_module(f"{routes.__name__}.{m.name}") for m in pkgutil.iter_modules(routes.__path__)]
    return [route for module in modules for route in module.ROUTES]


def create_app(db: Database) -> ASGIApp:
    by_path: dict[str, dict[str, Route]] = {}
    for route in all_routes():
        by_path.setdefault(route.path, {})[route.method] = route
    served = [routing.Route(path.replace("{name}", "{name:path}"), _Path(db, found)) for path, found in by_path.items()]
    # A redirected POST looks like success to the binaries, and a 404 like an empty state.
    return routing.Router(served, redirect_slashes=False, default=_Path(db, {}))


class _Path:
    def __init__(self, db: Database, methods: Mapping[str, Route]) -> None:
        self._db, self._methods = db, methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, request_id = Request(scope, receive), uuid.uuid4().hex
        nobody = Caller("anonymous", Role.OUTPUTS, request_id=request_id)
        call = Call(self._db, nobody, request.query_params, request.headers)
        route = self._methods.get("GET" if request.method == "HEAD" else request.method)
        try:
            response = await _serve(route, request, call) if route else self._no_route()
        except KlError as error:
            if route and error.status in _REFUSALS:
                path = str(call.state or call.caller.scope)
                audit.record_later(self._db, call.caller, "refused", path, cause=error.code, route=route.summary)
            response = failure(error)
        except ClientDisconnect:
            return
        except Exception:
            log.exception("Request %s failed", request_id)
            response = failure(KlError("The server failed.", f"Its log has the cause, under {request_id}."), 500)
        response.headers["X-Request-Id"] = request_id
        response.headers["Cache-Control"] = "no-store"
        await response(scope, receive, send)

    def _no_route(self) -> Response:
        if not self._methods:
            return failure(InvalidInputError("No such route.", "A state's address is /v1/states/NAME."))
        allowed = ", ".join(self._methods)
        response = failure(InvalidInputError("This route does not take that method.", f"It takes {allowed}."), 405)
        response.headers["Allow"] = allowed
        return response


async def _serve(route: Route, request: Request, call: Call) -> Response:
    """All that can be refused without the body is refused before the body is read."""
    if route.reach != "public":
        secret = _secret(request.headers)
        call.caller = await run_in_threadpool(tokens.authenticate, call.db, secret, call.caller.request_id)
        if "name" in request.path_params:
            # Decoding would make a%2Fb a second spelling of a/b.
            encoded = b"%2f" in request.scope["raw_path"].lower()
            call.enter(request.path_params["name"].replace("/", "%2F") if encoded else request.path_params["name"])
        elif route.reach == "state" and route.body == "state":
            call.enter(call.query.get("state_name", ""))
        elif route.reach == "platform":
            call.caller.require_cover("")
        call.caller.require_role(route.role)
    if route.body != "none":
        limit = _BODY_LIMITS.get(route.body, call.db.settings.max_state_bytes)
        call.body = await _read(request, _PUBLIC_BODY_LIMIT if route.reach == "public" else limit, route.body)
    return await run_in_threadpool(route.handle, call)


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


async def _read(request: Request, limit: int, kind: str) -> bytearray:
    hint = "An operator can raise it with `kl serve --max-state-size`." if kind == "state" else "Send less."
    too_large = TooLargeError(f"The body is over the limit of {limit:,} bytes.", hint)
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        if len(body) + len(chunk) > limit:
            raise too_large
        body += chunk
    return body


def failure(error: KlError, status: int | None = None) -> Response:
    """The holder's lock goes at the top level too, which is where the binaries read it."""
    headers = {"WWW-Authenticate": 'Basic realm="KiloLock"'} if error.status == 401 else {}
    body = msgspec.json.encode(error.details.pop("lock", {}) | error.as_json())
    return Response(body, status or error.status, headers, JSON)
