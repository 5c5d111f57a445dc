"""The commands of a stand-in that kl guards: plan, apply and destroy."""

import os
import sys

from kl.cli.run import flags, plan_apply
from kl.cli.stand_in import pass_through
from kl.cli.stand_in.reporter import CancelledError, Reporter
from kl.client import commands
from kl.terraform import terragrunt
from kl.terraform.binaries.versions import Family
from kl.terraform.flags import Command


def run(family: Family, command: Command, words: list[str]) -> int:
    if command == "plan" and os.environ.get(terragrunt.DESCRIBE_VARIABLE):
        return _describe_plan(family, words)
    line = flags.read(command, words, os.environ, stand_in=True)
    given, arguments = line.options, line.arguments
    context = pass_through.open_context(
        family, ".", server=given.server, terraform_bin=given.terraform_bin, iac_version=given.iac_version
    )
    if arguments.json and command != "plan" and not (arguments.plan_file or arguments.auto_approve):
        # The binary refuses this before it reads anything, and does so in its own JSON.
        refused = [command, "-json", "-auto-approve=false"]
        return commands.execute(context, refused)
    try:
        return plan_apply.run(line, context, Reporter)
    except CancelledError:
        return 1


def _describe_plan(family: Family, words: list[str]) -> int:
    """`kl drift` has started Terragrunt only to learn how it would plan."""
    environ = dict(os.environ)
    del environ[terragrunt.DESCRIBE_VARIABLE]
    environ["KL_IAC_BIN"] = str(pass_through.open_context(family, ".").binary.path)
    sys.stdout.buffer.write(terragrunt.Invocation(os.getcwd(), words, environ).as_line())
    return 0
