"""Today's kl against a server that lacks its paths."""

import httpx
import pytest
import respx

from kl.client import quota, run_access
from kl.client.api import Api
from kl.client.context import Context
from kl.core.api import states
from kl.core.api.endpoint import OfState
from kl.core.api.platform import VERSION_HEADER
from kl.core.version import VERSION
from kl.errors import InvalidInputError, UnavailableError, VersionMismatchError

URL = "http://127.0.0.1:1"


def client(router):
    return Api(URL, "token", transport=httpx.MockTransport(router.handler))


REFUSAL = InvalidInputError("No such route.", "A state's address is ...").as_json()


@pytest.mark.parametrize(
    ("reply", "kind", "hint"),
    [
        (httpx.Response(400, json=REFUSAL), VersionMismatchError, f"Upgrade the server to {VERSION}"),
        (httpx.Response(400, json=REFUSAL, headers={VERSION_HEADER: VERSION}), InvalidInputError, "A state's"),
        (httpx.Response(200, json=[], headers={VERSION_HEADER: "9.0"}), VersionMismatchError, "Upgrade the older"),
        (httpx.Response(200, text="<html>"), UnavailableError, "Check that this address"),
    ],
)
def test_another_release_is_named_only_where_it_can_be_the_cause(reply, kind, hint):
    router = respx.Router()
    route = router.route().mock(reply)
    with client(router) as api, pytest.raises(kind) as error:
        api.call(states.HEAD, OfState("app"))
    assert hint in error.value.hint
    assert route.calls.last.request.headers[VERSION_HEADER] == VERSION


@respx.mock
def test_a_server_with_no_run_tokens_never_gets_the_binary_the_users_own(tmp_path):
    respx.route().respond(400, json=REFUSAL)
    (tmp_path / "main.tf").write_text(f'terraform {{\n backend "http" {{ address = "{URL}/v1/states/app" }}\n}}\n')
    context = Context(tmp_path, environ={"KL_TOKEN": "kl_own"})
    with pytest.raises(VersionMismatchError), run_access.environment(context):
        pass
    with run_access.environment(context, required=False) as env:
        assert "kl_own" not in env.values()


def test_the_go_server_is_asked_for_quota_at_its_own_path():
    router = respx.Router()
    router.get(path="/v1/admin/quota/remaining").respond(json={"state_name": "a", "state": {}, "environment": {}})
    router.route().respond(404, text="404 page not found")
    with client(router) as api:
        assert quota.remaining(api, "a").status == "ok"
        with pytest.raises(UnavailableError, match="answered 404"):
            api.call(states.HEAD, OfState("a"))
