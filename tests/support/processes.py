"""Starting real processes in an environment that owes nothing to the machine's own settings."""

import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

from tests.support import forked_kl

KL = str(Path(sys.executable).with_name("kl"))
# Under `make test-all`, these make a Python process measure its own coverage.
COVERAGE_ENV = {name: value for name, value in os.environ.items() if name.startswith("COVERAGE_")}
# What conftest.py adds to the environment for the test that is running. Benchmarks add nothing.
extra_env = {}
# Whether that test may have a forked `kl`. A benchmark never does.
may_fork = False


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def clean_env(home, **extra):
    Path(home).mkdir(parents=True, exist_ok=True)
    base = {"PATH": os.defpath, "HOME": str(home), "CHECKPOINT_DISABLE": "1", "NO_COLOR": "1", "LANG": "C.UTF-8"}
    return base | extra_env | {name: str(value) for name, value in extra.items()}


def wait_for(condition, what="the condition", seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return result


class Result(subprocess.CompletedProcess):
    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads(self.stdout)


def _is_usual_kl(command, env):
    """Python reads its own settings and the locale only as it starts, so a forked process would miss them."""
    folder, name = os.path.split(command[0])
    is_ours = folder == os.path.dirname(KL) and name in forked_kl.ENTRY_POINTS
    return (
        is_ours and env.get("LANG") == "C.UTF-8" and not any(each.startswith(("PYTHON", "LC_", "TZ")) for each in env)
    )


def run(command, *, cwd, env, expect=0, input=""):
    """Run to the end and check the exit code, unless `expect` is None. A None in `env` unsets the variable."""
    env = {name: str(value) for name, value in env.items() if value is not None}
    command = [*map(str, command)]
    if may_fork and _is_usual_kl(command, env):
        done = forked_kl.run(command, cwd, env, input)
    else:
        done = subprocess.run(command, cwd=cwd, env=env, input=input, capture_output=True, text=True)
    result = Result(done.args, done.returncode, done.stdout, done.stderr)
    assert "Traceback (most recent" not in result.stderr, result.output
    assert expect in (None, result.returncode), f"{command} exited {result.returncode}:\n{result.output}"
    return result
