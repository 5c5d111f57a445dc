"""The rows of `benchmarks.changed` that use the AWS provider, on a loopback moto server.

moto answers far sooner than AWS does. Each stack is built once, and every binary plans from a copy of its state. The
plain plan is timed once for each stack, since one edit makes no difference to its time.
"""

import json
import os
import shutil
import sys
from contextlib import contextmanager

from benchmarks import aws_services
from benchmarks.measure import Ratio
from benchmarks.timed_runs import both, median, timed_kl, timed_plain
from tests.support.baselines import with_baseline
from tests.support.hcl_text import block, call, variable, write_files
from tests.support.moto import PROVIDER_SETTINGS, Moto
from tests.support.providers import mirror_env
from tests.support.stack import Stack

# With no default tags: moto drops those of a new bucket, which every plan would then add.
_PROVIDER = f'provider "aws" {{{PROVIDER_SETTINGS}}}\n'
_BOTH_WAYS = ("--changed", "--no-changed")
_TEN_RESOURCES = """
variable "name" {}
variable "revision" {}
locals {
  allow = jsonencode({ Version = "2012-10-17", Statement = [{ Effect = "Allow", Action = "s3:*", Resource = "*" }] })
}
resource "aws_iam_role" "this" {
  name = var.name
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}
resource "aws_iam_role_policy" "this" {
  role   = aws_iam_role.this.id
  policy = local.allow
}
resource "aws_iam_policy" "this" {
  name   = var.name
  policy = local.allow
}
resource "aws_iam_role_policy_attachment" "this" {
  role       = aws_iam_role.this.name
  policy_arn = aws_iam_policy.this.arn
}
resource "aws_iam_instance_profile" "this" {
  name = var.name
  role = aws_iam_role.this.name
}
resource "aws_iam_user" "this" {
  name = var.name
  tags = { revision = var.revision }
}
resource "aws_s3_bucket" "this" { bucket = var.name }
resource "aws_sns_topic" "this" { name = var.name }
resource "aws_ecr_repository" "this" { name = var.name }
resource "aws_cloudwatch_log_group" "this" { name = var.name }
"""


def services(bench):
    """80 services, 339 resources with the default of 8 Lambdas."""
    edits = {
        "one rule": (aws_services.service(0, ports='["80", "443", "8443"]'), "1 to add, 0 to change, 0 to destroy"),
        "one Lambda's source": (aws_services.source(79, answer=1), "0 to add, 1 to change, 0 to destroy"),
        "one service deleted": ({"s0.tf": ""}, "0 to add, 0 to change, "),
    }
    with _stacks(bench, "services", aws_services.configuration(80, bench.lambdas)) as stacks:
        for stack in stacks:
            yield from _against_plain(bench, stack, "80 services", edits, at_least=10)
            if "every-block" in bench.rows:
                yield from _every_block(stack, "80 services", rounds=1)


def small(bench):
    """9 services, 41 resources."""
    edits = {
        "an edit": (aws_services.service(0, tags='{ Team = "web" }'), "0 to add, 2 to change, 0 to destroy"),
        "a replacement": (aws_services.service(0, description='"New"'), "3 to add, 0 to change, 3 to destroy"),
        "a delete": ({"s0.tf": ""}, "0 to add, 0 to change, 4 to destroy"),
    }
    with _stacks(bench, "small", aws_services.configuration(9, 1)) as stacks:
        for stack in stacks:
            yield from _against_plain(bench, stack, "41 resources", edits, at_least=3)
            yield from _every_block(stack, "41 resources", bench.rounds)


