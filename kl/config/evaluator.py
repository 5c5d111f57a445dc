"""Every value that an expression could have, as far as that is needed to tell which files and addresses it names.

Conditions are ignored and both branches are given, so there may be too many values but never too few. What cannot be
followed is Unknown. So is a sensitive or ephemeral value, which therefore reaches no message and no stored note.
"""

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from kl.config import providers
from kl.config.alternatives import (
    ABSOLUTE,
    UNKNOWN,
    AbsolutePath,
    Alternatives,
    Collection,
    LocalPath,
    Unknown,
    Value,
    combine,
    concatenate,
    entries,
    is_local_path,
    leaves,
    merge,
    object_of,
    pick,
    union,
    unknown_from,
)
from kl.config.modules import Tree
from kl.config.references import Binding, Site, loop_bindings
from kl.config.syntax import QUOTED, Node, members, unwrapped
from kl.config.variables import may_be_set
from kl.core.slicing.units import Unit
from kl.errors import InvalidInputError

# Steps of work: a few seconds' worth, and a share for each question, so that size alone never uses them up.
_BUDGET = 3_000_000
_BUDGET_PER_QUESTION = 200
_PLAIN_LITERAL = re.compile(r"0|[1-9]\d*|true|false")
_SAME_VALUE = frozenset({"tostring", "tomap", "nonsensitive", "try", "coalesce", "coalescelist"})
_SAME_MEMBERS = frozenset({"toset", "tolist", "concat", "distinct", "compact", "sort", "setunion", "values", "reverse"})
_MANY_ARGUMENTS = frozenset({"merge", "concat", "setunion", "try", "coalesce", "coalescelist"})
_NOT_A_PATH = re.compile(r"file.*|templatefile|.*encode|.*sha\d+|md5|length|can|contains")
_NOT_STORED = ("count", "terraform", "tofu", "module", "var", "local", "path")

Names = Mapping[str, Alternatives]


class TooComplexError(InvalidInputError):
    def __init__(self) -> None:
        super().__init__("The configuration's values are too deeply layered for kl to follow.")


class RunValues(NamedTuple):
    """What a run adds to the code. None stands for what is not known.

    `fileset` gives at least the files that the function finds, from a directory and a pattern.
    """

    variables: Mapping[str, Node] | None = None
    workspace: str | None = None
    fileset: Callable[[str, str], Sequence[str] | None] | None = None


