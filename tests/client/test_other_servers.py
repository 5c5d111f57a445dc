"""Today's kl against a server that lacks its paths."""

import httpx
import pytest
import respx

from kl.client import run_access
from kl.client.api import Api
from kl.client.context import Context
from kl.core.api import quota, states
from kl.core.api.endpoint import OfState
from kl.errors import InvalidInputError, UnavailableError

URL = "http://127.0.0.1:1"


def client(router):
    return Api(URL, "token", transport=httpx.MockTransport(router.handler))


def test_an_older_release_is_named_as_the_cause():
    router = respx.Router()
    router.route().respond(400, json=InvalidInputError("No such route.", "A state's address is ...").as_json())
    with client(router) as api, pytest.raises(UnavailableError, match=r"no route /v1/api/states/head.*older") as error:
        api.call(states.HEAD, OfState("app"))
    assert "Upgrade the server first" in error.value.hint


def test_the_binary_gets_the_users_token_from_a_release_with_no_run_tokens(tmp_path):
    router = respx.Router()
    router.route().respond(400, json=InvalidInputError("No such route.", "A state's address is ...").as_json())
    (tmp_path / "main.tf").write_text(f'terraform {{\n backend "http" {{ address = "{URL}/v1/states/app" }}\n}}\n')
    warnings = []
    context = Context(tmp_path, environ={"KL_TOKEN": "kl_own"}, warn=warnings.append)
    with client(router) as context.api, run_access.environment(context) as env:
        assert env["TF_HTTP_PASSWORD"] == "kl_own"
    assert "Upgrade the server" in warnings[0]


def test_the_go_server_is_asked_for_quota_at_its_own_path():
    router = respx.Router()
    router.get(path="/v1/admin/quota/remaining").respond(json={"state_name": "a", "state": {}, "environment": {}})
    router.route().respond(404, text="404 page not found")
    with client(router) as api:
        assert api.call(quota.REMAINING, OfState("a")).state_name == "a"
        with pytest.raises(UnavailableError, match="answered 404"):
            api.call(states.HEAD, OfState("a"))
