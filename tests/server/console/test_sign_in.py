import subprocess
from contextlib import ExitStack

import pytest
from sqlalchemy import create_engine, text

from kl.core.api import access, platform, run_tokens, sign_in
from kl.core.api.endpoint import Empty
from kl.errors import UnauthenticatedError
from kl.server.console.site import PAGES
from tests.support.access import call_as, events, new_token
from tests.support.console import Console, link_for
from tests.support.processes import KL, clean_env, wait_for
from tests.support.server import Server
from tests.support.sso_provider import CLIENT, SECRET, SsoProvider


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    """Single sign-on is a setting of the whole server."""
    with Server(tmp_path_factory.mktemp("sso")) as running:
        yield running


@pytest.fixture
def provider(own_server):
    with SsoProvider() as running:
        running.trusted_by(own_server, {"web": "apply:acme/prod", "all": "read:acme", "ops": "admin:*"})
        running.sign_in_as("ann", "web", "all", "unknown")
        yield running
    own_server.api.call(sign_in.UNSET_SSO, Empty())


def test_a_link_signs_in_once_and_the_sign_in_ends_with_its_token(any_server, tenant):
    token = new_token(any_server, "read", tenant, name="reader")
    link = link_for(any_server, token)
    with Console(any_server) as first, Console(any_server) as second:
        second.head(link)
        cookie = first.get(link, follow_redirects=False).headers["set-cookie"].lower()
        assert {"httponly", "samesite=lax"} <= set(cookie.split("; "))
        assert "secure" not in cookie.split("; ")
        assert first.is_signed_in()
        assert second.get(link).status_code == 401
        assert not second.is_signed_in()
        any_server.api.call(access.REVOKE_TOKEN, access.Named(token))
        assert not first.is_signed_in()
    assert [event.actor for event in events(any_server, tenant, action="console")] == ["reader"]


def test_a_sign_in_outlives_a_restart_but_not_its_time_or_signing_out(own_server):
    with Console(own_server, own_server.token) as one, Console(own_server, own_server.token) as other:
        own_server.stop()
        own_server.start()
        cookie = one.cookies["kl_sign_in"]
        assert one.is_signed_in()
        one.submit("sign-out")
        assert one.get("", headers={"Cookie": f"kl_sign_in={cookie}"}, follow_redirects=False).status_code == 303
        assert other.is_signed_in()
        engine = create_engine(f"sqlite:///{own_server.data_dir}/kilolock.db")
        with engine.begin() as connection:
            connection.execute(text("UPDATE sign_ins SET expires_at = expires_at - 12 * 3600"))
        engine.dispose()
        assert not other.is_signed_in()


def test_a_cookie_is_secure_behind_a_tls_proxy(server):
    with Console(server, headers={"X-Forwarded-Proto": "https"}) as console:
        cookie = console.get(link_for(server, server.token), follow_redirects=False).headers["set-cookie"]
    assert "Secure" in cookie.split("; ")


def test_the_api_takes_no_cookie_and_the_console_no_header(server):
    with Console(server, server.token) as console:
        cookie = {"Cookie": f"kl_sign_in={console.cookies['kl_sign_in']}"}
        assert console.get(server.url + platform.WHOAMI.path, headers=cookie).status_code == 401
    assert server.http.get("/ui/states").headers["location"] == "./sign-in?next=states"


def test_every_form_is_protected_from_csrf(server):
    paths = [page.path.replace("{id}", "x") for page in PAGES if page.method == "POST"]
    with Console(server, server.token) as console, Console(server, server.token) as other:
        attempts = [
            ({}, {}),
            ({"csrf": other.csrf_token()}, {}),
            ({"csrf": console.csrf_token()}, {"Sec-Fetch-Site": "same-site"}),
        ]
        for path in paths:
            for form, headers in attempts:
                assert "did not come from the console" in console.post(path, data=form, headers=headers).text, path
        assert console.is_signed_in()
    assert len(paths) > 10


def test_only_the_sign_in_pages_answer_a_stranger(server):
    with Console(server) as stranger:
        answered = {
            page.path
            for page in PAGES
            if "sign-in"
            not in stranger.request(page.method, page.path, follow_redirects=False).headers.get("location", "")
        }
    assert answered == {"sign-in", "enter", "sso", "sso-callback", "login"}


