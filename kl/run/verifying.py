"""The plan of the whole configuration, with no refresh and no lock, that verifies what `--changed` chose."""

from collections.abc import Iterable

from kl.changed.trial import Trial
from kl.errors import BinaryFailedError
from kl.run.job import Job
from kl.run.planner import Planner, for_own_use
from kl.run.results import Access
from kl.terraform import planfile, runner, warning_text
from kl.terraform.streams import STDERR, STDOUT, emit


class Verifier:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._printed: list[bytes] = []

    @property
    def warned(self) -> bool | None:
        """None unless it has planned."""
        return any(warning_text.missing(self._printed, (), colour=True)) if self._printed else None

    def plan(self) -> Trial | None:
        """None if Terraform fails. The plan of everything that follows then gives the error, if a refresh leaves it."""
        job = for_own_use(self._job, [*self._job.arguments.plan, "-refresh=false"])
        self._printed = []
        # Only a small stack is verified, so memory can be traded for time: this saves a third of the plan's.
        planner = Planner(job, Access(lock=False), variables={"GOGC": job.context.environ.get("GOGC", "400")})
        with planfile.temporary() as path:
            try:
                plan = planner.plan(path, [], lambda _, line: self._printed.append(line))
            except BinaryFailedError:
                return None
            return Trial.of(plan, planfile.PlanFile(path))

    def show_warnings(self, shown: Iterable[bytes] = ()) -> None:
        """Those of the whole configuration, unless the output that was `shown` has them already."""
        request, arguments = self._job.request, self._job.arguments
        if request.quiet:
            return
        plain = not request.stand_in and "-no-color" in runner.colour_flags(stdout_to_stderr=request.stdout_to_stderr)
        for line in warning_text.missing(self._printed, shown, colour=not (plain or arguments.no_color)):
            (request.sink or emit)(STDERR if request.stdout_to_stderr else STDOUT, line)
