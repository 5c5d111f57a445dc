"""`kl drift`."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from kl.cli import options
from kl.cli.quota.view import show_verdict
from kl.cli.run import drift_view
from kl.cli.run.progress import Terminal
from kl.cli.run.stack_logs import StackLogs
from kl.cli.terminal import output
from kl.client.context import Context
from kl.core.durations import parse_duration
from kl.core.names import DEFAULT
from kl.drift.check import Checker, DeclinedError, Report, to_accept
from kl.errors import KlError, UsageError
from kl.run import terragrunt_units
from kl.run.job import Request
from kl.run.results import Outcome
from kl.stacks.finding import Finder
from kl.stacks.initializing import initialize
from kl.stacks.model import Stack, exit_code_of
from kl.stacks.scheduling import DEFAULT_JOBS
from kl.stacks.variables import require_declared


def drift(
    directories: Annotated[
        list[str] | None, typer.Argument(metavar="DIR...", help="Initialized stacks. Default: this directory.")
    ] = None,
    all_: Annotated[
        bool, typer.Option("--all", help="Every stack and workspace below, initialized as needed.")
    ] = False,
    workspace: options.Workspace = None,
    accept: Annotated[
        bool,
        typer.Option("--accept", help="Keep what changed outside: write it into the state, and report it no more."),
    ] = False,
    yes: options.Yes = False,
    jobs: Annotated[
        int, typer.Option("--jobs", "-j", min=1, metavar="N", help="Stacks to check at once.")
    ] = DEFAULT_JOBS,
    variables: options.Variables = None,
    lock_timeout: Annotated[str, typer.Option(metavar="DURATION", help="With --accept, wait for the lock.")] = "0s",
    terraform_bin: options.TerraformBin = None,
    iac_version: options.IacVersion = None,
    fast_start: Annotated[
        bool | None, typer.Option(help="Start the providers from kl, with cached schemas. On by default.")
    ] = None,
    json: options.Json = False,
) -> int:
    """Show what changed outside, and what is configured but not applied. Takes no lock.

    Exits 0 if there is neither, and 2 otherwise. A stack that cannot be checked gives its own failure's code.
    """
    if yes and not accept:
        raise UsageError("--yes answers the question that --accept asks.", "Add --accept, or leave --yes out.")
    wait_seconds = parse_duration(lock_timeout, "--lock-timeout")
    if workspace and not all_:
        raise UsageError("--workspace goes with --all.", "For one stack, set TF_WORKSPACE.")
    base = options.open_context(terraform_bin=terraform_bin, iac_version=iac_version)
    base = base if fast_start is None else base.with_fast_start(fast_start)
    checker, logs = Checker(variables or [], shared_variables=all_), StackLogs(stdout_to_stderr=True)
    failures: dict[Stack, KlError] = {}
    if all_:
        stacks = Finder(base, logs.warn).find(directories or [], workspace)
        require_declared(variables or [], stacks)
        logs.found(stacks)
        with closing(logs):
            failures = initialize(stacks, variables or [], jobs, logs)
    else:
        stacks = _as_named(base, directories or ["."])
    ready = [stack for stack in stacks if stack not in failures]
    with _progress(len(ready)) as on_done:
        checked = {report.stack: report for report in checker.check_all(ready, jobs, on_done)}
    reports = [
        checked.get(each) or Report(each, each.state_name, each.workspace, error=failures[each]) for each in stacks
    ]
    if accept:
        reports = [checker.accept(r, _Preview(r, yes), wait_seconds) if r.changed_outside else r for r in reports]
    if json:
        output.show_json({"stacks": [drift_view.document(report) for report in reports]})
    else:
        drift_view.show(reports)
    drift_view.show_next_steps(reports, accept)
    # 2 must mean that every stack was checked.
    if code := exit_code_of([report.error for report in reports]):
        return code
    return 2 if any(r.changed_outside or (r.not_applied and not accept) for r in reports) else 0


def _as_named(base: Context, directories: list[str]) -> list[Stack]:
    """Each in the workspace that is selected there."""

    def open_(directory: str) -> Context:
        context = base.derive(directory=Path(directory), warn=lambda message: output.warn(f"{directory}: {message}"))
        return terragrunt_units.prepared(context)

    unique: dict[str, str] = {}
    for directory in directories:
        unique.setdefault(os.path.realpath(directory), directory)
    return [Stack(directory, DEFAULT, partial(open_, directory)) for directory in unique.values()]


class _Preview(Terminal):
    def __init__(self, report: Report, yes: bool) -> None:
        super().__init__(Request())
        self._report = report
        self._place, self._yes = report.state_name or report.stack.label, yes
        self._has_listed = False

    def judged(self, outcome: Outcome) -> None:
        if self._has_listed:
            return  # A plan that needs approval is judged again before its apply.
        self._has_listed = True
        output.note(f"\nAccepting writes this into {self._place}. Real infrastructure is untouched.", "bold")
        for finding in to_accept(self._report, outcome.plan):
            output.note(drift_view.line(finding))
        if outcome.quota and outcome.quota.status != "ok":
            show_verdict(outcome.quota)
        # A run asks only about a plan with changes, and one that an earlier apply has recorded is in no plan.
        if not outcome.has_changes:
            self.confirm(outcome)

    def confirm(self, outcome: Outcome) -> None:
        try:
            output.confirm(f"Accept these changes into {self._place}?", yes=self._yes)
        except KlError as refusal:
            output.note(f"{refusal.message} {refusal.hint}".strip())
            raise DeclinedError from None


@contextmanager
def _progress(total: int) -> Iterator[Callable[[Report], None]]:
    console = output.console(stderr=True)
    if console.is_terminal:
        columns = TextColumn("Checking"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
        with Progress(*columns, console=console, transient=True) as bar:
            task = bar.add_task("", total=total)
            yield lambda _: bar.advance(task)
    elif total > 1:
        numbers = iter(range(1, total + 1))
        yield lambda report: output.note(
            f"[{next(numbers)}/{total}] {report.stack.label}: {drift_view.STATUSES[report.status].plain}"
        )
    else:
        yield lambda _: None
