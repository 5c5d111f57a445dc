"""The ASGI application: the API's routes and the console's pages, behind Starlette's router."""

from urllib.parse import unquote

from starlette.requests import Request
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from kl.server.db.database import Database
from kl.server.http import dispatch
from kl.server.http.console import console_routes, to_console
from kl.server.http.recording import Recorded


def make_app(db: Database) -> ASGIApp:
    # The binaries follow a redirected write with a GET and report success, and they read a 404 as an empty state.
    # So the router never redirects, and an unknown path is a 400.
    routes = [*dispatch.api_routes(db), *console_routes(db)]
    router = Router(routes, redirect_slashes=False, default=dispatch.no_such_route)

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        scope["path"] = _one_spelling(scope["raw_path"])
        request = Request(scope)
        # Only a browser is led to the console. A binary with this address must not take a page for a state.
        is_visitor = scope["path"] == "/" and "text/html" in request.headers.get("accept", "")
        await (await to_console(request) if is_visitor else router)(scope, receive, send)

    return Recorded(route, db)


def _one_spelling(raw_path: bytes) -> str:
    """The decoded path, with slashes and newlines left encoded: `a%2Fb` and `a/b%0A` must not name the state a/b."""
    return "/".join(unquote(part).replace("/", "%2F").replace("\n", "%0A") for part in raw_path.split(b"/"))
