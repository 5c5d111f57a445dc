"""Whether the outputs of other states that a saved plan was made from are still what they were.

Terraform does not read a `terraform_remote_state` again when it applies a saved plan.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from kl.client import run_access
from kl.config.modules import Tree
from kl.config.output_uses import outputs_used
from kl.core.addresses import without_keys
from kl.core.slicing.units import Unit
from kl.core.state import remote_state
from kl.core.state.model import canonical
from kl.core.state.remote_state import dynamic_map
from kl.core.text import one_line
from kl.errors import (
    BinaryFailedError,
    ForbiddenError,
    InvalidInputError,
    KlError,
    NotFoundError,
    PolicyError,
    StalePlanError,
)
from kl.run import reading
from kl.run.job import Job
from kl.run.reading import DataSource
from kl.run.results import Planned
from kl.state.stored import read_outputs
from kl.terraform import scratch
from kl.terraform.driver import without_cli_args
from kl.terraform.planfile import PlanFile, SavedPlan

_NAMED = 5
_READER = """
variable "kl_read" {}
data "terraform_remote_state" "upstream" {
  backend   = jsondecode(var.kl_read).backend
  config    = jsondecode(var.kl_read).config
  workspace = jsondecode(var.kl_read).workspace
}
"""


def require_current(job: Job, planned: Planned, saved: SavedPlan, source: Path) -> None:
    """Raises StalePlanError if an output that the plan uses has been changed, removed or added since."""
    # A read that waits for the apply gets the newest outputs.
    deferred = {without_keys(change.address) for change in planned.plan.changes if change.kind == "read"}
    for read in reading.data_sources(job, planned):
        if read.type != remote_state.TYPE or without_keys(read.address) in deferred:
            continue
        name = remote_state.source_of(read.attributes)
        upstream = (
            f"{name}, which {one_line(read.address)} reads,"
            if name
            else f"the state that {one_line(read.address)} reads"
        )
        try:
            differing = _differing(job, planned, read)
        except (ForbiddenError, PolicyError, BinaryFailedError, InvalidInputError) as error:
            if not _used(job, planned, saved, read, set(dynamic_map(read.attributes, "outputs"))):
                continue
            # Terraform's own message could quote the backend's settings, which may hold a password.
            kind = ForbiddenError if isinstance(error, ForbiddenError) else KlError
            raise kind(
                f"This job cannot read {upstream} so kl cannot tell whether {source} was made from its old outputs.",
                "Give the job that applies the same access to that state as the job that plans.",
            ) from None
        if differing and (used := sorted(_used(job, planned, saved, read, differing))):
            names = ", ".join(map(one_line, used[:_NAMED])) + (" and others" if len(used) > _NAMED else "")
            raise StalePlanError(
                f"The plan {source} is stale: {upstream} has changed outputs that it uses: {names}.",
                "Plan again.",
                {"upstream": str(name) if name else None, "outputs": used},
            )


def _differing(job: Job, planned: Planned, read: DataSource) -> set[str]:
    context, then = job.context, dynamic_map(read.attributes, "outputs")
    name = remote_state.source_of(read.attributes, on_server=context.server_url) if context.our_backend else None
    now = _from_server(job, str(name), then) if name else _through_terraform(job, planned, read)
    now = dynamic_map(read.attributes, "defaults") | now
    return {key for key in then.keys() | now.keys() if canonical(then.get(key)) != canonical(now.get(key))}


def _from_server(job: Job, name: str, then: dict[str, Any]) -> dict[str, Any]:
    """This token may see sensitive outputs that were hidden from the one that planned. Those are not new."""
    try:
        outputs = read_outputs(job.context.api, name)
    except NotFoundError:
        return {}
    return {key: output.get("value") for key, output in outputs.items() if key in then or not output.get("sensitive")}


def _through_terraform(job: Job, planned: Planned, read: DataSource) -> dict[str, Any]:
    """For any other backend: the same read, in a configuration of its own. The settings may hold a password."""
    context, backend, config = job.context, read.attributes.get("backend"), dynamic_map(read.attributes, "config")
    if backend == "local":
        defaults = {"path": "terraform.tfstate", "workspace_dir": "terraform.tfstate.d"}
        config = {name: str(context.directory / (config.get(name) or default)) for name, default in defaults.items()}
    settings = {"backend": backend, "config": config, "workspace": read.attributes.get("workspace")}
    # The address may have come from a variable that only the plan was given.
    sent_to = [str(config.get("address"))] if backend == "http" and config.get("password") is None else []
    access = run_access.environment(context, required=False, remote_addresses=sent_to)
    with scratch.folder("kl-upstream-") as folder, access as env:
        (folder / "main.tf").write_text(_READER)
        env = {name: value for name, value in without_cli_args(env).items() if name != "TF_ENCRYPTION"}
        env |= {"TF_DATA_DIR": ".kl-data", "TF_WORKSPACE": "default"}
        env["TF_VAR_kl_read"] = msgspec.json.encode(settings).decode()
        context.terraform(env, planned.binary).in_copy(folder).plan(folder / "plan", ["-input=false", "-no-color"])
        again = reading.data_sources(job, replace(planned, path=folder / "plan", encrypted=False))
    return dynamic_map(again[0].attributes, "outputs") if again else {}


def _used(job: Job, planned: Planned, saved: SavedPlan, read: DataSource, outputs: set[str]) -> Collection[str]:
    """Those of these outputs that the plan uses. All of them if its configuration cannot be read."""
    unit = Unit.of(read.address)
    try:
        with _configuration(job, planned) as tree:
            units = None
            if saved.targets or (saved.metadata and saved.metadata.partial):
                # The plan keeps the stored value of a data source that it left out, however old that is.
                plan = planned.plan
                addresses = [*saved.targets, *(each.address for each in plan.changes)]
                addresses += [f"output.{name}" for name, did in plan.output_changes.items() if did != ("no-op",)]
                units = set(tree.graph.upstream(map(Unit.of, addresses)))
                if unit not in units:
                    return ()
            used = outputs_used(tree, unit, units) if tree.graph.is_declared(unit) else None
    except (InvalidInputError, OSError):
        return outputs
    return outputs if used is None else outputs & used


@contextmanager
def _configuration(job: Job, planned: Planned) -> Iterator[Tree]:
    """The plan's own, since the directory may have been edited. Only an encrypted plan hides it."""
    tofu_files = planned.binary.reads_tofu_files
    if planned.encrypted:
        yield Tree(job.context.directory, job.context.data_dir, tofu_files=tofu_files)
        return
    with scratch.folder("kl-configuration-") as folder:
        PlanFile(planned.path).extract_configuration(folder, folder / ".terraform")
        yield Tree(folder, folder / ".terraform", tofu_files=tofu_files)
