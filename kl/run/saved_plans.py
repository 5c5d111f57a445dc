"""Taking up a saved plan: which state it writes, which binary made it, and whether it is still fresh."""

from contextlib import ExitStack
from pathlib import Path

from kl.client.context import Context
from kl.core import urls
from kl.core.api.states import Head
from kl.core.text import one_line
from kl.errors import BinaryNotFoundError, InvalidInputError, RuleError, StalePlanError, UsageError
from kl.run import holding, plan_checks, reading, review, terragrunt_inputs, unchanged, upstream, wiring
from kl.run.job import Job, Request
from kl.run.results import Access, Planned
from kl.terraform import backend as backends
from kl.terraform import http_locks
from kl.terraform.backend import Backend
from kl.terraform.binaries.binary import Binary
from kl.terraform.planfile import Basis, PlanFile, SavedPlan

_TRUST = ("client_ca_certificate_pem", "skip_cert_verification", "headers")


def refuse_planning_options(context: Context, request: Request) -> None:
    arguments = request.arguments
    narrowing = "target" if arguments.targets else "file" if request.files else None
    if flag := narrowing or arguments.given("replace", "exclude", "exclude-file", "target-file", "invoke"):
        raise UsageError(f"--{flag} cannot change a saved plan.", "Give it to `kl plan`, or apply without a plan file.")
    if arguments.destroy or arguments.refresh_only:
        context.warn("A saved plan is applied as it is: -destroy and -refresh-only change nothing.")


def take_copy(source: Path, path: Path) -> SavedPlan:
    """What is judged must be what is applied, even if the file is saved over meanwhile."""
    saved = PlanFile(source).copy_to(path).read()
    if saved.errored:
        raise InvalidInputError(f"{source} is an errored plan.", "Fix the error that `plan` printed; plan again.")
    return saved


def take_up(job: Job, held: ExitStack, binary: Binary, saved: SavedPlan, path: Path, source: Path) -> Planned:
    """Hold what the plan at `path` needs for its apply, check that it is fresh, and read it."""
    terragrunt_inputs.require_unchanged(job.context, binary, saved, source)
    if saved.metadata and saved.metadata.unchanged:
        return unchanged.planned(job, binary, path)
    job.plan_digest = review.digest_of(path)
    try:
        access = holding.for_saved_plan(job, held, saved)
    except RuleError as refusal:
        review_id = refusal.details.get("review_id")
        if review_id is None:  # Plain Terraform saved the plan, so it gets its review here.
            head = holding.read_head(job)
            unheld = _read_fresh(job, binary, saved, path, source, Access(lock=False, head=head))
            review_id = review.register(job, unheld, base_version=head.version, quota=None).id
        elif job.request.override_rules is not None and not job.request.wait_for_approval:
            raise  # It says why the override did not count.
        review.require_approved(job, review_id)
        access = holding.for_saved_plan(job, held, saved)
    planned = _read_fresh(job, binary, saved, path, source, access)
    upstream.require_current(job, planned, saved, source)
    plan_checks.require_fits(job.context, planned)
    return planned


def _read_fresh(job: Job, binary: Binary, saved: SavedPlan, path: Path, source: Path, access: Access) -> Planned:
    if access.head:
        _require_fresh(saved, access.head, source)
    plan = reading.inspect(job, wiring.for_show(job.context, binary), path)
    return Planned(
        path=path,
        plan=plan,
        has_changes=reading.has_changes(job, plan),
        binary=binary,
        encrypted=saved.encrypted,
        access=access,
        selection=None,
        scope=saved.metadata.scope if saved.metadata else None,
        refresh_targets=saved.metadata.refresh_targets if saved.metadata else None,
        baseline=saved.metadata.baseline if saved.metadata else None,
    )


