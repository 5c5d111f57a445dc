"""Merging a refused write into a state that has moved on, object by object."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from msgspec import Raw

from kl.core.addresses import key_suffix
from kl.core.api.inspect import Touched
from kl.core.api.recovery import Side
from kl.core.state.model import Instance, ResourceBlock, State, canonical, decode
from kl.server.model.conflicts import without_bookkeeping


class _Object(NamedTuple):
    block: ResourceBlock
    instance: Instance

    def content(self) -> object:
        fields = {name: decode(raw) for name, raw in self.instance.fields.items()}
        return self.block.provider, without_bookkeeping(fields)

    def identity(self) -> bytes:
        """What an update leaves alone and a replacement changes."""
        attributes = self.instance.get("attributes")
        own_id = attributes.get("id") if isinstance(attributes, dict) else None
        return canonical([self.block.type, own_id or self.content()])


Item = _Object | Raw
Items = dict[str, Item]


class Merged(NamedTuple):
    """`untracked` are the clashes where the losing side built an object that the merged state lacks."""

    state: State
    changes: list[Touched]
    clashes: list[str]
    doubles: list[tuple[str, str]]
    untracked: list[str]


class Evidence(NamedTuple):
    """What tells whether a document's writer had seen a write.

    missed: the addresses where the document lacks what the write did.
    shared: it has one of the write's updates. That is only a hint, because two writers can make the same update.
    proof: it has an object that the write created, with the same id.
    """

    missed: set[str]
    shared: bool
    proof: bool


def _items(state: State) -> Items:
    objects: Items = {block.address_of(instance): _Object(block, instance) for block, instance in state.objects()}
    return objects | {f"output.{name}": raw for name, raw in state.outputs.items()}


def _same(first: Item | None, second: Item | None) -> bool:
    if isinstance(first, _Object) and isinstance(second, _Object):
        return first.block.raw == second.block.raw or first.content() == second.content()
    if isinstance(first, Raw) and isinstance(second, Raw):
        return bool(decode(first) == decode(second))
    return first is second


def _changed(before: Items, after: Items) -> Iterator[str]:
    return (address for address in before | after if not _same(before.get(address), after.get(address)))


def _identity(item: Item | None) -> bytes | None:
    return item.identity() if isinstance(item, _Object) else None


def _is_managed(*sides: Item | None) -> bool:
    return any(isinstance(side, _Object) and side.block.mode == "managed" for side in sides)


def merge(
    base: State, kept: State, current: State, prefer: Side | None = None, covers: Callable[[str], bool] = bool
) -> Merged:
    """Carry the changes from `base` to `kept` over to `current`. `covers` picks the rows that `kept` may change."""
    old, ours, theirs = _items(base), _items(kept), _items(current)
    taken, clashes = dict[str, Item | None](), []
    for address in _changed(old, ours):
        was, mine, now = old.get(address), ours.get(address), theirs.get(address)
        either = was or mine
        row = either.block.address if isinstance(either, _Object) else address
        if _same(mine, now) or not (covers(row) or (was is None and _is_managed(mine))):
            continue
        if _same(was, now):
            taken[address] = mine
        # Outputs and data sources are worked out afresh by the next apply, so they never clash: the newer ones stay.
        elif _is_managed(was, mine):
            clashes.append(address)
            if prefer == "kept":
                taken[address] = mine
    _settle_deposed(taken, set(clashes), old, ours, theirs, prefer)
    changes = [
        Touched(address, "removed" if item is None else "changed" if address in theirs else "added")
        for address, item in taken.items()
    ]
    state = _with(current if current.fields else replace(kept, blocks=[]), theirs, taken)
    untracked = _untracked(clashes, old, theirs if prefer == "kept" else ours, theirs | taken) if prefer else []
    return Merged(state, changes, clashes, _doubles(taken, ours, theirs), untracked)


def _untracked(clashes: list[str], old: Items, loser: Items, result: Mapping[str, Item | None]) -> list[str]:
    """An object that both sides started with is no loss: the winner has kept, replaced or destroyed it."""
    recorded = {_identity(item) for item in result.values()} if clashes else set()
    return [
        address
        for address in clashes
        if (built := _identity(loser.get(address))) and built != _identity(old.get(address)) and built not in recorded
    ]


def _settle_deposed(
    taken: dict[str, Item | None], clashes: set[str], old: Items, ours: Items, theirs: Items, prefer: Side | None
) -> None:
    """Leave out a deposed object that the winning side still uses.

    One side replaces an object with create_before_destroy, and so deposes it. The other side updates that object, and
    wins the clash. The merged state would list it as both current and deposed, and the next apply would destroy it.
    """
    winner, loser = (ours, theirs) if prefer == "kept" else (theirs, ours)
    for address, item in loser.items() if clashes else ():
        if isinstance(item, _Object) and address not in old and item.instance.deposed:
            slot = item.block.address + key_suffix(item.instance.key)
            if slot in clashes and item.identity() == _identity(winner.get(slot)):
                if prefer == "kept":
                    taken[address] = None
                else:
                    taken.pop(address, None)


def _doubles(taken: dict[str, Item | None], ours: Items, theirs: Items) -> list[tuple[str, str]]:
    """Addresses, one from each side, that would hold the same object, as when one side moved it."""
    only_theirs = {
        _identity(item): address
        for address, item in theirs.items()
        if address not in ours and address not in taken and _is_managed(item)
    }
    added = ((address, item) for address, item in taken.items() if address not in theirs and _is_managed(item))
    return [(address, other) for address, item in added if (other := only_theirs.get(_identity(item)))]


def _with(state: State, items: Items, taken: dict[str, Item | None]) -> State:
    sides = (item or items[address] for address, item in taken.items())
    edited = {side.block.address: side.block for side in sides if isinstance(side, _Object)}
    instances, outputs = defaultdict(list), {}
    for address, item in (items | taken).items():
        if isinstance(item, Raw):
            outputs[address.removeprefix("output.")] = item
        elif item and item.block.address in edited:
            instances[item.block.address].append(item.instance)
    blocks = [block for block in state.blocks if block.address not in edited]
    blocks += [edited[address].holding(held) for address, held in instances.items()]
    return replace(state.holding(blocks), outputs=outputs)


def evidence(document: State, before: State, after: State) -> Evidence:
    """Whether the document's writer had seen the write that led from `before` to `after`."""
    mine, old, new = _items(document), _items(before), _items(after)
    changed = [address for address in _changed(old, new) if _is_managed(old.get(address), new.get(address))]
    # Two writers can remove the same object, so only an object that is present speaks for the document.
    present = [address for address in changed if address in new]
    created = {address for address in present if _identity(new[address]) != _identity(old.get(address))}
    held = {address for address in created if _identity(new[address]) == _identity(mine.get(address))}
    undone = {address for address in changed if _same(mine.get(address), old.get(address))}
    shared = any(_same(mine.get(address), new[address]) for address in present)
    return Evidence(undone | (created - held), shared, bool(held))


def differences(first: State, second: State) -> set[str]:
    return set(_changed(_items(first), _items(second)))
