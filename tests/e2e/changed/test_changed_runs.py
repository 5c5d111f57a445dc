"""`--changed` as a user meets it."""

import json
import os
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from kl.core.api import baselines, drift
from tests.support import tools
from tests.support.access import new_token
from tests.support.baselines import with_baseline
from tests.support.changed_rounds import full_plan
from tests.support.changed_runs import addresses, applied, changed, recording_binary
from tests.support.hcl_text import block, call, expand, moved, output, r, variable, write_files
from tests.support.processes import KL, run, wait_for
from tests.support.providers import local_file, with_local_provider

UNIT = variable("v") + r("a", "var.v") + r("b", "@a.output") + r("c") + output("o", "@b.output")
TWO_MODULES = {
    "web.tf": call("web", v='"1"'),
    "db.tf": call("db", v='"1"'),
    "m/main.tf": UNIT,
    "outputs.tf": output("web", "module.web.o"),
}


@pytest.mark.any_protocol("cloud")
def test_from_no_baseline_to_nothing_changed(make_stack):
    stack = make_stack()
    write_files(stack.directory, TWO_MODULES)
    stack.kl("init")
    first = changed(stack, "apply")
    assert "Planning everything, because" in first.stderr
    assert "has no baseline yet" in first.json["changed"]["everything"]

    write_files(stack.directory, {"web.tf": call("web", v='"2"')})
    done = stack.kl("apply", "--changed", "--explain", "--auto-approve", "--summary", "summary.md")
    for line in [
        "Planning 1 changed block, and 2 that it affects.",
        "module.web.@a: its code changed",
        "module.web.@b: it reads module.web.@a",
        "output.web: it reads module.web.@b",
        "Left alone: 4 blocks. Finding changes that were made outside is the job of `kl drift`.",
    ]:
        assert expand(line) in done.stderr
    assert "0 added, 2 changed" in done.stdout
    assert "target" not in done.output
    assert "planned 3 blocks. Left alone: 4 blocks" in (stack.directory / "summary.md").read_text()
    assert stack.stored()["outputs"]["web"]["value"] == "2"

    commands = recording_binary(stack)
    write_files(stack.directory, {".kl.toml": "[run]\nchanged = true\n", "m/main.tf": f"# A comment.\n{UNIT}"})
    for words in (["plan", "--detailed-exitcode"], ["apply"]):
        assert "Nothing has changed since the apply by" in stack.kl(*words).stderr
    assert commands() == []
    assert stack.kl("plan", "--json", env={"KL_CHANGED": "0"}).json["changed"] is None
    assert commands() == ["plan"]


def test_flags_and_settings(make_stack):
    stack = make_stack()
    write_files(stack.directory, TWO_MODULES)
    stack.init().tf("apply", "-auto-approve")
    # An apply with no changes records a baseline too.
    assert not stack.kl("apply", "--json").json["has_changes"]
    on = {"KL_CHANGED": "true"}
    assert stack.kl("plan", "--json", env=on).json["changed"]["left_alone"] == 7
    assert stack.kl("plan", "--json", "--no-changed", env=on).json["changed"] is None
    assert stack.kl("plan", "--json", "--target=module.db", env=on).json["changed"] is None
    assert "cannot be combined with --target" in stack.kl("plan", "--changed", "--target=module.db", expect=64).stderr
    assert "cannot be combined with --destroy" in stack.kl("destroy", "--changed", expect=64).stderr
    assert "KL_CHANGED is neither" in stack.kl("plan", env={"KL_CHANGED": "maybe"}, expect=64).stderr
    assert addresses(changed(stack, "plan", expand("-replace=module.db.@a"))) == "module.db.@a module.db.@b"

    # What the binary would refuse is not passed over as "nothing changed".
    assert "undeclared variable" in stack.kl("plan", "--changed", "-var=typo=1", expect=1).output
    write_files(stack.directory, {"db.tf": call("db", v='"1"', typo=1)})
    assert "Unsupported argument" in stack.kl("plan", "--changed", expect=1).output


