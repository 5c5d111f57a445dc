"""What a `--changed` run plans: nothing, a slice that Terraform plans in full, or everything.

It never selects with -target, which would prune the validations and checks that are meant to stop a run.
"""

from contextlib import suppress
from dataclasses import replace

from kl.changed import recording
from kl.changed.comparing import compare
from kl.changed.keyed_configuration import KeyedConfiguration, NoKeysError, compute_keys
from kl.changed.report import Report, changed_blocks
from kl.client.context import Context
from kl.core.addresses import key_suffix, without_keys
from kl.core.slicing.units import Unit
from kl.plan.model import Plan
from kl.plan.pending_baseline import Pending
from kl.scoped import scoped
from kl.scoped.cut import Cut
from kl.scoped.selection import Everything, Nothing, Obstacle, Selection
from kl.terraform.arguments import Arguments


class ChangedSelector:
    """`report` explains the latest selection. Each one is wider than the last, so there is an end to them."""

    def __init__(self, context: Context, arguments: Arguments, *, no_slice: bool) -> None:
        self.report = Report()
        self._context = context
        self._arguments = arguments
        self._no_slice = no_slice
        self._keyed: KeyedConfiguration | None = None
        # What the command line and earlier plans have shown: the blocks that must be planned, each with the reason,
        # and whether a module call may be planned in only some of its instances.
        self._forced = {without_keys(address): "-replace names it" for address in arguments.replace}
        self._by_instance = True

    def choose(self) -> Selection:
        self.report = Report()
        if not self._context.our_backend:
            return self._everything("the backend here is not KiloLock's, which keeps the baseline")
        try:
            keyed = self._keyed = compute_keys(self._context, self._arguments)
        except NoKeysError as error:
            self._keyed = None
            return self._everything(str(error))
        if unknown := self._forced.keys() - keyed.keys.blocks.keys():
            return self._everything(f"{min(unknown)} is not in the configuration")
        report = self.report = compare(self._context, keyed, self._forced, by_instance=self._by_instance)
        if report.everything:
            return Everything()
        if report.is_empty:
            return Nothing()
        # A slice is made of whole rows, and all instances of a resource share one.
        self._narrow_to({owner for owner in report.chosen.instances if not Unit.of(owner).is_resource})
        if not report.left_alone and not self.report.chosen.instances:
            return self._everything("every block has changed, or is affected by one that has")
        if self._no_slice:
            return self._everything("something has changed, and --no-slice allows no slice")
        return self._slice(keyed)

    def widen(self, cut: Cut, obstacle: Obstacle) -> Selection:
        return self._everything(obstacle.reason)

    def widen_for(self, cut: Cut, plan: Plan) -> Selection | None:
        """A block that was only refreshed may turn out to change, after drift. Its readers must then be planned too."""
        keyed, chosen = self._keyed, self.report.chosen
        if keyed is None:
            return None
        surprises = {each for each in changed_blocks(plan) if each not in chosen and each in keyed.keys.blocks}
        owners = keyed.keys.repeated_by
        readers = keyed.graph.downstream(surprises)
        if any(each not in chosen or str(owners.get(each)) in chosen.instances for each in readers):
            self._forced |= dict.fromkeys(surprises, "the plan found that it must change")
            return self._choose_again(f"{min(surprises)} must change too, and other blocks read it")
        outputs = {each for each in chosen.addresses if each.startswith("output.")} - self.report.gone
        if not (missed := outputs - {f"output.{name}" for name in plan.output_changes}):
            return None
        if not chosen.instances:
            return self._everything(f"the plan of a slice left out {min(missed)}")
        self._by_instance = False
        return self._choose_again(f"The plan of single instances left out {min(missed)}")

    def baseline_for(self, plan: Plan) -> Pending | None:
        """What applying this plan of the latest selection will record."""
        if self._keyed is None:
            return None
        return recording.pending(self._context, self._keyed, plan, self.report, refreshed=self._arguments.refresh)

    def _slice(self, keyed: KeyedConfiguration) -> Selection:
        chosen, owners = self.report.chosen, keyed.keys.repeated_by
        addresses = [address for address in chosen.addresses if str(owners.get(address)) not in chosen.instances]
        addresses += [owner + key_suffix(key) for owner, keys in chosen.instances.items() for key in keys]
        cut = scoped.choose(self._context, addresses, (), False, untargeted=True, tree=keyed.inputs.tree)
        if not isinstance(cut, Cut):
            return self._everything(cut.reason)
        # The cut keeps all instances of a call that something else in the run reads as a whole.
        self._narrow_to({str(Unit(path)) for path in cut.analysis.narrowed})
        return cut

    def _narrow_to(self, owners: set[str]) -> None:
        """Only these calls are planned in some of their instances. All else is planned in full."""
        chosen = self.report.chosen
        instances = {owner: keys for owner, keys in chosen.instances.items() if owner in owners}
        self.report = replace(self.report, chosen=replace(chosen, instances=instances))

    def _everything(self, reason: str) -> Everything:
        self._narrow_to(set())
        self.report = replace(self.report, everything=reason, replanned="")
        return Everything()

    def _choose_again(self, finding: str) -> Selection:
        selection = self.choose()
        self.report = replace(self.report, replanned=f"{finding}. Planning again.")
        return selection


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

    def widen_for(self, cut: Cut, plan: Plan) -> None:
        return None

    def baseline_for(self, plan: Plan) -> Pending | None:
        if self._keyed is None:
            return None
        return recording.pending(self._context, self._keyed, plan, None, refreshed=self._arguments.refresh)
