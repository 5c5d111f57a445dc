"""kl plan, apply and destroy."""

from pathlib import Path
from typing import Annotated

import typer

from kl.cli import options
from kl.cli.run import progress
from kl.cli.run.flags import RunCommand, RunOptions, given_options, request_from
from kl.cli.terminal import output
from kl.client.context import Context
from kl.errors import UsageError
from kl.run import applying, planning, remote_execution
from kl.run.job import Request
from kl.terraform import workdir
from kl.terraform.arguments import Command

PlanFile = Annotated[str | None, typer.Argument(metavar="PLAN", help="A saved plan. It is applied without asking.")]


def _open(
    command: Command, ctx: typer.Context, directory: str | None, plan_file: str | None = None
) -> tuple[Context, Request, progress.Terminal]:
    given = given_options(ctx)
    request = request_from(command, ctx)
    if "-no-color" in request.arguments.both:
        output.console(stderr=True).no_color = True
    summary = open_summary(given, request.arguments.out or plan_file)
    context = options.open_context(
        directory,
        server=given.server,
        state=given.state,
        terraform_bin=given.terraform_bin,
        iac_version=given.iac_version,
    )
    return context, request, progress.Terminal(request, summary)


def open_summary(given: RunOptions, plan_file: str | None) -> Path | None:
    """Empty the --summary file first: if this plan fails, an older summary would be posted as its own."""
    if given.summary is None:
        return None
    summary = Path(given.summary)
    planning.check_writable(summary, "--summary")
    if plan_file and summary.resolve() == Path(plan_file).resolve():
        raise UsageError(f"--summary {summary} is the plan file too.", "Give each its own name.")
    if summary.is_file():
        summary.write_bytes(b"")
    return summary


def _may_run_remotely(ctx: typer.Context, context: Context) -> bool:
    """These options need a plan that kl can read, so they work only where the workspace runs locally."""
    given = given_options(ctx)
    return remote_execution.is_possible(context) and not (given.json or given.summary or given.files)


def plan(ctx: typer.Context, directory: options.Directory = None) -> int:
    """Plan, and check the plan against the quota and the rules.

    Flags take one dash or two. Whatever follows -- goes to the binary.
    """
    context, request, terminal = _open("plan", ctx, directory)
    if directory:
        workdir.named(context.directory)
    if _may_run_remotely(ctx, context):
        return remote_execution.hand_over(context, request, terminal, "plan")
    outcome = planning.plan(context, request, terminal)
    progress.show_next_step(outcome, request, directory)
    if given_options(ctx).json:
        output.show_json(progress.document(outcome, request, applied=False))
    return 2 if request.arguments.detailed_exitcode and outcome.has_changes else 0


def apply(ctx: typer.Context, plan_file: PlanFile = None) -> None:
    """Check a plan against the quota and the rules, then apply exactly that plan.

    With no PLAN: plan, check, ask, apply. Flags take one dash or two. Whatever follows -- goes to the binary.
    """
    context, request, terminal = _open("apply", ctx, None, plan_file)
    if _may_run_remotely(ctx, context):
        remote_execution.hand_over(context, request, terminal, "apply", plan_file)
        return
    if plan_file is None:
        outcome = applying.apply(context, request, terminal)
    else:
        outcome = applying.apply_saved(context, request, terminal, Path(plan_file))
    if given_options(ctx).json:
        output.show_json(progress.document(outcome, request, applied=True))


def destroy(ctx: typer.Context) -> None:
    """Plan to destroy, ask, then apply exactly that plan.

    Flags take one dash or two. Whatever follows -- goes to the binary.
    """
    context, request, terminal = _open("destroy", ctx, None)
    if _may_run_remotely(ctx, context):
        remote_execution.hand_over(context, request, terminal, "destroy")
        return
    outcome = applying.apply(context, request, terminal)
    if given_options(ctx).json:
        output.show_json(progress.document(outcome, request, applied=True))


for _function in (plan, apply, destroy):
    vars(_function)["typer_options"] = {"cls": RunCommand}
