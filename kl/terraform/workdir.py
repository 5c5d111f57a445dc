"""`--chdir`, with the binary's meaning: work in another directory, while `path.cwd` stays where the user stands."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kl.errors import KlError
from kl.terraform import command_line, terragrunt_cache


class Launch(NamedTuple):
    """How to start the binary."""

    words: list[str]
    cwd: Path
    env: Mapping[str, str]


class _Origin(NamedTuple):
    directory: Path
    pwd: str | None  # The shell's name for it, which the binary prefers, and which may lead through a link.


# Where the user stood when they named a directory. Like the working directory, this belongs to the whole process.
_origins: dict[Path, _Origin] = {}


def enter(directory: str) -> None:
    """kl itself moves there, so that relative paths in flags mean what they mean to the binary."""
    try:
        named(Path(os.path.realpath(directory)))
        os.chdir(directory)
    except OSError as error:
        raise KlError(f"Cannot work in {directory}: {error.strerror}.", "Check --chdir.") from None
    os.environ["PWD"] = os.getcwd()


def named(directory: Path) -> None:
    """Have the binary work in this absolute directory as under -chdir."""
    here = Path.cwd()
    _origins[directory] = _origins.get(here) or _Origin(here, os.environ.get("PWD"))


def is_users_own(directory: Path) -> bool:
    """Whether the user's shell is in this directory, as far as kl can tell. Terragrunt runs kl in a copy."""
    return directory == Path.cwd() and directory not in _origins and not terragrunt_cache.is_copy(directory)


def launch(words: Sequence[str], directory: Path, env: Mapping[str, str]) -> Launch:
    """For a command of the binary that works in `directory`. `words` may start with a -chdir of their own."""
    origin = _origins.get(directory)
    if origin is None:
        return Launch(list(words), directory, env)
    if words and words[0].startswith("-chdir="):
        directory /= words[0].removeprefix("-chdir=")
        words = words[1:]
    return Launch([f"-chdir={directory}", *words], origin.directory, {**env, "PWD": origin.pwd or ""})


def launch_as_typed(words: Sequence[str], directory: Path, env: Mapping[str, str]) -> Launch:
    """For a user's own words. If they have a -chdir, it leads from where kl is to `directory`."""
    return launch(words, Path.cwd() if command_line.working_directory(words) else directory, env)
