"""Judging a plan before anything is built."""

from dataclasses import replace

from kl.client import identity
from kl.core.api import quota
from kl.core.rules import require_admitted
from kl.plan.details import details_of
from kl.run import checker, reading, summaries
from kl.run.job import Job
from kl.run.results import Outcome, Planned
from kl.run.whole_state_objects import with_whole_state
from kl.scoped.selection import Nothing
from kl.terraform import runner


def ask_server(job: Job, planned: Planned, *, reserve: bool) -> quota.QuotaReply | None:
    """The verdict on quota and rules. Quota is reserved for a plan that is to be applied, or that has a soft lock."""
    runner.check_interrupt()
    check = quota_check(job, planned)
    if check is None:
        return None
    if planned.access.run:
        planned.access.run.require_held()
    check.reserve = reserve
    return job.context.api.call(quota.CHECK, check).settled()


def quota_check(job: Job, planned: Planned) -> quota.QuotaCheck | None:
    """What the plan does to the count of resources. None if there is no server to ask, or nothing to ask about."""
    plan, run = planned.plan, planned.access.run
    if planned.access.head is None or isinstance(planned.selection, Nothing):
        return None
    # A plan's own reservation must not count against it, so its soft lock is named even when nothing is reserved.
    check = quota.QuotaCheck(
        job.context.state_name,
        holder=identity.who(),
        run_id=run.id if run else None,
        soft_lock_id=job.request.soft_lock_id,
        details=details_of(plan, whole_state=planned.scope is None),
        override_rules=job.request.override_rules,
    )
    if planned.scope and run:
        before = run.started.slice_resources or 0
        check.planned_resource_delta = (plan.projected(before) or 0) - before
    else:
        check.planned_resource_delta = plan.estimate
        check.projected_resources = plan.exact
        check.encrypted = job.writes_encrypted(planned.binary)
    return check


def judge(job: Job, planned: Planned, verdict: quota.QuotaReply | None) -> Outcome:
    """Report the plan with its verdict, and raise if the server or the plan checker refuses it."""
    context, head = job.context, planned.access.head
    if planned.scope and head:
        planned = replace(planned, plan=with_whole_state(planned.plan, context.api, head))
    summary = summaries.of_plan(job, planned, verdict)
    outcome = Outcome(**vars(planned), head=head, quota=verdict, summary=summary, fast_start=job.fast_start)
    job.reporter.judged(outcome)
    if head:
        job.warn_about(head)
    require_verdict(job, verdict)
    if context.settings.checker and not isinstance(planned.selection, Nothing):
        checker.require_pass(
            context.settings.checker, reading.as_json(job, planned), context.environ, job.reporter.note
        )
    return outcome


def require_verdict(job: Job, verdict: quota.QuotaReply | None) -> None:
    if verdict:
        require_admitted(verdict, tried_override=job.request.override_rules is not None)
