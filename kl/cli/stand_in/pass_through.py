"""The binary's own commands, run with the right release and the token.

People run these many times a minute, so this path loads neither Typer nor Rich.
"""

import os
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from kl.cli import chdir, failures
from kl.errors import UsageError
from kl.terraform import command_line

if TYPE_CHECKING:
    from kl.client.context import Context

COMMANDS = (
    *("console", "fmt", "get", "graph", "import", "metadata", "modules", "output", "providers"),
    *("refresh", "show", "taint", "test", "untaint", "validate", "workspace"),
    *("state pull", "state push", "state replace-provider", "state show"),
)
_BINARY_OPTIONS = ("--terraform-bin", "--iac-version")


def is_wanted(args: list[str]) -> bool:
    """Whether these arguments of `kl` name one of the binary's own commands."""
    try:
        _, words = chdir.split(args)
    except UsageError:
        return False
    return " ".join(words[:1]) in COMMANDS or command_line.name(words) in COMMANDS


def run(args: list[str], *, replace_process: bool = False) -> int:
    """`kl validate` and its like. kl takes its own options out, and the binary gets the rest as it was typed."""
    from kl.client.context import Context

    directory, words = chdir.split(args)
    chosen, words = _take_options(words)
    context = Context(
        Path(directory or "."),
        terraform_bin=chosen.get("--terraform-bin"),
        iac_version=chosen.get("--iac-version"),
        warn=failures.warn,
        few_requests=True,
    )
    global_flags = [f"-chdir={directory}"] if directory else []
    return execute(context, global_flags, words, replace_process=replace_process)


def _take_options(words: list[str]) -> tuple[dict[str, str], list[str]]:
    chosen: dict[str, str] = {}
    rest: list[str] = []
    remaining = iter(words)
    for word in remaining:
        flag, equals, value = word.partition("=")
        if word == "--":
            rest += [word, *remaining]
        elif flag in _BINARY_OPTIONS:
            chosen[flag] = value if equals else next(remaining, "")
        elif flag in ("--state", "--server"):
            # To the binary --state is a local file. If that is missing, it reports an empty state and succeeds.
            raise UsageError(
                f"{flag} does not work here: the binary's own commands use the directory's backend.",
                "Name the directory with --chdir DIR. The binary's flag for a local file is -state=FILE.",
            )
        else:
            rest.append(word)
    return chosen, rest


def execute(context: "Context", global_flags: list[str], words: list[str], *, replace_process: bool) -> int:
    if not command_line.opens_backend(words):
        return without_token(context, [*global_flags, *words], replace_process=replace_process)
    from kl.client import state_reads

    if state_reads.attempt(context, [*global_flags, *words]):
        return 0
    from kl.client import commands

    return commands.execute(context, [*global_flags, *words])


def without_token(context: "Context", words: list[str], *, replace_process: bool) -> int:
    argv = [str(context.binary.path), *words]
    if replace_process and os.name == "posix":
        sys.stderr.flush()
        # Python ignores these two, and the binary would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execve(argv[0], argv, context.environ)
    import subprocess

    return subprocess.call(argv, env=context.environ)
