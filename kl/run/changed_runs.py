"""`--changed` as part of a run: choosing what to plan, checking the plan against that choice, and recording the apply.

The keys themselves are in `kl.changed`, which is loaded only when it is needed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from kl.changed.report import Report, changed_blocks
from kl.client.api import UnknownRouteError
from kl.core.addresses import key_suffix, without_keys
from kl.core.api import baselines
from kl.core.slicing.units import Unit
from kl.errors import InterruptedRunError, KlError, UsageError
from kl.plan.model import Plan
from kl.plan.pending_baseline import Pending
from kl.run.job import Job
from kl.run.results import Outcome, PlanAgain, Targeting
from kl.run.targeting import NEED_THE_WHOLE_STATE, with_targeting

if TYPE_CHECKING:
    from kl.changed.snapshot import Snapshot

# Beyond this, the command line grows too long, and the binary too slow at matching them.
_MOST_TARGETS = 500
# The apply may have failed because the server is down.
_FAILURE_TIMEOUT_SECONDS = 5.0


@dataclass(frozen=True)
class _Limits:
    """What earlier plans of this command have shown.

    `forced` gives the reason for each block that must be planned. `uncut` is the reason why the binary needs the whole
    configuration, and `everything` why it needs the whole state too.
    """

    forced: dict[str, str] = field(default_factory=dict)
    by_instance: bool = True
    uncut: str = ""
    everything: str = ""


class _ChooseAgainError(Exception):
    """A plan has shown that the choice of blocks was not good enough. The arguments are new values for the limits."""

    def __init__(self, **limits: Any) -> None:
        self.limits = limits


def with_choice(job: Job, attempt: Callable[[Targeting], Outcome], *, may_be_applied: bool) -> Outcome:
    """Choose what to plan and call `attempt`. If its plan shows that too little was chosen, choose more and retry.

    If the plan `may_be_applied`, the keys are worked out even without --changed, so that the apply records a baseline.
    """
    if _is_wanted(job):
        return _with_changed(job, attempt)
    snapshot = None
    if may_be_applied and job.context.our_backend and not _narrowing_flag(job):
        with _never_failing(job):
            snapshot, _ = _snapshot(job)
    return with_targeting(job, lambda targeting: attempt(replace(targeting, snapshot=snapshot)))


def _with_changed(job: Job, attempt: Callable[[Targeting], Outcome]) -> Outcome:
    """Each further attempt plans more than the last, so there is an end to them."""
    limits = _Limits({without_keys(address): "-replace names it" for address in job.arguments.replace})
    targeting = None
    while True:
        try:
            if targeting is None:
                targeting = _choose(job, limits)
                job.reporter.scoped(targeting)
            return attempt(targeting)
        except _ChooseAgainError as again:
            forced = limits.forced | again.limits.pop("forced", {})
            limits = replace(limits, forced=forced, **again.limits)
            targeting = None
        except PlanAgain as again:
            if again.targeting.cut:
                targeting = again.targeting
                continue
            if limits.uncut or (targeting and targeting.targets):
                limits = replace(limits, everything=again.targeting.reason)
            else:
                limits = replace(limits, uncut=again.targeting.reason)
            targeting = None


def _is_wanted(job: Job) -> bool:
    """A setting gives way to a flag that says what to plan. The flag --changed does not."""
    if flag := _narrowing_flag(job):
        if job.request.changed and "changed" in job.request.from_flags:
            raise UsageError(f"--changed cannot be combined with {flag}.", "Leave one of the two out.")
        return False
    return job.request.changed


def _narrowing_flag(job: Job) -> str | None:
    """A flag such as --target or --destroy, after whose apply the state need not match the whole configuration."""
    arguments = job.arguments
    given = {
        "--target": arguments.targets,
        "--file": job.request.files,
        "--destroy": arguments.destroy,
        "--refresh-only": arguments.refresh_only,
    }
    if name := arguments.given(*NEED_THE_WHOLE_STATE):
        return f"--{name}"
    return next((flag for flag, value in given.items() if value), None)


def _snapshot(job: Job) -> "tuple[Snapshot | None, str]":
    """The keys, or why there are none."""
    from kl.changed.snapshot import NoKeysError, Snapshot
    from kl.scoped import scoped

    if job.arguments.unknown:
        return None, "kl does not know what one of the binary's flags does"
    if job.writes_encrypted(job.context.binary):
        return None, "OpenTofu's encryption is on"
    try:
        return Snapshot(job.context, scoped.tree_of(job.context), job.arguments.variables), ""
    except NoKeysError as error:
        return None, str(error)


def _choose(job: Job, limits: _Limits) -> Targeting:
    from kl.changed.comparing import compare

    if not job.context.our_backend:
        return Targeting(changed=Report("the backend here is not KiloLock's, which keeps the baseline"))
    snapshot, obstacle = _snapshot(job)
    if snapshot is None or limits.everything:
        return Targeting(changed=Report(limits.everything or obstacle), snapshot=snapshot)
    if unknown := limits.forced.keys() - snapshot.keys.blocks.keys():
        return Targeting(changed=Report(f"{min(unknown)} is not in the configuration"), snapshot=snapshot)
    report, version = compare(job.context, snapshot, limits.forced, by_instance=limits.by_instance)
    whole = Targeting(changed=report, snapshot=snapshot, compared_version=version)
    if report.everything or report.is_empty:
        return whole
    if not report.left_alone and not report.selection.instances:
        obstacle = "every block has changed, or is affected by one that has"
    elif job.request.no_slice:
        obstacle = "something has changed, and --no-slice allows no slice"
    else:
        sliced = _slice(job, whole, limits)
        if isinstance(sliced, Targeting):
            return sliced
        obstacle = sliced
    return replace(whole, changed=replace(report, everything=obstacle))


def _slice(job: Job, whole: Targeting, limits: _Limits) -> Targeting | str:
    """The run on a slice, or why there can be none.

    Where it can, the binary plans all of a cut, with no -target. It then treats outputs, checks and moves as a full
    plan does. -target is for some instances of one resource, and for a configuration that cannot be cut.
    """
    from kl.scoped import cut, scoped

    assert whole.changed
    assert whole.snapshot
    report, tree = whole.changed, whole.snapshot.code.tree
    of_resources = [owner for owner in report.selection.instances if Unit.of(owner).is_resource]
    obstacle = limits.uncut
    if not obstacle and not of_resources:
        choice = scoped.choose(job.context, _addresses(whole), (), False, untargeted=True, tree=tree)
        if isinstance(choice, cut.Cut):
            # The cut keeps all instances of a call that something else in the run reads as a whole.
            split = {str(Unit(path)) for path in choice.analysis.narrowed}
            instances = {call: keys for call, keys in report.selection.instances.items() if call in split}
            report = replace(report, selection=replace(report.selection, instances=instances))
            return replace(whole, cut=choice, changed=report)
        obstacle = choice.reason
    if (targets := _targets(whole)) is None:
        if of_resources:
            raise _ChooseAgainError(by_instance=False)
        return obstacle
    choice = scoped.choose(job.context, targets, (), False, tree=tree)
    if isinstance(choice, cut.Cut):
        return replace(whole, targets=choice.targets, cut=choice, notes=choice.notes)
    return choice.reason


def _addresses(targeting: Targeting) -> list[str]:
    """The chosen blocks. Those that changed only in some instances are named by these."""
    assert targeting.changed
    assert targeting.snapshot
    selection, owners = targeting.changed.selection, targeting.snapshot.keys.repeated_by
    in_full = [address for address in selection.addresses if str(owners.get(address)) not in selection.instances]
    return in_full + [owner + key_suffix(key) for owner, keys in selection.instances.items() for key in keys]


def _targets(targeting: Targeting) -> list[str] | None:
    """Addresses for -target, unless it would miss something: it plans an output only along with its resources."""
    assert targeting.changed
    assert targeting.snapshot
    report, snapshot = targeting.changed, targeting.snapshot
    if report.gone or any(address.startswith(("output.", "check.")) for address in report.selection.differing):
        return None
    addresses = _addresses(targeting)
    outputs = [address for address in addresses if address.startswith("output.")]
    addresses += sorted(snapshot.reading.directly_read(outputs) - set(report.selection.addresses))
    graph = snapshot.code.tree.graph
    targets: dict[str, None] = {}
    for address in addresses:
        if not address.startswith(("output.", "check.")):
            # Without a key, an address inside a repeated call would match no instance.
            repeated = (module for module in Unit.of(address).enclosing() if graph.is_repeated(module.call))
            targets[str(next(repeated, address))] = None
    return list(targets) if len(targets) <= _MOST_TARGETS else None


def require_nothing_missed(job: Job, targeting: Targeting, plan: Plan) -> None:
    """A block that was only refreshed may turn out to change, after drift. What reads it must then be planned too."""
    report, snapshot = targeting.changed, targeting.snapshot
    if report is None or snapshot is None or report.everything:
        return
    selection = report.selection
    surprises = {each for each in changed_blocks(plan) if each not in selection and each in snapshot.keys.blocks}
    owners = snapshot.keys.repeated_by
    readers = snapshot.reading.downstream(surprises)
    if any(each not in selection or str(owners.get(each)) in selection.instances for each in readers):
        job.reporter.note(f"{min(surprises)} must change too, and other blocks read it. Planning again.")
        raise _ChooseAgainError(forced=dict.fromkeys(surprises, "the plan found that it must change"))
    outputs = [each.removeprefix("output.") for each in selection.addresses if each.startswith("output.")]
    if not plan.output_changes.keys() >= set(outputs) - {each.removeprefix("output.") for each in report.gone}:
        if selection.instances:
            raise _ChooseAgainError(by_instance=False)
        raise _ChooseAgainError(everything="the plan of a slice left out an output")


def pending_baseline(job: Job, targeting: Targeting, plan: Plan) -> Pending | None:
    """What applying this plan will add to the baseline."""
    report, snapshot = targeting.changed, targeting.snapshot
    if snapshot is None:
        return None
    from kl.changed import recording

    refreshed = job.arguments.refresh
    with _never_failing(job):
        if report is None or report.everything:
            return recording.of_whole_plan(snapshot, plan, refreshed=refreshed)
        version, targeted = targeting.compared_version, bool(targeting.targets)
        return recording.of_changed_plan(snapshot, plan, report, version, targeted=targeted, refreshed=refreshed)
    return None


def record_baseline(job: Job, run_id: str, pending: Pending) -> None:
    from kl.changed import recording

    with _never_failing(job):
        recording.record(job.context, run_id, pending)


@contextmanager
def recording_a_failure(job: Job, run_id: str, outcome: Outcome) -> Iterator[None]:
    """A provider can change an object, fail, and store nothing.

    If the edit is then taken back, code and state both match the baseline, and only this record gets the block planned.
    """
    try:
        yield
    except KlError:
        try:
            failed = baselines.FailedApply(job.context.state_name, run_id, sorted(changed_blocks(outcome.plan)))
            job.context.api.call(baselines.FAILED, failed, timeout=_FAILURE_TIMEOUT_SECONDS, retry=False)
        except UnknownRouteError:
            pass  # An older server.
        except KlError:
            if outcome.targeting.changed:
                job.context.warn("The server has not heard of this failure. Make the next apply with --no-changed.")
        raise


@contextmanager
def _never_failing(job: Job) -> Iterator[None]:
    """An apply does not need its baseline, so no fault in recording one may stop it, or make it look failed."""
    try:
        yield
    except InterruptedRunError:
        raise
    except UnknownRouteError:
        pass  # An older server.
    except Exception as error:
        # Only kl's own messages are known to hold no secret.
        cause = error.message if isinstance(error, KlError) else f"kl met an error of its own ({type(error).__name__})."
        job.context.warn(f"This run is not recorded for --changed, which will plan more next time. {cause}")
