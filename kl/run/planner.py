"""Running `terraform plan` with the user's flags, and reading the result."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kl.plan.model import Plan
from kl.run import reading, wiring
from kl.run.job import Job
from kl.run.results import Access
from kl.scoped.shadow import Shadow
from kl.terraform.streams import Sink

_STYLES = ("-no-color", "-compact-warnings", "-json-into")


@dataclass(frozen=True)
class Planner:
    job: Job
    access: Access
    on_warning: Callable[[], None] | None = None
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def environ(self) -> Mapping[str, str]:
        return self.job.context.environ

    def plan(self, path: Path, targets: Sequence[str], sink: Sink | None, shadow: Shadow | None = None) -> Plan:
        job, access = self.job, self.access
        with wiring.for_plan(job.context, access.route, path, saved=job.arguments.out is not None) as terraform:
            if shadow:
                terraform = terraform.in_copy(shadow.directory, shadow.environment)
            job.execute(
                terraform.with_variables(self.variables),
                "plan",
                path,
                self._flags(targets),
                access.run,
                sink,
                self.on_warning,
            )
            return reading.inspect(job, terraform, path)

    def _flags(self, targets: Sequence[str]) -> list[str]:
        arguments = self.job.arguments
        flags = [*self.job.common_flags(lock=self.access.lock), *arguments.variables, *arguments.plan]
        if arguments.destroy:
            flags.append("-destroy")
        if arguments.refresh_only:
            flags.append("-refresh-only")
        return flags + [f"-target={target}" for target in targets] + arguments.unknown


def for_own_use(job: Job, plan_flags: Sequence[str]) -> Job:
    """The job for a plan that only kl reads. It asks nothing, saves nothing, and prints its diagnostics in boxes."""
    own = copy.copy(job)
    own.request = replace(job.request, stand_in=True, quiet=False, explain=False, stdout_to_stderr=False)
    both = [flag for flag in job.arguments.both if not flag.startswith(_STYLES)]
    own.arguments = replace(job.arguments, out=None, input=False, both=both, plan=list(plan_flags))
    return own
