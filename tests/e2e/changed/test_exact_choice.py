"""What `--changed` must not pass over, with and without Terraform verifying its choice."""

import json
import os
import shutil
import subprocess
from contextlib import closing

import pytest

from kl.changed.unchanged import unchanged_report
from kl.client.context import Context
from kl.terraform.arguments import Arguments
from tests.support import tools
from tests.support.baselines import with_baseline
from tests.support.changed_rounds import full_plan
from tests.support.changed_runs import addresses, applied, changed, recording_binary
from tests.support.hcl_text import block, call, expand, local, output, r, variable, write_files
from tests.support.processes import KL
from tests.support.providers import mirror_env

FIRST = block("lifecycle", create_before_destroy="true")


@pytest.fixture(params=["verified", "unverified"])
def stack(request, make_stack):
    """OpenTofu takes the second turn, so that each test meets both families."""
    is_verified = request.param == "verified"
    stack = make_stack(binary=tools.LATEST[0 if is_verified else 1])
    stack.env |= {} if is_verified else {"KL_VERIFY_UP_TO": "0"}
    stack.binary_name = tools.LATEST[0 if is_verified else 1]
    return stack


def with_providers(stack, *names):
    stack.env |= mirror_env(stack.env["HOME"], *names)
    return stack


def condition(kind, test, message):
    return block(kind, condition=test, error_message=f'"{message}"')


def program(name, file, *nested):
    return block(f'data "external" "{name}"', *nested, program=f'["cat", "{file}"]')


def check_results(stack):
    found = stack.stored().get("check_results") or []
    return {each["object_addr"]: each["status"] for check in found for each in check["objects"] or ()}


def test_code_that_nothing_reads_still_stops_a_run(stack):
    guarded = block('output "id"', condition("precondition", "var.safe", "Not safe."), value="@disk.id")
    files = {
        "main.tf": call("m", safe="true") + r("other") + local(asserted='tobool(@other.input == null ? "true" : "no")'),
        "m/main.tf": variable("safe") + r("disk", "var.safe") + guarded,
    }
    applied(stack, files)
    before, commands = stack.stored(), recording_binary(stack)
    edits = {
        "Not safe": {"main.tf": files["main.tf"].replace("safe = true", "safe = false")},
        "Missing required argument": {"m/main.tf": files["m/main.tf"] + block('variable "owner"')},
        "cannot convert": {"main.tf": files["main.tf"].replace(r("other"), r("other", 1))},
    }
    for message, edit in edits.items():
        write_files(stack.directory, files | edit)
        assert message in changed(stack, "apply", expect=1).output
        assert commands() == ["plan", "plan"]
    assert stack.stored() == before


def test_a_program_brings_in_its_readers_only_when_its_result_is_new(stack):
    freeze = block("lifecycle", condition("postcondition", 'self.result.window == "open"', "A freeze is on."))
    config = program("build", "build.json") + program("window", "window.json", freeze) + variable("v")
    config += r("app", "data.external.build.result") + r("after", "@app.output") + r("other", "var.v")
    files = {"main.tf": config, "build.json": '{"v": "1"}', "window.json": '{"window": "open"}'}
    applied(with_providers(stack, "external"), files)
    commands = recording_binary(stack)
    done = changed(stack, "plan")
    assert (commands(), done.json["has_changes"], "app: Refreshing" in done.output) == (["plan"], False, False)
    assert "Nothing has changed" in done.stderr

    write_files(stack.directory, {"build.json": '{"v": "2"}'})
    done = changed(stack, "apply")
    assert (commands(), addresses(done)) == (["plan", "plan", "apply"], "@after @app")
    assert "other: Refreshing" not in done.output
    assert full_plan(stack) == set()
    write_files(stack.directory, {"window.json": '{"window": "shut"}'})
    assert "A freeze is on" in changed(stack, "apply", "-var=v=2", expect=1).output


def test_a_validation_stops_a_run_although_no_key_shows_its_value(stack):
    valid = condition("validation", 'var.token != "old"', "Expired.")
    token = block('variable "token"', valid, ephemeral="true", default='"new"')
    files = {"main.tf": token + call("m", token="var.token") + r("a")}
    applied(stack, files | {"m/main.tf": block('variable "token"', ephemeral="true")})
    assert not changed(stack, "plan").json["has_changes"]
    assert "Expired." in changed(stack, "plan", "-var=token=old", expect=1).output


