"""Which keys an edit changes. No binary runs here: the property test holds the keys to what real binaries plan."""

import json
import os
import re

import pytest

from kl.changed.inputs import PlanInputs
from kl.changed.keys import keys_of
from kl.config.modules import Tree
from kl.errors import InvalidInputError
from tests.support.hcl_text import block, call, expand, local, moved, output, r, variable, write_files

LOCK = 'provider "registry.terraform.io/hashicorp/{}" {{\n version = "{}"\n hashes = ["{}"]\n}}\n'


def keys(directory, files, *flags, environ=None, release="terraform 1.15.5", workspace="default", state="t/e/s"):
    write_files(directory, files)
    calls = re.findall(r'module "(\w+)"', (directory / "main.tf").read_text())
    manifest = {"Modules": [{"Key": name, "Dir": "m"} for name in calls]}
    write_files(directory, {".terraform/modules/modules.json": json.dumps(manifest)})
    tree = Tree(directory, directory / ".terraform", tofu_files=False)
    return keys_of(PlanInputs(tree, flags, environ or {}, workspace, state), release)


def differing(before, after):
    def identity(found, address):
        return (block := found.blocks.get(address)) and (block.key, block.for_each)

    changed = [
        each for each in after.blocks.keys() - after.unread.keys() if identity(before, each) != identity(after, each)
    ]
    return " ".join(sorted(changed)).replace("terraform_data.", "@")


def test_a_condition_on_what_no_key_shows_is_evaluated_wherever_it_stands(tmp_path):
    def judged(kind, test):
        return block(kind, condition=test, error_message='"No."')

    module = block('variable "p"', judged("validation", 'var.p == "open"')) + r("a", "var.p")
    module += block('variable "q"', judged("validation", "var.q < plantimestamp()")) + r("off", "var.q", count=0)
    module += block('data "http" "in"') + block('output "o"', judged("precondition", "data.http.in.id"), value=1)
    root = block('data "http" "window"') + block('data "aws_caller_identity" "me"') + block('data "aws_partition" "p"')
    root += call("m", p="data.http.window.response_body", q=1) + output("o", "module.m.o")
    root += r("account", 1, block("lifecycle", judged("precondition", "data.aws_caller_identity.me.id == 1")))
    root += r("steady", 1, block("lifecycle", judged("precondition", "data.aws_partition.p.id == 1")))
    root += local(asserted="tobool(data.http.window.response_body)")
    root += block('variable "token"', judged("validation", "var.token != 2"), ephemeral="true", default=1)
    root += block('provider "aws"', token="var.token") + block('check "c"', judged("assert", "var.token != 3"))
    root += block('variable "pin"', ephemeral="true", type="number", default=1)
    found = keys(tmp_path, {"main.tf": root, "m/main.tf": module})
    assert found.guards == {"module.m.var.p", "module.m.output.o", expand("@account"), "local.asserted"}
    assert found.always.keys() == {"module.m.var.q", "var.token", "var.pin.type", "check.c"}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"a.tf": r("a")}, {"a.tf": None, "a_override.tf": r("a")}),
        ({"a.tf": r("a"), "b_override.tf": r("a", 2)}, {"b_override.tf": None, "b-override.tf": r("a", 2)}),
        ({"a.tf": block("terraform")}, {"a.tf": block("teraform")}),
    ],
)
def test_the_same_code_in_a_form_that_terraform_refuses_has_another_key(tmp_path, before, after):
    assert keys(tmp_path, {"main.tf": ""} | before).blocks != keys(tmp_path, after).blocks


@pytest.mark.parametrize(
    "files",
    [{"a.tf": block("locals", block("tags"))}, {"a.tf": block('locals "x"')}, {"terraform.tfvars": block("v", a=1)}],
)
def test_a_block_in_place_of_a_value_is_not_passed_over(tmp_path, files):
    with pytest.raises(InvalidInputError, match="takes only `name = value`"):
        keys(tmp_path, {"main.tf": variable("v")} | files)


def aws(type_, **arguments):
    return block(f'resource "aws_{type_}" "x"', **arguments)


