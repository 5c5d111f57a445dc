"""Slices as they are served, and which scopes may start."""

import re

import pytest

from kl.core.api import holds
from kl.core.api.slices import BLOCKS, ListBlocks
from kl.errors import InvalidInputError, LockedError, StalePlanError, WrongLockError
from tests.support.slices import Slices

FIRST, SECOND = 'module.m["a"].@x', 'module.m["b"].@x'


@pytest.fixture
def slices(any_server, tenant):
    return Slices(any_server, f"{tenant}/prod/app")


def test_a_slice_holds_its_units_as_they_were_when_it_was_cut(slices):
    slices.store({"@a": 1, "@b<@a": 1, f"{FIRST}<@a,module.m.@y": 1, SECOND: 1, "output.o": 1, "output.p": 1})
    assert slices.graph().units == {
        "terraform_data.a": [],
        "terraform_data.b": ["terraform_data.a"],
        "module.m": ["terraform_data.a"],
        "output.o": [],
        "output.p": [],
    }
    with slices.run(slices.scope("@a module.m output.o @absent"), "plan") as plan:
        slices.apply("@a", {"@a": 2}, writes="@a")
        served = plan.read()
    assert (served["serial"], served["lineage"], plan.started.slice_resources) == (1, plan.lineage, 3)
    assert slices.values(served) == {"@a": 1, FIRST: 1, SECOND: 1, "output.o": 1}
    with pytest.raises(WrongLockError):
        plan.read()


def test_a_slice_can_be_blocks_and_instances_inside_a_call(slices):
    odd, deep = 'module.m["100%_!é"].@x', 'module.m["a"].module.n[0].@y'
    rows = dict.fromkeys([FIRST, SECOND, odd, deep, "module.mm.@x"], 1)
    slices.store({**rows, "module.k.@z<module.m.@x": 1})
    listed = slices.server.api.call(BLOCKS, ListBlocks(slices.state, 1, ["module.m", "module.k"])).blocks
    assert listed == {
        "module.m.terraform_data.x": [],
        "module.m.module.n.terraform_data.y": [],
        "module.k.terraform_data.z": ["module.m.terraform_data.x"],
    }
    for units, expected in [
        ('module.m["a"]', {FIRST, deep}),
        ("module.m.@x", {FIRST, SECOND, odd}),
        (f"{odd} module.m.module.n", {odd, deep}),
        (" ".join(f'module.m["{key}"].@x' for key in "bcdefghijklmnopqrstuvwxyz"), {SECOND}),
    ]:
        with slices.run(slices.scope(units), "plan") as plan:
            assert (set(slices.values(plan.read())), plan.started.slice_resources) == (expected, len(expected))
    # The rows of the call that the slice left out are not taken for deleted.
    slices.apply(FIRST, {FIRST: 2}, writes=FIRST)
    assert slices.values() == rows | {FIRST: 2, "module.k.@z": 1}


@pytest.mark.parametrize(
    ("held", "wanted", "clash"),
    [
        ({"writes": "@a"}, {"writes": "@a"}, "terraform_data.a"),
        ({"writes": "@a"}, {"reads": "@a"}, "terraform_data.a"),
        ({"reads": "@a"}, {"removes": "@a"}, "terraform_data.a"),
        ({"reads": "@a"}, {"reads": "@a"}, None),
        ({"writes": FIRST}, {"writes": SECOND}, None),
        ({"writes": FIRST}, {"reads": "module.m.@x"}, "terraform_data.x"),
        ({"reads": "module.m.@x"}, {"writes": FIRST}, "terraform_data.x"),
        ({"writes": "module.m"}, {"reads": FIRST}, "module.m"),
        ({"writes": SECOND}, {"writes": 'module.m["a"]'}, None),
        ({"writes": f"{FIRST} output.o"}, {"writes": f"{SECOND} output.o"}, "output.o"),
    ],
)
def test_readers_share_and_writers_do_not(slices, held, wanted, clash):
    units = "@a module.m output.o"
    with slices.start(units, **held) as first:
        if clash:
            with pytest.raises(LockedError, match=f"{first.id} on \\S*{clash}"):
                slices.start(units, **wanted)
        else:
            slices.start(units, **wanted).end()
    slices.start(units, **wanted).end()


@pytest.mark.parametrize("scoped", [True, False])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"@read": 2}, "read has changed"),
        ({"@read": None}, "read has changed"),
        ({"@gone": 2}, "gone has changed"),
        ({"@new": 1}, "new has changed"),
        ({"output.o": 2}, "output.o has changed"),
        ({FIRST: 1}, "x has changed"),
        ({"@other<@gone": 1}, "other has come to depend on terraform_data.gone"),
        ({"@fresh<@gone": 1}, "fresh has come to depend"),
        ({"@user[1]<@gone": 1}, "user has come to depend"),
        ({"@user[0]<@gone": 2}, None),
        ({"@other<@read": 2}, None),
        ({"@read<@other": 1}, None),
    ],
)
def test_a_plan_is_stale_when_what_it_claims_or_pulls_away_has_changed(slices, change, cause, scoped):
    rows = {"@read": 1, "@gone": 1, "@other": 1, "@user[0]<@gone": 1, "output.o": 1}
    slices.store(rows)
    units = "@read @gone @new module.m output.o"
    scope = slices.scope(units, reads="@read module.m.@x", writes="@new output.o", removes="@gone")
    ((name, _),) = change.items()
    rows = {key: value for key, value in rows.items() if key.partition("<")[0] != name.partition("<")[0]} | change
    if scoped:
        slices.apply(f"{units} @other @user @fresh", rows, writes=re.sub(r"(\[\d])?(<.*)?$", "", name))
    else:
        slices.store(rows)
    if cause:
        with pytest.raises(StalePlanError, match=cause):
            slices.run(scope)
    else:
        slices.run(scope).end()


@pytest.mark.parametrize(("key", "stale"), [("a", True), ("b", False)])
def test_a_dependent_in_another_instance_of_the_module_does_not_count(slices, key, stale):
    slices.store({FIRST: 1, SECOND: 1})
    scope = slices.scope("module.m", removes=FIRST)
    slices.store({FIRST: 1, SECOND: 1, f'module.m["{key}"].@y<module.m.@x': 1})
    if stale:
        with pytest.raises(StalePlanError, match="come to depend"):
            slices.run(scope)
    else:
        slices.run(scope).end()


def test_a_plan_cannot_be_replayed_even_if_its_rows_are_as_they_were(slices):
    scope = slices.scope("@a", writes="@a")
    with slices.run(scope) as run:
        run.save({"@a": 1})
    slices.apply("@a", {}, removes="@a")
    with pytest.raises(StalePlanError, match="applied already"):
        slices.run(scope)


def test_a_plan_does_not_outlive_its_state(slices):
    slices.store({"@a": 1})
    scope = slices.scope("@a", writes="@a")
    slices.server.http.delete(slices.address).raise_for_status()
    slices.store({"@a": 1}, lineage="another")
    with pytest.raises(StalePlanError, match="deleted or replaced"):
        slices.run(scope)


def test_a_stale_plan_gets_no_soft_lock(slices):
    scope = slices.scope("@a", writes="@a")
    slices.store({"@a": 1})
    with pytest.raises(StalePlanError):
        slices.server.api.call(holds.SOFT_LOCK, holds.TakeSoftLock(slices.state, "job", scope=scope))


def test_a_claim_outside_the_slice_is_refused(slices):
    with pytest.raises(InvalidInputError, match="outside its slice"):
        slices.start("@a", writes="@b")
