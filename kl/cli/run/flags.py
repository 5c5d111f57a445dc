"""The command line of plan, apply and destroy, for `kl` and the stand-ins: kl's own options and the binary's flags."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

from typer.core import TyperArgument, TyperCommand, TyperOption

from kl.cli import parsing
from kl.client.run_options import OPTIONS, Option, check_id, option, options_of
from kl.errors import UsageError
from kl.terraform import arguments, flags
from kl.terraform.arguments import Arguments
from kl.terraform.command_line import END_OF_FLAGS, Token, tokens
from kl.terraform.flags import FLAGS, HEADINGS, OUTPUT, SETUP, WHAT, Command


def _read_jobs(text: str, source: str) -> int:
    if not (text.isascii() and text.isdigit() and 0 < len(text.lstrip("0")) <= 3):
        raise UsageError(f"{source} takes a number from 1 to 999.")
    return int(text)


@dataclass(frozen=True, kw_only=True)
class CommandOptions:
    """The options that the command acts on itself. Those of the run are in `RunOptions`."""

    all: bool = option(False, "all", WHAT, "Run every stack and workspace below, or below each DIR, in order.")
    workspace: str | None = option(None, "workspace NAME", WHAT, "With --all, only this workspace.", read=check_id)
    jobs: int | None = option(
        None, "jobs N", SETUP, "With --all, run this many stacks at once: 4 by default.", read=_read_jobs
    )
    summary: str | None = option(None, "summary FILE", OUTPUT, "Write a Markdown summary for a pull request.")
    comment: bool = option(False, "comment", OUTPUT, "Keep that summary in one comment of this job's pull request.")
    json: bool = option(False, "json", OUTPUT, "Print one JSON document; the rest goes to stderr.")
    terraform_bin: str | None = option(None, "terraform-bin NAME", SETUP, "A binary's name or path.")
    iac_version: str | None = option(None, "iac-version VERSION", SETUP, "Exact, a series like 1.9, or a constraint.")
    server: str | None = option(None, "server URL", SETUP, "The server's address.")
    state: str | None = option(None, "state NAME", SETUP, "The state: [[tenant/]environment/]name.")


class CommandLine(NamedTuple):
    """`run_flags` has the fields of `RunOptions` that a flag set."""

    command: Command
    options: CommandOptions
    run_flags: dict[str, Any]
    arguments: Arguments
    directory: str | None
    directories: Sequence[str] = ()  # With --all.


def _opposite(switch: str) -> str:
    return switch.removeprefix("no-") if switch.startswith("no-") else f"no-{switch}"


_OWN = OPTIONS | options_of(CommandOptions)
# A switch that a variable can turn on needs a flag that turns it off.
_OPPOSITES = {_opposite(each.flag): field for field, each in _OWN.items() if each.variable and not each.metavar}
_FIELDS = {each.flag: field for field, each in _OWN.items()} | _OPPOSITES | {"f": "files", "j": "jobs"}
_YES = ("yes", "y")
_OPERANDS = {
    "plan": ("DIR", "The configuration's directory."),
    "apply": ("PLAN", "A saved plan. It is applied without asking."),
}


def _takes_value(name: str) -> bool:
    return bool(_OWN[_FIELDS[name]].metavar if name in _FIELDS else flags.takes_value(name))


def _is_own(token: Token, *, stand_in: bool) -> bool:
    """kl and the binary both have `state` and `json`. In `kl`, the binary's are -state, and -json after `--`."""
    if token.name in FLAGS and token.name in _FIELDS:
        return not stand_in and token.flag != "-state"
    return token.name in _FIELDS


def read(command: Command, words: Sequence[str], environ: Mapping[str, str], *, stand_in: bool) -> CommandLine:
    """A stand-in's words are in the binary's order. In `kl`, flags may follow the operand or `--`."""
    values: dict[str, Any] = {}
    theirs: list[str] = []
    operands: list[str] = []
    for token in tokens(words, _takes_value):
        if _is_own(token, stand_in=stand_in):
            _take(token, values)
        elif token.name in _YES:
            theirs.append(f"-auto-approve={token.is_on()}".lower())
        elif stand_in:
            theirs += [END_OF_FLAGS, *token.words] if token.name == END_OF_FLAGS else token.words
        elif token.name == END_OF_FLAGS or token.name in FLAGS:
            theirs += _only_flags(token.words)
        elif token.name:
            raise _unknown(command, token)
        else:
            operands += token.words
    directories: list[str] = []
    if values.get("all") and not (command == "apply" and len(operands) == 1 and os.path.isfile(operands[0])):
        directories, operands = operands, []
    if "" in directories:
        raise UsageError("DIR is empty.", "If it comes from a variable, is that set?")
    _check_operands(command, operands)
    if operands and command == "apply":
        theirs += [END_OF_FLAGS, *operands]
    run_flags = {field: values.pop(field) for field in OPTIONS if field in values}
    directory = operands[0] if operands and command == "plan" else None
    given = arguments.parse(command, theirs, environ)
    return CommandLine(command, CommandOptions(**values), run_flags, given, directory, directories)


