"""The `Terraform` object, with the real binaries."""

import json
import os
import signal
import subprocess
import sys
import termios
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

from kl.errors import BinaryFailedError
from kl.terraform import planfile
from kl.terraform.binaries.binary import Binary
from kl.terraform.binaries.probe import probe
from kl.terraform.diagnostics import ErrorWatch
from kl.terraform.driver import Terraform
from kl.terraform.streams import CAPTURED, LIVE, STDERR, Output
from tests.support import tools
from tests.support.processes import clean_env, wait_for

pytestmark = pytest.mark.slow

CONFIG = """
variable "n" { default = 0 }
resource "terraform_data" "a" { count = var.n }
output "n" { value = var.n }
output "text" { value = "one\\n\\nError: only a value" }
check "c" {
  assert {
    condition     = var.n < 0
    error_message = "Error: only a warning"
  }
}
"""


def terraform_in(folder, release=tools.TERRAFORM):
    folder.mkdir(exist_ok=True)
    (folder / "main.tf").write_text(CONFIG)
    return Terraform(Binary(tools.binary(release), *release.split("-")), folder, clean_env(folder / "home"))


@pytest.fixture
def terraform(tmp_path):
    return terraform_in(tmp_path)


@pytest.mark.parametrize("output", [CAPTURED, LIVE, Output(stdout_to_stderr=True), Output(sink=lambda *_: None)])
@pytest.mark.parametrize("style", [[], ["-no-color"], ["-json"]])
def test_an_error_fails_a_plan_and_the_same_words_in_a_value_or_warning_do_not(terraform, tmp_path, output, style):
    terraform.plan(tmp_path / "plan", style, output=output)
    terraform.apply(tmp_path / "plan", style, output=output)
    with pytest.raises(BinaryFailedError, match="failed to plan: it reported an error"):
        terraform.plan(tmp_path / "plan", ["-var-file=missing"], hidden=style, output=output)


@pytest.mark.parametrize("flags", [["-var=n"], ["-var-file=main.tf"], ["-detailed-exitcode", "-var-file=missing"]])
def test_an_error_fails_a_passed_through_plan_and_leaves_no_file(terraform, capfd, flags):
    with pytest.raises(BinaryFailedError, match="reported an error"):
        terraform.with_variables({"TF_CLI_ARGS": "-out saved"}).pass_through(["plan", "-no-color", *flags])
    assert not (terraform.directory / "saved").exists()
    assert "\nError: " in capfd.readouterr().err


def test_a_refresh_stores_nothing_after_a_bad_variable_file(terraform, tmp_path):
    assert terraform.run(["apply", "-auto-approve", "-var=n=2"]).returncode == 0
    before = terraform.state_pull()
    for flags, variables in (["-var-file", "missing"], {}), ([], {"TF_CLI_ARGS_refresh": "-var n"}):
        with pytest.raises(BinaryFailedError, match=r"variables file|-var option"):
            terraform.with_variables(variables).pass_through(["refresh", *flags])
    assert terraform.state_pull() == before
    reader, writer = os.pipe()
    os.write(writer, b"n = 1")
    os.close(writer)
    assert terraform.pass_through(["refresh", f"-var-file=/dev/fd/{reader}"]) == 0
    os.close(reader)
    assert json.loads(terraform.state_pull())["outputs"]["n"]["value"] == 1


def test_an_error_is_seen_wherever_a_read_splits_it():
    text = "log\n\x1b[31m╷\x1b[0m\x1b[0m\n\x1b[31m│\x1b[0m \x1b[0m\x1b[1m\x1b[31mError: \x1b[0mBad".encode()
    for cut in range(len(text)):
        watch = ErrorWatch(json_events=False)
        watch.listeners[STDERR](text[:cut])
        watch.listeners[STDERR](text[cut:])
        assert watch.saw_error, cut


def in_python(terraform, statement, **streams):
    setup = (
        "import os, pathlib, time; from kl.terraform import driver, planfile, scratch, binaries;"
        "from kl.terraform.binaries.binary import Binary;"
        f"terraform = driver.Terraform(Binary({str(terraform.binary.path)!r}, 'terraform', '1.15.5'),"
        "pathlib.Path.cwd(), dict(os.environ))\n"
    )
    env = {name: value for name, value in terraform.env.items() if value is not None}
    return subprocess.Popen([sys.executable, "-c", setup + statement], cwd=terraform.directory, env=env, **streams)


