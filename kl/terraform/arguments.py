"""The binary's flags, sorted by who acts on them: kl, the `plan` step, the `apply` step, or both steps.

Flags after `--` and in TF_CLI_ARGS are read too, so that none can go round the lock, the scope or the reviewed plan.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kl.core.durations import parse_duration
from kl.core.text import one_line
from kl.errors import UsageError

Command = Literal["plan", "apply", "destroy"]
_ALL: tuple[Command, ...] = ("plan", "apply", "destroy")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class Flag(NamedTuple):
    """A flag with no `metavar` is a switch, which may also be written `=true` or `=false`."""

    step: Literal["kl", "variables", "plan", "apply", "both"]
    metavar: str = ""
    help: str = ""
    commands: tuple[Command, ...] = _ALL


FLAGS = {
    "out": Flag("kl", "FILE", "Save the plan if it is admitted.", ("plan",)),
    "detailed-exitcode": Flag("kl", "", "Exit 2 if the plan has changes.", ("plan",)),
    "auto-approve": Flag("kl", "", "Do not ask before applying.", ("apply", "destroy")),
    "target": Flag("kl", "ADDR", "Run on this resource or module and what it needs. Repeatable."),
    "var": Flag("variables", "NAME=VALUE", "Set a variable. Repeatable."),
    "var-file": Flag("variables", "FILE", "Read variables from a file. Repeatable."),
    "replace": Flag("plan", "ADDR", "Replace this instance. Repeatable.", ("plan", "apply")),
    "destroy": Flag("kl", "", "Plan to destroy.", ("plan", "apply")),
    "refresh-only": Flag("kl", "", "Only bring the state up to date.", ("plan", "apply")),
    "refresh": Flag("plan", "", "With =false, do not look for changes made outside."),
    "lock": Flag("kl", "", "With =false, plan without locking. An apply on a KiloLock backend always locks."),
    "lock-timeout": Flag("kl", "DURATION", "Wait this long for whoever holds the state."),
    "input": Flag("kl", "", "With =false, fail instead of asking."),
    "parallelism": Flag("both", "N", "Limit the binary's concurrent operations."),
    "no-color": Flag("both", "", "Print no colours."),
    "compact-warnings": Flag("both", "", "Shorten the binary's warnings."),
    "generate-config-out": Flag("plan", "FILE", "Write configuration for import blocks.", ("plan",)),
    "exclude": Flag("plan", "ADDR", "OpenTofu: leave this address out. Repeatable."),
    **dict.fromkeys(["exclude-file", "target-file", "invoke"], Flag("plan", "VALUE")),
    **dict.fromkeys(["state", "deprecation"], Flag("both", "VALUE")),
    **dict.fromkeys(["json", "concise", "show-sensitive", "consolidate-warnings", "consolidate-errors"], Flag("both")),
    **dict.fromkeys(["backup", "state-out"], Flag("apply", "FILE", "", ("apply", "destroy"))),
    "suppress-forget-errors": Flag("apply", "", "", ("apply", "destroy")),
}


@dataclass
class Arguments:
    """`unknown` flags go to `plan`, or to `apply` when that is the only step.

    The first `variables_from_environment` of the `variables` came from TF_CLI_ARGS. `words` are the flags as typed.
    """

    out: str | None = None
    detailed_exitcode: bool = False
    auto_approve: bool = False
    targets: list[str] = field(default_factory=list)
    destroy: bool = False
    refresh_only: bool = False
    lock: bool = True
    lock_timeout: float = 0.0
    input: bool = True
    variables: list[str] = field(default_factory=list)
    variables_from_environment: int = 0
    plan: list[str] = field(default_factory=list)
    apply: list[str] = field(default_factory=list)
    both: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    words: list[str] = field(default_factory=list, compare=False)

    def given(self, *names: str) -> str | None:
        """The first of these `plan` step flags that is present."""
        present = {word.partition("=")[0] for word in self.plan}
        return next((name for name in names if f"-{name}" in present), None)


def parse_boolean(flag: str, text: str) -> bool:
    if text.lower() not in _BOOLEANS:
        raise UsageError(f"{flag} takes true or false, not {one_line(text, 40)!r}.")
    return _BOOLEANS[text.lower()]


def parse(command: Command, words: Sequence[str], environ: Mapping[str, str]) -> Arguments:
    """As in the binary, TF_CLI_ARGS and TF_CLI_ARGS_<command> come first, and a later flag wins."""
    arguments = Arguments(words=list(words))
    for variable in (f"TF_CLI_ARGS_{command}", "TF_CLI_ARGS"):
        try:
            _read(arguments, command, iter(shlex.split(environ.get(variable, ""))))
        except ValueError:
            raise UsageError(f"{variable} has an unclosed quote.", "Quote it as you would for a shell.") from None
        except UsageError as error:
            raise UsageError(f"In {variable}: {error.message}", error.hint) from None
    arguments.variables_from_environment = len(arguments.variables)
    _read(arguments, command, iter(words))
    arguments.destroy |= command == "destroy"
    if arguments.destroy and arguments.refresh_only:
        raise UsageError("A plan cannot both destroy and be refresh-only.", "Leave one of the two out.")
    return arguments


def _read(arguments: Arguments, command: Command, words: Iterator[str]) -> None:
    may_be_value = False
    for word in words:
        name, equals, value = word.lstrip("-").partition("=")
        if not (word.startswith("-") and name):
            if not may_be_value or word == "--":
                # The word is not repeated: it may be the rest of a secret that lost its quotes.
                raise UsageError(
                    "A word among the binary's flags is not a flag.",
                    "Quote values that hold spaces, and put a directory or plan file before `--`.",
                )
            arguments.unknown.append(word)
            may_be_value = False
            continue
        flag = FLAGS.get(name)
        may_be_value = flag is None and not equals
        if flag is None:
            arguments.unknown.append(word)
            continue
        if command not in flag.commands:
            raise UsageError(f"`kl {command}` has no -{name}.", f"It belongs to `kl {flag.commands[0]}`.")
        if flag.metavar and not (value := value if equals else next(words, "")):
            raise UsageError(f"-{name} needs a value.", f"Write it as -{name} {flag.metavar}.")
        if flag.step != "kl":
            getattr(arguments, flag.step).append(f"-{name}={value}" if flag.metavar or equals else f"-{name}")
        elif name == "target":
            arguments.targets.append(value)
        elif name == "out":
            arguments.out = value
        elif name == "lock-timeout":
            arguments.lock_timeout = parse_duration(value, "-lock-timeout")
        else:
            setattr(arguments, name.replace("-", "_"), parse_boolean(f"-{name}", value) if equals else True)
