"""What users wait for: kl against the bare binary, and our backend against Terraform's own `pg`.

Times are medians of 15 turns for a pull, and of five for an apply. From 1.14.4 on, Terraform fetches and parses the
state twice when a read-only command uses an `http` backend. To show the least that is possible, a pull is also timed
from a backend that only sends bytes that it has in memory.
"""

import itertools
import sys
import tempfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from benchmarks.big_stack import Shape, write_stack
from benchmarks.measure import Ratio, medians
from tests.support import tools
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
            for binary in tools.LATEST:
                ours = {"SQLite": _stack(root, small, binary), "PostgreSQL": _stack(root, large, binary)}
                if binary == tools.TERRAFORM:
                    yield _start_up(ours["SQLite"])
                pg = f'"pg" {{\nconn_str = "{postgres.new_database()}?sslmode=disable"\n}}'
                yield from _against_pg(ours, _stack(root, small, binary, pg))
                yield _against_memory(root, ours["SQLite"])


def _stack(root, server, binary, backend=None, seed=True):
    directory = root / uuid.uuid4().hex
    write_stack(directory, SHAPE)
    (directory / "terraform.tfstate").rename(directory / "seed.json")
    stack = Stack(directory, server, f"bench/cli/{directory.name}", binary)
    if backend:
        stack.write("backend.tf", f"terraform {{\nbackend {backend}\n}}\n")
    stack.init()
    if seed:
        stack.tf("state", "push", "-force", "seed.json")
    return stack


def _start_up(stack):
    stack.server.limit("bench/cli", soft=20_000, hard=30_000)
    ours, floor = medians(
        lambda: stack.kl("quota", "remaining"),
        lambda: run([sys.executable, "-c", IMPORTS], cwd=stack.directory, env=stack.env),
        rounds=31,
    )
    return Ratio("`kl quota remaining`, against importing its libraries", ours, floor, at_most=1.3)


def _pull(stack):
    return lambda: stack.tf("state", "pull")


def _apply(stack):
    """Ten instances change on each turn."""
    values = itertools.cycle(["m0007", ""])

    def work():
        assert "10 changed" in stack.tf("apply", "-auto-approve", f"-var=changed_module={next(values)}").stdout

    return work


def _against_pg(ours, theirs):
    for label, work, rounds in [("`state pull`", _pull, 15), ("apply of a small change", _apply, 5)]:
        *times, floor = medians(*map(work, [*ours.values(), theirs]), rounds=rounds)
        for database, seconds in zip(ours, times, strict=True):
            title = f"Plain {label}, {database}, against the `pg` backend, {theirs.release}"
            yield Ratio(title, seconds, floor, at_most=1.0)


def _against_memory(root, ours):
    """The least that any `http` backend can cost: one that only sends bytes that it has ready."""
    stored = ours.server.http.get(f"/v1/states/{ours.state}")

    class Ready(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            for name in ("Content-Length", "Content-MD5"):
                self.send_header(name, stored.headers[name])
            self.end_headers()
            self.wfile.write(stored.content)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Ready) as ready:
        threading.Thread(target=ready.serve_forever, daemon=True).start()
        backend = f'"http" {{\naddress = "http://127.0.0.1:{ready.server_port}"\n}}'
        times = medians(_pull(ours), _pull(_stack(root, ours.server, ours.release, backend, seed=False)), rounds=15)
        ready.shutdown()
    return Ratio(f"Plain `state pull`, SQLite, against an `http` backend in memory, {ours.release}", *times)
