"""The commands of the README and then of the tutorial run, in one shell, and print what the pages show.

The recipe for working while the server is down runs too.
"""

import os
import re
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.processes import KL, clean_env, run
from tests.support.server import Server
from tests.support.stack import Stack, resources

ROOT = Path(__file__).parents[2]
DEFAULT_URL = "http://127.0.0.1:8080"
# Ends each command's output with its exit code, and leaves that code in `$?` for the next command.
AFTER_EACH = 'code=$?; echo "<<<$code>>>"; (exit $code)'


def steps_in(page):
    """Each command in the page's console blocks, with the output that is shown for it."""
    session = "".join(re.findall(r"^```console\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.MULTILINE)


def matches(shown, printed):
    """`...` alone on a line stands for any lines, and inside a line for any text."""
    pattern = ""
    for line in shown.splitlines():
        if line == "...":
            pattern += r"(?:.*\n)*?"
        else:
            pattern += ".*".join(map(re.escape, line.split("..."))) + "\n"
    return re.fullmatch(pattern, printed) is not None


@pytest.mark.parametrize(
    ("shown", "printed", "expected"),
    [
        ("...\nb ... d\n", "a\nb c d\n", True),
        ("a\n", "a\nb\n", False),
        ("a...\n", "a\nb\n", False),
        ("...\nb\n...\n", "ab\n", False),
        ("", "a\n", False),
    ],
)
def test_only_what_is_marked_may_differ(shown, printed, expected):
    assert matches(shown, printed) is expected


def test_the_tutorial_goes_on_from_the_readme(tmp_path):
    steps = steps_in(ROOT / "README.md") + steps_in(ROOT / "docs/tutorial.md")
    script = "".join(f"{command} 2>&1\n{AFTER_EACH}\n" for command, _ in steps)
    with Server(tmp_path / "server") as server:
        env = clean_env(
            tmp_path / "home",
            PATH=f"{Path(KL).parent}{os.pathsep}{os.defpath}",
            KL_API_URL=server.url,
            KL_TOKEN=server.token,
            KL_IAC_BIN=tools.binary(tools.TERRAFORM),
        )
        output = run(["sh", "-c", script], cwd=ROOT, env=env).stdout.replace(server.url, DEFAULT_URL)
    results = re.findall(r"(.*?)<<<(\d+)>>>\n", output, re.DOTALL)
    next_commands = [command for command, _ in steps[1:]] + [""]
    assert len(steps) > 10
    for (command, shown), (printed, code), next_command in zip(steps, results, next_commands, strict=True):
        assert matches(shown, printed), f"$ {command}\n{printed}"
        assert code == "0" or next_command == "echo $?", f"the page hides that `{command}` exits {code}"


def test_an_urgent_change_made_while_the_server_is_down_is_stored_afterwards(tmp_path):
    section = (ROOT / "docs/recovery.md").read_text().partition("## While the server is down")[2]
    during, afterwards = re.search(r"```sh\n(.*?)\n\n(.*?)```", section, re.DOTALL).groups()
    with Server(tmp_path / "server") as server:
        stack = Stack(tmp_path / "app", server, "acme/prod/app")
        (tmp_path / "terraform").symlink_to(stack.binary)
        env = stack.env | {"PATH": os.pathsep.join([str(tmp_path), str(Path(KL).parent), os.defpath])}
        stack.write("main.tf", resources(1))
        stack.init().kl("apply", "--auto-approve")
        stack.kl("state", "export", "--all", "--out", "backup")
        server.stop()
        stack.write("main.tf", resources(2))
        stack.kl("plan", expect=6)
        run(["sh", "-ec", f"{during} -auto-approve"], cwd=stack.directory, env=env)
        server.start()
        run(["sh", "-ec", f"{afterwards.rstrip()} --yes"], cwd=stack.directory, env=env)
        assert stack.count() == 2
        stack.kl("plan", "--detailed-exitcode")
