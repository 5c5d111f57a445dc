"""Saving a plan with kl's note, and registering its review."""

import os
import uuid
from dataclasses import replace
from pathlib import Path

from kl.core.api.slices import LINEAGE_PREFIX, Scope, Slice
from kl.errors import InvalidInputError
from kl.run import outside_changes, plan_checks, review, terragrunt_inputs
from kl.run.job import Job
from kl.run.results import Outcome
from kl.scoped.selection import Nothing
from kl.terraform.planfile import FORMAT, Basis, Metadata, PlanFile

_TERRAFORMS_FILES = (".tf", ".tofu", ".tfvars", ".tfstate", ".tfstate.backup", ".hcl")


def save(job: Job, outcome: Outcome, out: Path) -> Outcome:
    """A pipeline goes on to `show` and `apply` its plan file, so one is saved even when nothing was planned."""
    plan_checks.warn_about_files_made(job, outcome)
    PlanFile(outcome.path).save(note_for(job, outcome), out)
    if outcome.head is None or isinstance(outcome.selection, Nothing):
        return outcome
    try:
        registered = review.register(job, outcome, base_version=outcome.head.version, quota=outcome.quota)
    except BaseException:
        remove_plan(out)
        raise
    return replace(outcome, review_id=registered.id)


def remove_plan(path: Path) -> None:
    """After a failure there must be no plan there, or a pipeline's next step would take it for the new one."""
    if PlanFile(path).is_plan() or PlanFile(path).is_set():
        path.resolve().unlink()


def note_for(job: Job, outcome: Outcome) -> Metadata:
    note = Metadata(FORMAT, outcome.binary.family, outcome.binary.version)
    note.partial = bool(outcome.targets or job.arguments.given("exclude", "exclude-file", "target-file", "invoke"))
    note.refresh_targets = outside_changes.refresh_targets(job, outcome)
    note.terragrunt_inputs = terragrunt_inputs.of_plan(job.context, outcome.binary, encrypted=outcome.encrypted)
    head, backend = outcome.head, job.context.our_backend
    if not (head and backend):
        return note
    note.address, note.state_name = backend.address, backend.state_name
    if isinstance(outcome.selection, Nothing):
        note.scope = Scope(Slice(f"{LINEAGE_PREFIX}{uuid.uuid4()}", head.lineage, head.version, []))
        note.unchanged = True
        return note
    note.basis = Basis(head.serial, head.lineage, head.version)
    note.soft_lock_id = job.request.soft_lock_id
    note.scope = outcome.scope
    note.baseline = None if outcome.encrypted else outcome.baseline
    note.ticket = outcome.access.ticket
    return note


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
    elif path.name.removesuffix(".json").endswith(_TERRAFORMS_FILES):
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
