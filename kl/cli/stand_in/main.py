"""`kl-terraform` and `kl-tofu`: the binary's command line, with kl's guards around the commands that build."""

import os
from importlib import import_module

from kl.cli import failures
from kl.cli.stand_in import pass_through
from kl.errors import InterruptedRunError, KlError, UsageError
from kl.terraform import cli_args, command_line, workdir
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
    directory = command_line.working_directory(args)
    usable = directory if directory and os.path.isdir(directory) else None
    # With anything else before the command, or no such directory, the binary prints its usage, version or an error.
    is_wrong = len(global_flags) > (usable is not None)
    command = words[0] if words else ""
    if is_wrong or command not in ("init", *_GUARDED) or _only_prints_usage(words):
        return pass_through.execute(pass_through.open_context(family, usable or "."), args)
    if usable:
        workdir.enter(usable)
    if command == "init":
        return int(import_module("kl.project.init").execute(pass_through.open_context(family, "."), words))
    return int(import_module("kl.cli.stand_in.guarded").run(family, command, words[1:]))


def _only_prints_usage(words: list[str]) -> bool:
    implied = cli_args.implied(words[0], os.environ).values()
    return command_line.only_prints_usage(words) or any(map(command_line.only_prints_usage, implied))
