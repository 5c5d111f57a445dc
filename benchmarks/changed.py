"""`--changed` against the plain binary's full plan and one-step apply, and what recording a baseline costs.

    python -m benchmarks.changed [ROW...]

    services     80 AWS services on one VPC: one rule, one Lambda's source, one service deleted
    every-block  with `services`: an edit that touches all of that stack
    small        9 such services: an edit, a replacement, a delete, and an edit that touches every block
    thousand     one edit among 1,000 AWS resources
    key          one key of a `for_each` of 1,000 AWS resources
    apply        the apply of one module of `terraform_data` at each of --sizes
    layouts      the same inside one call and for one key of a call, nothing changed, and the first baseline's cost

kl's times are medians of --rounds, and each plain run is made once. A plain apply of 100,000 instances takes most of an
hour, so it is stopped once it has passed its target, unless `--plain whole` is given. Its ratio is then a lower bound.
"""

import argparse
import itertools
import json
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import changed_aws
from benchmarks.big_stack import BASE
from benchmarks.measure import HEADER, Ratio
from benchmarks.slices import MEASURED_KL, MEMORY_LIMIT_MB, make_stack
from benchmarks.timed_runs import against_plain, both, median, timed, timed_kl, timed_plain
from tests.support import tools
from tests.support.aws import edit
from tests.support.baselines import with_baseline
from tests.support.hcl_text import call, variable, write_files
from tests.support.server import Server

ROWS = ("services", "every-block", "small", "thousand", "key", "apply", "layouts")
APPLY_TARGETS = {10_000: 10, 100_000: 100}
_TEN_CHANGED = "0 added, 10 changed"
# Makes kl report the time that it spends on the baseline. Two whole applies differ by more than that from noise alone.
TIMING_THE_BASELINE = """
import sys, time
from kl.changed import recording, selector
def timed(step):
    def run(*args, **options):
        start = time.perf_counter()
        result = step(*args, **options)
        print("baseline step", time.perf_counter() - start, file=sys.stderr)
        return result
    return run
for module, name in ((selector, "compute_keys"), (recording, "pending"), (recording, "record")):
    setattr(module, name, timed(getattr(module, name)))
"""


@dataclass
class Bench:
    root: Path
    server: Server
    rows: Sequence[str] = ROWS
    binaries: Sequence[str] = tuple(tools.LATEST)
    sizes: Sequence[int] = tuple(APPLY_TARGETS)
    rounds: int = 3
    lambdas: int = 8
    resources: int = 1000
    plain: str = "stopped"


def ratios(**options):
    steps = {
        "services": changed_aws.services,
        "small": changed_aws.small,
        "thousand": changed_aws.thousand,
        "key": changed_aws.one_key,
        "apply": _applies,
    }
    with tempfile.TemporaryDirectory(prefix="kl-bench-") as name, Server(Path(name, "server")) as server:
        bench = Bench(Path(name), server, **options)
        wanted = {{"every-block": "services", "layouts": "apply"}.get(row, row) for row in bench.rows}
        for row in filter(wanted.__contains__, steps):
            yield from steps[row](bench)


def _applies(bench):
    for size, binary in itertools.product(bench.sizes, bench.binaries):
        where, may_stop = f"{size:,} instances, {binary}", size > 10_000 and bench.plain == "stopped"
        flat = with_baseline(make_stack(bench.root, bench.server, size, "flat", binary))
        costs = [_edit_and_apply(flat, f"m{number:04d}.tf") for number in range(bench.rounds)]
        peak = max(cost.megabytes for cost in costs)
        yield Ratio(f"kl's own peak memory in `kl apply --changed`, {where}", peak, MEMORY_LIMIT_MB, "MB", at_most=1)
        if "layouts" in bench.rows:
            yield from _layouts(bench, flat, median(costs), size, where, may_stop=may_stop)
        if "apply" in bench.rows:
            _edit(flat, f"m{bench.rounds:04d}.tf")
            work = f"Plain one-step `apply` against `kl apply --changed`, one module edited, {where}"
            words, target = ["apply", "-auto-approve"], APPLY_TARGETS.get(size)
            yield from against_plain(work, flat, words, _TEN_CHANGED, median(costs), target, may_stop=may_stop)


def _layouts(bench, flat, on_flat, size, where, *, may_stop):
    binary = flat.release
    nested = with_baseline(make_stack(bench.root, bench.server, size, "one call", binary))
    on_nested = median([_edit_and_apply(nested, f"all/m{number:04d}.tf") for number in range(bench.rounds)])
    yield from both(f"`kl apply --changed` inside one call, against flat, {where}", on_nested, on_flat, at_most=1.5)
    idle = median([timed_kl(flat, "plan", "--changed", saying="Nothing has changed") for _ in range(bench.rounds)])
    work = f"Plain `plan` against `kl plan --changed`, nothing changed, {where}"
    target = 200 if size == 100_000 else None
    yield from against_plain(work, flat, ["plan"], "No changes", idle, target, may_stop=may_stop)
    if size <= 10_000:
        yield from _one_key(bench.root, bench.server, size, binary, bench.rounds)
        with Server(bench.root / f"recording-{size}-{binary}") as empty:
            yield from _recording(make_stack(empty.directory, empty, size, "flat", binary), where)


def _edit(stack, name):
    edit(stack, name, ': "0"', ': "edited"')


def _edit_and_apply(stack, name):
    _edit(stack, name)
    return timed_kl(stack, "apply", "--changed", "--auto-approve", saying=_TEN_CHANGED)


def _one_key(root, server, size, binary, rounds):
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
    for number in range(rounds):
        set_revision(number, "edited")
        costs.append(timed_kl(stack, "apply", "--changed", "--auto-approve", saying=_TEN_CHANGED))
    set_revision(rounds, "edited")
    full = timed_plain(stack, "apply", "-auto-approve", saying=_TEN_CHANGED)
    work = f"Plain one-step `apply` against `kl apply --changed`, one key of a call's map, {size:,} instances, {binary}"
    yield from both(work, full, median(costs), at_least=5)


def _recording(stack, where):
    """A state's first baseline costs most, as every row is read."""
    _edit(stack, "m0000.tf")
    command = [sys.executable, "-c", TIMING_THE_BASELINE + MEASURED_KL, "apply", "--auto-approve"]
    whole, done = timed(stack, command, _TEN_CHANGED)
    steps = [float(each) for each in re.findall(r"baseline step (\S+)", done.stderr)]
    assert len(steps) == 3, done.stderr
    timed_kl(stack, "plan", "--changed", saying="Nothing has changed")
    work = f"A whole `kl apply` that records the first baseline, against its time without that work, {where}"
    yield Ratio(work, whole.seconds, whole.seconds - sum(steps), at_most=1.05)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, argument_default=argparse.SUPPRESS, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", default=ROWS)
    parser.add_argument("--binaries", nargs="+", choices=tools.MATRIX)
    parser.add_argument("--sizes", type=int, nargs="+", help="instances: multiples of 100, at least 600")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("--lambdas", type=int, help="how many of the 80 services have one; 8 by default")
    parser.add_argument("--resources", type=int, help="in place of 1,000: a multiple of 10, at least 20")
    parser.add_argument("--plain", choices=["stopped", "whole"])
    options = vars(parser.parse_args())
    if unknown := set(options["rows"]) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}")
    print(HEADER)
    for ratio in ratios(**options):
        print(ratio, flush=True)
