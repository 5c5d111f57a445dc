import pytest

from kl.core.plan_text import moved_block
from kl.plan.renames import Rename, find_renames
from tests.support.plans import entry, plan_of

SETTINGS = {"name": "logs", "size": 10, "tags": {"team": "a"}, "zone": None}


def gone(address, values=SETTINGS, reason="delete_because_no_resource_config", **extra):
    return entry(address, "delete", before=values | {"id": address}, action_reason=reason, **extra)


def new(address, values=SETTINGS):
    return entry(address, "create", after=values)


def renames(*entries, calls=(), **members):
    configuration = {"root_module": {"module_calls": {name: {} for name in calls}}}
    return find_renames(plan_of(*entries, configuration=configuration, **members))


def test_a_look_alike_gets_its_moved_block():
    (rename,) = renames(gone("disk.a"), new("disk.b"))
    assert moved_block(rename) == "moved {\n  from = disk.a\n  to   = disk.b\n}"


def test_one_edited_setting_still_looks_alike():
    assert renames(gone("disk.a"), new("disk.b", SETTINGS | {"size": 20})) == [Rename("disk.a", "disk.b")]


def test_other_objects_do_not():
    assert renames(gone("disk.a"), new("bucket.b")) == []
    assert renames(gone("disk.a"), new("disk.b", SETTINGS | {"name": "db", "size": 5})) == []
    assert renames(gone("disk.a", {"input": {"k": 1}}), new("disk.b", {"input": None})) == []
    assert renames(gone("disk.a", deposed="00ab"), new("disk.b")) == []
    assert renames(gone("disk.a"), new("disk.b"), resource_drift=[gone("disk.b")]) == []


def test_each_object_is_used_once_by_its_best_match():
    found = renames(gone("disk.a"), new("disk.b", SETTINGS | {"size": 20}), new("disk.c"))
    assert found == [Rename("disk.a", "disk.c")]


def test_count_to_for_each_is_matched_by_value():
    olds = [gone(f"disk.a[{n}]", {"name": name}, "delete_because_wrong_repetition") for n, name in enumerate("yx")]
    news = [new(f'disk.a["{name}"]', {"name": name}) for name in "xy"]
    assert renames(*olds, *news) == [Rename("disk.a[1]", 'disk.a["x"]'), Rename("disk.a[0]", 'disk.a["y"]')]


def test_a_block_that_is_still_declared_moves_by_instance():
    found = renames(gone("disk.a[0]", reason="delete_because_count_index"), new("disk.b[0]"))
    assert found == [Rename("disk.a[0]", "disk.b[0]")]


def test_a_renamed_module_is_one_move_unless_the_old_call_remains():
    entries = [gone("module.a.disk.x"), gone("module.a.net.y"), new("module.b.disk.x"), new("module.b.net.y")]
    assert renames(*entries, calls=["b"]) == [Rename("module.a", "module.b", 2)]
    assert [rename.old for rename in renames(*entries, calls=["a", "b"])] == ["module.a.disk.x", "module.a.net.y"]


def test_thousands_of_equal_instances_are_one_move():
    entries = [make(f"disk.{name}[{n}]") for make, name in ((gone, "a"), (new, "b")) for n in range(3000)]
    assert renames(*entries) == [Rename("disk.a", "disk.b", 3000)]


def test_thousands_of_different_objects_each_find_their_own():
    olds = [gone(f"disk.a{n}", SETTINGS | {"name": f"n{n}"}) for n in range(3000)]
    news = [new(f"disk.b{n}", SETTINGS | {"name": f"n{2999 - n}"}) for n in range(3000)]
    assert renames(*olds, *news) == [Rename(f"disk.a{2999 - n}", f"disk.b{n}") for n in range(3000)]


TAGS = {"tags_all": {"Env": "prod", "Owner": "platform", "Stack": "iam"}, "region": "us-east-1"}


def was(address, identifier, **values):
    return entry(address, "delete", before=TAGS | values | {"id": identifier})


def will_be(address, *unknown, **values):
    created = entry(address, "create", after=TAGS | values)
    created["change"]["after_unknown"] = dict.fromkeys(("id", *unknown), True)
    return created


