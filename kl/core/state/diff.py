"""What differs between two states, by object and by attribute. No masked value leaves this module."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

from msgspec import UNSET, Raw, json

from kl.core.api.changes import AttributeChange, Change
from kl.core.state import noise
from kl.core.state.mirrors import Mirrors, StoredObject, plain, stored_objects
from kl.core.state.model import Instance, ResourceBlock, State, bounded_depth, canonical
from kl.core.state.sensitive import MASK, Path, Secrets, Values, hidden_paths, leaves, path_text

_RECORDED = ("status", "dependencies", "create_before_destroy", "schema_version")
# Providers keep what they like in these, so they are compared and never shown.
_OPAQUE = ("private", "identity")
_IDENTITY = ("id", "arn", "unique_id", "region", "project")


class _Object:
    """It is decoded only if needed: of an object that came or went, the address is enough."""

    def __init__(self, block: ResourceBlock, instance: Instance) -> None:
        self._block, self._instance = block, instance
        self.stored: object = (block.provider, instance.fields)
        self.kind, self.type = block.mode, block.type

    @cached_property
    def values(self) -> Values:
        return Values.of_instance(self._block, self._instance)

    @cached_property
    def records(self) -> dict[str, Any]:
        records = {name: self._instance.get(name) for name in _RECORDED + _OPAQUE}
        records["provider"] = self._block.provider_of(self._instance)
        return {name: value for name, value in records.items() if value not in (None, [])}


class _Output(NamedTuple):
    stored: object
    values: Values
    records: dict[str, Any]
    kind: str = "output"
    type: str = ""


_Side = _Object | _Output


@bounded_depth()
def compare(
    before: State,
    after: State,
    *,
    full: bool = False,
    secrets: Secrets | None = None,
    dependents: Callable[[], Iterable[ResourceBlock]] = tuple,
) -> list[Change]:
    """With `full`, objects that came or went list their attributes, and nothing is left out as a provider's noise.

    Parts of states need the whole's `secrets`, and the other blocks that depend on them, which can explain noise.
    """
    same = {block.raw for block in before.blocks} & {block.raw for block in after.blocks}
    old, new = dict(_sides(before, same)), dict(_sides(after, same))
    if secrets is None:
        secrets = Secrets.of(before, after)
    origins = _moves(old, new)
    left = set(origins.values())
    # A child never has its parent's type, which spares decoding a large state of one type.
    types = {side.type for side in new.values() if side.kind == "managed"}
    mirrors = Mirrors(lambda: stored_objects(b for b in chain(after.blocks, dependents()) if types != {b.type}))
    changes = []
    for address, side in (old | new).items():
        if address in left:
            continue
        was, now = old.get(origins.get(address, address)), new.get(address)
        attributes = []
        differs = not (was and now and was.stored == now.stored)
        if differs and full:
            attributes = _attributes(was, now, secrets)
        elif differs and was and now:
            attributes = _attributes(was, now, secrets, _noise(address, was, now, mirrors))
        if address in origins:
            changes.append(Change(address, "moved", side.kind, origins[address], attributes))
        elif was is None or now is None:
            changes.append(Change(address, "added" if now else "removed", side.kind, None, attributes))
        elif attributes:
            changes.append(Change(address, "changed", side.kind, None, attributes))
    return sorted(changes, key=lambda change: (change.kind == "output", _natural(change.address)))


def _natural(address: str) -> list[str]:
    """So that [2] sorts before [10]."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"\[(\d+)\]", address)]


def _sides(state: State, same: set[bytes]) -> Iterator[tuple[str, _Side]]:
    for block in state.blocks:
        for instance in [] if block.raw in same else block.instances:
            yield block.address_of(instance), _Object(block, instance)
    for name, raw in state.outputs.items():
        yield f"output.{name}", _Output(raw, Values.of_output(name, raw), {})


