"""Fast start against the plain binary, with the real AWS, Google and Azure providers.

Runs are timed from start to exit, `kl`'s own start included, and the two sides take turns. Times are medians of three,
or single runs for the 1,000 resources and the 20 aliases. The state is on a KiloLock server, and the AWS resources are
on a loopback moto server, whose time both sides pay. The ordinary stack is the one in tests/data/aws_stack. Memory is
the highest sum of anonymous resident memory over a command's processes, sampled every 50 ms. That leaves out the
program files, which all processes share.

For some rows only: python -m benchmarks.fast_start --rows one aliases --binaries tofu-1.11.5 --rounds 1
"""

import argparse
import itertools
import re
import resource
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.measure import HEADER, Ratio
from tests.support import tools
from tests.support.aws import RESOURCES, with_aws_stack
from tests.support.fast_start import USED
from tests.support.moto import PROVIDER_SETTINGS, Moto
from tests.support.processes import KL
from tests.support.providers import mirror_env
from tests.support.server import Server
from tests.support.stack import Stack

ROWS = ["ordinary", "unpaused", "cold", "apply", "one", "thousand", "aliases", "google", "azurerm"]
ALIASES = 20
_AWS = f'provider "aws" {{{PROVIDER_SETTINGS}}}\n'
_ONE_RESOURCE = {
    "aws": _AWS + 'resource "aws_vpc" "one" {\n  cidr_block = "10.0.0.0/16"\n}\n',
    "google": 'resource "google_storage_bucket" "one" {\n  name = "one"\n  location = "EU"\n}\n',
    "azurerm": 'resource "azurerm_resource_group" "one" {\n  name = "one"\n  location = "westeurope"\n}\n',
}
_PLAN = ("plan", "-out=plan")


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def ratios(rows=ROWS, binaries=tools.LATEST, rounds=3):
    with (
        tempfile.TemporaryDirectory(prefix="kl-bench-") as name,
        Server(Path(name, "server")) as server,
        Moto(name) as moto,
    ):
        bench = _Bench(Path(name), server, moto, rounds)
        for binary, row in itertools.product(binaries, rows):
            yield from getattr(bench, row)(binary)


