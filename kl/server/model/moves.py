"""What two states hold once objects have moved from one to the other."""

from collections.abc import Callable
from typing import NamedTuple

from kl.core.addresses import Address, without_keys
from kl.core.state import edits
from kl.core.state.model import Instance, ResourceBlock, State
from kl.errors import ConflictError


class Split(NamedTuple):
    """`source` and `target` are the states afterwards. `Moved` in the API describes the other fields."""

    source: State
    target: State
    objects: dict[str, str]
    needs: list[str]
    needed_by: list[str]
    providers: list[str]


def split(source: State, target: State, address: Address, to_address: Address) -> Split:
    """Deposed objects go with their instance. A dependency is kept where both of its ends are in one state."""
    edits.require_same_kind(address, to_address)
    leaving = {block: found for block in source.blocks if (found := edits.selected(block, [address]))}
    if not leaving:
        raise edits.not_found(source, address, "the source state")
    if any(edits.selected(block, [to_address]) for block in target.blocks):
        raise ConflictError(
            f"The target state already has {to_address}.", "Move or remove that first, or give another address."
        )
    staying = edits.remove(source, [address]).blocks
    places = {block: _place(block, address, to_address) for block in leaving}
    renamed = {without_keys(block.address): without_keys(str(place)) for block, place in places.items()}
    gone = renamed.keys() - {without_keys(block.address) for block in staying}

    by_address, objects = {block.address: block for block in target.blocks}, dict[str, str]()
    for block, instances in leaving.items():
        rekeyed = [_rekeyed(instance, address, to_address) for instance in instances]
        arriving = _with_dependencies(block.at(places[block]).holding(rekeyed), renamed.get)
        objects.update(zip(map(block.address_of, instances), map(arriving.address_of, rekeyed), strict=True))
        arriving = _with_moved_provider(arriving, address, to_address)
        by_address[arriving.address] = _joined(by_address.get(arriving.address), arriving)
    kept = [_with_dependencies(block, lambda name: None if name in gone else name) for block in staying]
    needs = {name for instances in leaving.values() for instance in instances for name in instance.dependencies}
    needed_by = {block.address for block in staying for each in block.instances if renamed.keys() & each.dependencies}
    return Split(
        source.holding(kept),
        target.holding(by_address.values()),
        objects,
        sorted(needs - renamed.keys()),
        sorted(set(map(without_keys, needed_by))),
        sorted({block.provider_of(instance) for block, instances in leaving.items() for instance in instances}),
    )


def _place(block: ResourceBlock, address: Address, to_address: Address) -> Address:
    """The block's address in the target. A module call without a key stands for all its instances, keys kept."""
    if address.type:
        return to_address.block
    depth, last = len(address.module), to_address.module[-1]
    if address.module[-1].key is None and (key := block.parsed.module[depth - 1].key) is not None:
        if last.key is not None:
            raise edits.has_instances(address, to_address)
        last = last._replace(key=key)
    return block.parsed._replace(module=(*to_address.module[:-1], last, *block.parsed.module[depth:]))


def _rekeyed(instance: Instance, address: Address, to_address: Address) -> Instance:
    if not address.type or address.key == to_address.key:
        return instance
    if address.key is None and instance.key is not None:
        raise edits.has_instances(address, to_address)
    return instance.edited(index_key=to_address.key)


def _with_dependencies(block: ResourceBlock, new_name: Callable[[str], str | None]) -> ResourceBlock:
    """`new_name` gives None for a dependency to drop. Left in, it could come to mean another block of that name."""
    wanted = [sorted(filter(None, map(new_name, instance.dependencies))) for instance in block.instances]
    pairs = list(zip(block.instances, wanted, strict=True))
    if all(sorted(instance.dependencies) == names for instance, names in pairs):
        return block
    return block.holding(instance.edited(dependencies=names or None) for instance, names in pairs)


def _with_moved_provider(block: ResourceBlock, address: Address, to_address: Address) -> ResourceBlock:
    """A provider that is configured inside the moved module goes with it."""
    old, new = (without_keys(str(each)) + "." for each in (address, to_address))
    if address.type or old == new or not block.provider.startswith(old):
        return block
    return block.edited(provider=new + block.provider.removeprefix(old))


def _joined(home: ResourceBlock | None, arriving: ResourceBlock) -> ResourceBlock:
    if home is None or not home.instances:
        return arriving
    if home.provider != arriving.provider:
        raise ConflictError(
            f"In the target state, {home.address} has another provider, and its instances must share one.",
            "Move the instance to a block of its own.",
        )
    return home.holding([*home.instances, *arriving.instances])
