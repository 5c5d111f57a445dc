"""What users wait for: kl against the bare binary, and our backend against Terraform's own `pg`."""

import itertools
import sys
import tempfile
from pathlib import Path

from benchmarks.big_stack import Shape, write_stack
from benchmarks.measure import Ratio, medians
from tests.support.postgres import Postgres
from tests.support.processes import run
from tests.support.server import Server
from tests.support.stack import Stack

SHAPE = Shape(modules=100, blocks=10, count=10)
IMPORTS = "import typer, httpx, rich.console, rich.table"


def ratios():
    with tempfile.TemporaryDirectory(prefix="kl-bench-") as name, Postgres() as postgres:
        root, database = Path(name), postgres.new_database()
        with Server(root / "sqlite") as small, Server(root / "postgres", "--database-url", database) as large:
            ours = {"SQLite": _stack(root / "a", small), "PostgreSQL": _stack(root / "b", large)}
            theirs = _stack(root / "c", small, pg=postgres.new_database())
            yield _start_up(ours["SQLite"])
            yield _plan(ours["SQLite"])
            yield from _against_pg(ours, theirs)


def _stack(directory, server, pg=None):
    write_stack(directory, SHAPE)
    (directory / "terraform.tfstate").rename(directory / "seed.json")
    stack = Stack(directory, server, f"bench/cli/{directory.name}")
    if pg:
        stack.write("backend.tf", f'terraform {{\n  backend "pg" {{\n    conn_str = "{pg}?sslmode=disable"\n  }}\n}}\n')
    stack.init().tf("state", "push", "-force", "seed.json")
    return stack


def _start_up(stack):
    stack.server.limit("bench/cli", soft=20_000, hard=30_000)
    ours, floor = medians(
        lambda: stack.kl("quota", "remaining"),
        lambda: run([sys.executable, "-c", IMPORTS], cwd=stack.directory, env=stack.env),
        rounds=31,
    )
    return Ratio("`kl quota remaining`, against importing its libraries", ours, floor, at_most=1.3)


def _plan(stack):
    change = "-var=changed_module=m0007"

    def bare():
        stack.tf("plan", "-out=bare.out", change)
        stack.tf("show", "-json", "bare.out")

    ours, floor = medians(lambda: stack.kl("plan", change), bare, rounds=3)
    return Ratio("`kl plan`, against bare `plan -out` plus `show -json`", ours, floor, at_most=1.1)


def _against_pg(ours, theirs):
    def pull(stack):
        return lambda: stack.tf("state", "pull")

    def apply(stack):
        """Ten instances change on each turn."""
        values = itertools.cycle(["m0007", ""])

        def work():
            assert "10 changed" in stack.tf("apply", "-auto-approve", f"-var=changed_module={next(values)}").stdout

        return work

    for label, work, rounds in [("`state pull`", pull, 15), ("apply of a small change", apply, 5)]:
        *times, floor = medians(*map(work, [*ours.values(), theirs]), rounds=rounds)
        for database, seconds in zip(ours, times, strict=True):
            yield Ratio(f"Plain {label}, {database}, against the `pg` backend", seconds, floor, at_most=1.0)