def test_an_edited_backend_block_stops_a_run_until_init(stack):
    backend = applied(stack, r("a")).directory / "backend.tf"
    assert "Nothing has changed" in changed(stack, "plan").stderr
    for text in (backend.read_text().replace("/states/", "/states/x"), None):
        write_files(stack.directory, {backend.name: text})
        assert "Backend initialization required" in changed(stack, "plan", expect=1).output


def test_a_neighbour_that_only_passes_on_an_order_is_neither_refreshed_nor_locked(stack):
    files = {
        "main.tf": r("vpc") + "".join(variable(n) + call(n, vpc="@vpc.id", v=f"var.{n}") for n in ("web", "db")),
        "m/main.tf": variable("vpc") + variable("v") + r("group", "var.vpc", FIRST) + r("rule", "[var.vpc, var.v]"),
    }
    applied(stack, files)
    web = changed(stack, "plan", "-var=web=2", "--out=saved", "--soft-lock-id=web")
    assert (web.json["scope"]["reads"], "group: Refreshing" in web.output) == ([expand("@vpc")], False)
    changed(stack, "apply", "-var=db=2")
    stack.kl("apply", "saved")
    (vpc,) = (each for each in stack.stored()["resources"] if each["name"] == "vpc")
    assert vpc["instances"][0]["create_before_destroy"]
    assert changed(stack, "plan", "-var=web=2", "-var=db=2").json["changed"]["planned"] == {}


def test_single_keys_of_a_resource_are_planned_alone_and_an_older_checkout_is_warned(stack, make_stack, server, tenant):
    def files(**more):
        sizes = {f"k{number}": 1 for number in range(12)} | more
        return {"sizes.json": json.dumps({key: size for key, size in sizes.items() if size})}

    positive = block("lifecycle", condition("precondition", "each.value > 0", "Too small."))
    config = {"main.tf": r("each", "each.value", positive, for_each='jsondecode(file("sizes.json"))') + r("other")}
    applied(stack, config | files())
    server.limit(tenant, hard=13)
    write_files(stack.directory, files(k0=None, k1=2, new=1))
    done = changed(stack, "apply")
    assert done.json["changed"]["instances"] == {expand("@each"): ["k0", "k1", "new"]}
    assert '["k5"]' not in done.output
    assert (stack.count(), len(check_results(stack)), full_plan(stack)) == (13, 12, set())
    write_files(stack.directory, files(k0=None, k1=2, new=1, more=1))
    changed(stack, "plan", expect=3)

    older = make_stack(binary=stack.binary_name)
    write_files(older.directory, config | files(k7=2))
    undoes = changed(older.init(), "plan").json["changed"]["undoes"]
    assert [each["address"] for each in undoes] == [expand(f'@each["{key}"]') for key in ("k0", "k1", "new")]


def test_outputs_warnings_and_check_results_are_those_of_the_whole_stack(stack):
    failing = block('check "size"', condition("assert", "@apart.input > 5", "Too small."))
    files = {
        "main.tf": variable("v") + r("a", "var.v") + r("apart", 1) + r("b") + output("o", "@b.id"),
        "c.tf": failing,
    }
    applied(stack, files)
    assert stack.kl("plan", "--changed").stdout.count("Too small.") == 1
    done = stack.kl("apply", "--changed", "--auto-approve", "-var=v=2")
    whole = stack.tf("apply", "-auto-approve", "-no-color", "-var=v=2")
    assert done.stdout.partition("Outputs:")[2] == whole.stdout.partition("Outputs:")[2] != ""
    assert check_results(stack) == {"check.size": "fail"}
    # Another checkout, in which the check passes or is missing, stores its own results.
    for other in (failing.replace("> 5", "> 0"), ""):
        write_files(stack.directory, {"c.tf": other})
        stack.tf("apply", "-auto-approve", "-var=v=2")
        write_files(stack.directory, {"c.tf": failing})
        assert "Too small." in stack.kl("apply", "--changed", "--auto-approve", "-var=v=2").stdout
        assert check_results(stack) == {"check.size": "fail"}

    write_files(stack.directory, {"c.tf": None, "terraform.tfvars": "typo = 1"})
    done = stack.kl("apply", "--changed", "--auto-approve", "-var=v=3")
    assert (check_results(stack), "Left alone" in done.stderr) == ({}, True)
    assert stack.kl("plan", "--changed", "-var=v=3").stdout.count("Warning: Value for undeclared variable") == 1


