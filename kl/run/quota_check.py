"""Judging a plan that was made earlier, by kl or by the plain binary."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from kl.client import identity
from kl.client.api import Api
from kl.client.context import Context
from kl.client.quota import check as ask_quota
from kl.client.run_options import OPTIONS
from kl.core import files
from kl.core.api import quota
from kl.core.text import one_line, plural
from kl.errors import InvalidInputError, WrongLockError
from kl.plan.details import details_of
from kl.plan.json_reader import read_plan
from kl.plan.model import Counts
from kl.plan.reading import REMAKE, holds_json, is_saved_plan
from kl.run import saved_plans, wiring
from kl.terraform import plan_reader, planfile, runner
from kl.terraform.planfile import PlanFile
from kl.terraform.variables import Variables

DEFAULT_TTL = 3600.0


@dataclass(frozen=True)
class Projection:
    """What a plan does to the count of managed resources.

    `delta` is the net change as far as the plan alone shows it. `resources_after` is the exact count after the
    apply, or None when the plan does not hold the whole state. `details` has the changes by type, and the
    addresses that leave the state. Only a binary plan tells `state_name`, `soft_lock_id` and `encrypted`.
    """

    delta: int
    resources_after: int | None
    counts: Counts
    has_changes: bool
    state_name: str | None = None
    soft_lock_id: str | None = None
    encrypted: bool = False
    details: quota.PlanDetails | None = field(default=None, repr=False, compare=False)


def project_json(data: bytes, source: str, warn: Callable[[str], None]) -> Projection:
    plan = read_plan(data, source, warn)
    return Projection(
        plan.estimate, plan.exact, plan.counts, plan.has_changes, details=details_of(plan, whole_state=True)
    )


def project_file(
    context: Context, path: Path, variables: Sequence[str] = (), reader: str | None = None
) -> tuple[Context, Projection]:
    """Plan JSON or a binary plan. The file is read once, so it may be a pipe."""
    if holds_json(str(path)):  # The error below would quote it, secrets and all.
        raise InvalidInputError("The plan's content was given in place of a file name.", "Pipe it in, and name `-`.")
    try:
        data = files.read_bytes(path)
    except OSError as error:
        raise InvalidInputError(f"The plan file {path} cannot be read: {error.strerror}.", REMAKE) from None
    return project_bytes(context, data, str(path), variables, reader)


def project_bytes(
    context: Context, data: bytes, source: str, variables: Sequence[str] = (), reader: str | None = None
) -> tuple[Context, Projection]:
    """`variables` are -var and -var-file flags, from which OpenTofu may make an encrypted plan's key.

    `reader` is the value of --plan-reader. The context that is returned has the backend that the plan writes to.
    """
    if not is_saved_plan(data):
        return context, project_json(data, source, context.warn)
    with runner.signals(), planfile.temporary() as path:
        path.write_bytes(data)
        saved = PlanFile(path, Path(source)).read()
        if saved.errored:
            raise InvalidInputError(f"{source} is an errored plan.", "Fix the error that `plan` printed; plan again.")
        context = saved_plans.follow_backend(context, saved, Path(source))
        plan = None
        chosen = {} if reader is None else {"plan_reader": OPTIONS["plan_reader"].read(reader, "--plan-reader")}
        if context.settings.run_options(chosen).plan_reader == "auto":
            # The binary is looked for only if this fails, so a job that only checks needs none.
            family = saved.metadata.family if saved.metadata else None
            plan = plan_reader.read_directly(PlanFile(path, Path(source)), family, context.warn, source)
        if plan is None:
            binary = saved_plans.binary_for(context, saved)
            with Variables(variables).repeatable(context.directory) as flags:
                plan = plan_reader.PlanSource(wiring.for_show(context, binary), path, flags).read(
                    "show", context.warn, source
                )
    note, backend = saved.metadata, context.our_backend
    return context, Projection(
        plan.estimate,
        None if note and note.scope else plan.exact,  # A scoped plan's prior state is only its slice.
        plan.counts,
        plan.has_changes,
        backend.state_name if backend else None,
        note.soft_lock_id if note else None,
        saved.encrypted,
        details_of(plan, whole_state=not (note and note.scope)),
    )


def check(
    context: Context,
    api: Api,
    projection: Projection,
    *,
    reserve: bool = False,
    ttl: float = DEFAULT_TTL,
    override_rules: str | None = None,
) -> quota.QuotaReply:
    """No values of the plan are sent. A hard overage or a broken rule is a reply, not an error."""
    state_name = context.state_name
    request = quota.QuotaCheck(state_name, projection.delta, projection.resources_after, encrypted=projection.encrypted)
    if projection.state_name in (None, state_name):
        # The headroom that a plan's own soft lock keeps must not count against it.
        request.soft_lock_id = projection.soft_lock_id
    else:
        context.warn(f"The plan writes to {projection.state_name}, but is judged against {state_name}.")
    if reserve:
        request.reserve = True
        request.ttl_seconds = ttl
        request.details = projection.details
        request.holder = one_line(f"{identity.who()} {identity.job_link()}", 2000)
    request.override_rules = override_rules
    reply, details = _ask(api, request), projection.details
    if projection.resources_after is not None and not reply.unverified:
        start = projection.resources_after - projection.delta
        # What the plan does not know of would count as removed, and make room for what it adds.
        by_net_change = start < reply.state.current and bool(projection.counts.create or projection.counts.imports)
        if start != reply.state.current:
            context.warn(
                f"The plan starts from {plural(start, 'resource')}, but {state_name} holds {reply.state.current:,}. "
                "Unless objects were deleted outside, the plan is stale, scoped or for another state. "
                + ("It is judged by its net change." if by_net_change else "The count after it may be wrong.")
            )
        if by_net_change:
            details = details and replace(details, projected_types=None)
            request.projected_resources, request.details = None, request.details and details
            reply = _ask(api, request)
    # Types and addresses go only to a server that asks for them.
    if reply.wants_details and details and reply.admitted:
        request.details = details
        reply = _ask(api, request)
    if reserve and reply.admitted and not reply.reservation_id:
        context.warn("The server made no reservation, so the headroom is not kept.")
    return reply


def _ask(api: Api, request: quota.QuotaCheck) -> quota.QuotaReply:
    try:
        return ask_quota(api, request)
    except WrongLockError:
        if request.soft_lock_id is None:
            raise
        # A saved plan names its soft lock even after that has ended. The plan may still be good, and can reserve alone.
        request.soft_lock_id = None
        return _ask(api, request)
