"""Which selector decides how much a run plans."""

from typing import Protocol

from kl.changed.choice import Verifier
from kl.changed.report import Report
from kl.changed.selector import ChangedSelector, WholeSelector
from kl.errors import UsageError
from kl.plan.model import Plan
from kl.plan.pending_baseline import Pending
from kl.run.job import Job
from kl.scoped.cut import Cut
from kl.scoped.selection import Obstacle, Selection
from kl.scoped.selector import NEED_THE_WHOLE_STATE, TargetSelector
from kl.terraform.planfile import PlanFile


class Selector(Protocol):
    """All that a run knows of scoped runs and of --changed. Only a slice can turn out to be too little."""

    @property
    def report(self) -> Report | None:
        """Under --changed, the reasons for the latest selection."""

    def choose(self) -> Selection:
        """The least that may do, for the state as it is now."""

    def widen(self, cut: Cut, obstacle: Obstacle) -> Selection:
        """What to plan in place of a slice that cannot be used."""

    def widen_for(self, cut: Cut, plan: Plan, file: PlanFile) -> Selection | None:
        """What to plan next, if this plan shows that the slice left something out."""

    def report_on(self, plan: Plan) -> Report | None:
        """`report`, with what the final plan adds to it."""

    def baseline_for(self, plan: Plan) -> Pending | None:
        """What applying this plan of the latest selection will record for --changed."""


def selector_for(job: Job, verifier: Verifier, *, may_be_applied: bool) -> Selector:
    """The setting `changed` gives way to a flag that says what to plan. The flag --changed does not."""
    context, request, arguments = job.context, job.request, job.arguments
    flag = _narrowing_flag(job)
    if request.changed and flag is None:
        return ChangedSelector(context, arguments, request, verifier)
    if request.changed and "changed" in request.from_flags:
        raise UsageError(f"--changed cannot be combined with {flag}.", "Leave one of the two out.")
    if arguments.targets or request.files:
        return TargetSelector(context, arguments, request.files, request.no_slice)
    return WholeSelector(context, arguments, records=may_be_applied and flag is None)


def _narrowing_flag(job: Job) -> str | None:
    """A flag such as --target or --destroy, after whose apply the state need not match the whole configuration."""
    arguments = job.arguments
    given = {
        "--target": arguments.targets,
        "--file": job.request.files,
        "--destroy": arguments.destroy,
        "--refresh-only": arguments.refresh_only,
    }
    if name := arguments.given(*NEED_THE_WHOLE_STATE):
        return f"--{name}"
    return next((flag for flag, value in given.items() if value), None)
