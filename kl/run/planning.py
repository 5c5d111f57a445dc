"""Making a plan: all of `kl plan`, and the first half of `kl apply`."""

import os
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from kl.client.context import Context
from kl.core.api import states
from kl.core.api.endpoint import OfState
from kl.core.rules import require_admitted
from kl.errors import ForbiddenError, InvalidInputError, KlError, LockedError
from kl.plan.model import Plan
from kl.run import changed_runs, inputs, lease, modes, plan_checks, review, terragrunt_units, unchanged, unsaved, wiring
from kl.run import migration_journal as journal
from kl.run.job import Job, Reporter, Request
from kl.run.judging import ask_server, judge
from kl.run.modes import Access, Mode
from kl.run.reading import inspect
from kl.run.results import Outcome, PlanAgain, Planned, Targeting
from kl.terraform import planfile, runner
from kl.terraform.planfile import PlanFile
from kl.terraform.streams import Sink

_THE_BINARYS_FILES = (".tf", ".tofu", ".tfvars", ".tfstate", ".tfstate.backup", ".hcl")


def plan(context: Context, request: Request, reporter: Reporter) -> Outcome:
    job = Job(context, request, reporter)
    out = Path(job.arguments.out) if job.arguments.out else None
    with runner.signals(), inputs.captured(job):
        if out:
            check_writable(out, "--out")
        prepare(job)
        if out:
            _remove_plan(out)
        return plan_and_save(job, out)


def _remove_plan(path: Path) -> None:
    """After a failure there must be no plan there, or a pipeline's next step would take it for the new one."""
    if PlanFile(path).is_plan():
        path.resolve().unlink()


def plan_and_save(job: Job, out: Path | None) -> Outcome:
    context = job.context
    lock_id = job.request.soft_lock_id
    # A soft lock that is held already protects an earlier plan, which stays good if this one fails.
    second = lock_id is not None and lease.is_soft_locked(context, lock_id)
    with lease.released_on_failure(context, None if second else lock_id):
        attempt = partial(_plan_once, job, out, second=second)
        outcome = job.until_fresh(lambda: changed_runs.with_choice(job, attempt, may_be_applied=out is not None))
    if lock_id and not outcome.has_changes:
        lease.release_plan_lock(context, lock_id)
    return outcome


def _plan_once(job: Job, out: Path | None, chosen: Targeting, *, second: bool) -> Outcome:
    with planfile.temporary() as path, ExitStack() as held:
        if chosen.changed and chosen.changed.is_empty:
            return unchanged.plan(job, chosen, path, out)
        targeting, mode, access = _hold_for_plan(job, chosen, held)
        began = time.time()
        planned = make_plan(job, path, targeting, access)
        if second:
            outcome = _judge_then_take_over(job, mode, planned, access)
        else:
            outcome = judge(job, mode, planned, access, applying=False, soft_lock=mode.soft_lock_for(planned, access))
        if out is None:
            return outcome
        plan_checks.warn_about_files_made(job.context, planned, since=began)
        PlanFile(path).save(_metadata(job, outcome, access), out)
        if access.head is None:
            return outcome
        try:
            registered = review.register(job, outcome, base_version=access.head.version, quota=outcome.quota)
        except BaseException:
            _remove_plan(out)
            raise
        return replace(outcome, review_id=registered.id)


def _judge_then_take_over(job: Job, mode: Mode, planned: Planned, access: Access) -> Outcome:
    """For a second plan under one soft lock. It is judged first with nothing reserved.

    Only if it is admitted does it replace the earlier plan's scope and reservation. So a refusal leaves the earlier
    plan protected.
    """
    outcome = judge(job, mode, planned, access, applying=False)
    soft_lock = mode.soft_lock_for(planned, access)
    verdict = ask_server(job, mode, planned, access, reserve=True) if soft_lock else None
    if verdict is None:
        return outcome
    require_admitted(verdict, tried_override=job.request.override_rules is not None)
    return replace(outcome, soft_lock=soft_lock, quota=verdict)


def _hold_for_plan(job: Job, targeting: Targeting, held: ExitStack) -> tuple[Targeting, Mode, Access]:
    mode = modes.for_targeting(job, targeting)
    try:
        return targeting, mode, mode.hold_for_plan(held)
    except (LockedError, ForbiddenError):
        if job.arguments.lock or not targeting.cut:
            raise
    unsliced = Targeting(targeting.targets, reason="no slice can be had now and -lock=false says to go on")
    if targeting.changed:
        raise PlanAgain(unsliced)
    job.reporter.scoped(unsliced)
    return _hold_for_plan(job, unsliced, held)


