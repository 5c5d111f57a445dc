"""Telling when an object's attribute only mirrors other objects of the same state.

A security group lists its rules, and a role its policies, even when each is a resource of its own. These children are
built after the parent was stored, so the next refresh finds the parent "changed". No resource type is named here.
A child is an object that holds the parent's id, and it accounts for a part of the parent whose values it holds too.
A port that was opened by hand has no such child.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from kl.core.addresses import without_keys
from kl.core.state.model import ResourceBlock
from kl.core.state.noise import comparable, scalars, with_canonical_rule, without_blanks
from kl.core.state.sensitive import Values

_IDENTIFIERS = ("id", "arn", "name", "self_link")
# Shorter text, such as "Enabled" or "default", turns up in a child by chance.
_DISTINCTIVE_LENGTH = 8


class StoredObject(NamedTuple):
    """A managed object. `dependencies` are blocks, without keys."""

    address: str
    type: str
    attributes: dict[str, Any]
    dependencies: list[str]


def stored_objects(blocks: Iterable[ResourceBlock]) -> Iterator[StoredObject]:
    for block in blocks:
        for instance in block.instances if block.mode == "managed" else ():
            if not instance.deposed:
                attributes = plain(Values.of_instance(block, instance).tree)
                yield StoredObject(block.address_of(instance), block.type, attributes, instance.dependencies)


def plain(tree: Any) -> dict[str, Any]:
    """A state's attributes with its exact fractions as floats, which is how plans give them."""
    return msgspec.json.Decoder(float_hook=float).decode(msgspec.json.encode(tree)) if isinstance(tree, dict) else {}


class Part(NamedTuple):
    """One element of a list attribute, or of a list inside such an element.

    AWS merges the rules for one port into one element with several addresses. Each address is then a part of its own,
    as `member`, and all of them share the element's `settings`.
    """

    settings: frozenset[tuple[str, Any]]
    member: Any = None


class _Child:
    def __init__(self, stored: StoredObject, parent: StoredObject) -> None:
        self.stored = stored
        self.type_words = _words(stored.type) - _words(parent.type)
        self.by_name = defaultdict[str, set[Any]](set)
        for path, value in scalars(with_canonical_rule(stored.attributes)):
            self.by_name[_last_name(path)].add(comparable(value))
        parent_id = parent.attributes.get("id")
        self.values = set[Any]().union(*self.by_name.values())
        # The first mention of the parent's id only says whose child this is. A second one is a value, and so is `self`.
        mentions = sum(parent_id in values for values in self.by_name.values())
        if mentions < 2 and stored.attributes.get("self") is not True:
            self.values.discard(parent_id)

    def holds(self, part: Part) -> bool:
        if part.member is not None and part.member not in self.values:
            return False
        says_something = part.member is not None or any(value for _, value in part.settings)
        return says_something and all(self._holds_setting(name, value) for name, value in part.settings)

    def _holds_setting(self, name: str, value: Any) -> bool:
        """By name if the child has that name, so that ports 0-443 are not taken for its 443-443."""
        if name in self.by_name:
            return any(value == own or not (value or own) for own in self.by_name[name])
        return not value or (value is not True and value in self.values)

    def names(self, attribute: str) -> bool:
        """Whether the child says that it belongs in this attribute: by its type, a value or a switch."""
        return attribute in self.type_words or attribute in self.values or True in self.by_name.get(attribute, ())

    def disowns(self, attribute: str) -> bool:
        """Whether the child says that it does not belong in this attribute, as `egress = false` does."""
        return self.by_name.get(attribute) == {False}


class Mirrors:
    """`objects` gives the state's objects. It is called only once there is something to explain."""

    def __init__(self, objects: Callable[[], Iterable[StoredObject]]) -> None:
        self._objects = objects

    @cached_property
    def _mentions(self) -> dict[str, list[tuple[StoredObject, str]]]:
        """For each text, the objects that hold it and under what name."""
        mentions = defaultdict(list)
        for stored in self._objects():
            for path, value in scalars(stored.attributes):
                if isinstance(value, str) and value and path != ("id",):
                    mentions[value].append((stored, _last_name(path)))
        return mentions

    def family(self, parent: StoredObject) -> "Family":
        found = {}
        for key in _IDENTIFIERS:
            identifier = parent.attributes.get(key)
            for stored, name in self._mentions.get(identifier, ()) if isinstance(identifier, str) else ():
                if stored.address not in found and _is_link(stored, name, parent):
                    found[stored.address] = _Child(stored, parent)
        return Family(parent, list(found.values()))


def _is_link(stored: StoredObject, name: str, parent: StoredObject) -> bool:
    """Whether holding the parent's id under `name` makes this object its child."""
    if stored.type == parent.type:
        return False
    # A rule with `source_security_group_id` beside `security_group_id` is a child of the second group only.
    plainer = (other for other in stored.attributes if other not in _IDENTIFIERS and name.endswith(f"_{other}"))
    if any(stored.attributes[other] for other in plainer):
        return False
    # A user and a role can have the same name, so the name alone proves nothing.
    return without_keys(parent.address) in stored.dependencies or bool(_words(name) & _words(parent.type))


