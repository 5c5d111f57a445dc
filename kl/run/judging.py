"""Judging a plan before anything is built."""

from dataclasses import replace

from kl.core.api import quota
from kl.core.api.holds import Holder
from kl.core.api.states import Head
from kl.core.rules import require_admitted
from kl.errors import TooLargeError
from kl.plan.details import details_of, size_change
from kl.plan.model import Plan
from kl.run import reading, wiring
from kl.run.job import Job
from kl.run.modes import Access, Mode
from kl.run.results import Outcome, Planned
from kl.run.whole_state_objects import with_whole_state
from kl.state.readers import affected_by_plan
from kl.terraform import runner

_NEARLY_FULL = 0.8


def judge(
    job: Job, mode: Mode, planned: Planned, access: Access, *, applying: bool, soft_lock: Holder | None = None
) -> Outcome:
    """Ask for the verdict, report it, and raise if the plan is refused.

    Quota is reserved for a plan that is about to be applied, or that a soft lock protects.
    """
    runner.check_interrupt()
    if access.head:
        _check_size(job, access.head, planned.plan)
    verdict = ask_server(job, mode, planned, access, reserve=applying or soft_lock is not None)
    if planned.scope and access.head:
        planned = replace(planned, plan=with_whole_state(planned.plan, job.context.api, access.head))
    outcome = Outcome(
        **vars(planned),
        state_name=access.head.state_name if access.head else None,
        head=access.head,
        quota=verdict,
        soft_lock=soft_lock,
        stacks=affected_by_plan(job.context.api, access.head.state_name, planned.plan) if access.head else [],
    )
    job.reporter.judged(outcome)
    if verdict:
        require_admitted(verdict, tried_override=job.request.override_rules is not None)
    if checker := job.context.settings.checker:
        from kl.run.checker import require_pass

        source = reading.source(job, wiring.for_show(job.context, planned.binary), planned.path)
        require_pass(checker, source.json, job.context.environ, job.reporter.note)
    return outcome


def ask_server(job: Job, mode: Mode, planned: Planned, access: Access, *, reserve: bool) -> quota.QuotaReply | None:
    """The verdict on quota and rules, if there is a server to ask."""
    check = mode.quota_check(planned, access)
    if check is None:
        return None
    if access.run:
        access.run.require_held()
    check.reserve = reserve
    check.details = details_of(planned.plan, whole_state=planned.scope is None)
    check.override_rules = job.request.override_rules
    return job.context.api.call(quota.CHECK, check).settled()


def _check_size(job: Job, head: Head, plan: Plan) -> None:
    """Values that only the apply will know are left out of the estimate, so the warning comes early."""
    growth = size_change(plan)
    share = (head.size + growth) / head.max_state_bytes
    finding = (
        f"This plan leaves {head.state_name} at about {share:.0%} of the server's size limit "
        f"({head.max_state_bytes:,} bytes)."
    )
    advice = "Remove resources or split the state, or have `kl serve --max-state-size` raised."
    if share > 1 and growth > 0:
        raise TooLargeError(f"{finding} Nothing was changed.", advice)
    if share >= _NEARLY_FULL:
        job.context.warn(f"{finding} It cannot grow past that. {advice}")
