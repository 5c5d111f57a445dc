"""The shape of the binary's command line: its options, then a command. Passed-through commands load this first."""

from collections.abc import Sequence

_WITHOUT_STATE = ("", "fmt", "get", "login", "logout", "metadata", "modules", "validate", "version", "workspace show")
_HELP_AND_VERSION = {"-h", "-help", "--help", "-v", "-version", "--version"}


def split(words: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
    """The options before the command, and the rest."""
    start = next((index for index, word in enumerate(words) if not word.startswith("-")), len(words))
    return words[:start], words[start:]


def working_directory(words: Sequence[str]) -> str | None:
    return next((word.partition("=")[2] for word in reversed(split(words)[0]) if word.startswith("-chdir=")), None)


def name(command: Sequence[str]) -> str:
    """Such as `output` or `state list`. Here and below, `command` is the second part of `split`."""
    first = command[0] if command else ""
    return " ".join(command[:2]) if first in ("state", "workspace") else first


def only_prints_usage(command: Sequence[str]) -> bool:
    """The binary answers -help or -version wherever it stands, and does nothing else."""
    own = command[: command.index("--")] if "--" in command else command
    return not _HELP_AND_VERSION.isdisjoint(own)


def opens_backend(command: Sequence[str]) -> bool:
    """A command that does not needs no token, and works while the server is down."""
    return name(command) not in _WITHOUT_STATE and not only_prints_usage(command)
