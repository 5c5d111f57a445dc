import json

import pytest

from tests.support.access import new_token
from tests.support.remote import Remote, document
from tests.support.routes import LOCK, ROUTES, RULES, fields_of, send

ROLES = ["outputs", "read", "plan", "apply", "admin"]
GUARDED = [key for key, (role, _, _) in RULES.items() if role]


def test_every_route_has_a_rule():
    declared = {key: (None if r.reach == "public" else r.role, r.reach) for key, r in ROUTES.items()}
    assert declared == {key: rule[:2] for key, rule in RULES.items()}, "update tests/support/routes.py"


@pytest.mark.parametrize("role", ROLES)
def test_a_role_reaches_its_routes_and_no_others(server, tenant, role):
    token, refused = new_token(server, role, tenant), set()
    for number, key in enumerate(GUARDED):
        state = f"{tenant}/prod/s{number}"
        reply = send(server, token, key, state)
        invalid = fields_of(key, state).keys() & {"run", "url"}
        assert reply.status_code in (200, 403, 404, 409) or invalid, (key, reply.text)
        if reply.status_code == 403:
            refused.add(key)
    above = ROLES[ROLES.index(role) + 1 :]
    assert refused == {key for key in GUARDED if RULES[key][0] in above or RULES[key][1] == "platform"}


@pytest.mark.parametrize("role", ROLES)
def test_a_platform_route_needs_an_admin_with_no_prefix(server, role):
    token = new_token(server, role)
    statuses = {send(server, token, key, "app").status_code for key in RULES if RULES[key][1] == "platform"}
    # The person whose access is to end has none.
    assert statuses == ({200, 404} if role == "admin" else {403})


@pytest.mark.parametrize("token", [None, "kl_unknown"])
def test_only_public_routes_answer_a_stranger(server, token):
    assert [key for key in RULES if send(server, token, key, "app").status_code == 401] == GUARDED


def test_the_plan_role_cannot_use_its_routes_to_apply(server, tenant):
    remote, token = Remote(server, f"{tenant}/prod/app"), new_token(server, "plan", tenant)

    def status(key, content=None, **fields):
        return send(server, token, key, remote.name, fields_of(key, remote.name) | fields, content).status_code

    remote.post(document(1, 1))
    assert status("LOCK /v1/states/{name}", json.dumps(LOCK | {"Operation": "OperationTypeApply"})) == 403
    assert status("POST /v1/api/runs/start", operation="apply", scope=None) == 403
    assert status("POST /v1/api/quota/check", reserve=True) == 403
    remote.start("hold", "plan")
    for key in ("POST /v1/api/runs/renew", "POST /v1/api/runs/end", "UNLOCK /v1/states/{name}"):
        assert status(key) == 403
    assert status("UNLOCK /v1/states/{name}", b"") == 403
    assert remote.holders() == [("run", "hold")]