def crossed_calls(first, second):
    """Which argument of a JSON call reads what is not known, so these two seem to form a circle."""
    m = {"source": "./m", "p": first, "q": "${module.n.o}"}
    n = {"source": "./m", "p": second, "q": "${module.m.o}"}
    return json.dumps({"module": {"m": m, "n": n}})


CROSSED = variable("p") + variable("q") + r("p", "var.p") + output("o", "var.p")
MODULE = variable("p") + variable("q") + r("p", "var.p") + r("q", "var.q") + output("o", "var.p")
TWO = r("other", '"1"')
PROVIDERS = aws("vpc") + block('resource "random_id" "x"') + TWO
# The files before, the files that change, and the blocks whose keys change.
EDITS = {
    "a comment": (r("a", '"1"'), "# note\n" + r("a", '  "1" # why'), ""),
    "another file": (r("a", '"1"') + TWO, {"main.tf": TWO, "b.tf": r("a", '"1"')}, ""),
    "a value": (r("a", '"1"') + TWO, r("a", '" 1"') + TWO, "@a"),
    "what a resource reads": (r("a", '"1"') + r("b", "@a.id"), r("a", '"2"') + r("b", "@a.id"), "@a"),
    "a chain of locals": (
        {"main.tf": local(x="local.y") + r("a", "local.x") + TWO, "y.tf": local(y=1)},
        {"y.tf": local(y=2)},
        "@a",
    ),
    "two locals swapped": (
        {"main.tf": r("a", "[local.x, local.y]"), "y.tf": local(x=1, y=2)},
        {"y.tf": local(x=2, y=1)},
        "@a",
    ),
    "one argument of a call": (
        {"main.tf": call("m", p=1, q=1) + call("n") + output("o", "module.m.o"), "m/main.tf": MODULE},
        call("m", p=2, q=1) + call("n") + output("o", "module.m.o"),
        "module.m.@p output.o",
    ),
    "a misspelt argument": (
        {"main.tf": call("m"), "m/main.tf": MODULE},
        call("m", pp=1),
        "module.m.@p module.m.@q",
    ),
    "a shared module": (
        {"main.tf": call("m") + call("n", q=1), "m/main.tf": MODULE},
        {"m/main.tf": MODULE.replace("= var.p", "= [var.p]", 1)},
        "module.m.@p module.n.@p",
    ),
    "a description": (
        variable("v") + r("a", "var.v"),
        block('variable "v"', default='""', description='"new"') + r("a", "var.v"),
        "",
    ),
    "a variable becomes sensitive": (
        variable("v") + r("a", "var.v"),
        block('variable "v"', default='""', sensitive="true") + r("a", "var.v"),
        "@a",
    ),
    "variables that validate each other": (
        {
            "main.tf": block('variable "v"', block("validation", condition="local.ok"), default=1) + r("a", "var.v"),
            "ok.tf": local(ok="var.v > 0"),
        },
        {"terraform.tfvars": "v = 2"},
        "@a",
    ),
    "an override": ({"main.tf": r("a", 1) + TWO}, {"a_override.tf": r("a", 2)}, "@a"),
    "JSON": (
        {"main.tf": TWO, "x.tf.json": '{"resource": {"terraform_data": {"a": {"input": "${file(\\"f\\")}"}}}}'},
        {"f": "new"},
        "@a",
    ),
    "a move between instances": (r("a", count=2) + TWO, r("a", count=2) + TWO + moved("@a[0]", "@a[1]"), "@a"),
    "a move of a call": (
        {"main.tf": call("m") + TWO, "m/main.tf": r("p")},
        {"moved.tf": moved("module.old", "module.m")},
        "module.m.@p",
    ),
    "a notice on another line": (r("a") + moved("@z", "@a"), "\n\n" + r("a") + moved("@z", "@a"), ""),
    "an import's id": (
        {"main.tf": r("a") + block("import", to="@a", id="local.id") + TWO, "id.tf": local(id=1)},
        {"id.tf": local(id=2)},
        "@a",
    ),
    "a file by a variable": (
        {"main.tf": call("m", p='"f"') + call("n", p='"g"'), "m/main.tf": variable("p") + r("p", "file(var.p)")},
        {"f": "new"},
        "module.m.@p",
    ),
    "a file in either branch": (r("a", 'true ? "" : filemd5("${path.module}/f")') + TWO, {"f": "new"}, "@a"),
    "a file for each key": (
        r("a", 'file("d/${each.value.n}.txt")', for_each='{ k = { n = "f" } }') + TWO,
        {"d/f.txt": "new"},
        "@a",
    ),
    "a file for each member of a set variable": (
        block('variable "s"', type="set(string)", default='["f"]') + r("a", "file(each.key)", for_each="var.s"),
        {"f": "new"},
        "@a",
    ),
    "a file that a variable's type fills in": (
        block('variable "v"', type='map(object({ f = optional(set(string), ["f"]) }))', default="{ k = {} }")
        + r("a", "[for key, _ in var.v.k.f : file(key)]"),
        {"f": "new"},
        "@a",
    ),
    "a file for each member of a list that becomes a set": (
        r("a", "file(each.key)", for_each='true ? ["f"] : toset([])'),
        {"f": "new"},
        "@a",
    ),
    "two arguments swapped between calls that read each other": (
        {"main.tf": '# module "m", module "n"', "m/main.tf": CROSSED, "calls.tf.json": crossed_calls(1, 2)},
        {"calls.tf.json": crossed_calls(2, 1)},
        "module.m.@p module.n.@p",
    ),
    "a file in a loop over path": (r("a", '[for path in ["f"] : file(path)]'), {"f": "new"}, "@a"),
    "a file in a template's loop": (r("a", '"%{ for var in ["f"] }${file(var)}%{ endfor }"'), {"f": "new"}, "@a"),
    "a file in a dynamic block": (
        r("a", None, block('dynamic "d"', block("content", x="file(d.value)"), for_each='["f"]')),
        {"f": "new"},
        "@a",
    ),
    "a file for the workspace": (r("a", 'file("${terraform.workspace}.yaml")'), {"default.yaml": "new"}, "@a"),
    "a file that appears": (r("a", 'fileexists("f")'), {"f": ""}, "@a"),
    "a file that is listed": (r("a", 'fileset(".", "d/**/*.txt")'), {"d/e/f.txt": ""}, "@a"),
    "a file that is not listed": (r("a", 'fileset(".", "d/*.txt")'), {"d/f.md": "", "d/e/f.txt": ""}, ""),
    "a file that a template reads": (
        {"main.tf": r("a", 'templatefile("t", {})'), "t": '${file("f")}'},
        {"f": "2"},
        "@a",
    ),
    "a file that a template in a value reads": (
        local(t='"$${file(\\"f\\")}"', plain='"$${x}"')
        + r("a", "templatestring(local.t, {})")
        + r("b", "templatestring(local.plain, { x = 1 })"),
        {"f": "new"},
        "@a",
    ),
    "a file that a YAML file names": (
        {"main.tf": r("a", 'file(yamldecode(file("c")).b.f)'), "c": "a: &a {f: one, g: two}\nb: {<<: *a}"},
        {"one": "new"},
        "@a",
    ),
    "another file that it names": (
        {"main.tf": r("a", 'file(yamldecode(file("c")).f)'), "c": "f: one\ng: two"},
        {"two": "new"},
        "",
    ),
    "a file that one of many JSON files names": (
        {
            "main.tf": local(all='merge([for f in fileset(".", "c/*") : jsondecode(file(f))]...)')
            + r("a", '[for s in flatten(values(local.all)) : file("${lower(trimsuffix(s.name, "!"))}.txt")]'),
            "c/1": '{"k": [[{"name": "F!"}]]}',
        },
        {"f.txt": "new"},
        "@a",
    ),
    "the checksum of an archive": (
        block('data "archive_file" "x"', source_dir='"src"', output_path='"${path.module}/x.zip"')
        + aws("thing", hash="filebase64sha256(data.archive_file.x.output_path)"),
        {"src/a": "new", "x.zip": "new"},
        "data.archive_file.x",
    ),
    "a package that only the apply reads": (aws("lambda_function", filename='title("f")'), {"F": "new"}, ""),
    "characters that look like a path": (
        local(s='title("./")') + block('resource "random_password" "x"', override_special="local.s"),
        {"f": "new"},
        "",
    ),
    "a chart": (
        {"main.tf": block('resource "helm_release" "x"', chart='"charts/x"') + TWO, "charts/x/values.yaml": "1"},
        {"charts/x/templates/new.yaml": "2"},
        "helm_release.x",
    ),
    "a folder handed to a module": (
        {"main.tf": call("m", p='"${path.root}/src"'), "m/main.tf": variable("p") + aws("thing", code="var.p")},
        {"src/index.js": "2"},
        "module.m.aws_thing.x",
    ),
    "a name that is a folder too": ({"main.tf": aws("vpc", name='"src"'), "src/a": "1"}, {"src/a": "2"}, ""),
    "the archive that a plan writes": (
        block('data "archive_file" "x"', source_dir='"src"', output_path='"${path.module}/x.zip"'),
        {"x.zip": "new"},
        "",
    ),
    "a provider's settings": (PROVIDERS, {"p.tf": block('provider "aws"', region='"eu"')}, "aws_vpc.x"),
    "a provider's settings, in a module": (
        {"main.tf": call("m"), "m/main.tf": PROVIDERS},
        {"p.tf": block('provider "aws"', region='"eu"')},
        "module.m.aws_vpc.x",
    ),
    "a provider's version": (
        {"main.tf": PROVIDERS, ".terraform.lock.hcl": LOCK.format("aws", 1, "a") + LOCK.format("random", 1, "a")},
        {".terraform.lock.hcl": LOCK.format("aws", 2, "a") + LOCK.format("random", 1, "another platform")},
        "aws_vpc.x",
    ),
    "the version behind a provider's function": (
        {
            "main.tf": output("o", 'provider::aws::arn_parse("")') + TWO,
            ".terraform.lock.hcl": LOCK.format("aws", 1, ""),
        },
        {".terraform.lock.hcl": LOCK.format("aws", 2, "")},
        "output.o",
    ),
    "the backend": (TWO, {"b.tf": block("terraform", block('backend "http"'), required_version='">= 1"')}, ""),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_changes_the_keys_of_what_it_decides_and_no_others(tmp_path, name):
    files, edit, expected = EDITS[name]
    before = keys(tmp_path, files)
    after = keys(tmp_path, edit)
    assert differing(before, after) == expected
    assert not after.always | after.if_stored


def test_a_variable_comes_from_the_last_source_that_sets_it(tmp_path):
    def key(files, *flags, **environ):
        return keys(tmp_path, files, *flags, environ=environ).blocks["terraform_data.a"].key

    write_files(tmp_path, block('variable "v"', type="number", default=0) + r("a", "var.v"))
    plain = [key({}, f"-var=v={number}") for number in range(8)]
    assert len(set(plain)) == 8
    assert key({}, TF_VAR_v="1") == plain[1]
    assert key({"terraform.tfvars": "v = 2"}, TF_VAR_v="1") == plain[2]
    assert key({"terraform.tfvars.json": '{"v": 3}'}) == plain[3]
    assert key({"b.auto.tfvars": "v = 4", "a.auto.tfvars.json": '{"v": 9}'}) == plain[4]
    assert key({"given": 'v = "5"'}, "-var=v=6", "-var-file=given") == plain[5]
    assert key({}, "-var-file=given", "-var=v=6") == plain[6]


def test_a_file_that_is_named_by_an_absolute_path_counts(tmp_path):
    files = {"main.tf": aws("thing", content_file=f'"{tmp_path}/f"') + aws("iam_role", path='"/"'), "f": "1"}
    before, after = keys(tmp_path, files), keys(tmp_path, {"f": "2"})
    assert (differing(before, after), after.if_stored) == ("aws_thing.x", {})


def test_permissions_count_only_for_an_archive_that_records_them(tmp_path):
    config = block('data "archive_file" "folder"', source_dir='"src"')
    config += block('data "archive_file" "one"', source_file='"src/a.py"')
    config += block('data "archive_file" "fixed"', source_dir='"src"', output_file_mode='"0644"')
    before = keys(tmp_path, {"main.tf": config + block('resource "helm_release" "x"', chart='"src"'), "src/a.py": ""})
    (tmp_path / "src/a.py").chmod(0o400)
    assert differing(before, keys(tmp_path, {})) == "data.archive_file.folder data.archive_file.one"


def test_the_surroundings_are_in_the_keys(tmp_path):
    files = PROVIDERS + r("here", "abspath(path.root)")
    before = keys(tmp_path / "one", files)
    everything = "aws_vpc.x random_id.x @here @other"
    assert differing(before, keys(tmp_path / "two", files)) == "@here"
    assert differing(before, keys(tmp_path / "one", {}, release="tofu 1.11.5")) == everything
    assert differing(before, keys(tmp_path / "one", {}, workspace="prod")) == everything
    for name, expected in [
        ("AWS_REGION", "aws_vpc.x"),
        ("TF_AWS_DEFAULT_TAGS_a", "aws_vpc.x"),
        ("AWS_SESSION_TOKEN", ""),
    ]:
        assert differing(before, keys(tmp_path / "one", {}, environ={name: "x"})) == expected


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (local(now="timestamp()") + r("a", "local.now"), "timestamp()"),
        ({"main.tf": r("a", 'templatefile("t", {})'), "t": "${uuid()}"}, "calls uuid"),
        ({"main.tf": r("a", 'templatefile("t", { f = "f" })'), "t": "${file(f)}"}, "cannot be worked out"),
        (r("b") + r("a", "file(@b.output)"), "cannot be worked out"),
        (r("a", 'file(replace("f", "/f/", "g"))'), "cannot be worked out"),
        (local(t='"$${uuid()}"') + r("a", "templatestring(local.t, {})"), "calls uuid"),
        (r("b") + r("a", "templatestring(@b.output, {})"), "cannot be worked out"),
        ({"main.tf": r("a", 'file(yamldecode(file("c")).f)'), "c": "f: 010"}, "cannot be worked out"),
        (r("a", 'file(dirname(abspath(".")))'), "cannot be worked out"),
        (r("a", 'file("pipe")'), "cannot be read"),
        (r("a", 'provider::local::direxists("d")'), "direxists"),
        (
            {"main.tf": r("a", 'templatefile("t", {})'), "t": '%{ if more }${templatefile("t", {})}%{ endif }'},
            "includes itself",
        ),
        (block('data "tfe_outputs" "a"'), "another state"),
        (block('resource "databricks_notebook" "a"', source='title("N.py")'), "cannot be worked out"),
        (block('resource "gitlab_project_access_token" "a"'), "expires"),
        (block('data "external" "a"'), "run a program"),
        (block('data "unheard_of" "a"'), "run a program"),
        (r("b") + block('data "local_file" "a"', filename="@b.output"), "cannot be worked out"),
        (block('data "archive_file" "a"', source_dir="path.root"), "too large"),
        (block('resource "helm_release" "a"', values='[title("${path.module}/x")]'), "cannot be worked out"),
        (block('resource "time_rotating" "a"'), "expires"),
        (block('variable "v"', ephemeral="true", default=1) + block('resource "x_y" "a"', p_wo="var.v"), "ephemeral"),
    ],
)
def test_what_no_key_can_cover_is_always_planned(tmp_path, files, reason):
    os.mkfifo(tmp_path / "pipe")
    found = keys(tmp_path, files)
    ((address, why),) = (found.always | found.if_stored).items()
    assert address.endswith(".a")
    assert reason in why