def _moves(old: dict[str, _Side], new: dict[str, _Side]) -> dict[str, str]:
    """New addresses with the one each came from: an object that went and came with equal attributes, or the same id.

    The apply that moves an object also refreshes it, and may update it, so its attributes often differ.
    """
    gone = {address: side for address, side in old.items() if address not in new and side.kind != "output"}
    come = {address: side for address, side in new.items() if address not in old and side.kind != "output"}
    types = {side.type for side in gone.values()} & {side.type for side in come.values()}
    gone, come = ({address: side for address, side in each.items() if side.type in types} for each in (gone, come))
    origins: dict[str, str] = {}
    sources = _grouped(gone, _content)
    for content, places in _grouped(come, _content).items():
        origins.update(zip(places, sources.get(content, []), strict=False))
    for address, origin in origins.items():
        del come[address], gone[origin]
    sources = _grouped(gone, _identity)
    for identity, places in _grouped(come, _identity).items():
        if identity and len(places) == len(sources.get(identity, [])) == 1:
            origins[places[0]] = sources[identity][0]
    return origins


def _grouped(sides: dict[str, _Side], key: Callable[[_Side], bytes]) -> dict[bytes, list[str]]:
    groups: dict[bytes, list[str]] = {}
    for address, side in sides.items():
        groups.setdefault(key(side), []).append(address)
    return groups


def _content(side: _Side) -> bytes:
    return canonical([side.kind, side.values.type, side.values.tree])


def _identity(side: _Side) -> bytes:
    """Empty if the object has no id. The same name can be an id in two regions or accounts, which the rest tells."""
    tree = side.values.tree
    if side.kind != "managed" or not isinstance(tree, dict) or not tree.get("id"):
        return b""
    return canonical([side.values.type, *(tree.get(name) for name in _IDENTITY)])


def _noise(address: str, was: _Side, now: _Side, mirrors: Mirrors) -> Callable[[Path, Any, Any], bool]:
    """A test for what a refresh writes though nothing happened to the object: blanks, and its children."""
    if now.kind != "managed":
        return lambda *_: False
    old, new = plain(was.values.tree), plain(now.values.tree)
    differing = noise.differing_attributes(old, new)
    family = mirrors.family(StoredObject(address, now.values.type, new, [])) if differing else None
    mirrored = {name for name in differing if family and family.explains(name, old) and not family.has_lost(name, old)}

    def is_noise(path: Path, before: Any, after: Any) -> bool:
        blank = all(value is UNSET or noise.without_blanks(value) is None for value in (before, after))
        return blank or (bool(path) and path[0] in mirrored)

    return is_noise


def _attributes(
    was: _Side | None,
    now: _Side | None,
    secrets: Secrets,
    is_noise: Callable[[Path, Any, Any], bool] = lambda *_: False,
) -> list[AttributeChange]:
    hidden = {path for side in (was, now) if side for path in hidden_paths(side.values, secrets)}
    old, new = (dict(leaves(side.values.tree, hidden)) if side else {} for side in (was, now))
    changes = []
    for path in old | new:
        before, after = old.get(path, UNSET), new.get(path, UNSET)
        # Skip a null or an empty collection that appears or goes. Either the provider's schema changed, or the
        # collection gained or lost items, and those are listed themselves.
        trivial = UNSET in (before, after) and all(value in (UNSET, None, {}, []) for value in (before, after))
        if not trivial and not _equal(before, after) and not is_noise(path, before, after):
            changes.append(_change(path_text(path), before, after, sensitive=path in hidden))
    if was and now:
        for name in was.records | now.records:
            before, after = was.records.get(name, UNSET), now.records.get(name, UNSET)
            if before != after:
                changes.append(_change(f"({name})", before, after, sensitive=name in _OPAQUE))
        if was.values.marks != now.values.marks:
            changes.append(_change("(sensitive paths)", len(was.values.marks), len(now.values.marks), sensitive=False))
    return changes


def _equal(before: Any, after: Any) -> bool:
    return UNSET not in (before, after) and canonical(before) == canonical(after)


def _change(path: str, before: Any, after: Any, *, sensitive: bool) -> AttributeChange:
    sides = (side if side is UNSET else Raw(json.encode(MASK if sensitive else side)) for side in (before, after))
    return AttributeChange(path, next(sides), next(sides), sensitive)


def removals_first(changes: list[Change]) -> list[Change]:
    """For a preview, whose first page may be all that is read."""
    return sorted(changes, key=lambda change: (change.action != "removed", change.action == "changed"))


def tally(changes: list[Change]) -> dict[str, int]:
    return {action: sum(c.action == action for c in changes) for action in ("added", "changed", "moved", "removed")}
