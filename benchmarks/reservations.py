"""What a tenant's live reservations add to a quota check and to a write. Each reservation is on a state of its own."""

import itertools
import json
import tempfile

from benchmarks.measure import Ratio, medians
from benchmarks.server import client
from kl.core.api.quota import CHECK
from tests.support.postgres import Postgres
from tests.support.remote import document
from tests.support.server import Server

MANY, FEW = 1000, 100
ROUNDS = 50


def _check(send, state, reserve=False):
    details = {"type_changes": {"terraform_data": 3}}
    body = json.dumps({"state_name": state, "planned_resource_delta": 3, "reserve": reserve, "details": details})
    return lambda: send("POST", CHECK.path, body)


def _write(send, state):
    serials = itertools.count(1)
    return lambda: send("POST", f"/v1/states/{state}", document(serial := next(serials), 1 + serial % 2))


def _measure(server):
    with client(server) as send:
        for count in (MANY, FEW):
            server.limit(f"t{count}", hard=10**6)
            for number in range(count):
                _check(send, f"t{count}/prod/s{number}", reserve=True)()
        states = [f"t{count}/prod/app" for count in (MANY, FEW)]
        yield "A quota check", medians(*(_check(send, state) for state in states), rounds=ROUNDS)
        yield "A write", medians(*(_write(send, state) for state in states), rounds=ROUNDS)
        for count in (MANY, FEW):
            server.limit(f"t{count}", type="terraform_*", hard=10**6)
        yield "A check under a limit by type", medians(*(_check(send, state) for state in states), rounds=ROUNDS)


def ratios():
    with tempfile.TemporaryDirectory(prefix="kl-bench-") as folder, Postgres() as postgres:
        for database, flags in [("SQLite", []), ("PostgreSQL", ["--database-url", postgres.new_database()])]:
            with Server(tempfile.mkdtemp(dir=folder), *flags) as server:
                for work, (many, few) in _measure(server):
                    title = f"{work} beside {MANY:,} live reservations, against {FEW}, {database}"
                    yield Ratio(title, 1000 * many, 1000 * few, "ms", at_most=3)