def test_a_block_with_no_instance_is_spared_unless_its_count_is_in_doubt_too(tmp_path):
    files = local(now="timestamp()") + r("off", "local.now", count=0) + r("timed", count="length(local.now)")
    files += call("m", count="length(local.now)") + output("o", "local.now")
    found = keys(tmp_path, {"main.tf": files, "m/main.tf": r("inner")})
    assert list(found.if_stored) == [expand("@off")]
    assert sorted(found.always) == expand("module.m.@inner output.o @timed").split()


def test_an_ephemeral_credential_is_in_no_key(tmp_path):
    files = block('variable "t"', ephemeral="true") + block('provider "aws"', token="var.t") + aws("vpc")
    before, after = keys(tmp_path, files, "-var=t=1"), keys(tmp_path, files, "-var=t=2")
    assert (differing(before, after), after.always, after.if_stored) == ("", {}, {})


@pytest.mark.parametrize(
    ("expression", "attributes"),
    [
        ("[@one.id, @one.output.x]", ["id", "output"]),
        ("[@many[0].id, @many[*].output, @many.*.input]", ["id", "input", "output"]),
        ('@one["output"].id', [""]),
        ("filemd5(data.archive_file.x.output_path)", [""]),
        ("[@many[0].id, [for each in @many : each.output]]", [""]),
    ],
)
def test_a_reader_depends_on_the_attributes_that_it_reads(tmp_path, expression, attributes):
    found = keys(tmp_path, r("one") + r("many", count=2) + block('data "archive_file" "x"') + r("a", expression))
    assert sorted(source.attribute for source in found.sources if source.address) == attributes


