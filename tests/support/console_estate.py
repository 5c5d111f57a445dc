"""A small estate for the console's tests, stored through the API."""

import json
import uuid
from types import SimpleNamespace

from kl.core.api import drift, quota, reviews, rules
from tests.support.access import call_as, new_token
from tests.support.documents import output, thing
from tests.support.remote import Remote, block, document
from tests.support.stored import put

SECRET = "correct-horse-battery"
# Text that becomes a script, or breaks the page, wherever it is not escaped.
MARKUP = '"><img src=x onerror=alert(1)>{{7*7}}'


def app_state(serial, size, servers=2):
    """Three modules in a chain. The database marks a password, and the servers hold an unmarked copy of it."""
    vpc, db = "module.net.terraform_data.vpc", "module.db.terraform_data.main"
    database = block("main", value={"password": SECRET + size, "size": size}, needs=[vpc], module="module.db")
    database["instances"][0]["attributes"]["output"] = database["instances"][0]["attributes"]["input"]
    database["instances"][0]["sensitive_attributes"] = [
        [{"type": "get_attr", "value": "input"}, {"type": "get_attr", "value": "password"}]
    ]
    value = {"url": f"postgres://app:{SECRET}{size}@db", "note": MARKUP, "formula": "=1+1"}
    web = block("server", servers, value, needs=[vpc, db], module=f"module.web[{json.dumps(MARKUP)}]")
    state = json.loads(document(serial, block("vpc", module="module.net"), database, web, outputs={"host": MARKUP}))
    state["outputs"]["login"] = {"value": "a sensitive output", "type": "string", "sensitive": True}
    return json.dumps(state).encode()


def make_estate(server, tenant):
    """A tenant with something for every page to show."""
    app = Remote(server, f"{tenant}/prod/app")
    app.post(app_state(1, "small"))
    app.post(app_state(2, "large", servers=3))
    server.api.call(drift.RECORD, drift.DriftCheck(app.name, "drifted", changed_outside=1))
    locked = app.sibling("locked", "dev")
    reads = {
        "backend": "http",
        "config": {"value": {"address": server.address(app.name)}},
        "outputs": {"value": {"host": "old"}},
    }
    upstream = block("app", mode="data", type="terraform_remote_state", instances=[{"attributes": reads}])
    locked.post(document(1, 1, upstream))
    locked.lock("stuck", who=MARKUP)
    full = app.sibling("full", "dev")
    full.post(document(1, 2))
    server.limit(full.name, hard=2)
    full.post(document(2, 3), expect=402)
    server.api.call(quota.SET_LIMIT, quota.SetLimit(f"{tenant}/prod", soft=4, hard=20, type="terraform_*"))
    gated = app.sibling("gated")
    gated.post(document(1, 1))
    server.api.call(rules.SET_RULES, rules.SetRules(gated.name, require_approval=True))
    author = new_token(server, "apply", tenant, "author")
    changes = [
        reviews.PlannedChange("terraform_data.new", "create"),
        reviews.PlannedChange(f"terraform_data.r[{MARKUP}]", "replace", ["input"], forced_by=["triggers_replace"]),
    ]
    summary = reviews.PlanSummary(has_changes=True, headline="1 to replace", counts={"replace": 1}, changes=changes)
    request = reviews.Register(
        gated.name, plan_digest=uuid.uuid4().hex * 2, base_version=1, summary=summary, link="javascript:alert(1)"
    )
    review = call_as(server, author, reviews.REGISTER, request)
    return SimpleNamespace(
        server=server, tenant=tenant, app=app, locked=locked, full=full, gated=gated, review=review, author=author
    )


def link_stacks(server, tenant, network="prod/network", shop="prod/shop"):
    """A network built from a public module, and a shop that reads its VPC. Returns their names."""
    network, shop, vpc = f"{tenant}/{network}", f"{tenant}/{shop}", "module.net.module.vpc.aws_vpc.this"
    subnets = [thing(f"module.net.module.vpc.aws_subnet.this[{n}]", needs=[vpc]) for n in range(3)]
    put(server, network, thing(vpc, id="vpc-0123abcd"), *subnets, outputs={"vpc": output("vpc-0123abcd")})
    config, outputs = {"value": {"address": server.address(network)}}, {"value": {"vpc": "vpc-0123abcd"}}
    reads = thing("data.terraform_remote_state.net", backend="http", config=config, outputs=outputs)
    put(server, shop, reads, thing("aws_instance.web", needs=["data.terraform_remote_state.net"]))
    return network, shop


def store_tagged(server, name):
    """Only the bare VPC lacks an Owner, and only the group a cost:center."""
    put(
        server,
        name,
        thing("aws_vpc.defaults", tags=None, tags_all={"Owner": "ann", "cost:center": "7"}),
        thing("aws_vpc.bare", tags={"cost:center": "7"}, tags_all={"cost:center": "7"}),
        thing("aws_autoscaling_group.web", tag=[{"key": "Owner", "value": "ann"}]),
        thing("aws_route.out"),
        thing("data.aws_ami.base", tags={}),
    )
