"""Every value that an expression could have, as far as that is needed to tell which files it names.

This is no evaluator. It ignores conditions and gives both branches, so it may give too many values but never too few.
What it cannot follow is Unknown, and the caller then plans the block every time.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from kl.changed.facts import Binding, Site, is_relative_path, loop_bindings
from kl.config.syntax import NULL, QUOTED, Node, parse_expression
from kl.core.slicing.units import ModulePath, Unit

_MOST_VALUES = 20_000
_PLAIN_LITERAL = re.compile(r"0|[1-9]\d*|true|false")
_SAME_VALUE = frozenset({"tostring", "tomap", "sensitive", "nonsensitive", "try", "coalesce", "coalescelist"})
_SAME_MEMBERS = frozenset({"toset", "tolist", "concat", "distinct", "compact", "sort", "setunion", "values", "reverse"})
_MANY_ARGUMENTS = frozenset({"merge", "concat", "setunion", "try", "coalesce", "coalescelist"})
_NOT_A_PATH = re.compile(r"file.*|templatefile|.*encode|.*sha\d+|md5|length|can|contains")


class LocalPath(str):
    """A string that was built on `path.module` or its like."""

    __slots__ = ()


class Unknown(NamedTuple):
    """`from_path`: it was made from a local path. `stored`: it is a resource's attribute, and nothing more."""

    from_path: bool = False
    stored: bool = False


@dataclass(frozen=True, eq=False)
class Collection:
    """A list, set, map or object. `others` are the members that may be under any key, and `keys` all of its keys."""

    named: Mapping[str, "Possible"] = field(default_factory=dict)
    others: "Possible" = ()
    keys: "Possible" = ()

    @property
    def members(self) -> "Possible":
        return _union([*self.named.values(), self.others])


Value = str | Collection | Unknown | None
Possible = Sequence[Value]
Names = Mapping[str, Possible]
_UNKNOWN: Possible = (Unknown(),)


class Configuration(Protocol):
    workspace: str

    def bodies(self, unit: Unit) -> Sequence[Node]:
        """A block's body, or a local's value: several where it is overridden, and none where it is not declared."""

    def given(self, variable: Unit) -> Sequence[Node]:
        """What a variable is set to: by the user in the root module, and by the call in any other."""

    def place(self, module: ModulePath) -> str:
        """The value of `path.module`."""

    def matching(self, directory: str, pattern: str) -> Sequence[str] | None:
        """At least the files that `fileset` finds. None if there are too many to list."""


def leaves(values: Possible, name: str = "") -> Iterator[tuple[str, str | Unknown]]:
    """Every string and unknown value at any depth, with the key that it stands under."""
    for value in values:
        if isinstance(value, Collection):
            for key, members in value.named.items():
                yield from leaves(members, name if key.isdigit() else key)
            yield from leaves(value.others, name)
        elif value is not None:
            yield name, value


def is_local_path(value: str | Unknown) -> bool:
    if isinstance(value, Unknown):
        return value.from_path
    return isinstance(value, LocalPath) or is_relative_path(value)


class Values:
    def __init__(self, configuration: Configuration) -> None:
        self._configuration = configuration
        self._known: dict[Unit, Possible] = {}

    def at(self, unit: Unit, site: Site) -> Possible:
        """For an expression that is written in this unit's block."""
        scope = _Scope(self, self._configuration, unit)
        return scope.of(site.node, scope.bind(site.bindings, {}))

    def of_unit(self, unit: Unit) -> Possible:
        if unit not in self._known:
            # Only a faulty configuration comes back here before the value is known.
            self._known[unit] = _UNKNOWN
            self._known[unit] = self._variable(unit) if unit.kind == "var" else self._written(unit)
        return self._known[unit]

    def _written(self, unit: Unit) -> Possible:
        bodies = self._configuration.bodies(unit)
        nodes = bodies if unit.kind == "local" else _arguments(bodies, "value")
        return _union(self.at(unit, Site(node, ())) for node in nodes) if nodes else _UNKNOWN

    def _variable(self, unit: Unit) -> Possible:
        bodies, given = self._configuration.bodies(unit), self._configuration.given(unit)
        values = _union(self.at(unit.call if unit.module else unit, Site(node, ())) for node in given)
        if not given or None in values:
            values = _union([values, *(self.at(unit, Site(node, ())) for node in _arguments(bodies, "default"))])
        for type_ in _arguments(bodies, "type"):
            # JSON writes a type as a string.
            written = parse_expression(type_.children[0].text) if type_.kind == "template" and type_.children else type_
            values = self._converted(unit, values, written)
        # A call with no instance gives its variables no value at all.
        return values if values or given else _UNKNOWN

    def _converted(self, variable: Unit, values: Possible, type_: Node) -> Possible:
        """A type can fill in `optional` attributes, and turn a list into a set, whose keys are its members."""
        while type_.kind == "brackets":
            type_ = type_.children[0]
        if type_.kind != "call" or not type_.children:
            return values
        inner, *default = type_.children
        if type_.text == "optional":
            defaults = [self.at(variable, Site(node, ())) for node in default]
            return self._converted(variable, _union([values, *(defaults or [[None]])]), inner)
        return [self._collection(variable, each, type_) if isinstance(each, Collection) else each for each in values]

    def _collection(self, variable: Unit, given: Collection, type_: Node) -> Value:
        inner = type_.children[0]
        if type_.text in ("list", "map", "set"):
            named = {key: self._converted(variable, members, inner) for key, members in given.named.items()}
            others = self._converted(variable, given.others, inner)
            members = _union([*named.values(), others])
            if type_.text == "set":
                return Collection({}, members, members)
            # A set that becomes a list gets numbers as its keys.
            return Collection(named, others, _union([given.keys, _UNKNOWN]) if type_.text == "list" else given.keys)
        if type_.text == "object" and inner.kind == "object":
            names = ["".join(each.text for each in key.children) for key in inner.children[::2]]
            attributes = {
                name: self._converted(variable, _pick([given], [name]), attribute)
                for name, attribute in zip(names, inner.children[1::2], strict=True)
            }
            return Collection(attributes, (), names)
        return _unknown([[given]])[0]


