"""The plan file's own entries must say what `show -json` says, on every release that kl reads directly."""

import json
import shutil
from dataclasses import replace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kl.errors import InvalidInputError
from kl.plan import file_reader
from kl.plan.json_reader import read_plan
from kl.terraform.binaries.binary import Binary
from kl.terraform.driver import Terraform
from kl.terraform.plan_reader import PlanSource, read_directly
from kl.terraform.planfile import PlanFile
from tests.support import tools
from tests.support.hcl_text import block, call, expand, forget, moved, output, r, write_files
from tests.support.plans import EXPECTED, recorded
from tests.support.processes import clean_env, run
from tests.support.providers import local_file, mirror_env

pytestmark = pytest.mark.slow

FIRST = block("lifecycle", create_before_destroy="true")
ODD_KEYS = r'"a.b", "q\"]", "$${x}", "é😀", "new\nline", "10", "9"'
VALUE = '{ list = [1, 2.5, null], nested = [{ on = true }], empty = {}, text = "%s" }'
COMMON = r("same", VALUE % "x") + r("tainted") + r("asked") + output("same", 1)
BEFORE = {
    "main.tf": COMMON
    + r("edited", VALUE % "old")
    + r("replaced", triggers_replace=1)
    + r("replaced_first", 1, FIRST, triggers_replace=1)
    + r("tainted_first", 1, FIRST)
    + r("triggered")
    + r("counted", count=12)
    + r("keyed", for_each=f'toset([{ODD_KEYS}, "goes"])')
    + r("now_counted")
    + "".join(map(r, ["deleted", "old_name", "moved_nowhere", "forgotten", "deposed", "disabled"]))
    + "".join(map(local_file, ["kept", "gone", "gone_old_name", "gone_deleted", "gone_deposed"]))
    + block('data "local_file" "dropped"', filename='"m/main.tf"')
    + call("m", count=3)
    + call("old")
    + output("edited", 1)
    + output("removed", 1),
    "m/main.tf": r("x") + call("inner", "../n", for_each='toset(["k"])'),
    "n/main.tf": r("y"),
}
AFTER = (
    COMMON
    + r("edited", "[@new.id, 2]")
    + r("new")
    + r("replaced", 1, triggers_replace=2)
    + r("replaced_first", 1, FIRST, triggers_replace=2)
    + r("tainted_first", 1, FIRST)
    + r("triggered", None, block("lifecycle", replace_triggered_by="[@edited]"))
    + r("counted", count=11)
    + r("keyed", for_each=f"toset([{ODD_KEYS}])")
    + r("now_counted", for_each='toset(["k"])')
    + r("new_name")
    + r("deposed")
    + moved("@old_name", "@new_name")
    + moved("@moved_nowhere", "@nowhere")
    + moved("local_file.gone_old_name", "local_file.gone_new_name")
    + "".join(map(local_file, ["kept", "gone", "gone_new_name", "gone_deposed"]))
    + r("imported")
    + r("imported_updated", 1)
    + r("imported_replaced", triggers_replace=1)
    + "".join(block("import", to=f"@imported{end}", id='"id"') for end in ("", "_updated", "_replaced"))
    + block('data "local_file" "unknown"', filename="@new.id")
    + block('data "local_file" "pending"', filename='"main.tf"', depends_on="[@new]")
    + block(
        'check "c"',
        block('data "local_file" "checked"', filename='"main.tf"'),
        block("assert", condition='data.local_file.checked.content == ""', error_message='"not empty"'),
    )
    + call("m", count=2)
    + output("edited", "@new.id")
    + output("added", 1, sensitive="true")
)
EPHEMERAL = block('ephemeral "tls_private_key" "e"', algorithm='"ED25519"')
ACTION = block('action "local_command" "say"', block("config", command='"true"')) + r(
    "acts",
    1,
    block("lifecycle", block("action_trigger", events="[after_create]", actions="[action.local_command.say]")),
)
NEWER = {
    "terraform-1.5.7": "",
    "terraform-1.9.8": forget("@forgotten"),
    "terraform-1.15.5": forget("@forgotten") + EPHEMERAL + ACTION,
    "tofu-1.9.1": block("removed", from_="@forgotten"),
    "tofu-1.11.5": forget("@forgotten") + r("disabled", None, block("lifecycle", enabled="false")),
}
FLAGS = ["-replace=@asked", "-refresh=false", "-refresh-only", "-destroy"]
# OpenTofu 1.11 cannot make a refresh-only plan of a configuration that has an ephemeral resource.
NEWEST = {
    tools.TERRAFORM: (ACTION, "-invoke=action.local_command.say"),
    tools.TOFU: (EPHEMERAL + r("asked"), "-exclude=@asked"),
}
FAILING = r("a") + r(
    "b", 1, block("lifecycle", block("precondition", condition='path.root == ""', error_message='"x"'))
)


