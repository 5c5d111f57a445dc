"""The binary's own commands, run with the right release and the token.

People run these many times a minute, so this path loads neither Typer nor the code of a run.
"""

from functools import partial
from importlib import import_module
from pathlib import Path

from kl.cli import chdir, failures
from kl.cli.terminal import output
from kl.client import commands
from kl.client.context import Context
from kl.errors import UsageError
from kl.terraform import command_line
from kl.terraform.binaries.resolve import Finder
from kl.terraform.binaries.versions import Family


def main(args: list[str]) -> int:
    return failures.reported(lambda: run(args))


def run(args: list[str]) -> int:
    """`kl validate` and its like. kl takes its own options out, and the binary gets the rest as it was typed."""
    directory, words = chdir.split(args)
    chosen, words = _take_options(words)
    context = Context(
        Path(directory or "."),
        terraform_bin=chosen.get("terraform-bin"),
        iac_version=chosen.get("iac-version"),
        warn=output.warn,
    )
    global_flags = [f"-chdir={directory}"] if directory else []
    return execute(context, [*global_flags, *words])


def execute(context: Context, words: list[str]) -> int:
    if command_line.name(command_line.split(words)[1]) == "refresh":
        return int(import_module("kl.drift.refresh").execute(context, words))
    return commands.execute(context, words)


def _take_options(words: list[str]) -> tuple[dict[str, str], list[str]]:
    for token in command_line.extract(words, ("state", "server"))[0]:
        if token.flag != "-state":
            # To the binary --state is a local file. If that is missing, it reports an empty state and succeeds.
            raise UsageError(
                f"{token.flag} does not work here: the binary's own commands use the directory's backend.",
                "Name the directory with --chdir DIR. The binary's flag for a local file is -state=FILE.",
            )
    taken, rest = command_line.extract(words, ("terraform-bin", "iac-version"))
    return {token.name: token.text() for token in taken}, rest


def open_context(
    family: Family,
    directory: str,
    *,
    server: str | None = None,
    terraform_bin: str | None = None,
    iac_version: str | None = None,
) -> Context:
    """The stand-in's name decides the family. A binary that the settings name is used only if it is of that family."""
    opened = partial(Context, Path(directory), server=server, iac_version=iac_version, warn=output.warn)
    context = opened(terraform_bin=terraform_bin)
    named = context.settings.bin
    if named and Finder(context.directory, context.environ, output.warn).family_of(named.value) == family:
        return context
    if terraform_bin:
        raise UsageError(f"--terraform-bin does not name a {family} binary.", "Use the other stand-in, or `kl`.")
    return opened(terraform_bin=family)
