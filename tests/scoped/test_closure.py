import pytest

from kl.core.slicing.units import Unit
from kl.scoped.closure import Closure, RunKind
from tests.support.hcl_text import block, call, expand, forget, local, moved, output, r, variable
from tests.support.trees import make_tree, stored_blocks

FIRST = block("lifecycle", create_before_destroy="true")
MODULE = variable("v") + r("in", "var.v") + output("made", "@in.id") + output("echo", "var.v")


@pytest.fixture
def kept(tmp_path):
    def names(files, target="@a", stored=None, **options):
        files = {"main.tf": files} if isinstance(files, str) else files
        graph = make_tree(tmp_path, {"m/main.tf": MODULE} | files).graph
        closure = Closure(graph, stored_blocks(stored), map(Unit.of, expand(target).split()), RunKind(**options))
        # Notices, and providers with no block, only pass edges on.
        shown = [unit for unit in closure.kept if not graph.ends(unit)]
        shown = [unit for unit in shown if unit.kind != "provider" or graph.is_declared(unit)]
        return {str(unit).replace("terraform_data.", "") for unit in shown}

    return names


@pytest.mark.parametrize(
    "expression",
    [
        "@b.id",
        "resource.@b.id",
        "@b[0].id",
        "@b[*].id",
        "@b.*.id",
        "@b.0.id",
        "(terraform_data\n . b . id)",
        '"x${@b.id}"',
        '"%{ if @b.id != "" }x%{ endif }"',
        '"%{ for x in @b }${x.id}%{ endfor }"',
        "<<-E\n  a ${@b.id}\n  E",
        "1 + @b.output",
        "!@b.output",
        "-@b.output",
        "1e3 * @b.output",
        "true ? 1 : @b.id",
        "[for x in @b : x if x]",
        "{ (@b.id) = 1 }",
        "[1][@b.output]",
        "max(@b[*].output...)",
        "(terraform_data # why\n .b.id)",
        "(terraform_data /* ] */ . // so\n b)",
        "provider::terraform::encode_expr(@b.id)",
    ],
)
def test_a_reference_is_found_in_any_expression(kept, expression):
    assert kept(r("a", expression) + r("b") + r("c")) == {"a", "b"}


@pytest.mark.parametrize("text", ['"@b.id"', '"$${@b.id}"', "1 # @b", "1 /* @b */", "{ x = 1 }.@b"])
def test_text_that_only_looks_like_a_reference_is_none(kept, text):
    assert kept(r("a", text) + r("b")) == {"a"}


def test_names_may_be_unicode_or_hold_dashes(kept):
    assert kept(r("a", "[@größe.id, @x-y.id]") + r("größe") + r("x-y") + r("x")) == {"a", "größe", "x-y"}


def test_locals_are_kept_one_by_one(kept):
    assert kept(r("a", "local.x") + local(x="@b.id", y="@c.id") + r("b") + r("c")) == {"a", "local.x", "b"}


def test_variables_providers_and_unknown_blocks_stay_with_what_they_read(kept):
    config = r("a") + variable("v") + block('provider "p"', url="@b.id") + block("novelty", x="@c.id")
    assert kept(config + r("b") + r("c") + r("d")) == {"a", "var.v", "provider.p", "settings.terraform", "b", "c"}


def test_stored_dependencies_and_dependent_orphans_are_kept(kept):
    stored = {"@a": ["@b"], "@gone": ["@a", "@c"], "@user": ["@a"], "@lone": []}
    assert kept(r("a") + r("b") + r("c") + r("user"), stored=stored) == {"a", "b", "gone", "c"}


def test_both_ends_of_a_chain_of_moves_are_kept(kept):
    assert kept(r("a") + moved("@x", "@y") + moved("@y", "@a") + moved("@p", "@q") + forget("@z")) == {"a", "x", "y"}


def test_an_import_keeps_what_its_id_reads(kept):
    assert kept(r("a") + r("b") + block("import", to="@a[each.key]", id="@b.id")) == {"a", "b"}


def test_destroy_takes_dependents_and_their_dependencies_only(kept):
    config = (
        r("a", "@base.id") + r("base") + r("b", "[local.x, @c.id]") + local(x="@a.id") + r("c") + r("d", "@base.id")
    )
    assert kept(config + r("old"), stored={"@old": ["@b"]}, destroy=True) == {"a", "base", "b", "local.x", "c", "old"}


