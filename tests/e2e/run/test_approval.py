"""From a pull request's plan, through a refusal and an approval, to the apply and the notification."""

import re
import shutil

import pytest

from tests.support import tools
from tests.support.access import new_token
from tests.support.processes import KL, run, wait_for
from tests.support.runs import holders, read_until
from tests.support.stack import resources
from tests.support.webhooks import Receiver

DATABASE = """
resource "terraform_data" "db" {{
  input            = sensitive("{password}")
  triggers_replace = {engine}
}}
"""


def as_user(token):
    return {"KL_TOKEN": token, "TF_HTTP_PASSWORD": token}


def commit_all(stack):
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for words in (["init", "-q"], ["add", ":(glob)*.tf"], ["commit", "-qm", "Change"]):
        run([*git, *words], cwd=stack.directory, env=stack.env)
    return run(["git", "rev-parse", "HEAD"], cwd=stack.directory, env=stack.env).stdout.strip()


@pytest.mark.parametrize("style", ["hcl", "cloud"])
def test_a_change_from_its_plan_to_its_notification(make_stack, any_server, tenant, style):
    binary = tools.TERRAFORM if (style == "hcl") == ("--database-url" in any_server.args) else tools.TOFU
    first = DATABASE.format(password="old-secret", engine=1)
    stack, checkout = (make_stack(first, server=any_server, style=style, binary=binary) for _ in range(2))
    stack.tf("apply", "-auto-approve")
    stack.kl("rule", "set", "--env", f"{tenant}/prod", "--protect", "terraform_data.db", "--require-approval")
    pull_request, deploy, reviewer = (
        as_user(new_token(any_server, role, tenant, name=f"{name}-{tenant}"))
        for name, role in [("pr", "plan"), ("deploy", "apply"), ("ann", "apply")]
    )
    with Receiver() as receiver:
        receiver.subscribe(any_server, tenant, "review.*", "rule.refused", "state.write", name=tenant)

        stack.write("main.tf", DATABASE.format(password="new-secret", engine=2))
        assert "terraform_data.db" in stack.kl("plan", "--out=plan.out", env=pull_request, expect=7).stderr
        stack.write("main.tf", DATABASE.format(password="new-secret", engine=1) + resources(2))
        assert "takes only approved plans" in " ".join(stack.tf("apply", "-auto-approve", expect=1).stderr.split())

        commit, job = commit_all(stack), deploy | {"CI_JOB_URL": "https://ci.example/jobs/7"}
        planned = stack.kl("plan", "--out=plan.out", "--soft-lock-id=pr-7", "--summary=summary.md", "--json", env=job)
        review_id = planned.json["review_id"]
        assert f"kl review approve {review_id}" in (stack.directory / "summary.md").read_text()
        shutil.copy(stack.directory / "plan.out", checkout.directory)
        assert f"kl review approve {review_id}" in checkout.kl("apply", "plan.out", env=job, expect=7).stderr
        assert "cannot approve it" in stack.kl("review", "approve", review_id, "--yes", env=job, expect=6).stderr

        shown = stack.kl("review", "approve", review_id, env=reviewer, input="yes\n").stderr
        for fact in (
            commit,
            "https://ci.example/jobs/7",
            "terraform_data.db (changes input",
            "+ input = (sensitive)",
            "Quota OK",
        ):
            assert fact in shown
        applied = checkout.kl("apply", "plan.out", "--json", env=job).json
        assert (applied["review_id"], stack.count(), holders(stack)) == (review_id, 3, [])
        assert "has been applied already" in checkout.kl("apply", "plan.out", env=job, expect=5).stderr
        assert f"commit {commit[:12]}, review {review_id}" in stack.kl("state", "history").stdout

        wait_for(lambda: "review.apply" in [message["type"] for message in receiver.messages()], "the notification")
        events = {message["type"]: message["data"]["detail"] for message in receiver.messages()}
    assert events.keys() == {"rule.refused", "review.waiting", "review.approve", "state.write", "review.apply"}
    assert events["state.write"]["review_id"] == events["review.waiting"]["id"] == review_id
    assert "-secret" not in str(events) + shown


def test_one_step_applies_and_plans_of_the_plain_binary(make_stack, server, tenant):
    stack = make_stack(resources(1) + resources(1, "other"))
    stack.kl("rule", "set", "--state", stack.state, "--require-approval")
    reviewer = as_user(new_token(server, "apply", tenant))

    def approve(output):
        stack.kl("review", "approve", re.findall(r"kl review approve (\w+)", output)[-1], "--yes", env=reviewer)

    refused = stack.kl("apply", "-auto-approve", "--target=terraform_data.r", expect=7).stderr
    approve(refused)
    assert (stack.stored(), holders(stack)) == (None, [])

    with stack.spawn(
        KL, "apply", "-auto-approve", "--target=terraform_data.other", "--wait-for-approval=2m"
    ) as waiting:
        approve(read_until(waiting, "Waiting up to 2m"))
        assert "Apply complete" in waiting.communicate()[0]
    # Another scope was written meanwhile, and that leaves the first approval good.
    stack.kl("apply", re.search(r"kl apply (\S+\.tfplan)", refused)[1])
    assert (stack.count(), list(stack.directory.glob(".terraform/kl-plans/*"))) == (2, [])
    stack.kl("apply")
    assert stack.kl("apply", "--changed", "--json").json["has_changes"] is False

    stack.write("main.tf", resources(3))
    stack.tf("plan", "-out=plain.out")
    approve(stack.kl("apply", "plain.out", expect=7).stderr)
    stack.kl("destroy", "--wait-for-approval=2m", input="y\n", expect=1)
    stack.kl("apply", "plain.out")
    stack.kl("destroy", "-auto-approve", "--override-rules", "closing down")
    listed = stack.kl("review", "list", "--all", "--state", stack.state, "--json").json["reviews"]
    assert (sorted(each["status"] for each in listed), stack.count()) == ([*["applied"] * 4, "rejected"], 0)


def test_a_rule_that_is_lifted_during_the_plan_does_not_stand_in_for_consent(make_stack, server):
    stack = make_stack(resources(1))
    stack.kl("rule", "set", "--state", stack.state, "--require-approval")
    lift = f"KL_TOKEN={server.token} {KL} rule unset --state {stack.state} --require-approval"
    wrapper = stack.write("../wrapper", f'#!/bin/sh\n[ "$1" = plan ] && {lift}\nexec {stack.binary} "$@"\n')
    wrapper.chmod(0o755)
    assert "Cancelled" in stack.kl("apply", env={"KL_IAC_BIN": wrapper}, input="no\n", expect=1).stderr
    assert stack.stored() is None
