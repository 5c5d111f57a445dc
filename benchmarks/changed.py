"""`--changed` against the plain binary's full plan and one-step apply, and what recording a baseline costs.

An edit changes one call's file, and updates ten instances. Runs are timed from start to exit. kl's times are medians of
five, or of three with AWS, and each plain run is made once. A plain run of 100,000 instances takes most of an hour, so
it is stopped early unless `--plain whole` is given, and its ratio is then a lower bound. In the manual's figures for
that size, both families ran side by side, with at most one core each.

The AWS resources are on a loopback moto server, which answers far sooner than AWS does.

For a quick look: python -m benchmarks.changed --sizes 1000 --aws
"""

import argparse
import itertools
import json
import os
import re
import resource
import signal
import statistics
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.big_stack import BASE
from benchmarks.measure import HEADER, Ratio
from benchmarks.slices import MEASURED_KL, MEMORY_LIMIT_MB, make_stack
from tests.support import tools
from tests.support.aws import edit
from tests.support.baselines import with_baseline
from tests.support.hcl_text import block, call, variable, write_files
from tests.support.moto import PROVIDER_SETTINGS, Moto
from tests.support.processes import run
from tests.support.providers import mirror_env
from tests.support.server import Server
from tests.support.stack import Stack

ROUNDS = 5
AWS_ROUNDS = 3
APPLY_TARGETS = {10_000: 10, 100_000: 100}
# A plain run of 100,000 instances takes most of an hour. Unless told otherwise, stop it at this multiple of the target.
STOP_FACTOR = 1.25
# Makes kl report the time that it spends on the baseline. Two whole applies differ by more than that from noise alone.
TIMING_THE_BASELINE = """
import sys, time
from kl.changed import recording, selector
def timed(step):
    def run(*args):
        start = time.perf_counter()
        result = step(*args)
        print("baseline step", time.perf_counter() - start, file=sys.stderr)
        return result
    return run
for module, name in ((selector, "compute_keys"), (recording, "pending"), (recording, "record")):
    setattr(module, name, timed(getattr(module, name)))
"""


class Cost(NamedTuple):
    """`cpu_seconds` counts kl, the binary, its providers and the server."""

    seconds: float
    cpu_seconds: float
    megabytes: float = 0


def ratios(sizes=(10_000, 100_000), aws=(1000, 2000), binaries=tools.LATEST, plain="stopped"):
    with tempfile.TemporaryDirectory(prefix="kl-bench-") as name, Server(Path(name, "server")) as server:
        for size in sizes:
            for binary in binaries:
                yield from _at_size(Path(name), server, size, binary, plain)
        for size, binary in itertools.product(aws, binaries):
            yield from _one_aws_edit(Path(name), server, size, binary)
            if size == aws[0]:
                yield from _one_aws_key(Path(name), server, size, binary)


def _at_size(root, server, size, binary, plain):
    where = f"{size:,} instances, {binary}"
    flat, nested = (with_baseline(make_stack(root, server, size, layout, binary)) for layout in ("flat", "one call"))
    modules = (f"m{number:04d}" for number in itertools.count())
    idle, edits = [], []
    for name in itertools.islice(modules, ROUNDS):
        idle.append(_kl(flat, "plan", "--changed", saying="Nothing has changed"))
        edits.append([_edit_and_apply(flat, f"{name}.tf"), _edit_and_apply(nested, f"all/{name}.tf")])
    on_flat, on_nested = map(_median, zip(*edits, strict=True))
    yield from _both(f"`kl apply --changed` inside one call, against flat, {where}", on_nested, on_flat, at_most=1.5)
    yield from _both(
        f"`kl plan --changed` with nothing changed, against that flat apply, {where}", _median(idle), on_flat
    )
    peak = max(cost.megabytes for cost in itertools.chain(idle, *edits))
    yield Ratio(f"kl's own peak memory in these runs, {where}", peak, MEMORY_LIMIT_MB, "MB", at_most=1)
    if plain == "none":
        return
    may_stop = size > 10_000 and plain == "stopped"
    work = f"Plain `plan` against `kl plan --changed`, nothing changed, {where}"
    target = 200 if size == 100_000 else None
    yield from _against_plain(work, flat, ["plan"], "No changes", _median(idle), target, may_stop=may_stop)
    _edit(flat, f"{next(modules)}.tf")
    work = f"Plain one-step `apply` against `kl apply --changed`, one module edited, {where}"
    words, target = ["apply", "-auto-approve"], APPLY_TARGETS.get(size)
    yield from _against_plain(work, flat, words, "0 added, 10 changed", on_flat, target, may_stop=may_stop)
    if size <= 10_000:
        yield from _one_key(root, server, size, binary)
        with Server(root / f"recording-{size}-{binary}") as empty:
            yield from _recording(make_stack(empty.directory, empty, size, "flat", binary), where)


