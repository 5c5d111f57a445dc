"""The values that an expression may have, and operations on all of them at once. `kl.config.evaluator` uses these."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

# Stands for any text in a pattern. No real path can hold it.
ANY_TEXT = "\0"
_MOST_STRINGS = 20_000
_MOST_PATTERNS = 32
_LONGEST_STRING = 4096


class LocalPath(str):
    """A string that was built on `path.module` or its like."""

    __slots__ = ()


class AbsolutePath(LocalPath):
    """One that was built on `abspath`. Its text still starts from the root module, wherever that lies."""

    __slots__ = ()


class Unknown(NamedTuple):
    """A value that only Terraform can compute, or that is `secret`: made from a sensitive or ephemeral value.

    `from_path`: it was made from a local path. `stored`: it is a resource's attribute, and nothing more. `pattern` is
    its text, with ANY_TEXT for what is unknown or secret. `written`: it names the file that a data source writes.
    """

    from_path: bool = False
    stored: bool = False
    secret: bool = False
    pattern: str = ANY_TEXT
    written: bool = False


@dataclass(frozen=True, eq=False)
class Collection:
    """A list, set, map or object. `others` are the members that may be under any key, and `keys` all of its keys.

    Collections share their members, so a walk must enter each only once, or layered locals take exponential time.
    """

    named: Mapping[str, "Alternatives"] = field(default_factory=dict)
    others: "Alternatives" = ()
    keys: "Alternatives" = ()
    is_sequence: bool = False

    @cached_property
    def members(self) -> "Alternatives":
        return union([*self.named.values(), self.others])

    @cached_property
    def as_unknown(self) -> Unknown:
        return unknown_from([self.members])[0]


Value = str | Collection | Unknown | None
Alternatives = Sequence[Value]
UNKNOWN = (Unknown(),)
ABSOLUTE = Unknown(from_path=True, pattern="/" + ANY_TEXT)


def is_relative_path(text: str) -> bool:
    return text.startswith(("./", "../"))


def is_local_path(value: str | Unknown) -> bool:
    if isinstance(value, Unknown):
        return value.from_path
    return isinstance(value, LocalPath) or is_relative_path(value)


def pattern_of(value: str | Collection | Unknown) -> str:
    """Where an absolute path starts is left unknown."""
    if isinstance(value, str):
        return ABSOLUTE.pattern if isinstance(value, AbsolutePath) else str(value)
    return value.pattern if isinstance(value, Unknown) else ANY_TEXT


def leaves(values: Alternatives, name: str = "") -> Iterator[tuple[str, str | Unknown]]:
    """Every string and unknown value at any depth, with the key that it stands under."""
    pending = [(name, values)]
    seen = set()
    for name, values in pending:
        for value in values:
            if isinstance(value, str | Unknown):
                yield name, value
            elif value is not None and (name, value) not in seen:
                seen.add((name, value))
                pending += [(name if key.isdigit() else key, members) for key, members in value.named.items()]
                pending.append((name, value.others))


def union(groups: Iterable[Alternatives]) -> Alternatives:
    # A LocalPath equals the plain string, and must not be dropped in its favour.
    unique = {(type(value), value): value for group in groups for value in group}
    return list(unique.values())


def unknown_from(inputs: Iterable[Alternatives]) -> tuple[Unknown]:
    """The result of an operation that is not followed."""
    values = [each.as_unknown if isinstance(each, Collection) else each for group in inputs for each in group if each]
    secret = any(isinstance(each, Unknown) and each.secret for each in values)
    return (Unknown(from_path=any(map(is_local_path, values)), secret=secret),)


def combine(parts: Sequence[Alternatives], join: Callable[[Sequence[str]], str | None]) -> Alternatives:
    """Apply a function on strings to every choice of its arguments. A null one is an error, so it gives nothing."""
    choices = [[value for value in part if value is not None] for part in parts]
    texts = [[value for value in part if isinstance(value, str)] for part in choices]
    if texts != choices or math.prod(map(len, texts)) > _MOST_STRINGS:
        return unknown_from(parts)
    results: list[Value] = []
    for choice in itertools.product(*texts):
        if (text := join(choice)) is None or len(text) > _LONGEST_STRING:
            return unknown_from(parts)
        start = next((each for each in choice if isinstance(each, LocalPath) and text.startswith(each)), None)
        results.append(text if start is None or isinstance(text, AbsolutePath) else type(start)(text))
    return union([results])


def concatenate(parts: Sequence[Alternatives]) -> Alternatives:
    """The strings of a template. Where a part is unknown, the text around it is kept as a pattern."""
    results = combine(parts, "".join)
    if not results or not isinstance(unknown := results[0], Unknown):
        return results
    choices = [{pattern_of(value) for value in part if value is not None} for part in parts]
    if not 0 < math.prod(map(len, choices)) <= _MOST_PATTERNS:
        return results
    patterns = sorted(map("".join, itertools.product(*choices)))
    return [unknown._replace(pattern=each) if len(each) <= _LONGEST_STRING else unknown for each in patterns]


def entries(collections: Alternatives) -> tuple[Alternatives, Alternatives]:
    """The keys and the members."""
    keys: list[Alternatives] = []
    members: list[Alternatives] = []
    for each in collections:
        if isinstance(each, Collection):
            keys.append(each.keys)
            members.append(each.members)
        elif isinstance(each, Unknown):
            keys.append((Unknown(each.from_path, secret=each.secret),))
            members.append((each,))
    return union(keys), union(members)


def pick(collections: Alternatives, keys: Alternatives) -> Alternatives:
    names = dict.fromkeys(keys) if all(isinstance(key, str) for key in keys) else None
    found: list[Alternatives] = []
    for each in collections:
        if isinstance(each, Unknown):
            found.append((each,))
        elif isinstance(each, Collection) and names is None:
            found.append(each.members)
        elif isinstance(each, Collection) and names is not None:
            fewer = names if len(names) < len(each.named) else each.named
            found += [each.named[key] for key in fewer if key in names and key in each.named and isinstance(key, str)]
            found.append(each.others)
    return union(found)


def list_of(members: Sequence[Alternatives]) -> Collection:
    numbers = [str(number) for number in range(len(members))]
    return Collection(dict(zip(numbers, members, strict=True)), (), numbers, is_sequence=True)


def in_any_order(members: Alternatives, *, is_set: bool = False) -> Collection:
    """A list or a set in which each member can stand at any index."""
    return Collection({}, members, members if is_set else UNKNOWN, is_sequence=True)


def flattened(values: Alternatives) -> Alternatives:
    pending, seen = list(values), set()
    for each in pending:
        if isinstance(each, Collection) and each.is_sequence and each not in seen:
            seen.add(each)
            pending += each.members
    return union([[each for each in pending if each not in seen]])


def object_of(keys: Sequence[Alternatives], members: Sequence[Alternatives]) -> Collection:
    named: dict[str, Alternatives] = {}
    others = []
    for key, values in zip(keys, members, strict=True):
        if len(key) == 1 and isinstance(key[0], str):
            named[key[0]] = union([named.get(key[0], ()), values])
        else:
            others.append(values)
    return Collection(named, union(others), union(keys))


def merge(maps: Alternatives) -> Collection:
    named: dict[str, list[Alternatives]] = {}
    others: list[Alternatives] = []
    for each in maps:
        if isinstance(each, Collection):
            for key, values in each.named.items():
                named.setdefault(key, []).append(values)
            others.append(each.others)
        elif isinstance(each, Unknown):
            others.append((each,))
    return Collection({key: union(groups) for key, groups in named.items()}, union(others), entries(maps)[0])
