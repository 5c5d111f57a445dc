"""`kl env` opens no connection."""

import json
import os
import shutil
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kl.project.shells import Shell, export_line
from tests.support.processes import run

SERVER = "https://kl.example"
OURS = f"{SERVER}/v1/states/default/prod/app"
AWKWARD = "a'b\"c $(echo d) `e` \\ ;\n!f \u2019"


def evaluated(shell, lines):
    script = 'eval "$1"; "$2" -ISc "import json, os; print(json.dumps(dict(os.environ)))"'
    command = [shutil.which(shell, path=os.defpath), "-c", script, shell, lines, sys.executable]
    return json.loads(run(command, cwd="/", env={"LANG": "C.UTF-8"}).stdout)


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_shell_reads_back_what_json_gives(user, shell):
    user.set(KL_TOKEN=AWKWARD, KL_API_URL=SERVER, KL_STATE="prod/app")
    expected = dict.fromkeys(["TF_HTTP_ADDRESS", "TF_HTTP_LOCK_ADDRESS", "TF_HTTP_UNLOCK_ADDRESS"], OURS)
    expected |= {"TF_HTTP_USERNAME": "kl", "TF_HTTP_PASSWORD": AWKWARD}
    assert user.kl("env", "--json").json == expected
    assert expected.items() <= evaluated(shell, user.kl("env").stdout).items()


@settings(max_examples=10)
@given(st.lists(st.text(AWKWARD + "{}*?~#&|<>\t\r"), min_size=20, max_size=20))
def test_any_value_stays_text(values):
    wanted = {f"V{index}": value for index, value in enumerate(values)}
    assert wanted.items() <= evaluated("sh", "\n".join(export_line(Shell.SH, *each) for each in wanted.items())).items()


def test_other_shells():
    assert export_line(Shell.FISH, "A", "it's \\ $x") == r"set -gx A 'it\'s \\ $x';"
    assert export_line(Shell.POWERSHELL, "A", "it's \u2019 $x") == "$env:A = 'it''s \u2019\u2019 $x'"


def test_a_terminal_is_not_shown_the_token(user, monkeypatch):
    user.set(KL_TOKEN="hunter2", KL_API_URL=SERVER, KL_STATE="app")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    result = user.kl("env")
    assert "TF_HTTP_ADDRESS" in result.stdout
    assert "hunter2" not in result.output


def test_with_no_state_only_credentials_and_with_no_token_nothing(user):
    assert user.kl("env", "--server", SERVER, expect=6).stdout == ""
    user.set(KL_TOKEN="t")
    assert list(user.kl("env", "--server", SERVER, "--json").json) == ["TF_HTTP_USERNAME", "TF_HTTP_PASSWORD"]


def test_switching_state_leaves_no_lock_setting_of_the_old_one(user):
    user.backend()
    lock = f"{SERVER}/v1/state-lock/old"
    user.set(
        KL_TOKEN="t", TF_HTTP_ADDRESS=f"{SERVER}/v1/states/old", TF_HTTP_LOCK_ADDRESS=lock, TF_HTTP_LOCK_METHOD="POST"
    )
    assert user.kl("env", "--json").json["TF_HTTP_LOCK_ADDRESS"] == lock
    switched = user.kl("env", "--state", "prod/app", "--json").json
    assert (switched["TF_HTTP_LOCK_ADDRESS"], switched["TF_HTTP_LOCK_METHOD"]) == (OURS, "LOCK")


@pytest.mark.parametrize(
    "backend",
    [
        {"address": "https://git.example/state"},
        {"address": f"{SERVER}/v1/states/another"},
        {"address": OURS, "lock_address": "https://git.example/lock"},
    ],
)
def test_nothing_is_printed_for_a_backend_that_points_elsewhere(user, backend):
    user.set(KL_TOKEN="t")
    user.backend(**backend)
    assert user.kl("env", "--server", SERVER, "--state", "prod/app", expect=64).stdout == ""
