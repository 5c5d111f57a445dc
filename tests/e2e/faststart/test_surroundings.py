"""When fast start steps aside, what its providers inherit, and how they end."""

import json
import os
import pty
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.fast_start import assert_same_plan, is_running, starts
from tests.support.processes import KL, wait_for
from tests.support.stand_in import stand_in

ID = 'resource "random_id" "a" {\n  byte_length = 2\n}\n'
both_families = pytest.mark.parametrize("binary", tools.LATEST)


def program(script):
    """A data source, from the small provider `external`, that runs this shell script."""
    return f'data "external" "e" {{\n  program = ["sh", "-c", {json.dumps(script)}]\n}}\n'


def home(stack):
    return Path(stack.env["HOME"])


def reason(stack, *words, **env):
    return stack.kl("plan", "--json", *words, env=env).json["fast_start"]["reason"]


def test_the_reasons_to_step_aside(large_stack, make_stack):
    stack = large_stack(ID, "random")
    assert reason(stack) is None
    assert reason(stack, "--no-fast-start") == reason(stack, KL_FAST_START="0") == "it is turned off"
    assert reason(stack, TF_REATTACH_PROVIDERS="{}") == "TF_REATTACH_PROVIDERS is set"
    assert reason(stack, TF_LOG_PROVIDER="error") == "TF_LOG_PROVIDER is set"
    overrides = stack.write("dev.tfrc", 'provider_installation {\n  dev_overrides {\n    "a/b" = "/"\n  }\n}\n')
    assert reason(stack, TF_CLI_CONFIG_FILE=overrides) == f"{overrides} has development overrides"
    stack.write(".kl.toml", "[run]\nfast_start = false\n")
    assert reason(stack) == "it is turned off"
    assert reason(stack, "--fast-start") is None
    assert reason(make_stack("")) == "no provider is large enough to gain from it"


@both_families
def test_a_changed_package_is_never_started(large_stack, binary):
    stack = large_stack(ID, "random", binary=binary)
    assert_same_plan(stack)
    (package,) = stack.directory.glob(".terraform/providers/*/*/random/*/*/terraform-provider-*")
    before = package.stat()
    with package.open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"x")
    os.utime(package, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert_same_plan(stack, expect=1, verdict="matches no checksum in .terraform.lock.hcl")
    assert stand_in(stack, "validate", "-no-color", expect=1).stderr == stack.tf("validate", expect=1).stderr
    assert starts(stack) == []


def test_init_warms_the_cache_and_a_damaged_one_is_rebuilt_by_runs_at_once(large_stack):
    stack = large_stack(ID, "random", local_state=True)
    stack.kl("init")
    cache = home(stack) / ".cache" / "kilolock" / "providers"
    warmed = {path: path.read_bytes() for path in cache.glob("[0-9a-f]*")}
    assert any(b"random_shuffle" in content for content in warmed.values())
    stack.kl("validate")
    assert set(cache.glob("[0-9a-f]*")) == set(warmed)

    for path, content in warmed.items():
        path.write_bytes(content[:-1] + b"?")
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda _: reason(stack, "-lock=false"), range(3))) == [None] * 3
    assert all(not path.read_bytes().endswith(b"?") for path in warmed)


@both_families
def test_a_providers_program_inherits_what_it_would(large_stack, binary):
    stack = large_stack(
        ID + program("{ env -0; echo $(pwd -P; umask; grep SigIgn /proc/self/status); } >seen; echo {}"),
        "random",
        binary=binary,
    )

    def seen(*words, **env):
        stack.kl("--chdir", stack.directory, "plan", *words, env=env)
        lines = (stack.directory / "seen").read_text().split("\0")
        # kl's private folder stands in for TLS, the protocols come in any order, and each run has its own token.
        own = ("PLUGIN_CLIENT_CERT", "PLUGIN_UNIX_SOCKET_DIR", "PLUGIN_PROTOCOL_VERSIONS", "TF_HTTP_PASSWORD")
        return {line for line in lines if not line.startswith(own)}

    plain = seen("--no-fast-start")
    assert seen() == plain
    assert any(line.startswith(f"{stack.directory} 0") for line in plain)

    # A wrapper, such as one around aws-vault, changes the environment of the binary and so of its providers.
    shim = stack.write(f"bin/{stack.binary.name}", f'#!/bin/sh\nexport FROM_SHIM=yes\nexec {stack.binary} "$@"\n')
    shim.chmod(0o755)
    assert "FROM_SHIM=yes" in seen(KL_IAC_BIN=shim)
    assert reason(stack, KL_IAC_BIN=shim) is None


