"""What kl adds to a command that it only passes through to the binary."""

import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measure import Ratio, medians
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
            for command in COMMANDS:
                program, *words = command.split()
                run = stack.kl if program == "kl" else partial(stand_in, stack)
                ours, plain = medians(partial(run, *words), partial(stack.tf, *words), rounds=21)
                title = f"`{command}`, {backend}, against the plain binary, which it may exceed by {ADDED_SECONDS} s"
                yield Ratio(title, ours, plain, at_most=round(1 + ADDED_SECONDS / plain, 2))