class _Scope:
    def __init__(self, values: Values, configuration: Configuration, unit: Unit) -> None:
        self._values = values
        self._configuration = configuration
        self._unit = unit

    def bind(self, bindings: Iterable[Binding], names: Names) -> Names:
        for name, part, collection in bindings:
            keys, members = _entries(self.of(collection, names) if collection else _UNKNOWN)
            both = (Collection({"key": keys, "value": members}),)
            names = {**names, name: keys if part == "key" else members if part == "value" else both}
        return names

    def of(self, node: Node, names: Names) -> Possible:
        kind, children = node.kind, node.children
        if kind == "literal":
            return (None,) if node == NULL else (node.text,) if _PLAIN_LITERAL.fullmatch(node.text) else _UNKNOWN
        if kind == "text":
            return (node.text,)
        if kind == "name":
            return self._name(node.text, names)
        if kind == "attribute":
            return self._attribute(node, names)
        if kind == "for":
            outer = names
            for binding in loop_bindings(node):
                names = {**names, binding.name: self.bind([binding], outer)[binding.name]}
            return [_any_order(each) for each in self.of(children[1], names)]
        if kind == "operation" and node.text != "...":
            return _UNKNOWN
        parts = [self.of(child, names) for child in (children[1:] if kind == "conditional" else children)]
        if kind in ("conditional", "brackets") or (kind == "interpolation" and "~" not in node.text):
            return _union(parts)
        if kind == "template" and node.text == QUOTED:
            only_a_value = len(children) == 1 and children[0].kind == "interpolation"
            return parts[0] if only_a_value else _combine(parts, "".join)
        if kind == "index":
            return _pick(parts[0], parts[1])
        if kind == "tuple":
            numbers = [str(number) for number in range(len(parts))]
            return (Collection(dict(zip(numbers, parts, strict=True)), (), numbers),)
        if kind == "object":
            return (_object(parts[::2], parts[1::2]),)
        if kind == "call" and not any(child.text == "..." for child in children):
            return self._call(node.text, parts)
        return _unknown(parts)

    def _name(self, name: str, names: Names) -> Possible:
        if name in names:
            return names[name]
        if name != "each":
            return (Unknown(stored=name not in ("count", "terraform", "tofu", "module", "var", "local", "path")),)
        collections = _arguments(self._configuration.bodies(self._unit), "for_each")
        own = {"each": _UNKNOWN}
        if not collections:
            return _UNKNOWN
        keys, members = _entries([_as_set(value) for node in collections for value in self.of(node, own)])
        return (Collection({"key": keys, "value": members}),)

    def _attribute(self, node: Node, names: Names) -> Possible:
        base, module = node.children[0], self._unit.module
        if base.kind == "name" and base.text not in names:
            if base.text in ("var", "local"):
                return self._values.of_unit(Unit(module, f"{base.text}.{node.text}"))
            if base.text in ("terraform", "tofu") and node.text == "workspace":
                return (self._configuration.workspace,)
            if base.text == "path":
                place = self._configuration.place(module) if node.text == "module" else "."
                return _unknown([[LocalPath()]]) if node.text == "cwd" else (LocalPath(place),)
        call = base.children[0] if base.kind == "index" else base
        if call.kind == "attribute" and call.children[0] == Node("name", "module") and "module" not in names:
            unit = Unit(module, f"module.{call.text}")
            if self._configuration.bodies(unit):
                return self._values.of_unit(Unit(unit.called, f"output.{node.text}"))
        return _pick(self.of(base, names), (node.text,))

    def _call(self, name: str, arguments: list[Possible]) -> Possible:
        if not arguments or (len(arguments) > 1 and name in (_SAME_VALUE | _SAME_MEMBERS) - _MANY_ARGUMENTS):
            return _UNKNOWN
        if name in _SAME_VALUE:
            return _union(arguments)
        if name in _SAME_MEMBERS:
            members = _entries(_union(arguments))[1]
            return (Collection({}, members, members if name in ("toset", "setunion") else _UNKNOWN),)
        if name == "merge":
            return _union(arguments) if len(arguments) == 1 else (_merged(_union(arguments)),)
        if name == "lookup" and len(arguments) > 1:
            return _union([_pick(arguments[0], arguments[1]), *arguments[2:]])
        if name == "abspath":
            return _combine(arguments, lambda texts: LocalPath(texts[0]))
        if name == "pathexpand":
            return _combine(arguments, lambda texts: texts[0])
        if name == "basename":
            return _UNKNOWN
        if name == "format":
            return _combine(arguments, _format)
        if name == "fileset" and len(arguments) == 2:
            return self._fileset(arguments[0], arguments[1])
        return _UNKNOWN if _NOT_A_PATH.fullmatch(name) else _unknown(arguments)

    def _fileset(self, directories: Possible, patterns: Possible) -> Possible:
        found: list[Value] = []
        for directory, pattern in itertools.product(directories, patterns):
            if directory is None or pattern is None:
                continue
            if not isinstance(directory, str) or not isinstance(pattern, str):
                return _UNKNOWN
            if (files := self._configuration.matching(directory, pattern)) is None:
                return _UNKNOWN
            found += files
        return (Collection({}, found, found),)


