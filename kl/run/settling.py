"""After a `--changed` apply: saying what it has left in need of another. Only a slice is planned again to find out."""

from contextlib import ExitStack, suppress

import msgspec

from kl.changed import first_apply, recording, settling
from kl.changed.keyed_configuration import NoKeysError, compute_keys
from kl.changed.report import some
from kl.changed.trial import Trial
from kl.core.state.mirrors import stored_objects
from kl.errors import LockedError, StalePlanError
from kl.plan.model import Plan
from kl.plan.pending_baseline import Pending
from kl.run import holding
from kl.run.job import Job
from kl.run.planner import Planner, for_own_use
from kl.scoped.slice_plan import plan_slice
from kl.state.stored import read_state
from kl.terraform import planfile

_NAMED = 10


def settle(job: Job, applied: Plan, pending: Pending) -> Pending:
    """What to record, in which only what a plan has not shown to be settled is left unsettled."""
    if pending.converged.whole and first_apply.builds_everything(applied):
        pending = _leaving(pending, {*pending.converged.unsettled, *_stored_otherwise(job, applied)})
    converged = pending.converged
    if not converged.unsettled or (converged.whole and not job.request.changed):
        return pending
    found = None
    with recording.never_failing(job.context), suppress(NoKeysError, LockedError, StalePlanError):
        found = _plan_again(job, applied, pending) if converged.refreshed and not converged.whole else None
    if found is None:
        found = settling.Left(set(), set(converged.unsettled), set(converged.unsettled))
    if blocks := found.changing:
        job.context.warn(f"Another apply is needed for {some(blocks, most=_NAMED)}: this one has left changes to plan.")
    if doubtful := found.doubtful - blocks:
        listed = some(doubtful, most=_NAMED)
        job.reporter.note(f"Another apply may be needed for {listed}. The next --changed run will tell.")
    return _leaving(pending, blocks | found.sources)


def _leaving(pending: Pending, unsettled: set[str]) -> Pending:
    converged = msgspec.structs.replace(pending.converged, unsettled=sorted(unsettled))
    return msgspec.structs.replace(pending, converged=converged)


def _stored_otherwise(job: Job, applied: Plan) -> set[str]:
    """All that was created, if the state cannot be read."""
    creates, stored = first_apply.real_creates(applied), []
    with recording.never_failing(job.context):
        if creates:
            head = holding.read_head(job)
            stored = list(stored_objects(read_state(job.context.api, head.state_name, head.version).blocks))
    return first_apply.stored_otherwise(creates, stored)


def _plan_again(job: Job, applied: Plan, pending: Pending) -> settling.Left | None:
    own = for_own_use(job, [])
    keyed = compute_keys(job.context, job.arguments)
    if (cut := settling.cut_to_settle(job.context, keyed, pending.converged, applied)) is None:
        return None
    with planfile.temporary() as path, ExitStack() as held:
        planner = Planner(own, holding.slice_for_plan(own, held, cut.slice))
        plan = plan_slice(cut, planner, path, lambda _descriptor, _line: None, job.reporter.note)
        if not isinstance(plan, Plan):
            return None
        return settling.still_changing(keyed, pending.converged, Trial.of(plan, planfile.PlanFile(path)))