def test_a_pipeline_of_fresh_checkouts_with_saved_plans_soft_locks_and_quota(make_stack, server, tenant):
    def checkout(role, files):
        stack = make_stack()
        write_files(stack.directory, TWO_MODULES | {"secret.tf": variable("secret") + r("s", "var.secret")} | files)
        stack.env |= {"TF_HTTP_PASSWORD": new_token(server, role, tenant), "TF_VAR_secret": "hunter2"}
        return stack.init()

    def plan_then_apply(files, *flags):
        # A soft lock takes the apply role.
        planner, applier = checkout("apply" if flags else "plan", files), checkout("apply", files)
        planned = changed(planner, "plan", "--out=saved", *flags)
        return planned, lambda: applier.kl("apply", "--json", planner.directory / "saved", env={"TF_VAR_secret": None})

    whole, apply = plan_then_apply({})
    assert whole.json["changed"]["everything"]
    apply()

    edit = {"db.tf": call("db", v='"2"') + r("new")}
    server.limit(tenant, hard=7)
    assert "quota" in changed(checkout("plan", edit), "plan", expect=3).output.lower()
    server.limit(tenant, hard=8)
    planned, apply = plan_then_apply(edit, "--soft-lock-id=pr-1")
    assert addresses(planned) == "@new module.db.@a module.db.@b"
    assert planned.json["soft_lock"]["id"] == "pr-1"
    rival = checkout("apply", {"db.tf": call("db", v='"3"')})
    assert "pr-1" in changed(rival, "apply", expect=4).output
    assert addresses(apply()) == addresses(planned)

    nothing, apply = plan_then_apply(edit, "--soft-lock-id=pr-2")
    assert (nothing.json["changed"]["planned"], nothing.json["soft_lock"]) == ({}, None)
    assert not apply().json["has_changes"]


def test_two_people_apply_at_once_and_an_older_checkout_is_warned(make_stack, tmp_path):
    def waiting(name, value):
        command = f'"touch {tmp_path}/{name}; until [ -e {tmp_path}/go ]; do sleep 0.05; done"'
        return call(name, v=value) + r(name, None, block('provisioner "local-exec"', command=command))

    ann, bob = applied(make_stack(), TWO_MODULES), make_stack()
    write_files(bob.directory, TWO_MODULES)
    bob.init()
    write_files(ann.directory, {"web.tf": waiting("web", '"ann"')})
    write_files(bob.directory, {"db.tf": waiting("db", '"bob"')})
    with ThreadPoolExecutor(2) as pool:
        try:
            # Bob plans while nothing of Ann's is stored. After that, his checkout is older than the state.
            changed(bob, "plan", "--out=saved")
            runs = [pool.submit(changed, ann, "apply"), pool.submit(bob.kl, "apply", "saved")]
            both = [tmp_path / "web", tmp_path / "db"]
            wait_for(lambda: all(map(os.path.exists, both)) or any(each.done() for each in runs), seconds=200)
            assert not any(each.done() for each in runs), [each.result() for each in runs if each.done()]
        finally:
            (tmp_path / "go").touch()
        for each in runs:
            each.result()

    older = changed(bob, "plan", "--summary=summary.md")
    undone = expand("module.web.@a @web").split()
    assert sorted(each["address"] for each in older.json["changed"]["undoes"]) == undone
    assert f"This checkout has {undone[0]} as before the apply by" in older.stderr
    assert f"added {undone[1]}, which this checkout lacks. Applying this plan undoes that work" in older.stderr
    assert "**Warning:** This checkout has `module.web" in (bob.directory / "summary.md").read_text()

    shutil.copy(ann.directory / "web.tf", bob.directory)
    assert changed(bob, "plan").json["changed"]["planned"] == {}
    assert full_plan(bob) == set()