def _arguments(bodies: Iterable[Node], name: str) -> list[Node]:
    return [node for body in bodies if (node := body.argument(name))]


def _union(groups: Iterable[Possible]) -> Possible:
    # A LocalPath equals the plain string, and must not be dropped in its favour.
    unique = {(type(value), value): value for group in groups for value in group}
    return list(unique.values())


def _unknown(inputs: Iterable[Possible]) -> Possible:
    return (Unknown(from_path=any(is_local_path(leaf) for values in inputs for _, leaf in leaves(values))),)


def _combine(parts: Sequence[Possible], join: Callable[[Sequence[str]], str | None]) -> Possible:
    """Apply a function on strings to every choice of its arguments. A null one is an error, so it gives nothing."""
    choices = [[value for value in part if value is not None] for part in parts]
    texts = [[value for value in part if isinstance(value, str)] for part in choices]
    count = 1
    for part in texts:
        count *= len(part)
    if texts != choices or count > _MOST_VALUES:
        return _unknown(parts)
    results: list[Value] = []
    for choice in itertools.product(*texts):
        if (text := join(choice)) is None:
            return _unknown(parts)
        starts_at_path = any(isinstance(each, LocalPath) and text.startswith(each) for each in choice)
        results.append(LocalPath(text) if starts_at_path else text)
    return _union([results])


def _format(texts: Sequence[str]) -> str | None:
    layout, *values = texts
    return layout % tuple(values) if layout.count("%") == layout.count("%s") == len(values) else None


def _entries(collections: Possible) -> tuple[Possible, Possible]:
    """The keys and the members."""
    keys: list[Possible] = []
    members: list[Possible] = []
    for each in collections:
        if isinstance(each, Collection):
            keys.append(each.keys)
            members.append(each.members)
        elif isinstance(each, Unknown):
            keys.append((Unknown(each.from_path),))
            members.append((each,))
    return _union(keys), _union(members)


def _as_set(value: Value) -> Value:
    """A list can only reach `for_each` as a set, which `on ? ["a"] : toset([])` makes of it with no function."""
    if isinstance(value, Collection) and "0" in value.named:
        return Collection({}, value.members, _union([value.keys, value.members]))
    return value


def _pick(collections: Possible, keys: Possible) -> Possible:
    found: list[Possible] = []
    for each in collections:
        if isinstance(each, Unknown):
            found.append((each,))
        elif isinstance(each, Collection):
            if all(isinstance(key, str) for key in keys):
                found += [each.named.get(str(key), ()) for key in keys]
                found.append(each.others)
            else:
                found.append(each.members)
    return _union(found)


def _object(keys: Sequence[Possible], members: Sequence[Possible]) -> Collection:
    named: dict[str, Possible] = {}
    others = []
    for key, values in zip(keys, members, strict=True):
        if len(key) == 1 and isinstance(key[0], str):
            named[key[0]] = _union([named.get(key[0], ()), values])
        else:
            others.append(values)
    return Collection(named, _union(others), _union(keys))


def _merged(maps: Possible) -> Collection:
    named: dict[str, Possible] = {}
    others: list[Possible] = []
    for each in maps:
        if isinstance(each, Collection):
            named |= {key: _union([named.get(key, ()), values]) for key, values in each.named.items()}
            others.append(each.others)
        elif isinstance(each, Unknown):
            others.append((each,))
    return Collection(named, _union(others), _entries(maps)[0])


def _any_order(result: Value) -> Value:
    """The result of a loop. In a list, a member can stand at any index."""
    assert isinstance(result, Collection)
    is_list = list(result.keys) == ["0"]
    return Collection({}, result.members, _UNKNOWN) if is_list else result
