"""A slice with its cut configuration, and what its plan must show in order to be trusted."""

from collections.abc import Mapping, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

from kl.config.modules import Module, Tree
from kl.core.addresses import Address
from kl.core.api.slices import Scope, Slice
from kl.core.slicing.units import Unit
from kl.plan.model import Change, Plan
from kl.scoped import instances, plan_scope, quirks, shadow
from kl.scoped.closure import Closure, RunKind
from kl.scoped.exposure import Exposure
from kl.scoped.stored import StoredBlocks

_LOSSES = {"delete": "destroyed", "replace": "replaced", "forget": "forgotten"}
_ASKED_FOR = ("replace_by_request", "replace_because_tainted")


@dataclass(frozen=True)
class Fallback:
    """Run plain `-target` on the full state. `reason` is a clause, such as "the state is encrypted"."""

    reason: str
    targets: list[str]
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Analysis:
    """How a cut was worked out. `named` and `addresses` are its targets, without their keys and with them."""

    tree: Tree
    stored: StoredBlocks
    closure: Closure[Module]
    run_kind: RunKind
    named: Set[Unit]
    addresses: list[Address]
    narrowed: instances.Narrowed
    exposure: Exposure


@dataclass(frozen=True)
class Unconfirmed:
    """Changes that a cut plan may have invented. `reason` is a clause that names the first."""

    reason: str
    changes: list[Change]


@dataclass(frozen=True, kw_only=True)
class Cut:
    """`pulled_in` gives the reason for each unit of the slice that no target names.

    Unless it is `pruned`, the binary loads the whole configuration, and only the state is sliced.
    """

    slice: Slice
    targets: list[str]
    pulled_in: dict[str, str]
    notes: list[str]
    pruned: bool
    analysis: Analysis

    def shadow(self, environ: Mapping[str, str]) -> AbstractContextManager[shadow.Shadow]:
        analysis = self.analysis
        contents = shadow.Contents(analysis.closure.modules, analysis.narrowed, analysis.exposure.programs)
        return shadow.shadow(analysis.tree, contents, environ)

    def with_whole_configuration(self, reason: str) -> "Cut | Fallback":
        """Keep the slice, but let the binary load the uncut configuration.

        Every module call then has all its instances again, so the slice grows to hold the rows of all of them. A run
        with no -target cannot do this, and falls back to the whole state.
        """
        if self.analysis.run_kind.untargeted:
            return Fallback(reason, [], self.notes)
        units = instances.slice_addresses(instances.outermost(self.analysis.closure.kept), {})
        return replace(
            self,
            slice=Slice(self.slice.lineage, self.slice.state_lineage, self.slice.version, units),
            notes=[*self.notes, f"Planning with the whole configuration, because {reason}."],
            pruned=False,
            analysis=replace(self.analysis, narrowed={}),
        )

    def why_unusable(self, plan: Plan) -> str | None:
        """Why this plan of the cut cannot be used, if it shows that the dropped blocks or the shadow matter."""
        analysis = self.analysis
        graph, kept, run_kind = analysis.tree.graph, analysis.closure.kept, analysis.run_kind
        if address := shadow.shows_in(plan):
            return f"{address} holds an absolute path"
        if run_kind.untargeted:
            return None
        if run_kind.inherits_order:
            for unit in quirks.passing_order_on(graph, quirks.changed_units(plan), kept):
                return f"{unit} passes create_before_destroy on to something that changes"
        if run_kind.drops_unchanged and quirks.may_skip_a_change(plan, analysis.addresses, self.scope(plan).reads):
            blocks = [unit for unit in kept if unit.is_resource and self._is_named(unit)]
            if outside := quirks.preventing_a_drop(graph, blocks, kept):
                return f"{outside} decides whether the binary applies a change to a dependency"
        return None

    def _is_named(self, unit: Unit) -> bool:
        return any(each in self.analysis.named for each in (unit, *unit.enclosing()))

    def to_confirm(self, plan: Plan) -> Unconfirmed | None:
        """The changes that must be confirmed by a second plan, in the real directory with the whole configuration.

        A template or a provider may read the shadow and find other content than in the real directory, and no scan
        finds every such case. If that gives a create or an update a wrong value, the apply mostly stops, because it
        evaluates the value again in the real directory. Nothing would catch a wrong destroy, or a wrong result of a
        data source, which the apply does not read again.
        """
        if self.analysis.run_kind.destroy:
            return None  # The targets and the graph decide what goes, and no value does.
        changes = [change for change in plan.changes if change.mode == "managed" and change.is_change]
        if losses := [each for each in changes if each.kind in _LOSSES and each.action_reason not in _ASKED_FOR]:
            return Unconfirmed(f"{losses[0].address} would be {_LOSSES[losses[0].kind]}", changes)
        if gone := [change for change in plan.drift if change.kind == "delete"]:
            return Unconfirmed(f"{gone[0].address} seems to be gone", changes + gone)
        if unsure := self.analysis.exposure.unsure:
            affected = {*unsure, *self.analysis.tree.graph.dependents(unsure)}
            changed = [Unit.of(change.address) for change in changes]
            changed += [Unit((), f"output.{name}") for name, did in plan.output_changes.items() if did != ("no-op",)]
            if unit := next((unit for unit in changed if unit in affected), None):
                return Unconfirmed(f"{unit} depends on a file that kl cannot name", changes)
        return None

    def targets_for(self, changes: list[Change]) -> list[str]:
        """The `-target` addresses with which the whole configuration gives these changes on this slice."""
        if self.targets:
            return self.targets
        targets = set()
        for address in (each for change in changes for each in (change.address, change.previous_address) if each):
            unit = Unit.parse(address)
            # In a narrowed call, an untargeted dependency would be planned in the instances that have no rows here.
            narrowed = [each for each in Unit.of(address).enclosing() if each.module in self.analysis.narrowed]
            targets.add(str(Unit(unit.module[: len(narrowed[0].module)]) if narrowed else unit))
        if any(change.moved for change in changes):
            targets.update(self._moved_modules())
        return sorted(targets)

    def _moved_modules(self) -> list[str]:
        """A module's data sources move with it. The plan lists no change for them, yet -target must cover them."""
        analysis = self.analysis
        notices = [unit for unit in analysis.closure.kept if unit.kind == "moved"]
        modules = [end for notice in notices for end in analysis.tree.graph.ends(notice) if end.is_whole_module]
        return [str(module) for module in modules if not any(map(module.is_inside, analysis.narrowed))]

    def scope(self, plan: Plan) -> Scope:
        analysis = self.analysis
        graph = analysis.tree.graph
        if analysis.run_kind.destroy:
            return plan_scope.scope_of(plan, self.slice, destroyed=analysis.addresses, dependencies=self._dependencies)
        planned = analysis.closure.kept if analysis.run_kind.untargeted else analysis.named
        maybe_empty = plan_scope.maybe_empty_upstream(graph, planned)
        return plan_scope.scope_of(plan, self.slice, maybe_empty=maybe_empty, dependencies=self._dependencies)

    def _dependencies(self, unit: Unit) -> list[Unit]:
        found = {*self.analysis.stored.dependencies(unit), *self.analysis.tree.graph.upstream([unit])}
        return [each for each in found if each.is_managed and each != unit and each in self.analysis.closure.kept]
