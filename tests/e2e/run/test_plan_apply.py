"""kl plan, apply and destroy against a real server."""

import json
import zipfile
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

from kl.core.api import holds
from kl.terraform.planfile import PlanFile
from tests.support import tools
from tests.support.documents import document, thing
from tests.support.processes import free_port, wait_for
from tests.support.runs import WAIT, at_gate, encryption, every_family, holders
from tests.support.server import Server
from tests.support.stack import STYLES, resources

COUNTED = 'variable "n" {}\n' + resources("var.n")
LEAVES_MARKS = """
variable "n" {}
resource "terraform_data" "r" {
  count = var.n
  provisioner "local-exec" { command = "touch built${count.index}" }
}
"""
SECRET = "planted-secret-7f3a"


def files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.mark.every_release
@pytest.mark.parametrize(("binary", "style"), list(zip(tools.MATRIX, STYLES * 2, strict=False)))
def test_every_release_plans_applies_and_destroys(make_stack, tmp_path, binary, style):
    config = 'variable "s" { sensitive = true }\nresource "terraform_data" "s" { triggers_replace = var.s }\n'
    stack, temporary = make_stack(config + resources(1), binary=binary, style=style), tmp_path / "tmp"
    temporary.mkdir()
    stack.env |= {"TMPDIR": str(temporary), "TF_VAR_s": SECRET}
    before, out, summary = files(stack.directory), tmp_path / "plan.out", tmp_path / "summary.md"

    planned = stack.kl("plan", "-out", out, "--summary", summary, "--detailed-exitcode", "--json", expect=2)
    assert (planned.json["counts"]["create"], planned.json["quota"]["state"]["projected"]) == (2, 2)
    assert out.stat().st_mode & 0o777 == 0o600
    assert "terraform_data.s" in summary.read_text()
    applied = stack.kl("apply", out)
    assert "Apply complete" in applied.stdout
    assert stack.count() == 2
    destroyed = stack.kl("destroy", "--json", input="yes\n")
    assert (destroyed.json["applied"], destroyed.json["state_version"], stack.count()) == (True, 2, 0)

    assert (files(stack.directory), files(temporary), holders(stack)) == (before, {}, [])
    shown = planned.output + applied.output + destroyed.output + summary.read_text() + stack.server.log.read_text()
    assert SECRET not in shown
    assert stack.server.token not in shown


@every_family
def test_three_pass_five_warn_and_six_are_refused_with_nothing_built(make_stack, binary):
    stack = make_stack(LEAVES_MARKS, binary=binary)
    stack.server.limit(stack.state, soft=3, hard=5)
    assert "Warning" not in stack.kl("apply", "-auto-approve", "-var=n=3").stderr
    assert "Warning: Soft quota exceeded" in stack.kl("apply", "-auto-approve", "-var=n=5").stderr
    refused = stack.kl("apply", "-auto-approve", "-var=n=6", "--json", expect=3)
    assert refused.json["error"]["details"]["quota"]["state"]["projected"] == 6
    assert (stack.count(), len(list(stack.directory.glob("built*"))), holders(stack)) == (5, 5, [])


def test_deleting_a_thousand_and_creating_a_hundred_is_minus_900(make_stack):
    stack = make_stack(resources(100, "new"), binary=tools.TOFU)
    empty = dict.fromkeys(["input", "output", "triggers_replace"])
    old = document(*(thing(f"terraform_data.old[{index}]", **empty) for index in range(1000)))
    stack.server.http.post(f"/v1/states/{stack.state}", content=old).raise_for_status()
    stack.server.limit(stack.state, hard=100)
    quota = stack.kl("plan", "--json").json["quota"]
    assert (quota["status"], quota["state"]["planned_delta"]) == ("ok", -900)


@every_family
def test_create_before_destroy_passes_at_the_limit(make_stack, binary):
    stack = make_stack('resource "terraform_data" "r" {\n lifecycle { create_before_destroy = true }\n}', binary=binary)
    stack.server.limit(stack.state, hard=1)
    stack.tf("apply", "-auto-approve")
    done = stack.kl("apply", "-auto-approve", "-replace", "terraform_data.r", "--json").json
    assert (done["changes"][0]["actions"], done["state_version"], stack.count()) == (["create", "delete"], 2, 1)


