"""A `--changed` run that has nothing to plan. It holds nothing, and starts no provider."""

import uuid
from pathlib import Path

from kl.core.api import states
from kl.core.api.endpoint import OfState
from kl.core.api.slices import LINEAGE_PREFIX, Scope, Slice
from kl.plan.model import Counts, Plan
from kl.run import lease, wiring
from kl.run.job import Job
from kl.run.results import Outcome, Targeting
from kl.terraform import planfile, scratch
from kl.terraform.binaries.binary import Binary
from kl.terraform.planfile import PlanFile
from kl.terraform.streams import Output


def outcome(job: Job, targeting: Targeting, binary: Binary, path: Path) -> Outcome:
    head = job.context.api.call(states.HEAD, OfState(job.context.state_name))
    job.warn_about(head)
    nothing = Outcome(
        path=path,
        plan=Plan(
            terraform_version=binary.version,
            changes=[],
            output_changes={},
            drift=[],
            counts=Counts(),
            has_changes=False,
            estimate=0,
            exact=head.resources,
            exact_by_type=None,
            module_calls=frozenset(),
            refreshed_objects=list,
        ),
        has_changes=False,
        binary=binary,
        encrypted=False,
        targeting=targeting,
        scope=None,
        state_name=head.state_name,
        head=head,
    )
    job.reporter.judged(nothing)
    return nothing


def plan(job: Job, targeting: Targeting, path: Path, out: Path | None) -> Outcome:
    """A pipeline goes on to `show` and `apply` its plan file, so one is saved even now."""
    binary, backend = job.context.binary, job.context.our_backend
    if out or _output_is_read(job):
        _run_on_nothing(job, binary, "plan", path, shown=_output_is_read(job))
    nothing = outcome(job, targeting, binary, path)
    if out and backend and (head := nothing.head):
        note = planfile.Metadata(planfile.FORMAT, binary.family, binary.version, backend.address, backend.state_name)
        note.scope = Scope(Slice(f"{LINEAGE_PREFIX}{uuid.uuid4()}", head.lineage, head.version, []))
        note.unchanged = True
        PlanFile(path).save(note, out)
    return nothing


def apply(job: Job, targeting: Targeting, binary: Binary, path: Path, *, saved: bool) -> Outcome:
    if _output_is_read(job):
        _run_on_nothing(job, binary, "plan", path, shown=not saved)
    nothing = outcome(job, targeting, binary, path)
    if _output_is_read(job):
        _run_on_nothing(job, binary, "apply", path, shown=True)
    if job.request.soft_lock_id:
        lease.release_plan_lock(job.context, job.request.soft_lock_id)
    return nothing


def _output_is_read(job: Job) -> bool:
    """Whether a program expects the binary's own report, as Terragrunt and Atlantis do."""
    return job.request.stand_in or job.arguments.json or bool(job.arguments.json_into)


def _run_on_nothing(job: Job, binary: Binary, step: str, path: Path, *, shown: bool) -> None:
    """One step of the binary, on an empty configuration with an empty local state."""
    style = [flag for flag in job.arguments.both if flag.startswith(("-json", "-no-color"))]
    output = Output(capture=not shown, stdout_to_stderr=job.request.stdout_to_stderr)
    with scratch.folder("kl-unchanged-") as folder:
        (folder / "main.tf").touch()
        terraform = wiring.for_show(job.context, binary).in_scratch(folder)
        (terraform.plan if step == "plan" else terraform.apply)(path, ["-input=false", *style], output=output)