def test_dependencies_and_check_results_that_another_checkout_stored_are_put_right(stack):
    def config(count, **order):
        return call("m", count=count) + r("a", 1) + r("b", 2, **order) + r("c", 3)

    def stored():
        rows = stack.stored()["resources"]
        return check_results(stack), {row["name"]: row["instances"][0].get("dependencies") for row in rows}

    guard = block("precondition", condition='var.v != ""', error_message='"Empty."')
    module = variable("v", '"x"') + r("own") + block('output "o"', guard, value=1)
    ours = config(1, depends_on="[@a]") + output("o", "module.m[*].o")
    applied(stack, {"main.tf": ours, "m/main.tf": module})
    expected = stored()
    write_files(stack.directory, config(0) + output("o", "[1]"))
    stack.tf("apply", "-auto-approve")
    write_files(stack.directory, ours)
    assert addresses(changed(stack, "apply")) == "module.m[0].@own"
    assert stored() == expected
    assert "Nothing has changed" in changed(stack, "plan").stderr


def test_a_slice_with_a_provider_is_planned_while_terraform_verifies_it(stack):
    def config(text):
        real = block('resource "local_file" "real"', filename='"real.txt"', content=f'"{text} ${{var.v}}"')
        return real + variable("v") + program("build", "build.json") + r("app", "data.external.build.result") + r("b")

    applied(with_providers(stack, "external", "local"), {"main.tf": config(1), "build.json": '{"v": "1"}'})
    changed(stack, "apply")
    write_files(stack.directory, config(2))
    # Neither plan starts before the other has, so this passes only if they run at once.
    meeting = stack.directory.with_suffix(".met")
    wait = (
        f'case " $* " in *" plan "*) echo >> {meeting}; until [ $(wc -l < {meeting}) -ge 2 ]; do sleep 0.1; done; esac'
    )
    commands = recording_binary(stack, before=wait)
    stack.env["CI"] = "1"
    done = changed(stack, "plan")
    assert (commands(), addresses(done)) == (["plan", "plan"], "local_file.real")

    write_files(stack.directory, {"build.json": '{"v": "2"}'})
    done = changed(stack, "plan")
    assert (addresses(done), "found more. Planning again" in done.stderr) == ("local_file.real @app", True)
    assert done.stderr.count("Plan: ") == 1
    # A pipe serves one reader at a time.
    commands()
    done = changed(stack, "plan", "-var-file=/dev/stdin", input='v = "piped"\n')
    assert (commands(), addresses(done)) == (["plan", "plan"], "local_file.real @app")

    write_files(stack.directory, {"build.json": "not JSON"})
    assert "Unexpected External Program Results" in changed(stack, "apply", expect=1).output
    assert (stack.directory / "real.txt").read_text().startswith("1 ")


def test_at_a_terminal_a_program_can_ask_and_in_a_job_a_refusal_stops_it(make_stack):
    stack = with_providers(make_stack(), "external", "local")
    config = block('resource "local_file" "real"', filename='"real.txt"', content="var.v") + variable("v") + r("c")
    config += block('data "external" "ask"', program='["sh", "ask.sh"]')
    applied(stack, {"main.tf": config, "ask.sh": "echo {}"})
    stack.write("ask.sh", "echo Touch your key > /dev/tty && echo {}")
    keyboard, terminal = os.openpty()
    with open(keyboard), open(terminal):
        command = ["setsid", "--wait", "--ctty", KL, "plan", "--changed", "-var=v=2"]
        done = subprocess.run(command, cwd=stack.directory, env=stack.env, stdin=terminal, capture_output=True)
    assert (done.returncode, b"Left alone" in done.stderr) == (0, True), done.stderr

    stack.write("ask.sh", "exec sleep 3600")
    stack.server.http.request("LOCK", f"/v1/states/{stack.state}", json={"ID": "other"}).raise_for_status()
    changed(stack, "plan", "-var=v=2", env={"CI": "1"}, expect=4)


def test_what_only_a_refresh_or_the_apply_can_judge_is_in_the_slice(stack):
    config = block('variable "token"', ephemeral="true", default='"new"') + variable("v") + r("b", "var.v") + r("c")
    config += block('check "fresh"', condition("assert", 'var.token != "old"', "Expired."))
    config += r("name", '"key"') + block('resource "local_file" "key"', filename="@name.output", content='"x"')
    applied(with_providers(stack, "local"), config)
    assert "Nothing has changed" in changed(stack, "plan").stderr
    (stack.directory / "key").unlink()
    assert "Nothing has changed" not in changed(stack, "plan").stderr
    assert addresses(changed(stack, "apply", "-var=v=2", "-var=token=old")) == "local_file.key @b"
    assert check_results(stack) == {"check.fresh": "fail"}


