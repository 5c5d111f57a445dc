"""Layered values take time in proportion to their code, or stop at the budget."""

import pytest

from kl.config import evaluator
from kl.config.evaluator import Evaluator, RunValues, TooComplexError
from kl.config.parser import parse_expression
from kl.config.references import Site
from kl.core.slicing.units import Unit
from tests.support.hcl_text import block, call, local
from tests.support.trees import make_tree


def layered(tmp_path, layer, depth, first='{ dir = "${path.module}/x" }'):
    layers = {f"l{n + 1}": layer.replace("@", f"local.l{n}") for n in range(depth)}
    typed = block('variable "v"', type="map(" * depth + "any" + ")" * depth) + block('output "o"', value="var.v")
    files = {"main.tf": local(l0=first, **layers) + call("m", v=f"local.l{depth}"), "m/main.tf": typed}
    values = Evaluator(make_tree(tmp_path, files), RunValues({}))
    found = values.at(Unit((), "local.l0"), Site(parse_expression("module.m.o", "")))
    return {leaf if isinstance(leaf, str) else leaf.from_path for _, leaf in values.leaves(found, "")}


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ("true ? merge(@, { parent = { value = @ } }) : merge(@, { parent = { value = @ } })", {"./x"}),
        ("{ a = @, b = @ }", {"./x"}),
        ("{ for k, v in { for k, v in { a = @, b = @ } : k => v } : k => v }", {"./x"}),
        ("flatten([@, @])", {"./x"}),
        ("{ for k in [1] : k => [@, @]... }", {"./x"}),
        ("chunklist([@, @], 1)", {True}),
    ],
)
def test_forty_layers_that_each_read_the_last_twice(tmp_path, layer, expected):
    assert layered(tmp_path, layer, 40) == expected


@pytest.mark.parametrize("layer", ['"${@}${@}"', 'true ? "${@}a" : "${@}b"'])
def test_strings_that_double_become_unknown(tmp_path, layer):
    assert layered(tmp_path, layer, 40, "path.module") == {True}


def test_past_the_budget_or_the_stack_it_stops(tmp_path, monkeypatch):
    with pytest.raises(TooComplexError):
        layered(tmp_path, "[[[[[[[[@]]]]]]]]", 100)
    monkeypatch.setattr(evaluator, "_BUDGET", 0)
    with pytest.raises(TooComplexError):
        layered(tmp_path, 'true ? "${@}a" : "${@}b"', 14, "path.module")