def test_a_wrapper_that_moves_elsewhere_is_run_again_without_it_and_says_so(large_stack):
    stack = large_stack(ID + program("echo >>runs; echo {}"), "random", local_state=True)
    other = 'export TF_DATA_DIR="$PWD/other"'
    shim = stack.write("bin/terraform", f'#!/bin/sh\n{other}\nexec {stack.binary} "$@"\n')
    shim.chmod(0o755)
    (stack.directory / "other").symlink_to(".terraform")
    done = stack.kl("plan", "--json", env={"KL_IAC_BIN": shim})
    assert done.json["fast_start"]["used"] is False
    assert "Running `plan` again without it" in " ".join(done.stderr.split())
    assert done.stderr.count("Plan: 1 to add") == len((stack.directory / "runs").read_text()) == 1


@pytest.mark.parametrize("binary", tools.MATRIX)
def test_a_crash_shows_its_stack_trace_and_nothing_runs_twice(large_stack, binary):
    command = 'command = "sh"\narguments = ["-c", "echo >>runs; kill -9 $PPID"]'
    script = '"$real" <&0 2>/dev/null || printf "panic: boom\\n\\ngoroutine 1 [running]:\\n" >&2'
    stack = large_stack(f'data "local_command" "c" {{\n{command}\n}}\n', "local", binary=binary, script=script)
    plain, fast = stack.tf("plan", expect=1), stand_in(stack, "plan", "-no-color", "-explain", expect=1)
    assert (stack.directory / "runs").read_text() == "\n" * 2
    assert "Fast start: used." in fast.stderr
    name = "terraform-provider-local_v2.9.0"
    trace = (
        f"\nStack trace from the {name} plugin:\n\npanic: boom\n\ngoroutine 1 [running]:\n\nError: The {name} plugin"
    )
    assert trace in fast.stderr
    # OpenTofu 1.11 loses the trace.
    assert trace in plain.stderr or binary == tools.TOFU
    assert "Error: Plugin did not respond" in fast.stderr


def test_a_provider_that_dies_while_idle_is_not_replaced_by_an_unconfigured_one(large_stack):
    config = program('sleep 0.5; for p in $(cat "$HOME/starts"); do kill -9 $p; done; sleep 0.3; echo {}')
    stack = large_stack(config + ID.replace("2", "2\nkeepers = data.external.e.result"), "random")
    starts(stack)
    assert "Plugin did not respond" in stack.kl("plan", expect=1).stderr


@pytest.mark.fresh_kl
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_a_stopped_run(large_stack, number):
    after_the_id = "locals {\n  length = random_id.a.byte_length\n}\n"
    stack = large_stack(ID + after_the_id + program("echo $$ >started; exec sleep 6${local.length}"), "random-3.1")
    started = stack.directory / "started"
    with tempfile.TemporaryDirectory() as temporary, stack.spawn(KL, "plan", env={"TMPDIR": temporary}) as kl:
        wait_for(lambda: started.exists() and started.read_text(), "the data source")
        sockets = [path for path in Path(temporary).rglob("*") if path.is_socket()]
        assert len(sockets) >= 4
        assert {path.parent.stat().st_mode & 0o777 for path in sockets} == {0o700}
        processes = [*starts(stack), int(started.read_text())]
        kl.send_signal(number)
        output = kl.communicate()[0]
        wait_for(lambda: not any(map(is_running, processes)) and not os.listdir(temporary), "the clean-up", 20)
    if number == signal.SIGINT:
        assert (kl.returncode, "Interrupt received" in output, "Fast start" in output) == (130, True, False), output


def test_a_provider_can_ask_on_the_terminal(large_stack):
    ask = program('printf "Code: " >/dev/tty; read code </dev/tty; echo "{\\"code\\": \\"$code\\"}"')
    stack = large_stack(ID + ask + 'output "code" {\n  value = data.external.e.result.code\n}\n', "random")
    ours, theirs = pty.openpty()
    take_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    command = [sys.executable, "-c", take_terminal, KL, "plan", "--explain"]
    with subprocess.Popen(command, cwd=stack.directory, env=stack.env, stdin=theirs) as kl, open(ours, "r+b", 0) as tty:
        os.close(theirs)
        screen = b""
        for awaited, answer in [(b"Code: ", b"271828\n"), (b"Summary", b"")]:
            while awaited not in screen:
                screen += tty.read(4096)
            tty.write(answer)
        assert kl.wait() == 0
    assert b'code = "271828"' in screen
    assert b"Fast start: used." in screen


def test_a_provider_may_print_without_end(large_stack):
    script = '(sleep 0.1; head -c 3000000 /dev/zero >&2; head -c 3000000 /dev/zero; touch printed) & exec "$real"'
    stack = large_stack(ID + program("until [ -e printed ]; do sleep 0.05; done; echo {}"), "random", script=script)
    assert reason(stack) is None
