import pytest

from kl.plan.findings import Finding, changed_outside, effect, find_drift, not_applied, only_undoes_drift
from tests.support.plans import entry, plan_of


def test_an_outside_change_names_attributes_and_no_values():
    before, after = {"size": 1, "key": "old", "id": "x"}, {"size": 1, "key": "new", "id": "x", "tags": {"a": "b"}}
    plan = plan_of(resource_drift=[entry("t.a", "update", before=before, after=after), entry("t.b", "delete")])
    assert changed_outside(plan) == [Finding("t.a", "changed", ("key", "tags")), Finding("t.b", "deleted")]


def test_what_nobody_did_outside_is_no_drift():
    filled_in = entry("t.a", "update", before={"tags": None, "rules": None}, after={"tags": {}, "rules": []})
    moved = entry("t.b", "no-op", previous_address="t.was")
    read = entry("data.t.c", "update", before={"v": 1}, after={"v": 2})
    assert changed_outside(plan_of(resource_drift=[filled_in, moved, read])) == []


def test_a_switch_turned_off_outside_is_drift():
    plan = plan_of(resource_drift=[entry("t.a", "update", before={"on": None, "n": 1}, after={"on": False, "n": 0})])
    assert changed_outside(plan) == [Finding("t.a", "changed", ("n", "on"))]


def test_waiting_work_covers_moves_and_outputs_but_not_reads():
    plan = plan_of(
        entry("t.same", "no-op"),
        entry("t.old", "delete"),
        entry("t.moved", "update", previous_address="t.was"),
        entry("data.t.checked", "read"),
        output_changes={"url": {"actions": ["update"]}, "same": {"actions": ["no-op"]}},
    )
    found = {finding.address: finding.action for finding in not_applied(plan)}
    assert found == {"t.old": "delete", "t.moved": "move, update", "output.url": "update"}


def refreshed(parent_type, old, now, *children, wanted=None, actions=None):
    """The drift of one parent, whose id is p-1. Each child is a type and its attributes."""
    old, now = ({"id": "p-1"} | side for side in (old, now))
    address = f"{parent_type}.parent"
    stored = [(parent_type, "parent", now), *((kind, f"c{n}", values) for n, (kind, values) in enumerate(children))]
    resources = [{"address": f"{t}.{name}", "mode": "managed", "type": t, "values": v} for t, name, v in stored]
    actions = actions or ["no-op" if wanted is None else "update"]
    return find_drift(
        plan_of(
            entry(address, *actions, before=now, after=now | (wanted or {})),
            resource_drift=[entry(address, "update", before=old, after=now)],
            prior_state={"values": {"root_module": {"resources": resources}}},
        )
    )


def listed(low, high=None, cidrs=("0.0.0.0/0",), protocol="tcp", groups=(), itself=False):
    """A rule as its security group lists it."""
    ports = {"from_port": low, "to_port": high or low, "protocol": protocol, "description": ""}
    return ports | {"cidr_blocks": list(cidrs), "security_groups": list(groups), "self": itself}


def rule(low, high=None, cidr="0.0.0.0/0", protocol="tcp", way="ingress", of="p-1", source=None):
    values = {"security_group_id": of, "referenced_security_group_id": source, "cidr_ipv4": cidr}
    return f"aws_vpc_security_group_{way}_rule", values | {
        "from_port": low,
        "to_port": high or low,
        "ip_protocol": protocol,
    }


def acl_rule(egress):
    return "aws_network_acl_rule", {
        "network_acl_id": "p-1",
        "egress": egress,
        "rule_number": 100,
        "rule_action": "allow",
    }


