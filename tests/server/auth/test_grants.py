"""A token that is an admin in one place must be no more than its grant says in another."""

import json

import pytest

from kl.core.api import access, platform
from kl.core.api.endpoint import Empty, Role
from kl.core.api.grants import Grant, parse_grant, simplified
from kl.errors import ForbiddenError, InvalidInputError, NotFoundError, UsageError
from tests.support.access import call_as, events, new_token, token_with
from tests.support.remote import Remote, block, document
from tests.support.routes import RULES, fields_of, send

ROLES = list(Role)


@pytest.mark.parametrize("text", ["apply", "apply:", "apply:/", "owner:acme", ":acme", "read:a b", "read:acme/*"])
def test_a_grant_that_is_not_spelt_out_is_refused(text):
    with pytest.raises((UsageError, InvalidInputError)):
        parse_grant(text)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("apply:a/p/x outputs:a/p", "apply:a/p/x outputs:a/p"),
        ("read:a/p apply:a", "apply:a"),
        ("read:a read:a/ read:a2", "read:a read:a2"),
        ("apply:a admin:*", "admin:*"),
    ],
)
def test_a_grant_that_another_includes_is_dropped(given, kept):
    assert " ".join(map(str, simplified(map(parse_grant, given.split())))) == kept


@pytest.mark.parametrize("role", ROLES[:-1])
def test_every_route_judges_the_role_on_the_state_in_question(server, tenant, role):
    mixed = token_with(server, f"admin:{tenant}/dev", f"{role}:{tenant}/prod")
    single = new_token(server, role, f"{tenant}/prod")
    state = f"{tenant}/prod/app"
    # A list of a prefix has nothing to refuse: it comes back empty.
    aimed = [key for key in RULES if RULES[key][1] == "state" or state in fields_of(key, state).values()]
    aimed = [key for key in aimed if "prefix" not in fields_of(key, state)]

    def refused(token):
        return {key for key in aimed if send(server, token, key, state).status_code == 403}

    assert refused(mixed) == refused(single) >= {key for key in aimed if not role.includes(Role(RULES[key][0]))}


def test_lists_keep_to_where_the_role_is_held(any_server, tenant):
    for environment in ("own", "readable", "zebra"):
        remote = Remote(any_server, f"{tenant}/{environment}/app")
        secret = {"value": "hush", "type": "string", "sensitive": True}
        content = json.loads(document(1, block("r", 1))) | {"outputs": {"password": secret}}
        remote.post(json.dumps(content))
        remote.soft_lock()
        remote.check(1, reserve=True, soft_lock_id="soft")
        any_server.limit(f"{tenant}/{environment}", hard=50)
        new_token(any_server, "read", f"{tenant}/{environment}")
    token = token_with(any_server, f"admin:{tenant}/own", f"read:{tenant}/readable", f"outputs:{tenant}/zebra")

    def seen(key, **fields):
        reply = send(any_server, token, key, "", fields)
        assert reply.status_code == 200, reply.text
        return {name for name in ("own", "readable", "zebra") if f"{tenant}/{name}" in reply.text}

    for key in ("GET /v1/api/states", "POST /v1/api/states/query", "POST /v1/api/states/secrets"):
        assert seen(key) == {"own", "readable"}, key
    assert seen("GET /v1/api/locks") == seen("GET /v1/api/quota/limits") == {"own", "readable"}
    assert seen("GET /v1/api/quota/remaining", state_name=f"{tenant}/own/app") == {"own", "readable"}
    assert seen("GET /v1/admin/audit") == seen("GET /v1/admin/tokens") == {"own"}
    assert "hush" in send(any_server, token, "GET /v1/outputs/{name}", f"{tenant}/readable/app").text
    assert "password" not in send(any_server, token, "GET /v1/outputs/{name}", f"{tenant}/zebra/app").json()["outputs"]


def test_an_admin_gives_and_takes_only_what_it_is_an_admin_of(any_server, tenant):
    dev, test, prod = (f"{tenant}/{name}" for name in ("dev", "test", "prod"))
    admin = token_with(any_server, f"admin:{dev}", f"admin:{test}", f"apply:{prod}")
    within = [Grant(Role.APPLY, f"{dev}/app"), Grant(Role.OUTPUTS, test)]
    beyond = [Grant(Role.APPLY, dev), Grant(Role.OUTPUTS, prod)]

    def rule(name, grants):
        return access.AddRule(name, "github", "kl", {"repository": "a/b"}, grants=grants)

    made = call_as(any_server, admin, access.CREATE_TOKEN, access.CreateToken("ci", grants=within))
    me = call_as(any_server, made.token, platform.WHOAMI, Empty())
    assert (me.role, me.scope, me.grants) == (Role.APPLY, f"{dev}/app", within)
    assert call_as(any_server, admin, access.ADD_RULE, rule("ci", within)).grants == within
    default = call_as(any_server, admin, access.CREATE_TOKEN, access.CreateToken("reader", Role.READ))
    assert default.grants == [Grant(Role.READ, dev), Grant(Role.READ, test)]
    for endpoint, request in [
        (access.CREATE_TOKEN, access.CreateToken("wide", grants=beyond)),
        (access.ADD_RULE, rule("wide", beyond)),
    ]:
        with pytest.raises(ForbiddenError, match=f"Granting outputs:{prod} needs the admin role"):
            call_as(any_server, admin, endpoint, request)
        any_server.api.call(endpoint, request)
    for endpoint in (access.REVOKE_TOKEN, access.REMOVE_RULE):
        with pytest.raises(NotFoundError):
            call_as(any_server, admin, endpoint, access.Named("wide"))
    assert [each.name for each in call_as(any_server, admin, access.TRUST_RULES, Empty()).rules] == ["ci"]
    assert [e.detail["role"] for e in events(any_server, prod, action="token.create")] == ["apply", "outputs"]


@pytest.mark.parametrize(("here", "elsewhere", "status"), [("apply", "outputs", 200), ("plan", "admin", 403)])
def test_what_a_plan_route_allows_only_to_apply_goes_by_this_state(server, tenant, here, elsewhere, status):
    remote = Remote(server, f"{tenant}/prod/app")
    token = token_with(server, f"{elsewhere}:{tenant}/dev", f"{here}:{remote.name}")

    def answer(key, content=None, **fields):
        return send(server, token, key, remote.name, fields_of(key, remote.name) | fields, content).status_code

    assert answer("POST /v1/api/quota/check", reserve=True) == status
    assert answer("POST /v1/api/runs/start", operation="apply", scope=None) == status
    remote.end("hold")
    assert answer("LOCK /v1/states/{name}", json.dumps({"ID": "own", "Operation": "OperationTypeApply"})) == status
    assert answer("UNLOCK /v1/states/{name}", b"") == status
    remote.start("hold", "plan")
    assert answer("POST /v1/api/runs/end") == status


def test_a_refusal_is_not_shown_to_the_admins_of_only_one_of_the_grants(server, tenant):
    token = token_with(server, f"outputs:{tenant}/shared", f"apply:{tenant}/prod/merger")
    assert send(server, token, "GET /v1/states/{name}", f"{tenant}/prod/payroll").status_code == 403
    [event] = events(server, tenant, action="refused")
    assert "prod/merger" in event.detail["reason"]
    assert event.path == tenant