@pytest.mark.parametrize("binary", ["terraform-1.5.7", *tools.LATEST])
def test_one_key_of_a_large_for_each_plans_one_instance_unless_something_reads_them_all(make_stack, binary):
    values = {f"k{number}": {"size": number} for number in range(12)}
    inner = block('variable "sizes"', type='map(object({ size = number, tier = optional(string, "basic") }))')
    files = {
        "main.tf": call("each", v="each.value.size", for_each='jsondecode(file("${path.module}/data/each.json"))')
        + block('variable "sizes"')
        + call("inner", "./inner", sizes="var.sizes")
        + output("all", "module.inner.all"),
        "m/main.tf": UNIT,
        "inner/main.tf": inner + r("r", "each.value", for_each="var.sizes") + output("all", "values(@r)[*].output"),
    }

    def with_values(calls, resources):
        return {"data/each.json": json.dumps(calls), "terraform.tfvars.json": json.dumps({"sizes": resources})}

    stack = applied(make_stack(binary=binary), files | with_values(values, values))
    edited = {key: value for key, value in values.items() if key != "k0"} | {"k1": {"size": 99}, 'n"ew': {"size": 1}}
    write_files(stack.directory, with_values(edited, values))
    done = changed(stack, "apply")
    assert done.json["changed"]["instances"] == {"module.each": ["k0", "k1", 'n"ew']}, done.stderr
    assert not [line for line in done.stderr.splitlines() if "Refreshing" in line and "k5" in line]
    write_files(stack.directory, with_values(edited, edited))
    done = changed(stack, "apply").json
    assert (done["changed"]["instances"], done["scope"]["targets"], done["scope"]["sliced"]) == ({}, [], True)
    assert full_plan(stack) == set()
    assert changed(stack, "plan").json["changed"]["planned"] == {}


def test_a_file_that_a_resource_manages_and_what_a_drift_check_found(make_stack, server):
    stack = with_local_provider(make_stack())
    readers = r("one", "local_file.f.id") + r("two", None, block("lifecycle", replace_triggered_by="[local_file.f]"))
    applied(stack, {"main.tf": local_file("f") + readers + r("apart")})
    # The first apply wrote the file that its key had found missing.
    assert not changed(stack, "apply").json["has_changes"]
    assert changed(stack, "plan").json["changed"]["planned"] == {}
    (stack.directory / "f.txt").unlink()
    assert "local_file.f" in addresses(changed(stack, "apply"))
    changed(stack, "apply")

    server.api.call(drift.RECORD, drift.DriftCheck(stack.state, "drifted", 1, addresses=[expand("@apart")]))
    assert changed(stack, "apply").json["changed"]["planned"] == {expand("@apart"): "the last drift check found it"}
    assert changed(stack, "plan").json["changed"]["planned"] == {}


def test_a_dependency_that_turns_out_to_change_brings_in_its_other_readers(make_stack):
    config = variable("v") + r("base") + r("one", "[@base.id, var.v]") + r("two", "@base.id") + r("apart")
    stack = applied(make_stack(), config)
    # To kl this is like drift that only a refresh finds.
    stack.tf("taint", expand("@base"))
    with_baseline(stack)
    verified = changed(stack, "plan", "-var=v=new")
    assert verified.json["changed"]["planned"][expand("@base")] == "Terraform found that it must change"
    assert (addresses(verified), "Planning again" in verified.stderr) == ("@base @one @two", False)
    done = changed(stack, "apply", "--verify-up-to=0", "-var-file=/dev/stdin", input='v = "from a pipe"\n')
    assert expand("@base must change too, and other blocks read it. Planning again.") in done.stderr
    assert addresses(done) == "@base @one @two"
    assert changed(stack, "plan", "-var=v=from a pipe").json["changed"]["planned"] == {}


def test_a_configuration_that_cannot_be_cut_is_planned_whole(make_stack):
    listing = r("listing", 'length(fileset(path.root, "*.tf"))') + r("apart") + output("o", "@listing.output")
    stack = applied(make_stack(), listing)
    write_files(stack.directory, {"more.tf": "# Empty."})
    done = changed(stack, "apply")
    assert (addresses(done), done.json["scope"]) == ("@listing", None)
    assert done.json["changed"]["everything"]
    assert stack.stored()["outputs"]["o"]["value"] == 3