@pytest.mark.parametrize("destination", ["states?tenant=a", "//127.0.0.1:1/", "http://127.0.0.1:1/", "\\\\127.0.0.1:1"])
def test_a_pasted_token_signs_in_and_stays_on_this_server(server, destination):
    with Console(server) as console:
        refused = console.submit("sign-in", token="kl_mistyped")
        assert (refused.status_code, "kl_mistyped" in refused.text) == (401, False)
        reply = console.submit("sign-in", token=f" {server.token}\n", next=destination)
        assert str(reply.url).startswith(f"{server.url}/ui/")
        assert reply.is_success == destination.startswith("states")
        assert console.is_signed_in()


def test_groups_become_grants(own_server, provider):
    with Console(own_server) as console:
        page = console.get("sso", params={"next": "states?tenant=acme"})
        assert page.url == f"{own_server.url}/ui/states?tenant=acme"
        assert "ann@example.com" in page.text
        assert "apply on acme/prod, read on acme<" in page.text
        assert console.get("admin").status_code == 403


def test_groups_may_come_from_the_user_information(own_server, provider):
    provider.tampering = {"groups": None}
    for subject, signed_in in [("someone else", False), ("ann", True)]:
        provider.user_info = {"sub": subject, "groups": ["all"]}
        with Console(own_server) as console:
            console.get("sso")
            assert console.is_signed_in() == signed_in


@pytest.mark.parametrize(
    ("tampering", "key", "cause"),
    [
        ({}, "unpublished", "not valid"),
        ({"nonce": "replayed"}, "first", "not valid"),
        ({"nonce": None}, "first", "not valid"),
        ({"aud": "another client"}, "first", "not valid"),
        ({"iss": "http://127.0.0.1:1"}, "first", "not valid"),
        ({"exp": 1}, "first", "not valid"),
        ({"aud": [CLIENT, "another client"]}, "first", "not valid"),
        ({"azp": "another client"}, "first", "not valid"),
        ({"groups": None}, "first", "sent no groups claim"),
        ({"groups": None, "_claim_names": {"groups": "src1"}}, "first", "group overage"),
        ({"groups": None, "hasgroups": True}, "first", "group overage"),
        ({"email_verified": False}, "first", "not verified"),
        ({"email": None}, "first", "no email claim"),
        ({"groups": ["sales"]}, "first", "The provider named: sales"),
    ],
)
def test_a_bad_identity_signs_nobody_in(own_server, provider, tampering, key, cause):
    provider.tampering, provider.key = tampering, key
    with Console(own_server) as console:
        reply = console.get("sso")
        assert (reply.status_code, cause in reply.text) == (403, True), reply.text
        assert not console.is_signed_in()


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ((401, {}), 200),
        ((200, {"sub": "ann"}), 200),
        ((200, {"sub": "ann", "email_verified": False}), 403),
        ((200, {"sub": "ann", "email_verified": "False"}), 403),
        ((500, {}), 503),
    ],
)
def test_whether_an_address_is_verified_may_be_only_in_the_user_information(own_server, provider, reply, status):
    provider.tampering, provider.replies["/userinfo"] = {"email_verified": None}, reply
    with Console(own_server) as console:
        assert (console.get("sso").status_code, console.is_signed_in()) == (status, status == 200)


def test_the_providers_error_code_is_shown_and_its_text_is_not(own_server, provider):
    refusal = {"error": "invalid_client", "error_codes": [7000222], "error_description": f"{SECRET} has expired"}
    provider.tokens_for = lambda *_: (401, refusal)
    with Console(own_server) as console:
        page = console.get("sso").text
    assert ("invalid_client AADSTS7000222" in page, SECRET in page + own_server.log.read_text()) == (True, False)


def test_one_command_ends_all_of_a_persons_access(own_server, provider, user):
    def login(console):
        started = own_server.api.call(sign_in.START_LOGIN, Empty())
        console.get(started.url)
        console.submit("login", code=started.code)
        return lambda: own_server.api.call(sign_in.COLLECT_LOGIN, sign_in.CollectLogin(started.secret)).token

    with Console(own_server) as leaver, Console(own_server) as other:
        other.get("sso")
        provider.sign_in_as("bob", "ops")
        token, uncollected = login(leaver)().token, login(leaver)
        made = call_as(own_server, token, access.CREATE_TOKEN, access.CreateToken("bobs", "apply", "acme")).token
        run_token = call_as(own_server, made, run_tokens.ISSUE, run_tokens.IssueRunToken()).token
        user.set(KL_API_URL=own_server.url, KL_TOKEN=own_server.token)
        assert "No token stands for" in user.kl("token", "revoke", "--person", "bop@example.com", expect=1).stderr
        assert "Revoked 3 tokens" in user.kl("token", "revoke", "--person", "Bob@example.com").stdout
        assert (leaver.is_signed_in(), other.is_signed_in(), uncollected()) == (False, True, None)
    for secret in (token, made, run_token):
        assert own_server.http.get("/v1/states/acme/prod/app", auth=("kl", secret)).status_code == 401


