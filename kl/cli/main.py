"""The `kl` command line: finding the command that is meant, and explaining wrong usage."""

import os
from difflib import get_close_matches
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from kl.cli import chdir, failures, parsing, passed_through
from kl.cli.commands import ALIASES, COMMANDS, ELSEWHERE, GROUPS, SECTIONS
from kl.cli.terminal import output
from kl.core.text import one_line
from kl.errors import InterruptedRunError, UsageError
from kl.terraform import workdir
from kl.terraform.command_line import tokens

_HELP = "Terraform and OpenTofu, with plans checked before anything is built, and runs on only what changed."
_EPILOG = "Every command takes --chdir DIR to work in another directory."


class _Root(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        """From the table, so that the list loads no command."""
        width = max(len(name) for section in SECTIONS.values() for name in section)
        for heading, section in SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary) for name, summary in section.items()])
        with formatter.section("Terraform's and OpenTofu's own commands, run with your token"):
            formatter.write_text(", ".join(passed_through.COMMANDS))
        parsing.write_examples(formatter, "")


class _Group(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        super().format_commands(ctx, formatter)
        parsing.write_examples(formatter, str(self.name))


def build_app(names: list[str]) -> typer.Typer:
    app = typer.Typer(
        name="kl",
        cls=_Root,
        help=_HELP,
        epilog=f"`kl COMMAND --help` shows a command's options. {_EPILOG}",
        callback=lambda: None,
        add_completion=len(names) != 1,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["--help", "-h", "-help"], "max_content_width": 120},
    )
    groups = {"": app}
    for name in names:
        group, _, leaf = name.rpartition(" ")
        if group not in groups:
            groups[group] = typer.Typer(cls=_Group, help=GROUPS[group], rich_markup_mode=None)
            app.add_typer(groups[group], name=group)
        module, _, attribute = COMMANDS[name].partition(":")
        function = getattr(import_module(f"kl.cli.{module}"), attribute)
        # Left to itself, Typer cuts a long first sentence short in the list of commands.
        summary = " ".join(function.__doc__.split()).partition(". ")[0].removesuffix(".") + "."
        extra: dict[str, Any] = {"cls": parsing.Command} | getattr(function, "typer_options", {})
        groups[group].command(leaf, short_help=summary, epilog=_EPILOG, **extra)(function)
    return app


def _with_full_name(args: list[str]) -> list[str]:
    if args[:1] == ["help"]:
        args = [*args[1:], "--help"]
    for length in (2, 1):
        if full := ALIASES.get(" ".join(args[:length])):
            return [*full.split(), *args[length:]]
    return [*args, "--help"] if not args or (len(args) == 1 and args[0] in GROUPS) else args


def _commands_to_load(args: list[str]) -> list[str]:
    if "_KL_COMPLETE" in os.environ:
        return list(COMMANDS)
    if named := [name for name in (" ".join(args[:2]), args[0]) if name in COMMANDS]:
        return named[:1]
    length = 2 if args[0] in GROUPS else 1
    if not args[length - 1].startswith("-"):
        raise _no_such_command(args[:length])
    return [name for name in COMMANDS if name.startswith(f"{args[0]} ")]


def _no_such_command(words: list[str]) -> UsageError:
    typed, group = " ".join(words), "".join(words[:-1])
    known = [*COMMANDS, *GROUPS, *passed_through.COMMANDS]
    in_group = [name for name in known if name.rpartition(" ")[0] == group]
    close = [name for name in known if not group and name.endswith(f" {typed}")]
    leaves = get_close_matches(words[-1], [name.rpartition(" ")[2] for name in in_group], cutoff=0.7)
    close = close or [f"{group} {leaf}".strip() for leaf in leaves]
    if typed in ELSEWHERE:
        hint = ELSEWHERE[typed]
    elif close:
        hint = f"Did you mean {' or '.join(f'`kl {name}`' for name in close)}?"
    elif group:
        hint = f"`kl {group}` has: {', '.join(name.partition(' ')[2] for name in in_group)}."
    else:
        hint = "`kl --help` lists the commands."
    return UsageError(f"No such command: `kl {one_line(typed, 60)}`.", hint)


def _usage_error(error: typer.TyperException, args: list[str], names: list[str]) -> UsageError:
    if len(names) == 1:
        return UsageError(error.format_message(), f"Run `kl {names[0]} --help` for the usage.")
    command = f"kl {args[0]}" if names else "kl"
    return UsageError(error.format_message(), f"Options go after the command. Run `{command} --help` for the usage.")


def _dispatch(args: list[str]) -> int:
    directory, args = chdir.split(args)
    args = _with_full_name(args)
    if passed_through.is_wanted(args):
        words = [f"--chdir={directory}", *args] if directory else args
        return int(import_module("kl.cli.stand_in.pass_through").run(words))
    if directory:
        workdir.enter(directory)
    names = _commands_to_load(args)
    try:
        result = build_app(names)(args, prog_name="kl", standalone_mode=False)
    except typer.TyperException as error:
        raise _usage_error(error, args, names) from None
    except typer.Abort:
        raise InterruptedRunError("Interrupted.") from None
    # Typer turns Ctrl-C into this exit code and prints nothing. After `exec`, the code may be the binary's own.
    if result == InterruptedRunError.exit_code and names != ["exec"]:
        raise InterruptedRunError("Interrupted.")
    return result if isinstance(result, int) else 0


def run(args: list[str]) -> int:
    """Run one command. A command that returns an int sets the exit code."""

    def command() -> int:
        asked = [token for token in tokens(args, lambda _: False) if token.name == "json"]
        output.begin(wants_json=bool(asked) and asked[-1].is_on())
        return _dispatch(args)

    return failures.reported(command)
