"""Which blocks a scoped run needs: its targets, and all that the binary may load or evaluate along with them.

Keeping too much is safe, because `-target` still narrows the run. Keeping too little can change the plan, so a block is
kept whenever there is doubt.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from kl.config.graph import BlockGraph
from kl.config.outline import Outline
from kl.core.slicing.units import ModulePath, Unit
from kl.scoped import quirks
from kl.scoped.stored import StoredBlocks

OutlineT = TypeVar("OutlineT", bound=Outline)

TARGETED = "targeted"
REWRITTEN = "may be rewritten by the apply"
_SHARED = "its module's directory is shared with another call"


@dataclass(frozen=True, kw_only=True)
class RunKind:
    """What kind of run it is. The last two are quirks of the binary, which `kl.scoped.quirks` describes.

    An `untargeted` run passes no `-target`, so the binary plans all that is kept. Its caller names every dependent of
    what changes, so none outside can pass `create_before_destroy` on to a change.
    """

    destroy: bool = False
    untargeted: bool = False
    inherits_order: bool = False
    drops_unchanged: bool = False


class Closure(Generic[OutlineT]):
    """`kept` has every unit to keep, with the reason. A block's rows are in the slice exactly when it is kept."""

    def __init__(
        self, graph: BlockGraph[OutlineT], stored: StoredBlocks, targets: Iterable[Unit], run_kind: RunKind
    ) -> None:
        self.kept: dict[Unit, str] = {}
        self._graph = graph
        self._stored = stored
        self._run_kind = run_kind
        self._pending = deque[tuple[Unit, Unit]]()
        self._open: set[ModulePath] = set()
        self._paths = defaultdict[OutlineT, list[ModulePath]](list)
        self._names = defaultdict[OutlineT, dict[str, None]](dict)
        named = list(targets)
        stored.load_upstream(unit.top for unit in named)
        self._add(named, TARGETED)
        inside = [block for unit in named for block in self._blocks_of(unit)]
        if run_kind.destroy:
            self._add_dependents(inside)
        elif run_kind.inherits_order:
            self._add(quirks.passing_order_on(graph, inside), "passes create_before_destroy on to a target")
        self._follow()
        self._open_module(())
        self._complete()

    @property
    def modules(self) -> dict[OutlineT, Collection[str]]:
        """The directories that the binary will load, each with the names that it keeps."""
        return {outline: self._names[outline] for outline in self._paths}

    def paths_of(self, outline: OutlineT) -> list[ModulePath]:
        """The kept calls of a directory."""
        return self._paths.get(outline, [])

    def keep_uncut(self, outline: OutlineT, reason: str) -> None:
        """Keep every block of a directory that the binary will load."""
        self._add(self._graph.members(self._paths[outline][0]), reason)
        self._complete()

    def _complete(self) -> None:
        self._follow()
        if not self._run_kind.untargeted:
            self._add_outputs()

    def _add(self, units: Iterable[Unit], reason: str, origin: Unit | None = None) -> None:
        """`origin` is the resource or target to name in the reasons of what these units need.

        So a reason says "needed by aws_instance.web", and does not name a local value that lies in between.
        """
        for unit in units:
            if unit not in self.kept:
                self.kept[unit] = reason
                self._pending.append((unit, unit if origin is None or unit.is_resource else origin))

    def _follow(self) -> None:
        graph, stored = self._graph, self._stored
        while self._pending:
            unit, origin = self._pending.popleft()
            needed = [*graph.reads(unit), *graph.notices_about(unit), *graph.ends(unit)]
            if unit.module:
                needed.append(unit.call)
            if unit.is_whole_module:
                needed += stored.inside(unit.module)
            if needed := [other for other in needed if other not in self.kept]:
                self._add(needed, f"needed by {origin}", origin)
            if unit.is_resource:
                self._add(stored.dependencies(unit), f"a stored dependency of {unit}")
                self._add(self._orphans_above(unit), f"gone from the configuration, and depends on {unit}")
            if graph.is_declared(unit) and unit.name:
                self._share(unit)
                if unit.kind == "module":
                    self._open_module(unit.called)

    def _open_module(self, path: ModulePath) -> None:
        outline = self._graph.outline(path)
        if outline is None or path in self._open:
            return
        self._open.add(path)
        self._paths[outline].append(path)
        self._add((Unit(path, name) for name in outline.pinned), "always loaded")
        self._add((Unit(path, name) for name in self._names[outline]), _SHARED)

    def _share(self, unit: Unit) -> None:
        """Calls of one directory load the same files, so a block that one of them keeps is in all of them."""
        outline = self._graph.outline(unit.module)
        assert outline is not None
        if unit.name not in self._names[outline]:
            self._names[outline][unit.name] = None
            self._add((Unit(path, unit.name) for path in self._paths[outline]), _SHARED)

    def _orphans_above(self, unit: Unit) -> list[Unit]:
        """The binary destroys a deleted block only after the deleted blocks that depend on it, wherever they were."""
        is_declared = self._graph.is_declared
        if not is_declared(unit):
            return [other for other in self._stored.dependents(unit) if not is_declared(other)]
        dependents = self._stored.dependents(unit, within=self._is_gone)
        return [other for other in dependents if self._is_gone(other.top)]

    def _is_gone(self, top: str) -> bool:
        return not self._graph.is_declared(Unit((), top))

    def _blocks_of(self, unit: Unit) -> list[Unit]:
        if not unit.is_whole_module:
            return [unit]
        return [*self._graph.units(unit.module), *self._stored.inside(unit.module)]

    def _add_dependents(self, targets: list[Unit]) -> None:
        """A destroy takes with it all that depends on its targets, in the configuration or in the state."""
        seen = set(targets)
        pending = deque((unit, unit) for unit in targets)
        while pending:
            unit, origin = pending.popleft()
            stored = self._stored.dependents(unit) if unit.is_resource else []
            for other in (*stored, *self._graph.readers(unit), *self._other_names(unit)):
                if other not in seen:
                    seen.add(other)
                    pending.append((other, other if other.is_resource else origin))
                    if other.is_resource:
                        self._add([other], f"depends on {origin}")

    def _other_names(self, unit: Unit) -> Iterator[Unit]:
        """A pending move leaves the stored edges under the old name."""
        if unit.is_resource:
            for named in (unit, *(module.call for module in unit.enclosing())):
                for notice in self._graph.notices_about(named):
                    yield from (block for end in self._graph.ends(notice) for block in self._blocks_of(end))

    def _add_outputs(self) -> None:
        """The binary evaluates a root output when it reads a resource and every resource it reads is in the run."""
        readers = [unit for unit in self._graph.members(()) if unit.kind == "output"]
        readers += [unit for path in sorted(self._open) for unit in self._graph.members(path) if unit.kind == "check"]
        reasons = {}
        for unit in readers:
            if unit in self.kept:
                continue
            may_be_rewritten = self._run_kind.drops_unchanged and unit.kind == "output"
            if not self._surely_reads_outside(unit, counting=_always):
                reasons[unit] = "reads only what is in the slice"
            elif may_be_rewritten and not self._surely_reads_outside(unit, counting=quirks.stays_in_an_apply):
                reasons[unit] = REWRITTEN
        for unit in list(filter(self._may_read_kept, reasons)):
            self._add([unit], reasons[unit])
        self._follow()

    def _surely_reads_outside(self, start: Unit, *, counting: Callable[[Unit], bool]) -> bool:
        """`counting` chooses the units whose own reading of a resource counts."""
        seen = {start}
        pending = [start]
        while pending:
            reader = pending.pop()
            for unit in self._graph.reads(reader) if self._graph.is_exact(reader) else ():
                if unit.is_resource:
                    if unit not in self.kept and counting(reader):
                        return True
                elif unit not in seen:
                    seen.add(unit)
                    pending.append(unit)
        return False

    def _may_read_kept(self, start: Unit) -> bool:
        return any(unit in self.kept and unit.is_stored for unit in self._graph.upstream([start]) if unit != start)


def _always(_: Unit) -> bool:
    return True
