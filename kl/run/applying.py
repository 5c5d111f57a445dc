"""Applying exactly the plan that was judged, under the run that holds its state or scope."""

import shlex
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from kl.client.context import Context
from kl.core.api import states
from kl.core.api.endpoint import OfState
from kl.errors import InvalidInputError, RuleError, UsageError
from kl.run import (
    changed_runs,
    inputs,
    lease,
    modes,
    planning,
    reading,
    review,
    saved_plans,
    unchanged,
    unsaved,
    wiring,
)
from kl.run.job import Job, Reporter, Request
from kl.run.judging import judge
from kl.run.modes import Access
from kl.run.reading import inspect
from kl.run.results import Outcome, Planned, Targeting
from kl.terraform import planfile, runner
from kl.terraform.binaries.binary import Binary
from kl.terraform.planfile import PlanFile, SavedPlan
from kl.terraform.target_output import WithoutTargetWarnings


def apply(context: Context, request: Request, reporter: Reporter) -> Outcome:
    """Plan, judge, ask and apply."""
    job = Job(context, request, reporter)
    with runner.signals(), inputs.captured(job):
        planning.prepare(job)
        if request.override_rules is None and review.is_required(context):
            return _plan_for_approval(job)
        attempt = partial(_plan_and_apply, job)
        return job.until_fresh(lambda: changed_runs.with_choice(job, attempt, may_be_applied=True))


def _plan_and_apply(job: Job, targeting: Targeting) -> Outcome:
    mode = modes.for_targeting(job, targeting)
    with planfile.temporary() as path, ExitStack() as held:
        if targeting.changed and targeting.changed.is_empty:
            return unchanged.apply(job, targeting, job.context.binary, path, saved=False)
        planned, access = mode.plan_for_apply(held, lambda access: planning.make_plan(job, path, targeting, access))
        outcome = judge(job, mode, planned, access, applying=True)
        if outcome.has_changes and not job.arguments.auto_approve:
            job.reporter.confirm(outcome)
        return _carry_out(job, held, outcome, access, extra_flags=[])


def _plan_for_approval(job: Job) -> Outcome:
    """An approval is for one saved plan, so the plan is kept. Another `kl apply` would make another plan."""
    context = job.context
    kept = review.place_for_plan(context)
    job.arguments = replace(job.arguments, out=str(kept))
    planned = planning.plan_and_save(job, kept)
    if planned.review_id is None:  # --changed found nothing to plan.
        kept.unlink()
        return planned
    if job.request.wait_for_approval:
        _ask_or_withdraw(job, planned, kept)
    try:
        review.require_approved(job, planned.review_id)
    except RuleError as refusal:
        if refusal.details["status"] == "pending":
            refusal.details["plan_file"] = str(kept)
            refusal.hint = (
                f"Once it is, apply it with: kl apply {shlex.quote(str(kept))}\n"
                "With --wait-for-approval DURATION, kl waits for the approval and then applies."
            )
        raise
    if not job.request.wait_for_approval:
        # The rule was lifted while the binary planned, or the approval came at once. Neither is this user's consent.
        _ask_or_withdraw(job, planned, kept)
    with planfile.temporary() as path:
        saved = _take_copy(kept, path)
        outcome = _apply_copy(job, planned.binary, saved, path, kept, extra_flags=[])
    return replace(outcome, targeting=planned.targeting)


def _ask_or_withdraw(job: Job, planned: Outcome, kept: Path) -> None:
    """Ask the user to confirm. If they decline, withdraw the review, delete the plan, end its soft lock, and raise."""
    assert planned.review_id
    if not planned.has_changes or job.arguments.auto_approve:
        return
    try:
        job.reporter.confirm(planned)
    except BaseException:
        review.withdraw(job.context, planned.review_id)
        kept.unlink()
        if job.request.soft_lock_id:
            lease.release_plan_lock(job.context, job.request.soft_lock_id)
        raise


def apply_saved(context: Context, request: Request, reporter: Reporter, source: Path) -> Outcome:
    _refuse_planning_options(context, request)
    with runner.signals(), planfile.temporary() as path:
        saved = _take_copy(source, path)
        saved_plans.follow_backend(context, saved, source)
        if saved.metadata and not request.soft_lock_id:
            request = replace(request, soft_lock_id=saved.metadata.soft_lock_id)
        job = Job(context, request, reporter)
        job.check_backend()
        binary = saved_plans.binary_for(context, saved)
        if context.our_backend:
            planning.require_state_is_complete(context)
        with inputs.captured(job):
            if saved.encrypted:
                inputs.ask_for_passphrases(job, binary)
            elif job.arguments.variables and not binary.saved_plan_takes_variables:
                shown = reading.source(job, wiring.for_show(context, binary), path)
                inputs.check_beside_saved_plan(job, binary, shown.json)
            return _apply_copy(job, binary, saved, path, source, extra_flags=job.arguments.unknown)


