"""`kl login`, `logout`, `env` and `doctor`, against a real server."""

import io
import os
import pty
import select
import socket
import subprocess
import sys

import pytest

from kl.client import credentials
from tests.support.processes import KL, run
from tests.support.stack import resources


@pytest.fixture
def login(user, server, monkeypatch):
    def piped(data, expect=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return user.kl("login", server.url, "--json", expect=expect)

    return piped


def test_login_checks_the_token_and_logout_forgets_it(user, server, login):
    result = login(f"{server.token}\r\n".encode("utf-16"))
    assert result.json["role"] == "admin"
    assert server.token not in result.output
    for bad, code in [(b"wrong", 6), (b"", 64), (b"two words", 64)]:
        login(bad, expect=code)
    assert credentials.load_token(server.url) == server.token
    user.kl("iac", "versions", "--server", server.url)
    assert user.kl("logout", server.url, "--json").json["removed"]
    user.kl("iac", "versions", "--server", server.url, expect=6)


def test_login_says_when_a_variable_wins_and_never_repeats_a_token(user, server, login):
    user.set(KL_TOKEN="stale")
    assert "KL_TOKEN is set" in login(server.token.encode()).stderr
    assert server.token not in user.kl("login", server.token, expect=64).output


def test_the_prompt_does_not_echo(user, server):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [KL, "login", server.url], stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True
    ):

        def read_until(text):
            seen = b""
            while text not in seen:
                assert select.select([ours], [], [], 60)[0], seen
                seen += os.read(ours, 4096)
            return seen

        read_until(b"Token for")
        os.write(ours, f"{server.token}\n".encode())
        assert server.token.encode() not in read_until(b"is saved")
    os.close(ours)
    os.close(theirs)


def test_env_lets_the_plain_binary_work(make_stack, server):
    stack = make_stack(style="env")
    stack.write("main.tf", resources(1))
    env = {name: value for name, value in stack.env.items() if not name.startswith("TF_")} | {"KL_TOKEN": server.token}
    script = 'eval "$("$0" env --server "$1" --state "$2")" && "$3" init && "$3" apply -auto-approve'
    run(["sh", "-c", script, KL, server.url, stack.state, stack.binary], cwd=stack.directory, env=env)
    assert stack.count() == 1


def checks(user, *args, expect=0):
    found = user.kl("doctor", "--json", *args, expect=expect).json["checks"]
    return [(each["name"], each["status"]) for each in found if each["status"] != "ok"], found


def test_doctor_passes_a_sound_directory_and_names_each_weakness(user, server, make_stack, monkeypatch):
    stack = make_stack(resources(2))
    stack.tf("apply", "-auto-approve")
    user.set(**stack.env)
    monkeypatch.chdir(stack.directory)
    troubles, found = checks(user)
    assert (troubles, len(found)) == ([], 7)
    assert "2 resources" in user.kl("doctor").stdout

    server.limit(stack.state, soft=1)
    remote = 'data "terraform_remote_state" "{}" {{\n backend = "http"\n config = {{\n address = "{}"\n }}\n}}\n'
    stack.write("remote.tf", remote.format("a", "https://git.example/s") + remote.format("b", server.address("b")))
    user.set(TF_HTTP_PASSWORD=None)
    credentials.save_token(server.url, server.token).chmod(0o644)
    troubles, found = checks(user)
    assert troubles == [("backend", "warning"), ("token", "warning"), ("quota", "warning")]
    assert server.token not in str(found)


def test_doctor_goes_as_far_as_it_can(user, server):
    later = [("state", "skipped"), ("quota", "skipped")]
    first = [("binary", "failed"), ("backend", "warning")]
    assert checks(user, "--server", server.url, expect=1)[0] == [*first, ("token", "failed"), *later]
    user.fake("tofu", "OpenTofu 1.9.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        troubles, _ = checks(user, "--server", f"http://127.0.0.1:{closed.getsockname()[1]}", expect=6)
    assert troubles == [("backend", "warning"), ("server", "failed"), ("token", "skipped"), *later]
    user.write(".kl.toml", "[iac]\nverison = '1'")
    assert checks(user, "--server", server.url, expect=1)[0][:2] == [("settings", "failed"), ("binary", "skipped")]