class Evaluator:
    """Each variable, local and output is worked out once. Past a budget of work, it raises TooComplexError."""

    def __init__(self, tree: Tree, run: RunValues | None = None) -> None:
        self.tree = tree
        self.run = run or RunValues()
        self._known: dict[Unit, Alternatives] = {}
        self._conversions: dict[tuple[Collection, int], tuple[Node, Value]] = {}
        self._budget = _BUDGET

    def at(self, unit: Unit, site: Site) -> Alternatives:
        """For an expression that is written in this unit's block."""
        self._budget += _BUDGET_PER_QUESTION
        try:
            scope = _Scope(self, unit)
            return scope.of(site.node, scope.bind(site.bindings, {}))
        except RecursionError:
            raise TooComplexError from None

    def leaves(self, values: Alternatives, name: str) -> list[tuple[str, str | Unknown]]:
        found = list(leaves(values, name))
        self.spend(len(found))
        return found

    def spend(self, steps: int) -> None:
        self._budget -= steps
        if self._budget < 0:
            raise TooComplexError

    def of_unit(self, unit: Unit) -> Alternatives:
        if unit not in self._known:
            # Only a faulty configuration comes back here before the value is known.
            self._known[unit] = UNKNOWN
            if self.tree.code(unit):
                self._known[unit] = self._variable(unit) if unit.kind == "var" else self._local_or_output(unit)
        return self._known[unit]

    def hidden(self, values: Alternatives) -> Alternatives:
        """What is left of a secret: whether it is empty, and whether it may hold a path."""
        empty = [each for each in values if each in (None, "")]
        if len(empty) == len(values):
            return empty
        from_path = any(is_local_path(each) or providers.may_be_a_path(key) for key, each in self.leaves(values, ""))
        return [*empty, Unknown(from_path, secret=True)]

    def _all(self, unit: Unit, nodes: Iterable[Node | None]) -> Alternatives:
        return union([self.at(unit, Site(node)) for node in nodes if node])

    def _local_or_output(self, unit: Unit) -> Alternatives:
        if unit.kind == "local":
            return self._all(unit, self.tree.code(unit)[-1:])
        body = self.tree.body(unit)
        values = self._all(unit, [body.argument("value")])
        return self.hidden(values) if may_be_set(body, "sensitive") or may_be_set(body, "ephemeral") else values

    def _variable(self, unit: Unit) -> Alternatives:
        variable = self.tree.variable(unit)
        if not unit.module and self.run.variables is None:
            return (Unknown(secret=variable.is_secret),)
        given = self.tree.argument(unit) if unit.module else (self.run.variables or {}).get(variable.name)
        values = self._all(unit.call if unit.module else unit, [given])
        if not given or None in values:
            values = union([values, self._all(unit, [variable.default])])
        if variable.type:
            values = self._converted(unit, values, variable.type)
        # A call with no instance gives its variables no value at all.
        values = values if values or given else UNKNOWN
        return self.hidden(values) if variable.is_secret else values

    def _converted(self, variable: Unit, values: Alternatives, type_: Node) -> Alternatives:
        """A type can fill in `optional` attributes, and turn a list into a set, whose keys are its members."""
        if (type_ := unwrapped(type_)).kind != "call" or not type_.children:
            return values
        self.spend(len(values))
        inner, *default = type_.children
        if type_.text == "optional":
            return self._converted(variable, union([values, self._all(variable, default) or [None]]), inner)
        for each in values:
            # The type is kept, so that no other node can get its id.
            if isinstance(each, Collection) and (each, id(type_)) not in self._conversions:
                self._conversions[each, id(type_)] = type_, self._collection(variable, each, type_)
        return [self._conversions[each, id(type_)][1] if isinstance(each, Collection) else each for each in values]

    def _collection(self, variable: Unit, given: Collection, type_: Node) -> Value:
        inner = type_.children[0]
        if type_.text in ("list", "map", "set"):
            named = {key: self._converted(variable, values, inner) for key, values in given.named.items()}
            others = self._converted(variable, given.others, inner)
            if type_.text == "set":
                everything = union([*named.values(), others])
                return Collection({}, everything, everything)
            # A set that becomes a list gets numbers as its keys.
            return Collection(named, others, union([given.keys, UNKNOWN]) if type_.text == "list" else given.keys)
        if type_.text == "object" and (types := members(inner)) is not None:
            named = {name: self._converted(variable, pick([given], [name]), each) for name, each in types.items()}
            return Collection(named, (), list(types))
        return given.as_unknown


