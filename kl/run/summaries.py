"""The summary of a run's plan, and whether it gets values."""

from msgspec.structs import replace

from kl.core.api.quota import QuotaReply
from kl.core.api.reviews import PlanSummary
from kl.core.state.model import State
from kl.errors import InterruptedRunError, KlError
from kl.plan.markdown import code
from kl.plan.masking import MaskedPlan
from kl.plan.review_summary import summarize
from kl.run import reading, unfinished_text
from kl.run.job import Job
from kl.run.results import Outcome, Planned
from kl.state.readers import affected_by_plan
from kl.state.stored import public_outputs, read_state
from kl.terraform.planfile import PlanFile

_MOST_UNFINISHED = 3


def of_plan(job: Job, planned: Planned, quota: QuotaReply | None) -> PlanSummary:
    """Reading values starts the providers, so that is done only for a summary that is published."""
    head = planned.access.head
    stacks = affected_by_plan(job.context.api, head.state_name, planned.plan) if head else []
    summary = summarize(
        planned.plan, has_changes=planned.has_changes, targets=planned.targets, quota=quota, stacks=stacks
    )
    if job.request.show_values is False:
        return replace(summary, values="withheld")
    return _with_values(job, planned, summary) if job.request.show_values and job.request.publishes else summary


def for_review(job: Job, planned: Planned, quota: QuotaReply | None, *, needs_approval: bool) -> PlanSummary:
    summary = planned.summary if isinstance(planned, Outcome) else of_plan(job, planned, quota)
    if summary.values == "not_asked" and (needs_approval or job.request.show_values):
        summary = _with_values(job, planned, summary)
    return replace(summary, quota=quota)


def notes_on(outcome: Outcome) -> list[str]:
    """Paragraphs of Markdown about the run, for the top of its summary."""
    unfinished = outcome.head.unfinished_applies[-_MOST_UNFINISHED:] if outcome.head else []
    notes = [f"**Warning:** {unfinished_text.warning(each, code)}" for each in unfinished]
    return notes + (outcome.changed.paragraphs(outcome.plan, code) if outcome.changed else [])


def _with_values(job: Job, planned: Planned, summary: PlanSummary) -> PlanSummary:
    if not summary.changes:
        return summary
    if planned.encrypted or job.writes_encrypted(planned.binary):
        return replace(summary, values="encrypted")
    try:
        with_values = summarize(planned.plan, masked=_masked(job, planned))
    except InterruptedRunError:
        raise
    except KlError as error:
        job.context.warn(f"The plan's values cannot be shown. {error.message}")
        return replace(summary, values="unreadable")
    return replace(summary, changes=with_values.changes, values="shown")


def _masked(job: Job, planned: Planned) -> MaskedPlan:
    file, head, context = PlanFile(planned.path), planned.access.head, job.context
    # Only the state before the refresh has the secrets of another stack that the old values were made from.
    states = [State.parse(data) for data in (file.previous_state(), file.prior_state()) if data]
    if planned.scope and head and head.exists:
        # A slice may hold a copy of a secret that is marked only outside it.
        states.append(read_state(context.api, head.state_name, head.version))
    return MaskedPlan(reading.as_json(job, planned), states, public_outputs(context.api) if head else lambda _: None)
