"""`kl apply --target` inside one large call, and on one instance of a call, against the same run on a flat stack.

Times are medians of seven turns. The server indexes rows by their block in the root module, so for a slice of one large
call it looks through the addresses of all that call's rows.

For a quick look: python -m benchmarks.slices --sizes 1000
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from benchmarks.big_stack import BASE, Shape, module_call, root_config, state, unit_config
from benchmarks.measure import HEADER, Ratio
from tests.support import tools
from tests.support.hcl_text import block, call, variable, write_files
from tests.support.processes import run
from tests.support.server import Server
from tests.support.stack import Stack

ROUNDS = 7
MEMORY_LIMIT_MB = 500

# Each layout's address for a module, and the same without keys, as stored dependencies have it.
LAYOUTS = {
    "flat": ("module.{}", "module.{}"),
    "one call": ("module.all.module.{}", "module.all.module.{}"),
    "for_each": ('module.each["{}"]', "module.each"),
}

# kl, which at its end also reports its own peak memory, and the CPU time of itself and the binary.
MEASURED_KL = """
import atexit, re, resource, sys
def report():
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
    print(sum(usage.ru_utime + usage.ru_stime for usage in usages), int(peak) / 1024, file=sys.stderr)
atexit.register(report)
from kl.__main__ import main
main()
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def ratios(sizes=(10_000, 100_000), binaries=tools.LATEST):
    with tempfile.TemporaryDirectory(prefix="kl-bench-") as name, Server(Path(name, "server")) as server:
        for size in sizes:
            for binary in binaries:
                yield from _against_flat(Path(name), server, size, binary)


def configuration(shape, layout):
    files = {"main.tf": root_config(), "unit/main.tf": unit_config(shape)}
    if layout == "flat":
        return files | {f"{name}.tf": module_call(name) for name in shape.module_names}
    if layout == "for_each":
        keys = f'toset([for number in range({shape.modules}) : format("m%04d", number)])'
        revision = 'var.changed_module == each.key ? "1" : "0"'
        return files | {"each.tf": call("each", "./unit", for_each=keys, base_id=f"{BASE}.id", revision=revision)}
    files["all.tf"] = call("all", "./all", base_id=f"{BASE}.id", changed_module="var.changed_module")
    files["all/variables.tf"] = variable("changed_module") + block('variable "base_id"')
    for name in shape.module_names:
        files[f"all/{name}.tf"] = module_call(name).replace("./unit", "../unit").replace(f"{BASE}.id", "var.base_id")
    return files


def stored_state(shape, layout):
    instance, block_ = LAYOUTS[layout]
    document = state(shape)
    for row in document["resources"]:
        if "module" in row:
            name = row["module"].removeprefix("module.")
            row["module"] = instance.format(name)
            for each in row["instances"]:
                each["dependencies"] = [re.sub(r"module\.\w+", block_.format(name), on) for on in each["dependencies"]]
    return json.dumps(document, separators=(",", ":")).encode()


def make_stack(root, server, size, layout, binary):
    """Modules of 100 instances in 10 blocks, with the state already on the server."""
    name = f"{layout.replace(' ', '-')}-{size}-{binary}"
    shape = Shape(modules=size // 100, blocks=10, count=10)
    stack = Stack(root / name, server, f"bench/slices/{name}", binary)
    write_files(stack.directory, configuration(shape, layout))
    server.http.post(f"/v1/states/{stack.state}", content=stored_state(shape, layout), timeout=600).raise_for_status()
    return stack.init()


def _against_flat(root, server, size, binary):
    stacks = {layout: make_stack(root, server, size, layout, binary) for layout in LAYOUTS}
    samples = {layout: [] for layout in LAYOUTS}
    for number in range(ROUNDS):
        for layout, stack in stacks.items():
            samples[layout].append(_apply(stack, layout, f"m{number:04d}"))
    costs = {layout: Cost(*map(statistics.median, zip(*each, strict=True))) for layout, each in samples.items()}
    flat, where = costs["flat"], f"{size:,} instances, {binary}"
    for layout, work, limit in [("one call", "inside one call", 1.5), ("for_each", "of one `for_each` key", 2)]:
        work = f"`kl apply --target` {work}, against the flat stack, {where}"
        yield Ratio(work, costs[layout].seconds, flat.seconds, at_most=limit)
        yield Ratio(f"{work}: CPU time of kl and the binary", costs[layout].cpu_seconds, flat.cpu_seconds)
    peak = max(cost.megabytes for each in samples.values() for cost in each)
    yield Ratio(f"kl's own peak memory in any of these runs, {where}", peak, MEMORY_LIMIT_MB, "MB", at_most=1)


def _apply(stack, layout, module):
    """Each run updates ten instances of a module that no earlier run has touched."""
    words = [
        "apply",
        "--auto-approve",
        f"--target={LAYOUTS[layout][0].format(module)}",
        f"-var=changed_module={module}",
    ]
    start = time.perf_counter()
    done = run([sys.executable, "-c", MEASURED_KL, *words], cwd=stack.directory, env=stack.env)
    seconds = time.perf_counter() - start
    assert "0 added, 10 changed" in done.output, done.output
    assert ", because" not in done.output, done.output
    return Cost(seconds, *map(float, done.stderr.splitlines()[-1].split()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--sizes", type=int, nargs="*", help="instances: multiples of 100, at least 700")
    parser.add_argument("--binaries", nargs="*", choices=tools.MATRIX)
    options = vars(parser.parse_args())
    print(HEADER)
    for ratio in ratios(**options):
        print(ratio, flush=True)