class _Bench:
    """A method for each row. What one binary has built, the next one finds in the same state."""

    def __init__(self, root, server, moto, rounds):
        self._root, self._server, self._moto, self._rounds = root, server, moto, rounds
        self._stacks = {}
        self._edits = itertools.count()

    def ordinary(self, binary):
        costs = self._compare(self._ordinary(binary), _PLAN, "No changes")
        yield from _faster(f"`plan`, {RESOURCES} AWS resources, {binary}", *costs, 3)

    def unpaused(self, binary):
        """The AWS provider waits for over a second whenever it reads a bucket's versioning, and both sides pay that."""
        stack = with_aws_stack(self._new("unpaused", binary), self._moto)
        stack.write("terraform.tfvars", 'name = "unpaused"\n')
        stack.write("modules/bucket/override.tf", 'resource "aws_s3_bucket_versioning" "this" { count = 0 }\n')
        stack.kl("init")
        stack.kl("apply", "-auto-approve", "-parallelism=50")
        costs = self._compare(stack, _PLAN, "No changes")
        yield from _faster(f"`plan`, the {stack.count()} of those with no bucket versioning, {binary}", *costs, 3)

    def cold(self, binary):
        stack = self._ordinary(binary)
        forget = partial(shutil.rmtree, Path(stack.env["HOME"], ".cache"), ignore_errors=True)
        costs = self._compare(stack, _PLAN, "No changes", before=forget)
        yield from _faster(f"That `plan` with no cache, {binary}", *costs, 1)

    def apply(self, binary):
        stack = self._ordinary(binary)

        def edit():
            stack.write("edit.auto.tfvars", f'settings = {{ colour = "c{next(self._edits)}", size = "small" }}\n')

        costs = self._compare(stack, ("apply", "-auto-approve"), "0 added, 1 changed", before=edit)
        yield from _faster(f"One-step `apply` of one edit there, {binary}", *costs, 1)

    def one(self, binary):
        stack = self._stack("one", binary, _ONE_RESOURCE["aws"])
        yield from _faster(f"`plan`, one AWS resource, {binary}", *self._compare(stack, _PLAN, "1 to add"), 4)
        yield from _faster(f"`validate`, one AWS resource, {binary}", *self._compare(stack, ["validate"], "Success"), 4)

    def thousand(self, binary):
        users = 'resource "aws_iam_user" "all" {\n  count = 1000\n  name = "user-${count.index}"\n}\n'
        stack = self._built(self._stack("thousand", binary, _AWS + users))
        costs = self._compare(stack, _PLAN, "No changes", rounds=1)
        yield from _faster(f"`plan`, 1,000 AWS resources, {binary}", *costs, 1)

    def aliases(self, binary):
        config = "".join(
            f'provider "aws" {{\n  alias = "a{n}"{PROVIDER_SETTINGS}}}\n'
            f'resource "aws_iam_user" "a{n}" {{\n  provider = aws.a{n}\n  name = "alias-{n}"\n}}\n'
            for n in range(ALIASES)
        )
        stack, work = self._stack("aliases", binary, config), f"`plan`, {ALIASES} aliases, {binary}"
        plain, fast = self._compare(stack, _PLAN, f"{ALIASES} to add", rounds=1, with_memory=True)
        yield from _faster(work, plain, fast, 1)
        yield Ratio(f"{work}: `kl`'s memory against the plain", fast.megabytes, plain.megabytes, "MB", at_most=1.2)

    def google(self, binary):
        return self._validate("google", binary)

    def azurerm(self, binary):
        return self._validate("azurerm", binary)

    def _validate(self, provider, binary):
        stack = self._stack(provider, binary, _ONE_RESOURCE[provider], provider)
        return _faster(f"`validate`, {provider}, {binary}", *self._compare(stack, ["validate"], "Success"), None)

    def _new(self, name, binary):
        stack = Stack(self._root / f"{name}-{binary}", self._server, f"bench/fast-start/{name}", binary)
        # One cache for all stacks, as a user has.
        stack.env |= {"HOME": str(self._root), "KL_API_URL": self._server.url}
        return stack

    def _stack(self, name, binary, config, provider="aws"):
        stack = self._new(name, binary)
        stack.env |= self._moto.env | mirror_env(self._root, provider)
        stack.write("main.tf", config)
        stack.kl("init")
        return stack

    def _ordinary(self, binary):
        if binary not in self._stacks:
            stack = self._stacks[binary] = with_aws_stack(self._new("ordinary", binary), self._moto)
            stack.write("terraform.tfvars", 'name = "bench"\n')
            stack.kl("init")
            stack.kl("apply", "-auto-approve", "-parallelism=50")
        return self._stacks[binary]

    def _built(self, stack):
        if not stack.stored():
            stack.kl("apply", "-auto-approve", "-parallelism=50")
        return stack

    def _compare(self, stack, words, saying, *, rounds=None, before=lambda: None, with_memory=False):
        """The plain binary's cost, and kl's."""

        def measure(program):
            before()
            cost, output = _timed(stack, [program, *words, "-no-color"], with_memory)
            assert saying in output, output[-3000:]
            assert program != KL or words[0] == "validate" or USED in output, output[-3000:]
            return cost

        samples = [[measure(stack.binary), measure(KL)] for _ in range(rounds or self._rounds)]
        return [Cost(*map(statistics.median, zip(*side, strict=True))) for side in zip(*samples, strict=True)]


def _faster(work, plain, fast, times):
    yield Ratio(f"{work}: the plain against `kl`", plain.seconds, fast.seconds, at_least=times)
    yield Ratio(f"{work}: the same in CPU time", plain.cpu_seconds, fast.cpu_seconds)


def _timed(stack, command, with_memory):
    def peak_megabytes():
        peak = 0
        while with_memory and process.returncode is None:
            peak = max(peak, _kilobytes_below(process.pid))
            time.sleep(0.05)
        return peak / 1024

    began, cpu_before = time.perf_counter(), _cpu_seconds()
    with ThreadPoolExecutor() as pool, stack.spawn(*command, env={"KL_EXPLAIN": "1"}) as process:
        sampling = pool.submit(peak_megabytes)
        output = process.communicate()[0]
        seconds = time.perf_counter() - began
    assert process.returncode == 0, output[-3000:]
    return Cost(seconds, _cpu_seconds() - cpu_before, sampling.result()), output


def _cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _kilobytes_below(root):
    statuses = {}
    for path in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            statuses[int(path.parent.name)] = dict(re.findall(r"(PPid|RssAnon):\s+(\d+)", path.read_text()))
    family = [root]
    for pid in family:
        family += [child for child, status in statuses.items() if status["PPid"] == str(pid)]
    return sum(int(statuses.get(pid, {}).get("RssAnon", 0)) for pid in family)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--rows", nargs="+", choices=ROWS)
    parser.add_argument("--binaries", nargs="+", choices=tools.MATRIX)
    parser.add_argument("--rounds", type=int)
    options = vars(parser.parse_args())
    print(HEADER)
    for ratio in ratios(**options):
        print(ratio, flush=True)
