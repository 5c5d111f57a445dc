"""A state's blocks as a tree of modules and as a graph of dependencies, from their addresses alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from kl.core.addresses import without_keys

_MODULE_STEP = re.compile(r'module\.[^.\[]+(?:\[(?:\d+|"(?:[^"\\]|\\.)*")\])?(?=\.|\Z)', re.DOTALL)
Edge = tuple[str, str]


class StoredBlock(NamedTuple):
    """`kind` is managed or data. `needs` are the addresses of its dependencies, which have no instance keys."""

    address: str
    kind: str
    resources: int
    needs: Sequence[str]


class Item(NamedTuple):
    """A block or a child module, as its module lists it. `kind` is module, managed or data."""

    address: str
    name: str
    kind: str
    resources: int


def module_steps(address: str) -> list[tuple[str, str]]:
    """The address and the name of each module that `address` is or lies in, outermost first."""
    steps, position = [], 0
    while match := _MODULE_STEP.match(address, position):
        steps.append((address[: match.end()], match[0]))
        position = match.end() + 1
    return steps


def module_of(address: str) -> str:
    steps = module_steps(address)
    return steps[-1][0] if steps else ""


def _listing(blocks: Iterable[StoredBlock]) -> dict[str, list[Item]]:
    counts = defaultdict[str, Counter[tuple[str, str, str]]](Counter)
    for block in blocks:
        parent = ""
        for address, name in module_steps(block.address):
            counts[parent][address, name, "module"] += block.resources
            parent = address
        name = block.address[len(parent) :].removeprefix(".")
        counts[parent][block.address, name, block.kind] += block.resources
    return {
        module: sorted((Item(*item, resources) for item, resources in items.items()), key=_listing_order)
        for module, items in counts.items()
    }


def _listing_order(item: Item) -> tuple[int, str]:
    """Modules first, and app[2] before app[10]."""
    return ("module", "managed", "data").index(item.kind), re.sub(r"\d+", lambda n: n[0].zfill(12), item.name)


class StateTree:
    """Dependencies name configuration blocks, so in the graph all instances of a module call are one."""

    def __init__(self, blocks: Sequence[StoredBlock]) -> None:
        self._blocks = blocks
        self._levels: dict[str, dict[str, set[str]]] = {}

    @cached_property
    def by_module_instance(self) -> dict[str, list[Item]]:
        return _listing(self._blocks)

    @cached_property
    def by_module_call(self) -> dict[str, list[Item]]:
        return _listing(block._replace(address=without_keys(block.address)) for block in self._blocks)

    @cached_property
    def graph_items(self) -> dict[str, Item]:
        return {item.address: item for items in self.by_module_call.values() for item in items}

    @cached_property
    def needs(self) -> dict[str, set[str]]:
        found = defaultdict[str, set[str]](set)
        for block in self._blocks:
            found[without_keys(block.address)].update(block.needs)
        return dict(found)

    @cached_property
    def _users(self) -> dict[str, list[str]]:
        found = defaultdict[str, list[str]](list)
        for address, needs in sorted(self.needs.items()):
            for needed in needs:
                found[needed].append(address)
        return dict(found)

    def needs_within(self, module: str) -> dict[str, set[str]]:
        """For each item of a module, what it depends on: its siblings, and whole modules or blocks further out."""
        if module not in self._levels:
            level = defaultdict[str, set[str]](set)
            start = f"{module}." if module else ""
            for address, needs in self.needs.items():
                if address.startswith(start):
                    level[_seen_from(start, address)].update(_seen_from(start, needed) for needed in needs)
            self._levels[module] = dict(level)
        return self._levels[module]

    def affected_by(self, addresses: Iterable[str]) -> set[str]:
        """These blocks, and every block that depends on one of them."""
        found = list(addresses)
        seen = set(found)
        for name in found:
            for user in self._users.get(name, ()):
                if user not in seen:
                    seen.add(user)
                    found.append(user)
        return seen


def items_within(listing: dict[str, list[Item]], module: str, text: str) -> list[Item]:
    """A module's own items. Given a text, those at any depth whose address below the module has it, in any case."""
    if not text:
        return listing.get(module, [])
    start = f"{module}." if module else ""
    below = (item for items in listing.values() for item in items if item.address.startswith(start))
    renamed = (item._replace(name=item.address.removeprefix(start)) for item in below)
    return sorted((item for item in renamed if text.lower() in item.name.lower()), key=_listing_order)


def _seen_from(start: str, address: str) -> str:
    """The outermost module around `address` that the viewer is not inside of, or else `address` itself."""
    return next((module for module, _ in module_steps(address) if not start.startswith(f"{module}.")), address)


def direct_edges(edges: Iterable[Edge]) -> set[Edge]:
    """States record indirect dependencies too. Drop each edge that a longer path implies, keeping all connected."""
    targets = defaultdict[str, set[str]](set)
    for source, target in edges:
        if source != target:
            targets[source].add(target)
    every_edge = sorted((source, target) for source in targets for target in targets[source])
    for source, target in every_edge:
        targets[source].remove(target)
        reached, pending = {source}, [source]
        while pending and target not in reached:
            further = targets.get(pending.pop(), set()) - reached
            reached |= further
            pending += further
        if target not in reached:
            targets[source].add(target)
    return {(source, target) for source in targets for target in targets[source]}