def _take(token: Token, values: dict[str, Any]) -> None:
    field = _FIELDS[token.name]
    described = _OWN[field]
    value = described.read(
        token.text(described.metavar) if described.metavar else _switch(token), f"--{described.flag}"
    )
    values[field] = (*values.get(field, ()), value) if described.repeatable else value


def _switch(token: Token) -> str:
    return str(token.is_on() != (token.name in _OPPOSITES))


def _only_flags(words: Sequence[str]) -> list[str]:
    """Joins a new flag to its value, so that no word here can be taken for a plan file."""
    joined: list[str] = []
    for token in tokens(words, flags.takes_value):
        if token.name in ("", END_OF_FLAGS):
            # The word is not repeated: it may be the rest of a secret that lost its quotes.
            raise UsageError(
                "A word among the binary's flags is not a flag.",
                "Quote values that hold spaces, and put a directory or plan file before `--`.",
            )
        if flags.takes_value(token.name):
            token.text(FLAGS[token.name].metavar)
        joined += token.words if token.name in FLAGS else ["=".join(token.words)]
    return joined


def _check_operands(command: Command, operands: list[str]) -> None:
    if len(operands) > (command in _OPERANDS):
        raise UsageError(
            f"`kl {command}` got too many arguments.",
            "Quote values that hold spaces. A directory is named with --chdir DIR, and a resource with --target ADDR.",
        )
    if "" in operands:
        raise UsageError(f"{_OPERANDS[command][0]} is empty.", "If it comes from a variable, is that set?")


def _unknown(command: Command, token: Token) -> UsageError:
    known = [*_FIELDS, *(name for name, flag in FLAGS.items() if command in flag.commands)]
    close = get_close_matches(token.name, known, n=1, cutoff=0.7)
    hint = f"Run `kl {command} --help` for the usage. A flag of a newer Terraform or OpenTofu goes after `--`."
    if token.name == "dry-run":
        hint = "`kl plan` shows what would change, and changes nothing."
    return UsageError(f"`kl {command}` has no option {token.flag}.", f"Did you mean --{close[0]}?" if close else hint)


class RunCommand(parsing.Command):
    """Leaves the words in `ctx.args`, for `read`. Its parameters are only for help and completion."""

    def __init__(self, name: str | None, **settings: Any) -> None:
        super().__init__(name, **settings)
        if name in _OPERANDS:
            metavar, text = _OPERANDS[name]
            self.params.append(TyperArgument(param_decls=["operand"], metavar=metavar, help=text, expose_value=False))
        listed = [_listed(each) for each in _OWN.values()] + [
            _parameter([f"--{flag_name}"], flag.metavar, flag.heading, flag.help)
            for flag_name, flag in FLAGS.items()
            if flag.help and name in flag.commands and not (name == "destroy" and flag_name in flags.NOT_IN_DESTROY)
        ]
        self.params += sorted(listed, key=lambda each: HEADINGS.index(str(each.rich_help_panel)))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        wants_help = any(token.name in ("h", "help") for token in tokens(args, _takes_value))
        TyperCommand.parse_args(self, ctx, ["--help"] if wants_help else [])
        ctx.args = args
        return args


def _listed(each: Option) -> TyperOption:
    names = [f"--{each.flag}", *(["-f"] if each.flag == "file" else [])]
    if _opposite(each.flag) in _OPPOSITES:
        names = [f"--{each.flag}/--{_opposite(each.flag)}"]
    return _parameter(names, each.metavar, each.heading, f"{each.help} [{each.variable}]".removesuffix(" []"))


def _parameter(names: list[str], metavar: str, heading: str, text: str) -> TyperOption:
    return TyperOption(
        param_decls=names,
        is_flag=not metavar,
        metavar=metavar or None,
        help=text,
        rich_help_panel=heading,
        expose_value=False,
    )
