"""Following an outside change after an apply has written it into the state, where a refresh no longer finds it.

What is kept of a change is the digests of what it added to an attribute and of what it took away. The change is over
when what it added is gone, or when a separate resource or the configuration accounts for it.
"""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from kl.core.api.drift import UnacceptedChange
from kl.core.state import noise
from kl.core.state.mirrors import Family, Mirrors, StoredObject
from kl.plan.findings import Drift, Finding, OutsideChange, find_drift
from kl.plan.model import Plan

NamePath = tuple[str, ...]
# Whether the configuration of the object at an address decides the value at a path.
IsConfigured = Callable[[str, NamePath], bool]


class Tracked(NamedTuple):
    """`drift` is the plan's, with the earlier changes that still stand and without the reverts of earlier changes."""

    drift: Drift
    unaccepted: list[UnacceptedChange]


def track(plan: Plan, earlier: Sequence[UnacceptedChange], is_configured: IsConfigured) -> Tracked:
    """An earlier change of an object that the plan does not hold is left out."""
    drift = find_drift(plan)
    recorded = {(each.finding.address, name) for each in drift.changes for name in each.recorded}
    if not (earlier or recorded):
        return Tracked(drift, [])
    objects = {each.address: each for each in plan.refreshed_objects()}
    mirrors = Mirrors(objects.values)
    stored = {change.address: change.change.old() for change in plan.drift if not change.deposed}
    known = {change.key: change for change in _at_current_addresses(earlier, objects)}
    kept, standing, reverted = [], set(), set()
    for key in sorted(known.keys() | recorded):
        address, name = key
        if (current := objects.get(address)) is None:
            continue
        attribute = _Attribute(current, name, stored.get(address, current.attributes), mirrors.family(current))
        change = known.get(key) or UnacceptedChange(address, name, attribute.identity)
        is_revert = key in known and attribute.only_reverts(change)
        change = attribute.with_new_difference(change) if key in recorded else change
        # `tags_all` is `tags` with the provider's default tags.
        paths = [(name.removesuffix("_all"), *path) for path in attribute.standing_paths(change)]
        if not all(is_configured(address, path) for path in paths):
            standing.add(key)
        elif is_revert:
            reverted.add(key)
        # One that is in the configuration is kept, since this may be a branch that is never merged. So is a revert:
        # until an apply records it, every refresh finds it, and would take it for a new change.
        if paths or is_revert:
            kept.append(change)
    return Tracked(_adjusted(drift, standing, reverted), kept)


def _at_current_addresses(
    earlier: Sequence[UnacceptedChange], objects: dict[str, StoredObject]
) -> Iterator[UnacceptedChange]:
    """A change follows its object when that is moved, and ends when that is replaced."""
    addresses = defaultdict(list)
    for each in objects.values() if earlier else ():
        addresses[_identity(each)].append(each.address)
    for change in earlier:
        if found := addresses.get(change.identity):
            yield change if change.address in found else replace(change, address=found[0])


def _identity(stored: StoredObject) -> str:
    return _digest((stored.type, stored.attributes.get("id") or stored.address))


class _Attribute:
    """One attribute of one object, as the state has it and as it is now."""

    def __init__(self, current: StoredObject, name: str, stored: dict[str, Any], family: Family) -> None:
        self.identity = _identity(current)
        # The server does not learn the id of an object in an encrypted state, so it cannot test guesses at a value.
        self._salt = (current.attributes.get("id"), name)
        self._family = family
        before, now = (noise.without_counters(side).get(name) for side in (stored, current.attributes))
        self._before, self._now = self._digests(before), self._digests(now)
        self._keys_before, self._keys_now = self._key_digests(before), self._key_digests(now)
        self._unexplained = self._digests(family.unexplained(name, now))

    def _digests(self, value: Any) -> dict[str, tuple[NamePath, Any]]:
        """Each scalar, and each element of a list as a whole: a new rule may only combine values that others have."""
        found: dict[str, tuple[NamePath, Any]] = {}
        for path, scalar in noise.scalars(noise.without_blanks(value)):
            if scalar is not None:
                names = tuple(step for step in path if isinstance(step, str))
                found[_digest((self._salt, names, noise.comparable(scalar)))] = (names, scalar)
        for part in self._family.parts(value):
            settings = frozenset(setting for setting in part.settings if setting[1] is not None)
            found[_digest((self._salt, settings, part.member))] = ((), None)
        return found

    def _key_digests(self, value: Any) -> set[str]:
        return {_digest((self._salt, key)) for key in value} if isinstance(value, dict) else set()

    def with_new_difference(self, change: UnacceptedChange) -> UnacceptedChange:
        added = self._unexplained.keys() - self._before.keys() - change.removed
        removed = self._before.keys() - self._now.keys() - change.added
        # A key that the earlier change added is no loss.
        lost_keys = self._keys_before - self._keys_now - change.added
        new_keys = self._keys_now - self._keys_before - change.lost_keys
        return replace(
            change,
            added=change.added | added | new_keys,
            removed=change.removed | removed,
            lost_keys=change.lost_keys | lost_keys,
        )

    def only_reverts(self, change: UnacceptedChange) -> bool:
        gained, lost = self._unexplained.keys() - self._before.keys(), self._before.keys() - self._now.keys()
        return bool(lost & change.added or gained) and gained <= change.removed

    def standing_paths(self, change: UnacceptedChange) -> set[NamePath]:
        """The places inside the attribute where the change is still in effect."""
        present = [self._unexplained[digest] for digest in change.added & self._unexplained.keys()]
        # A new block comes with a false or a 0 for each setting that it leaves out.
        paths = {path for path, value in present if value} or {path for path, _ in present}
        return paths | ({()} if change.lost_keys - self._keys_now else set())


def _digest(value: Any) -> str:
    return hashlib.blake2b(_spelling(value).encode(errors="surrogatepass"), digest_size=8).hexdigest()


def _spelling(value: Any) -> str:
    """The same in every process and from both plan readers, which `repr` is not."""
    if isinstance(value, frozenset):
        return f"{{{','.join(sorted(map(_spelling, value)))}}}"
    if isinstance(value, tuple):
        return f"({','.join(map(_spelling, value))})"
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _adjusted(drift: Drift, standing: set[tuple[str, str]], reverted: set[tuple[str, str]]) -> Drift:
    by_address = defaultdict[str, set[str]](set)
    for address, name in standing:
        by_address[address].add(name)
    changes: list[OutsideChange] = []
    for change in drift.changes:
        address = change.finding.address
        if change.finding.action == "deleted":
            changes.append(change)
            continue
        undone = set(change.finding.attributes) - set(change.recorded)
        recorded = {name for name in change.recorded if (address, name) not in reverted}
        changes += _outside_change(address, undone, recorded, by_address.pop(address, set()))
    for address, names in sorted(by_address.items()):
        changes += _outside_change(address, set(), set(), names)
    lost = [
        replace(finding, attributes=left)
        for finding in drift.lost
        if (left := tuple(name for name in finding.attributes if (finding.address, name) not in reverted))
    ]
    return Drift(changes, lost)


def _outside_change(address: str, undone: set[str], recorded: set[str], standing: set[str]) -> list[OutsideChange]:
    staying = recorded | (standing - undone)
    if not (undone or staying):
        return []
    finding = Finding(address, "changed", tuple(sorted(undone | staying)))
    return [OutsideChange(finding, not staying, tuple(sorted(staying)), is_stored=not (undone or recorded))]