def test_a_for_each_is_kept_out_of_the_key_only_where_the_binary_can_work_it_out_alone(tmp_path):
    config = variable("s", "{}") + r("base") + r("plain", "each.value", for_each="var.s")
    config += r("twice", "var.s[each.key]", for_each="var.s") + r("built", for_each="merge(var.s, @base.output)")
    config += call("m", p="each.value", for_each="var.s") + output("o", "module.m")
    before = keys(tmp_path, {"main.tf": config, "m/main.tf": variable("p") + r("p", "var.p")})
    after = keys(tmp_path, {"terraform.tfvars": "s = { k = 1 }"})
    same_key = [address for address, each in after.blocks.items() if each.key == before.blocks[address].key]
    assert sorted(same_key) == expand("module.m.@p @base @plain var.s.default").split()
    assert differing(before, after) == "module.m.@p output.o @built @plain @twice"


UNREAD = {
    "a validation": (
        variable("v"),
        block('variable "v"', block("validation", condition="false"), default='""'),
        "var.v",
    ),
    "what a validation reads": (
        {
            "main.tf": variable("v")
            + r("a", "var.v")
            + block('variable "w"', block("validation", condition="var.v"), default=1)
        },
        {"terraform.tfvars": "v = 2"},
        "var.w",
    ),
    "the end of a chain of locals": (local(a=1, b="local.a"), local(a=2, b="local.a"), "local.b"),
    "a deleted block": (r("a") + local(x="@a.id"), local(x="@a.id"), "local.x"),
    "a default that is not used": (
        {"main.tf": variable("v"), "terraform.tfvars": "v = 2"},
        variable("v", "var.x"),
        "var.v.default",
    ),
    "a description that is code": (variable("v"), block('variable "v"', default='""', description='"${x}"'), "var.v"),
    "a required release": (block("terraform"), block("terraform", required_version='"< 1"'), "settings.terraform"),
    "a backend": (block("terraform"), block("terraform", block('backend "http"')), ""),
    "an output of a module": (
        {"main.tf": call("m"), "m/main.tf": output("o", 1)},
        {"m/main.tf": output("o", 2)},
        "module.m.output.o",
    ),
    "what only a for_each reads": (
        local(s="{}") + r("a", for_each="local.s"),
        local(s="tomap({})") + r("a", for_each="local.s"),
        "local.s",
    ),
    "an undeclared variable": (TWO, {"terraform.tfvars": "typo = 1"}, "var.typo"),
    "a notice that has moved down": (moved("@y", "@z"), "\n\n" + moved("@y", "@z"), ""),
}