class Directory:
    def __init__(self, path, release):
        self.path, self.release = path, release
        self.binary = Binary(tools.binary(release), *release.split("-"))
        self.env = clean_env(path / "home", **mirror_env(path / "home", "local", "tls"))
        self.kinds = set()

    def run(self, *words, expect=0):
        run([self.binary.path, *words], cwd=self.path, env=self.env, expect=expect)

    def plan(self, *flags, expect=0):
        self.run("plan", "-out=plan", *map(expand, flags), expect=expect)
        return PlanSource(Terraform(self.binary, self.path, self.env), self.path / "plan")

    def compare(self, *flags):
        source = self.plan(*flags)
        shown = source.read("show", pytest.fail)
        for family in (self.binary.family, None):
            direct = read_directly(PlanFile(source.path), family, pytest.fail)
            assert direct is not None, flags
            assert meaning(direct) == meaning(shown), flags
        self.kinds |= kinds(shown)
        return shown

    def spoil_state(self):
        """What failed applies and careless hands leave behind."""
        path = self.path / "terraform.tfstate"
        state = json.loads(path.read_text())
        for resource in state["resources"]:
            first = resource["instances"][0]
            if resource["name"].startswith("tainted"):
                first["status"] = "tainted"
            if resource["name"] in ("deposed", "gone_deposed", "forgotten"):
                resource["instances"].append(first | {"deposed": "0000abcd"})
        path.write_text(json.dumps(state))
        for file in self.path.glob("gone*.txt"):
            file.unlink()


def meaning(plan):
    def entry(change):
        fields = msgspec.structs.asdict(change)
        delta = fields.pop("change")
        return fields, delta.actions, delta.old(), delta.new(), change.importing, change.forced_by

    return msgspec.structs.asdict(plan) | {
        "changes": list(map(entry, plan.changes)),
        "drift": list(map(entry, plan.drift)),
        "output_changes": list(plan.output_changes.items()),
        "refreshed_objects": sorted(plan.refreshed_objects(), key=lambda each: each.address),
    }


def kinds(plan):
    found = {("output", actions) for actions in plan.output_changes.values()}
    for where, changes in (("change", plan.changes), ("drift", plan.drift)):
        found |= {(where, c.mode, c.actions, c.action_reason, c.importing, c.moved, bool(c.deposed)) for c in changes}
    return found | {("invokes", plan.counts.invocations > 0), ("has changes", plan.has_changes)}


@pytest.mark.every_release
@pytest.mark.parametrize("release", tools.MATRIX)
def test_both_readers_agree_on_every_kind_of_plan_in_the_corpus(tmp_path, release):
    here = Directory(tmp_path, release)
    write_files(tmp_path, "")
    assert not here.compare().has_changes
    write_files(tmp_path, output("only", 1))
    assert here.compare().has_changes
    write_files(tmp_path, FAILING)
    for reader in ("auto", "show"):
        with pytest.raises(InvalidInputError, match="errored plan"):
            here.plan(expect=1).read(reader, pytest.fail)

    write_files(tmp_path, BEFORE | {"tls.tf": 'provider "tls" {}'})
    here.run("init")
    here.compare()
    here.run("apply", "plan")
    here.compare("-target=module.m[1]")
    here.spoil_state()
    write_files(tmp_path, AFTER + NEWER[release])
    for flag in FLAGS:
        here.compare(flag)
    if release in NEWEST:
        config, flag = NEWEST[release]
        write_files(tmp_path, config)
        here.compare(flag)

    corpus = [name for name, case in EXPECTED.items() if release in name and not case.get("refuse")]
    assert corpus
    for name in corpus:
        assert kinds(read_plan(recorded(name), name)) <= here.kinds, name


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    here = Directory(tmp_path_factory.mktemp("plan"), tools.TERRAFORM)
    write_files(here.path, r("a", '"Hunter2"') + output("o", 1))
    return here.plan()


def test_auto_starts_no_binary_and_show_does(small, tmp_path):
    missing = Binary(tmp_path / "missing", "terraform", "1.15.5")
    source = PlanSource(Terraform(missing, tmp_path, {}), small.path)
    plan = source.read("auto", pytest.fail)
    assert plan.exact == 1
    assert "Hunter2" not in repr(plan.changes)
    with pytest.raises(Exception, match="missing"):
        source.read("show", pytest.fail)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"1.15.5", b"1.16.0"),
        (b"1.15.5", b"1.4.10"),
        (b"1.15.5", b"2.15.5"),
        (b"\x08\x03", b"\x08\x04"),  # The format's version.
        (b"\x08\x03", b"\x08\x03\xc0\x02\x01"),  # A new field, 40.
        (b"\x08\x01\x12", b"\x08\x0a\x12"),  # A new action, 10.
    ],
)
def test_what_no_tested_release_writes_is_left_to_show(small, old, new):
    members = PlanFile(small.path).members()
    assert file_reader.read_members(members, "terraform", "plan", pytest.fail)
    changed = members._replace(plan=members.plan.replace(old, new, 1))
    assert file_reader.read_members(changed, "terraform", "plan", pytest.fail) is None


def test_the_fallback_is_show(small, tmp_path):
    path = shutil.copy(small.path, tmp_path / "plan")
    newer = Binary(small.terraform.binary.path, "tofu", "1.12.0")
    source = PlanSource(replace(small.terraform, binary=newer), path)
    assert source.read("auto", pytest.fail).exact == 1
    assert "json" in vars(source)
    path.write_text('{"meta": {}, "encrypted_data": "AAAA", "encryption_version": "v0"}')
    assert read_directly(PlanFile(path), "tofu", pytest.fail) is None


@settings(max_examples=300)
@given(part=st.sampled_from(file_reader.Members._fields), at=st.floats(0, 1), patch=st.binary(max_size=3))
def test_damage_gives_a_plan_or_the_fallback_and_never_a_crash(small, part, at, patch):
    members = PlanFile(small.path).members()
    data = getattr(members, part)
    start = int(at * len(data))
    damaged = members._replace(**{part: data[:start] + patch + data[start + 1 :]})
    try:
        plan = file_reader.read_members(damaged, None, "plan", lambda _: None)
    except InvalidInputError as error:
        plan = error.message
    assert "Hunter2" not in repr(getattr(plan, "changes", plan))