def test_a_terminal_shows_what_the_plain_binary_would(terraform):
    words = ["plan", f"-var-file={'a long name ' * 8}"]

    def shown(start):
        reader, writer = os.openpty()
        termios.tcsetwinsize(writer, (40, 200))
        with start(stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=writer) as process:
            os.close(writer)
            text = b""
            with suppress(OSError):
                while data := os.read(reader, 4096):
                    text += data
        os.close(reader)
        return process.returncode, text

    plain = shown(
        lambda **ends: subprocess.Popen(
            [terraform.binary.path, *words], cwd=terraform.directory, env=terraform.env, **ends
        )
    )
    ours = shown(
        lambda **ends: in_python(terraform, f"exit(terraform.run({words}, output=driver.LIVE).returncode)", **ends)
    )
    assert words[1].partition("=")[2].encode() in plain[1]
    assert (plain[0], ours) == (0, (1, plain[1]))


def test_nothing_is_left_after_kill_9(terraform):
    code = (
        "with planfile.temporary() as plan, scratch.secret_file(b'token') as secret:\n"
        "    print(plan.parent, secret, flush=True); time.sleep(60)"
    )
    with in_python(terraform, code, stdout=subprocess.PIPE, text=True, start_new_session=True) as process:
        folder, secret = process.stdout.readline().split()
        with open(secret) as file:
            assert (os.listdir(folder), file.read()) == (["plan"], "token")
        os.killpg(process.pid, signal.SIGKILL)
    assert not os.path.exists(secret)
    wait_for(lambda: not os.path.exists(folder))


def test_stacks_run_side_by_side_each_into_its_own_sink(tmp_path):
    def build(count):
        terraform, lines = terraform_in(tmp_path / str(count)), []
        output = Output(sink=lambda _, line: lines.append(line))
        with planfile.temporary() as path:
            terraform.plan(path, ["-no-color"], hidden=[f"-var=n={count}"], output=output)
            terraform.apply(path, ["-no-color"], output=output)
        return [line for line in lines if line.startswith(b"Plan:")], len(terraform.state_list())

    with ThreadPoolExecutor(4) as pool:
        built = list(pool.map(build, range(1, 5)))
    assert built == [([b"Plan: %d to add, 0 to change, 0 to destroy.\n" % count], count) for count in range(1, 5)]


def test_a_sink_that_fails_does_not_stop_an_apply(terraform, tmp_path):
    terraform.plan(tmp_path / "plan", ["-var=n=2"])
    with pytest.raises(ZeroDivisionError):
        terraform.apply(tmp_path / "plan", output=Output(sink=lambda *_: 1 / 0))
    assert len(terraform.state_list()) == 2


def test_the_wrapper_gets_every_step_that_builds_nothing(terraform, tmp_path):
    seen = []

    def wrapper(step, start):
        seen.append((step.command, step.directory))
        return start(replace(step, env={**step.env, "TF_VAR_n": "3"}))

    wrapped = replace(terraform, wrapper=wrapper)
    copy = terraform_in(tmp_path / "copy").directory
    wrapped.in_copy(copy).plan(tmp_path / "plan")
    assert json.loads(wrapped.show(tmp_path / "plan"))["variables"]["n"]["value"] == "3"
    wrapped.apply(tmp_path / "plan")
    assert [wrapped.pass_through(words) for words in (["validate"], ["plan", "-help"], ["output"])] == [0, 0, 0]
    assert seen == [("plan", copy), ("show", tmp_path), ("validate", tmp_path)]


@pytest.mark.parametrize("looks_at", ["$PWD", "${1#-chdir=}"], ids=["where it starts", "-chdir"])
def test_a_shim_starts_the_stacks_release_in_a_scratch_folder(terraform, tmp_path, looks_at):
    shim, scratch = tmp_path / "shim", tmp_path / "scratch"
    override = "$TFENV_TERRAFORM_VERSION" if "chdir" in looks_at else ""
    shim.write_text(
        f"#!/bin/sh\nfolder=.; case $1 in -chdir=*) folder={looks_at};; esac\n"
        f'[ -n "{override}" ] || [ -f "$folder/main.tf" ] && exec {terraform.binary.path} "$@"\n'
    )
    shim.chmod(0o700)
    scratch.mkdir()
    shimmed = replace(terraform, binary=probe(shim, tmp_path, terraform.env))
    assert shimmed.in_scratch(scratch).console("1 + 1") == "2\n"
