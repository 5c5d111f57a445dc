"""What a run with --target or --file plans."""

from collections.abc import Sequence
from dataclasses import dataclass

from kl.client.context import Context
from kl.plan.model import Plan
from kl.scoped import scoped
from kl.scoped.cut import Cut, Fallback
from kl.scoped.selection import Obstacle, Selection, Targets
from kl.terraform.arguments import Arguments
from kl.terraform.planfile import PlanFile

# These flags select blocks that kl is not told of, or generate code that would land in the cut's temporary folder.
NEED_THE_WHOLE_STATE = ("exclude", "exclude-file", "target-file", "invoke", "generate-config-out")


@dataclass(frozen=True)
class TargetSelector:
    """It widens from a slice with a cut configuration, to a slice with the whole one, to plain -target."""

    context: Context
    arguments: Arguments
    files: Sequence[str]
    no_slice: bool
    report = None

    def choose(self) -> Selection:
        context, arguments = self.context, self.arguments
        wants_slice = not self.no_slice and context.our_backend is not None
        if not wants_slice and not self.files:
            return Targets(arguments.targets)
        flag = "refresh-only" if arguments.refresh_only else arguments.given(*NEED_THE_WHOLE_STATE)
        if wants_slice and not flag:
            return _as_selection(scoped.choose(context, arguments.targets, self.files, arguments.destroy))
        targets, notes = scoped.select(context, arguments.targets, self.files)
        return Targets(targets, f"-{flag} needs the whole state" if wants_slice else "", notes)

    def widen(self, cut: Cut, obstacle: Obstacle) -> Selection:
        if obstacle.needs_whole_state:
            return Targets(cut.targets, obstacle.reason)
        return _as_selection(cut.with_whole_configuration(obstacle.reason))

    def widen_for(self, cut: Cut, plan: Plan, file: PlanFile) -> None:
        """The user has said what to plan, so no plan can show that it was too little."""

    def report_on(self, plan: Plan) -> None:
        return None

    def baseline_for(self, plan: Plan) -> None:
        """After a targeted apply, the state need not match the configuration."""


def _as_selection(choice: Cut | Fallback) -> Selection:
    return choice if isinstance(choice, Cut) else Targets(choice.targets, choice.reason, choice.notes)
