"""What kl adds to a command that it only passes through to the binary."""

import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.cli import IMPORTS
from benchmarks.measure import Ratio, medians
from tests.support import processes
from tests.support.hcl_text import call, write_files
from tests.support.server import Server
from tests.support.stack import Stack, resources
from tests.support.stand_in import stand_in

ADDED_SECONDS = 0.15
# The first two need no token, the next two use the user's own, and the last three fetch a run token.
COMMANDS = [
    "kl validate",
    "kl-terraform version -json",
    "kl output -json",
    "kl-terraform state list",
    "kl show -json",
    "kl refresh",
    "kl-terraform refresh",
]


def ratios():
    with tempfile.TemporaryDirectory(prefix="kl-bench-") as name, Server(Path(name, "server")) as server:
        for style, backend in [("hcl", "`http` backend"), ("cloud", "`cloud` block")]:
            stack = Stack(Path(name, style), server, f"bench/stand-in/{style}", style=style)
            # kl reads `required_version` in every module, to choose the binary.
            required = 'terraform {\n  required_version = ">= 1.5"\n}\n'
            write_files(stack.directory, {"main.tf": required + call("m"), "m/main.tf": required + resources(10)})
            stack.init().tf("apply", "-auto-approve")
            # Nearly all that kl adds is Python's start, which takes twice as long on some machines as on others.
            yardstick = partial(processes.run, [sys.executable, "-c", IMPORTS], cwd=name, env=stack.env)
            for command in COMMANDS:
                program, *words = command.split()
                run = stack.kl if program == "kl" else partial(stand_in, stack)
                ours, plain, imports = medians(partial(run, *words), partial(stack.tf, *words), yardstick, rounds=21)
                title = f"What `{command}` adds to the plain binary, {backend}"
                yield Ratio(f"{title}, against the time allowed", ours - plain, ADDED_SECONDS, at_most=1)
                yield Ratio(f"{title}, against importing Typer, httpx and Rich", ours - plain, imports)
