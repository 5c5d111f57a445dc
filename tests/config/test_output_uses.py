"""Which outputs of a remote state count as used. None stands for all."""

import pytest

from kl.config.output_uses import outputs_used
from kl.core.slicing.units import Unit
from tests.support.hcl_text import block, call, output, r, variable
from tests.support.trees import make_tree

UP = "data.terraform_remote_state.up"
READ = block('data "terraform_remote_state" "up"', backend='"local"')
EACH = block('data "terraform_remote_state" "up"', backend='"local"', for_each="var.all")


def local(value):
    return block("locals", net=value)


@pytest.mark.parametrize(
    ("main", "child", "expected"),
    [
        (READ + r("a", f"{UP}.outputs.id.deep") + r("b", f'{UP}["outputs"]["zone"]'), "", {"id", "zone"}),
        (READ + r("a", f'try({UP}.outputs.new, lookup({UP}.outputs, "old", 1))'), "", {"new", "old"}),
        (READ + r("a", f"{UP}.backend", depends_on=f"[{UP}]"), "", set()),
        (READ + r("a", f"{UP}.outputs[var.name]"), "", None),
        (READ + r("a", f"lookup({UP}.outputs, var.name, 1)"), "", None),
        (READ + r("a", UP), "", None),
        (READ + output("all", f"{UP}.outputs"), "", None),
        (READ + r("a", f"[for each in {UP}.outputs : each]"), "", None),
        (EACH + r("a", f'{UP}["outputs"].outputs.id') + r("b", f"{UP}[var.k].outputs.zone"), "", {"id", "zone"}),
        (EACH + r("a", f"{UP}[*].outputs.id"), "", {"id"}),
        (EACH + r("a", f"values({UP})"), "", None),
        (READ + local(f"{UP}.outputs") + r("a", "local.net.id"), "", {"id"}),
        (READ + local(UP) + r("a", "local.net.outputs.id"), "", {"id"}),
        (READ + local(f"merge({UP}.outputs)") + r("a", "local.net.id"), "", None),
        (READ + local(f"{UP}.outputs") + r("a", "local.net"), "", None),
        (READ + local(f"{UP}.outputs") + call("m", for_each="local.net"), "", None),
        (READ + call("m", v=f"{UP}.outputs"), variable("v") + r("a", "var.v.id"), {"id"}),
        (READ + call("m", v=f"{UP}.outputs") + r("a", "module.m.o.id"), variable("v") + output("o", "var.v"), {"id"}),
        (READ + call("m", v=f"{UP}.outputs") + r("a", "module.m"), variable("v") + output("o", "var.v"), None),
    ],
)
def test_outputs_are_followed_through_what_only_passes_them_on(tmp_path, main, child, expected):
    assert outputs_used(make_tree(tmp_path, {"main.tf": main, "m/main.tf": child}), Unit.of(UP)) == expected


def test_only_planned_blocks_count(tmp_path):
    tree = make_tree(tmp_path, READ + block("locals", a=f"{UP}.outputs.a", b=f"{UP}.outputs.b"))
    assert outputs_used(tree, Unit.of(UP), {Unit.of("local.b")}) == {"b"}
