"""The --chdir option, which every command takes."""

import os

from kl.errors import UsageError
from kl.terraform import command_line


def split(args: list[str]) -> tuple[str | None, list[str]]:
    """The directory that --chdir names anywhere before `--`, and the other arguments."""
    taken, rest = command_line.extract(args, ["chdir"])
    directories = [token.value or "" for token in taken]
    if "" in directories:
        raise UsageError("--chdir needs a directory.", "Write it as --chdir DIR.")
    return os.path.join("", *directories) or None, rest
