import json

import msgspec
import pytest

from kl.client.api import Api
from kl.core.api import inspect
from kl.core.api.changes import DIFF, Compare
from kl.core.api.endpoint import OfState
from kl.core.api.links import READERS, Link
from kl.core.state.remote_state import remote_reads
from kl.core.state.sensitive import Secrets
from tests.support.access import call_as, token_with
from tests.support.documents import output, state, thing
from tests.support.stored import put

ADDRESS = "data.terraform_remote_state.net"
SECRET = "correct horse"


def reading(backend, config, workspace=None, defaults=None, **outputs):
    def typed(value):
        return {"value": value, "type": ["object", {}]}

    settings = {"backend": backend, "config": typed(config), "workspace": workspace, "defaults": typed(defaults)}
    return thing(ADDRESS, outputs=typed(outputs), **settings)


def reading_from(name, **outputs):
    return reading("http", {"address": f"https://kl.test/v1/states/{name}"}, **outputs)


@pytest.mark.parametrize(
    ("backend", "config", "source"),
    [
        ("http", {"address": "https://u:p@kl.test/under/v1/states/acme/prod/net?x=1"}, "acme/prod/net"),
        ("http", {"address": "http://127.0.0.1:8080/v1/outputs/prod/net"}, "default/prod/net"),
        ("http", {"address": "https://gitlab.test/api/v4/projects/1/terraform/state/net"}, None),
        ("http", {"address": "https://kl.test/v1/states/no name"}, None),
        ("http", {"address": 7}, None),
        ("remote", {"hostname": "kl.test", "organization": "a", "workspaces": {"name": "net--prod"}}, "a/prod/net"),
        ("remote", {"hostname": "kl.test", "organization": "a", "workspaces": {"prefix": "net--"}}, "a/dev/net"),
        ("remote", {"organization": "a", "workspaces": {"name": "net--prod"}}, None),
        ("s3", {"bucket": "b", "key": "/v1/states/a/b/c"}, None),
        ("http", None, None),
    ],
)
def test_the_state_that_a_row_read(backend, config, source):
    (read,) = remote_reads(state(reading(backend, config, "dev", id="x")).blocks)
    assert read == (ADDRESS, source, {"id": "x"}, set())


def test_without_the_source_s_word_secrets_are_guessed():
    outputs = {
        "vpc": "vpc-0a1b2c3d",
        "env": "production",
        "db": {"password": SECRET},
        "url": "pg://u:p@h",
        "k": "aB3dE6gH",
    }

    def secret(row):
        secrets = Secrets.of(state(row))
        return {name for name, value in outputs.items() if secrets.inside(json.dumps(value))}

    assert secret(reading("s3", {}, **outputs)) == {"db", "url", "k"}
    assert secret(reading_from("a/b/c", **outputs)) == {"env", "db", "url", "k"}


def test_links_and_marks_keep_to_the_caller_s_grants(any_server, tenant):
    net, app, web = (f"{tenant}/prod/{name}" for name in ("net", "app", "web"))

    def publish(**values):
        outputs = {name: output(value, sensitive=name == "key") for name, value in values.items()}
        put(any_server, net, reading_from(web), outputs=outputs)

    def outdated(*grants):
        token = token_with(any_server, *grants)
        listed = call_as(any_server, token, inspect.STATES, inspect.ListStates(prefix=tenant)).items
        return {each.state_name: each.outdated_sources for each in listed if each.outdated_sources}

    def readers(*grants):
        return call_as(any_server, token_with(any_server, *grants), READERS, OfState(net)).links

    publish(id="one", key="old")
    put(any_server, app, reading_from(net, id="one", key="old"), outputs={"url": output("u")})
    put(any_server, web, reading_from(app, url="u"))
    put(any_server, f"{tenant}/prod/other", reading_from(f"{tenant}/prod/elsewhere", id="one"))
    assert readers(f"read:{tenant}") == [
        Link(app, ADDRESS, net, ["id", "key"], []),
        Link(web, ADDRESS, app, ["url"], []),
        Link(net, ADDRESS, web, [], []),
    ]
    assert readers(f"read:{net}", f"read:{web}", f"outputs:{app}") == []

    publish(id="one", key="old", added="new")
    assert outdated(f"read:{tenant}") == {}
    publish(id="one", key="new")
    assert outdated(f"read:{tenant}") == {app: [net]}
    assert outdated(f"read:{app}", f"outputs:{net}") == {}
    publish(key="old")
    assert outdated(f"read:{app}", f"outputs:{net}") == {app: [net]}
    assert outdated(f"read:{app}") == {}
    put(any_server, app, reading_from(net, key="old", id="none", defaults={"id": "none"}), outputs={"url": output("u")})
    assert outdated(f"read:{tenant}") == {}


def test_a_secret_from_another_state_is_masked_in_diffs_and_searches(server, tenant):
    net, app = f"{tenant}/prod/net", f"{tenant}/prod/app"
    put(server, net, outputs={"phrase": output(SECRET, sensitive=True), "env": output("production")})
    uses = thing("t.a", motd=f"say {SECRET}", stage="production")
    put(server, app, reading_from(net, phrase=SECRET, env="production"), uses)
    for grant, knows_what_is_public in ((f"read:{tenant}", True), (f"read:{app}", False)):
        with Api(server.url, token_with(server, grant)) as api:
            diff = msgspec.json.encode(api.call(DIFF, Compare(state_name=app, before=0, after=1, full=True))).decode()
            found = str(api.call(inspect.QUERY, inspect.FindResources(state=app, show=["motd", "stage"])))
            probe = api.call(inspect.QUERY, inspect.FindResources(state=app, conditions=["motd=*horse"]))
        assert (SECRET in diff + found, probe.items) == (False, [])
        assert ("production" in diff) == ("production" in found) == knows_what_is_public


def test_history_shows_a_move_as_one_and_no_refresh_noise(server, tenant):
    name = f"{tenant}/prod/app"
    put(server, name, thing("t.old[0]", id="a", tags=None), thing("t.gone"), thing("t.same", tags=None))
    put(server, name, thing("t.new[0]", id="a", tags={}), thing("t.other"), thing("t.same", tags={}))
    latest = server.api.call(inspect.HISTORY, inspect.ListVersions(state_name=name)).items[0]
    assert [(each.action, each.address, each.previous_address) for each in latest.changes] == [
        ("removed", "t.gone", None),
        ("added", "t.other", None),
        ("moved", "t.new", "t.old"),
    ]
