"""`rm`, `mv` and the rollback of an address. The first two follow the binaries' own commands."""

from collections.abc import Callable
from dataclasses import replace
from difflib import get_close_matches

from kl.core.addresses import Address, without_keys
from kl.core.state.model import Instance, ResourceBlock, State
from kl.errors import ConflictError, InvalidInputError, NotFoundError


def selected(block: ResourceBlock, addresses: list[Address]) -> list[Instance]:
    """The block's objects, deposed ones included, that any of the addresses covers."""
    near = [address for address in addresses if address.block.contains(block.parsed)]
    if not near:
        return []
    keys = {address.key for address in near}
    return [instance for instance in block.instances if None in keys or instance.key in keys]


def not_found(state: State, address: object, where: str = "the state") -> NotFoundError:
    known = [block.address_of(instance) for block, instance in state.objects()]
    close = get_close_matches(str(address), known[:5000], n=1)
    hint = f"Did you mean {close[0]}?" if close else "`kl state query --state NAME` lists the addresses."
    return NotFoundError(f"Nothing in {where} matches {address}.", hint, {"suggestion": close[0]} if close else None)


def remove(state: State, addresses: list[Address]) -> State:
    """Every address must match something. The binaries ignore a mistyped one as long as another matches."""
    for address in addresses:
        if not any(selected(block, [address]) for block in state.blocks):
            raise not_found(state, address)
    return state.holding(_without(state.blocks, addresses))


def _without(blocks: list[ResourceBlock], addresses: list[Address]) -> list[ResourceBlock]:
    kept = []
    for block in blocks:
        keys = {instance.key for instance in selected(block, addresses)}
        if not keys:
            kept.append(block)
        elif rest := [instance for instance in block.instances if instance.key not in keys]:
            kept.append(block.holding(rest))
    return kept


def move(state: State, source: Address, target: Address) -> State:
    require_same_kind(source, target)
    return _move_resource(state, source, target) if source.type else _move_module(state, source, target)


def require_same_kind(source: Address, target: Address) -> None:
    if bool(source.type) != bool(target.type):
        kind = "resource" if source.type else "module"
        raise _cannot_move(source, target, f"a {kind} can only move to another {kind} address")
    if (source.mode, source.type) != (target.mode, target.type):
        what = "modes" if source.mode != target.mode else "types"
        raise _cannot_move(source, target, f"the resource {what} differ")


def has_instances(source: Address, target: Address) -> InvalidInputError:
    return _cannot_move(source, target, "it has count or for_each, so name one instance or drop the target's key")


def _cannot_move(source: Address, target: Address, why: str) -> InvalidInputError:
    return InvalidInputError(f"Cannot move {source} to {target}: {why}.", "Check both addresses.")


def _occupied(address: object) -> ConflictError:
    return ConflictError(f"The state already has {address}.", "Move or remove that first, or choose another address.")


def _move_module(state: State, source: Address, target: Address) -> State:
    depth = len(source.module)
    moving = {block: block.parsed.module for block in state.blocks if block.parsed.module[:depth] == source.module}
    if not moving:
        if any(source.contains(block.parsed) for block in state.blocks):
            raise _cannot_move(source, target, "it has count or for_each, so name one instance at a time")
        raise not_found(state, source)
    used = {block.parsed.module for block in state.blocks}
    places = {block: block.parsed._replace(module=target.module + path[depth:]) for block, path in moving.items()}
    if taken := next((place for place in places.values() if place.module in used), None):
        raise _occupied(taken.module_path)
    blocks = [block.at(places[block]) if block in places else block for block in state.blocks]
    # A dependency names no instance keys, and the binaries match it only against module paths that have none.
    plain = tuple(f"{Address(path)}." for path in set(moving.values()) if all(step.key is None for step in path))
    return state.holding(_unlinked(blocks, lambda dependency: dependency.startswith(plain)))


