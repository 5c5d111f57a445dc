"""The short form. `python -m tests.support.changed_aws` makes each edit by itself, and more of them."""

import pytest

from tests.support import changed_aws
from tests.support.aws import with_aws_stack
from tests.support.changed_rounds import full_plan
from tests.support.changed_runs import addresses, applied, changed
from tests.support.hcl_text import block, output, r
from tests.support.moto import PROVIDER_SETTINGS
from tests.support.providers import mirror_env


@pytest.mark.exhaustive
@pytest.mark.timeout(900)
def test_realistic_edits_with_the_aws_provider(make_stack, moto):
    stack = with_aws_stack(make_stack(), moto).init()
    stack.kl("apply", "--auto-approve")
    calls = moto.log.stat().st_size
    assert "Nothing has changed" in stack.kl("plan", "--changed").stderr
    assert moto.log.stat().st_size == calls

    for edit in (changed_aws.change_the_functions_code, changed_aws.rename_a_module, changed_aws.add_an_output):
        edit(stack)
    stack.write("ports.auto.tfvars", "web_ports = { http = 80, https = 443, admin = 8443 }\n")
    done, addresses = changed_aws.apply_changed(stack)
    assert {address for address in addresses if not address.startswith("module.archive.")} == {
        'module.web_firewall.aws_vpc_security_group_ingress_rule.this["admin"]',
        "module.worker.aws_lambda_function.this",
    }
    assert done["counts"]["moves"] > 0
    assert done["changed"]["left_alone"] > 20
    assert full_plan(stack) == set()
    # The apply refreshed the VPC and the role, which AWS now describes more fully. That is no change to their readers.
    assert stack.kl("plan", "--changed", "--json").json["changed"]["planned"] == {}


POLICY = 'jsonencode({ Version = "2012-10-17", Statement = [{ Effect = "Deny", Action = "*", Resource = "*" }] })'
TRUST = POLICY.replace('"*", Resource = "*"', '"sts:AssumeRole", Principal = { AWS = "*" }')
ROLE = (
    block('resource "aws_iam_role" "r"', assume_role_policy=TRUST)
    + output("policies", "aws_iam_role.r.inline_policy[*].name")
    + r("other")
)
ATTACHMENT = block('resource "aws_iam_role_policy" "p"', name='"deny"', role="aws_iam_role.r.id", policy=POLICY)


@pytest.fixture
def stack(make_stack, moto):
    stack = make_stack()
    stack.env |= moto.env | mirror_env(stack.env["HOME"], "aws")
    stack.write("provider.tf", block('provider "aws"', PROVIDER_SETTINGS))
    return stack


def policies(stack):
    return stack.stored()["outputs"]["policies"]["value"]


@pytest.mark.exhaustive
def test_what_reads_an_object_that_an_attachment_changed_is_planned_next(stack):
    applied(stack, ROLE)
    stack.write("a.tf", ATTACHMENT)
    assert "Another apply may be needed for output.policies" in changed(stack, "apply").stderr
    changed(stack, "apply")
    assert policies(stack) == ["deny"]
    assert "Nothing has changed" in changed(stack, "plan").stderr


@pytest.mark.exhaustive
@pytest.mark.timeout(900)
def test_what_a_first_apply_or_a_whole_apply_leaves_unsettled_is_planned_next(stack):
    # moto does not keep the default tags of a new bucket.
    tagged = block('provider "aws"', PROVIDER_SETTINGS, "default_tags { tags = { a = 1 } }", alias='"tagged"')
    tagged += block('resource "aws_s3_bucket" "b"', provider="aws.tagged")
    tagged += block('resource "aws_iam_policy" "as_given"', provider="aws.tagged", policy=POLICY)
    bare = block('resource "aws_iam_role" "bare"', assume_role_policy=TRUST, managed_policy_arns="[]")
    link = {"role": "aws_iam_role.bare.id", "policy_arn": "aws_iam_policy.as_given.arn"}
    bare += block('resource "aws_iam_role_policy_attachment" "a"', **link)
    applied(stack, {"main.tf": ROLE + tagged + bare, "a.tf": ATTACHMENT})
    done = changed(stack, "apply")
    assert (addresses(done), policies(stack)) == ("aws_iam_role.bare aws_s3_bucket.b", ["deny"])
    assert "aws_iam_policy.as_given" not in done.json["changed"]["planned"]

    for edited in (ATTACHMENT.replace("role.r.", "role.bare."), ""):
        stack.write("a.tf", ATTACHMENT)
        stack.kl("apply", "--auto-approve")
        changed(stack, "apply")
        stack.write("a.tf", edited)
        stack.kl("apply", "--auto-approve")
        assert policies(stack) == ["deny"]
        changed(stack, "apply")
        assert policies(stack) == []
