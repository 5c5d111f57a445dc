import json
import os
import signal
import socket
from contextlib import closing

import pytest

from kl.cli.stand_in import pass_through
from kl.client.context import Context
from kl.core.api import drift, inspect
from kl.drift import refresh
from kl.plan.unaccepted import track
from tests.support import tools
from tests.support.access import new_token
from tests.support.plans import entry, plan_of
from tests.support.processes import KL, wait_for
from tests.support.providers import local_file, mirror_env, with_local_provider
from tests.support.stack import resources

SECRET = "Hunter2Secret"
FOLLOWER = 'resource "terraform_data" "follower" {\n  input = local_file.a.id\n}\n'
CERTIFICATE = """
resource "tls_private_key" "k" {
  algorithm = "ED25519"
}
resource "tls_self_signed_cert" "c" {
  private_key_pem       = tls_private_key.k.private_key_pem
  validity_period_hours = 0
  allowed_uses          = []
}
"""


def applied(stack, config):
    with_local_provider(stack, config).tf("apply", "-auto-approve")
    return stack


def found(report, kind):
    return {finding["address"]: finding["action"] for finding in report[kind]}


def last_checks(server, tenant):
    listed = server.api.call(inspect.STATES, inspect.ListStates(prefix=tenant)).items
    return {state.state_name.rpartition("/")[2]: state.drift and state.drift.status for state in listed}


@pytest.mark.parametrize("binary", tools.LATEST)
@pytest.mark.any_protocol("remote")
def test_a_file_deleted_by_hand_is_told_from_an_edit_and_can_be_accepted(make_stack, server, tenant, binary):
    config = local_file("a", SECRET) + local_file("b") + FOLLOWER
    stack = applied(make_stack(binary=binary), config)
    before = stack.stored()
    (stack.directory / "a.txt").unlink()
    stack.write("main.tf", config + resources(1))

    result = stack.kl("drift", "--json", expect=2)
    (report,) = result.json["stacks"]
    assert found(report, "changed_outside") == {"local_file.a": "deleted"}
    assert report["next_apply"] == [{"address": "local_file.a", "undoes": True, "only_records": []}]
    assert found(report, "not_applied") == {"terraform_data.r[0]": "create"}
    assert SECRET not in result.output
    assert (last_checks(server, tenant), stack.stored()) == ({"app": "drifted"}, before)

    (report,) = stack.kl("drift", "--accept", "--json", input="yes\n").json["stacks"]
    assert (found(report, "accepted"), report["changed_outside"]) == ({"local_file.a": "deleted"}, [])
    assert found(report, "not_applied")["local_file.a"] == "create"
    assert (last_checks(server, tenant), stack.count()) == ({"app": "not_applied"}, 2)
    assert not (stack.directory / "a.txt").exists()


def test_accepting_needs_consent_and_the_lock_but_checking_needs_neither(make_stack, server):
    stack = applied(make_stack(), local_file("a", SECRET))
    (stack.directory / "a.txt").unlink()
    before = stack.stored()
    declined = stack.kl("drift", "--accept", input="no\n", expect=2)
    assert declined.stderr.index("deleted local_file.a") < declined.stderr.index("Accept these changes")
    assert SECRET not in declined.output

    server.http.request("LOCK", f"/v1/states/{stack.state}", json={"ID": "rival"}).raise_for_status()
    locked = stack.kl("drift", "--accept", "--yes", expect=4)
    assert "Changed outside:\n    deleted local_file.a\n" in locked.stdout
    assert stack.stored() == before


@pytest.mark.any_protocol("remote")
def test_the_plan_role_finds_and_records_a_changed_attribute_but_cannot_accept_it(make_stack, server, tenant):
    stack = make_stack()
    stack.env |= mirror_env(stack.env["HOME"], "tls")
    stack.write("main.tf", CERTIFICATE)
    stack.init().tf("apply", "-auto-approve")
    # The state as it was before the certificate ran out.
    before = stack.stored()
    before["serial"] += 1
    before["resources"][1]["instances"][0]["attributes"]["ready_for_renewal"] = False
    server.http.post(f"/v1/states/{stack.state}", content=json.dumps(before)).raise_for_status()
    stack.env["TF_HTTP_PASSWORD"] = new_token(server, "plan", tenant)

    result = stack.kl("drift", "--accept", "--yes", "--json", expect=6)
    (report,) = result.json["stacks"]
    finding = {"address": "tls_self_signed_cert.c", "action": "changed", "attributes": ["ready_for_renewal"]}
    assert (report["changed_outside"], report["accepted"], report["error"]["code"]) == ([finding], [], "forbidden")
    assert (last_checks(server, tenant), stack.stored()) == ({"app": "drifted"}, before)
    assert "PRIVATE KEY" not in result.output


def test_a_failing_stack_hides_no_other(make_stack, server, tenant):
    clean, waiting, broken = (make_stack(resources(1), name=name) for name in ("clean", "waiting", "broken"))
    for stack in (clean, waiting, broken):
        stack.tf("apply", "-auto-approve")
    waiting.write("main.tf", 'variable "n" {}\n' + resources("var.n"))
    waiting.write("terraform.tfvars", "n = 2")
    broken.write("main.tf", resources("var.missing"))
    directories = [broken.directory, "[red]nowhere", ".", waiting.directory, clean.directory]

    result = clean.kl("drift", *directories, "--json", expect=1)
    assert [report["status"] for report in result.json["stacks"]] == ["failed", "failed", "clean", "not_applied"]
    assert "undeclared input variable" in result.json["stacks"][0]["error"]["message"]
    assert "[red]nowhere is not a directory" in result.stderr
    assert last_checks(server, tenant) == {"clean": "clean", "waiting": "not_applied", "broken": "failed"}
    assert "Configured but not applied:\n    create terraform_data.r[1]" in waiting.kl("drift", expect=2).stdout
    assert "clean" in waiting.kl("drift", "-var=n=1").stdout
    assert last_checks(server, tenant)["waiting"] == "clean"