def moves(*entries, needs=None):
    """`needs` gives the recorded dependencies of each old object."""
    stored = [
        {"address": each["address"], "mode": "managed", "depends_on": (needs or {}).get(each["address"], [])}
        for each in entries
        if each["change"]["before"]
    ]
    found = renames(*entries, prior_state={"values": {"root_module": {"resources": stored}}})
    return {rename.old: rename.new for rename in found}


USERS = [was("user.leaver", "leaver", name="leaver", path="/"), will_be("user.joiner", name="joiner", path="/")]
DIFFERENT = {
    "another name": USERS,
    "another address range": [was("net.a", "1", cidr="10.0.0.0/24"), will_be("net.b", cidr="10.0.1.0/24")],
    "another Name tag": [was("net.a", "1", tags={"Name": "a"}), will_be("net.b", tags={"Name": "b"})],
    "another port, and no name": [was("rule.a", "1", port=80, via="tcp"), will_be("rule.b", port=22, via="tcp")],
    "one name under another parent": [
        was("policy.a", "x:p", name="p", role="x"),
        will_be("policy.b", name="p", role="y"),
    ],
    "two equal candidates": [was("key.a", "1", size=1), will_be("key.b", size=1), will_be("key.c", size=1)],
    "another person's key": [was('password.p["ada"]', "none", length=9), will_be('password.p["bob"]', length=9)],
    "another person's module": [
        was('module.m["ada"].password.p', "none", length=9),
        will_be('module.m["bob"].password.p', length=9),
    ],
    "the password of another user": [*USERS, was("password.leaver", "none", n=9), will_be("password.joiner", n=9)],
    "the password in another user's module": [
        was("module.a.user.u", "a", name="a"),
        was("module.a.password.p", "none", n=9),
        will_be("module.b.user.u", name="b"),
        will_be("module.b.password.p", n=9),
    ],
    "a parent outside the state": [
        was("s3_bucket_versioning.a", "x", bucket="x", status="on"),
        will_be("s3_bucket_versioning.b", "bucket", status="on"),
    ],
    "nothing known, beside something new": [was("t.a", "1", input="x"), will_be("t.b", "input"), will_be("u.new")],
}


@pytest.mark.parametrize("case", DIFFERENT)
def test_different_objects_get_no_advice(case):
    assert moves(*DIFFERENT[case]) == {}


def test_a_child_moves_only_with_its_parent():
    needs = {"route.a": ["table.a"]}
    child = [was("route.a", "r-1", table="t-1", to="0.0.0.0/0"), will_be("route.b", "table", to="0.0.0.0/0")]
    old_parent, renamed, other = (
        was("table.a", "t-1", name="x"),
        will_be("table.b", name="x"),
        will_be("table.c", name="y"),
    )
    assert moves(old_parent, renamed, *child, needs=needs) == {"table.a": "table.b", "route.a": "route.b"}
    assert moves(old_parent, other, *child, needs=needs) == {}
    assert moves(old_parent, renamed, other, *child, needs=needs) == {"table.a": "table.b"}
    stays = entry("table.a", "no-op", before={"id": "t-1"}, after={"id": "t-1"})
    assert moves(stays, other, *child, needs=needs) == {}


def test_what_a_provider_fills_in_or_rewrites_does_not_hide_a_rename():
    old = was(
        "role.a", "w", name="w", trust='{"Action": "x", "Sid": ""}', arn="arn:w", inline=[{"name": "p"}], on=False
    )
    created = will_be("role.b", "arn", "inline", name="w", trust='{"Action":["x"]}', on=None, tags={"new": "tag"})
    assert moves(old, created, *USERS) == {"role.a": "role.b"}


def test_the_same_name_under_a_new_parent_is_another_object():
    stays = entry("bucket.a", "no-op", before={"id": "a"}, after={"id": "a"})
    files = was("file.a", "index", key="index", bucket="a"), will_be("file.b", "bucket", key="index")
    assert moves(stays, will_be("bucket.b", name="b"), *files, needs={"file.a": ["bucket.a"]}) == {}
