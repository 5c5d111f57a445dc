"""What a `--changed` run plans: nothing, a slice that Terraform plans in full, or everything.

It never selects with -target, which would prune the validations and checks that are meant to stop a run. A plan with no
refresh verifies the choice, and what changes there is added to it. For a small stack that plan has the whole
configuration, so it also finds what kl's reading of the code has missed. For a large one it has only the blocks that no
key can judge, such as those that run a program.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from kl.changed.comparing import Differences, NoComparisonError, changed_keys, compare
from kl.changed.cutting import cut_for, instance_key, is_in, narrowed_in
from kl.changed.keyed_configuration import KeyedConfiguration
from kl.changed.report import changed_blocks
from kl.changed.selection import ChosenBlocks, select
from kl.changed.trial import Trial
from kl.client.context import Context
from kl.client.run_options import RunOptions
from kl.config import providers
from kl.core.addresses import without_keys
from kl.core.slicing.units import Unit
from kl.plan.model import Plan
from kl.scoped.cut import Cut
from kl.scoped.selection import Everything, Nothing, Selection

_MUST_CHANGE = "Terraform found that it must change"
_GUARD = "it has a condition on what a data source reads"
# A small stack of which this much is chosen is planned sooner once and whole.
_NEARLY_ALL = 0.9


class Verifier(Protocol):
    """Makes the plan with no refresh."""

    def start(self, selection: Everything | Cut, *, in_background: bool) -> bool:
        """Returns whether it does go on in the background."""

    def result(self) -> Trial | None:
        """None if Terraform fails."""


class Choice:
    """The selections that follow from one comparison. `forced` has the blocks to plan although they match."""

    def __init__(
        self,
        context: Context,
        keyed: KeyedConfiguration,
        found: Differences,
        forced: dict[str, str],
        options: RunOptions,
        verifier: Verifier,
    ) -> None:
        self._context = context
        self._keyed = keyed
        self._found = found
        self._forced = forced
        self._verifier = verifier
        self._no_slice = options.no_slice
        self._changed_keys = changed_keys(context, keyed, found.for_each)
        size, limit = found.report.blocks + found.resources, options.verify_up_to
        is_small = 0 < limit >= size
        # What was edited needs verifying. What is only refreshed is planned in the slice either way.
        self._verifies_all = is_small and bool(found.differing or forced or found.to_evaluate or found.warns)
        self._whole_trial: Trial | None = None
        self._is_verifying = False
        # What other applies changed while Terraform verified. Planning it would undo their work.
        self._overtaken: set[str] = set()
        self._has_widened = False
        too_large = f"the stack has {size:,} blocks and resources, and verify_up_to is {limit:,}"
        unverified = "" if is_small else too_large
        self.report = replace(
            found.report,
            live_data=found.live_data,
            unverified=unverified,
            warned_before=found.warns,
            evaluated_apart=found.to_evaluate,
        )

    def first(self) -> Selection:
        selection = self._select()
        if isinstance(selection, Everything) or not (self._verifies_all or self._found.to_evaluate):
            return selection
        to_verify: Everything | Cut = Everything()
        if not self._verifies_all:
            to_verify = self._cut(sorted({*self._found.to_evaluate, *self._keyed.keys.guards}))
            if isinstance(to_verify, Everything):
                return to_verify
        self._is_verifying = self._verifier.start(to_verify, in_background=self._may_plan_beside(selection))
        return selection if self._is_verifying else self._verified(selection)

    def _may_plan_beside(self, selection: Selection) -> bool:
        """Whether planning the slice while Terraform verifies it is safe, and likely to save time."""
        keys = self._keyed.keys
        if not isinstance(selection, Cut) or not keys.unrepeatable.isdisjoint(self._found.to_evaluate):
            return False
        kept = [unit for unit in selection.analysis.closure.kept if unit.is_resource]
        acts = any(providers.acts_while_planned(unit.kind, unit.name.split(".")[-2]) for unit in kept)
        return not acts and not keys.real.isdisjoint(map(str, kept))

    def _verified(self, selection: Selection) -> Selection:
        """This very selection, unless the plan with no refresh adds to it."""
        self._is_verifying = False
        if (trial := self._verifier.result()) is None:
            return self.everything("a plan with no refresh failed")
        if self._verifies_all:
            self._whole_trial, self.report = trial, replace(self.report, verified=True)
        missed = self._changes_left_out(trial.plan)
        if missed:
            self._note_other_applies()
        missed -= self._overtaken
        self._forced |= dict.fromkeys(missed, _MUST_CHANGE)
        if self._add_readers_of_new_results(trial) or missed:
            selection = self._select()
        if isinstance(selection, Nothing) and trial.plan.has_changes and not self._overtaken:
            return self.everything("Terraform found a change that kl cannot place")
        return selection

    def widen_for(self, cut: Cut, trial: Trial) -> Selection | None:
        """A block that was only refreshed or evaluated may turn out to change. Its readers must then be planned too."""
        if self._is_verifying and (wider := self._verified(cut)) is not cut:
            if isinstance(wider, Cut):
                self.report = replace(self.report, replanned="A plan with no refresh found more. Planning again.")
            return wider
        keys, graph, chosen = self._keyed.keys, self._keyed.graph, self.report.chosen

        def is_left_out(address: str) -> bool:
            return not is_in(cut, keys, address) or str(keys.repeated_by.get(address)) in chosen.instances

        surprises = {each for each in changed_blocks(trial.plan) if not chosen.has_readers_of(each)}
        refreshed = trial.readers_of_refreshed(graph, graph.upstream(self._found.to_refresh))
        readers = trial.readers_of_new_results(graph) | refreshed
        readers = {reader: data for reader, data in readers.items() if not chosen.has_readers_of(data)}
        affected = graph.downstream([*surprises, *readers])
        if not any(map(is_left_out, [*affected, *readers])):
            return self._doubt(cut, trial)
        finding = f"{min(readers.values())} has a new result" if readers else f"{min(surprises)} must change too"
        if self._has_widened:
            return self.everything(f"{finding}, and other blocks read it")
        self._has_widened = True
        self._forced |= dict.fromkeys(surprises, _MUST_CHANGE) | _with_reasons(readers)
        selection = self._select()
        self.report = replace(self.report, replanned=f"{finding}, and other blocks read it. Planning again.")
        return selection

    def everything(self, reason: str) -> Everything:
        self.report = replace(self.report, everything=reason, replanned="")
        self._narrow_to(())
        return Everything()

    def _chosen(self) -> ChosenBlocks:
        found, keys = self._found, self._keyed.keys
        evaluated = found.to_refresh
        in_some_instances = {each: listed for each, listed in self._changed_keys.items() if each not in self._forced}
        if evaluated or self._forced or any(in_some_instances.get(each, True) for each in found.differing):
            evaluated = dict.fromkeys(sorted(keys.guards), _GUARD) | evaluated
        owners = {address: str(unit) for address, unit in keys.repeated_by.items()}
        return select(self._keyed.graph, self._forced | found.differing, evaluated, in_some_instances, owners)

    def _select(self) -> Selection:
        found, chosen = self._found, self._chosen()
        self.report = replace(self.report, chosen=chosen)
        if not chosen.addresses and found.dropped_checks:
            return self.everything(f"the state has a check result for {found.dropped_checks[0]}, which is gone")
        if not chosen.addresses:
            return Nothing()
        if self._has_nearly_all(chosen):
            return self.everything("every block has changed, or is affected by one that has")
        cut = self._cut(chosen.addresses, chosen.instances)
        if isinstance(cut, Cut):
            self._narrow_to(narrowed_in(cut))
        return cut

    def _cut(self, addresses: list[str], instances: dict[str, list[str]] | None = None) -> Cut | Everything:
        if self._no_slice:
            return self.everything("something may have changed, and --no-slice allows no slice")
        cut = cut_for(self._context, self._keyed, addresses, instances or {}, self._found.dropped_checks)
        return cut if isinstance(cut, Cut) else self.everything(cut.reason)

    def _has_nearly_all(self, chosen: ChosenBlocks) -> bool:
        keys = self._keyed.keys
        managed = [each for each in keys.blocks if each not in keys.unread and Unit.of(each).is_managed]
        in_full = sum(chosen.has_readers_of(each) for each in managed)
        return not chosen.instances and 0 < in_full >= len(managed) * (_NEARLY_ALL if self._verifies_all else 1)

    def _narrow_to(self, owners: Iterable[str]) -> None:
        """Only these are planned in some of their instances. All else is planned in full."""
        chosen = self.report.chosen
        instances = {owner: chosen.instances[owner] for owner in sorted(owners) if owner in chosen.instances}
        self.report = replace(self.report, chosen=replace(chosen, instances=instances))

    def _changes_left_out(self, plan: Plan) -> set[str]:
        chosen, owners = self.report.chosen, self._keyed.keys.repeated_by
        found = {each for each in changed_blocks(plan) if not chosen.has_readers_of(each)}
        for change in plan.changes if chosen.instances else ():
            owner = owners.get(block := without_keys(change.address))
            listed = chosen.instances.get(str(owner))
            if owner and listed and change.is_change and instance_key(owner, change.address) not in listed:
                found.add(block)
        return found

    def _note_other_applies(self) -> None:
        with suppress(NoComparisonError):
            newer = compare(self._context, self._keyed).differing.keys() - self._found.differing.keys()
            self._overtaken = newer | self._keyed.graph.downstream(newer).keys()

    def _add_readers_of_new_results(self, trial: Trial) -> bool:
        """The slice will read its data sources again, and store what they give.

        A trial of the whole configuration has shown whether the readers of any others change. One of a cut has not.
        """
        graph, before = self._keyed.graph, len(self._forced)
        while True:
            chosen = self._chosen()
            read = graph.upstream(chosen.addresses) if self._verifies_all else {*trial.stored, *trial.read}
            among = {each for each in read if not chosen.has_readers_of(each)}
            readers = _with_reasons(trial.readers_of_new_results(graph, among))
            if readers.keys() <= self._forced.keys():
                return len(self._forced) > before
            self._forced = readers | self._forced

    def _doubt(self, cut: Cut, trial: Trial) -> Everything | None:
        """Whether the cut itself may have changed the plan."""
        plan, keys = trial.plan, self._keyed.keys
        outputs = {each for each in self.report.chosen.addresses if each.startswith("output.")} - self.report.gone
        if missed := outputs - {f"output.{name}" for name in plan.output_changes}:
            return self.everything(f"the plan of a slice left out {min(missed)}")
        if self._whole_trial is None:
            reason = cut.may_have_read_the_cut(plan)
            return self.everything(reason) if reason else None
        unsteady = set() if cut.analysis.exposure.unsure else {*keys.always, *keys.if_stored}
        if address := trial.first_difference(self._whole_trial, self._keyed.graph, self._overtaken, unsteady):
            return self.everything(f"the slice and the whole configuration give different plans for {address}")
        return None


def _with_reasons(readers: dict[str, str]) -> dict[str, str]:
    return {reader: f"it reads {data}, which has a new result" for reader, data in readers.items()}
