"""Checking many stacks for drift at once, without taking a lock."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from kl.client import run_access
from kl.client.context import Context
from kl.config.modules import Tree
from kl.core.api import states
from kl.core.api.drift import RECORD, DriftCheck, Status
from kl.core.api.endpoint import OfState
from kl.drift.configured import is_configured
from kl.errors import BinaryFailedError, InterruptedRunError, InvalidInputError, KlError
from kl.plan.findings import Finding, OutsideChange, changed_outside, not_applied, only_undoes_drift
from kl.plan.model import Plan
from kl.plan.unaccepted import track
from kl.run import commands, outside_changes, wiring
from kl.run.job import Reporter, Request
from kl.terraform import arguments, planfile, runner
from kl.terraform.plan_reader import PlanSource
from kl.terraform.variables import Variables

Opener = Callable[[str], Context]

_MOST_ADDRESSES = 5000
_LONGEST_ADDRESS = 2000


class DeclinedError(Exception):
    """A reporter's way to leave one stack as it is and go on to the next."""


@dataclass
class Report:
    """`state_name` is None on a backend that is not KiloLock's, where nothing is recorded.

    `lost` does not count as drift: see `kl.plan.findings.Drift`.
    """

    directory: str
    state_name: str | None = None
    changed_outside: list[OutsideChange] = field(default_factory=list)
    lost: list[Finding] = field(default_factory=list)
    not_applied: list[Finding] = field(default_factory=list)
    accepted: list[Finding] = field(default_factory=list)
    recorded: bool = False
    error: KlError | None = None

    @property
    def status(self) -> Status:
        if self.error:
            return "failed"
        if self.changed_outside:
            return "drifted"
        return "not_applied" if self.not_applied else "clean"


def check_all(
    directories: Sequence[str], open_: Opener, variables: Variables, jobs: int, on_done: Callable[[Report], None]
) -> list[Report]:
    """One report for each directory, in their order. `on_done` is called on this thread as each one ends."""
    with runner.signals(), runner.shielded(), ThreadPoolExecutor(jobs) as pool:
        futures = [pool.submit(check, directory, open_, variables) for directory in directories]
        for future in as_completed(futures):
            on_done(future.result())
        runner.check_interrupt()
    return [future.result() for future in futures]


def check(directory: str, open_: Opener, variables: Variables) -> Report:
    """A stack's failure goes into its report. Only an interrupt is raised."""
    runner.check_interrupt()
    report = Report(directory)
    with _failure_into(report), closing(open_(directory)) as context:
        version = None
        if context.our_backend:
            report.state_name = context.state_name
            # Terraform would retry for seconds, and then not say whether the server or the stack is at fault.
            version = context.api.call(states.HEAD, OfState(context.state_name)).version
        with _failure_into(report), variables.repeatable(context.directory) as flags:
            _compare(context, flags, report, version)
        if report.state_name:
            _record(context, report)
    return report


def accept_drift(
    report: Report, open_: Opener, variables: Variables, reporter: Reporter, lock_timeout: float = 0.0
) -> Report:
    """Write what changed outside into the state, under its lock, and check again.

    The reporter is asked about a fresh refresh-only plan, and exactly that plan is applied.
    """
    with _failure_into(report), suppress(DeclinedError):
        with closing(open_(report.directory)) as context, variables.repeatable(context.directory) as flags:
            given = arguments.parse("plan", ["-refresh-only", "-input=false", *flags], context.environ)
            given.lock_timeout = lock_timeout or given.lock_timeout
            outcome = commands.apply(context, Request(given, quiet=True), reporter)
        return replace(check(report.directory, open_, variables), accepted=to_accept(report, outcome.plan))
    return report


def to_accept(report: Report, refresh_only: Plan) -> list[Finding]:
    """What the plan finds, and what the check found that an earlier apply has recorded."""
    found = {finding.address: finding for finding in changed_outside(refresh_only)}
    for change in report.changed_outside:
        fresh = found.get(change.finding.address)
        if change.recorded and (change.is_stored or (fresh and fresh.action == "changed")):
            names = sorted({*change.recorded, *(fresh.attributes if fresh else ())})
            found[change.finding.address] = Finding(change.finding.address, "changed", tuple(names))
    return list(found.values())


@contextmanager
def _failure_into(report: Report) -> Iterator[None]:
    try:
        yield
    except InterruptedRunError:
        raise
    except KlError as error:
        report.error = error
    except OSError as error:
        place = error.filename or report.directory
        report.error = KlError(f"{place}: {error.strerror}.", "Check the path, its permissions and the free space.")


def _compare(context: Context, variables: Sequence[str], report: Report, version: int | None) -> None:
    """`version` is the state's as the check began, or None on a backend that is not KiloLock's."""
    if (backend := context.our_backend) and not backend.initialized:
        raise InvalidInputError("The directory is not initialized.", "Run `kl init` there first.")
    plan = _plan(context, variables, refresh=True)
    earlier = [] if version is None else outside_changes.fetch(context)
    tree = Tree(context.directory, context.data_dir, tofu_files=context.binary.family == "tofu")
    tracked = track(plan, earlier, partial(is_configured, tree))
    report.changed_outside, report.lost = tracked.drift
    if version is not None:
        with _warning_if_not_recorded(context):
            outside_changes.store(context, earlier, tracked.unaccepted, checked_version=version)
    has_new_drift = any(not change.is_stored for change in report.changed_outside)
    waiting = [] if only_undoes_drift(plan) and has_new_drift else not_applied(plan)
    # The plan also holds what follows from the refresh: undoing an outside change, or an output that exposes an
    # attribute which the provider read differently. A plan with no refresh has only what the configuration asks for.
    # That one also lists edits that someone has already made by hand, so only what both list is waiting.
    if waiting and (has_new_drift or (plan.drift and plan.counts.outputs)):
        needed = {finding.address for finding in waiting}
        unrefreshed = not_applied(_plan(context, variables, refresh=False))
        waiting = [finding for finding in unrefreshed if finding.address in needed]
    report.not_applied = waiting


def _plan(context: Context, variables: Sequence[str], *, refresh: bool) -> Plan:
    with planfile.temporary() as path, run_access.environment(context) as env:
        flags = ["-input=false", "-no-color", "-lock=false", "-detailed-exitcode=false"]
        try:
            context.terraform(env).plan(path, [*flags, f"-refresh={str(refresh).lower()}", *variables])
        except BinaryFailedError as error:
            error.hint = "Run `kl plan` in that directory to see more; a new checkout needs `kl init` first."
            raise
        source = PlanSource(wiring.for_show(context, context.binary), path, variables)
        return source.read(context.settings.run_options().plan_reader, context.warn)


def _record(context: Context, report: Report) -> None:
    result = DriftCheck(context.state_name, report.status, len(report.changed_outside), len(report.not_applied))
    findings = [*(change.finding for change in report.changed_outside), *report.not_applied]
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