def test_nothing_is_destroyed_where_a_plain_plan_stops(make_stack):
    quorum = block("validation", condition="var.nodes >= var.least", error_message='"Too few for a quorum."')
    nodes = block('variable "nodes"', default=3) + block('variable "least"', quorum, default=3)
    files = {
        "main.tf": nodes + r("node", count="var.nodes") + r("other") + call("app"),
        "m/main.tf": r("web") + output("db", "@db.id"),
        "m/db.tf": r("db"),
    }
    stack = applied(make_stack(), files)
    before = stack.stored()
    assert "Too few for a quorum" in changed(stack, "apply", "-var=nodes=1", expect=1).output
    (stack.directory / "m/db.tf").unlink()
    for flag in ("--changed", expand("--target=module.app.@db")):
        assert "undeclared resource" in stack.kl("apply", "--auto-approve", flag, expect=1).output
    assert stack.stored() == before


def test_moving_a_module_with_a_data_source_beside_a_delete_stays_on_a_slice(make_stack):
    module = block('data "local_file" "f"', filename='"${path.module}/note.txt"') + r("a", "data.local_file.f.id")
    files = {"main.tf": call("old") + r("gone") + r("apart"), "m/main.tf": module, "m/note.txt": "text"}
    stack = applied(with_local_provider(make_stack()), files)
    write_files(stack.directory, call("new") + moved("module.old", "module.new") + r("apart"))
    stack.tf("get")
    done = changed(stack, "apply")
    assert (addresses(done), done.json["changed"]["left_alone"]) == ("@gone module.new.@a", 1)
    assert changed(stack, "plan").json["changed"]["planned"] == {}


def test_the_stand_in_prints_what_a_wrapper_expects_when_nothing_has_changed(make_stack):
    typed = 'tomap({ a = toset([1.5, 2]), "b c" = toset([]) })'
    outputs = (
        output("typed", typed) + output("odd", '{ "a b" = [1, "x", null] }') + output("s", '"x"', sensitive="true")
    )
    stack = applied(make_stack(), TWO_MODULES | {"typed.tf": outputs})

    def stand_in(*words, **options):
        return run([f"{KL}-terraform", *words], cwd=stack.directory, env=stack.env | {"KL_CHANGED": "1"}, **options)

    assert "No changes." in stand_in("plan", "-no-color", "-out=saved", "-detailed-exitcode").stdout
    assert not stand_in("show", "-json", "saved").json.get("resource_changes")
    ending = stack.tf("apply", "-auto-approve").stdout.partition("Apply complete!")[2]
    assert "toset" in ending
    assert stand_in("apply", "-no-color", "saved").stdout.partition("Apply complete!")[2] == ending
    lines = [json.loads(line) for line in stand_in("apply", "-json", "-auto-approve").stdout.splitlines()]
    assert [line["changes"]["operation"] for line in lines if line["type"] == "change_summary"] == ["plan", "apply"]
    assert lines[-1]["outputs"]["web"]["value"] == "1"
    write_files(stack.directory, {"db.tf": call("db", v='"2"')})
    done = stand_in("plan", "-no-color", "-detailed-exitcode", expect=2)
    assert "2 to change" in done.stdout
    assert "module.web" not in done.stdout


def test_what_a_failed_apply_meant_to_change_is_planned_after_the_edit_is_taken_back(make_stack):
    def files(version):
        undo = 'provisioner "local-exec" {\n when = destroy\n command = "exit 1"\n}'
        return {"db.tf": f'resource "terraform_data" "db" {{\n triggers_replace = {version}\n{undo}\n}}\n'}

    stack = applied(make_stack(), files(1) | {"other.tf": r("other")})
    before = stack.stored()["resources"]
    write_files(stack.directory, files(2))
    changed(stack, "apply", expect=1)
    assert stack.stored()["resources"] == before
    write_files(stack.directory, files(1))
    assert list(changed(stack, "apply").json["changed"]["planned"]) == ["terraform_data.db"]
    assert changed(stack, "plan").json["changed"]["planned"] == {}