@pytest.mark.parametrize(
    ("value", "extra"),
    [
        ("@a.id", {"output.o"}),
        ("[@a.id, @b.id]", set()),
        ("1", set()),
        ("module.m.made", set()),
        ("module.m", set()),
        ("module.m.echo", {"output.o", "module.m", "module.m.output.echo", "module.m.var.v"}),
    ],
)
def test_an_output_stays_when_the_binary_could_evaluate_it(kept, value, extra):
    assert kept(r("a") + r("b") + call("m", v="@a.id") + output("o", value)) == {"a"} | extra


@pytest.mark.parametrize(("value", "extra"), [("[@a.id, @b.id]", {"output.o", "b"}), ("[@a.id, local.x]", set())])
def test_an_output_that_the_apply_may_rewrite_stays_with_its_inputs(kept, value, extra):
    assert kept(r("a") + r("b") + local(x="@b.id") + output("o", value), drops_unchanged=True) == {"a"} | extra


def test_a_dependent_that_passes_create_before_destroy_on_stays_however_far_it_is(kept):
    config = r("a") + r("plain", "@a.id") + local(x="@a.id") + r("far", "local.x", FIRST) + r("apart", 1, FIRST)
    assert kept(config, inherits_order=True) == {"a", "local.x", "far"}


def test_an_overridden_output_may_no_longer_read_outside(kept):
    files = {"main.tf": r("a") + r("b") + output("o", "@b.id"), "override.tf": output("o", "@a.id")}
    assert "output.o" in kept(files)


def test_a_data_source_inside_a_check_stays_with_it(kept):
    assert kept(block('check "c"', block('data "t" "d"', x="@a.id")) + r("a"), "data.t.d") == {
        "check.c",
        "data.t.d",
        "a",
    }


def test_a_json_file_stays_whole_with_what_it_may_read(kept):
    text = '{"resource": {"terraform_data": {"j": {"depends_on": ["@b"]}}}, "resource": [{"t": {"k": {}}}], "//": 1}'
    assert kept({"main.tf": r("a") + r("b") + r("c"), "x.tf.json": text}) == {"a", "j", "t.k", "b"}


def test_a_cycle_ends(kept):
    assert kept(r("a", "local.x") + local(x="local.y", y="local.x") + output("o", "[local.x, @a.id]")) == {
        "a",
        "local.x",
        "local.y",
        "output.o",
    }


def test_the_quoted_form_of_depends_on_is_a_reference(kept):
    assert kept(r("a", depends_on='["@b"]') + r("b") + r("c")) == {"a", "b"}


def test_a_dependent_passes_create_before_destroy_on_through_a_provider(kept):
    files = {
        "main.tf": r("a") + block('provider "p"', host="@a.id") + call("k", "./k") + block('resource "q_t" "n"', FIRST),
        "k/main.tf": block('resource "p_t" "n"', FIRST),
    }
    assert kept(files, inherits_order=True) == {"a", "provider.p", "module.k", "module.k.p_t.n"}


def resources(names):
    return {
        name for name in names if not {"var", "output"} & set(name.split(".")) and name.split(".")[-2:-1] != ["module"]
    }


INNER = variable("v") + r("x", "var.v") + r("y") + r("z", "@y.id") + output("x", "@x.id")


@pytest.mark.parametrize(
    ("main", "target", "expected"),
    [
        ("", "module.k.@z", {"module.k.z", "module.k.y", "b"}),
        (r("a", "module.k.x"), "@a", {"a", "module.k.x", "b"}),
        (r("a", "module.k"), "@a", {"a", "module.k.x", "module.k.y", "module.k.z", "module.k.gone", "base", "b"}),
        (r("a", "module.two[0].x") + call("two", "./k", count=1), "@a", {"a", "module.two.x"}),
        (call("two", "./k", depends_on="[@c]"), "module.two.@y", {"module.two.y", "c"}),
        (
            call("two", "./k"),
            "module.k.@y module.two.@x",
            {"module.k.y", "module.k.x", "module.two.y", "module.two.x", "b"},
        ),
        (moved("@old", "module.k.@y"), "module.k.@y", {"module.k.y", "old", "b"}),
        ("", "@base", {"base", "module.k.gone", "b"}),
    ],
)
def test_blocks_inside_modules_are_kept_one_by_one(kept, main, target, expected):
    files = {"main.tf": main + call("k", "./k", v="@b.id") + r("b") + r("c"), "k/main.tf": INNER}
    assert resources(kept(files, target, {"module.k.@gone": ["@base"], "@base": []})) == expected


def test_a_destroy_takes_only_the_dependents_inside_a_module(kept):
    files = {"main.tf": r("a") + call("k", "./k", v="@a.id") + r("c", "module.k.x"), "k/main.tf": INNER}
    assert resources(kept(files, destroy=True)) == {"a", "module.k.x", "c"}
