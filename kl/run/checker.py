"""The user's own plan checker, such as conftest: `[check] command` in `.kl.toml`."""

import re
import shlex
import subprocess
from collections.abc import Callable, Mapping

from kl.client.settings import Checker
from kl.core.text import one_line
from kl.errors import RuleError
from kl.terraform import runner

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def require_pass(checker: Checker, plan_json: bytes, environ: Mapping[str, str], say: Callable[[str], None]) -> None:
    """It runs in the folder of the file that names it, so that one policy folder can serve every stack below."""
    command = one_line(shlex.join(checker.command))
    try:
        done = subprocess.run(
            checker.command,
            input=plan_json,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            cwd=checker.file.parent,
            env=environ,
            check=False,
        )
    except OSError as error:
        # A checker that is missing has not passed the plan.
        raise RuleError(
            f"The plan checker `{command}` cannot be run: {error.strerror}.",
            f"Nothing was changed. Install it, or correct [check] command in {checker.file}.",
        ) from None
    runner.check_interrupt()
    if printed := _COLOUR.sub("", done.stdout.decode(errors="replace")).strip():
        say(printed)
    if done.returncode:
        raise RuleError(
            f"The plan checker `{command}` refused the plan (exit {done.returncode}).",
            f"Nothing was changed. {'Its own message is above. ' if printed else ''}It is set in {checker.file}.",
            {"checker": {"command": checker.command, "exit_code": done.returncode}},
        )
    say(f"The plan checker `{command}` passed the plan.")
