import json

import pytest

from kl.core.api.slices import Slice
from kl.core.slicing.units import AddressSet
from kl.server.model.conflicts import may_depend, merge_checks


@pytest.mark.parametrize(
    ("one", "other", "overlap"),
    [
        ("t.a", "t.ab", False),
        ("module.m.t.a", 'module.m["x.y"].t.a', True),
        ("module.m[0].t.a", "module.m[1].t.a", False),
        ("module.m", "module.m[1].module.n.t.a", True),
        ("module.m", "module.mm.t.a", False),
        ("module.m[0]", "module.m[1].t.a", False),
        ("module.m[0]", "module.m.t.a", True),
        ("module.m[0]", "module.m[0].module.n", True),
        ("module.m.module.n", "module.m.t.a", False),
        ("module.m.module.n", "module.m.module.o", False),
        ("module.m", "output.m", False),
        ("module.m", "module.m[.t.a", False),
    ],
)
def test_addresses_overlap_the_same_way_from_either_side(one, other, overlap):
    assert (one in AddressSet([other]), other in AddressSet([one])) == (overlap, overlap)


@pytest.mark.parametrize(
    ("row", "possible"),
    [("t.y", True), ("module.n[1].t.y", True), ("module.m[0].module.k.t.y", True), ("module.m[1].t.y", False)],
)
def test_only_another_instance_of_the_same_call_cannot_be_a_dependent(row, possible):
    assert may_depend(row, "module.m[0].t.x") == possible


def test_check_results_of_instances_outside_a_slice_keep_their_verdict():
    def results(status, **objects):
        listed = [{"object_addr": f'module.m["{key}"].t.x', "status": each} for key, each in objects.items()]
        return json.dumps([{"config_addr": "module.m.t.x", "status": status, "objects": listed}]).encode()

    stored, in_slice = (
        results("fail", a="fail", b="fail", gone="pass"),
        Slice("kl-slice-00000000", "", 1, ['module.m["a"]', 'module.m["gone"]']),
    )
    merged = merge_checks(stored, results("pass", a="pass"), in_slice)
    assert json.loads(merged) == json.loads(results("fail", a="pass", b="fail"))
    assert merge_checks(merged, results("pass", a="pass"), in_slice) is None
    assert merge_checks(stored, results("unknown"), in_slice) is None
