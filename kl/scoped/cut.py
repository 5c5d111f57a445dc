"""A slice with its cut configuration, and what its plan must show in order to be trusted."""

from collections.abc import Mapping, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

from kl.config.modules import Module, Tree
from kl.core.addresses import Address
from kl.core.api.slices import Scope, Slice
from kl.core.slicing.units import Unit
from kl.plan.model import Plan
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
        names, programs = analysis.closure.modules, analysis.exposure.programs
        contents = shadow.Contents(names, analysis.narrowed, programs, self.slice.instances)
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

    def why_confirm(self, plan: Plan) -> str | None:
        """Why a second plan must confirm this one, in the real directory with the whole configuration.

        A template or a provider may read the shadow and find other content than in the real directory, and no scan
        finds every such case. If that gives a create or an update a wrong value, the apply mostly stops, because it
        evaluates the value again in the real directory. Nothing would catch a wrong destroy, or a wrong result of a
        data source, which the apply does not read again. Only -target can plan a slice there, so a run without it must
        confirm its plan in another way.
        """
        # In a destroy, the targets and the graph decide what goes, and no value does.
        if self.analysis.run_kind.destroy or self.analysis.run_kind.untargeted:
            return None
        changes = [change for change in plan.changes if change.mode == "managed" and change.is_change]
        if losses := [each for each in changes if each.kind in _LOSSES and each.action_reason not in _ASKED_FOR]:
            return f"{losses[0].address} would be {_LOSSES[losses[0].kind]}"
        if gone := [change for change in plan.drift if change.kind == "delete"]:
            return f"{gone[0].address} seems to be gone"
        return self.may_have_read_the_cut(plan)

    def may_have_read_the_cut(self, plan: Plan) -> str | None:
        """A clause that names a change which rests on a file that could be one of those that were cut."""
        if not (unsure := self.analysis.exposure.unsure):
            return None
        affected = {*unsure, *self.analysis.tree.graph.dependents(unsure)}
        unit = next((unit for unit in _changed_units(plan) if unit in affected), None)
        return f"{unit} depends on a file that kl cannot name" if unit else None

    def scope(self, plan: Plan) -> Scope:
        analysis = self.analysis
        graph = analysis.tree.graph
        if analysis.run_kind.destroy:
            return plan_scope.scope_of(plan, self.slice, destroyed=analysis.addresses, dependencies=self._dependencies)
        planned = _changed_units(plan) if analysis.run_kind.untargeted else analysis.named
        maybe_empty = plan_scope.maybe_empty_upstream(graph, planned)
        scope = plan_scope.scope_of(plan, self.slice, maybe_empty=maybe_empty, dependencies=self._dependencies)
        if analysis.run_kind.untargeted:
            # The cut also has readers that turned out not to change, and what those read. No change rests on them.
            needed = {
                *graph.upstream(planned),
                *(each for unit in planned for each in analysis.stored.dependencies(unit)),
            }
            scope.reads = [row for row in scope.reads if Unit.of(row) in needed]
        return scope

    def _dependencies(self, unit: Unit) -> list[Unit]:
        found = {*self.analysis.stored.dependencies(unit), *self.analysis.tree.graph.upstream([unit])}
        return [each for each in found if each.is_managed and each != unit and each in self.analysis.closure.kept]


def _changed_units(plan: Plan) -> list[Unit]:
    """The resources and outputs that a plan changes."""
    changed = [Unit.of(change.address) for change in plan.changes if change.mode == "managed" and change.is_change]
    changed += [Unit((), f"output.{name}") for name, actions in plan.output_changes.items() if actions != ("no-op",)]
    return list(dict.fromkeys(changed))
