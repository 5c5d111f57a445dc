"""plan, apply and destroy with --all, and the apply of a saved set."""

import os
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
from rich.table import Table
from rich.text import Text

from kl.changed.report import Report
from kl.cli.run import progress
from kl.cli.run.comment import Comment
from kl.cli.run.flags import CommandLine
from kl.cli.run.stack_logs import Log, StackLogs
from kl.cli.run.summary import Published
from kl.cli.terminal import output
from kl.client.context import Context
from kl.core import quota_text, rules
from kl.core.api.reviews import Review
from kl.core.durations import format_duration
from kl.core.text import plural
from kl.errors import InterruptedRunError, KlError, LockedError, UsageError
from kl.run.job import Request
from kl.run.results import Outcome
from kl.scoped.selection import Selection
from kl.stacks import commands
from kl.stacks.commands import SetRequest
from kl.stacks.finding import Finder
from kl.stacks.markdown import markdown
from kl.stacks.members import Activity
from kl.stacks.model import Result, SetResult, Stack
from kl.stacks.scheduling import DEFAULT_JOBS

_STYLES = {"planned": "yellow", "waiting": "cyan", "applied": "green", "refused": "bold red", "failed": "bold red"}
# Above this many, the table only counts the stacks that are unchanged.
_MOST_UNCHANGED = 40
# The keys of a single run, for a stack that this command has not planned.
_NO_PLAN: dict[str, object] = {
    **dict.fromkeys(("binary", "has_changes", "counts", "quota", "scope", "changed", "fast_start")),
    **dict.fromkeys(("soft_lock", "review_id", "state_version")),
    **{name: [] for name in ("changes", "affected_stacks", "unfinished_applies")},
}


def run(line: CommandLine, context: Context, request: Request, summary_file: Path | None) -> int:
    """`context` is the working directory's."""
    _refuse_single_stack_flags(line, request)
    given, plan_file = line.options, line.arguments.plan_file
    subject = shlex.join(["--all", given.workspace or "", *sorted(map(os.path.normpath, line.directories or ["."]))])
    summary = _SetSummary(summary_file, Comment(lambda: subject, summary_file) if given.comment else None)
    reporter = _SetReporter(request, summary)
    finder = Finder(context, reporter.warn, given.comment)
    asked = SetRequest(request, line.run_flags, finder, given.jobs or DEFAULT_JOBS, line.directories, given.workspace)
    with summary.writing():
        try:
            if line.command == "plan":
                result = commands.plan(asked, reporter)
            elif plan_file:
                result = commands.apply_saved(asked, reporter, Path(plan_file))
            else:
                result = commands.apply(asked, reporter)
        finally:
            reporter.close()
        summary.result = result
    if given.json:
        output.show_json(document(result, request))
    _show_end(result, line, request)
    return result.exit_code or (2 if line.arguments.detailed_exitcode and result.has_changes else 0)


def _refuse_single_stack_flags(line: CommandLine, request: Request) -> None:
    arguments, given = line.arguments, line.options
    narrowing = arguments.given("replace", "exclude", "exclude-file", "target-file", "invoke", "generate-config-out")
    for flag, is_given in {
        "--target": arguments.targets,
        "--file": request.files,
        f"--{narrowing}": narrowing,
        "--state": given.state,
        "-json": arguments.json,
        "-json-into": arguments.json_into,
    }.items():
        if is_given:
            raise UsageError(f"{flag} is for one stack, and this command has several.", "Run it in that stack alone.")
    if arguments.plan_file and (given.workspace or arguments.destroy or arguments.refresh_only):
        raise UsageError(
            "--workspace, -destroy and -refresh-only cannot change saved plans.", "Give them to `kl plan --all`."
        )


class _SetSummary(Published):
    result = SetResult([])

    def needs_approval(self, result: SetResult, *, waits: bool) -> None:
        self.result = result
        self._update(comment=waits)

    def _text(self, max_bytes: int) -> str:
        return markdown(self.result, failure=self._failure, max_bytes=max_bytes)


class _StackReporter:
    """Keeps what a single run would print, to show it with Terraform's output once the step has ended."""

    def __init__(self, owner: "_SetReporter", stack: Stack, activity: Activity) -> None:
        self._owner, self._stack, self._activity = owner, stack, activity
        self._log: Log = owner.log_of(stack)
        self._terminal = progress.Terminal(owner.request)

    def write(self, descriptor: int, line: bytes) -> None:
        # The apply of an empty plan says nothing of interest, unless it fails.
        if self._activity != "recording" or self._log.entries or b"Error" in line:
            self._log.write(descriptor, line)

    def note(self, message: str) -> None:
        self._log.entries.append(partial(output.note, message))

    def waiting(self, refusal: LockedError, seconds_left: float) -> None:
        self._owner.note(
            f"{self._stack.label}: Waiting up to {format_duration(seconds_left)}. {refusal.message}", "yellow"
        )

    def selected(self, selection: Selection, changed: Report | None) -> None:
        self._log.entries.append(partial(self._terminal.selected, selection, changed))

    def judged(self, outcome: Outcome) -> None:
        if self._activity == "planning":
            # Readers within the set are dealt with by this very command.
            elsewhere = [each for each in outcome.summary.stacks if each.state_name not in self._owner.state_names]
            shown = replace(outcome, summary=msgspec.structs.replace(outcome.summary, stacks=elsewhere))
            self._log.entries.append(partial(self._terminal.judged, shown))

    def registered(self, review: Review, page: str) -> None:
        """Only an empty plan gets a review of its own, and that needs no approval."""

    def confirm(self, outcome: Outcome) -> None:
        raise AssertionError("The question is asked about the whole set.")


