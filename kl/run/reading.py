"""Reading the plan that a run has made or was given."""

from collections.abc import Sequence
from pathlib import Path

from kl.plan.model import Plan
from kl.run.job import Job
from kl.terraform.binaries.binary import Binary
from kl.terraform.plan_reader import PlanSource


def inspect(job: Job, binary: Binary, path: Path, env: dict[str, str], global_flags: Sequence[str] = ()) -> Plan:
    return source(job, binary, path, env, global_flags).read(job.request.plan_reader, job.context.warn)


def source(job: Job, binary: Binary, path: Path, env: dict[str, str], global_flags: Sequence[str] = ()) -> PlanSource:
    """Its `json` is the plan's full JSON, for whoever needs more than `inspect` gives."""
    variables = job.arguments.variables if binary.show_takes_variables else []
    return PlanSource(path, binary, job.context.directory, env, variables, global_flags)
