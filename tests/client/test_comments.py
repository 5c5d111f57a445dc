import json
import time

import pytest

from kl.client import comments, forges
from kl.errors import KlError
from tests.support.forge import BOT, PERSONAL, READ_ONLY, TOKEN, Forge


@pytest.fixture(params=["github", "gitlab"])
def forge(request):
    with Forge(request.param) as running:
        running.pauses = []
        yield running


def post(forge, text, subject="all", **job):
    env = forge.env(**job)
    return comments.post(forges.find(env), subject, text, env, forge.pauses.append)


def shown(forge, author=BOT):
    return [text.partition("\n")[2] for text in forge.texts(author)]


@pytest.mark.parametrize(("token", "author"), [(TOKEN, BOT), (PERSONAL, "ann")])
def test_one_comment_is_kept_among_many_pages_and_copies_of_its_marker(forge, token, author):
    for number in range(250):
        forge.add("bob", f"remark {number}")
        if number == 120:
            post(forge, "first", token=token)
    forged = forge.texts(author)[0].replace("run 1.0", "run 999.0")
    for other in "mallory", "another[bot]":
        forge.add(other, forged)
    assert post(forge, "second", run=2, token=token)
    assert post(forge, "of another state", "acme/prod/app", token=token)
    assert shown(forge, author) == ["second", "of another state"]
    assert forge.texts("mallory") == forge.texts("another[bot]") == [forged]


def test_an_older_run_never_replaces_a_newer_one(forge):
    assert [post(forge, f"run {run}", run=run) for run in (9, 10, 9, 10)] == [True, True, False, True]
    assert not any(text.endswith("run 9") for text in forge.history[1:])


@pytest.mark.parametrize(("slow", "quick"), [(1, 2), (2, 1)])
def test_of_two_runs_that_both_found_no_comment_the_newer_stays(forge, slow, quick):
    def overtake(method, _):
        if method == "POST":
            forge.before = lambda *_: None
            post(forge, f"run {quick}", run=quick)

    forge.before = overtake
    assert post(forge, f"run {slow}", run=slow) == (slow == 2)
    assert shown(forge) == ["run 2"]


def test_a_lost_reply_makes_no_second_comment(forge):
    forge.loses_replies = 1
    assert post(forge, "once")
    assert shown(forge) == ["once"]


@pytest.mark.parametrize(
    ("status", "headers", "pause"), [(429, {"Retry-After": "7"}, 7), (403, {"Retry-After": "9"}, 9), (502, {}, 1)]
)
def test_a_limit_is_waited_for_and_a_run_that_came_meanwhile_wins(forge, status, headers, pause):
    post(forge, "run 1")

    def refuse_once(method, _):
        if method in ("PATCH", "PUT"):
            forge.before = lambda *_: None
            post(forge, "run 3", run=3)
            return status, headers
        return None

    forge.before = refuse_once
    assert not post(forge, "run 2", run=2)
    assert (shown(forge), forge.pauses) == (["run 3"], [pause])


@pytest.mark.parametrize(
    ("token", "answer", "cause"),
    [
        (READ_ONLY, None, "answered 403"),
        ("forge-token-expired", None, "answered 401"),
        ("forge-token\nbroken", None, "characters that no token has"),
        ("", None, "no token"),
        (TOKEN, (403, {"x-ratelimit-remaining": "0", "x-ratelimit-reset": f"{time.time() + 9e4:.0f}"}), "try later"),
        (TOKEN, (500, {}), "answered 500"),
        (TOKEN, (302, {"Location": "/api/elsewhere"}), "answered 302"),
        (TOKEN, (200, {}), "cannot read"),
    ],
)
def test_a_refusal_names_its_cause_and_never_the_token(forge, token, answer, cause):
    forge.before = lambda *_: answer
    with pytest.raises(KlError, match=cause) as refused:
        post(forge, "text", token=token)
    assert "forge-token" not in str(refused.value.as_json())
    assert (forge.comments, sum(forge.pauses) < 10) == ({}, True)


@pytest.mark.parametrize(
    ("event", "number"),
    [
        ({"pull_request": {"number": 12}}, 12),
        ({"issue": {"number": 13, "pull_request": {"url": "u"}}}, 13),
        ({"issue": {"number": 14}}, None),
        ({"ref": "refs/heads/main"}, None),
        ([], None),
    ],
)
def test_githubs_event_names_the_pull_request(tmp_path, event, number):
    (path := tmp_path / "event.json").write_text(json.dumps(event))
    env = {"GITHUB_REPOSITORY": "a/b", "GITHUB_REF": "refs/heads/main", "GITHUB_EVENT_PATH": str(path), "GH_TOKEN": "t"}
    if number:
        assert forges.find(env).comments_path == f"/repos/a/b/issues/{number}/comments"
    else:
        with pytest.raises(KlError, match="not a job for a pull request"):
            forges.find(env)


@pytest.mark.parametrize(
    ("given", "provider", "kept"),
    [
        (["KL_COMMENT_TOKEN"], "integrations/github", []),
        (["GITHUB_TOKEN", "GH_TOKEN", "GITLAB_TOKEN"], "hashicorp/aws", ["GITLAB_TOKEN"]),
        (["GITHUB_TOKEN"], "integrations/github", ["GITHUB_TOKEN"]),
        (["KL_COMMENT_TOKEN", "GITHUB_TOKEN"], "hashicorp/aws", ["GITHUB_TOKEN"]),
    ],
)
def test_terraform_keeps_only_a_token_that_is_meant_for_it(tmp_path, given, provider, kept):
    (tmp_path / ".terraform.lock.hcl").write_text(f'provider "registry.terraform.io/{provider}" {{}}\n')
    env = dict.fromkeys(["GITHUB_REPOSITORY", *given], "x")
    assert list(forges.without_token(env, tmp_path)) == ["GITHUB_REPOSITORY", *kept]
