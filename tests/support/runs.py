"""Applies that wait at a gate, a stand-in binary that records its signals, and views of who holds what."""

import json
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from kl.core.api import holds
from tests.support import tools
from tests.support.processes import KL, clean_env, run, wait_for
from tests.support.stack import STYLES

every_family = pytest.mark.parametrize("binary", tools.LATEST)


def exhaustive_if(condition):
    """The `marks` of a case that only `make test-all` runs if `condition` holds."""
    return [pytest.mark.exhaustive] if condition else []


every_style = pytest.mark.parametrize("style", STYLES)

# The count of turns bounds what a failed test leaves running.
WAIT = "echo $PPID > pid; mv pid started; for turn in $(seq 600); do [ -e go ] && break; sleep 0.2; done"
GATED = f"""
resource "terraform_data" "early" {{}}
resource "terraform_data" "gated" {{
  depends_on = [terraform_data.early]
  provisioner "local-exec" {{ command = "{WAIT}" }}
}}
"""


def encryption(*targets, passphrase='"a passphrase for tests only"'):
    blocks = "".join(f"{target} {{\n  method = method.aes_gcm.m\n}}\n" for target in targets)
    return f"""
key_provider "pbkdf2" "k" {{
  passphrase = {passphrase}
  iterations = 200000
}}
method "aes_gcm" "m" {{
  keys = key_provider.pbkdf2.k
}}
{blocks}"""


def holders(stack):
    return stack.server.api.call(holds.HOLDERS, holds.ListHolders(state_name=stack.state)).holders


def addresses(stack):
    return sorted(block["name"] for block in stack.stored()["resources"] if block["instances"])


def read_until(process, text):
    seen = ""
    while text not in seen:
        line = process.stdout.readline()
        assert line, f"{text!r} is not in:\n{seen}"
        seen += line
    return seen


def process_state(pid):
    """Linux's letter for it. One that has ended is Z, reaped or not."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def process_family(pid):
    """The process and all below it."""
    children = []
    for task in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, task.read_text().split())
    return [pid, *(each for child in children for each in process_family(child))]


@contextmanager
def at_gate(stack, *args, env=None):
    """A `kl apply` that has reached WAIT. `binary_pid` is its child's. The gate opens when the block is left."""
    with stack.spawn(KL, "apply", "--auto-approve", *args, env=env) as process:
        started = stack.directory / "started"
        try:
            wait_for(lambda: started.exists() or process.poll() is not None, "the gate")
            assert started.exists(), process.stdout.read()
            process.binary_pid = int(started.read_text())
            yield process
        finally:
            stack.write("go", "")
            with suppress(ProcessLookupError):
                process.send_signal(signal.SIGCONT)


_FAKE = """#!{python} -S
import json, os, signal, sys, time

step = next(word for word in sys.argv[1:] if not word.startswith("-"))
if step == "version":
    sys.exit(print("Terraform v1.15.5"))
with open("calls", "a") as log:
    print(json.dumps(sys.argv[1:]), file=log)
if step == "show":
    change = dict(address="a.b", mode="managed", type="a", name="b", change=dict(actions=["create"]))
    print(json.dumps(dict(format_version="1.2", errored=False, resource_changes=[change])))
if step == os.environ.get("WAIT_IN"):
    def record(number, _):
        with open("signals", "a") as log:
            print(signal.Signals(number).name, file=log)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, record)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    with open("pid", "w") as file:
        print(os.getpid(), file=file)
    os.rename("pid", "started")
    for turn in range(3000):
        if os.path.exists("go"):
            break
        time.sleep(0.02)
    for line in range(int(os.environ.get("LINES_TO_PRINT", 0))):
        print("Still creating...", flush=True)
    open("finished", "w").close()
    sys.exit(os.path.exists("signals"))
"""


class FakeProject:
    """A directory with local state and a binary that, in the step named by WAIT_IN, waits and records signals."""

    def __init__(self, directory):
        self.directory = directory
        binary = directory / "terraform"
        binary.write_text(_FAKE.format(python=sys.executable))
        binary.chmod(0o755)
        self.temporary = directory / "tmp"
        self.temporary.mkdir()
        self.env = clean_env(directory / "home", KL_IAC_BIN=binary, TMPDIR=self.temporary)

    def kl(self, *args, env=None, **options):
        return run([KL, *args], cwd=self.directory, env=self.env | (env or {}), **options)

    def lines(self, name):
        path = self.directory / name
        return path.read_text().splitlines() if path.exists() else []

    def calls(self):
        return {call[0]: call[1:] for call in map(json.loads, self.lines("calls"))}
