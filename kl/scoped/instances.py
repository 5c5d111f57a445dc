"""When a slice can leave out other instances of a call or a resource, and the addresses that make up a slice."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kl.config.graph import BlockGraph
from kl.config.outline import Outline
from kl.core.addresses import Address, Key, Step
from kl.core.slicing.units import ModulePath, Unit
from kl.scoped.closure import Closure
from kl.scoped.stored import StoredBlocks

# The instances to keep, by the module that they are instances of.
Narrowed = Mapping[ModulePath, Sequence[int | str]]

_MOST_COUNTED = 1000


def narrow(
    graph: BlockGraph[Outline],
    stored: StoredBlocks,
    closure: Closure[Any],
    targets: Sequence[Address],
    *,
    untargeted: bool,
) -> Narrowed:
    """The calls whose other instances can make no difference to the run. Of nested ones, the outermost is taken."""
    named = defaultdict[ModulePath, set[Key]](set)
    for target in targets:
        for depth, step in enumerate(target.module, 1):
            named[_without_keys(target.module[:depth])].add(step.key)
    candidates = {path: keys for path, keys in named.items() if None not in keys}
    if not candidates:
        return {}
    targeted = {Unit.of(str(target)) for target in targets}
    found: dict[ModulePath, Sequence[int | str]] = {}
    for path in sorted(candidates, key=len):
        if any(module.module in found for module in Unit(path).enclosing()):
            continue
        inside = [unit for unit in closure.kept if unit.is_resource and unit.is_inside(path)]
        # -target narrows only what it names: a dependency is planned in every instance of its module.
        all_targeted = untargeted or all(not targeted.isdisjoint([unit, *unit.enclosing()]) for unit in inside)
        if not all_targeted or not all(map(graph.is_declared, inside)):
            continue
        read = _keys_read(graph, stored, closure, path)
        if keys := _as_kept(graph, closure, path, candidates[path] | read):
            found[path] = keys
    return found


def narrow_resources(
    graph: BlockGraph[Outline], closure: Closure[Any], wanted: Sequence[Address]
) -> dict[str, list[str]]:
    """For a run with no -target: the keys to keep of each resource whose other instances nothing in the cut can see."""
    named = defaultdict[Unit, set[Key]](set)
    for address in wanted:
        if address.type:
            named[Unit.of(str(address))].add(address.key)
    found = {}
    for unit, keys in named.items():
        outline, calls = graph.outline(unit.module), [each.call for each in unit.enclosing()]
        if None in keys or not unit.is_managed or outline is None or len(closure.paths_of(outline)) != 1:
            continue
        is_seen = any(reader in closure.kept for reader in graph.readers(unit))
        is_named = any(any(graph.notices_about(each)) for each in (unit, *calls))
        if outline.repetition(unit.name) == "for_each" and not (
            is_seen or is_named or any(map(graph.is_repeated, calls))
        ):
            found[str(unit)] = sorted(map(str, keys))
    return found


def _without_keys(path: ModulePath) -> ModulePath:
    return tuple(Step(step.name) for step in path)


def _keys_read(graph: BlockGraph[Outline], stored: StoredBlocks, closure: Closure[Any], path: ModulePath) -> set[Key]:
    """The instances that kept blocks outside the module rely on. None stands for all of them."""
    call = Unit(path).call
    keys = set[Key]()
    for unit in closure.kept:
        if unit.is_inside(path):
            continue
        keys.update(each.key for where, each in graph.references(unit) if Unit(where, each.name) == call)
        if any(end.is_inside(path) or (Unit(path).is_inside(end.module) and not end.name) for end in graph.ends(unit)):
            keys.add(None)
        if unit.is_resource and any(each.is_inside(path) for each in stored.dependencies(unit)):
            keys.add(None)
        if unit.is_whole_module and Unit(path).is_inside(unit.module):
            keys.add(None)
    return keys


def _as_kept(
    graph: BlockGraph[Outline], closure: Closure[Any], path: ModulePath, keys: set[Key]
) -> Sequence[int | str]:
    """The instances that the rewritten call will have. Empty if it cannot be rewritten."""
    caller = graph.outline(path[:-1])
    if caller is None or len(closure.paths_of(caller)) != 1:
        return []
    repetition = caller.repetition(Unit(path).call.name)
    numbers = [key for key in keys if isinstance(key, int)]
    names = [key for key in keys if isinstance(key, str)]
    if repetition == "for_each" and len(names) == len(keys):
        return sorted(names)
    # A count can only be lowered, so the instances before the last one stay too.
    if repetition == "count" and len(numbers) == len(keys) and max(numbers) < _MOST_COUNTED:
        return range(max(numbers) + 1)
    return []


def outermost(kept: Collection[Unit]) -> list[Unit]:
    """The kept units that can have rows, without those that a kept whole module covers."""
    return [unit for unit in kept if unit.is_stored and not any(module in kept for module in unit.enclosing())]


def slice_addresses(units: Sequence[Unit], narrowed: Narrowed) -> list[str]:
    """A unit in a narrowed call is listed once for each kept instance."""
    addresses = []
    for unit in units:
        depth = next((n for n in range(1, len(unit.module) + 1) if unit.module[:n] in narrowed), None)
        if depth is None:
            addresses.append(str(unit))
            continue
        *outer, step = unit.module[:depth]
        for key in narrowed[unit.module[:depth]]:
            addresses.append(str(Unit((*outer, Step(step.name, key), *unit.module[depth:]), unit.name)))
    return sorted(addresses)
