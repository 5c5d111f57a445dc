"""Checking many stacks for drift at once, without taking a lock."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from kl.client import run_access, var_files
from kl.client.context import Context
from kl.config.modules import Tree
from kl.core.api import states
from kl.core.api.drift import RECORD, DriftCheck, Status
from kl.core.api.endpoint import OfState
from kl.core.names import DEFAULT
from kl.drift.configured import is_configured
from kl.drift.ignoring import Ignored
from kl.errors import BinaryFailedError, InterruptedRunError, InvalidInputError, KlError
from kl.plan.findings import Finding, OutsideChange, changed_outside, not_applied, only_undoes_drift
from kl.plan.model import Plan
from kl.plan.unaccepted import track
from kl.run import commands, outside_changes, wiring
from kl.run.job import Reporter, Request
from kl.stacks.model import Stack
from kl.stacks.scheduling import failure_to, side_by_side
from kl.stacks.variables import for_stack
from kl.terraform import arguments, command_line, planfile, runner
from kl.terraform.driver import without_cli_args
from kl.terraform.plan_reader import PlanSource
from kl.terraform.variables import Variables, automatic_pipes_repeatable

_MOST_ADDRESSES = 5000
_LONGEST_ADDRESS = 2000


class DeclinedError(Exception):
    """A reporter's way to leave one stack as it is and go on to the next."""


@dataclass
class Report:
    """`state_name` is None on a backend that is not KiloLock's, where nothing is recorded.

    `lost` does not count as drift: see `kl.plan.findings.Drift`. Nor does what `[drift] ignore` names.
    """

    stack: Stack
    state_name: str | None = None
    workspace: str = DEFAULT
    changed_outside: list[OutsideChange] = field(default_factory=list)
    lost: list[Finding] = field(default_factory=list)
    not_applied: list[Finding] = field(default_factory=list)
    ignored: list[OutsideChange] = field(default_factory=list)
    accepted: list[Finding] = field(default_factory=list)
    recorded: bool = False
    error: KlError | None = None

    def fail(self, error: KlError) -> None:
        if isinstance(error, InterruptedRunError):
            raise error
        self.error = error

    @property
    def status(self) -> Status:
        if self.error:
            return "failed"
        if self.changed_outside:
            return "drifted"
        return "not_applied" if self.not_applied else "clean"


class Checker:
    """With `shared_variables`, as under --all, a -var goes only to the stacks that declare it."""

    def __init__(self, variables: Sequence[str], *, shared_variables: bool) -> None:
        self._variables = Variables(variables)
        self._are_shared = shared_variables

    def check_all(self, stacks: Sequence[Stack], jobs: int, on_done: Callable[[Report], None]) -> list[Report]:
        """One report for each stack, in their order. `on_done` is called on this thread as each one ends."""
        reports = dict[Stack, Report]()

        def work(stack: Stack) -> None:
            reports[stack] = self.check(stack)

        side_by_side(stacks, work, jobs, lambda stack: on_done(reports[stack]))
        return [reports[stack] for stack in stacks]

    def check(self, stack: Stack) -> Report:
        """A stack's failure goes into its report. Only an interrupt is raised."""
        runner.check_interrupt()
        report = Report(stack, stack.state_name, stack.workspace)
        with failure_to(report.fail, stack), closing(stack.open()) as context:
            version, report.workspace = None, var_files.workspace_of(context)
            if context.our_backend:
                report.state_name = context.state_name
                # Terraform would retry for seconds, and then not say whether the server or the stack is at fault.
                version = context.api.call(states.HEAD, OfState(context.state_name)).version
            with (
                failure_to(report.fail, stack),
                automatic_pipes_repeatable(context.directory),
                self._flags(context) as flags,
            ):
                _compare(context, flags, report, version)
            if report.state_name:
                _record(context, report)
        return report

    def accept(self, report: Report, reporter: Reporter, lock_timeout: float = 0.0) -> Report:
        """Write what changed outside into the state, under its lock, and check again.

        The reporter is asked about a fresh refresh-only plan, and exactly that plan is applied.
        """
        with failure_to(report.fail, report.stack), suppress(DeclinedError):
            with closing(report.stack.open()) as context, self._flags(context) as flags:
                given = arguments.parse(
                    "plan", ["-refresh-only", "-refresh=true", "-input=false", *flags], context.environ
                )
                given.lock_timeout = lock_timeout or given.lock_timeout
                options = replace(context.settings.run_options(), changed=False)
                outcome = commands.apply(context, Request(given, quiet=True, **vars(options)), reporter)
            return replace(self.check(report.stack), accepted=to_accept(report, outcome.plan))
        return report

    @contextmanager
    def _flags(self, context: Context) -> Iterator[list[str]]:
        with self._variables.repeatable(context.directory) as flags:
            yield for_stack(flags, context) if self._are_shared else flags


