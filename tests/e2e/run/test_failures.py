"""What a run that fails, is refused or dies leaves for the next person to read."""

import os
import signal
import threading

import pytest

from tests.support.hcl_text import block, expand, r, variable, write_files
from tests.support.processes import KL, wait_for
from tests.support.providers import mirror_env


def running(command):
    return block('provisioner "local-exec"', command=f'"{command}"')


def test_a_summary_says_how_the_command_ended_and_shows_no_value(make_stack):
    stack = make_stack(r("a", '"hunter2"', running("echo ${self.input}; exit 1")))

    def summary(*words, expect):
        stack.kl(*words, "--summary=summary.md", expect=expect)
        text = (stack.directory / "summary.md").read_text()
        assert "hunter2" not in text
        return text

    assert "**Failed:**" not in summary("plan", expect=0)
    assert "failed to plan" in summary("plan", "-var=typo=1", expect=1)
    failed = summary("apply", "--auto-approve", expect=1)
    assert failed.index("failed to apply") < failed.index("1 to create")
    stack.write(".kl.toml", '[check]\ncommand = ["sh", "-c", "cat; exit 1"]\n')
    assert "**Refused:** `` The plan checker" in summary("plan", expect=7)


def test_the_next_run_names_what_a_killed_apply_meant_to_build(make_stack):
    # The provisioner's parent is Terraform.
    stack = make_stack(r("server") + r("slow", "@server.id", running("test -e again || kill -9 $PPID")))
    stack.kl("apply", "--auto-approve", expect=1)
    done = stack.kl("plan", "--summary=summary.md", "--json")
    assert done.json["unfinished_applies"][0]["addresses"] == expand("@server @slow").split()
    for text in (done.stderr, (stack.directory / "summary.md").read_text(), stack.kl("state", "status").stderr):
        assert text.count("never finished") == 1
    stack.kl("apply", "--auto-approve", expand("--target=@server"))
    assert expand("? @slow") in stack.kl("state", "recover").stdout
    assert expand("@server") not in stack.kl("state", "recover", "--dismiss", "--yes").stdout
    assert stack.kl("state", "status", "--json").json["unfinished_applies"] == []


def test_an_unknown_flag_reaches_only_the_plan(make_stack, tmp_path):
    """Terraform refuses a planning flag beside a saved plan."""
    stack = make_stack(r("a"))
    script = f'#!/bin/sh\nfor w; do shift; if [ "$w" = -novel ]; then echo "$step" >>{tmp_path}/steps; else '
    script += f'set -- "$@" "$w"; step=${{step:-$w}}; fi; done\nexec {stack.binary} "$@"\n'
    wrapper = stack.write("bin/terraform", script)
    wrapper.chmod(0o755)
    stack.kl("apply", "--auto-approve", "--", "-novel", env={"KL_IAC_BIN": str(wrapper)})
    assert (tmp_path / "steps").read_text().split() == ["plan"]


@pytest.mark.parametrize("killed", [False, True])
def test_an_automatic_file_of_variables_may_be_a_pipe_that_is_written_once(make_stack, killed):
    stack = make_stack()
    wait = running("touch started; until [ -e go ]; do sleep 0.05; done")
    write_files(stack.directory, variable("v", default='"default"') + r("a", "var.v", wait))
    pipe = stack.init().directory / "secret.auto.tfvars"
    os.mkfifo(pipe)
    inode = pipe.stat().st_ino
    threading.Thread(target=pipe.write_text, args=('v = "piped"\n',), daemon=True).start()
    with stack.spawn(KL, "apply", "--auto-approve") as apply:
        try:
            wait_for((stack.directory / "started").exists)
            if killed:
                apply.send_signal(signal.SIGKILL)
        finally:
            (stack.directory / "go").touch()
        apply.communicate()
    wait_for(lambda: [path.stat().st_ino for path in stack.directory.glob("*secret*")] == [inode])
    if not killed:
        assert stack.stored()["resources"][0]["instances"][0]["attributes"]["input"]["value"] == "piped"


def test_a_failed_apply_names_a_data_source_that_may_have_opened_a_tunnel(make_stack):
    stack = make_stack()
    stack.env |= mirror_env(stack.env["HOME"], "external")
    stack.write("main.tf", r("a", None, running("exit 1")))
    assert "tunnel" not in stack.init().kl("apply", "--auto-approve", expect=1).stderr.partition("failed to apply")[2]
    stack.write("more.tf", block('data "external" "ssh"', program='["echo", "{}"]'))
    assert "If data.external.ssh opens a tunnel" in stack.init().kl("apply", "--auto-approve", expect=1).stderr