def check_writable(path: Path, flag: str) -> None:
    """Fail before a long plan and not after it."""
    target = Path(os.path.realpath(path))
    folder = target.parent
    if target.is_symlink():
        problem = "is a loop of links"
    elif path.is_dir():
        problem = "is a directory"
    elif str(path) == "-":
        problem = "would mix with the binary's output"
    elif path.name.removesuffix(".json").endswith(_THE_BINARYS_FILES):
        raise InvalidInputError(
            f"{flag} {path} is named like configuration or state, which the binary would read.", "Choose another name."
        )
    elif path.exists() and not path.is_file():
        return
    elif not folder.is_dir():
        problem = "is in a directory that does not exist"
    elif not os.access(folder, os.W_OK):
        problem = "is in a directory that cannot be written"
    else:
        return
    raise InvalidInputError(f"{flag} {path} {problem}.", "Name a file that can be written.")


def prepare(job: Job) -> None:
    """Find all that can be wrong on this machine before anything is held."""
    context = job.context
    backend = job.context.our_backend
    if backend and not backend.initialized:
        raise InvalidInputError(f"{context.directory} is not initialized.", "Run `kl init` first.")
    if not job.request.stand_in:
        terragrunt_units.require_ordinary_stack(context)
    _ = context.binary
    job.check_backend()
    if backend:
        require_state_is_complete(context)
    inputs.ask_for_missing(job, context.binary)


def require_state_is_complete(context: Context) -> None:
    """Stop if this directory shows that objects exist which the stored state lacks."""
    unsaved.require_none(context)
    if not journal.is_open(context.data_dir):
        return
    unfinished = "`kl migrate` has not finished moving this stack"
    hint = "Run it again, or wait for it if it is still running."
    # OpenTofu can store an encrypted state only once the block has been changed.
    if not context.api.call(states.HEAD, OfState(context.state_name)).exists:
        raise KlError(f"{unfinished}: {context.state_name} is not stored yet, so all would be built again.", hint)
    context.warn(f"{unfinished}, so the move is not proved. {hint}")


def make_plan(job: Job, path: Path, targeting: Targeting, access: Access) -> Planned:
    """Run the binary's `plan` into `path`, and read the result."""
    context = job.context
    cut = targeting.cut
    planner = partial(_run_plan, job, access)
    if cut:
        from kl.run import cut_plans

        plan = cut_plans.make_plan(job, path, targeting, cut, planner)
    else:
        plan = planner(path, targeting.targets, None, directory=None, variables={})
    changed_runs.require_nothing_missed(job, targeting, plan)
    planned = Planned(
        path=path,
        plan=plan,
        has_changes=has_changes(job, plan),
        binary=context.binary,
        encrypted=PlanFile(path).is_encrypted(),
        targeting=targeting,
        scope=cut.scope(plan) if cut else None,
        baseline=changed_runs.pending_baseline(job, targeting, plan),
    )
    if access.head:
        plan_checks.require_state_was_read(planned, access.head)
    return planned


def _run_plan(
    job: Job,
    access: Access,
    path: Path,
    targets: Sequence[str],
    sink: Sink | None,
    *,
    directory: Path | None,
    variables: dict[str, str],
) -> Plan:
    with wiring.for_plan(job.context, access.route, path, saved=job.arguments.out is not None) as terraform:
        if directory:
            terraform = terraform.in_copy(directory, variables)
        job.execute(terraform, "plan", path, _plan_flags(job, targets, access), access.run, sink)
        return inspect(job, terraform, path)


def _plan_flags(job: Job, targets: Sequence[str], access: Access) -> list[str]:
    arguments = job.arguments
    words = [*job.common_flags(lock=access.lock), *arguments.variables, *arguments.plan]
    if arguments.destroy:
        words.append("-destroy")
    if arguments.refresh_only:
        words.append("-refresh-only")
    words += [f"-target={target}" for target in targets]
    return words + arguments.unknown


def has_changes(job: Job, plan: Plan) -> bool:
    return plan.has_changes or (job.arguments.refresh_only and bool(plan.drift))


def _metadata(job: Job, outcome: Outcome, access: Access) -> planfile.Metadata:
    metadata = planfile.Metadata(planfile.FORMAT, outcome.binary.family, outcome.binary.version)
    if (head := outcome.head) and (backend := job.context.our_backend):
        metadata.address = backend.address
        metadata.state_name = backend.state_name
        metadata.basis = planfile.Basis(head.serial, head.lineage, head.version)
        metadata.soft_lock_id = job.request.soft_lock_id
        metadata.scope = outcome.scope
        metadata.baseline = None if outcome.encrypted else outcome.baseline
        metadata.ticket = access.ticket
    return metadata