class Family:
    """An object as it is now, with its children."""

    def __init__(self, parent: StoredObject, children: list[_Child]) -> None:
        self._parent, self._children = parent, children
        self._now = parent.attributes

    def explains(self, attribute: str, old: dict[str, Any]) -> bool:
        """Whether children account for all that this attribute has gained since `old`. See `has_lost` for the rest."""
        before, now = old.get(attribute), self._now.get(attribute)
        if without_blanks(now) is None:
            return not isinstance(before, dict)
        if self.is_delegated(attribute):
            return True
        if isinstance(now, list):
            return all(self._holds(attribute, part) for part in self.parts(now) - self.parts(before))
        if isinstance(now, str):
            return self._holds_text(attribute, before) or self._is_derived(attribute, old)
        return self._is_count(attribute)

    def unexplained(self, attribute: str, value: Any) -> Any:
        """What no child accounts for in the attribute's present value: some elements of a list, or all or nothing."""
        if isinstance(value, list) and not self.is_delegated(attribute):
            return [each for each in value if not all(self._holds(attribute, part) for part in self.parts([each]))]
        return None if self.explains(attribute, self._now) else value

    def has_lost(self, attribute: str, old: dict[str, Any]) -> bool:
        """Whether part of this attribute is gone with nothing in its place, as after a child was destroyed."""
        before, now = old.get(attribute), self._now.get(attribute)
        if self.is_delegated(attribute):
            return False
        if isinstance(before, list):
            return len(self.parts(before) - self.parts(now)) > len(self.parts(now) - self.parts(before))
        return without_blanks(now) is None

    def is_delegated(self, attribute: str) -> bool:
        """Whether one child manages the whole attribute, as a bucket's versioning resource manages `versioning`.

        It has the parent's own id, so there can be no second one, and any outside change shows on the child itself.
        """
        subject = attribute.partition("_")[0]
        ids = (child.stored.attributes.get("id") for child in self._children if subject in child.type_words)
        return bool(self._now.get("id")) and self._now["id"] in ids

    def parts(self, value: Any) -> set[Part]:
        parts = set()
        for element in value if isinstance(value, list) else ():
            settings, members = set(), []
            for path, scalar in scalars(with_canonical_rule(element)):
                if path == ("self",):  # Short for the parent's own id among the members.
                    scalar, path = self._now.get("id") if scalar else None, ()
                if path and isinstance(path[-1], str):
                    settings.add((path[-1], comparable(scalar) or None))
                elif scalar is not None:
                    members.append(comparable(scalar))
            parts |= {Part(frozenset(settings), member) for member in members or [None]}
        return parts

    def _holds(self, attribute: str, part: Part) -> bool:
        """One child accounts for one attribute: a rule that lets all traffic out is no reason to let it in."""
        rivals = [name for name, parts in self._list_parts.items() if name != attribute and part in parts]
        holders = [child for child in self._children if child.holds(part) and not child.disowns(attribute)]
        if any(child.names(attribute) for child in holders):
            return True
        others = [name for name in self._list_parts if name != attribute]
        undecided = [child for child in holders if not any(map(child.names, others))]
        # Where the children do not say which attribute is theirs, there must be one for each that has this part.
        contested = [
            name
            for name in rivals
            if not any(child.holds(part) and child.names(name) for child in self._children)
            and not all(child.disowns(name) for child in undecided)
        ]
        return len(undecided) > (len(contested) if part.settings else 0)

    @cached_property
    def _list_parts(self) -> dict[str, set[Part]]:
        return {name: self.parts(value) for name, value in self._now.items() if isinstance(value, list)}

    def _holds_text(self, attribute: str, before: Any) -> bool:
        text = self._now[attribute]
        value = comparable(text)
        for child in self._children:
            if len(text) >= _DISTINCTIVE_LENGTH and value in child.values:
                return True
            if any(value in held and _words(name) & _words(attribute) for name, held in child.by_name.items()):
                return True
            # The child has a place for the value, but its API does not report it, as with a NAT gateway's address.
            if not before and any(child.by_name.get(name) == {None} for name in (attribute, f"{attribute}_id")):
                return True
        return False

    def _is_derived(self, attribute: str, old: dict[str, Any]) -> bool:
        """Whether the text spells out another one that a child explains, as ip-10-0-0-7.ec2.internal does 10.0.0.7."""
        return any(
            name != attribute
            and isinstance(value, str)
            and len(value) >= _DISTINCTIVE_LENGTH
            and value != old.get(name)
            and _dashed(value) in _dashed(self._now[attribute])
            and self._holds_text(name, old.get(name))
            for name, value in self._now.items()
        )

    def _is_count(self, attribute: str) -> bool:
        """Whether it is the number of children of some kind, as `attachment_count` is of attachments."""
        subject = attribute.removesuffix("_count")
        count = sum(subject in child.type_words for child in self._children)
        return subject != attribute and count > 0 and count == self._now[attribute]


def _words(name: str) -> set[str]:
    return set(name.split("_"))


def _last_name(path: tuple[str | int, ...]) -> str:
    return next((step for step in reversed(path) if isinstance(step, str)), "")


def _dashed(text: str) -> str:
    return re.sub(r"\W", "-", text)
