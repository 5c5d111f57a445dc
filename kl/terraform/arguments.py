"""The binary's command line for plan, apply, destroy and init, parsed once into typed values.

Flags in TF_CLI_ARGS are read too, so that none can go round the lock, the scope or the reviewed plan.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kl.core.durations import parse_duration
from kl.errors import UsageError
from kl.terraform import cli_args
from kl.terraform.command_line import END_OF_FLAGS, Token, tokens, with_implied
from kl.terraform.flags import ANYWHERE, FLAGS, takes_value
from kl.terraform.flags import Command as Command

_GO_INTEGER = re.compile(r"[+-]?([0-9]+|0[xXoObB][0-9a-fA-F_]+)")
_GO_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600}
_GO_DURATION_PART = re.compile(rf"([0-9]{{1,6}}(?:\.[0-9]*)?|\.[0-9]+)({'|'.join(_GO_UNITS)})")


@dataclass
class Arguments:
    """The lists `variables`, `plan`, `apply` and `both` hold flags to pass on to those steps, as `-name=value`.

    `unknown` flags go to `plan`, or to `apply` when that is the only step. The first `variables_from_environment` of
    the `variables` came from TF_CLI_ARGS. `words` are the flags as typed.
    """

    plan_file: str | None = None
    out: str | None = None
    detailed_exitcode: bool = False
    auto_approve: bool = False
    targets: list[str] = field(default_factory=list)
    replace: list[str] = field(default_factory=list)
    destroy: bool = False
    refresh_only: bool = False
    refresh: bool = True  # Whether every object in the plan is refreshed.
    lock: bool = True
    lock_timeout: float = 0.0
    input: bool = True
    json: bool = False
    json_into: str | None = None
    no_color: bool = False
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


class InitFlags(NamedTuple):
    backend_configs: list[str]
    uses_backend: bool
    migrates: bool
    reconfigures: bool


def parse(command: Command, words: Sequence[str], environ: Mapping[str, str]) -> Arguments:
    """As in the binary, TF_CLI_ARGS_<command> and TF_CLI_ARGS come first, and a later flag wins."""
    reader = _Reader(command)
    for variable, implied in cli_args.implied(command, environ).items():
        try:
            reader.read(implied, is_last=False)
        except UsageError as error:
            raise UsageError(f"In {variable}: {error.message}", error.hint) from None
    arguments = reader.arguments
    arguments.variables_from_environment = len(arguments.variables)
    arguments.words = []
    reader.read(words, is_last=True)
    return reader.finish()


def parse_init(words: Sequence[str], environ: Mapping[str, str]) -> InitFlags:
    """Only what decides which backends are called. The binary gets the words as typed, and judges the rest."""
    given = list(tokens(with_implied("init", words, environ), takes_value))

    def is_on(*names: str, default: bool = False) -> bool:
        return next((token.is_on() for token in reversed(given) if token.name in names), default)

    return InitFlags(
        [token.value or "" for token in given if token.name == "backend-config"],
        uses_backend=is_on("backend", "cloud", default=True),
        migrates=is_on("migrate-state") or is_on("force-copy"),
        reconfigures=is_on("reconfigure"),
    )


class _Reader:
    def __init__(self, command: Command) -> None:
        self.arguments = Arguments()
        self._command = command
        self._flags_ended = False
        self._switches: dict[str, bool] = {}

    def read(self, words: Sequence[str], *, is_last: bool) -> None:
        found = list(tokens(words, takes_value))
        if found and found[-1].name == END_OF_FLAGS:
            found += [token for word in found[-1].words for token in tokens([word], takes_value)]
        others = [token for token in found if token.name not in ANYWHERE]
        for token in found:
            is_unknown = token.name not in (*FLAGS, END_OF_FLAGS)
            if is_unknown and len(token.words) == 2 and token is others[-1] and is_last and self._command == "apply":
                # In `apply -new-switch PLAN`, the last word is not the flag's value.
                self._take(Token(token.name, None, token.words[:1]))
                token = Token("", token.value, token.words[1:])
            self._take(token)

    def _take(self, token: Token) -> None:
        arguments = self.arguments
        if token.name == END_OF_FLAGS and not self._flags_ended:
            self._flags_ended = True
        elif not token.name or (self._flags_ended and token.name not in ANYWHERE):
            self._take_operand(token)
        else:
            arguments.words += token.words
            if token.name in FLAGS:
                self._take_flag(token)
            else:
                arguments.unknown += token.words

    def _take_operand(self, token: Token) -> None:
        is_flag = bool(token.name) or token.words[0].startswith("-")
        if is_flag or self._command != "apply" or self.arguments.plan_file is not None:
            # The word is not repeated: it may be the rest of a secret that lost its quotes.
            raise UsageError(
                "Too many command line arguments.", "Quote values that hold spaces, and put flags before a plan file."
            )
        self.arguments.plan_file = token.value
        self._flags_ended = True

    def _take_flag(self, token: Token) -> None:
        arguments, name, flag = self.arguments, token.name, FLAGS[token.name]
        if self._command not in flag.commands:
            raise UsageError(f"`kl {self._command}` has no -{name}.", f"It belongs to `kl {flag.commands[0]}`.")
        if flag.metavar:
            self._take_value(name, _value_of(token))
        else:
            self._switches[name] = token.is_on()
        if flag.step == "kl":
            return
        passed_on: list[str] = getattr(arguments, flag.step)
        if flag.optional:
            passed_on[:] = [word for word in passed_on if not word.startswith(f"-{name}=")]
        if token.value != "":
            passed_on.append(f"-{name}" if token.value is None else f"-{name}={token.value}")

    def _take_value(self, name: str, value: str) -> None:
        match name:
            case "target":
                self.arguments.targets.append(value)
            case "replace":
                self.arguments.replace.append(value)
            case "out":
                self.arguments.out = value or None
            case "json-into":
                self.arguments.json_into = value or None
            case "lock-timeout":
                self.arguments.lock_timeout = _lock_timeout(value)
            case "parallelism" if not _GO_INTEGER.fullmatch(value):
                raise UsageError("-parallelism takes a whole number.", "Write it as -parallelism 10.")

    def finish(self) -> Arguments:
        arguments, on = self.arguments, self._switches.get
        arguments.plan_file = arguments.plan_file or None
        arguments.detailed_exitcode = on("detailed-exitcode", False)
        arguments.auto_approve = on("auto-approve", False)
        arguments.destroy = on("destroy", False) or self._command == "destroy"
        arguments.refresh_only = on("refresh-only", False)
        arguments.refresh = on("refresh", True) and not on("minimal-refresh", False)
        arguments.lock = on("lock", True)
        arguments.json = on("json", False)
        arguments.input = on("input", True) and not arguments.json
        arguments.no_color = on("no-color", False)
        for is_wrong, message in (
            (self._command == "destroy" and on("destroy"), "`kl destroy` takes no -destroy, as it always destroys."),
            (arguments.destroy and arguments.refresh_only, "A plan cannot both destroy and be refresh-only."),
            (arguments.refresh_only and not arguments.refresh, "A plan cannot both be refresh-only and not refresh."),
            (arguments.json and arguments.json_into, "-json and -json-into cannot both be given."),
        ):
            if is_wrong:
                raise UsageError(message, "Leave one of the two out.")
        return arguments


def _value_of(token: Token) -> str:
    flag = FLAGS[token.name]
    # In `-out $EMPTY -no-color` the binary finds no value, since it has taken -no-color out first.
    is_taken_out = any(each.name in ANYWHERE for each in tokens(token.words[1:], takes_value))
    is_missing = is_taken_out or not (token.value or flag.optional)
    return (token._replace(value=None) if is_missing else token).text(flag.metavar)


def _lock_timeout(text: str) -> float:
    """A duration as Go writes it, such as `.5s` or `-1s`, or else as kl does."""
    unsigned = text[1:] if text[0] in "+-" else text
    if unsigned == "0" or (unsigned and not _GO_DURATION_PART.sub("", unsigned)):
        seconds = sum(float(number) * _GO_UNITS[unit] for number, unit in _GO_DURATION_PART.findall(unsigned))
        return 0.0 if text[0] == "-" else float(seconds)
    return parse_duration(text, "-lock-timeout")