def test_after_a_killed_plain_apply_everything_is_planned(make_stack, server):
    stack = applied(make_stack(), TWO_MODULES)
    lock = {"ID": "killed", "Operation": "OperationTypeApply"}
    server.http.post(f"/v1/state-lock/{stack.state}", json=lock).raise_for_status()
    stack.tf("force-unlock", "-force", "killed")
    assert changed(stack, "apply").json["changed"]["everything"]
    assert changed(stack, "plan").json["changed"]["planned"] == {}


def test_each_workspace_has_its_own_baseline(make_stack):
    stack = applied(make_stack(style="remote"), TWO_MODULES | {"here.tf": r("here", "terraform.workspace")})
    dev = {"TF_WORKSPACE": "dev"}
    assert "no baseline" in changed(stack, "apply", env=dev).json["changed"]["everything"]
    write_files(stack.directory, {"db.tf": call("db", v='"2"')})
    assert addresses(changed(stack, "apply", env=dev)) == "module.db.@a module.db.@b"
    assert changed(stack, "plan", env=dev).json["changed"]["planned"] == {}
    assert addresses(changed(stack, "apply")) == "module.db.@a module.db.@b"
    assert full_plan(stack) == full_plan(stack, env=dev) == set()


def test_a_changed_plan_waits_for_approval(make_stack, server, tenant):
    stack = applied(make_stack(), TWO_MODULES)
    stack.kl("rule", "set", "--state", stack.state, "--require-approval")
    write_files(stack.directory, {"db.tf": call("db", v='"2"')})
    review = changed(stack, "plan", "--out=saved").json["review_id"]
    stack.kl("apply", "saved", expect=7)
    stack.kl("review", "approve", review, "--yes", env={"KL_TOKEN": new_token(server, "apply", tenant)})
    assert addresses(stack.kl("apply", "saved", "--json")) == "module.db.@a module.db.@b"
    assert changed(stack, "apply").json["changed"]["planned"] == {}


def test_a_baseline_that_cannot_be_recorded_does_not_fail_the_apply(make_stack, user, monkeypatch):
    stack = make_stack(r("a"))
    user.set(**stack.env)
    monkeypatch.chdir(stack.directory)
    monkeypatch.setattr(baselines.RECORD, "path", baselines.COMPARE_INSTANCES.path)
    assert "not recorded for --changed" in user.kl("apply", "--auto-approve").stderr
    assert stack.count() == 1


def test_secrets_count_without_being_stored_or_shown(make_stack):
    secret = "hunter2-EPHEMERAL"
    hook = block('provisioner "local-exec"', command='"true"', environment="{ K = try(file(var.key), var.key) }")
    config = block('variable "key"', ephemeral="true") + block('variable "pin"', sensitive="true")
    config += r("host", None, hook) + r("pin", "var.pin") + r("file", 'sensitive(file("pin.txt"))') + r("other")
    stack = make_stack()
    stack.env |= {"TF_VAR_key": secret, "TF_VAR_pin": "1"}
    applied(stack, {"main.tf": config, "pin.txt": "1"})
    assert list(changed(stack, "plan").json["changed"]["planned"]) == [expand("@host")]

    write_files(stack.directory, {"pin.txt": "2"})
    done = changed(stack, "plan", "--explain", "--out", "plan.out", env={"TF_VAR_pin": "2"})
    assert addresses(done) == "@file @pin"
    assert "it reads an ephemeral value" in done.output
    with zipfile.ZipFile(stack.directory / "plan.out") as plan:
        assert secret.encode() not in b"".join(map(plan.read, plan.namelist())) + done.output.encode()
