"""The --chdir option, which every command takes."""

import os

from kl.errors import UsageError


def split(args: list[str]) -> tuple[str | None, list[str]]:
    """The directory that --chdir names anywhere before `--`, and the other arguments."""
    directory = None
    rest: list[str] = []
    remaining = iter(args)
    for arg in remaining:
        flag, equals, value = arg.partition("=")
        if arg == "--":
            rest += [arg, *remaining]
        elif flag in ("--chdir", "-chdir"):
            value = value if equals else next(remaining, "")
            if not value:
                raise UsageError("--chdir needs a directory.", "Write it as --chdir DIR.")
            directory = os.path.join(directory or "", value)
        else:
            rest.append(arg)
    return directory, rest


def enter(directory: str) -> None:
    from kl.terraform import workdir

    workdir.enter(directory)
