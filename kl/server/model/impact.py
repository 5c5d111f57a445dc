"""What depends on an address, by the dependencies that the state records."""

from collections import Counter, defaultdict
from graphlib import CycleError, TopologicalSorter

from kl.core.addresses import Address, without_keys
from kl.core.api.changes import Dependent
from kl.core.state.edits import not_found, selected
from kl.core.state.model import ResourceBlock, State


def is_at(block: ResourceBlock, address: Address) -> bool:
    """A dependent is named without its modules' keys, and that name must work as an address too."""
    return without_keys(block.address) == str(address) or bool(selected(block, [address]))


def impact(state: State, address: Address) -> list[Dependent]:
    """In the order of a tree drawn from the top. Dependencies name blocks, so one instance stands for its block."""
    roots = {without_keys(block.address) for block in state.blocks if is_at(block, address)}
    users: dict[str, set[str]] = defaultdict(set)
    needs: list[tuple[str, list[str]]] = []
    for block, instance in state.objects():
        name = without_keys(block.address)
        dependencies = instance.dependencies
        needs.append((name, dependencies))
        for dependency in dependencies:
            users[dependency].add(name)
    # What was removed from the state can still be depended on.
    roots = roots or users.keys() & {without_keys(str(address))}
    if not roots:
        raise not_found(state, address)
    parents = _parents(roots, users)
    counts = Counter(name for name, uses in needs if any(used in parents or used in roots for used in uses))
    children: dict[str | None, list[str]] = defaultdict(list)
    for name in sorted(parents, reverse=True):
        children[None if parents[name] in roots else parents[name]].append(name)
    found, pending = [], [(name, 1) for name in children[None]]
    while pending:
        name, depth = pending.pop()
        found.append(Dependent(name, counts[name], parents[name], depth))
        pending += [(child, depth + 1) for child in children[name]]
    return found


def _parents(roots: set[str], users: dict[str, set[str]]) -> dict[str, str]:
    """The block under which to draw each dependent.

    A state lists indirect dependencies beside direct ones, so the longest path to a block is the direct one.
    """
    first: dict[str, str] = {}
    sources: dict[str, list[str]] = defaultdict(list)
    queue = sorted(roots)
    for name in queue:
        for user in sorted(users.get(name, set()) - roots - {name}):
            sources[user].append(name)
            if user not in first:
                first[user] = name
                queue.append(user)
    depth, parents = dict.fromkeys(roots, 0), {}
    try:
        for name in TopologicalSorter(sources).static_order():
            if name not in roots:
                parents[name] = max(sources[name], key=depth.__getitem__)
                depth[name] = depth[parents[name]] + 1
    except CycleError:
        return first
    return parents
