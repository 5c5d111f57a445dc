import pytest

from kl.errors import InvalidInputError
from kl.scoped.file_targets import select_files
from tests.support.hcl_text import block, call, expand, forget, local, moved, output, r
from tests.support.trees import make_tree


@pytest.mark.parametrize(
    ("text", "targets"),
    [
        (r("a") + block('data "t" "d"') + call("new") + local(x=1), ["@a", "data.t.d", "module.new"]),
        (moved('@x["a b"]', "module.one.@y"), ['@x["a b"]', "module.one.@y"]),
        (forget("@x") + forget("module.one.@x") + forget("module.many.@x"), ["@x", "module.one.@x", "module.many"]),
        (block("import", to="@x[each.key]") + block("import", to='@y["${each.key}"]'), ["@x", "@y"]),
        (block("import", to="module.many[each.key].@x"), ["module.many"]),
        (r("renamed"), ["@renamed", "@old", "@older"]),
    ],
)
def test_a_file_stands_for_what_it_declares_and_names(tmp_path, text, targets):
    others = call("one") + call("many", count=2) + moved("@old", "@renamed") + moved("@older", "@old")
    tree = make_tree(tmp_path, {"x.tf": text, "main.tf": others + moved("@p", "@q"), "m/main.tf": ""})
    selection = select_files(tree, ["x.tf", tmp_path / "x.tf"])
    assert selection.targets == list(map(expand, targets))
    assert "cannot see a block that was deleted from x.tf:" in selection.notes[0]


def test_a_json_file_gives_targets_although_another_file_is_broken(tmp_path):
    text = '{"resource": {"t": {"a": {}}}, "moved": [{"from": "t.old", "to": "t.a"}]}'
    tree = make_tree(tmp_path, {"x.tf.json": text, "broken.tf": "moved {"})
    assert select_files(tree, ["x.tf.json"]).targets == ["t.a", "t.old"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("empty.tf", "nothing to target"),
        ("values.tf", "nothing to target"),
        ("missing.tf", "no such file"),
        ("m", "no such file"),
        ("m/main.tf", "not in the root module"),
        ("a.tfvars", "not a file that this binary loads"),
        ("a.tofu", "not a file that this binary loads"),
        ("broken.tf", "cannot be parsed near line"),
        ("broken.tf.json", "cannot be parsed"),
        ("moves.tf", "no valid address"),
    ],
)
def test_a_file_that_gives_no_target_is_refused_even_beside_one_that_does(tmp_path, name, message):
    files = {"empty.tf": "", "values.tf": local(x=1) + output("o", 1), "m/main.tf": r("a"), "a.tfvars": "x = 1"}
    files |= {"a.tofu": r("t"), "broken.tf": "resource {", "broken.tf.json": '{"resource": 1}', "moves.tf": "moved {}"}
    with pytest.raises(InvalidInputError, match=message):
        select_files(make_tree(tmp_path, files | {"good.tf": r("a")}), ["good.tf", name])
