"""An outside change, followed through the applies that record it."""

import msgspec
import pytest

from kl.core.api.drift import UnacceptedChange
from kl.plan.unaccepted import track
from tests.plan.test_findings import GROUP, POD, listed, rule
from tests.support.plans import entry, plan_of


class Followed:
    """One object that has been changed from `old` to `now` by hand, after which an apply has recorded that."""

    def __init__(self, old, now, *children):
        self.stored, self.unaccepted = old, []
        assert self.check(now, *children, applies=True)

    def check(self, now, *children, applies=False, name="parent", object_id="p-1", configured=()):
        address = f"{GROUP}.{name}"
        old, new = ({"id": object_id} | side for side in (self.stored, now))
        objects = [(GROUP, name, new), *((kind, f"c{n}", values) for n, (kind, values) in enumerate(children))]
        resources = [{"address": f"{t}.{n}", "mode": "managed", "type": t, "values": v} for t, n, v in objects]
        plan = plan_of(
            entry(address, "no-op", before=new, after=new),
            resource_drift=[entry(address, "update", before=old, after=new)] if old != new else [],
            prior_state={"values": {"root_module": {"resources": resources}}},
        )
        tracked = track(plan, self.unaccepted, lambda _, path: path in configured)
        self.sent = msgspec.json.encode(tracked.unaccepted)
        self.unaccepted = msgspec.json.decode(self.sent, type=list[UnacceptedChange])
        self.stored = now if applies else self.stored
        findings = [change.finding for change in tracked.drift.changes] + tracked.drift.lost
        return [attribute for finding in findings for attribute in finding.attributes]


CHANGES = {
    "a value": ("size", "small", "Hunter2Secret"),
    "a switch": ("public", True, False),
    "a new tag": ("tags", {"a": "1"}, {"a": "1", "b": "2"}),
    "a lost tag": ("tags", {"a": "1", "b": "2"}, {"a": "1"}),
    "a first port": ("ingress", [], [listed(22)]),
    "values that other rules have": (
        "ingress",
        [listed(22, cidrs="a"), listed(80, cidrs="b")],
        [listed(22, cidrs="ab"), listed(80, cidrs="b")],
    ),
    "a setting in a block": ("disk", [{"iops": 1, "size": 1}], [{"iops": 2, "size": 1}]),
}


@pytest.mark.parametrize(("name", "old", "now"), CHANGES.values(), ids=CHANGES)
def test_it_stays_a_finding_until_it_is_reverted(name, old, now):
    followed = Followed({name: old}, {name: now})
    assert b"Hunter2" not in followed.sent
    assert followed.check({name: now}) == followed.check({name: now}, applies=True) == [name]
    assert followed.check({name: old}) == followed.check({name: old}) == []
    assert followed.check({name: now}) == [name]


@pytest.mark.parametrize(("name", "old", "now"), CHANGES.values(), ids=CHANGES)
def test_nothing_is_kept_once_an_apply_has_recorded_the_revert(name, old, now):
    followed = Followed({name: old}, {name: now})
    assert followed.check({name: old}, applies=True) == followed.check({name: old}) == followed.unaccepted == []


def test_a_second_change_does_not_make_the_first_one_the_accepted_value():
    followed = Followed({"size": 1}, {"size": 2})
    assert followed.check({"size": 3}, applies=True) == followed.check({"size": 2}, applies=True) == ["size"]
    assert followed.check({"size": 1}) == []


def test_a_rule_resource_ends_only_the_change_that_it_accounts_for():
    both = {"ingress": [listed(22), listed(3389), listed(443)]}
    followed = Followed({}, both, rule(443))
    assert followed.check(both, rule(443), rule(22)) == ["ingress"]
    assert followed.check(both, rule(443), rule(22), rule(3389)) == []


def test_the_configuration_ends_it_only_by_setting_the_changed_place():
    followed = Followed({"disk": [{"iops": 1, "size": 1}]}, {"disk": [{"iops": 2, "size": 1}]})
    followed.stored = grown = {"disk": [{"iops": 2, "size": 9}]}
    assert followed.check(grown, configured=[("disk", "size")]) == ["disk"]
    assert followed.check(grown, configured=[("disk", "iops")]) == []


def test_it_follows_a_moved_object_and_ends_with_a_replaced_one():
    followed = Followed({"size": 1}, {"size": 2})
    assert followed.check({"size": 2}, name="renamed") == ["size"]
    assert followed.check({"size": 2}, name="renamed", object_id="p-2") == []


def test_kubernetes_counters_neither_end_it_nor_keep_it():
    def pod(version, **labels):
        return {"metadata": [POD | {"resource_version": version, "labels": labels}]}

    followed = Followed(pod("1"), pod("2", by="hand"))
    assert followed.check(pod("3", by="hand"), applies=True) == ["metadata"]
    assert followed.check(pod("4")) == []


def test_a_tag_that_is_put_into_the_code_also_accounts_for_tags_all():
    now = {"tags_all": {"a": "1", "b": "2"}}
    followed = Followed({"tags_all": {"a": "1"}}, now)
    assert (followed.check(now), followed.check(now, configured=[("tags", "b")])) == (["tags_all"], [])
