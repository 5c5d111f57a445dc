"""Destroys and creates that are one object under a new address, and the `moved` blocks that keep it.

Wrong advice is worse than none: a `moved` block between two IAM users hands one person's identity to another.
So a pair must agree in every text that the plan knows, be the only such pair, and belong to the same parents.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from kl.core.addresses import Address, key_suffix, unit_of, without_keys
from kl.core.state.noise import Path, comparable, scalars, without_blanks
from kl.plan.model import Change, Plan
from kl.plan.values import UNKNOWN

Settings = dict[Path, Any]

# Every object of a provider has the same values in these, so they say nothing about which object it is.
_SHARED = ("tags_all", "region", "effective_labels", "terraform_labels", "timeouts")
_LABELS = ("tags", "labels")
_NAME_PATHS = (("name",), ("metadata", 0, "name"))
_REFERENCE_ENDING = re.compile(r"_(id|arn|name|url)\Z")
# Each set of unknown attributes costs one pass over the destroyed objects. A type seldom has more than two or three.
_MAX_PASSES = 20


class Rename(NamedTuple):
    """`old` and `new` are instances, or a whole block or module when all of its `instances` match."""

    old: str
    new: str
    instances: int = 1


class _Object:
    """One that the plan destroys or creates."""

    def __init__(self, change: Change) -> None:
        self.change = change
        self.attributes = change.change.old() if change.kind == "delete" else change.change.new()
        own = {name: value for name, value in self.attributes.items() if name not in _SHARED}
        found = list(scalars(without_blanks(own, zeros=True)))
        self.unknown = frozenset(path for path, value in found if value is UNKNOWN)
        self.settings: Settings = {path: comparable(value) for path, value in found if value and value is not UNKNOWN}

    def settings_outside(self, unknown: frozenset[Path]) -> Settings:
        """Those that can be compared with a new object's. Nobody configures `id`."""
        return {
            path: value
            for path, value in self.settings.items()
            if path != ("id",) and not any(path[:depth] in unknown for depth in range(1, len(path) + 1))
        }

    @property
    def text_keys(self) -> list[str]:
        keys = [self.change.index]
        if '["' in self.change.module_address:
            keys += [step.key for step in Address.parse(self.change.module_address).module]
        return [key for key in keys if isinstance(key, str)]


class _Pair(NamedTuple):
    old: _Object
    new: _Object

    @property
    def is_named(self) -> bool:
        """Whether the new object has a name, or a setting that is the old one's id, as a bucket's name is."""
        settings = self.new.settings
        return any(path in settings for path in _NAME_PATHS) or self.old.attributes.get("id") in settings.values()


def find_renames(plan: Plan) -> list[Rename]:
    if not (plan.counts.create and plan.counts.delete):
        return []
    # Re-creating what was deleted outside, or moving something twice, is no rename.
    taken = {change.address for change in plan.drift if change.kind == "delete"}
    olds, news = defaultdict[str, list[Change]](list), defaultdict[str, list[Change]](list)
    for change in plan.changes:
        if change.counted and change.kind in ("delete", "create") and not change.moved and change.address not in taken:
            (olds if change.kind == "delete" else news)[change.type].append(change)
    pairs = []
    for resource_type in [each for each in olds if each in news]:
        pairs += _match(list(map(_Object, olds[resource_type])), list(map(_Object, news[resource_type])))
    candidates = [change for side in (olds, news) for group in side.values() for change in group]
    references = _References(plan)
    # Dropping one pair can put its children in doubt.
    while len(kept := _Doubts(pairs, candidates, references).remove()) < len(pairs):
        pairs = kept

    def has_no_call(old: Change) -> bool:
        return bool(plan.module_calls) and _root_module(old).removeprefix("module.") not in plan.module_calls

    rest = [(pair.old.change, pair.new.change) for pair in pairs]
    modules, rest = _whole(plan, rest, _root_module, has_no_call)
    blocks, rest = _whole(plan, rest, _block, lambda old: old.action_reason == "delete_because_no_resource_config")
    return modules + blocks + [Rename(old.address, new.address) for old, new in rest]


def _match(olds: list[_Object], news: list[_Object]) -> list[_Pair]:
    """Pairs with equal settings. One that has a name may also differ in numbers, switches and tags."""
    by_unknown = defaultdict[frozenset[Path], list[_Object]](list)
    for new in news:
        by_unknown[new.unknown].append(new)
    if len(by_unknown) > _MAX_PASSES:
        return []
    pairs = []
    for unknown, group in by_unknown.items():
        settings = {each: each.settings_outside(unknown) for each in (*olds, *group)}
        exact = _pair_alike(olds, group, {each: frozenset(found.items()) for each, found in settings.items()})
        paired = {each for pair in exact for each in pair}
        texts = {each: _texts(found) for each, found in settings.items() if each not in paired}
        edited = _pair_alike([old for old in olds if old in texts], [new for new in group if new in texts], texts)
        pairs += exact + [pair for pair in edited if pair.is_named]
    uses = Counter(pair.old for pair in pairs)
    positions = {new: position for position, new in enumerate(news)}
    return sorted((pair for pair in pairs if uses[pair.old] == 1), key=lambda pair: positions[pair.new])


def _texts(settings: Settings) -> Hashable:
    return frozenset(
        (path, value)
        for path, value in settings.items()
        if not isinstance(value, int | float) and (path[0] not in _LABELS or path[-1] == "Name")
    )