def test_a_callback_works_only_in_the_browser_that_started_it(own_server, provider):
    with Console(own_server) as starter, Console(own_server) as other:
        at_provider = starter.get("sso", follow_redirects=False).headers["location"]
        other.get("sso", follow_redirects=False)
        assert other.get(at_provider).status_code == 401
        assert not other.is_signed_in()


def test_kl_login_gets_a_personal_token_from_another_machine(own_server, provider, tmp_path):
    command = [KL, "login", own_server.url, "--sso"]
    log = tmp_path / "log"
    with log.open("w") as output, ExitStack() as stack:
        kl = stack.enter_context(subprocess.Popen(command, env=clean_env(tmp_path), stdout=output, stderr=output))
        stack.callback(kl.kill)
        wait_for(lambda: "Waiting" in log.read_text())
        url = next(word for word in log.read_text().split() if "/ui/login" in word)
        code = url.rpartition("=")[2]
        with Console(own_server, own_server.token) as console:
            assert console.submit("login", code=code).status_code == 403, "a token's sign-in is nobody's own"
            assert code in console.get(url).text
            assert console.submit("login", code=code[:-1]).status_code == 400
            assert console.submit("login", code=code.lower()).is_success
        assert kl.wait(60) == 0
    assert "as sso:ann@example.com (apply on acme/prod, read on acme)" in log.read_text()
    tokens = [each for each in own_server.api.call(access.TOKENS, access.ListTokens()).items if each.person]
    assert {(each.person, (each.expires_at - each.created_at).total_seconds()) for each in tokens} == {
        ("ann@example.com", 12 * 3600)
    }


def test_a_login_is_collected_once_and_ends_when_its_group_loses_rights(own_server, provider):
    started = own_server.api.call(sign_in.START_LOGIN, Empty())

    def collect(secret=started.secret):
        return own_server.api.call(sign_in.COLLECT_LOGIN, sign_in.CollectLogin(secret)).token

    provider.sign_in_as("Ann", "ops")
    assert collect() is None
    with Console(own_server) as console:
        console.get(started.url)
        console.submit("login", code=started.code)
        assert collect(started.code) is None
        token = collect().token
        assert collect() is None
        made = call_as(own_server, token, access.CREATE_TOKEN, access.CreateToken("second", "apply", "acme"))
        assert made.person == "ann@example.com"
        provider.trusted_by(own_server, {"web": "admin:acme", "all": "read:acme", "ops": "admin:*"})
        assert console.is_signed_in(), "more rights end nothing"
        provider.trusted_by(own_server, {"ops": "read:*"})
        assert not console.is_signed_in()
    for each in (token, made.token):
        with pytest.raises(UnauthenticatedError):
            call_as(own_server, each, platform.WHOAMI, Empty())


def test_the_commands(own_server, user):
    user.set(KL_API_URL=own_server.url, KL_TOKEN=own_server.token)
    assert "has no single sign-on" in user.kl("login", "--sso", expect=1).stderr
    assert "needs --client-id" in user.kl("sso", "set", "--issuer", "http://127.0.0.1:1", expect=1).stderr
    assert "NAME=ROLE:PREFIX" in user.kl("sso", "set", "--group", "ops", expect=64).stderr
    secret = user.write("secret", f"\ufeff{SECRET}\r\n")
    words = ["--client-id", CLIENT, "--client-secret-file", secret, "--group", "cn=ops,dc=acme=admin:acme"]
    shown = user.kl("sso", "set", "--issuer", "http://127.0.0.1:1", *words).stdout
    assert f"{own_server.url}/ui/sso-callback" in shown
    stored = user.kl("sso", "set", "--token-ttl", "2d", "--json").json["sso"]
    assert stored["groups"] == {"cn=ops,dc=acme": [{"role": "admin", "prefix": "acme"}]}
    assert (stored["has_client_secret"], stored["token_ttl_seconds"]) == (True, 2 * 86400)
    everything = shown + user.kl("sso", "show", "--json").stdout + user.kl("audit", "--json").stdout
    assert SECRET not in everything + own_server.log.read_text()
    assert not user.kl("sso", "set", "--issuer", "http://127.0.0.1:2", "--json").json["sso"]["has_client_secret"]
    assert user.kl("sso", "unset").stdout == "Single sign-on is off.\n"
    with Console(own_server) as console:
        page = console.get(user.kl("ui", "--print", "--state", "a/b/c").stdout.strip())
        assert (page.url.path, console.is_signed_in()) == ("/ui/states/a/b/c", True)
