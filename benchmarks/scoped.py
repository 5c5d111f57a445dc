"""Scoped runs against plain `-target`, side by side, and the server's part in them.

Each run updates ten instances of one module, and is timed from start to exit. The sides take turns, and each time is
the median of three. The eight applies of 10 seconds each are timed once. Server times are medians of 31 turns, and a
slice read is five requests: the graph, the blocks, the run's start, the GET and the run's end.

For a quick look: python -m benchmarks.scoped --sizes 1000 --server-sizes 500 5000 --sleep 2
"""

import argparse
import itertools
import json
import statistics
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.big_stack import BASE, Shape, write_stack
from benchmarks.measure import HEADER, Ratio, seconds
from kl.core.api.slices import BLOCKS, ListBlocks
from tests.support import tools
from tests.support.hcl_text import block, r
from tests.support.server import Server
from tests.support.slices import Slices
from tests.support.stack import Stack

AT_LEAST = {10_000: 5, 50_000: 20}
SERVER_ROUNDS = 31
APPLIES = 8


def ratios(sizes=(10_000, 50_000), server_sizes=(5_000, 50_000), sleep=10, binaries=tools.LATEST):
    with tempfile.TemporaryDirectory(prefix="kl-bench-") as name, Server(Path(name, "server")) as server:
        yield from _server_time(Path(name), server, *server_sizes)
        for binary in binaries:
            yield _side_by_side(Path(name), server, binary, sleep)
            for size in sizes:
                yield from _one_module(_big_stack(Path(name), server, size, binary).init(), size)


def _big_stack(root, server, size, binary=tools.TERRAFORM):
    """Modules of 100 instances in 10 blocks, with the state already on the server."""
    directory = root / f"stack-{uuid.uuid4().hex[:8]}"
    write_stack(directory, Shape(modules=size // 100, blocks=10, count=10))
    stack = Stack(directory, server, f"bench/scoped/{directory.name}", binary)
    state = directory / "terraform.tfstate"
    server.http.post(f"/v1/states/{stack.state}", content=state.read_bytes()).raise_for_status()
    state.unlink()
    return stack


def _one_module(stack, size):
    modules = (f"m{number:04d}" for number in itertools.count())

    def timed(apply):
        """Each run updates ten instances of a module that no earlier run has touched."""
        module = next(modules)

        def work():
            assert "0 added, 10 changed" in apply(f"-target=module.{module}", f"-var=changed_module={module}").output

        return seconds(work)

    def sliced(*args):
        return stack.kl("apply", "--auto-approve", *args)

    def two_steps(*args):
        stack.tf("plan", "-out=plan.out", *args)
        return stack.tf("apply", "plan.out")

    def one_step(*args):
        return stack.tf("apply", "-auto-approve", *args)

    samples = [[timed(apply) for apply in (sliced, two_steps, one_step)] for _ in range(3)]
    ours, plain, quick = map(statistics.median, zip(*samples, strict=True))
    where = f"against `kl apply --target`, {size:,} instances, {stack.release}"
    yield Ratio(f"Plain `-target` plan plus apply {where}", plain, ours, at_least=AT_LEAST.get(size))
    yield Ratio(f"One-step plain `apply -target` {where}", quick, ours)


def _side_by_side(root, server, binary, sleep):
    stack = Stack(root / f"sleepers-{binary}", server, f"bench/scoped/sleepers-{binary}", binary)
    wait = block('provisioner "local-exec"', command=f'"sleep {sleep}"')
    stack.write("main.tf", "".join(r(f"r{number}", number + 1, wait) for number in range(APPLIES + 1)))
    stack.init()

    def apply(number):
        stack.kl("apply", "--auto-approve", f"--target=terraform_data.r{number}")

    with ThreadPoolExecutor(APPLIES) as pool:
        one, all_ = seconds(lambda: apply(APPLIES)), seconds(lambda: list(pool.map(apply, range(APPLIES))))
    stack.tf("plan", "-detailed-exitcode")
    return Ratio(f"Eight disjoint applies of {sleep} s at once, against one, {binary}", all_, one, at_most=2)


def _server_time(root, server, small, large):
    states = [Slices(server, _big_stack(root, server, size).state) for size in (large, small)]
    # Taking turns lets a change in the machine's load fall on both sizes alike.
    rounds = [[_read_and_merge(state, number) for state in states] for number in range(SERVER_ROUNDS)]
    for column, work in enumerate(("Slice read (graph, blocks, start, GET, end)", "Merge of one snapshot")):
        big, little = (1000 * statistics.median(each[side][column] for each in rounds) for side in (0, 1))
        yield Ratio(f"{work} at {large:,} instances, against {small:,}", big, little, "ms", at_most=2)


def _read_and_merge(slices, number):
    units, read = f"module.m0001 {BASE}", []

    def read_slice():
        scope = slices.scope(units)
        slices.server.api.call(BLOCKS, ListBlocks(slices.state, scope.slice.version, scope.slice.units))
        with slices.run(scope, "plan") as run:
            read.append(run.read())

    reading = seconds(read_slice)
    (snapshot,) = read
    (changed,) = (row for row in snapshot["resources"] if row["name"] == "r9")
    for instance in changed["instances"]:
        instance["attributes"]["input"]["value"]["revision"] = f"round {number}"
    run = slices.start(units, reads=BASE, writes="module.m0001.@r9")
    body = json.dumps(snapshot | {"serial": 2, "lineage": run.lineage}, separators=(",", ":"))
    merging = seconds(lambda: run.post(body).raise_for_status())
    assert run.end().version == run.started.head.version + 1
    return reading, merging


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--sizes", type=int, nargs="*", help="instances: multiples of 100, at least 900")
    parser.add_argument("--server-sizes", type=int, nargs=2)
    parser.add_argument("--sleep", type=int)
    parser.add_argument("--binaries", nargs="*", choices=tools.MATRIX)
    options = vars(parser.parse_args())
    print(HEADER)
    for ratio in ratios(**options):
        print(ratio, flush=True)
