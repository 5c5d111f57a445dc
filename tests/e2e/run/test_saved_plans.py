"""Which saved plans `kl apply` takes, and with which binary."""

import pytest

from tests.support import tools
from tests.support.providers import local_file, mirror_env, with_local_provider
from tests.support.runs import encryption, every_family, holders
from tests.support.stack import resources

pytestmark = pytest.mark.any_protocol("remote")


def test_a_replayed_plan_is_stale_before_the_binary_starts_and_holds_nothing(make_stack):
    stack = make_stack(resources(1))
    stack.kl("plan", "-out=plan.out")
    stack.kl("apply", "plan.out")
    stale = stack.kl("apply", "plan.out", expect=5)
    assert "gone from version 0 to 1" in stale.stderr
    assert (stale.stdout, holders(stack)) == ("", [])


@pytest.mark.parametrize("planner", ["kl", "tf"])
def test_a_plan_for_another_state_is_refused(make_stack, planner):
    here, there = make_stack(resources(1)), make_stack(name="other")
    getattr(here, planner)("plan", "-out=plan.out")
    refused = there.kl("apply", here.directory / "plan.out", expect=1)
    assert f"it writes to {here.state}" in refused.stderr
    assert (here.stored(), there.stored()) == (None, None)


@pytest.mark.parametrize(("binary", "style"), [(tools.TERRAFORM, "hcl"), (tools.TOFU, "env")])
def test_a_plan_of_the_bare_binary_is_judged_and_applied(make_stack, binary, style):
    stack = make_stack(resources(2), binary=binary, style=style)
    stack.tf("plan", "-out=plan.out")
    stack.server.limit(stack.state, hard=1)
    stack.kl("apply", "plan.out", expect=3)
    stack.server.limit(stack.state, hard=2)
    stack.kl("apply", "plan.out")
    assert (stack.count(), holders(stack)) == (2, [])
    assert "gone from serial 0 to 1" in stack.kl("apply", "plan.out", expect=5).stderr


def test_an_encrypted_plan_of_the_bare_binary_applies_under_a_soft_lock(make_stack):
    stack = make_stack(resources(1), binary=tools.TOFU)
    stack.env["TF_ENCRYPTION"] = encryption("plan")
    stack.tf("plan", "-out=plan.out")
    stack.kl("state", "lock", "window")
    assert "cannot check which state" in stack.kl("apply", "plan.out", "--soft-lock-id=window").stderr
    assert stack.count() == 1


def test_a_plan_is_applied_by_the_release_that_made_it(make_stack, tmp_path):
    stack = make_stack(resources(1), binary="terraform-1.9.8")
    stack.kl("plan", "-out=plan.out")
    newer = {"KL_IAC_BIN": None, "PATH": tools.binary(tools.TERRAFORM).parent}
    assert "1.9.8" in stack.kl("apply", "plan.out", env=newer, expect=1).stderr
    (tmp_path / "terraform-1.9.8").symlink_to(stack.binary)
    newer["PATH"] = f"{newer['PATH']}:{tmp_path}"
    assert stack.kl("apply", "plan.out", "--json", env=newer).json["binary"]["version"] == "1.9.8"
    assert stack.stored()["terraform_version"] == "1.9.8"


def test_a_refused_plan_leaves_no_file_not_even_an_older_one(make_stack):
    stack = make_stack(resources(2))
    stack.tf("plan", "-out=plan.out")
    stack.server.limit(stack.state, hard=1)
    stack.kl("plan", "-out=plan.out", "--summary=summary.md", expect=3)
    assert not (stack.directory / "plan.out").exists()
    assert "Hard quota exceeded" in (stack.directory / "summary.md").read_text()


@every_family
def test_an_ephemeral_variable_reaches_both_steps(make_stack, binary):
    config = """
    variable "word" { ephemeral = true }
    resource "terraform_data" "r" {
      provisioner "local-exec" { command = "echo ${var.word} > said" }
    }
    """
    stack = make_stack(config, binary=binary)
    stack.kl("apply", "-auto-approve", "-var", "word=hello")
    assert (stack.directory / "said").read_text() == "hello\n"


def test_providers_and_modules_are_found_through_the_users_own_data_dir(make_stack):
    first, second = checkouts = [make_stack(), make_stack()]
    for stack in checkouts:
        stack.env["TF_DATA_DIR"] = "elsewhere/data"
        stack.write("child/main.tf", local_file("made"))
        with_local_provider(stack, 'module "child" { source = "./child" }')
    first.kl("plan", "-out=plan.out")
    second.kl("apply", first.directory / "plan.out")
    assert [(stack.directory / "made.txt").exists() for stack in checkouts] == [False, True]


def test_a_plan_that_made_an_archive_warns_that_another_checkout_lacks_it(make_stack):
    stack = make_stack()
    stack.env |= mirror_env(stack.env["HOME"], "archive")
    stack.write("handler.py", "")
    config = """
data "archive_file" "code" {
  type        = "zip"
  source_file = "handler.py"
  output_path = "build/code.zip"
}
resource "terraform_data" "function" { input = data.archive_file.code.output_md5 }
"""
    stack.write("main.tf", config)
    stack.init()
    for flags in ([], ["--target=terraform_data.function"]):
        warning = stack.kl("plan", "--out=plan.out", *flags).stderr
        assert "Planning wrote build/code.zip, which the saved plan does not hold" in warning
