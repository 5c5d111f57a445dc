"""The blocks that a stored state has rows for, and their stored `dependencies`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from kl.core.slicing.units import ModulePath, Unit

Edges = Mapping[str, Sequence[str]]

# After this many requests, one more fetches all that is left.
_SMALL_REQUESTS = 4


class StoredBlocks:
    """A large state has too many blocks to fetch for every run, so a root call is fetched when it is first entered.

    `top` has the root module's blocks and the edges between them. `fetch` gives the same for every block inside some of
    them.
    """

    def __init__(self, top: Edges, fetch: Callable[[list[str]], Edges]) -> None:
        self._top = top
        self._fetch = fetch
        self._requests = 0
        self._loaded: dict[str, dict[Unit, Sequence[str]]] = {}
        self._inside = defaultdict[ModulePath, list[Unit]](list)
        self._dependents = defaultdict[str, list[Unit]](list)
        self._top_dependents = defaultdict[str, list[str]](list)
        for name, dependencies in top.items():
            for dependency in dependencies:
                self._top_dependents[dependency].append(name)

    def load(self, tops: Iterable[str]) -> None:
        """Fetch several root blocks in one request, ahead of need."""
        missing = [top for top in dict.fromkeys(tops) if top in self._top and top not in self._loaded]
        if not missing:
            return
        self._requests += 1
        if self._requests > _SMALL_REQUESTS:
            missing = [top for top in self._top if top not in self._loaded]
        self._loaded |= {top: {} for top in missing}
        for address, dependencies in self._fetch(missing).items():
            unit = Unit.of(address)
            self._loaded.setdefault(unit.top, {})[unit] = dependencies
            for depth in range(len(unit.module)):
                self._inside[unit.module[: depth + 1]].append(unit)
            for dependency in dependencies:
                self._dependents[dependency].append(unit)

    def load_upstream(self, tops: Iterable[str]) -> None:
        """Fetch these root blocks and all that they depend on."""
        found = list(dict.fromkeys(tops))
        seen = set(found)
        for top in found:
            new = [other for other in self._top.get(top, ()) if other not in seen]
            seen.update(new)
            found += new
        self.load(found)

    def _blocks(self, top: str) -> Mapping[Unit, Sequence[str]]:
        if top in self._top and top not in self._loaded:
            self.load_upstream([top])
        return self._loaded.get(top, {})

    def __contains__(self, unit: Unit) -> bool:
        return bool(self.inside(unit.module)) if unit.is_whole_module else unit in self._blocks(unit.top)

    def inside(self, module: ModulePath) -> list[Unit]:
        self._blocks(Unit(module).top)
        return self._inside[module]

    def dependencies(self, unit: Unit) -> list[Unit]:
        return [Unit.of(address) for address in self._blocks(unit.top).get(unit, ())]

    def dependents(self, unit: Unit, within: Callable[[str], bool] = bool) -> list[Unit]:
        """`within` chooses the other root blocks to look in. Those that were fetched before may add more."""
        self.load([unit.top, *filter(within, self._top_dependents[unit.top])])
        return self._dependents[str(unit)]
