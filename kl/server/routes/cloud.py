"""The routes that `cloud` and `remote` blocks call. The server stores state and runs nothing."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from itertools import count, takewhile
from urllib.parse import urlencode

import msgspec
from starlette.responses import Response

from kl.core.api.endpoint import Reach, Role
from kl.core.api.holds import RUN_PARAM
from kl.core.names import segments
from kl.core.workspaces import BASE_PATH, DISCOVERY_PATH, OUR_SERVICE, state_of
from kl.errors import InvalidInputError, KlError, NotFoundError
from kl.server.routes import cloud_messages as messages
from kl.server.routes.cloud_messages import Data, Resource, reply, resource, workspace_resource
from kl.server.routes.routing import JSON, Body, Call, Route, decoded
from kl.server.services import binary_requests
from kl.server.services.cloud import documents, locks, run_binaries, workspaces
from kl.server.services.cloud.workspaces import Workspace
from kl.server.store.uploads import Upload

# Without this header, newer `cloud` clients save nothing until an apply ends. They keep to their own 20 s anyway.
_ASK_FOR_SNAPSHOTS = {"x-terraform-snapshot-interval": "1"}
# The words with which HCP Terraform's older releases refuse a two-step upload. The client then sends the state inline.
_SEND_IT_INLINE = "param is missing or the value is empty: state"


def _names(call: Call) -> tuple[str, str]:
    """The organization and the workspace that the address names."""
    given = call.path_parameters
    return messages.names_in(given["id"]) if "id" in given else (given["organization"], given["workspace"])


def _state_name(call: Call) -> str:
    return str(state_of(*_names(call)))


def _organization(call: Call) -> str:
    """The organization in the address, in which the caller must have some grant."""
    organization = segments(call.path_parameters["organization"], "organization")[0]
    if not any(grant.prefix.partition("/")[0] == organization for grant in call.caller.all_grants):
        call.caller.require(call.role, organization)
    return organization


def discovery(_: Call) -> Response:
    services = dict.fromkeys(("tfe.v2", "tfe.v2.1", "state.v2"), BASE_PATH) | {OUR_SERVICE: "/"}
    return Response(msgspec.json.encode(services), media_type=JSON)


def ping(_: Call) -> Response:
    return Response(status_code=204, headers={"TFP-API-Version": "2.5"})


def account(call: Call) -> Response:
    return reply(resource("users", f"user-{call.caller.token_id}", {"username": call.caller.name}))


def entitlements(call: Call) -> Response:
    """The reply lacks the `operations` entitlement, which tells the binary to plan and apply on its own machine."""
    return reply(resource("entitlement-sets", f"org-{_organization(call)}", {}))


def projects(call: Call) -> Response:
    """Projects mean nothing here, so any that is asked for exists."""
    _organization(call)
    return reply([resource("projects", "prj-any", {"name": call.query.get("filter[names]", "default")})])


def list_workspaces(call: Call) -> Response:
    query = call.query
    tags = [tag for tag in query.get("search[tags]", "").split(",") if tag]
    filters = takewhile(lambda each: f"{each}[key]" in query, (f"filter[tagged][{number}]" for number in count()))
    values = {query[f"{each}[key]"]: query.get(f"{each}[value]", "") for each in filters}

    def is_wanted(workspace: Workspace) -> bool:
        return (
            query.get("search[name]", "") in workspace.name
            and all(tag in workspace.tags for tag in [*tags, *values])
            and all(workspace.tags[key] == value for key, value in values.items() if value)
        )

    found = workspaces.listed(call.db, call.caller, _organization(call))
    return reply([workspace_resource(workspace) for workspace in found if is_wanted(workspace)])


def get_workspace(call: Call) -> Response:
    return reply(workspace_resource(workspaces.find(call.db, call.caller, call.name, _names(call)[1])))


def create_workspace(call: Call) -> Response:
    """`terraform_remote_state` also comes here when the workspace that it reads is missing."""
    request = decoded(call.body, Data[messages.NewWorkspace], "request").data
    workspace = request.attributes.name
    name = state_of(call.path_parameters["organization"], workspace)
    call.enter(str(name))
    call.caller.require(Role.PLAN, str(name), f"There is no workspace {workspace}. Creating it")
    tags = messages.tags_in(request.relationships.tags, request.relationships.tag_bindings)
    return reply(workspace_resource(workspaces.save(call.db, call.caller, name, workspace, tags)), 201)


def delete_workspace(call: Call) -> Response:
    workspaces.delete(call.db, call.caller, call.name)
    return Response(status_code=204)


def _tag_bindings(workspace: Workspace) -> Response:
    bindings = [{"key": key, "value": value} for key, value in workspace.tags.items()]
    return reply([resource("tag-bindings", f"tb-{number}", each) for number, each in enumerate(bindings)])


def _add_tags(call: Call) -> Workspace:
    tags = messages.tags_in(decoded(call.body, messages.Tags, "request"))
    return workspaces.save(call.db, call.caller, call.name, _names(call)[1], tags)


def get_tag_bindings(call: Call) -> Response:
    return _tag_bindings(workspaces.find(call.db, call.caller, call.name, _names(call)[1]))


def add_tag_bindings(call: Call) -> Response:
    return _tag_bindings(_add_tags(call))


def add_tags(call: Call) -> Response:
    _add_tags(call)
    return Response(status_code=204)


def _done(call: Call) -> Response:
    """An action answers with its workspace, of which the binaries read nothing."""
    return reply(workspace_resource(Workspace(*_names(call), tags={})))


def lock(call: Call) -> Response:
    reason = decoded(call.body or b"{}", messages.LockReason, "request").reason
    binary_version = call.headers.get("terraform-version", "")
    if access := call.caller.run_access:
        run_binaries.lock(call.db, call.caller, access, call.name, binary_version)
    else:
        locks.lock(call.db, call.caller, call.name, reason or "", binary_version)
    return _done(call)


def unlock(call: Call) -> Response:
    if access := call.caller.run_access:
        run_binaries.unlock(call.db, call.caller, access, call.name)
    else:
        locks.unlock(call.db, call.caller, call.name)
    return _done(call)


def force_unlock(call: Call) -> Response:
    binary_requests.unlock(call.db, call.caller, call.name, None)
    return _done(call)


def _state_version(call: Call, serial: int, status: int, run_id: str | None = None) -> Response:
    # The binaries resolve the address against the base path, so it holds behind a proxy that adds a prefix.
    download = f"workspaces/{messages.workspace_id(*_names(call))}/state"
    if run_id:
        download += "?" + urlencode({RUN_PARAM: run_id})
    attributes = {"serial": serial, "hosted-state-download-url": download}
    return reply(resource("state-versions", f"sv-{serial}", attributes), status, _ASK_FOR_SNAPSHOTS)


def current_state_version(call: Call) -> Response:
    locks.note_read(call.db, call.caller, call.name)
    state = documents.current(call.db, call.name)
    run_id = binary_requests.slice_due(call.caller, call.name)
    # Even an empty state has a slice, whose lineage the plan must carry.
    if not (state.exists or run_id):
        # The first apply must save snapshots too, so this reply has the header as well.
        response = messages.failure(NotFoundError(f"There is no state {call.name} yet."))
        response.headers.update(_ASK_FOR_SNAPSHOTS)
        return response
    return _state_version(call, state.serial, 200, run_id)


def current_outputs(call: Call) -> Response:
    """An output with no `detailed-type` makes the client read the state instead, which works for an encrypted one."""
    exists = documents.current(call.db, call.name).exists
    return reply([resource("state-version-outputs", "wsout-none", {"name": "read-the-state"})] if exists else [])


def download(call: Call) -> Response:
    return Response(documents.read(call.db, call.caller, call.name, call.id_parameter(RUN_PARAM)), media_type=JSON)


def create_state_version(call: Call) -> Response:
    request = decoded(call.body, Data[Resource[messages.NewStateVersion]], "request").data.attributes
    if not request.state:
        # A two-step upload would need addresses that work with no token, and shows no reason for a refusal.
        return messages.error_reply(422, _SEND_IT_INLINE)
    md5 = hashlib.md5(request.state, usedforsecurity=False).digest()
    if md5.hex() != request.md5.lower():
        raise InvalidInputError("The state does not match its md5. Nothing was stored.", "Send it again.")
    if access := call.caller.run_access:
        return _state_version(
            call, run_binaries.write(call.db, call.caller, access, call.name, request.state, md5), 201
        )
    upload = Upload.ahead(call.db, call.name, request.state, md5)
    documents.write(call.db, call.caller, call.name, upload, force=bool(request.force))
    return _state_version(call, upload.stamp.serial, 201)


def _end_lock(call: Call, error: KlError) -> None:
    if call.caller.run_access:
        return  # Its lock ends with its run token.
    # The binaries retry a 5xx, and must still hold the lock then.
    if error.status < 500 and error.code != "abandoned" and call.state and call.caller.can(Role.PLAN, str(call.state)):
        locks.end_after_refusal(call.db, call.caller, call.state)


def _route(line: str, role: Role, summary: str, handle: Callable[[Call], Response], body: Body = "none") -> Route:
    """`line` is the method, and the path under the base. A path that names a workspace is about its state."""
    method, path = line.split()
    reach: Reach = "state" if "{id}" in path or "{workspace}" in path else "prefix"
    state_name = _state_name if reach == "state" else None
    return Route(
        method,
        BASE_PATH + path,
        role,
        reach,
        summary,
        handle,
        body,
        state_name=state_name,
        failure=messages.failure,
        takes_run_token=True,
    )


_ORG = "organizations/{organization}"
_WS = "workspaces/{id}"
ROUTES = [
    Route("GET", DISCOVERY_PATH, Role.OUTPUTS, "public", "Where the binaries find the cloud protocol", discovery),
    Route("GET", f"{BASE_PATH}ping", Role.OUTPUTS, "public", "The cloud protocol's version", ping),
    _route("GET account/details", Role.OUTPUTS, "The token's name, for `login`", account),
    _route(f"GET {_ORG}/entitlement-set", Role.OUTPUTS, "Say that runs are local", entitlements),
    _route(f"GET {_ORG}/projects", Role.OUTPUTS, "The project that is asked for", projects),
    _route(f"GET {_ORG}/workspaces", Role.READ, "List workspaces", list_workspaces),
    _route(f"POST {_ORG}/workspaces", Role.OUTPUTS, "Create a workspace; needs plan", create_workspace, "message"),
    _route(f"GET {_ORG}/workspaces/{{workspace}}", Role.OUTPUTS, "Read a workspace", get_workspace),
    _route(f"DELETE {_ORG}/workspaces/{{workspace}}", Role.APPLY, "Delete one; resources need admin", delete_workspace),
    _route(f"PATCH {_WS}", Role.PLAN, "Accept a workspace's settings, and ignore them", get_workspace, "message"),
    _route(f"GET {_WS}/tag-bindings", Role.OUTPUTS, "A workspace's tags", get_tag_bindings),
    _route(f"PATCH {_WS}/tag-bindings", Role.PLAN, "Add tags with values", add_tag_bindings, "message"),
    _route(f"POST {_WS}/relationships/tags", Role.PLAN, "Add tags", add_tags, "message"),
    replace(_route(f"POST {_WS}/actions/lock", Role.PLAN, "Lock it", lock, "lock"), failure=messages.lock_failure),
    _route(f"POST {_WS}/actions/unlock", Role.PLAN, "End the token's own lock", unlock),
    _route(f"POST {_WS}/actions/force-unlock", Role.APPLY, "End anyone's lock", force_unlock),
    _route(f"GET {_WS}/current-state-version", Role.OUTPUTS, "Where the state is", current_state_version),
    _route(f"GET {_WS}/current-state-version-outputs", Role.OUTPUTS, "Point `output` to the state", current_outputs),
    _route(f"GET {_WS}/state", Role.OUTPUTS, "The state; only its outputs for the outputs role", download),
    replace(
        _route(f"POST {_WS}/state-versions", Role.APPLY, "Write the state", create_state_version, "cloud_state"),
        after_refusal=_end_lock,
        failure=messages.write_failure,
    ),
]
