"""A saved plan's review: registering it, and waiting for its approval."""

import hashlib
import secrets
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kl.client import identity
from kl.client.context import Context
from kl.core import approval, urls
from kl.core.api import reviews
from kl.core.api.endpoint import OfState
from kl.core.api.quota import QuotaReply
from kl.core.api.reviews import Review
from kl.core.durations import format_duration
from kl.core.text import one_line
from kl.errors import KlError, RuleError, UnavailableError
from kl.plan.review_summary import within_limits
from kl.run import lease, summaries
from kl.run.job import Job
from kl.run.results import Outcome, Planned
from kl.terraform import runner

_POLL_SECONDS = 2.0
_FOLDER = "kl-plans"
_KEPT_SECONDS = 7 * 86400


def digest_of(plan_file: Path) -> str:
    """What ties an approval to this very plan."""
    with plan_file.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_required(context: Context) -> bool:
    return context.our_backend is not None and context.api.call(reviews.REQUIRED, OfState(context.state_name)).required


def register(job: Job, planned: Planned, *, base_version: int, quota: QuotaReply | None) -> Review:
    request = registration(job, planned, base_version=base_version, quota=quota)
    review = job.context.api.call(reviews.REGISTER, request)
    job.reporter.registered(review, page_of(job.context, review))
    return review


def page_of(context: Context, review: Review) -> str:
    return urls.console_page(context.server_url, f"reviews/{review.id}")


def registration(job: Job, planned: Planned, *, base_version: int, quota: QuotaReply | None) -> reviews.Register:
    """`planned.path` must be the file as it was saved."""
    context = job.context
    return reviews.Register(
        context.state_name,
        plan_digest=digest_of(planned.path),
        base_version=base_version,
        summary=within_limits(summaries.for_review(job, planned, quota, needs_approval=is_required(context))),
        scope=planned.scope,
        soft_lock_id=job.request.soft_lock_id,
        who=identity.who(),
        commit=identity.commit(context.directory, context.environ),
        uncommitted=identity.uncommitted_files(context.directory, context.environ),
        reason=one_line(job.request.reason, 1000),
        link=one_line(identity.job_link(context.environ), 2000),
    )


def require_approved(job: Job, review_id: str) -> None:
    await_approval(job.context, review_id, job.request.wait_for_approval, job.reporter.note)


def await_approval(context: Context, review_id: str, seconds: float, note: Callable[[str], None]) -> None:
    """Wait for as long as --wait-for-approval says. Meanwhile nothing is held, other than the plan's soft lock."""
    deadline = time.monotonic() + seconds
    review = context.api.call(reviews.SHOW, reviews.OfReview(review_id, brief=True))
    if _is_waiting(review) and seconds:
        note(f"Waiting up to {format_duration(seconds)} for the approval of review {review.set_id or review.id}.")
    while _is_waiting(review) and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(_POLL_SECONDS, left))
        runner.check_interrupt()
        with suppress(UnavailableError):  # A restart of the server need not end an hour's wait.
            review = context.api.call(reviews.SHOW, reviews.OfReview(review_id, brief=True))
    if refusal := approval.obstacle(review):
        raise refusal
    if review.decided_by:
        note(f"{review.decided_by} has approved review {review.set_id or review.id}.")


def get_consent_and_approval(job: Job, outcome: Outcome, review_id: str, kept: Path) -> None:
    """For a one-step apply, whose plan is `kept` until it is approved."""
    waits = bool(job.request.wait_for_approval)
    if waits:
        _ask_or_withdraw(job, outcome, review_id, kept)
    try:
        require_approved(job, review_id)
    except RuleError as refusal:
        point_to_kept_plan(refusal, kept)
        raise
    if not waits:
        # The rule was lifted while Terraform planned, or the approval came at once. Neither is this user's consent.
        _ask_or_withdraw(job, outcome, review_id, kept)


def point_to_kept_plan(refusal: RuleError, kept: Path) -> None:
    if refusal.details["status"] == "pending":
        refusal.details["plan_file"] = str(kept)
        refusal.hint = (
            f"Once it is, apply it with: kl apply {shlex.quote(str(kept))}\n"
            "With --wait-for-approval DURATION, kl waits for the approval and then applies."
        )


def _ask_or_withdraw(job: Job, outcome: Outcome, review_id: str, kept: Path) -> None:
    """Ask the user to confirm. If they decline, withdraw the review, delete the plan, end its soft lock, and raise."""
    if not outcome.has_changes or job.arguments.auto_approve:
        return
    try:
        job.reporter.confirm(outcome)
    except BaseException:
        with suppress(KlError):  # It must not hide the error that led here.
            job.context.api.call(reviews.REJECT, reviews.Decide(review_id, "Its author did not go on with it"))
        kept.unlink()
        if job.request.soft_lock_id:
            lease.release_plan_lock(job.context, job.request.soft_lock_id)
        raise


def _is_waiting(review: Review) -> bool:
    return review.required and review.status == "pending"


def place_for_plan(context: Context) -> Path:
    """Where a one-step apply keeps its plan until it is approved."""
    make_room(folder := folder_for_plans(context))
    return folder / f"{secrets.token_hex(4)}.tfplan"


def folder_for_plans(context: Context) -> Path:
    return context.data_dir / _FOLDER


def make_room(folder: Path) -> None:
    """Plans hold secrets, so old ones are removed."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for old in folder.iterdir():
        with suppress(OSError):
            if time.time() - old.stat().st_mtime > _KEPT_SECONDS:
                old.unlink()


def remove_if_kept(context: Context, plan_file: Path) -> None:
    if plan_file.absolute().parent == folder_for_plans(context):
        plan_file.unlink(missing_ok=True)
