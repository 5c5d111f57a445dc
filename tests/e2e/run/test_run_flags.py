"""What reaches the binary, and backends that are not KiloLock's. No server is involved."""

import json

import pytest

from tests.support import tools
from tests.support.processes import KL, clean_env, run
from tests.support.runs import FakeProject, every_family
from tests.support.stack import resources


@pytest.fixture
def project(tmp_path):
    return FakeProject(tmp_path)


def test_each_step_gets_its_own_flags_in_their_order(project):
    flags = ["-var-file", "a", "--var=x=--json", "--var-file=b", "-parallelism", "3", "--replace", "t.n"]
    project.kl("apply", *flags, "-auto-approve", "--", "-novel=1", env={"TF_CLI_ARGS_apply": "-target=t.n"})
    calls, variables = project.calls(), ["-var-file=a", "-var=x=--json", "-var-file=b"]
    (out,) = [word for word in calls["plan"] if word.startswith("-out=")]
    planned = [word for word in calls["plan"] if word not in (out, "-no-color")]
    assert planned == ["-parallelism=3", *variables, "-replace=t.n", "-target=t.n", "-novel=1"]
    assert calls["apply"] == ["-no-color", "-parallelism=3", *variables, out.removeprefix("-out=")]


def test_changes_are_read_from_the_plan_and_not_from_the_binarys_exit_code(project):
    done = project.kl("plan", "-detailed-exitcode", "-json", expect=2)
    assert (done.json["has_changes"], done.json["quota"]) == (True, None)
    assert done.stderr.count("Quota preflight skipped: the local backend here is not KiloLock's.") == 1


@pytest.mark.parametrize(
    ("args", "code", "message"),
    [
        (["plan", "--detailed-exitcod"], 64, "--detailed-exitcode"),
        (["plan", "--soft-lock-id", ""], 64, "is that set?"),
        (["plan", "--soft-lock-ttl", "1h"], 64, "Give --soft-lock-id"),
        (["plan", "--lease", "0s"], 64, "from 1s to 24h"),
        (["plan", "--out", "missing/plan"], 1, "does not exist"),
        (["plan", "--out", "main.tf"], 1, "named like configuration or state"),
        (["plan", "--summary", "prod.tfvars.json"], 1, "named like configuration or state"),
        (["plan", "--summary", "-"], 1, "would mix with"),
        (["apply", "plan", "--summary", "./plan"], 64, "is the plan file too"),
        (["plan", "--require-quota"], 1, "not KiloLock's"),
        (["plan", "--soft-lock-id", "pr-1"], 1, "A soft lock cannot be taken"),
        (["apply", "missing.plan"], 1, "missing.plan does not exist"),
        (["apply", "plan", "--target", "t.n"], 64, "cannot change a saved plan"),
    ],
)
def test_a_mistake_is_one_json_error_before_the_binary_starts(project, args, code, message):
    done = project.kl(*args, "--json", expect=code)
    assert message in done.stderr
    assert done.json["error"]["message"] in done.stderr
    assert project.calls() == {}


@pytest.mark.parametrize(
    ("answer", "flags", "code"), [("yes\n", [], 0), ("no\n", [], 1), ("", [], 1), ("yes\n", ["-input=false"], 1)]
)
def test_only_a_yes_applies(project, answer, flags, code):
    project.kl("apply", *flags, input=answer, expect=code)
    assert ("apply" in project.calls()) == (code == 0)


@every_family
def test_local_state_works_from_plan_to_destroy(tmp_path, binary):
    def kl(*args, **options):
        return run([KL, *args], cwd=tmp_path, env=clean_env(tmp_path, KL_IAC_BIN=tools.binary(binary)), **options)

    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.tf").write_text('variable "n" {}\nresource "terraform_data" "r" { count = var.n }')
    planned = kl("plan", "app", "-out", "plan.out", input="2\n")
    assert f"kl apply --chdir app {tmp_path}/plan.out" in planned.stderr
    assert "2 added" in kl("apply", "--chdir", "app", tmp_path / "plan.out").stdout
    assert "2 destroyed" in kl("-chdir=app", "destroy", "-var", "n=2", "-auto-approve").stdout


def test_a_failed_plan_leaves_no_older_summary(project, tmp_path):
    summary = tmp_path / "summary.md"
    summary.write_text("No changes.")
    project.kl("plan", "--summary", summary, "--require-quota", expect=1)
    assert summary.read_text().startswith("### Plan\n\n**Failed:**")


@pytest.mark.parametrize("command", ["init", "plan"])
def test_the_binary_colours_a_pipe_only_when_forced(user, command):
    user.write("main.tf", resources(1))
    user.set(KL_IAC_BIN=tools.binary(tools.TERRAFORM), NO_COLOR=None)
    assert "\x1b" not in user.kl(command).output
    user.set(FORCE_COLOR=1)
    assert "\x1b" in user.kl(command).stdout
    user.set(NO_COLOR=1)
    assert "\x1b" not in user.kl(command).stdout


@pytest.mark.parametrize("kind", ["remote", "cloud"])
def test_a_run_that_may_be_remote_is_the_binarys_own_in_one_step(tmp_path, kind):
    """A service that runs plans itself refuses -out."""
    project = FakeProject(tmp_path)
    settings = {"hostname": "127.0.0.1:1", "organization": "acme", "workspaces": {"name": "app"}}
    (tmp_path / ".terraform").mkdir()
    record = {"version": 3, "backend": {"type": kind, "config": settings}}
    (tmp_path / ".terraform/terraform.tfstate").write_text(json.dumps(record))
    assert "Quota preflight skipped" in project.kl("plan", "-var", "a=1", "--target=a.b").stderr
    project.kl("destroy", "-auto-approve")
    project.kl("apply", "--require-quota", expect=1)
    assert project.calls() == {
        "plan": ["-no-color", "-var", "a=1", "--target=a.b"],
        "destroy": ["-no-color", "-auto-approve"],
    }


def test_path_cwd_is_where_the_user_stands_however_the_directory_is_named(tmp_path):
    env = clean_env(tmp_path / "home", KL_IAC_BIN=tools.binary(tools.TERRAFORM))
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.tf").write_text('output "here" { value = path.cwd }')
    run([env["KL_IAC_BIN"], "-chdir=app", "apply", "-auto-approve"], cwd=tmp_path, env=env)
    for words in (["plan", "app", "-detailed-exitcode"], ["--chdir=app", "drift"]):
        run([KL, *words], cwd=tmp_path, env=env)
    run([KL, "plan", "-detailed-exitcode"], cwd=tmp_path / "app", env=env, expect=2)


_WRITES_EVENTS = """
into = next((word[11:] for word in sys.argv if word.startswith("-json-into=")), None)
if into:
    with open(into, "w") as events:
        for kind in ("version", "planned_change", f"{step}_done"):
            print(json.dumps(dict(type=kind)), file=events)
"""


def test_json_into_holds_both_steps_as_one_run(project, tmp_path):
    with (tmp_path / "terraform").open("a") as binary:
        binary.write(_WRITES_EVENTS)
    (tmp_path / "events.json").write_text("of an older run\n")
    project.kl("apply", "--yes", "-json-into", "events.json")
    kinds = [json.loads(line)["type"] for line in project.lines("events.json")]
    assert kinds == ["version", "planned_change", "plan_done", "apply_done"]
