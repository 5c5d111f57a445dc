import re
import shlex
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import jwt
import pytest

from kl.core.api import access, platform
from kl.core.api.access import AddRule, CreateToken, Exchange, Named
from kl.core.api.endpoint import Empty, Role
from kl.errors import ForbiddenError, UnauthenticatedError, UnavailableError
from kl.server.auth import issuers
from tests.support.access import call_as, events, new_token
from tests.support.issuer import DISCOVERY, GITLAB_JOB, KEYS, Issuer
from tests.support.processes import KL, wait_for
from tests.support.server import Server

REPOSITORY = {"repository": "acme/infra"}


@pytest.fixture
def issuer(tenant):
    # A port may come round again, and a shared server would still hold its rules and keys.
    with Issuer(path=f"/{tenant}") as running:
        yield running


def trust(server, issuer, tenant, role="apply", name="deploy", **claims):
    rule = AddRule(name, issuer.url, server.url, claims or REPOSITORY, Role(role), tenant)
    return server.api.call(access.ADD_RULE, rule)


def exchange(server, id_token):
    return call_as(server, None, access.EXCHANGE, Exchange(id_token))


def test_a_rule_gives_short_tokens_until_it_is_removed(any_server, issuer, tenant, user):
    user.set(KL_API_URL=any_server.url, KL_TOKEN=any_server.token)
    add = ["oidc", "add", "deploy", "--issuer", issuer.url, "--role", "admin", "--scope", tenant, "--ttl", "2h"]
    for _ in range(2):
        user.kl(*add, "--claim", "repository=acme/*", "--claim", "ref=refs/heads/main")
    assert "in use" in user.kl(*add, "--claim", "repository=acme/other", expect=1).stderr
    assert "names no owner" in user.kl(*add, "--claim", "ref=refs/heads/main", expect=1).stderr
    assert issuer.seen == []

    given = exchange(any_server, issuer.token(any_server.url))
    assert (given.name, given.role, given.scope) == ("deploy:acme/infra#77", "admin", tenant)
    assert (given.expires_at - given.created_at).total_seconds() == pytest.approx(7200)
    with pytest.raises(ForbiddenError, match="cannot hand out"):
        call_as(any_server, given.token, access.CREATE_TOKEN, CreateToken("lasting", Role.READ))

    user.set(KL_TOKEN=new_token(any_server, "admin", tenant))
    assert "ref=refs/heads/main repository=acme/*" in user.kl("oidc", "list").stdout
    assert given.name not in user.kl("token", "list").stdout
    assert given.name in user.kl("token", "list", "--all").stdout
    user.kl("oidc", "remove", "deploy")
    assert user.kl("oidc", "list", "--json").json == {"rules": []}
    with pytest.raises(UnauthenticatedError):
        call_as(any_server, given.token, platform.WHOAMI, Empty())
    with pytest.raises(ForbiddenError, match="No trust rule"):
        exchange(any_server, issuer.token(any_server.url))
    trail = events(any_server, tenant)
    assert [e.action for e in trail if e.action != "refused"] == [
        "oidc.add",
        "token.exchange",
        "token.create",
        "oidc.remove",
    ]
    assert (trail[1].actor, trail[1].detail["claims"]["actor"]) == (given.name, "ann")


def test_wrong_identity_tokens_are_refused(server, issuer, tenant):
    trust(server, issuer, tenant)
    good, now = issuer.claims(server.url), int(time.time())
    wrong = [
        issuer.token("https://another.example.com"),
        issuer.token(None),
        issuer.token(server.url, repository="acme/other"),
        issuer.token(server.url, repository=None),
        issuer.token(server.url, key="second", kid="first"),
        issuer.token(server.url, key="second"),
        issuer.token(server.url, exp=now - 300),
        issuer.token(server.url, exp=None),
        issuer.token(server.url, exp="never"),
        issuer.token(server.url, exp=float("inf")),
        issuer.token(server.url, nbf=now + 600),
        issuer.token(server.url, sub=None),
        issuer.token("\ud800\0", iss="\ud800\0", sub="\ud800"),
        jwt.encode(good, None, "none", {"kid": "first"}),
        jwt.encode(good, "s" * 32, "HS256", {"kid": "first"}),
        issuer.token(server.url)[:-20],
        "",
        "a.b.c",
    ]
    for id_token in wrong:
        with pytest.raises(ForbiddenError):
            exchange(server, id_token)
    assert exchange(server, issuer.token([f"{server.url}/", "other"])).role == "apply"
    assert len(events(server, tenant, action="token.exchange")) == 1


