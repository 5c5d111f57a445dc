"""Every view of a state hides the same values."""

import msgspec
import pytest

from kl.core.api import changes, inspect
from tests.support.access import new_token
from tests.support.console import Console
from tests.support.documents import mark, output, thing
from tests.support.stored import put

FIRST, SECOND = "hunter2-first", "hunter2-second"


def holding(value, *marks):
    return {"things": [thing("t.a", *marks, motd=value, size=value[-5:-2])]}


def as_output(name, value, sensitive=False):
    return {"things": [thing("t.a", size=value[-5:-2])], "outputs": {name: output(value, sensitive)}}


def elsewhere(value):
    return {"things": [thing("t.b", mark("login"), login=value)]}


@pytest.mark.parametrize(
    "versions",
    [
        pytest.param([as_output("api_token", FIRST), as_output("api_token", SECOND)], id="an output's name"),
        pytest.param([holding(FIRST), holding(SECOND), holding("rotated", mark("motd"))], id="a path, marked later"),
        pytest.param([as_output("o", FIRST), as_output("o", SECOND), as_output("o", "rotated", True)], id="an output"),
        pytest.param([holding(FIRST), holding(SECOND), elsewhere(FIRST), holding("gone")], id="a copy, marked a while"),
    ],
)
def test_no_comparison_shows_what_is_secret_in_another_view_or_a_later_version(server, tenant, user, versions):
    name = f"{tenant}/prod/app"
    for version in versions:
        put(server, name, *version["things"], outputs=version.get("outputs"))
    user.set(KL_API_URL=server.url, KL_TOKEN=server.token, KL_STATE=name)
    shown = [
        user.kl("state", *words.split()).output
        for words in ("diff 1 2", "diff 2 1 --full --json", "diff 0 1 --full", "rollback --to 1 --dry-run")
    ]
    with Console(server, server.token) as console:
        views = ("compare&to=2", "compare&to=1&full=1", "rollback&to=1")
        shown += [console.get(f"states/{name}?view={view}").raise_for_status().text for view in views]
    assert [text for text in shown if "hunter2" in text] == []
    assert all("(sensitive)" in text for text in shown)
    assert 'size = "fir" -> "eco"' in shown[0], "what is no secret is shown"


def test_an_output_that_holds_a_secret_counts_as_a_sensitive_one(server, tenant):
    name, vpc = f"{tenant}/prod/net", "vpc-0123abcd"
    outputs = {"url": output({"db": [f"postgres://app:{FIRST}@db"]}), "vpc": output(vpc), "api_token": output("named")}
    put(server, name, thing("t.db", mark("login"), login=FIRST), thing("t.p", mark("v"), v=vpc), outputs=outputs)

    def served(role):
        reply = server.http.get(inspect.OUTPUTS_PATH + name, auth=("kl", new_token(server, role, tenant)))
        return sorted(reply.json()["outputs"])

    assert (served("outputs"), served("read")) == (["api_token", "vpc"], ["api_token", "url", "vpc"])


def test_a_diff_keeps_every_digit_on_its_way_to_the_client(server, tenant):
    name, exact = f"{tenant}/prod/app", b"0.10000000000000000000001"
    stored = put(server, name, thing("t.a", share=0.5))
    server.http.post(
        f"/v1/states/{name}", content=stored.replace(b"0.5", exact).replace(b'"serial": 1', b'"serial": 2')
    )
    [change] = server.api.call(changes.DIFF, changes.Compare(state_name=name, before=1, after=2)).items
    assert change.attributes[0].after == msgspec.Raw(exact)
