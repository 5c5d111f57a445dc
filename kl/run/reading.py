"""Reading the plan that a run has made or was given."""

from pathlib import Path

from kl.plan.model import Plan
from kl.run.job import Job
from kl.terraform.driver import Terraform
from kl.terraform.plan_reader import PlanSource


def inspect(job: Job, terraform: Terraform, path: Path) -> Plan:
    return source(job, terraform, path).read(job.request.plan_reader, job.context.warn)


def source(job: Job, terraform: Terraform, path: Path) -> PlanSource:
    """Its `json` is the plan's full JSON, for whoever needs more than `inspect` gives."""
    return PlanSource(terraform, path, job.arguments.variables)
