import json

import pytest

from kl.core.addresses import Address
from kl.core.api.slices import Slice
from kl.core.slicing.units import Unit
from kl.plan.json_reader import read_plan
from kl.scoped.plan_scope import maybe_empty_upstream, outside_the_slice, scope_of
from tests.support.hcl_text import block, call, expand, output, r, variable
from tests.support.trees import make_tree

SLICE = Slice("kl-slice-00000000", "", 1, ["t.a", "t.b", "t.c", "data.t.d", "module.m", "output.o", "output.same"])


def change(address, *actions, importing=None, **members):
    mode = "data" if address.startswith("data.") else "managed"
    members["module_address"] = Address.parse(address).module_path
    return {"address": address, "mode": mode, "change": {"actions": actions, "importing": importing}, **members}


def plan_of(*changes, **members):
    document = {"format_version": "1.2", "planned_values": {}, "errored": False, "resource_changes": changes}
    return read_plan(json.dumps(document | members).encode(), "plan", unedited=True)


def claims(*changes, maybe_empty=(), destroyed=(), dependencies=(), **members):
    scope = scope_of(
        plan_of(*changes, **members),
        SLICE,
        maybe_empty=map(Unit.of, maybe_empty),
        destroyed=map(Address.parse, destroyed),
        dependencies=lambda _: map(Unit.of, dependencies),
    )
    return scope.reads, scope.writes, scope.removes


def test_a_delete_reads_its_dependencies_in_its_own_module_instance():
    found = claims(change('module.m["k"].t.x', "delete"), dependencies=["t.a", "module.m.t.y", "module.n.t.y"])
    assert found[0] == ['module.m["k"].t.y', "module.n.t.y", "t.a"]


def test_rows_are_read_written_or_removed_by_their_actions():
    assert claims(
        change("t.a", "no-op"),
        change("t.b[0]", "no-op"),
        change("t.b[1]", "create"),
        change('module.m["x.y"].t.n["]"]', "create", "delete"),
        change("data.t.d", "read"),
        output_changes={"o": {"actions": ["update"]}, "same": {"actions": ["no-op"]}},
    ) == (["t.a"], ['module.m["x.y"].t.n', "output.o", "t.b"], ['module.m["x.y"].t.n'])


def test_imports_and_both_ends_of_a_move_are_writes():
    moved, imported = change("t.b", "no-op", previous_address="t.a[0]"), change("t.c", "no-op", importing={"id": "1"})
    assert claims(moved, imported) == ([], ["t.a", "t.b", "t.c"], ["t.a"])


def test_a_refresh_only_plan_writes_what_drifted():
    assert claims(resource_drift=[change("t.a", "update")])[1] == ["t.a"]


def test_a_row_that_lost_an_object_outside_is_written():
    assert claims(change("t.a[0]", "no-op"), resource_drift=[change("t.a[1]", "delete")])[:2] == ([], ["t.a"])


def test_a_destroy_claims_its_targets_because_its_plan_hides_moves():
    found = claims(change("t.b", "delete"), destroyed=["t.a[0]", "t.b", "module.m[1]", "data.t.d"])
    assert found == ([], ["module.m[1]", "t.a", "t.b"], ["t.b"])


def test_a_block_with_no_instance_is_read_in_each_planned_module_instance():
    reads, _, _ = claims(change("module.m[1].t.x", "update"), maybe_empty=["t.a", "module.m.t.x", "module.m.t.none"])
    assert reads == ["module.m[1].t.none", "t.a"]


@pytest.mark.parametrize("stray", [change("t.stray", "create"), change("data.t.stray", "read")])
def test_a_plan_that_leaves_its_slice_is_found(stray):
    inside = change("module.m[1].t.x[0]", "create")
    assert outside_the_slice(plan_of(inside), SLICE) is None
    assert outside_the_slice(plan_of(inside, stray), SLICE) == stray["address"]


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("@a", ["module.m.@flag", "@first"]),
        ("module.m.@plain", ["@second"]),
        ("module.m", ["module.m.@flag", "module.m.@other", "@first", "@second"]),
        ("module.many[0].@plain", ["module.many.@plain", "@gate"]),
        ("p_thing.x", ["@cluster"]),
        ("module.gone.@x", []),
    ],
)
def test_only_blocks_upstream_of_the_target_count_as_read(tmp_path, target, expected):
    module = variable("x") + variable("y") + r("flag", "var.x", count=0) + r("other", count=0) + r("plain", "var.y")
    root = r("a", "module.m.flags") + call("m", x="@first", y="@second") + call("many", count="length(@gate)")
    root += block('provider "p"', host="@cluster") + block('resource "p_thing" "x"')
    root += "".join(r(name, count=0) for name in ("first", "second", "gate", "cluster", "unrelated"))
    tree = make_tree(tmp_path, {"main.tf": root, "m/main.tf": module + output("flags", "@flag")})
    found = maybe_empty_upstream(tree.graph, [Unit.of(expand(target))])
    assert sorted(map(str, found)) == list(map(expand, expected))