def _take_copy(source: Path, path: Path) -> SavedPlan:
    """What is judged must be what is applied, even if the file is saved over meanwhile."""
    saved = PlanFile(source).copy_to(path).read()
    if saved.errored:
        raise InvalidInputError(f"{source} is an errored plan.", "Fix the error that `plan` printed; plan again.")
    return saved


def _apply_copy(
    job: Job, binary: Binary, saved: SavedPlan, path: Path, source: Path, *, extra_flags: list[str]
) -> Outcome:
    if saved.metadata and saved.metadata.unchanged:
        return unchanged.apply(job, Targeting(), binary, path, saved=True)
    job.plan_digest = review.digest_of(path)
    mode = modes.for_saved_plan(job, saved)
    with ExitStack() as held:
        try:
            access = mode.hold_for_apply(held)
        except RuleError as refusal:
            _get_approval(job, refusal, partial(_read_saved, job, binary, saved, path), saved, source)
            access = mode.hold_for_apply(held)
        if access.head:
            saved_plans.require_fresh(saved, access.head, source)
        outcome = judge(job, mode, _read_saved(job, binary, saved, path), access, applying=True)
        outcome = _carry_out(job, held, outcome, access, extra_flags=extra_flags)
    review.remove_if_kept(job.context, source)
    return replace(outcome, review_id=access.run.started.review_id if access.run else None)


def _get_approval(job: Job, refusal: RuleError, read: Callable[[], Planned], saved: SavedPlan, source: Path) -> None:
    """Return once the plan is approved. A plan that the plain binary saved gets its review here."""
    review_id = refusal.details.get("review_id")
    if job.request.override_rules is not None and not job.request.wait_for_approval and review_id:
        raise refusal  # It says why the override did not count.
    if review_id is None:
        head = job.context.api.call(states.HEAD, OfState(job.context.state_name))
        saved_plans.require_fresh(saved, head, source)
        review_id = review.register(job, read(), base_version=head.version, quota=None).id
    review.require_approved(job, review_id)


def _read_saved(job: Job, binary: Binary, saved: SavedPlan, path: Path) -> Planned:
    plan = inspect(job, wiring.for_show(job.context, binary), path)
    return Planned(
        path=path,
        plan=plan,
        has_changes=planning.has_changes(job, plan),
        binary=binary,
        encrypted=saved.encrypted,
        targeting=Targeting(),
        scope=saved.metadata.scope if saved.metadata else None,
        baseline=saved.metadata.baseline if saved.metadata else None,
    )


def _refuse_planning_options(context: Context, request: Request) -> None:
    arguments = request.arguments
    narrowing = "target" if arguments.targets else "file" if request.files else None
    if flag := narrowing or arguments.given("replace", "exclude", "exclude-file", "target-file", "invoke"):
        raise UsageError(f"--{flag} cannot change a saved plan.", "Give it to `kl plan`, or apply without a plan file.")
    if arguments.destroy or arguments.refresh_only:
        context.warn("A saved plan is applied as it is: -destroy and -refresh-only change nothing.")


def _carry_out(job: Job, held: ExitStack, outcome: Outcome, access: Access, *, extra_flags: list[str]) -> Outcome:
    """Apply, then release the holds in `held`, and report on the state as it was left."""
    binary = outcome.binary
    arguments = job.arguments
    run = access.run
    variables = {}
    flags = [*job.common_flags(lock=access.lock), *arguments.apply, *extra_flags]
    # A plan holds neither ephemeral variables nor those that make its key. Older releases refuse -var with a plan.
    if binary.saved_plan_takes_variables:
        flags += arguments.variables
    elif binary.can_encrypt and (outcome.encrypted or job.writes_encrypted(binary)):
        from kl.config.encryption import variables_as_environment

        variables = variables_as_environment(arguments.variables, job.context.directory)
    sink = WithoutTargetWarnings() if outcome.scope and not job.request.stand_in else None
    try:
        with runner.shielded(), held:
            with (
                wiring.for_apply(job.context, access.route, outcome.path, binary) as terraform,
                changed_runs.recording_a_failure(job, run.id, outcome) if run else nullcontext(),
                unsaved.rescuing(job, run, outcome.scope) if run else nullcontext(),
            ):
                job.execute(terraform.with_variables(variables), "apply", outcome.path, flags, run, sink)
            _after_apply(job, outcome, access)
    finally:
        if sink:
            sink.flush()
        if run and run.ended:
            job.warn_about(run.ended)
    return replace(outcome, head=run.ended) if run and run.ended else outcome


def _after_apply(job: Job, outcome: Outcome, access: Access) -> None:
    """The apply has succeeded, and the run still holds its state or scope."""
    if access.run:
        access.run.applied = True
        if outcome.baseline:
            changed_runs.record_baseline(job, access.run.id, outcome.baseline)