def _move_resource(state: State, source: Address, target: Address) -> State:
    by_address = {block.parsed: block for block in state.blocks}
    origin, existing = by_address.get(source.block), by_address.get(target.block)
    objects = [instance for instance in origin.instances if instance.key == source.key] if origin else []
    if origin is None or (source.key is not None and not objects):
        raise not_found(state, source)
    if objects:
        if existing and any(instance.key == target.key for instance in existing.instances):
            raise _occupied(target)
        rest = [instance for instance in origin.instances if instance.key != source.key]
        arrivals = [instance.edited(index_key=target.key) for instance in objects]
        if rest:
            by_address[source.block] = origin.holding(rest)
        else:
            del by_address[source.block]
        home = by_address.get(target.block)
        by_address[target.block] = (
            home.holding([*home.instances, *arrivals]) if home else origin.at(target).holding(arrivals)
        )
    elif target.key is not None:
        raise has_instances(source, target)
    elif existing:
        raise _occupied(target)
    else:
        by_address[target] = by_address.pop(source).at(target)
    configured = without_keys(origin.address)
    return state.holding(_unlinked(list(by_address.values()), lambda dependency: dependency == configured))


def _unlinked(blocks: list[ResourceBlock], moved: Callable[[str], bool]) -> list[ResourceBlock]:
    """An object that depended on what moved loses all its recorded dependencies. The next apply records them again."""
    result = []
    for block in blocks:
        stale = [not instance.deposed and any(map(moved, instance.dependencies)) for instance in block.instances]
        pairs = zip(block.instances, stale, strict=True)
        result.append(block.holding(i.edited(dependencies=None) if s else i for i, s in pairs) if any(stale) else block)
    return result


def restore(current: State, old: State, addresses: list[Address]) -> State:
    """Make each address what it was in `old`: brought back, changed back, or gone. `output.NAME` is an output."""
    outputs = dict(current.outputs)
    for address in addresses:
        if address == Address(type="output", name=address.name) and address.name in outputs | old.outputs:
            outputs.pop(address.name, None)
            if address.name in old.outputs:
                outputs[address.name] = old.outputs[address.name]
        elif not any(selected(block, [address]) for block in [*old.blocks, *current.blocks]):
            raise not_found(old, address, "either version")
    by_address = {block.address: block for block in _without(current.blocks, addresses)}
    for block in old.blocks:
        if not (returning := selected(block, addresses)):
            continue
        home = by_address.get(block.address)
        if home is None or not home.instances:
            by_address[block.address] = block.holding(returning)
        elif home.provider == block.provider:
            by_address[block.address] = home.holding([*home.instances, *returning])
        else:
            raise ConflictError(
                f"{block.address} has changed its provider since that version, and its instances must share one.",
                f"Roll back all of {block.address}.",
            )
    return replace(current.holding(by_address.values()), outputs=dict(sorted(outputs.items())))


def double_tracking_warnings(before: State, after: State) -> list[str]:
    return [
        f"{added} has the same id as {other}. If they are one object, destroying either destroys both."
        for added, other in tracked_twice(before, after)
    ]


def tracked_twice(before: State, after: State) -> list[tuple[str, str]]:
    """Pairs of a newly added address and another that has the same type, provider and id."""
    same = {block.raw for block in before.blocks} & {block.raw for block in after.blocks}
    old = {
        block.address_of(instance) for block in before.blocks if block.raw not in same for instance in block.instances
    }
    new = {b.address_of(i): b for b in after.blocks if b.raw not in same for i in b.instances}
    arrivals = new.keys() - old
    added = {(new[address].type, new[address].provider) for address in arrivals}
    by_id: dict[tuple[str, str, str], list[str]] = {}
    for block in after.blocks:
        for instance in block.instances if block.mode == "managed" and (block.type, block.provider) in added else ():
            attributes = instance.get("attributes")
            if isinstance(attributes, dict) and isinstance(id_ := attributes.get("id"), str) and id_:
                by_id.setdefault((block.type, block.provider, id_), []).append(block.address_of(instance))
    pairs = []
    for group in by_id.values():
        if other := next((address for address in group if address not in arrivals), None):
            pairs += [(address, other) for address in group if address in arrivals]
    return pairs