def test_another_backend_is_checked_and_not_recorded(make_stack):
    stack = make_stack()
    stack.write("backend.tf", "")
    stack.write("main.tf", resources(1))
    (report,) = stack.kl("drift", "--json", expect=2).json["stacks"]
    assert (report["status"], report["state_name"], report["recorded"]) == ("not_applied", None, False)


def test_a_server_that_is_down_is_exit_6(make_stack):
    stack = make_stack(style="env")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1/states/app"
        assert "Cannot reach" in stack.kl("drift", env={"TF_HTTP_ADDRESS": address}, expect=6).stderr


def test_stacks_are_checked_at_once_and_an_interrupt_stops_them_all(make_stack, tmp_path):
    stacks = [make_stack(resources(1), name=f"s{number}") for number in range(3)]
    scratch, started = tmp_path / "scratch", tmp_path / "started"
    scratch.mkdir()
    started.mkdir()
    slow = tmp_path / "terraform"
    slow.write_text(
        f'#!/bin/sh\n[ "$1" = plan ] || exec {stacks[0].binary} "$@"\n: > {started}/$$\nexec sleep 200\n',
    )
    slow.chmod(0o755)
    command = [KL, "drift", "--jobs", "2", "--terraform-bin", slow, *(stack.directory for stack in stacks)]
    with stacks[0].spawn(*command, env={"TMPDIR": str(scratch)}) as process:
        wait_for(lambda: len(os.listdir(started)) == 2, "two plans at once")
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    assert (len(os.listdir(started)), os.listdir(scratch)) == (2, [])


def with_a_lost_tag(make_stack):
    """No provider that starts quickly has such changes, so this one is made up. The AWS test has a real one."""
    stack = make_stack('resource "terraform_data" "a" {}\n' + resources(1))
    stack.tf("apply", "-auto-approve")
    now = stack.stored()["resources"][0]["instances"][0]["attributes"]
    stored = {"address": "terraform_data.a", "mode": "managed", "type": "terraform_data", "values": now}
    return stack, plan_of(
        resource_drift=[entry("terraform_data.a", "update", before=now | {"tags": {"a": "b"}}, after=now)],
        prior_state={"values": {"root_module": {"resources": [stored]}}},
    )


def test_a_change_that_a_refresh_records_stays_a_finding(make_stack, monkeypatch):
    stack, lost_a_tag = with_a_lost_tag(make_stack)
    really_plan = refresh.plan_quietly
    monkeypatch.setattr(refresh, "plan_quietly", lambda *given: really_plan(*given) and lost_a_tag)
    with closing(Context(stack.directory, environ={name: str(value) for name, value in stack.env.items()})) as context:
        assert pass_through.execute(context, ["refresh", "-target", "terraform_data.a"]) == 0
    assert "nobody has accepted it" in stack.kl("drift", expect=2).stdout


def test_the_stacks_variable_files_reach_drift_and_refresh(make_stack):
    stack = make_stack('variable "n" { default = 0 }\noutput "n" { value = var.n }\n' + resources("var.n"))
    stack.write(".kl.toml", '[run]\nvar_files = ["{workspace}.tfvars"]\n')
    stack.write("default.tfvars", "n = 2")
    stack.tf("apply", "-auto-approve", "-var-file=default.tfvars")
    stack.kl("drift", env={"TF_CLI_ARGS_plan": "-out=unwanted"})
    stack.kl("drift", "--var", "n=3", env={"TF_CLI_ARGS": "-var n=2"}, expect=2)
    assert not stack.kl("refresh").stderr
    assert stack.stored()["outputs"]["n"]["value"] == 2
    assert not stack.kl("refresh", "-var-file=/dev/stdin", input="n = 1").stderr
    assert stack.stored()["outputs"]["n"]["value"] == 1


@pytest.mark.parametrize("way", ["--accept", "approval", "refresh-only", "saved"])
def test_a_change_that_an_apply_has_recorded_stays_until_it_is_accepted(make_stack, server, way):
    stack, lost_a_tag = with_a_lost_tag(make_stack)
    changes = track(lost_a_tag, [], lambda *_: False).unaccepted
    server.api.call(drift.UPDATE_UNACCEPTED, drift.UpdateUnaccepted(stack.state, changes=changes))

    stack.kl("apply", "-auto-approve")
    assert "nobody has accepted it" in stack.kl("drift", "--accept", input="no\n", expect=2).stdout
    if way == "--accept":
        (report,) = stack.kl("drift", "--accept", "--yes", "--json").json["stacks"]
        assert found(report, "accepted") == {"terraform_data.a": "changed"}
    elif way == "approval":
        stack.kl("rule", "set", "--state", stack.state, "--require-approval")
        assert stack.kl("drift", "--accept", input="yes\n").stderr.count("Accepting writes this") == 1
    elif way == "saved":
        stack.kl("plan", "-refresh-only", "-out=saved")
        stack.kl("apply", "saved")
    else:
        assert "Accepted" not in stack.kl("apply", "-refresh-only", "-auto-approve", "-target=terraform_data.r").stderr
        assert "Accepted" in stack.kl("apply", "-refresh-only", "-auto-approve").stderr
    stack.kl("drift")
