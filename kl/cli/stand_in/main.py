"""`kl-terraform` and `kl-tofu`: the binary's command line, with kl's guards around the commands that build."""

import os
import sys
from pathlib import Path

from kl.cli import chdir, failures
from kl.cli.stand_in import pass_through
from kl.client.context import Context
from kl.errors import InterruptedRunError, KlError, UsageError
from kl.terraform import command_line
from kl.terraform.binaries.probe import PROBE_ANSWER, PROBE_VARIABLE
from kl.terraform.binaries.versions import Family

_GUARDED = ("plan", "apply", "destroy")


def run(family: Family, args: list[str]) -> int:
    if os.environ.get(PROBE_VARIABLE):
        print(PROBE_ANSWER)
        return 1
    return failures.reported(lambda: _with_the_binarys_exit_codes(family, args))


def _with_the_binarys_exit_codes(family: Family, args: list[str]) -> int:
    """The binary exits 1 for wrong usage and after an interrupt. kl's refusals keep their own codes."""
    try:
        return _dispatch(family, args)
    except (UsageError, InterruptedRunError) as error:
        raise KlError(error.message, error.hint) from None


def _dispatch(family: Family, args: list[str]) -> int:
    global_flags, words = map(list, command_line.split(args))
    directories = [flag.removeprefix("-chdir=") for flag in global_flags if flag.startswith("-chdir=")]
    directory = directories[0] if directories else "."
    # With anything else before the command, or no such directory, the binary prints its usage, version or an error.
    if len(global_flags) > len(directories[:1]) or not os.path.isdir(directory):
        context = open_context(family, directory if os.path.isdir(directory) else ".")
        return pass_through.without_token(context, args, replace_process=True)
    command = "" if not words or command_line.only_prints_usage(words) else words[0]
    if command not in ("init", *_GUARDED):
        context = open_context(family, directory, few_requests=True)
        return pass_through.execute(context, global_flags, words, replace_process=True)
    if directories:
        chdir.enter(directory)
    from kl.terraform import terragrunt

    if command == "plan" and os.environ.get(terragrunt.DESCRIBE_VARIABLE):
        return _describe_plan(family, words[1:])
    context = open_context(family, ".")
    if command == "init":
        from kl.project import init as project

        return project.execute(context, words)
    from kl.cli.stand_in import guarded

    return guarded.run(context, words)


def _describe_plan(family: Family, flags: list[str]) -> int:
    """`kl drift` has started Terragrunt only to learn how it would plan."""
    from kl.terraform import terragrunt

    environ = dict(os.environ)
    del environ[terragrunt.DESCRIBE_VARIABLE]
    environ["KL_IAC_BIN"] = str(open_context(family, ".").binary.path)
    sys.stdout.buffer.write(terragrunt.Invocation(os.getcwd(), flags, environ).as_line())
    return 0


def open_context(family: Family, directory: str, *, few_requests: bool = False) -> Context:
    """The stand-in's name decides the family. A binary that the settings name is used only if it is of that family."""
    from kl.terraform.binaries.resolve import Finder

    context = Context(Path(directory), warn=failures.warn, few_requests=few_requests)
    named = context.settings.bin
    if named and Finder(context.directory, context.environ, failures.warn).family_of(named.value) == family:
        return context
    return Context(Path(directory), terraform_bin=family, warn=failures.warn, few_requests=few_requests)
