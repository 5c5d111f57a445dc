"""Who may call each route of the cloud protocol. The table is kept by hand, as a check on the source."""

import json

import pytest

from kl.core.api.endpoint import Role
from kl.core.workspaces import BASE_PATH
from kl.server.routes.cloud_messages import workspace_id
from tests.support.access import new_token, token_with
from tests.support.cloud import state_version
from tests.support.remote import Remote, document
from tests.support.routes import CLOUD_ROUTES

TAGS = json.dumps({"data": [{"type": "tags", "attributes": {"name": "web"}}]})
NEW = json.dumps({"data": {"type": "workspaces", "attributes": {"name": "app--prod"}}})
ORG, WORKSPACE = "organizations/{organization}", "workspaces/{id}"
# The least role, and a well-formed body.
RULES = {
    "GET account/details": ("outputs", None),
    f"GET {ORG}/entitlement-set": ("outputs", None),
    f"GET {ORG}/projects": ("outputs", None),
    f"GET {ORG}/workspaces/{{workspace}}": ("outputs", None),
    f"GET {WORKSPACE}/tag-bindings": ("outputs", None),
    f"GET {WORKSPACE}/current-state-version": ("outputs", None),
    f"GET {WORKSPACE}/current-state-version-outputs": ("outputs", None),
    f"GET {WORKSPACE}/state": ("outputs", None),
    f"GET {ORG}/workspaces": ("read", None),
    f"POST {ORG}/workspaces": ("plan", NEW),
    f"PATCH {WORKSPACE}": ("plan", "{}"),
    f"PATCH {WORKSPACE}/tag-bindings": ("plan", TAGS),
    f"POST {WORKSPACE}/relationships/tags": ("plan", TAGS),
    f"POST {WORKSPACE}/actions/lock": ("plan", "{}"),
    f"POST {WORKSPACE}/actions/unlock": ("plan", None),
    f"POST {WORKSPACE}/actions/force-unlock": ("apply", None),
    f"POST {WORKSPACE}/state-versions": ("apply", state_version(document(2, 2))),
    f"DELETE {ORG}/workspaces/{{workspace}}": ("admin", None),
}


def send(server, token, key, tenant, content=None):
    method, path = key.split()
    path = path.format(organization=tenant, workspace="app--prod", id=workspace_id(tenant, "app--prod"))
    return server.http.request(method, BASE_PATH + path, content=content or RULES[key][1], auth=("", token))


def test_every_route_is_in_the_table():
    public = {key for key, route in CLOUD_ROUTES.items() if route.reach == "public"}
    assert public == {"GET /.well-known/terraform.json", f"GET {BASE_PATH}ping"}
    assert {key.replace(BASE_PATH, "") for key in CLOUD_ROUTES.keys() - public} == RULES.keys()


@pytest.mark.parametrize("role", list(Role))
def test_a_role_reaches_its_routes_and_no_others(server, tenant, role):
    Remote(server, f"{tenant}/prod/app").post(document(1, 1))
    token = token_with(server, f"{role}:{tenant}/prod/app", f"admin:{tenant}/dev")
    for key, (least, _) in RULES.items():
        reply = send(server, token, key, tenant)
        if key == f"GET {ORG}/workspaces":
            assert len(reply.json()["data"]) == role.includes(Role.READ)
        else:
            assert reply.is_success if role.includes(Role(least)) else reply.status_code == 403, (key, reply.text)


def test_a_neighbour_looks_the_same_whether_or_not_it_exists(server, tenant):
    token, keys = new_token(server, "admin", f"{tenant}x"), list(RULES)[1:]
    before = [send(server, token, key, tenant).json() for key in keys]
    Remote(server, f"{tenant}/prod/app").post(document(1, 1))
    assert [send(server, token, key, tenant).json() for key in keys] == before
    assert {reply["errors"][0]["status"] for reply in before} == {"403"}
    assert {send(server, "kl_unknown", key, tenant).status_code for key in RULES} == {401}


def test_a_broken_request_is_refused_in_the_protocols_own_form(any_server, tenant):
    bodies = ["[", "[]", '{"data": {"attributes": {"name": "a\\u0000", "state": "!", "md5": ""}}, "reason": "\\u0000"}']
    for key, (_, body) in RULES.items():
        for broken in bodies if body and key != f"PATCH {WORKSPACE}" else ():
            reply = send(any_server, any_server.token, key, tenant, broken)
            assert reply.json()["errors"][0]["status"] == "400", (key, broken)
    for path in ["workspaces/ws-!/state", "workspaces/ws-AAAA/state", "organizations/a%00/workspaces"]:
        assert any_server.http.get(BASE_PATH + path).json()["errors"][0]["status"] == "400"


def test_a_plain_binary_creates_a_name_with_two_separators_only_where_its_stack_is_clear(server, tenant):
    def create(name, *tags):
        relationships = {"tags": {"data": [{"type": "tags", "attributes": {"name": tag}} for tag in tags]}}
        body = json.dumps({"data": {"attributes": {"name": name}, "relationships": relationships}})
        return send(server, server.token, f"POST {ORG}/workspaces", tenant, body).status_code

    assert [create(name, "app") for name in ("app--fix--prod", "app--prod--eu", "app---prod")] == [400] * 3
    assert [create("my--app--dev"), create("my--app--dev", "my--app"), create("my--app--prod")] == [400, 201, 201]
    Remote(server, f"{tenant}/dev/app--fix").post(document(1, 1))
    assert [create("app--prod"), create("app--fix--dev"), create("app--fix--prod")] == [201, 201, 400]