def to_accept(report: Report, refresh_only: Plan) -> list[Finding]:
    """What the plan finds, and what the check found that an earlier apply has recorded."""
    found = {finding.address: finding for finding in changed_outside(refresh_only)}
    for change in report.changed_outside:
        fresh = found.get(change.finding.address)
        if change.recorded and (change.is_stored or (fresh and fresh.action == "changed")):
            names = sorted({*change.recorded, *(fresh.attributes if fresh else ())})
            found[change.finding.address] = Finding(change.finding.address, "changed", tuple(names))
    return list(found.values())


def _compare(context: Context, variables: Sequence[str], report: Report, version: int | None) -> None:
    """`version` is the state's as the check began, or None on a backend that is not KiloLock's."""
    if (backend := context.our_backend) and not backend.initialized:
        raise InvalidInputError("The directory is not initialized.", "Run `kl init` there first.")
    ignored = Ignored(context.settings.lists["ignore"])
    given, flags = command_line.variable_flags("plan", variables, context.environ)
    context = context.with_variable_flags([*var_files.flags(context), *given])
    plan = plan_quietly(context, [*flags, "-refresh=true"])
    earlier = [] if version is None else outside_changes.fetch(context)
    tree = Tree(context.directory, context.data_dir, tofu_files=context.binary.family == "tofu")
    tracked = track(plan, earlier, partial(is_configured, tree))
    report.changed_outside, report.ignored = ignored.split(tracked.drift.changes)
    report.lost = tracked.drift.lost
    if version is not None:
        with _warning_if_not_recorded(context):
            outside_changes.store(context, earlier, tracked.unaccepted, checked_version=version)
    has_new_drift = any(not change.is_stored for change in tracked.drift.changes)
    waiting = [] if only_undoes_drift(plan) and has_new_drift else not_applied(plan)
    # The plan also holds what follows from the refresh: undoing an outside change, or an output that exposes an
    # attribute which the provider read differently. A plan with no refresh has only what the configuration asks for.
    # That one also lists edits that someone has already made by hand, so only what both list is waiting.
    if waiting and (has_new_drift or (plan.drift and plan.counts.outputs)):
        needed = {finding.address for finding in waiting}
        unrefreshed = not_applied(plan_quietly(context, [*flags, "-refresh=false"]))
        waiting = [finding for finding in unrefreshed if finding.address in needed]
    report.not_applied = waiting


def plan_quietly(context: Context, flags: Sequence[str]) -> Plan:
    """With the context's variable flags, and no lock."""
    variables = context.variable_flags
    with planfile.temporary() as path, run_access.environment(context) as env:
        own = ["-input=false", "-no-color", "-lock=false", "-detailed-exitcode=false"]
        try:
            context.terraform(without_cli_args(env)).plan(path, own, hidden=[*flags, *variables])
        except BinaryFailedError as error:
            error.hint = "Run `kl plan` in that directory to see more; a new checkout needs `kl init` first."
            raise
        source = PlanSource(wiring.for_show(context, context.binary), path, variables)
        return source.read(context.settings.run_options().plan_reader, context.warn)


def _record(context: Context, report: Report) -> None:
    result = DriftCheck(context.state_name, report.status, len(report.changed_outside), len(report.not_applied))
    findings = [*(change.finding for change in report.changed_outside), *report.not_applied]
    # What a plain plan would undo, `--changed` must plan too, even if it is ignored here.
    findings += [each.finding for each in report.ignored if each.undone or each.recorded != each.finding.attributes]
    addresses = sorted({finding.address for finding in findings})
    # Without the list, `--changed` plans everything, which is right for this many findings anyway.
    if len(addresses) <= _MOST_ADDRESSES and all(len(address) <= _LONGEST_ADDRESS for address in addresses):
        result.addresses = addresses
    with _warning_if_not_recorded(context):
        context.api.call(RECORD, result)
        report.recorded = True


@contextmanager
def _warning_if_not_recorded(context: Context) -> Iterator[None]:
    try:
        yield
    except KlError as error:
        context.warn(f"The drift check of {context.state_name} was not recorded. {error.message}")