def test_a_made_up_token_learns_nothing_of_the_rules(server, issuer, tenant):
    def refusal():
        with pytest.raises(ForbiddenError) as refused:
            exchange(server, issuer.token(server.url, key="second", kid="first"))
        return refused.value.as_json()

    before = refusal()
    assert issuer.seen == [], "no rule names this issuer"
    trust(server, issuer, tenant)
    assert refusal() == before
    assert issuer.seen == [DISCOVERY, KEYS]


def test_a_rotated_key_works_at_once(server, issuer, tenant):
    trust(server, issuer, tenant)
    for _ in range(3):
        exchange(server, issuer.token(server.url))
    assert issuer.seen == [DISCOVERY, KEYS]
    issuer.published = ["second"]
    exchange(server, issuer.token(server.url, key="second"))
    with pytest.raises(ForbiddenError):
        exchange(server, issuer.token(server.url))


def test_keys_are_cached_rationed_and_outlast_a_short_outage(issuer):
    now = [0.0]
    cache = issuers.Issuer(issuer.url, lambda: now[0])

    def found(key_id, after):
        now[0] += after
        return [key.key_id for key in cache.keys(key_id)]

    assert found("first", 0) == ["first"]
    issuer.published = ["second"]
    assert found("first", issuers.FRESH_SECONDS - 1) == ["first"]
    assert found("first", 2) == []
    issuer.seen.clear()
    assert not any(found(f"unknown{n}", 1) for n in range(50))
    assert issuer.seen.count(KEYS) == issuers.FETCHES_A_MINUTE - 1

    issuer.replies[KEYS] = 503, {}
    assert found("second", issuers.USABLE_SECONDS - 100) == ["second"]
    with pytest.raises(UnavailableError):
        found("second", 100)
    issuer.replies.clear()
    assert found("second", 1) == ["second"]


@pytest.mark.parametrize("fault", ["redirect", "keys in clear", "other issuer", "huge", "nonsense"])
def test_an_issuer_cannot_send_the_server_elsewhere(server, issuer, tenant, fault):
    trust(server, issuer, tenant)
    with Issuer() as elsewhere:
        issuer.replies[DISCOVERY] = {
            "redirect": (302, elsewhere.url + DISCOVERY),
            "keys in clear": (200, {"issuer": issuer.url, "jwks_uri": elsewhere.url.replace("http:", "ftp:") + KEYS}),
            "other issuer": (200, {"issuer": elsewhere.url, "jwks_uri": issuer.url + KEYS}),
            "huge": (200, {"issuer": issuer.url, "jwks_uri": issuer.url + KEYS, "padding": "x" * 2**20}),
            "nonsense": (200, [1]),
        }[fault]
        reply = server.http.post(access.EXCHANGE.path, json={"id_token": issuer.token(server.url)})
    assert (reply.status_code, elsewhere.seen, issuer.seen) == (503, [], [DISCOVERY])


def test_an_issuer_may_keep_its_keys_on_another_host(server, issuer, tenant):
    trust(server, issuer, tenant)
    with Issuer() as key_host:
        issuer.replies[DISCOVERY] = 200, {"issuer": issuer.url, "jwks_uri": key_host.url + KEYS}
        assert exchange(server, issuer.token(server.url)).scope == tenant
    assert (issuer.seen, key_host.seen) == ([DISCOVERY], [KEYS])


def test_a_tenant_names_only_public_or_allowed_issuers(tmp_path, issuer):
    with Issuer() as other, Server(tmp_path, "--oidc-issuer", issuer.url) as server:
        boss = new_token(server, "admin", "acme")

        def add(name, url, scope=None):
            return call_as(server, boss, access.ADD_RULE, AddRule(name, url, server.url, REPOSITORY, Role.PLAN, scope))

        for url in (other.url, f"{issuer.url}/deeper"):
            with pytest.raises(ForbiddenError, match="whole server"):
                add("own", url)
        with pytest.raises(ForbiddenError, match="does not cover"):
            add("wide", issuer.url, "")
        with pytest.raises(ForbiddenError, match="No trust rule"):
            exchange(server, other.token(server.url))
        assert other.seen == []
        add("allowed", issuer.url)
        assert exchange(server, issuer.token(server.url)).scope == "acme"
        assert call_as(server, boss, access.REMOVE_RULE, Named(add("public", "github").id)).issuer.startswith("https:")


