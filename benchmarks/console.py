"""The console's pages on a large server, against the same pages on a small one.

The large server has 2,000 states, one of them of 100,000 instances. The small one has 40, one of them of 1,000. Times
are medians of 15 turns. The first view of a version is timed apart, because it reads all the version's rows to index
its modules and find its secrets.
"""

import json
import tempfile

from benchmarks import big_stack
from benchmarks.measure import Ratio, medians, seconds
from kl.core.api import drift, quota, reviews, rules
from tests.support.console import Console
from tests.support.remote import Remote, block, document
from tests.support.server import Server

MAIN = "t0/prod/main"
# Their answers grow with the estate: the large server has 50 times as many stacks that read the main state.
_UNBOUNDED = ("Search", "What a resource affects")
# States, and the instances of the main state. The small server fills about one page of each list.
SMALL, LARGE = (40, 1_000), (2_000, 100_000)


def _fill(server, states, instances):
    """One state in five reads another, one in twenty has drifted, and one in forty is locked or under review."""
    for number in range(states - 1):
        remote = Remote(server, f"t{number % 4}/{('dev', 'prod')[number // 4 % 2]}/s{number:04}")
        reads = {"backend": "http", "config": {"value": {"address": server.address(MAIN)}}, "outputs": {"value": {}}}
        upstream = block("main", mode="data", type="terraform_remote_state", instances=[{"attributes": reads}])
        remote.post(document(1, 10, *([upstream] if number % 5 == 0 else [])))
        if number % 20 == 0:
            server.api.call(drift.RECORD, drift.DriftCheck(remote.name, "drifted", changed_outside=1))
        if number % 40 == 0:
            remote.lock()
        if number % 40 == 4:
            changes = [reviews.PlannedChange("terraform_data.r[0]", "destroy")]
            summary = reviews.PlanSummary(has_changes=True, headline="1 to destroy", counts={}, changes=changes)
            request = reviews.Register(remote.name, plan_digest=f"{number:064}", base_version=1, summary=summary)
            review = server.api.call(reviews.REGISTER, request)
    state = big_stack.state(big_stack.Shape(modules=instances // 100, blocks=10, count=10))
    for _ in range(3):
        state["serial"] += 1
        state["resources"][-1]["instances"][0]["attributes"]["id"] += "!"
        Remote(server, MAIN).post(json.dumps(state, separators=(",", ":")).encode())
    server.limit("t0", hard=10**6)
    server.api.call(quota.SET_LIMIT, quota.SetLimit("t1", each_state=True, hard=100))
    server.api.call(rules.SET_RULES, rules.SetRules("t0", require_approval=True))
    return _pages(state["resources"][-1], review.id)


def _pages(resource, review_id):
    state, module = f"states/{MAIN}", resource["module"]
    address = f"{module}.{resource['type']}.{resource['name']}"
    return {
        "Overview": "",
        "States": "states",
        "A state": state,
        "A module": f"{state}?module={module}",
        "A resource": f"{state}?address={address}&instance={address}[0]",
        "Outputs": f"{state}?view=outputs",
        "Backend": f"{state}?view=backend",
        "History": f"{state}?view=history",
        "One edit compared": f"{state}?view=compare&to=3",
        "The first version compared": f"{state}?view=compare&to=1",
        "Rollback preview": f"{state}?view=rollback&to=1",
        "Graph": f"{state}?view=graph",
        "Graph of a module": f"{state}?view=graph&module={module}",
        "What a resource affects": f"{state}?view=impact&address={resource['instances'][0]['dependencies'][0]}",
        "Stack map": "map",
        "Locks and recovery": "locks",
        "Reviews": "reviews",
        "A review": f"reviews/{review_id}",
        "Quota": "quota",
        "Quota of a tenant": "quota?path=t0",
        "Quota of an environment": "quota?path=t0/prod",
        "Search": "search?type=terraform_data",
        "Audit trail": "admin",
        "Tokens": "admin/tokens",
        "Binaries": "admin/binaries",
    }


def ratios():
    with (
        tempfile.TemporaryDirectory(prefix="kl-bench-") as folder,
        Server(tempfile.mkdtemp(dir=folder)) as small_server,
        Server(tempfile.mkdtemp(dir=folder)) as large_server,
        Console(small_server, small_server.token) as small,
        Console(large_server, large_server.token) as large,
    ):
        small_pages, large_pages = _fill(small_server, *SMALL), _fill(large_server, *LARGE)
        sizes, first_views = [], []
        for name in large_pages:
            views = [
                lambda page=small_pages[name]: small.get(page).raise_for_status(),
                lambda page=large_pages[name]: sizes.append(len(large.get(page).raise_for_status().content)),
            ]
            first_views.append([1000 * seconds(view) for view in reversed(views)])
            against, measured = (1000 * each for each in medians(*views, rounds=15))
            yield Ratio(f"Console: {name}", measured, against, "ms", at_most=None if name in _UNBOUNDED else 3)
        yield Ratio("Console: the slowest first view, which indexes a version", *max(first_views), "ms")
        yield Ratio("Console: the largest page", max(sizes) / 1000, 500, "kB", at_most=1)