GROUP, BUCKET, ROLE = "aws_security_group", "aws_s3_bucket", "aws_iam_role"
ALL_TRAFFIC, ALL_OUT = listed(0, protocol="-1"), rule(None, protocol="-1", way="egress")
ACL_ENTRY = [{"rule_no": 100, "action": "allow"}]
VERSIONING = "aws_s3_bucket_versioning", {"id": "p-1", "bucket": "p-1", "configuration": [{"status": "Enabled"}]}
INLINE = "aws_iam_role_policy", {"role": "p-1", "name": "read", "policy": '{"Action": ["s3:Get"], "Effect": "Allow"}'}
ATTACHED = "aws_iam_role_policy_attachment", {"role": "p-1", "policy_arn": "arn:logs"}
NAT = "aws_nat_gateway", {"eip_id": "p-1", "network_interface_id": "eni-12345", "private_ip": "10.0.1.7"}
POD = {"name": "web", "labels": None, "resource_version": "1", "generation": 1}
UNTOUCHED = {
    "blanks at any depth": ("t", {"a": [{"b": None, "c": None, "n": None}]}, {"a": [{"b": {}, "c": "", "n": 0}]}),
    "separate rules": (GROUP, {}, {"ingress": [listed(80), listed(443)]}, rule(80), rule(443)),
    "rules that AWS merges": (GROUP, {}, {"ingress": [listed(80, cidrs="ab")]}, rule(80, cidr="a"), rule(80, cidr="b")),
    "an edited rule": (GROUP, {"ingress": [listed(80)]}, {"ingress": [listed(8080)]}, rule(8080)),
    "all traffic": (GROUP, {}, {"egress": [ALL_TRAFFIC]}, ALL_OUT),
    "all traffic, with ports -1": (GROUP, {}, {"ingress": [ALL_TRAFFIC]}, rule(-1, protocol="-1")),
    "all traffic, with every port": (GROUP, {}, {"ingress": [ALL_TRAFFIC]}, rule(0, 65535, protocol="all")),
    "a protocol with no ports": (GROUP, {}, {"ingress": [listed(0, protocol="50")]}, rule(-1, protocol="50")),
    "a rule's own ports, read back": ("aws_security_group_rule", listed(-1, protocol="-1"), ALL_TRAFFIC),
    "a rule with `self`": (
        GROUP,
        {},
        {"ingress": [listed(0, cidrs=(), protocol="-1", itself=True)]},
        ("aws_security_group_rule", listed(-1, cidrs=(), protocol="-1", itself=True) | {"security_group_id": "p-1"}),
    ),
    "a protocol by number": (GROUP, {}, {"ingress": [listed(80)]}, rule(80, protocol="6")),
    "a rule for the group itself": (
        GROUP,
        {},
        {"ingress": [listed(80, cidrs=(), itself=True)]},
        rule(80, cidr=None, source="p-1"),
    ),
    "a switch for the direction": (
        "aws_network_acl",
        {},
        {"ingress": ACL_ENTRY, "egress": ACL_ENTRY},
        acl_rule(False),
        acl_rule(True),
    ),
    "a whole attribute": (
        BUCKET,
        {"versioning": [{"enabled": False}]},
        {"versioning": [{"enabled": True}]},
        VERSIONING,
    ),
    "a policy in other words": (
        ROLE,
        {},
        {"inline_policy": [{"name": "read", "policy": '{"Effect":"Allow","Action":"s3:Get"}'}], "arns": ["arn:logs"]},
        INLINE,
        ATTACHED,
    ),
    "a count": (
        "aws_iam_policy",
        {"arn": "arn:logs", "attachment_count": 0},
        {"arn": "arn:logs", "attachment_count": 1},
        ATTACHED,
    ),
    "an address in use": (
        "aws_eip",
        {},
        {"network_interface": "eni-12345", "private_ip": "10.0.1.7", "private_dns": "ip-10-0-1-7.ec2.internal"},
        NAT,
    ),
    "another cloud": (
        "azurerm_virtual_network",
        {"name": "net"},
        {"name": "net", "subnet": [{"id": "s-1", "name": "a", "address_prefixes": ["10.0.0.0/24"]}]},
        (
            "azurerm_subnet",
            {"id": "s-1", "name": "a", "virtual_network_name": "net", "address_prefixes": ["10.0.0.0/24"]},
        ),
    ),
    "kubernetes at work": (
        "kubernetes_service_v1",
        {"metadata": [POD], "status": [{"load_balancer": [None]}]},
        {"metadata": [POD | {"labels": {}, "resource_version": "9", "generation": 2}], "status": [{"ip": "10.0.0.1"}]},
    ),
    "times and revisions": (
        "t",
        {"restorable": "2026-01-01T00:00:00Z", "etag": "BwX1"},
        {"restorable": "2026-01-01T00:05:00Z", "etag": "BwX2"},
    ),
}
BY_HAND = {
    "another port": ("ingress", GROUP, {}, {"ingress": [listed(22), listed(443)]}, rule(443)),
    "a port with no managed rule": ("ingress", GROUP, {}, {"ingress": [listed(22)]}),
    "another source": (
        "ingress",
        GROUP,
        {},
        {"ingress": [listed(80, cidrs="ab")]},
        rule(80, cidr="a"),
        rule(9, cidr="b"),
    ),
    "a wider range": ("ingress", GROUP, {}, {"ingress": [listed(0, 443), listed(443)]}, rule(443)),
    "a narrower range": ("ingress", GROUP, {}, {"ingress": [listed(443), listed(80, 443)]}, rule(80, 443)),
    "another protocol": ("ingress", GROUP, {}, {"ingress": [listed(53), listed(53, protocol="udp")]}, rule(53)),
    "all traffic beside ESP": ("ingress", GROUP, {}, {"ingress": [ALL_TRAFFIC]}, rule(-1, protocol="50")),
    "every ICMP type": ("ingress", GROUP, {}, {"ingress": [listed(-1, protocol="icmp")]}, rule(0, protocol="icmp")),
    "the group itself": ("ingress", GROUP, {}, {"ingress": [listed(80, itself=True)]}, rule(80)),
    "in as well as out": ("ingress", GROUP, {}, {"ingress": [ALL_TRAFFIC], "egress": [ALL_TRAFFIC]}, ALL_OUT),
    "in, beside an old out": (
        "ingress",
        "aws_network_acl",
        {"egress": ACL_ENTRY},
        {"ingress": ACL_ENTRY, "egress": ACL_ENTRY},
        acl_rule(True),
    ),
    "out, beside an in": (
        "egress",
        "aws_network_acl",
        {},
        {"ingress": ACL_ENTRY, "egress": ACL_ENTRY},
        acl_rule(False),
    ),
    "another group's port": ("ingress", GROUP, {}, {"ingress": [listed(22)]}, rule(22, of="p-2")),
    "the reverse of another group's rule": (
        "ingress",
        GROUP,
        {},
        {"ingress": [listed(22, cidrs=(), groups=["p-2"])]},
        rule(22, cidr=None, of="p-2", source="p-1"),
    ),
    "an attached policy": ("arns", ROLE, {}, {"arns": ["arn:admin", "arn:logs"]}, ATTACHED),
    "the policy of a user of the same name": (
        "arns",
        ROLE,
        {},
        {"arns": ["arn:admin"]},
        ("aws_iam_user_policy_attachment", {"user": "p-1", "policy_arn": "arn:admin"}),
    ),
    "a bucket policy": ("policy", BUCKET, {"policy": ""}, {"policy": '{"Principal": "*"}'}, VERSIONING),
    "versioning turned off": (
        "versioning",
        BUCKET,
        {"versioning": [{"enabled": True}]},
        {"versioning": [{"enabled": False}]},
    ),
    "a removed tag": ("tags", "t", {"tags": {"a": "b"}}, {"tags": {}}),
    "scaled to nothing": ("desired_count", "t", {"desired_count": 2}, {"desired_count": 0}),
    "an overwritten file": ("etag", "t", {"etag": "a" * 32}, {"etag": "b" * 32}),
    "a kubernetes label": ("metadata", "t", {"metadata": [POD]}, {"metadata": [POD | {"labels": {"a": "b"}}]}),
}


