"""What 100 rules and 100 limits by type add to a preflight and to a write, against a tenant that has none.

The write changes one limited type, and the plan three. A plan that changes most of the limited types costs more, since
each of those limits is judged. Times are medians of 200 turns, or of 40 for the larger write.
"""

import itertools
import json
import tempfile

from benchmarks.measure import Ratio, medians
from benchmarks.server import client
from kl.core.api.quota import CHECK
from kl.core.api.rules import SET_RULES, SetRules
from tests.support.postgres import Postgres
from tests.support.remote import block, document
from tests.support.server import Server

GUARDS = 100
ROUNDS = 200
# Each block has ten instances, and the types are spread evenly over the blocks.
SIZES = {"100 instances": 10, "10,000 instances": 1000}


def _guard(server, tenant):
    """They are spread over the three levels, and half of the patterns have a star. None is broken or exceeded."""
    levels = itertools.cycle([tenant, f"{tenant}/prod", f"{tenant}/prod/app"])
    server.api.call(SET_RULES, SetRules(tenant, max_destroy=1000))
    for number, path in zip(range(GUARDS), levels, strict=False):
        star = "*" if number % 2 else ""
        if number:
            server.api.call(SET_RULES, SetRules(path, protect=[f"module.db{number}.aws_db_{star or 'instance.main'}"]))
        server.limit(path, type=f"aws_t{number}_{star or 'x'}", soft=10**6, hard=10**7)


def _preflight(tenant, reserve):
    """A plan for the larger state, which adds to three limited types and replaces ten objects."""
    details = {
        "projected_types": {f"aws_t{number}_x": 100 + (number < 3) for number in range(GUARDS)},
        "removals": [{"address": f"module.app.aws_t1_x.r[{number}]", "action": "replace"} for number in range(10)],
    }
    return json.dumps(
        {"state_name": f"{tenant}/prod/app", "planned_resource_delta": 3, "reserve": reserve, "details": details}
    )


def _writes(blocks):
    """Each adds or destroys one instance of a limited type, so the limits and the rules both have work to do."""
    rest = [block(f"r{number}", 10, type=f"aws_t{(number + 1) % GUARDS}_x") for number in range(1, blocks)]
    both = [document(0, block("edited", count, type="aws_t1_x"), *rest) for count in (10, 11)]
    return (both[serial % 2].replace(b'"serial": 0', b'"serial": %d' % serial) for serial in itertools.count(1))


def _writer(send, tenant, blocks):
    bodies = _writes(blocks)
    return lambda: send("POST", f"/v1/states/{tenant}/prod/app", next(bodies))


def _measure(server):
    with client(server) as send:
        for size, blocks in SIZES.items():
            tenants = [f"guarded{blocks}", f"open{blocks}"]
            _guard(server, tenants[0])
            writes = [_writer(send, tenant, blocks) for tenant in tenants]
            yield f"A write of {size}", medians(*writes, rounds=ROUNDS if blocks < 100 else ROUNDS // 5)
        for work, reserve in [("A preflight", False), ("A preflight that reserves", True)]:
            bodies = [_preflight(tenant, reserve) for tenant in tenants]
            yield work, medians(*(lambda body=body: send("POST", CHECK.path, body) for body in bodies), rounds=ROUNDS)


def ratios():
    with tempfile.TemporaryDirectory(prefix="kl-bench-") as folder, Postgres() as postgres:
        for database, flags in [("SQLite", []), ("PostgreSQL", ["--database-url", postgres.new_database()])]:
            with Server(tempfile.mkdtemp(dir=folder), *flags) as server:
                for work, (guarded, bare) in _measure(server):
                    title = f"{work} under {GUARDS} rules and {GUARDS} limits by type, against none, {database}"
                    yield Ratio(title, 1000 * guarded, 1000 * bare, "ms", at_most=1.2)