def thousand(bench):
    def calls(edited):
        numbers = range(bench.resources // 10)
        return {"main.tf": "".join(call(f"s{n}", name_=f'"s-{n}"', revision=int(n == edited)) for n in numbers)}

    files = calls(None) | {"m/main.tf": _TEN_RESOURCES, "provider.tf": _PROVIDER}
    with _stacks(bench, "thousand", files) as stacks:
        for stack in stacks:
            edits = {"one edit": (calls(1), "0 to add, 1 to change")}
            yield from _against_plain(bench, stack, f"{bench.resources:,} AWS resources", edits, at_least=10)


def one_key(bench):
    def values(edited):
        revisions = {f"user-{n}": int(n == edited) for n in range(bench.resources)}
        return {"u.auto.tfvars.json": json.dumps({"users": revisions})}

    users = block('resource "aws_iam_user" "all"', for_each="var.users", name="each.key", tags="{ r = each.value }")
    files = values(None) | {"main.tf": variable("users", "{}") + users, "provider.tf": _PROVIDER}
    with _stacks(bench, "key", files) as stacks:
        for stack in stacks:
            edits = {"one key": (values(1), "0 to add, 1 to change")}
            where = f"a `for_each` of {bench.resources:,} AWS resources"
            yield from _against_plain(bench, stack, where, edits, fewer_calls=20)


@contextmanager
def _stacks(bench, name, files):
    """One for each binary. They share their objects, so they must only plan."""
    with Moto(bench.root) as moto:
        stacks = []
        for binary in bench.binaries:
            stack = Stack(bench.root / f"{name}-{binary}", bench.server, f"bench/changed/{name}-{binary}", binary)
            stack.moto = moto
            stack.env |= moto.env | mirror_env(stack.env["HOME"], "aws", "external")
            stack.env["PATH"] += os.pathsep + os.path.dirname(os.path.realpath(sys.executable))
            write_files(stack.directory, files)
            stack.init()
            if stacks:
                _copy(stacks[0], stack)
            else:
                stack.kl("apply", "--auto-approve", "-parallelism=50")
            # As after a second apply: the first leaves the data sources to be read again.
            stacks.append(with_baseline(stack))
        yield stacks


def _copy(built, stack):
    host = "registry.opentofu.org" if stack.release.startswith("tofu") else "registry.terraform.io"
    text = json.dumps(built.stored())
    for other in ("registry.opentofu.org", "registry.terraform.io"):
        text = text.replace(other, host)
    stack.server.http.post(f"/v1/states/{stack.state}", content=text).raise_for_status()
    if (built.directory / "builds").exists():
        shutil.copytree(built.directory / "builds", stack.directory / "builds")


@contextmanager
def _edited(stack, files):
    before = {name: (stack.directory / name).read_text() for name in files}
    write_files(stack.directory, files)
    yield
    write_files(stack.directory, before)


def _against_plain(bench, stack, where, edits, at_least=None, fewer_calls=None):
    full = None
    for what, (files, saying) in edits.items():
        with _edited(stack, files):
            if not full:
                # The first plan on a machine fills the cache of fast start.
                timed_kl(stack, "plan", "--changed", saying=saying)
                full, full_calls = _with_calls(stack, timed_plain, "plan", saying=saying)
            runs = [_with_calls(stack, timed_kl, "plan", "--changed", saying=saying) for _ in range(bench.rounds)]
        work = f"Plain `plan` against `kl plan --changed`, {what} in {where}, {stack.release}"
        yield from both(work, full, median([cost for cost, _ in runs]), at_least=at_least)
        yield Ratio(f"{work}: API calls", full_calls, max(calls for _, calls in runs), "calls", at_least=fewer_calls)


def _every_block(stack, where, rounds):
    with _edited(stack, {"provider.tf": aws_services.provider("payments")}):
        runs = [
            [timed_kl(stack, "plan", flag, saying="Plan: 0 to add", may_plan_everything=True) for flag in _BOTH_WAYS]
            for _ in range(rounds)
        ]
    work = f"`kl plan --changed` against `--no-changed`, a default tag for every block of {where}, {stack.release}"
    yield from both(work, *map(median, zip(*runs, strict=True)), at_most=1.2)


def _with_calls(stack, timed_run, *words, saying):
    before = stack.moto.log.read_text().count(" HTTP/1.1")
    cost = timed_run(stack, *words, saying=saying)
    return cost, stack.moto.log.read_text().count(" HTTP/1.1") - before