def _pair_alike(olds: list[_Object], news: list[_Object], looks: dict[_Object, Hashable]) -> list[_Pair]:
    """Where several look the same, their addresses decide: the same name in another module, or the same key."""
    pairs = []
    places: list[Callable[[Change], Hashable]] = [
        lambda change: None,
        lambda change: change.address.removeprefix(_root_module(change)).removeprefix("."),
        lambda change: (change.name, change.index),
        lambda change: (change.module_address, change.index),
    ]
    for place in places:
        groups = defaultdict[Hashable, tuple[list[_Object], list[_Object]]](lambda: ([], []))
        for side, objects in enumerate((olds, news)):
            for each in objects:
                groups[looks[each], place(each.change)][side].append(each)
        pairs += [_Pair(old[0], new[0]) for old, new in groups.values() if len(old) == len(new) == 1]
        paired = {each for pair in pairs for each in pair}
        olds, news = ([each for each in side if each not in paired] for side in (olds, news))
    return pairs


class _References:
    """Which existing objects another one refers to."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @cached_property
    def _dependencies(self) -> dict[str, list[str]]:
        return {stored.address: stored.dependencies for stored in self._plan.refreshed_objects()}

    @cached_property
    def _owners(self) -> dict[str, list[str]]:
        owners = defaultdict(list)
        for change in self._plan.changes:
            attributes = change.change.old() if change.counted else {}
            for identifier in {value for key in ("id", "arn") if isinstance(value := attributes.get(key), str)}:
                owners[identifier].append(change.address)
        return owners

    def parents(self, address: str, identifier: str) -> list[str]:
        """The objects with this id that the object at `address` depends on."""
        if not (needs := self._dependencies.get(address)):
            return []
        return [owner for owner in self._owners.get(identifier, ()) if without_keys(owner) in needs]


class _Doubts:
    """Reasons to think that two objects with equal settings are different objects after all."""

    def __init__(self, pairs: list[_Pair], candidates: list[Change], references: _References) -> None:
        self._pairs, self._references = pairs, references
        self._renamed = {pair.old.change.address: pair for pair in pairs}
        paired = {each.change.address for pair in pairs for each in pair}
        # The types of what is really destroyed or created, by module instance and also by name within it.
        self._unpaired = defaultdict[tuple[str, ...], set[str]](set)
        for change in candidates:
            if change.address not in paired:
                for place in ((), (change.module_address,), (change.module_address, change.name)):
                    self._unpaired[change.kind, *place].add(change.type)

    def remove(self) -> list[_Pair]:
        return [pair for pair in self._pairs if not self._is_doubtful(pair)]

    def _is_doubtful(self, pair: _Pair) -> bool:
        parents = list(self._parents_follow(pair))
        if not all(parents):
            return True
        if pair.is_named:
            return False
        # random_password.user["ada"] and ["bob"] have equal settings, and only the key says whose each is.
        old_keys, new_keys = pair.old.text_keys, pair.new.text_keys
        if old_keys and new_keys and old_keys != new_keys:
            return True
        # With no setting to go by, the unknown ones might come from something that is really new.
        if not pair.new.settings and not parents and self._unpaired["create",]:
            return True
        return self._is_contradicted(pair)

    def _parents_follow(self, pair: _Pair) -> Iterator[bool]:
        """For each reference that the new object does not know yet, whether it will name the old object's parent."""
        for name, value in pair.old.attributes.items():
            if name in ("id", "arn") or (name,) not in pair.new.unknown or not (value and isinstance(value, str)):
                continue
            parents = self._references.parents(pair.old.change.address, value)
            for parent in parents:
                renamed = self._renamed.get(parent)
                yield renamed is not None and self._is_same_parent(renamed, pair)
            # `bucket` in aws_s3_bucket_versioning names a parent even if this state does not manage it.
            if not parents and f"_{_REFERENCE_ENDING.sub('', name)}_" in pair.old.change.type:
                yield False

    def _is_same_parent(self, parent: _Pair, child: _Pair) -> bool:
        """The child's new parent is not in the plan. It is the renamed one if no other could be meant."""
        old, new = parent.old.change, parent.new.change
        if new.type in self._unpaired["create", new.module_address]:
            return False
        same_key_before = old.index == child.old.change.index
        same_key_after = new.index == child.new.change.index
        return old.index is None or new.index is None or same_key_before == same_key_after

    def _is_contradicted(self, pair: _Pair) -> bool:
        """Whether other objects changed their address in the same way and are not renames.

        If the user `leaver` gives way to the user `joiner`, the password `leaver` is not the password `joiner`.
        """
        old, new = pair.old.change, pair.new.change
        if old.module_address != new.module_address:
            return bool(self._unpaired["delete", old.module_address] & self._unpaired["create", new.module_address])
        module = old.module_address
        return bool(self._unpaired["delete", module, old.name] & self._unpaired["create", module, new.name])


def _block(change: Change) -> str:
    return change.address.removesuffix(key_suffix(change.index))


def _root_module(change: Change) -> str:
    return unit_of(change.address) if change.module_address else ""


def _whole(
    plan: Plan,
    pairs: list[tuple[Change, Change]],
    container: Callable[[Change], str],
    is_gone: Callable[[Change], bool],
) -> tuple[list[Rename], list[tuple[Change, Change]]]:
    """Join the pairs that move all of one container to a new one, and return the others as they are."""
    sizes = Counter(container(change) for change in plan.changes if change.counted)
    groups = defaultdict[tuple[str, str], list[tuple[Change, Change]]](list)
    for old, new in pairs:
        groups[container(old), container(new)].append((old, new))
    joined, rest = [], []
    for (source, target), group in groups.items():
        if (
            source
            and target
            and sizes[source] == sizes[target] == len(group)
            and all(is_gone(old) and old.address[len(source) :] == new.address[len(target) :] for old, new in group)
        ):
            joined.append(Rename(source, target, len(group)))
        else:
            rest += group
    return joined, rest
