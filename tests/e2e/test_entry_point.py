"""What every command shares."""

import pytest

from tests.support.processes import KL, clean_env, run
from tests.support.remote import Remote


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