PEAK = f"""
resource "terraform_data" "old" {{
  count = OLD
  provisioner "local-exec" {{
    when    = destroy
    command = "{WAIT}"
  }}
}}
"""
# The binary sends a snapshot when a resource finishes 20 s or more after the first one did.
AFTER_PEAK = """
resource "terraform_data" "slow" {
  depends_on = [terraform_data.new]
  provisioner "local-exec" { command = "sleep 21" }
}
"""


def test_an_apply_may_pass_through_a_peak_above_the_hard_limit(make_stack):
    def passes_through(stack):
        stack.write("main.tf", PEAK.replace("OLD", "1"))
        stack.init().tf("apply", "-auto-approve")
        stack.server.limit(stack.state, hard=3)
        stack.write("main.tf", PEAK.replace("OLD", "0") + resources(2, "new") + AFTER_PEAK)
        with at_gate(stack) as process:
            wait_for(lambda: stack.count() == 4, "the snapshot", seconds=110)
        return process.returncode, stack.count()

    ways = list(product(tools.LATEST, STYLES))
    stacks = [make_stack(name=f"{binary}-{style}", binary=binary, style=style) for binary, style in ways]
    with ThreadPoolExecutor(len(stacks)) as pool:  # They wait out the 20 s together.
        assert list(pool.map(passes_through, stacks)) == [(0, 3)] * len(ways)


def test_plan_and_apply_warn_while_a_refused_write_is_kept(make_stack):
    stack = make_stack(COUNTED)
    stack.server.limit(stack.state, hard=1)
    stack.tf("apply", "-auto-approve", "-var=n=2", expect=1)
    assert "is an unsaved state" in stack.kl("plan", "-var=n=1", expect=1).stderr
    (stack.directory / "errored.tfstate").unlink()  # As in any other checkout.
    for command in (["plan"], ["apply", "-auto-approve"]):
        assert stack.kl(*command, "-var=n=1").stderr.count("refused write") == 1


def test_a_failed_or_declined_apply_holds_nothing(make_stack):
    stack = make_stack('resource "terraform_data" "r" {\n provisioner "local-exec" { command = "exit 9" }\n}')
    assert "Nothing was changed" in stack.kl("apply", input="no\n", expect=1).stderr
    assert (stack.stored(), holders(stack)) == (None, [])
    assert "failed to apply" in stack.kl("apply", "-auto-approve", expect=1).stderr
    assert (stack.count(), holders(stack)) == (1, [])


def test_a_server_that_cannot_answer_stops_the_run(make_stack):
    stack = make_stack(resources(1), style="env")
    assert "refused the token" in stack.kl("plan", env={"KL_TOKEN": "kl_wrong"}, expect=6).stderr
    nowhere = f"http://127.0.0.1:{free_port()}/v1/states/app"
    assert "Cannot reach" in stack.kl("apply", "-auto-approve", env={"TF_HTTP_ADDRESS": nowhere}, expect=6).stderr
    assert "disagrees with the backend" in stack.kl("plan", "--state", "other", expect=64).stderr


def test_a_backend_with_no_lock_address_is_locked_all_the_same(make_stack):
    stack = make_stack(resources(1), style="env")
    del stack.env["TF_HTTP_LOCK_ADDRESS"], stack.env["TF_HTTP_UNLOCK_ADDRESS"]
    stack.kl("apply", "-auto-approve", "-lock=false")
    assert (stack.count(), holders(stack)) == (1, [])


def test_a_backend_that_locks_by_post_goes_on_doing_so(make_stack):
    stack = make_stack(resources(1), style="env")
    for verb in ("lock", "unlock"):
        stack.env[f"TF_HTTP_{verb.upper()}_ADDRESS"] = f"{stack.server.url}/v1/state-{verb}/{stack.state}"
        stack.env[f"TF_HTTP_{verb.upper()}_METHOD"] = "POST"
    stack.kl("plan", "-out=plan.out", "--soft-lock-id=pr")
    config = PlanFile(stack.directory / "plan.out").read().backend_config
    assert (config["lock_method"], config["unlock_method"]) == ("POST", "POST")
    stack.tf("apply", "plan.out")
    assert (stack.count(), holders(stack)) == (1, [])


