"""One stack's life with the real AWS provider. Every plan costs seconds of CPU, so each step checks several things."""

import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.aws import RESOURCES, by_hand, edit, open_port, with_aws_stack

FIREWALL = "module.web_firewall.aws_security_group.this"
ROLE = "module.worker_role.aws_iam_role.this"


def attribute(stack, address, name):
    module, _, block = address.rpartition(".aws_")
    for stored in stack.stored()["resources"]:
        if (stored.get("module", ""), f"{stored['type']}.{stored['name']}") == (module, f"aws_{block}"):
            return stored["instances"][0]["attributes"][name]
    raise AssertionError(f"no {address}")


def outside(report):
    return {finding["address"]: finding["attributes"] for finding in report["changed_outside"]}


def fresh_apply(stack):
    stack.kl("init")
    stack.kl("plan", "--out", "first.out")
    stack.kl("quota", "set", "--state", stack.state, "--hard", RESOURCES - 1)
    refused = stack.kl("quota", "check", "--tf-plan", "first.out", "--json", expect=3)
    assert refused.json["state"]["projected"] == RESOURCES
    stack.kl("quota", "set", "--state", stack.state, "--hard", RESOURCES)
    stack.kl("apply", "first.out")
    assert stack.count() == RESOURCES


def an_untouched_stack_is_clean(stack):
    result = stack.kl("drift", "--json")
    (report,) = result.json["stacks"]
    assert (report["status"], report["not_counted"]) == ("clean", [])


def scoped_applies_run_side_by_side(stack):
    stack.write("later.auto.tfvars", "web_ports = { https = 8443 }\nlog_retention_days = 30\n")
    with ThreadPoolExecutor() as pool:
        # The function's slice holds its role but not the role's policies.
        targets = ["module.web_firewall", "module.worker"]
        runs = [pool.submit(stack.kl, "apply", "--auto-approve", "--json", "--target", each) for each in targets]
    results = [run.result() for run in runs]
    assert [result.json["scope"]["sliced"] for result in results] == [True, True]
    assert not any("changed outside" in result.stderr for result in results)
    assert attribute(stack, "module.web_firewall.aws_vpc_security_group_ingress_rule.this", "to_port") == 8443
    assert attribute(stack, "module.worker.aws_cloudwatch_log_group.this", "retention_in_days") == 30
    assert stack.count() == RESOURCES - 1


def changes_by_hand_are_found_with_what_an_apply_does_about_them(stack, moto):
    open_port(moto, attribute(stack, FIREWALL, "id"), 22)
    by_hand(
        moto, "iam", "UpdateRole", RoleName=f"{stack.prefix}-worker", Description="by hand", MaxSessionDuration=3600
    )
    (report,) = stack.kl("drift", "--json", expect=2).json["stacks"]
    assert outside(report) == {FIREWALL: ["ingress"], ROLE: ["description"]}
    assert {each["address"]: each["undoes"] for each in report["next_apply"]} == {FIREWALL: False, ROLE: True}
    assert report["not_applied"] == []


def only_true_renames_are_advised(stack):
    edit(stack, "main.tf", 'resource "aws_ssm_parameter" "settings"', 'resource "aws_ssm_parameter" "options"')
    edit(stack, "main.tf", 'module "backups"', 'module "archive"')
    edit(stack, "variables.tf", '"grace"', '"linus"')
    stack.kl("init")
    stack.kl("plan", "--summary", "summary.md")
    summary = (stack.directory / "summary.md").read_text()
    assert set(re.findall(r"from = (.*)\n  to   = (.*)", summary)) == {
        ("aws_ssm_parameter.settings", "aws_ssm_parameter.options"),
        ("module.backups", "module.archive"),
    }
    assert f"- `{FIREWALL}` (changed): `ingress`; an apply only records this\n" in summary
    assert f"- `{ROLE}`: changes `description`\n" in summary
    return "\n".join(re.findall(r"^moved \{\n.*?^\}", summary, re.DOTALL | re.MULTILINE))


def a_move_is_a_move_in_the_state_diff(stack, blocks):
    stack.write("moved.tf", blocks)
    before = stack.kl("state", "status", "--json").json["version"]
    applied = stack.kl("apply", "--auto-approve", "--json").json
    assert {name: count for name, count in applied["counts"].items() if count} == {
        "moves": 6,
        "create": 1,
        "delete": 1,
        "update": 1,
    }
    changes = stack.kl("state", "diff", before, "--json").json["changes"]
    by_action = {action: [] for action in ("moved", "added", "removed", "changed")}
    for change in changes:
        if change["kind"] == "managed":
            by_action[change["action"]].append(change["address"])
    assert len(by_action.pop("moved")) == 6
    assert by_action == {
        "added": ['aws_iam_user.people["linus"]'],
        "removed": ['aws_iam_user.people["grace"]'],
        "changed": [FIREWALL],
    }


def the_open_port_is_still_reported_after_that_apply(stack):
    (report,) = stack.kl("drift", "--json", expect=2).json["stacks"]
    assert outside(report) == {FIREWALL: ["ingress"]}


@pytest.mark.timeout(1200)
def test_the_life_of_an_aws_stack(make_stack, moto):
    stack = with_aws_stack(make_stack(), moto)
    fresh_apply(stack)
    an_untouched_stack_is_clean(stack)
    scoped_applies_run_side_by_side(stack)
    changes_by_hand_are_found_with_what_an_apply_does_about_them(stack, moto)
    a_move_is_a_move_in_the_state_diff(stack, only_true_renames_are_advised(stack))
    the_open_port_is_still_reported_after_that_apply(stack)