@pytest.mark.parametrize(("first", "second", "expected"), UNREAD.values(), ids=UNREAD)
def test_code_that_nothing_reads_has_a_key_of_its_own(tmp_path, first, second, expected):
    before, after = keys(tmp_path, first), keys(tmp_path, second)
    old = {address: before.blocks[address].key for address in before.unread}
    assert " ".join(each for each in after.unread if old.get(each) != after.blocks[each].key) == expected


@pytest.mark.parametrize(
    ("files", "flags", "message"),
    [
        (block('variable "v"') + TWO, [], "No value is given for var.v"),
        (TWO, ["-var=typo=secret"], "no declared variable"),
        (block('variable "v"', type="list(string)"), ["-var=v=[secret"], "var.v cannot be read"),
        ({"main.tf": TWO, "terraform.tfvars": 'v = "secret'}, [], "terraform.tfvars cannot be parsed near line 1"),
        (block("import", to="@a", id=1), [], "not declared"),
    ],
)
def test_input_that_the_binary_should_judge_gives_no_keys(tmp_path, files, flags, message):
    with pytest.raises(InvalidInputError, match=message) as caught:
        keys(tmp_path, files, *flags)
    assert "secret" not in caught.value.message


def test_an_edit_while_the_binary_plans_is_noticed(tmp_path):
    for edit in ({"main.tf": TWO + "#"}, {"new.tf": ""}, {"terraform.tfvars": "#"}, {"a.auto.tfvars": ""}):
        write_files(tmp_path, {"main.tf": TWO, "terraform.tfvars": ""})
        code = PlanInputs(Tree(tmp_path, tmp_path / ".terraform", tofu_files=False), [], {}, "default", "t/e/s")
        keys_of(code, "")
        assert code.is_as_read()
        write_files(tmp_path, edit)
        assert not code.is_as_read(), edit


