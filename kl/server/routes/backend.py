"""Terraform's `http` backend."""

import base64
from collections.abc import Callable

from starlette.responses import Response

from kl.core.api.endpoint import Id, Role
from kl.core.api.holds import RUN_PARAM, SOFT_LOCK_PARAM, TICKET_PARAM
from kl.core.text import one_line
from kl.errors import InvalidInputError, PolicyError, RuleError
from kl.server.routes.routing import JSON, Body, Call, Route, converted, decoded
from kl.server.services import binary_requests
from kl.server.services.locking import approval_gate
from kl.server.services.locking.locks import LockInfo
from kl.server.services.writes import whole_state

_STATE = "/v1/states/{name}"
_ID = ("ID",)
_HOLDS = (TICKET_PARAM, SOFT_LOCK_PARAM)


def get(call: Call) -> Response:
    content = binary_requests.read(call.db, call.caller, call.name, call.id_parameter(RUN_PARAM))
    headers = {"Content-MD5": base64.b64encode(content.md5).decode()} if content.md5 else {}
    return Response(content.data, headers=headers, media_type=JSON)


def post(call: Call) -> Response:
    binary_requests.write(call.db, call.caller, call.name, call.body, call.md5, call.id_parameter("ID"))
    return Response()


def delete(call: Call) -> Response:
    # With `unlock_method = "DELETE"`, which GitLab's instructions set, an unlock arrives here. It has the lock as its
    # body. A forced one has none, and then only the headers that a binary sends with a body give it away.
    if call.body.strip() or "content-md5" in call.headers or "transfer-encoding" in call.headers:
        return unlock(call)
    # OpenTofu 1.9 sends not even those: its forced unlock is a bare DELETE, just like a Go program's deletion.
    agent, authorization = call.headers.get("user-agent", ""), call.headers.get("authorization", "")
    if agent.startswith("Go-http-client/") and authorization.lower().startswith("basic "):
        raise InvalidInputError(
            "This may be a binary's forced unlock, sent with unlock_method = DELETE. Nothing was deleted.",
            "To unlock, use `kl state force-unlock`. To delete, send a Bearer token or a User-Agent of your own.",
        )
    if unknown := set(call.query) - {"ID"}:
        raise InvalidInputError(
            f"A deletion takes no parameter {one_line(min(unknown), 40)}. Nothing was deleted.",
            "For a preview, use `kl state delete --dry-run`.",
        )
    whole_state.delete_from_backend(call.db, call.caller, call.name, call.id_parameter("ID"))
    return Response()


def _lock_info(call: Call) -> LockInfo:
    _ = call.md5  # Reading it checks the body against Content-MD5.
    info = decoded(call.body, LockInfo, "lock")
    converted(info.id, Id, "lock's ID")
    return info


def lock(call: Call) -> Response:
    ticket, soft_id = call.id_parameter(TICKET_PARAM), call.id_parameter(SOFT_LOCK_PARAM)
    try:
        binary_requests.lock(call.db, call.caller, call.name, _lock_info(call), ticket, soft_id)
    except (RuleError, PolicyError) as refusal:
        raise approval_gate.as_lock_refusal(refusal) from None
    return Response()


def unlock(call: Call) -> Response:
    given = call.id_parameter("ID")
    info = _lock_info(call) if call.body.strip() else LockInfo(given) if given else None
    binary_requests.unlock(call.db, call.caller, call.name, info)
    return Response()


def _for_binary(
    method: str, path: str, role: Role, summary: str, handle: Callable[[Call], Response], body: Body, *parameters: str
) -> Route:
    return Route(method, path, role, "state", summary, handle, body, parameters=parameters, takes_run_token=True)


ROUTES = [
    _for_binary("GET", _STATE, Role.READ, "Read a state", get, "none", RUN_PARAM),
    _for_binary("POST", _STATE, Role.APPLY, "Write a state", post, "state", *_ID),
    _for_binary("PUT", _STATE, Role.APPLY, "Write a state", post, "state", *_ID),
    Route(
        "DELETE",
        _STATE,
        Role.ADMIN,
        "state",
        "Delete a state; with a lock as its body, unlock it",
        delete,
        "lock",
        parameters=_ID,
    ),
    _for_binary("LOCK", _STATE, Role.PLAN, "Lock a state", lock, "lock", *_HOLDS),
    _for_binary("UNLOCK", _STATE, Role.PLAN, "Unlock a state", unlock, "lock", *_ID),
    _for_binary("POST", "/v1/state-lock/{name}", Role.PLAN, "Lock a state", lock, "lock", *_HOLDS),
    _for_binary("POST", "/v1/state-unlock/{name}", Role.PLAN, "Unlock a state", unlock, "lock", *_ID),
]
