"""What `kl plan` adds to the plain binary's `plan -out`, with a real provider and on a large stack.

The sides take turns, and times are medians. On the large stack Terraform's own time varies by as much as kl adds, so
that ratio can come out as high as 1.2.
"""

import os
import statistics
import tempfile
from pathlib import Path

from benchmarks.big_stack import Shape, write_stack
from benchmarks.measure import Ratio, seconds
from tests.support import tools
from tests.support.aws import RESOURCES, with_aws_stack
from tests.support.moto import Moto
from tests.support.server import Server
from tests.support.stack import Stack

SHAPE = Shape(modules=100, blocks=10, count=10)


def ratios(rounds=3):
    with (
        tempfile.TemporaryDirectory(prefix="kl-bench-") as name,
        Server(Path(name, "db")) as server,
        Moto(name) as moto,
    ):
        for binary in tools.LATEST:
            stack = with_aws_stack(Stack(Path(name, f"aws-{binary}"), server, f"bench/aws/{binary}", binary), moto)
            stack.init().tf("apply", "-auto-approve")
            yield from _plan(stack, f"{RESOURCES} AWS resources", "-var=log_retention_days=30", rounds)

            directory = Path(name, f"large-{binary}")
            write_stack(directory, SHAPE)
            (directory / "terraform.tfstate").rename(directory / "seed.json")
            stack = Stack(directory, server, f"bench/large/{binary}", binary).init()
            stack.tf("state", "push", "-force", "seed.json")
            yield from _plan(stack, "10,000 `terraform_data`", "-var=changed_module=m0007", rounds)


def _plan(stack, what, change, rounds):
    """CPU time is given too, because a busy machine disturbs it less."""
    works = [lambda: stack.kl("plan", "-out=kl.out", change), lambda: stack.tf("plan", "-out=plain.out", change)]
    samples = [[_cost(work) for work in works] for _ in range(rounds)]
    title = f"`kl plan`, against plain `plan -out`, {what}, {stack.release}"
    for index, unit in enumerate(["s", "CPU s"]):
        ours, plain = (statistics.median(turn[side][index] for turn in samples) for side in (0, 1))
        yield Ratio(title, ours, plain, unit, at_most=1.1)


def _cost(work):
    """Wall time, and the CPU time of the command with all that it started."""
    before = os.times()
    wall = seconds(work)
    after = os.times()
    return wall, after.children_user + after.children_system - before.children_user - before.children_system
