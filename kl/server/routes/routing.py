"""What a route is on the server. None can be made without saying who may call it."""

import base64
import hashlib
import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar, get_origin, get_type_hints

import msgspec
from starlette.datastructures import Headers, QueryParams
from starlette.responses import Response

from kl.core.api.endpoint import Endpoint, Id, Reach, ReplyT, RequestT, Role
from kl.core.names import StateName
from kl.core.text import one_line
from kl.errors import ForbiddenError, InvalidInputError, KlError
from kl.server import routes
from kl.server.caller import Caller
from kl.server.db.database import Database
from kl.server.release import NotUnderstoodError

T = TypeVar("T")
JSON = "application/json"
STATE_NAME = "{name}"
Body = Literal["none", "lock", "message", "state", "cloud_state"]


@dataclass
class Call:
    """One request to a route that needs `role`. `name` is set where the route's reach is a state."""

    db: Database
    caller: Caller
    role: Role
    query: QueryParams
    headers: Headers
    path_parameters: Mapping[str, str]
    body: bytes | bytearray = b""
    state: StateName | None = None

    @property
    def name(self) -> StateName:
        assert self.state is not None
        return self.state

    def enter(self, text: str) -> None:
        """Make this a call about one state, on which the caller must have the route's role."""
        name = StateName.parse(text)
        if self.caller.role_on(str(name)):
            # Set before the check, so that a refusal shows in this state's audit trail.
            self.state = name
        access = self.caller.run_access
        # A run token that asks for another state is served its outputs.
        outputs_will_do = self.role is Role.READ and access is not None and not access.owns(str(name))
        self.caller.require(Role.OUTPUTS if outputs_will_do else self.role, str(name))

    def id_parameter(self, key: str) -> str | None:
        return converted(self.query[key], Id, f"parameter {key}") if self.query.get(key) else None

    @cached_property
    def md5(self) -> bytes:
        """The body's digest, checked against Content-MD5."""
        digest = hashlib.md5(self.body, usedforsecurity=False).digest()
        if (claimed := self.headers.get("content-md5")) and claimed.strip() != base64.b64encode(digest).decode():
            raise InvalidInputError("The body does not match its Content-MD5. Nothing was stored.", "Send it again.")
        return digest


def json_failure(error: KlError) -> Response:
    """The holder's lock goes at the top level too, which is where the binaries read it."""
    headers = {"WWW-Authenticate": 'Basic realm="KiloLock"'} if error.status == 401 else {}
    body = msgspec.json.encode(error.details.pop("lock", {}) | error.as_json())
    return Response(body, error.status, headers, JSON)


@dataclass(frozen=True)
class Route:
    """`path` may have parameters, like `{id}`. If it ends in `{name}`, the route is about that state."""

    method: str
    path: str
    role: Role
    reach: Reach
    summary: str
    handle: Callable[[Call], Response]
    body: Body = "none"
    endpoint: Endpoint[Any, Any] | None = None
    # The query parameters of a route that has no `endpoint`.
    parameters: tuple[str, ...] = ()
    # Whether `handle` may wait, and so must run in a worker thread.
    blocks: bool = True
    # Finds the state's name in the address, so that the caller is judged before the body is read.
    state_name: Callable[[Call], str] | None = None
    failure: Callable[[KlError], Response] = json_failure
    # Runs in a worker thread when a request fails, even before its body is read.
    after_refusal: Callable[[Call, KlError], None] | None = None
    # Only the routes that a binary calls take a run token. They must serve content through `binary_requests`.
    takes_run_token: bool = False

    def __post_init__(self) -> None:
        if self.path.endswith(STATE_NAME):
            object.__setattr__(self, "state_name", lambda call: call.path_parameters["name"])
        if self.reach == "state" and not (self.state_name or self.endpoint):
            raise TypeError(f"{self.method} {self.path} is about a state, and must say where its name is.")

    def admit(self, call: Call) -> None:
        """Refuse a caller who may not use this route, as far as can be told without the request's body."""
        if call.caller.run_access and not self.takes_run_token:
            raise ForbiddenError(
                f"A run token is only for the binary's backend, and cannot call {self.method} {self.path}.",
                "To run kl inside a plan or an apply, give it a token of its own in KL_TOKEN.",
            )
        if self.state_name:
            call.enter(self.state_name(call))
        elif self.reach == "platform":
            call.caller.require(self.role, "")
        else:
            # The handler judges each path that it touches. `api` does so for the state that a body names.
            call.caller.require_somewhere(self.role)


def all_routes() -> list[Route]:
    """The ROUTES of every module in this package that has some."""
    modules = [importlib.import_module(f"{routes.__name__}.{m.name}") for m in pkgutil.iter_modules(routes.__path__)]
    return [route for module in modules for route in getattr(module, "ROUTES", [])]


def api(endpoint: Endpoint[RequestT, ReplyT]) -> Callable[[Callable[[Call, RequestT], ReplyT]], Route]:
    """Make a route of a function from a declared request to its reply."""
    lists = {name for name, hint in get_type_hints(endpoint.request).items() if get_origin(hint) is list}
    # A misspelt field, such as "dryrun", must not be passed over in silence.
    strict: Any = msgspec.defstruct(
        endpoint.request.__name__, [], bases=(endpoint.request,), forbid_unknown_fields=True
    )

    def make(function: Callable[[Call, RequestT], ReplyT]) -> Route:
        def handle(call: Call) -> Response:
            if endpoint.uses_query:
                fields = {key: call.query.getlist(key) if key in lists else call.query[key] for key in call.query}
                request = converted(fields, strict, "query")
            else:
                request = decoded(call.body or b"{}", strict, "request")
            if endpoint.reach == "state":
                call.enter(getattr(request, "state_name"))  # noqa: B009
            reply = function(call, request)
            return Response(reply if isinstance(reply, bytes) else msgspec.json.encode(reply), media_type=JSON)

        body: Body = "state" if endpoint.upload else "none" if endpoint.uses_query else "message"
        return Route(
            method=endpoint.method,
            path=endpoint.path,
            role=endpoint.role,
            reach=endpoint.reach,
            summary=endpoint.summary,
            handle=handle,
            body=body,
            endpoint=endpoint,
            state_name=_name_in_query if endpoint.upload and endpoint.reach == "state" else None,
        )

    return make


def _name_in_query(call: Call) -> str:
    return call.query.get("state_name", "")


def converted(value: object, shape: Any, what: str) -> Any:
    try:
        return msgspec.convert(value, shape, strict=False)
    except msgspec.ValidationError as error:
        raise _invalid(what, str(error)) from None


def decoded(body: bytes | bytearray, shape: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise _invalid(what, str(error)) from None
    except RecursionError:
        raise _invalid(what, "it is nested too deeply") from None


def _invalid(what: str, cause: str) -> InvalidInputError:
    return NotUnderstoodError(f"The {what} is not valid: {one_line(cause)}.", "/openapi.json describes every route.")
