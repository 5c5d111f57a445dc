"""The selectors of runs that use the baseline: one with `--changed`, and a whole one that only records it."""

from contextlib import suppress
from dataclasses import replace

from kl.changed import edits, recording
from kl.changed.choice import Choice, Verifier
from kl.changed.comparing import NoComparisonError, compare
from kl.changed.keyed_configuration import KeyedConfiguration, NoKeysError, compute_keys
from kl.changed.report import Report
from kl.changed.trial import Trial
from kl.client.context import Context
from kl.client.run_options import RunOptions
from kl.core.addresses import without_keys
from kl.plan.model import Plan
from kl.plan.pending_baseline import Pending
from kl.scoped.cut import Cut
from kl.scoped.selection import Everything, Obstacle, Selection
from kl.terraform.arguments import Arguments
from kl.terraform.planfile import PlanFile


class ChangedSelector:
    """`report` explains the latest selection. A slice is widened once, and after that comes everything."""

    def __init__(self, context: Context, arguments: Arguments, options: RunOptions, verifier: Verifier) -> None:
        self._context = context
        self._arguments = arguments
        self._options = options
        self._verifier = verifier
        self._keyed: KeyedConfiguration | None = None
        self._choice: Choice | None = None
        self._report = Report()

    @property
    def report(self) -> Report:
        return self._choice.report if self._choice else self._report

    def choose(self) -> Selection:
        context, self._keyed, self._choice = self._context, None, None
        try:
            if not context.our_backend:
                raise NoComparisonError("the backend here is not KiloLock's, which keeps the baseline")
            keyed = self._keyed = compute_keys(context, self._arguments)
            replaced = {without_keys(address): "-replace names it" for address in self._arguments.replace}
            if unknown := replaced.keys() - keyed.keys.blocks.keys():
                raise NoComparisonError(f"{min(unknown)} is not in the configuration")
            self._choice = Choice(context, keyed, compare(context, keyed), replaced, self._options, self._verifier)
        except (NoKeysError, NoComparisonError) as error:
            self._report = Report(str(error))
            return Everything()
        return self._choice.first()

    def widen(self, cut: Cut, obstacle: Obstacle) -> Selection:
        assert self._choice
        return self._choice.everything(obstacle.reason)

    def widen_for(self, cut: Cut, plan: Plan, file: PlanFile) -> Selection | None:
        assert self._choice
        return self._choice.widen_for(cut, Trial.of(plan, file))

    def report_on(self, plan: Plan) -> Report:
        report = self.report
        undone = edits.undone_by(self._context, plan) if self._choice else {}
        more = {address: by for address, by in undone.items() if without_keys(address) not in report.undoes}
        return replace(report, undoes=report.undoes | more)

    def baseline_for(self, plan: Plan) -> Pending | None:
        """What applying this plan of the latest selection will record."""
        if self._keyed is None:
            return None
        return recording.pending(self._context, self._keyed, plan, self.report, refreshed=self._arguments.refresh)


class WholeSelector:
    """A run without --changed plans everything. If it `records`, its apply becomes the next baseline."""

    report = None

    def __init__(self, context: Context, arguments: Arguments, *, records: bool) -> None:
        self._context = context
        self._arguments = arguments
        self._records = records and context.our_backend is not None
        self._keyed: KeyedConfiguration | None = None

    def choose(self) -> Selection:
        if self._records:
            with recording.never_failing(self._context), suppress(NoKeysError):
                self._keyed = compute_keys(self._context, self._arguments)
        return Everything()

    def widen(self, cut: Cut, obstacle: Obstacle) -> Selection:
        return Everything()

    def widen_for(self, cut: Cut, plan: Plan, file: PlanFile) -> None:
        return None

    def report_on(self, plan: Plan) -> None:
        return None

    def baseline_for(self, plan: Plan) -> Pending | None:
        if self._keyed is None:
            return None
        return recording.pending(self._context, self._keyed, plan, None, refreshed=self._arguments.refresh)
