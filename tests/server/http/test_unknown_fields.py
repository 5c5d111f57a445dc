import pytest

from kl.core.api.platform import VERSION_HEADER
from kl.server.release import VERSION
from tests.support.remote import Remote, document
from tests.support.routes import ROUTES, fields_of, send


@pytest.mark.parametrize("key", [key for key, route in ROUTES.items() if route.endpoint])
def test_a_misspelt_field_is_refused_by_name(server, tenant, key):
    remote = Remote(server, f"{tenant}/prod/app")
    remote.post(document(1, 1))
    response = send(server, server.token, key, remote.name, fields_of(key, remote.name) | {"dryrun": True})
    assert (response.status_code, "dryrun" in response.text, remote.head().version) == (400, True, 1)


@pytest.mark.parametrize(("method", "path"), [("GET", "/v1/admin/whoami"), ("POST", "/v1/api/runs/start")])
def test_a_kl_of_another_release_is_told_what_to_upgrade(server, method, path):
    def refusal(version):
        reply = server.http.request(method, path, json={"from_another_release": 1}, headers={VERSION_HEADER: version})
        assert (reply.status_code, reply.headers[VERSION_HEADER]) == (400, VERSION)
        return reply.json()["error"]["code"], reply.json()["error"]["hint"]

    assert refusal("0.0.1") == ("version_mismatch", f"Upgrade kl to {VERSION}.")
    assert refusal("99.0") == ("version_mismatch", "Upgrade the server to 99.0.")
    assert refusal(VERSION)[0] == refusal("no version")[0] == "invalid_input"
    assert server.http.get("/v1/api/whoami", headers={VERSION_HEADER: "99.0"}).status_code == 200


def test_only_a_browser_is_led_from_the_root_to_the_console(server):
    assert server.http.get("/", headers={"Accept": "text/html,*/*"}).headers["location"] == "./ui/"
    assert server.http.get("/").status_code == 400
