"""--comment on one stack. test_environments_example.py has it with --all."""

import re
from concurrent.futures import ThreadPoolExecutor

from kl.core.api import reviews, rules
from tests.support.access import call_as, new_token
from tests.support.forge import READ_ONLY, TOKEN, Forge
from tests.support.processes import wait_for
from tests.support.stack import resources

SHOWS_ENVIRONMENT = """
resource "terraform_data" "r" {
  for_each = toset(["a\\n/merge\\n```"])
  input    = "first\\n/close\\n"
  provisioner "local-exec" { command = "env > seen" }
}
"""


def test_the_comment_follows_an_apply_from_approval_to_its_end(make_stack, server, tenant):
    stack = make_stack(SHOWS_ENVIRONMENT)
    server.api.call(rules.SET_RULES, rules.SetRules(tenant, require_approval=True))
    with Forge("gitlab") as forge, ThreadPoolExecutor(1) as pool:
        env = forge.env() | {"KL_COMMENT_TOKEN": None, "GITLAB_TOKEN": TOKEN}
        words = ("apply", "--auto-approve", "--comment", "--show-values", "--wait-for-approval", "2m")
        applying = pool.submit(stack.kl, *words, env=env)
        wait_for(lambda: forge.history or applying.done(), "the comment")
        review_id = re.search(r"kl review approve (\w+)", forge.history[0])[1]
        call_as(server, new_token(server, "apply", tenant), reviews.APPROVE, reviews.Decide(review_id))
        printed = applying.result().output
    (text,) = forge.texts()
    assert ("**Applied.**" in text, "/close" in text, review_id in text, forge.quick_actions) == (True, True, False, [])
    assert TOKEN not in printed + (stack.directory / "seen").read_text()


def test_a_refused_plan_is_commented_and_a_fork_gets_the_step_summary(make_stack, server, tmp_path):
    stack = make_stack(resources(2))
    server.limit(stack.state, hard=1)
    (step_summary := tmp_path / "step.md").write_text("Earlier text")
    with Forge("github") as forge:
        env = forge.env(token=READ_ONLY) | {"GITHUB_STEP_SUMMARY": step_summary}
        assert "pull-requests: write" in stack.kl("plan", "--comment", env=env, expect=3).stderr
        assert re.match(r"Earlier text\n### Plan for.*\n\n\*\*Refused", step_summary.read_text())
        stack.kl("plan", "--comment", env=forge.env(), expect=3)
    assert "2 to create" in forge.texts()[0]
    stack.write("main.tf", resources(1))
    assert "not a job for a pull request" in stack.kl("plan", "--comment").stderr
