"""Real providers that are cheap to run and yet count as large, and comparing a run with the plain binary's."""

import json
import os
from contextlib import suppress
from pathlib import Path

from kl.faststart.packages import LARGE_BYTES
from tests.support import tools
from tests.support.providers import mirror_env
from tests.support.stand_in import stand_in, without_timing

USED = "Fast start: used."


def real_program(name):
    """Of a test tool such as `random` or `random-3.1`."""
    (found,) = (tools.prefix(f"provider-{name}") / "plugins").glob("registry.terraform.io/*/*/*/*/terraform-provider-*")
    return found


def add_large(stack, name, script='exec "$real"'):
    """Mirror a package whose program is a padded script. It notes its process id, then runs `script`."""
    real, home = real_program(name), Path(stack.env["HOME"])
    stack.env |= mirror_env(home, "external")
    place = Path("hashicorp", *real.parts[-4:])
    for host in ("registry.terraform.io", "registry.opentofu.org"):
        program = home / "mirror" / host / place
        program.parent.mkdir(parents=True, exist_ok=True)
        program.write_text(f"#!/bin/sh\nreal={real}\necho $$ >>{home}/starts\n{script}\nexit\n")
        program.chmod(0o755)
        os.truncate(program, LARGE_BYTES)


def starts(stack):
    """The process ids of the large providers that have started since the last call."""
    log = Path(stack.env["HOME"], "starts")
    lines = log.read_text().splitlines() if log.exists() else []
    log.write_text("")
    return [int(line) for line in lines]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def comparable_lines(text):
    """Resources are refreshed in any order, and take any time."""
    return sorted(without_timing(text).splitlines())


def comparable_plan(text):
    plan = json.loads(text)
    del plan["timestamp"]
    # The binary fills these from maps.
    for name in ("relevant_attributes", "checks"):
        plan.get(name, []).sort(key=json.dumps)
    return plan


def assert_same_plan(stack, *flags, expect=2, verdict=USED, env=None):
    """Plan with the plain binary and with its stand-in, which saves `plan`. Returns the JSON, or the failed run."""
    words = ["plan", "-no-color", "-input=false", "-detailed-exitcode", "-out=plan", *flags]
    env = {"TF_IN_AUTOMATION": "1"} | (env or {})
    plain = stack.tf(*words, expect=expect, env=env)
    wanted = stack.tf("show", "-json", "plan", env=env).stdout if expect != 1 else None
    starts(stack)
    fast = stand_in(stack, *words, "-explain", expect=plain.returncode, env=env)
    assert verdict in fast.stderr, fast.stderr
    assert comparable_lines(fast.stdout) == comparable_lines(plain.stdout)
    assert plain.stderr in fast.stderr
    if wanted is None:
        return fast
    shown = stack.tf("show", "-json", "plan", env=env).stdout
    assert comparable_plan(shown) == comparable_plan(wanted)
    assert stand_in(stack, "show", "-json", "plan", env=env).stdout == shown
    return json.loads(shown)


def actions(plan):
    return {each["address"]: "-".join(each["change"]["actions"]) for each in plan.get("resource_changes", [])}
