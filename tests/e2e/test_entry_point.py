"""What every command shares."""

import json
import signal
import subprocess

import pytest

from tests.support.processes import KL, clean_env, run
from tests.support.remote import Remote, block, document

pytestmark = pytest.mark.fresh_kl


@pytest.fixture
def kl(tmp_path, server):
    env = clean_env(tmp_path, KL_API_URL=server.url, KL_TOKEN=server.token)
    return lambda *args, expect=0, **extra: run([KL, *args], cwd=tmp_path, env=env | extra, expect=expect)


@pytest.mark.parametrize("args", [["plann"], ["quota", "remaining", "--stat", "a"], ["state", "lock"]])
def test_wrong_usage_is_64_and_still_one_json_document(kl, args):
    assert kl(*args, "--json", expect=64).json["error"]["code"] == "usage"


def test_help_lists_the_commands(kl):
    assert all(word in kl().stdout for word in ("plan", "state", "serve"))
    assert "recover" in kl("state").stdout


def test_text_that_stdout_cannot_encode_is_spelled_out(kl, server, tenant):
    Remote(server, f"{tenant}/prod/app").soft_lock(who="Zoë")
    assert "Zo\\xeb" in kl("state", "locks", tenant, PYTHONIOENCODING="ascii").stdout


@pytest.mark.parametrize(
    ("args", "hint"),
    [
        ("force-unlock 1", "kl exec -- force-unlock"),
        ("output --state prod/app", "--chdir DIR"),
        ("state lst", "`kl state list`"),
        ("state status prod/app", "--state NAME"),
        ("destroy stacks/prod", "--chdir DIR"),
        ("--json state list", "Options go after the command"),
        ("state list a --prefix b", "Give one prefix"),
    ],
)
def test_a_natural_mistake_gets_its_next_step(user, args, hint):
    assert hint in user.kl(*args.split(), expect=64).stderr


def test_help_is_a_command_too(user):
    assert user.kl("help", "state", "lock").stdout.startswith("Usage: kl state lock")


def test_lists_take_a_prefix_either_way_and_pad_no_piped_row(kl, server, tenant):
    for environment in ("prod", "dev"):
        remote = Remote(server, f"{tenant}/{environment}/app")
        remote.post(document(1, block("r", value="two\nlines")))
        remote.soft_lock()
    for command in ("list", "locks"):
        for prefix in ([f"{tenant}/dev"], ["--prefix", f"{tenant}/dev"]):
            _, row = kl("state", command, *prefix).stdout.splitlines()
            assert (row.split()[0], row) == (f"{tenant}/dev/app", row.rstrip())
    assert kl("state", "query", "--prefix", f"{tenant}/dev", "--show", "input").stdout.endswith(" two\\nlines\n")


@pytest.mark.parametrize(("command", "message"), [("plan", "? is not a directory"), ("state query", "not valid UTF-8")])
def test_an_argument_that_is_not_utf8_is_one_json_error(kl, command, message):
    assert message in kl(*command.split(), "\udcff", "--json", expect=1).json["error"]["message"]


def test_closed_streams_count_as_empty(tmp_path):
    script = f'"{KL}" version >&- 2>&- && "{KL}" quota check --state a --tf-plan-json - <&-'
    assert "is empty" in run(["sh", "-c", script], cwd=tmp_path, env=clean_env(tmp_path), expect=1).stderr


def test_ctrl_c_at_a_question_is_130_and_one_json_document(tmp_path, server, tenant):
    remote = Remote(server, f"{tenant}/prod/app")
    remote.lock()
    command = [KL, "state", "force-unlock", "one", "--state", remote.name, "--server", server.url, "--json"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=clean_env(tmp_path, KL_TOKEN=server.token), text=True, **pipes) as process:
        asked = ""
        while "go on: " not in asked:
            asked += process.stderr.read(1) or pytest.fail(asked)
        process.send_signal(signal.SIGINT)
        assert (process.wait(), json.load(process.stdout)["error"]["code"]) == (130, "interrupted")
    assert remote.holders() == [("lock", "one")]