def test_a_github_job_applies_with_no_stored_secret(make_stack, server, issuer, tenant):
    trust(server, issuer, tenant, "plan", "review")
    trust(server, issuer, tenant, repository="acme/infra", ref="refs/heads/main")
    stack = make_stack()
    stack.write("main.tf", 'resource "terraform_data" "one" {}')
    stack.env |= issuer.github_env | {"TF_HTTP_USERNAME": None, "TF_HTTP_PASSWORD": None}
    shown = stack.kl("init").output + stack.kl("apply", "--auto-approve").output
    assert [event.actor for event in events(server, tenant, action="state.write")] == ["deploy:acme/infra#77"]
    assert stack.count() == 1
    assert "eyJ" not in shown + server.log.read_text()


def test_an_apply_outlasts_the_token_that_it_began_with(make_stack, server, tenant):
    wait = 'provisioner "local-exec" { command = "touch started; until [ -e go ]; do sleep 0.05; done" }'
    stack = make_stack(f'resource "terraform_data" "slow" {{\n{wait}\n}}')
    expiring = new_token(server, "apply", tenant, "job")
    with stack.spawn(KL, "apply", "--auto-approve", env={"KL_TOKEN": expiring}) as apply:
        wait_for((stack.directory / "started").exists)
        with closing(sqlite3.connect(server.data_dir / "kilolock.db", timeout=60)) as db, db:
            db.execute("UPDATE tokens SET expires_at = ? WHERE scope = ?", (time.time(), tenant))
        narrowed = call_as(server, expiring, platform.WHOAMI, Empty()).scope
        stack.write("go", "")
        output = apply.communicate()[0]
    assert (apply.returncode, narrowed, stack.count()) == (0, stack.state, 1), output


def test_a_gitlab_job_gets_the_rule_for_its_state(server, issuer, tenant, user):
    trust(server, issuer, tenant, "plan", "review", project_path="acme/infra")
    trust(server, issuer, f"{tenant}/dev", project_path="acme/infra", ref_protected="true", runner_id="1")
    user.set(KL_API_URL=server.url, KL_OIDC_TOKEN=issuer.token(server.url, GITLAB_JOB))
    for environment, name in [("dev", "deploy"), ("prod", "review")]:
        token = user.kl("env", "--state", f"{tenant}/{environment}/app", "--json").json["TF_HTTP_PASSWORD"]
        assert call_as(server, token, platform.WHOAMI, Empty()).name == f"{name}:acme/infra#574"
    user.set(KL_TOKEN=server.token)
    assert user.kl("config", "--json").json["token"]["source"] == "KL_TOKEN"
    assert len(events(server, tenant, action="token.exchange")) == 2


def test_a_job_is_told_why_it_has_no_token(server, issuer, tenant, user):
    trust(server, issuer, tenant)
    user.set(KL_API_URL=server.url, KL_OIDC_AUDIENCE="another & more", **issuer.github_env)
    assert "aud another & more, sub repo:acme/infra" in user.kl("quota", "list", expect=6).stderr
    user.set(ACTIONS_ID_TOKEN_REQUEST_TOKEN="stale\nsecret")
    assert "stale" not in user.kl("quota", "list", expect=6).stderr
    user.set(ACTIONS_ID_TOKEN_REQUEST_TOKEN="stale")
    assert "id-token: write" in user.kl("quota", "list", expect=6).stderr
    assert user.kl("config", "--json").json["token"] is None


@pytest.mark.parametrize("page", ["docs/ci.md", "examples/environments/README.md"])
def test_the_manuals_rules_are_accepted(server, tenant, user, page):
    text = (Path(__file__).parents[3] / page).read_text().replace("\\\n", "")
    commands = re.findall(r"^kl (oidc add .*)", text, re.MULTILINE)
    user.set(KL_API_URL=server.url, KL_TOKEN=new_token(server, "admin", tenant))
    for number, command in enumerate(commands):
        user.kl(*shlex.split(command.replace("--scope acme", f"--scope {tenant}/{number}")))
    assert len(user.kl("oidc", "list", "--json").json["rules"]) == len(commands) > 0