@pytest.mark.parametrize("case", UNTOUCHED)
def test_an_untouched_object_has_no_drift(case):
    assert refreshed(*UNTOUCHED[case]) == ([], [])


@pytest.mark.parametrize("case", BY_HAND)
def test_a_change_by_hand_is_drift_that_an_apply_only_records(case):
    attribute, *situation = BY_HAND[case]
    (change,) = refreshed(*situation).changes
    assert (change.finding.attributes, effect(change)) == ((attribute,), "an apply only records this")


def test_what_a_destroyed_child_leaves_behind_is_told_apart_from_a_configured_rule():
    old, now = {"ingress": [listed(80), listed(443)]}, {"ingress": [listed(443)]}
    assert refreshed(GROUP, old, now, rule(443)) == ([], [Finding(f"{GROUP}.parent", "changed", ("ingress",))])
    (change,) = refreshed(GROUP, old, now, wanted=old).changes
    assert change.undone


def test_a_mirror_that_the_apply_would_remove_is_drift():
    (change,) = refreshed(GROUP, {}, {"ingress": [listed(80)]}, rule(80), wanted={"ingress": []}).changes
    assert change.undone


@pytest.mark.parametrize(
    ("wanted", "actions", "expected"),
    [
        ({"size": 1, "tags": {}}, None, "an apply undoes this"),
        ({"size": 3, "tags": {"c": "d"}}, None, "an apply undoes this"),
        ({}, ["delete", "create"], "an apply undoes this"),
        ({"size": 1}, None, "an apply only records tags, and undoes the rest"),
        ({"size": 1, "tags": {"a": "b", "c": "d"}}, None, "an apply only records tags, and undoes the rest"),
        ({"other": 1}, None, "an apply only records this"),
    ],
)
def test_an_undo_is_promised_only_where_the_plan_has_it(wanted, actions, expected):
    (change,) = refreshed("t", {"size": 1}, {"size": 2, "tags": {"a": "b"}}, wanted=wanted, actions=actions).changes
    assert effect(change) == expected


def test_a_deleted_object_comes_back_only_if_it_is_configured():
    gone = [entry(f"t.{name}", "delete", before={"id": "1", "size": 1}) for name in "ab"]
    again = entry("t.a", "create", after={"size": 1})
    plan = plan_of(again, resource_drift=gone)
    assert [change.undone for change in find_drift(plan).changes] == [True, False]
    assert only_undoes_drift(plan)
    new_output = {"o": {"actions": ["create"], "after": 1}}
    assert not only_undoes_drift(plan_of(again, resource_drift=gone, output_changes=new_output))
    assert not only_undoes_drift(plan_of(entry("t.a", "create", after={"size": 2}), resource_drift=gone))
    assert not only_undoes_drift(plan_of(again, entry("t.c", "create"), resource_drift=gone))