SECRET = "hunter2"
SECRET_ROUTES = [
    "try(file(var.s), var.s)",
    'fileexists("${path.module}/${local.s}.pem")',
    'fileset(".", var.s)',
    'templatefile(format("%s/t", var.s), {})',
    "[for each in [var.s] : file(each)]",
    "file(module.m.o)",
    "file(nonsensitive(var.s))",
    "file(sensitive(var.plain))",
    "file(module.m.hidden)",
]


@pytest.mark.parametrize(
    "marking",
    [
        {"s.tf": block('variable "s"', sensitive="true")},
        {"s.tf": block('variable "s"', ephemeral='"true"')},
        {"s.tf": block('variable "s"'), "override.tf": block('variable "s"', ephemeral="true")},
        {"s.tf.json": '{"variable": {"s": {"sensitive": true}}}'},
    ],
)
def test_no_path_or_reason_holds_a_secret(tmp_path, marking):
    main = variable("plain") + local(s="var.s") + call("m", p="var.s", q="var.plain")
    main += "".join(r(f"r{number}", route) for number, route in enumerate(SECRET_ROUTES))
    main += aws("thing", key_file="var.s") + aws("other", nested="{ filename = local.s }")
    module = variable("p") + block('variable "q"', sensitive="true") + output("o", "var.p") + output("hidden", "var.q")
    files = {"main.tf": main, "m/main.tf": module, SECRET: "exists"} | marking
    found = keys(tmp_path, files, f"-var=s={SECRET}", f"-var=plain={SECRET}")
    assert SECRET not in repr(found)
    assert (found.always | found.if_stored).keys() == found.blocks.keys() - found.unread.keys()


