"""`kl plan` and `kl apply` on one stack, from top to bottom.

Each step is a function of a Job, and keeps what it holds in the caller's `held` stack. So a caller with many stacks can
make every plan, judge them, ask once, and then apply each.
"""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from kl.client.context import Context
from kl.run import holding, inputs, lease, preparing, review, saved_plans, saving
from kl.run.applying import carry_out
from kl.run.job import Job, Reporter, Request
from kl.run.judging import ask_server, judge, require_verdict
from kl.run.planning import make_plan
from kl.run.results import Outcome
from kl.terraform import planfile, runner
from kl.terraform.binaries.binary import Binary
from kl.terraform.planfile import SavedPlan


def plan(context: Context, request: Request, reporter: Reporter) -> Outcome:
    job = Job(context, request, reporter)
    out = Path(job.arguments.out) if job.arguments.out else None
    with runner.signals(), inputs.captured(job, plans=True):
        if out:
            saving.check_writable(out, "--out")
        preparing.prepare(job)
        if out:
            saving.remove_plan(out)
        return _plan_and_save(job, out)


def apply(context: Context, request: Request, reporter: Reporter) -> Outcome:
    job = Job(context, request, reporter)
    with runner.signals(), inputs.captured(job, plans=True), ExitStack() as held:
        preparing.prepare(job)
        if request.override_rules is None and review.is_required(job.context):
            return _apply_with_approval(job)
        planned = make_plan(job, held, applying=True)
        outcome = judge(job, planned, ask_server(job, planned, reserve=True))
        if outcome.has_changes and not job.arguments.auto_approve:
            reporter.confirm(outcome)
        return carry_out(job, held, outcome)


def apply_saved(context: Context, request: Request, reporter: Reporter, source: Path) -> Outcome:
    saved_plans.refuse_planning_options(context, request)
    with runner.signals(), planfile.temporary() as path:
        saved = saved_plans.take_copy(source, path)
        if saved.metadata and not request.soft_lock_id:
            request = replace(request, soft_lock_id=saved.metadata.soft_lock_id)
        context = saved_plans.follow_backend(context, saved, source)
        job = Job(context, request, reporter)
        job.check_backend()
        binary = saved_plans.binary_for(job.context, saved)
        preparing.require_state_is_complete(job.context)
        with inputs.captured(job, plans=False, needs_files=inputs.lacks_variables(job, binary, saved)):
            inputs.complete_for_saved_plan(job, binary, saved, path)
            return _apply_copy(job, binary, saved, path, source)


def _plan_and_save(job: Job, out: Path | None) -> Outcome:
    context, lock_id = job.context, job.request.soft_lock_id
    # A soft lock that is held already protects an earlier plan, which stays good unless this one is admitted.
    has_earlier = lock_id is not None and lease.is_soft_locked(context, lock_id)
    with lease.released_on_failure(context, None if has_earlier else lock_id), ExitStack() as held:
        planned = make_plan(job, held, applying=False, protect=not has_earlier)
        outcome = judge(job, planned, ask_server(job, planned, reserve=planned.soft_lock is not None))
        if has_earlier:
            outcome = _take_over_soft_lock(job, outcome)
        if out:
            outcome = saving.save(job, outcome, out)
    if lock_id and not outcome.has_changes:
        lease.release_plan_lock(context, lock_id)
    return outcome


def _take_over_soft_lock(job: Job, outcome: Outcome) -> Outcome:
    """An admitted plan replaces the scope and the reservation of the earlier one under the same soft lock."""
    soft_lock = holding.soft_lock_for(job, outcome)
    if soft_lock is None:
        return outcome
    verdict = ask_server(job, outcome, reserve=True)
    require_verdict(job, verdict)
    return replace(outcome, soft_lock=soft_lock, quota=verdict)


def _apply_with_approval(job: Job) -> Outcome:
    """An approval is for one saved plan, so the plan is kept. Another `kl apply` would make another plan."""
    kept = review.place_for_plan(job.context)
    job.arguments = replace(job.arguments, out=str(kept))
    planned = _plan_and_save(job, kept)
    if planned.review_id:  # There is none if --changed found nothing to plan.
        review.get_consent_and_approval(job, planned, planned.review_id, kept)
    with planfile.temporary() as path:
        outcome = _apply_copy(job, planned.binary, saved_plans.take_copy(kept, path), path, kept)
    return replace(outcome, selection=planned.selection, changed=planned.changed)


def _apply_copy(job: Job, binary: Binary, saved: SavedPlan, path: Path, source: Path) -> Outcome:
    """`path` is this run's own copy of the plan that the user knows as `source`."""
    with ExitStack() as held:
        planned = saved_plans.take_up(job, held, binary, saved, path, source)
        outcome = judge(job, planned, ask_server(job, planned, reserve=True))
        outcome = carry_out(job, held, outcome)
    review.remove_if_kept(job.context, source)
    run = planned.access.run
    return replace(outcome, review_id=run.started.review_id if run else None)
