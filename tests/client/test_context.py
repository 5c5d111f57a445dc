"""Discovery and token order. Nothing here opens a connection: respx answers for the server."""

import json

import pytest
import respx

from kl.client import credentials, run_access
from kl.errors import InvalidInputError, KlError, UsageError

SERVER = "https://kl.example"
OURS = f"{SERVER}/v1/states/prod/app"
FOREIGN = "https://git.example/api/v4/projects/1/terraform/state/app"


def record(user, folder=".terraform", **config):
    user.write(f"{folder}/terraform.tfstate", json.dumps({"version": 3, "backend": {"type": "http", "config": config}}))


def child_env(context):
    with respx.mock(assert_all_called=False) as server:
        server.post(path__regex="/issue$").respond(json={"id": "1", "token": "klr_backend", "outputs_token": "klr_out"})
        server.post(path__regex="/end$").respond(json={"refusals": []})
        with run_access.environment(context) as env:
            return env


def place(user, **flags):
    context = user.context(**flags)
    return context.server_url, context.state_name


def test_the_default_server_and_no_state(user):
    assert user.context().server_url == "http://127.0.0.1:8080"
    with pytest.raises(KlError, match="has no backend"):
        place(user)


def test_the_backend_wins_over_all_but_flags(user):
    user.set(KL_API_URL="https://other.example/", KL_STATE="x")
    assert place(user) == ("https://other.example", "default/default/x")
    user.backend(address=f"{SERVER}/under/v1/states/acme/prod/eu/app.v2?x=1")
    assert place(user) == (f"{SERVER}/under", "acme/prod/eu/app.v2")
    assert place(user, state="y", server="https://third.example") == ("https://third.example", "default/default/y")


def test_the_record_wins_and_the_environment_fills_only_nulls(user):
    user.backend(address=f"{SERVER}/v1/states/declared")
    user.set(TF_HTTP_ADDRESS=f"{SERVER}/v1/states/env")
    assert user.context().backend.state_name.endswith("declared")
    for address, name in [(OURS, "default/prod/app"), (None, "default/default/env"), ("", None)]:
        record(user, address=address)
        assert user.context().backend.state_name == name
    record(user, "elsewhere", address=OURS)
    user.set(TF_DATA_DIR="elsewhere")
    assert user.context().backend.state_name == "default/prod/app"


@pytest.mark.parametrize(
    ("name", "text", "kind", "ours"),
    [
        ("z.tf", '# terraform { backend "s3" {} }\nlocals { a = "backend" }', "http", True),
        ("a_override.tf", 'terraform {\n backend "s3" {}\n}', "s3", False),
        ("override.tf", "terraform {\n cloud {}\n}", "cloud", False),
        ("override.tf", 'terraform {\n backend "http" {\n address = var.address\n }\n}', "http", False),
        ("override.tf.json", json.dumps({"terraform": {"backend": {"http": {"address": FOREIGN}}}}), "http", False),
        ("broken.tf.json", '{"terraform": {"backend"', "http", True),
    ],
)
def test_a_backend_before_init(user, name, text, kind, ours):
    user.set(TF_HTTP_ADDRESS=OURS)
    user.backend()
    user.write(name, text)
    assert (user.context().backend.type, user.context().backend.is_ours) == (kind, ours)


def test_a_damaged_record_is_not_read_as_no_backend(user):
    user.write(".terraform/terraform.tfstate", '{"backend": {"ty')
    with pytest.raises(InvalidInputError, match="damaged"):
        _ = user.context().backend


def test_flags_must_agree_with_the_backend(user):
    user.backend(address="http://localhost:9000/v1/states/prod/app")
    user.context(state="default/prod/app", server="http://127.0.0.1:9000/").require_backend_agrees()
    for flags in ({"state": "app"}, {"server": "http://127.0.0.1:9001"}):
        with pytest.raises(UsageError, match="disagrees"):
            user.context(**flags).require_backend_agrees()


@pytest.mark.parametrize("url", ["kl.example", "https://u:hunter2@kl.example", "u:hunter2@kl", OURS, "http://h:x"])
def test_a_bad_server_address_is_refused_without_its_password(user, url):
    result = user.kl("config", "--server", url, expect=1)
    assert "--server" in result.stderr
    assert "hunter2" not in result.output


def test_token_order(user):
    user.backend(address=OURS, password="configured")
    assert user.context().token == "configured"
    credentials.save_token(SERVER, "saved")
    assert user.context().token == "saved"
    assert user.context(server="https://other.example").token is None
    user.set(TF_HTTP_PASSWORD="terraforms")
    assert user.context().token == "terraforms"
    user.set(KL_TOKEN="ours\n")
    assert user.context().token == "ours"


def test_another_services_password_is_not_our_token(user):
    user.backend(address=FOREIGN)
    user.set(TF_HTTP_PASSWORD="theirs", KL_API_URL=SERVER)
    assert user.context().token is None
    user.set(KL_TOKEN="ours")
    assert child_env(user.context())["TF_HTTP_PASSWORD"] == "theirs"


def test_the_binary_gets_no_token_if_its_locks_are_elsewhere(user):
    user.set(KL_TOKEN="ours")
    user.backend(address=OURS)
    assert child_env(user.context())["TF_HTTP_PASSWORD"] == "klr_backend"
    user.set(TF_HTTP_LOCK_ADDRESS=FOREIGN)
    assert "TF_HTTP_PASSWORD" not in child_env(user.context())
    assert "git.example" in user.warnings[0]


@pytest.mark.parametrize(
    ("server", "warnings"), [("http://kl.example", 1), (SERVER, 0), ("http://localhost:1", 0), ("http://[::1]:1", 0)]
)
def test_a_token_in_clear_beyond_loopback_warns_once(user, server, warnings):
    user.set(KL_TOKEN="ours")
    user.backend(address=f"{server}/v1/states/app")
    context = user.context()
    context.connect(context.token).close()
    assert len(user.warnings) == warnings
    child_env(context)
    child_env(user.context())
    assert len(user.warnings) == 2 * warnings


def test_config_names_sources_and_hides_secrets(user):
    user.backend(address="https://u:hunter2@kl.example/v1/states/app?key=hunter2")
    user.set(KL_TOKEN="hunter2", KL_IAC_VERSION="1.9")
    shown = user.kl("config", "--json")
    assert shown.json["version"] == {"value": "1.9", "source": "KL_IAC_VERSION"}
    assert shown.json["server"] == {"value": SERVER, "source": "the backend"}
    assert shown.json["token"]["source"] == "KL_TOKEN"
    assert "hunter2" not in shown.output + user.kl("config").output


def test_a_context_cannot_change_and_its_copies_share_one_connection(user):
    user.backend(address=OURS)
    context = user.context()
    changed = context.with_variables({"TF_VAR_a": "1"})
    assert ("TF_VAR_a" in context.environ, changed.environ["TF_VAR_a"]) == (False, "1")
    assert (context.with_backend(None).backend, context.backend.address) == (None, OURS)
    assert changed.api is context.api
    for name in ("backend", "environ", "api"):
        with pytest.raises(AttributeError):
            setattr(context, name, None)
