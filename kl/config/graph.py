"""One graph of the blocks of a configuration, across its modules. A module is read only when a walk enters it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Generic, TypeVar

from kl.config.outline import Outline
from kl.config.references import Reference
from kl.core.slicing.units import ModulePath, Unit

OutlineT = TypeVar("OutlineT", bound=Outline, covariant=True)

# What decides a call's instances and when they start. `lifecycle` holds OpenTofu's `enabled`.
_EXPANSION = ("count", "for_each", "depends_on", "lifecycle", "providers")
_NOT_REFERABLE = ("output", "provider", "settings")


class BlockGraph(Generic[OutlineT]):
    """Edges are those of the binary's own graph. A block that cannot be read exactly gets extra edges."""

    def __init__(self, load: Callable[[ModulePath], OutlineT]) -> None:
        self._load = load
        self._outlines: dict[ModulePath, OutlineT | None] = {}
        self._reads: dict[Unit, list[Unit]] = {}
        self._notices: dict[ModulePath, dict[Unit, list[Unit]]] = {}

    def outline(self, path: ModulePath) -> OutlineT | None:
        """None when no such module is called."""
        if path not in self._outlines:
            called = not path or self.is_declared(Unit(path).call)
            self._outlines[path] = self._load(path) if called else None
        return self._outlines[path]

    def is_declared(self, unit: Unit) -> bool:
        outline = self.outline(unit.module)
        return outline is not None and (unit.is_whole_module or unit.name in outline.declared)

    def members(self, path: ModulePath) -> list[Unit]:
        """The blocks of one module."""
        outline = self.outline(path)
        return [Unit(path, name) for name in outline.declared] if outline else []

    def units(self, path: ModulePath = ()) -> Iterator[Unit]:
        """Every block of a module and of those that it calls."""
        for unit in self.members(path):
            yield unit
            if unit.kind == "module":
                yield from self.units(unit.called)

    def reads(self, unit: Unit) -> Sequence[Unit]:
        """What the binary evaluates just before this unit.

        Besides declared blocks, that can be a whole module, or a provider that has no block and is passed through.
        """
        if unit not in self._reads:
            self._reads[unit] = [each for each in dict.fromkeys(self._inputs(unit)) if each != unit]
        return self._reads[unit]

    def references(self, unit: Unit) -> Iterator[tuple[ModulePath, Reference]]:
        """What is written for this unit, and in which module. A child's variable is also written in the call."""
        outline = self.outline(unit.module)
        if outline is None or unit.name not in outline.declared:
            return
        arguments = _EXPANSION if unit.kind == "module" else None
        for reference in outline.references(unit.name, arguments):
            yield unit.module, reference
        if unit.kind == "var" and unit.module and (caller := self.outline(unit.module[:-1])):
            for reference in caller.references(unit.call.name, (unit.name.removeprefix("var."),)):
                yield unit.module[:-1], reference

    def _inputs(self, unit: Unit) -> Iterator[Unit]:
        outline = self.outline(unit.module)
        if outline is None:
            return
        if unit.module:
            yield unit.call
        if unit.is_whole_module:
            for member in self.members(unit.module):
                yield Unit(member.called) if member.kind == "module" else member
        for path, reference in self.references(unit):
            if target := self._resolve(path, reference):
                yield target
        if unit.is_resource or unit.kind == "action":
            yield from (Unit(unit.module, f"provider.{name}") for name in outline.providers(unit.name))
        elif unit.kind == "provider" and unit.module and (caller := self.outline(unit.module[:-1])):
            inherited = caller.provider_names(outline.provider_type(unit.name.removeprefix("provider.")))
            for name in (*inherited, *caller.providers(unit.call.name)):
                yield Unit(unit.module[:-1], f"provider.{name}")

    def _resolve(self, path: ModulePath, reference: Reference) -> Unit | None:
        unit = Unit(path, reference.name)
        if unit.kind in _NOT_REFERABLE or not self.is_declared(unit):
            return None
        if unit.kind != "module":
            return unit
        # In `module.m.x`, x is an instance's key and not an output if the call is repeated.
        names_output = reference.key is not None or not self.is_repeated(unit)
        output = Unit(unit.called, f"output.{reference.output}")
        return output if names_output and self.is_declared(output) else Unit(unit.called)

    def readers(self, unit: Unit) -> list[Unit]:
        """The opposite of `reads`."""
        if unit.kind == "provider":
            return self._provider_readers[unit]
        candidates: list[Unit] = []
        if unit.kind == "module":
            candidates += [*self.members(unit.called), Unit(unit.called)]
        elif unit.name:
            candidates += self._referring_to(unit)
        if unit.module and unit.kind in ("output", ""):
            candidates += self._referring_to(unit.call)
        candidates += list(unit.enclosing())[-1:]
        return [each for each in dict.fromkeys(candidates) if unit in self.reads(each)]

    def _referring_to(self, referred: Unit) -> Iterator[Unit]:
        outline = self.outline(referred.module)
        for name in outline.referring_to(referred.name) if outline else ():
            unit = Unit(referred.module, name)
            yield unit
            if unit.kind == "module":
                yield from (member for member in self.members(unit.called) if member.kind == "var")

    @cached_property
    def _provider_readers(self) -> defaultdict[Unit, list[Unit]]:
        """A resource need not mention its provider, so this takes a walk of everything."""
        found = defaultdict[Unit, list[Unit]](list)
        for reader in self.upstream(unit for unit in self.units() if unit.is_resource):
            for unit in self.reads(reader):
                if unit.kind == "provider":
                    found[unit].append(reader)
        return found

    def upstream(self, units: Iterable[Unit]) -> Iterator[Unit]:
        """These units, and all that they read, directly or not."""
        start = list(dict.fromkeys(units))
        yield from start
        yield from _walk(start, self.reads)

    def dependents(self, units: Iterable[Unit]) -> Iterator[Unit]:
        """All else that reads these units, directly or not."""
        return _walk(units, self.readers)

    def ends(self, notice: Unit) -> list[Unit]:
        """What a `moved`, `removed` or `import` block names. Any other unit names nothing."""
        outline = self.outline(notice.module)
        relative = outline.notices.get(notice.name, ()) if outline else ()
        return [Unit(notice.module + end.module, end.name) for end in relative]

    def notices_about(self, unit: Unit) -> Iterator[Unit]:
        """The notices that name this unit. One that names a whole module is listed under that module's call."""
        named = Unit(unit.called) if unit.kind == "module" else unit
        for depth in range(len(unit.module) + 1):
            yield from self._notices_in(unit.module[:depth]).get(named, ())

    def _notices_in(self, path: ModulePath) -> dict[Unit, list[Unit]]:
        if path not in self._notices:
            found = self._notices[path] = {}
            outline = self.outline(path)
            for name in outline.notices if outline else ():
                for end in self.ends(Unit(path, name)):
                    found.setdefault(end, []).append(Unit(path, name))
        return self._notices[path]

    def is_exact(self, unit: Unit) -> bool:
        """Whether every edge from this unit is real."""
        if unit.kind == "provider":
            return False  # All its aliases are one unit.
        if unit.kind == "var" and unit.module and not self.is_exact(unit.call):
            return False
        outline = self.outline(unit.module)
        return outline is not None and (unit.is_whole_module or outline.is_exact(unit.name))

    def is_repeated(self, unit: Unit) -> bool:
        outline = self.outline(unit.module)
        return outline is not None and outline.is_repeated(unit.name)

    def creates_first(self, unit: Unit) -> bool:
        outline = self.outline(unit.module)
        return unit.is_managed and outline is not None and outline.creates_first(unit.name)


def _walk(start: Iterable[Unit], step: Callable[[Unit], Iterable[Unit]]) -> Iterator[Unit]:
    pending = list(start)
    seen = set(pending)
    while pending:
        for unit in step(pending.pop()):
            if unit not in seen:
                seen.add(unit)
                pending.append(unit)
                yield unit