def test_a_plan_without_a_lock_runs_beside_a_holder(make_stack):
    stack = make_stack(resources(1))
    stack.server.api.call(holds.START_RUN, holds.StartRun(stack.state, "rival", "apply"))
    stack.kl("plan", expect=4)
    assert "1 to create" in stack.kl("plan", "-lock=false").stderr


def test_a_password_from_backend_config_stays_out_of_the_plan(make_stack):
    stack = make_stack(binary=tools.TOFU)
    stack.write("main.tf", resources(1))
    del stack.env["TF_HTTP_PASSWORD"], stack.env["TF_HTTP_USERNAME"]
    stack.init("-backend-config=username=kl", f"-backend-config=password={stack.server.token}")
    assert "left out of the plan" in stack.kl("plan", "-out=plan.out").stderr
    with zipfile.ZipFile(stack.directory / "plan.out") as archive:
        assert not any(stack.server.token.encode() in archive.read(name) for name in archive.namelist())
    stack.tf("apply", "plan.out", env={"TF_HTTP_PASSWORD": stack.server.token})
    stack.kl("destroy", "-auto-approve")
    assert stack.stored()["serial"] == 2


def test_an_encrypted_plan_and_state_are_judged_and_applied(make_stack):
    config = f"terraform {{\n encryption {{{encryption('state', 'plan')}}}\n}}\n{COUNTED}"
    stack = make_stack(config, binary=tools.TOFU)
    stack.server.limit(stack.state, hard=2)
    stack.kl("plan", "-var=n=2", "-out=plan.out", "--soft-lock-id=pr-1")
    assert "encrypted_data" in json.loads((stack.directory / "plan.out").read_text())
    stack.kl("apply", "plan.out")
    assert ("encrypted_data" in stack.stored(), holders(stack)) == (True, [])
    stack.kl("apply", "plan.out", expect=5)
    quota = stack.kl("plan", "-var=n=3", "--json", expect=3).json["error"]["details"]["quota"]
    assert (quota["unverified"], quota["state"]["current"]) == (True, 2)


@pytest.mark.parametrize(
    ("binary", "flag"), [("tofu-1.9.1", "-var-file=key.tfvars"), (tools.TOFU, f"-var=key={SECRET}")]
)
def test_a_key_from_a_variable_reaches_the_apply(make_stack, binary, flag):
    settings = encryption("state", passphrase="var.key")
    stack = make_stack(binary=binary)
    stack.write("main.tf", f'variable "key" {{}}\nterraform {{\n encryption {{{settings}}}\n}}\n{resources(1)}')
    stack.write("key.tfvars", f'key = "{SECRET}"')
    stack.init(flag).kl("apply", "-auto-approve", flag)
    assert "encrypted_data" in stack.stored()


def test_a_forbidden_encrypted_state_is_refused_before_anything_is_built(make_stack):
    stack = make_stack(resources(1), binary=tools.TOFU)
    stack.server.limit(stack.state, forbid_encrypted=True)
    refused = stack.kl("apply", "-auto-approve", env={"TF_ENCRYPTION": encryption("state")}, expect=1)
    assert "Encrypted states are forbidden" in refused.stderr
    assert "Creating..." not in refused.output


def test_a_plan_that_nears_the_servers_size_limit_warns(make_stack, tmp_path):
    with Server(tmp_path / "small", "--max-state-size", 20_000) as server:
        stack = make_stack('variable "v" {}\nresource "terraform_data" "r" { triggers_replace = var.v }', server=server)
        assert "size limit" not in stack.kl("plan", f"-var=v={'x' * 10_000}").stderr
        assert "size limit (20,000 bytes)" in stack.kl("plan", f"-var=v={'x' * 19_000}").stderr