class _SetReporter(StackLogs):
    def __init__(self, request: Request, summary: _SetSummary) -> None:
        super().__init__(stdout_to_stderr=request.stdout_to_stderr)
        self._summary = summary
        self.request = request
        self.state_names = set[str | None]()

    def found(self, stacks: Sequence[Stack]) -> None:
        super().found(stacks)
        self.state_names = {stack.state_name for stack in stacks}

    def reporter(self, stack: Stack, activity: Activity) -> _StackReporter:
        return _StackReporter(self, stack, activity)

    def registered(self, result: SetResult) -> None:
        if result.review and result.review.is_waiting:
            with self.paused():
                progress.show_need_for_approval(result.review, result.review_page)
            self._summary.needs_approval(result, waits=self.request.wait_for_approval > 0)

    def confirm(self, result: SetResult, asked_about: Sequence[Result]) -> None:
        arguments = self.request.arguments
        with self.paused():
            output.note("")
            output.show(_table([each for each in result.results if each.status != "unchanged"]), stderr=True)
            _show_quota(result)
            if not arguments.input:
                raise KlError(
                    "Nothing was changed: -input=false forbids the question.", "Pass --auto-approve to skip it."
                )
            which = asked_about[0].stack.label if len(asked_about) == 1 else f"these {len(asked_about):,} stacks"
            action = "Destroy the resources of" if arguments.destroy else "Apply what is planned for"
            output.confirm(f"{action} {which}?", yes=False, flag="--auto-approve")


def _table(results: Sequence[Result]) -> Table:
    rows = [
        [
            each.stack.directory,
            each.stack.workspace,
            each.stack.state_name or "-",
            Text(each.status, _STYLES.get(each.status, "dim")),
            _details(each),
        ]
        for each in results
    ]
    return output.table(["Stack", "Workspace", "State", "Status", "Details"], rows)


def _details(result: Result) -> str:
    if result.error:
        return result.error.message.partition("\n")[0].removesuffix(":")
    headline = result.outcome.summary.headline if result.outcome and result.outcome.has_changes else ""
    return "; ".join(filter(None, [headline.removesuffix("."), result.reason]))


def _show_quota(result: SetResult) -> None:
    """A refusal is shown as an error."""
    if result.quota and result.quota.status == "soft_exceeded":
        output.warn(quota_text.verdict(result.quota))
    for each in result.results:
        verdict = each.outcome.quota if each.outcome else None
        for broken in verdict.broken_rules if verdict else ():
            if broken.overridden:
                output.warn(f"{each.stack.label}: Overriding the rule {rules.describe(broken)}")


def _show_end(result: SetResult, line: CommandLine, request: Request) -> None:
    results, to_stderr = result.results, request.stdout_to_stderr
    for each in results:
        if each.error and not isinstance(each.error, InterruptedRunError):
            output.note("")
            output.fail(KlError(f"{each.stack.label}: {each.error.message}", each.error.hint))
    counts = Counter(each.status for each in results)
    if shown := [each for each in results if each.status != "unchanged" or counts["unchanged"] <= _MOST_UNCHANGED]:
        output.show(stderr=to_stderr)
        output.show(_table(shown), stderr=to_stderr)
    output.note(
        f"{plural(len(results), 'stack')}: {', '.join(f'{count:,} {name}' for name, count in counts.items())}.", "bold"
    )
    _show_quota(result)
    if result.error:
        output.fail(result.error)
    elif line.command == "plan":
        _show_next_step(result, request)
    elif counts["failed"] and counts["applied"]:
        output.note("Once the cause is put right, the same command finishes the job.")


def _show_next_step(result: SetResult, request: Request) -> None:
    out = request.arguments.out
    if result.exit_code:
        if out or request.soft_lock_id:
            output.note("As not every stack has a plan that may be applied, nothing was saved or locked.")
        return
    if any(each.status == "waiting" for each in result.results):
        output.note(
            "A waiting stack is planned once what it reads is applied. If it then changes, it needs its own yes."
        )
    if request.soft_lock_id:
        held = sum(each.status in ("planned", "waiting") and bool(each.stack.state_name) for each in result.results)
        output.note(f"Soft lock {request.soft_lock_id} holds {plural(held, 'state')}.")
    if out:
        output.note(f"Saved the plans. Apply them with: kl apply {shlex.quote(out)}")


def document(result: SetResult, request: Request) -> dict[str, object]:
    stacks = [
        {
            "directory": each.stack.directory,
            "workspace": each.stack.workspace,
            **(progress.document(each.outcome, request, applied=False) if each.outcome else _NO_PLAN),
            "applied": each.status == "applied",
            "plan_file": None if result.exit_code else request.arguments.out,
            "state_name": each.stack.state_name,
            "status": each.status,
            "reason": each.reason or None,
            "error": each.error.as_json()["error"] if each.error else None,
        }
        for each in result.results
    ]
    review_id = result.review.id if result.review else None
    return {"stacks": stacks, "quota": result.quota, "review_id": review_id} | (
        result.error.as_json() if result.error else {}
    )