@pytest.mark.parametrize("where", ["resource", "output"])
def test_a_deadline_stops_an_apply(stack, where):
    deadline = condition("precondition", "timecmp(local.now, var.end) < 0", "Too late.")
    guarded = r("a", 1, block("lifecycle", deadline)) if where == "resource" else block('output "o"', deadline, value=1)
    module = variable("end") + local(now="timestamp()") + guarded
    config = variable("v") + r("b", "var.v") + r("c") + call("m", end='"2000-01-01T00:00:00Z"')
    config += output("o", "module.m.o") if where == "output" else ""
    applied(stack, {"main.tf": config.replace("2000", "2999"), "m/main.tf": module})
    # As if the deadline had passed since the last apply.
    write_files(stack.directory, config)
    with_baseline(stack)
    assert "Too late." in changed(stack, "apply", "-var=v=2", expect=1).output


def test_an_apply_names_what_it_leaves_unsettled(stack):
    removal = block('provisioner "local-exec"', when="destroy", command='"rm -f policy.txt"')
    config = variable("v") + r("role", None, removal, triggers_replace="var.v") + r("other")
    config += block('resource "local_file" "policy"', filename='"policy.txt"', content='"x"', depends_on="[@role]")
    applied(with_providers(stack, "local"), config)
    changed(stack, "apply")
    done = changed(stack, "apply", "-var=v=2")
    assert "Another apply is needed for local_file.policy" in done.stderr
    done = changed(stack, "apply", "-var=v=2")
    assert (addresses(done), "Another apply" in done.stderr) == ("local_file.policy", False)
    assert full_plan(stack, "-var=v=2") == set()


def test_terraform_finds_what_no_key_shows_and_repeats_a_standing_warning(make_stack):
    old = block('data "null_data_source" "old"')
    stack = applied(with_providers(make_stack(), "null"), variable("v") + r("a", "var.v") + r("b", 1) + r("c") + old)
    done = stack.kl("plan", "--changed")
    assert ("Nothing has changed" in done.stderr, done.stdout.count("Warning: Deprecated")) == (True, 1)
    assert "gave warnings" not in done.stderr
    assert "gave warnings, which this one may lack" in stack.kl("plan", "--changed", "--verify-up-to=3").stderr

    write_files(stack.directory, variable("v") + r("a", "var.v") + r("b", 2) + r("c") + old)
    with_baseline(stack)
    done = changed(stack, "plan", "-var=v=2", "--explain")
    assert (addresses(done), done.json["changed"]["verified"], done.output.count("Deprecated")) == ("@a @b", True, 1)
    done = changed(stack, "plan", "-var=v=2", "--explain", "--verify-up-to=3")
    assert (addresses(done), "has not verified this choice, because the stack has 7" in done.stderr) == ("@a", True)


def test_a_fresh_checkout_with_a_pinned_module_is_compared_without_init(make_stack, tmp_path):
    module = tmp_path / "module"
    write_files(
        module,
        variable("path") + r("a", "file(var.path)") + output("o", "@a.id") + block('resource "null_resource" "n"'),
    )
    for words in (["init"], ["add", "."], ["commit", "-m", "First"], ["tag", "v1.0.0"], ["branch", "next"]):
        subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@example.com", *words], cwd=module, check=True)

    def files(ref):
        config = call("m", f"git::file://{module}?ref={ref}", path='"note.txt"') + r("b", "module.m.o")
        return {"main.tf": config, "note.txt": "1"}

    def is_unchanged(edits):
        fresh = tmp_path / "fresh"
        shutil.rmtree(fresh, ignore_errors=True)
        shutil.copytree(stack.directory, fresh, ignore=shutil.ignore_patterns(".terraform"))
        write_files(fresh, edits)
        with closing(Context(fresh, environ=stack.env)) as context:
            return unchanged_report(context, Arguments()) is not None

    stack = applied(with_providers(make_stack(), "null"), files("v1.0.0"))
    assert is_unchanged({})
    assert not any(
        map(is_unchanged, [{"note.txt": "2"}, files("v1.0.1"), {"more.tf": r("c")}, {".terraform.lock.hcl": None}])
    )
    stack.tf("taint", expand("module.m.@a"))
    assert not is_unchanged({})
    changed(stack, "apply")
    assert is_unchanged({})
    applied(stack, files("next"))
    assert not is_unchanged({})