def follow_backend(context: Context, saved: SavedPlan, path: Path) -> Context:
    """A plan writes to the backend recorded in it, whatever the directory says. The two must be the same."""
    here = context.backend
    if saved.encrypted and not saved.metadata:
        if context.our_backend:
            context.warn(f"{path} is encrypted and was not saved by kl, so kl cannot check which state it is for.")
        return context
    there = _backend_of(context, saved)
    if here is None or (here.type == "http" and not here.address):
        context = context.with_backend(there)
        if there.cloud:
            context = context.with_variables({"TF_WORKSPACE": saved.workspace})
    elif (here.is_ours or there.is_ours) and not _same_state(here, there):
        is_other_workspace = here.cloud and there.cloud and saved.workspace != context.workspace
        raise InvalidInputError(
            f"{path} was made for another state: it writes to {_place(there)}, and this directory to {_place(here)}.",
            f"Select its workspace with `kl workspace select {one_line(saved.workspace)}`, or plan again here."
            if is_other_workspace
            else "Apply it in the directory that it was made for, or plan again here.",
        )
    if there.is_ours and there.type == "http" and not saved.metadata:
        _require_usable_locks(there, path)
    return context


def _backend_of(context: Context, saved: SavedPlan) -> Backend:
    kind = saved.backend_type or "unknown"
    config = dict(saved.backend_config)
    if saved.metadata and saved.metadata.address and kind not in ("cloud", "remote"):
        # The plan's own address may be unset: a scoped plan has none, and an encrypted one hides it.
        kind = "http"
        config = {name: config.get(name) for name in _TRUST} | {"address": saved.metadata.address}
    environ = {**context.environ, "TF_WORKSPACE": saved.workspace}
    backend = context.resolve(backends.describe(kind, config, context.data_dir, environ))
    assert backend
    return backend


def _same_state(first: Backend, second: Backend) -> bool:
    return first.state_name == second.state_name and urls.same_server(str(first.server_url), str(second.server_url))


def _place(backend: Backend) -> str:
    if backend.is_ours:
        return f"{backend.state_name or 'no selected workspace'} on {backend.server_url}"
    return urls.shown(backend.address) if backend.address else f"a backend of type {backend.type}"


def _require_usable_locks(backend: Backend, path: Path) -> None:
    """A write without this state's lock would be refused, and only after everything was built."""
    for name in http_locks.mistakes(backend):
        if name.endswith("_address") and backend.config.get(name) is not None:
            raise InvalidInputError(
                f"{path} has a {name} that is not that of {backend.state_name}.", "Make the plan with `kl plan --out`."
            )


def binary_for(context: Context, saved: SavedPlan) -> Binary:
    if saved.metadata:
        return context.exact_binary(saved.metadata.family, saved.metadata.version)
    if saved.version is None:
        return context.binary
    # The plain binary records its version but not its family.
    try:
        usual = context.binary
    except BinaryNotFoundError:
        usual = None
    if usual and usual.version == saved.version:
        return usual
    tofu_first = usual is not None and usual.family == "tofu"
    try:
        return context.exact_binary("tofu" if tofu_first else "terraform", saved.version)
    except BinaryNotFoundError as miss:
        try:
            return context.exact_binary("terraform" if tofu_first else "tofu", saved.version)
        except BinaryNotFoundError:
            raise miss from None


def _require_fresh(saved: SavedPlan, head: Head, path: Path) -> None:
    """For a plan of the whole state. A scope is compared by the server, row by row."""
    basis = saved.basis
    if basis is None or (saved.metadata and saved.metadata.scope) or _is_fresh(basis, head):
        return
    if not head.exists:
        cause = "was deleted since, or the plan is for another state"
    elif basis.serial and basis.lineage != head.lineage:
        cause = "has another lineage: it was replaced since, or the plan is for another state"
    elif basis.version is not None:
        cause = f"has gone from version {basis.version} to {head.version} since it was made"
    else:
        cause = f"has gone from serial {basis.serial} to {head.serial} since it was made"
    raise StalePlanError(f"The plan {path} is stale: {head.state_name} {cause}.", "Plan again.")


def _is_fresh(basis: Basis, head: Head) -> bool:
    if basis.version is not None:
        # The server's version also tells of a write that kept the serial, which the binary would not notice.
        return basis.version == head.version and basis.lineage == head.lineage and (head.exists or not basis.serial)
    if head.exists:
        return basis.serial == head.serial and basis.lineage == head.lineage
    return basis.serial == 0
