"""Making a plan: selecting how much to cover, and widening that until the plan can be trusted."""

import threading
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from kl.errors import ForbiddenError, LockedError, StalePlanError
from kl.plan.model import Plan
from kl.run import holding, plan_checks, reading, unchanged
from kl.run.job import Job
from kl.run.planner import Planner
from kl.run.results import Access, Planned
from kl.run.selecting import Selector, selector_for
from kl.run.verifying import Verifier
from kl.scoped.cut import Cut
from kl.scoped.selection import Everything, Nothing, Obstacle, Selection, Targets, targets_of
from kl.scoped.slice_plan import plan_slice
from kl.terraform import planfile
from kl.terraform.target_output import HeldOutput

_PLANS_WITHOUT_WAITING = 3


def make_plan(job: Job, held: ExitStack, *, applying: bool, protect: bool = False) -> Planned:
    """Plan, and keep the plan's file and locks in `held`. Nothing is judged, reserved or built.

    If this run is `applying` the plan, it holds what the apply needs. With `protect`, the plan gets its soft lock.
    """
    path = held.enter_context(planfile.temporary())
    verifier = Verifier(job)
    selector = selector_for(job, verifier, may_be_applied=applying or job.arguments.out is not None)
    selection: Selection | None = None
    stale_plans = 0
    while True:
        try:
            with ExitStack() as locks, closing(verifier):
                selection = selection or selector.choose()
                job.reporter.selected(selection, selector.report)
                result = _Attempt(job, selector, verifier, path, locks, applying).plan(selection)
                if isinstance(result, Planned):
                    plan_checks.require_fits(job.context, result)
                    soft_lock = holding.soft_lock_for(job, result) if protect else None
                    held.push(locks.pop_all())
                    return replace(result, soft_lock=soft_lock)
            selection = result
        except StalePlanError as error:
            stale_plans += 1
            if stale_plans >= _PLANS_WITHOUT_WAITING and job.lock_wait.left() <= 0:
                raise
            job.reporter.note(f"{error.message} Planning again.")
            selection = None


@dataclass(frozen=True)
class _Attempt:
    """One plan of one selection, into `path`. What it holds goes into `locks`."""

    job: Job
    selector: Selector
    verifier: Verifier
    path: Path
    locks: ExitStack
    applying: bool
    began_at: float = field(default_factory=time.time)

    @property
    def _may_be_applied(self) -> bool:
        return self.applying or self.job.arguments.out is not None

    def plan(self, selection: Selection) -> Planned | Selection:
        """The plan, or the wider selection that must be planned in its place."""
        match selection:
            case Nothing():
                planned = unchanged.plan(self.job, self.path)
                self.verifier.show_warnings()
                return replace(planned, changed=self.selector.report)
            case Everything() | Targets():
                return self._plan_whole_state(selection)
            case Cut():
                return self._plan_slice(selection)

    def _plan_whole_state(self, selection: Everything | Targets) -> Planned:
        hold = holding.whole_for_apply if self.applying else holding.whole_for_plan
        access = hold(self.job, self.locks)
        warned = threading.Event()
        planner = Planner(self.job, access, warned.set if self._may_be_applied else None)
        plan = planner.plan(self.path, targets_of(selection), None)
        return self._planned(selection, plan, access, warned.is_set())

    def _plan_slice(self, cut: Cut) -> Planned | Selection:
        job = self.job
        try:
            access = holding.slice_for_plan(job, self.locks, cut.slice)
        except (LockedError, ForbiddenError):
            if job.arguments.lock or self.applying:
                raise
            reason = "no slice can be had now and -lock=false says to go on"
            return self.selector.widen(cut, Obstacle(reason, needs_whole_state=True))
        # The plan's text is held back until it is trusted, so the user sees one plan.
        output = HeldOutput(job.request.sink, as_printed=job.request.stand_in)
        try:
            plan = plan_slice(cut, Planner(job, access), self.path, output, job.reporter.note)
        except BaseException:
            output.release()
            raise
        if isinstance(plan, Obstacle):
            return self.selector.widen(cut, plan)
        plan_checks.require_slice_was_served(self.path, access.head)
        if wider := self.selector.widen_for(cut, plan, planfile.PlanFile(self.path)):
            return wider
        self.verifier.show_warnings(output.release())
        if cut.targets:
            job.reporter.note("Only the scope was planned. Any change outside it is left for a later run.")
        planned = self._planned(cut, plan, access, self.verifier.warned)
        if not (self.applying and planned.scope):
            return planned
        self.locks.close()
        return replace(planned, access=holding.scope_for_apply(job, self.locks, planned.scope))

    def _planned(self, selection: Selection, plan: Plan, access: Access, warned: bool | None) -> Planned:
        """`warned` is about the whole configuration, and None if that was not planned."""
        if baseline := self.selector.baseline_for(plan) if self._may_be_applied else None:
            baseline.converged.warns = warned
        planned = Planned(
            path=self.path,
            plan=plan,
            has_changes=reading.has_changes(self.job, plan),
            binary=self.job.context.binary,
            encrypted=planfile.PlanFile(self.path).is_encrypted(),
            access=access,
            began_at=self.began_at,
            selection=selection,
            scope=selection.scope(plan) if isinstance(selection, Cut) else None,
            changed=self.selector.report_on(plan),
            baseline=baseline,
        )
        plan_checks.require_state_was_read(planned)
        return planned