def _against_plain(work, stack, words, saying, ours, target, *, may_stop):
    """A plain run that is stopped gives a lower bound for the ratio."""
    if not (may_stop and target):
        yield from _both(work, _plain(stack, *words, saying=saying), ours, at_least=target)
        return
    # With no lock, a killed binary leaves none behind.
    command = ["timeout", "--foreground", "--signal=KILL", STOP_FACTOR * target * ours.seconds, stack.binary, *words]
    cost, done = _timed(stack, [*command, "-no-color", "-lock=false"], "Refreshing state", expect=None)
    if saying not in done.output:
        assert done.returncode == 128 + signal.SIGKILL, done.output[-3000:]
        work += f", STOPPED after refreshing {done.stdout.count('Refreshing state'):,} instances"
    yield from _both(work, cost, ours, at_least=target)


def _edit(stack, name):
    edit(stack, name, ': "0"', ': "edited"')


def _edit_and_apply(stack, name):
    _edit(stack, name)
    return _kl(stack, "apply", "--changed", "--auto-approve", saying="0 added, 10 changed")


def _one_key(root, server, size, binary):
    stack = make_stack(root, server, size, "for_each", binary)
    revisions = {f"m{number:04d}": "0" for number in range(size // 100)}
    each = call("each", "./unit", for_each="var.revisions", base_id=f"{BASE}.id", revision="each.value")
    write_files(stack.directory, {"each.tf": variable("revisions", "{}") + each})

    def set_revision(number, revision):
        revisions[f"m{number:04d}"] = revision
        stack.write("terraform.tfvars.json", json.dumps({"revisions": revisions}))

    set_revision(0, "0")
    with_baseline(stack)
    costs = []
    for number in range(ROUNDS):
        set_revision(number, "edited")
        costs.append(_kl(stack, "apply", "--changed", "--auto-approve", saying="0 added, 10 changed"))
    set_revision(ROUNDS, "edited")
    full = _plain(stack, "apply", "-auto-approve", saying="0 added, 10 changed")
    work = f"Plain one-step `apply` against `kl apply --changed`, one key of a call's map, {size:,} instances, {binary}"
    yield from _both(work, full, _median(costs), at_least=5)


def _recording(stack, where):
    """A state's first baseline costs most, as every row is read."""
    _edit(stack, "m0000.tf")
    command = [sys.executable, "-c", TIMING_THE_BASELINE + MEASURED_KL, "apply", "--auto-approve"]
    whole, done = _timed(stack, command, "0 added, 10 changed")
    steps = [float(each) for each in re.findall(r"baseline step (\S+)", done.stderr)]
    assert len(steps) == 3, done.stderr
    _kl(stack, "plan", "--changed", saying="Nothing has changed")
    work = f"A whole `kl apply` that records the first baseline, against its time without that work, {where}"
    yield Ratio(work, whole.seconds, whole.seconds - sum(steps), at_most=1.05)


_PROVIDER = f'provider "aws" {{{PROVIDER_SETTINGS}}}\n'
_SERVICE = """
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


def _one_aws_edit(root, server, size, binary):
    services = "".join(call(f"s{n}", name_=f'"service-{n}"', revision=f'"first-{n}"') for n in range(size // 10))
    files = {"main.tf": services, "m/main.tf": _SERVICE}
    with _edited_on_aws(root / f"services-{size}-{binary}", server, binary, files, "main.tf") as (stack, moto):
        ours = yield from _on_aws(f"one edit among {size:,} AWS resources, {binary}", stack, moto, at_least=5)
        # What no slice can go below, since the binary has to check the provider and load its schema.
        one = Stack(root / f"one-{size}-{binary}", server, f"bench/changed/one-{size}-{binary}", binary)
        one.env |= stack.env
        write_files(one.directory, {"main.tf": _PROVIDER + block('resource "aws_iam_user" "one"', name='"one"')})
        one.init()
        least = _median([_plain(one, "plan", saying="1 to add") for _ in range(AWS_ROUNDS)])
        yield Ratio(
            f"That `kl plan --changed`, against a plain plan of one resource, {binary}", ours.seconds, least.seconds
        )


def _one_aws_key(root, server, size, binary):
    users = block('resource "aws_iam_user" "all"', for_each="var.users", name="each.key", tags="{ r = each.value }")
    values = json.dumps({"users": {f"user-{n}": f"first-{n}" for n in range(size)}})
    files = {"main.tf": variable("users", "{}") + users, "u.auto.tfvars.json": values}
    with _edited_on_aws(root / f"users-{binary}", server, binary, files, "u.auto.tfvars.json") as (stack, moto):
        yield from _on_aws(f"one key of a `for_each` of {size:,} AWS resources, {binary}", stack, moto)


@contextmanager
def _edited_on_aws(directory, server, binary, files, edited):
    stack = Stack(directory, server, f"bench/changed/{directory.name}", binary)
    with Moto(stack.env["HOME"]) as moto:
        stack.env |= moto.env | mirror_env(stack.env["HOME"], "aws")
        write_files(stack.directory, files | {"provider.tf": _PROVIDER})
        stack.init().kl("apply", "--auto-approve", "-parallelism=50")
        edit(stack, edited, '"first-1"', '"second"')
        yield stack, moto


def _on_aws(what, stack, moto, **target):
    """Returns kl's cost."""
    before = _calls(moto)
    ours = _median([_kl(stack, "plan", "--changed", saying="0 to add, 1 to change") for _ in range(AWS_ROUNDS)])
    between = _calls(moto)
    full = _plain(stack, "plan", saying="0 to add, 1 to change")
    work = f"Plain `plan` against `kl plan --changed`, {what}"
    yield from _both(work, full, ours, **target)
    yield Ratio(f"{work}: API calls", _calls(moto) - between, (between - before) / AWS_ROUNDS, "calls", at_least=20)
    return ours


def _calls(moto):
    return moto.log.read_text().count(" HTTP/1.1")


def _kl(stack, *words, saying):
    cost, done = _timed(stack, [sys.executable, "-c", MEASURED_KL, *words], saying)
    assert ", because" not in done.output, done.output
    return cost._replace(megabytes=float(done.stderr.split()[-1]))


def _plain(stack, *words, saying):
    return _timed(stack, [stack.binary, *words, "-no-color"], saying)[0]


def _timed(stack, command, saying, expect=0):
    def cpu_seconds():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        ticks = Path(f"/proc/{stack.server.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return children.ru_utime + children.ru_stime + sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")

    start, used = time.perf_counter(), cpu_seconds()
    done = run(command, cwd=stack.directory, env=stack.env, expect=expect)
    cost = Cost(time.perf_counter() - start, cpu_seconds() - used)
    assert saying in done.output, done.output[-3000:]
    return cost, done


def _median(costs):
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def _both(work, measured, against, **target):
    yield Ratio(work, measured.seconds, against.seconds, **target)
    yield Ratio(f"{work}: CPU time", measured.cpu_seconds, against.cpu_seconds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--sizes", type=int, nargs="*", help="instances: multiples of 100, at least 600")
    parser.add_argument("--aws", type=int, nargs="*", help="resources: multiples of 10, at least 20")
    parser.add_argument("--binaries", nargs="*", choices=tools.MATRIX)
    parser.add_argument(
        "--plain", choices=["stopped", "whole", "none"], help="plain runs; the largest are stopped early"
    )
    options = vars(parser.parse_args())
    print(HEADER)
    for ratio in ratios(**options):
        print(ratio, flush=True)