class _Scope:
    def __init__(self, evaluator: Evaluator, unit: Unit) -> None:
        self._evaluator = evaluator
        self._tree = evaluator.tree
        self._unit = unit

    def bind(self, bindings: Iterable[Binding], names: Names) -> Names:
        for _, loop in itertools.groupby(bindings, key=lambda each: id(each.collection)):
            bound = list(loop)
            keys, values = entries(self.of(bound[0].collection, names) if bound[0].collection else UNKNOWN)
            parts = {"key": keys, "value": values, "both": (Collection({"key": keys, "value": values}),)}
            names = {**names, **{each.name: parts[each.part] for each in bound}}
        return names

    def of(self, node: Node, names: Names) -> Alternatives:
        values = self._of(node, names)
        self._evaluator.spend(1 + len(values))
        return values

    def _of(self, node: Node, names: Names) -> Alternatives:
        kind, children = node.kind, node.children
        if kind == "literal":
            return (None,) if node.text == "null" else (node.text,) if _PLAIN_LITERAL.fullmatch(node.text) else UNKNOWN
        if kind == "text":
            return (node.text,)
        if kind == "name":
            return self._name(node.text, names)
        if kind == "attribute":
            return self._attribute(node, names)
        if kind == "for":
            names = self.bind(loop_bindings(node.text, children[0]), names)
            return [_any_order(each) for each in self.of(children[1], names)]
        if kind == "section" and node.text:
            names = self.bind(loop_bindings(node.text, children[0].children[0]), names)
            return unknown_from([self.of(child, names) for child in children[1:]])
        if kind == "operation" and node.text != "...":
            return UNKNOWN
        parts = [self.of(child, names) for child in (children[1:] if kind == "conditional" else children)]
        if kind in ("conditional", "brackets") or (kind == "interpolation" and "~" not in node.text):
            return union(parts)
        if kind == "template" and node.text == QUOTED:
            only_a_value = len(children) == 1 and children[0].kind in ("interpolation", "text")
            return parts[0] if only_a_value else concatenate(parts)
        if kind == "index":
            return pick(parts[0], parts[1])
        if kind == "tuple":
            numbers = [str(number) for number in range(len(parts))]
            return (Collection(dict(zip(numbers, parts, strict=True)), (), numbers),)
        if kind == "object":
            return (object_of(parts[::2], parts[1::2]),)
        if kind == "call" and not any(child.text == "..." for child in children):
            return self._call(node.text, parts)
        return unknown_from(parts)

    def _name(self, name: str, names: Names) -> Alternatives:
        if name in names:
            return names[name]
        if name != "each":
            return (Unknown(stored=name not in _NOT_STORED),)
        # The aliases of a provider are one unit, so there may be several.
        collections = [node for body in self._tree.code(self._unit) if (node := body.argument("for_each"))]
        if not collections:
            return UNKNOWN
        keys, values = entries([_as_set(each) for node in collections for each in self.of(node, {"each": UNKNOWN})])
        return (Collection({"key": keys, "value": values}),)

    def _attribute(self, node: Node, names: Names) -> Alternatives:
        base, module = node.children[0], self._unit.module
        if base.kind == "name" and base.text not in names:
            if base.text in ("var", "local"):
                return self._evaluator.of_unit(Unit(module, f"{base.text}.{node.text}"))
            if base.text in ("terraform", "tofu") and node.text == "workspace" and self._evaluator.run.workspace:
                return (self._evaluator.run.workspace,)
            if base.text == "path":
                place = self._tree.module_at(module).place if node.text == "module" else "."
                return (ABSOLUTE if node.text == "cwd" else LocalPath(place),)
        call = base.children[0] if base.kind == "index" else base
        if call.kind == "attribute" and call.children[0].text == "module" and "module" not in names:
            unit = Unit(module, f"module.{call.text}")
            if call.children[0].kind == "name" and self._tree.code(unit):
                return self._evaluator.of_unit(Unit(unit.called, f"output.{node.text}"))
        return pick(self.of(base, names), (node.text,))

    def _call(self, name: str, arguments: list[Alternatives]) -> Alternatives:
        if not arguments or (len(arguments) > 1 and name in (_SAME_VALUE | _SAME_MEMBERS) - _MANY_ARGUMENTS):
            return UNKNOWN
        if name == "sensitive":
            return self._evaluator.hidden(arguments[0])
        if name in _SAME_VALUE:
            return union(arguments)
        if name in _SAME_MEMBERS or name == "merge":
            collections = union(arguments)
            self._evaluator.spend(sum(len(each.members) for each in collections if isinstance(each, Collection)))
            if name == "merge":
                return collections if len(arguments) == 1 else (merge(collections),)
            values = entries(collections)[1]
            return (Collection({}, values, values if name in ("toset", "setunion") else UNKNOWN),)
        if name == "lookup" and len(arguments) > 1:
            return union([pick(arguments[0], arguments[1]), *arguments[2:]])
        if name == "abspath":
            paths = combine(arguments, lambda texts: AbsolutePath(texts[0]))
            return [each._replace(pattern=ABSOLUTE.pattern) if isinstance(each, Unknown) else each for each in paths]
        if name == "pathexpand":
            return arguments[0]
        if name == "trimspace":
            return combine(arguments, lambda texts: texts[0].strip())
        if name == "format":
            return combine(arguments, _format)
        if name == "fileset" and len(arguments) == 2:
            return self._fileset(arguments[0], arguments[1])
        return UNKNOWN if name == "basename" or _NOT_A_PATH.fullmatch(name) else unknown_from(arguments)

    def _fileset(self, directories: Alternatives, patterns: Alternatives) -> Alternatives:
        fileset = self._evaluator.run.fileset
        found: list[Value] = []
        for directory, pattern in itertools.product(directories, patterns):
            if directory is None or pattern is None:
                continue
            if not fileset or not isinstance(directory, str) or not isinstance(pattern, str):
                return UNKNOWN
            if (files := fileset(directory, pattern)) is None:
                return UNKNOWN
            self._evaluator.spend(1 + len(files))
            found += files
        return (Collection({}, found, found),)


def _format(texts: Sequence[str]) -> str | None:
    layout, *values = texts
    return layout % tuple(values) if layout.count("%") == layout.count("%s") == len(values) else None


def _as_set(value: Value) -> Value:
    """A list can only reach `for_each` as a set, which `on ? ["a"] : toset([])` makes of it with no function."""
    if isinstance(value, Collection) and "0" in value.named:
        return Collection({}, value.members, union([value.keys, value.members]))
    return value


def _any_order(result: Value) -> Value:
    """The result of a loop. In a list, a member can stand at any index."""
    assert isinstance(result, Collection)
    is_list = list(result.keys) == ["0"]
    return Collection({}, result.members, UNKNOWN) if is_list else result
