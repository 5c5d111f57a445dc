"""plan, apply and destroy: one command for `kl` and the stand-ins, which differ only in their reporter."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import typer

from kl.cli import options
from kl.cli.run import flags, progress, rewriting
from kl.cli.run.comment import Comment
from kl.cli.run.flags import CommandLine
from kl.cli.run.summary import Summary, emptied_file
from kl.cli.terminal import output
from kl.client import forges
from kl.client.context import Context
from kl.errors import KlError, UsageError
from kl.run import commands, remote_execution
from kl.run.job import Request
from kl.run.results import Outcome
from kl.terraform import workdir
from kl.terraform.flags import Command
from kl.terraform.planfile import PlanFile


class Reporter(progress.Terminal):
    """What `kl` prints for a run."""

    stand_in = False

    def __init__(self, line: CommandLine, context: Context, request: Request, summary: Summary) -> None:
        super().__init__(request, summary)
        self.line, self.context, self.request = line, context, request

    @contextmanager
    def running(self) -> Iterator[None]:
        yield

    def finished(self, outcome: Outcome) -> None:
        is_plan = self.line.command == "plan"
        if is_plan:
            progress.show_next_step(outcome, self.request, self.line.directory)
        if self.line.options.json:
            output.show_json(progress.document(outcome, self.request, applied=not is_plan))


def run(line: CommandLine, context: Context, reporter_class: type[Reporter]) -> int:
    arguments = line.arguments
    if arguments.no_color:
        output.console(stderr=True).no_color = True
    if arguments.plan_file and os.path.isdir(arguments.plan_file):
        # It is not taken for a directory: `apply ./$PLAN`, with PLAN unset, would apply what nobody has reviewed.
        raise UsageError(
            f"{arguments.plan_file} is a directory, not a saved plan.",
            f"To apply the configuration there, run `kl --chdir={shlex.quote(arguments.plan_file)} apply`.",
        )
    given = line.options
    path = emptied_file(given.summary, arguments.out or arguments.plan_file)
    request = _request(line, context, stand_in=reporter_class.stand_in)
    if PlanFile(Path(arguments.plan_file)).is_set() if arguments.plan_file else given.all:
        # It is a command of its own, which a run of one stack need not load.
        return int(import_module("kl.cli.run.all_stacks").run(line, context, request, path))
    if given.all and arguments.plan_file:
        raise UsageError(f"{arguments.plan_file} is the plan of one stack.", "Apply it there, without --all.")
    if given.workspace or given.jobs:
        raise UsageError(
            "--workspace and --jobs go with --all.",
            "For one stack, select a workspace with `kl workspace select NAME` or TF_WORKSPACE.",
        )
    if given.comment:
        context = context.derive(environ=forges.without_token(context.environ, context.directory))
    summary = Summary(path, Comment(lambda: _subject(context), path) if given.comment else None)
    reporter = reporter_class(line, context, request, summary)
    # These options need a plan that kl can read, so they work only where the workspace runs locally.
    if remote_execution.is_possible(context) and not (given.json or request.publishes or request.files):
        return remote_execution.hand_over(context, request, reporter, line.command, arguments.plan_file)
    with reporter.summary.writing(), _events_joined(line, request) as request, reporter.running():
        if line.command == "plan":
            outcome = commands.plan(context, request, reporter)
        elif arguments.plan_file:
            outcome = commands.apply_saved(context, request, reporter, Path(arguments.plan_file))
        else:
            outcome = commands.apply(context, request, reporter)
        if line.command != "plan" and outcome.has_changes:
            summary.applied()
    reporter.finished(outcome)
    return 2 if arguments.detailed_exitcode and outcome.has_changes else 0


def _request(line: CommandLine, context: Context, *, stand_in: bool) -> Request:
    chosen = context.settings.run_options(line.run_flags)
    if chosen.soft_lock_id is None and "soft_lock_ttl" in chosen.from_flags:
        raise UsageError("--soft-lock-ttl describes a soft lock.", "Give --soft-lock-id ID too.")
    if chosen.soft_lock_id is None and "reason" in chosen.from_flags and not line.arguments.out:
        raise UsageError("--reason describes a soft lock or a saved plan.", "Give --soft-lock-id ID or --out FILE too.")
    given = line.options
    return Request(
        line.arguments,
        stdout_to_stderr=given.json,
        publishes=bool(given.summary or given.comment),
        stand_in=stand_in,
        **vars(chosen),
    )


def _subject(context: Context) -> str:
    try:
        return context.state_name
    except KlError:
        return f"{context.directory} {context.workspace}"


@contextmanager
def _events_joined(line: CommandLine, request: Request) -> Iterator[Request]:
    """Each step would empty the -json-into file. So they write into a pipe, and the file reads as one run."""
    given = request.arguments
    if not given.json_into:
        yield request
        return
    with rewriting.file_through(Path(given.json_into), rewriting.OneJsonRun(destroy=line.command == "destroy")) as pipe:
        both = [f"-json-into={pipe}" if flag.startswith("-json-into=") else flag for flag in given.both]
        yield replace(request, arguments=replace(given, both=both))


def _run_as_kl(command: Command, words: list[str]) -> int:
    line = flags.read(command, words, os.environ, stand_in=False)
    given = line.options
    context = options.open_context(
        line.directory,
        server=given.server,
        state=given.state,
        terraform_bin=given.terraform_bin,
        iac_version=given.iac_version,
    )
    if any(word.partition("=")[0] == "-state" for word in line.arguments.words) and context.our_backend:
        raise UsageError(
            "-state names a local file, which a KiloLock backend ignores.", "Use --state NAME, or leave it out."
        )
    if line.directory:
        workdir.named(context.directory)
    return run(line, context, Reporter)


def plan(ctx: typer.Context) -> int:
    """Plan, and check the plan against the quota and the rules.

    Flags take one dash or two. Whatever follows -- goes to the binary.
    """
    return _run_as_kl("plan", ctx.args)


def apply(ctx: typer.Context) -> int:
    """Check a plan against the quota and the rules, then apply exactly that plan.

    With no PLAN: plan, check, ask, apply. Flags take one dash or two. Whatever follows -- goes to the binary.
    """
    return _run_as_kl("apply", ctx.args)


def destroy(ctx: typer.Context) -> int:
    """Plan to destroy, ask, then apply exactly that plan.

    Flags take one dash or two. Whatever follows -- goes to the binary.
    """
    return _run_as_kl("destroy", ctx.args)


for _function in (plan, apply, destroy):
    vars(_function)["typer_options"] = {"cls": flags.RunCommand}