@pytest.mark.parametrize(
    ("code", "is_salted"),
    [
        (block('variable "v"', sensitive="true") + r("a", "var.v"), True),
        (variable("v") + r("a", 'sensitive(trimspace(file("v")))'), True),
        (variable("v") + r("a", None, block("connection", password='file("v")')), True),
        (variable("v") + block('resource "x_y" "a"', password_wo='file("v")'), True),
        (variable("v") + block('provider "x"', token='file("v")') + block('resource "x_y" "a"'), True),
        (variable("v") + local(p='file("v")', q="local.p") + block('resource "x_y" "a"', p_wo="local.q"), True),
        (variable("v") + r("a", '[var.v, file("v")]'), False),
        (variable("v") + local(p='file("v")') + r("a", "local.p"), False),
    ],
)
def test_the_hash_of_a_secret_follows_its_value_and_is_of_no_use_for_another_state(tmp_path, code, is_salted):
    def key(value, state):
        found = keys(tmp_path, {"main.tf": code, "v": value}, f"-var=v={value}", state=state)
        (only,) = (each for each in found.blocks.values() if each.address not in found.unread)
        return only.key

    assert key("1", "t/e/a") == key("1", "t/e/a") != key("2", "t/e/a")
    assert (key("1", "t/e/a") != key("1", "t/e/b")) == is_salted


def test_instances_that_hold_a_secret_are_not_hashed_one_by_one(tmp_path):
    config = block('variable "s"', sensitive="true") + r("a", for_each="{ k = var.s }") + r("b", for_each="{ k = 1 }")
    config += r("c", for_each='{ k = sensitive(file("f")) }')
    assert list(keys(tmp_path, config, "-var=s=1").repeated_by) == [expand("@b")]
