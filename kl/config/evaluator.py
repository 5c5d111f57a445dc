"""Every value that an expression could have, as far as that is needed to tell which files and addresses it names.

Conditions are ignored and both branches are given, so there may be too many values but never too few. What cannot be
followed is Unknown. So is a sensitive or ephemeral value, which therefore reaches no message and no stored note.
"""

import itertools
import posixpath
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
    flattened,
    in_any_order,
    is_local_path,
    leaves,
    list_of,
    merge,
    object_of,
    pick,
    union,
    unknown_from,
)
from kl.config.documents import decoded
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
_SPREAD = frozenset({"merge", "concat", "setunion", "coalesce", "coalescelist"})
_NOT_A_PATH = re.compile(r"file.*|templatefile|.*encode|.*sha\d+|md5|length|can|contains")
_NOT_STORED = ("count", "terraform", "tofu", "module", "var", "local", "path")
# By name and number of arguments. None stands for a result that is not followed.
_ON_TEXT: dict[tuple[str, int], Callable[..., str | None]] = {
    ("trimspace", 1): str.strip,
    ("trimprefix", 2): str.removeprefix,
    ("trimsuffix", 2): str.removesuffix,
    ("lower", 1): lambda text: text.lower() if text.isascii() else None,
    ("upper", 1): lambda text: text.upper() if text.isascii() else None,
    ("dirname", 1): lambda path: posixpath.normpath(posixpath.dirname(path)),
    # Between slashes, the second argument is a regular expression.
    ("replace", 3): lambda text, old, new: None if re.fullmatch("/.*/|", old, re.DOTALL) else text.replace(old, new),
}

Names = Mapping[str, Alternatives]


class TooComplexError(InvalidInputError):
    def __init__(self) -> None:
        super().__init__("The configuration's values are too deeply layered for kl to follow.")


class RunValues(NamedTuple):
    """What a run adds to the code. None stands for what is not known.

    `fileset` gives at least the files that the function finds, from a directory and a pattern. `file` gives a file's
    text, or None if there is no such file.
    """

    variables: Mapping[str, Node] | None = None
    workspace: str | None = None
    fileset: Callable[[str, str], Sequence[str] | None] | None = None
    file: Callable[[str], str | None] | None = None


class Evaluator:
    """Each variable, local and output is worked out once. Past a budget of work, it raises TooComplexError."""

    def __init__(self, tree: Tree, run: RunValues | None = None) -> None:
        self.tree = tree
        self.run = run or RunValues()
        self._known: dict[Unit, Alternatives] = {}
        self._conversions: dict[tuple[Collection, int], tuple[Node, Value]] = {}
        self._documents: dict[tuple[str, str], Alternatives] = {}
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

    def document(self, function: str, path: Value) -> Alternatives:
        """What `function(file(path))` gives. A missing file is an error, so it gives nothing."""
        if not isinstance(path, str) or not self.run.file:
            return UNKNOWN if isinstance(path, str | Unknown) else ()
        if (function, path) not in self._documents:
            text = self.run.file(path)
            self._documents[function, path] = () if text is None else decoded(function, text)
        return self._documents[function, path]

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
                return in_any_order(union([*named.values(), others]), is_set=True)
            # A set that becomes a list gets numbers as its keys.
            keys = union([given.keys, UNKNOWN]) if type_.text == "list" else given.keys
            return Collection(named, others, keys, is_sequence=type_.text == "list")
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
            results = self.of(children[1], names)
            return (in_any_order(entries(results)[1]),) if children[1].kind == "tuple" else results
        if kind == "section" and node.text:
            names = self.bind(loop_bindings(node.text, children[0].children[0]), names)
            return unknown_from([self.of(child, names) for child in children[1:]])
        if kind == "operation" and node.text != "...":
            return UNKNOWN
        if kind == "call" and children and (values := self._special_call(node, names)) is not None:
            return values
        parts = [self.of(child, names) for child in (children[1:] if kind == "conditional" else children)]
        if kind in ("conditional", "brackets") or (kind == "interpolation" and "~" not in node.text):
            return union(parts)
        if kind == "template" and node.text == QUOTED:
            only_a_value = len(children) == 1 and children[0].kind in ("interpolation", "text")
            return parts[0] if only_a_value else concatenate(parts)
        if kind == "index":
            return pick(parts[0], parts[1])
        if kind == "tuple":
            return (list_of(parts),)
        if kind == "operation":  # `key => value...` groups the values of each key.
            return (in_any_order(parts[0]),)
        if kind == "object":
            return (object_of(parts[::2], parts[1::2]),)
        if kind == "call" and not any(map(_is_spread, children)):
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
        if node.text in providers.WRITTEN_PATHS.values() and _writes(call, node.text) and "data" not in names:
            return (Unknown(stored=True, written=True),)
        return pick(self.of(base, names), (node.text,))

    def _special_call(self, node: Node, names: Names) -> Alternatives | None:
        """The calls that depend on how their last argument is written."""
        name, last = node.text, unwrapped(node.children[-1])
        # A file's text is followed only into a document. By itself it is often a secret.
        if name in ("yamldecode", "jsondecode") and (last.kind, last.text, len(last.children)) == ("call", "file", 1):
            return union([self._evaluator.document(name, path) for path in self.of(last.children[0], names)])
        if name in _SPREAD and _is_spread(last):
            arguments = [self.of(child, names) for child in node.children[:-1]]
            return self._call(name, [*arguments, entries(self.of(last.children[0], names))[1], ()])
        return None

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
            return (in_any_order(entries(collections)[1], is_set=name in ("toset", "setunion")),)
        if name == "flatten":
            self._evaluator.spend(len(members := flattened(arguments[0])))
            return (in_any_order(members),)
        if name == "keys":
            return (in_any_order(entries(arguments[0])[0]),)
        if name in ("one", "element"):
            return union([entries(arguments[0])[1], [None] if name == "one" else []])
        if name == "lookup" and len(arguments) > 1:
            return union([pick(arguments[0], arguments[1]), *arguments[2:]])
        if name == "abspath":
            paths = combine(arguments, lambda texts: AbsolutePath(texts[0]))
            return [each._replace(pattern=ABSOLUTE.pattern) if isinstance(each, Unknown) else each for each in paths]
        if name == "pathexpand":
            return arguments[0]
        if name == "format":
            return combine(arguments, _format)
        if on_text := _ON_TEXT.get((name, len(arguments))):
            is_whole = name == "trimspace" or not any(map(_lacks_its_start, union(arguments)))
            return combine(arguments, lambda texts: on_text(*texts) if is_whole else None)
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
        return (in_any_order(found, is_set=True),)


def _lacks_its_start(value: Value) -> bool:
    """`abspath` and `pathexpand` leave the text as it is here."""
    return isinstance(value, AbsolutePath) or (isinstance(value, str) and value.startswith("~"))


def _is_spread(argument: Node) -> bool:
    return argument.kind == "operation" and argument.text == "..."


def _writes(block: Node, attribute: str) -> bool:
    """Whether `block` is written as `data.TYPE.NAME`, for a type that writes the file in this attribute."""
    words = [each.text for each in reversed(block.walk())]
    return len(words) == 3 and providers.WRITTEN_PATHS.get(f"{words[0]}.{words[1]}") == attribute


def _format(texts: Sequence[str]) -> str | None:
    layout, *values = texts
    return layout % tuple(values) if layout.count("%") == layout.count("%s") == len(values) else None


def _as_set(value: Value) -> Value:
    """A list can only reach `for_each` as a set, which `on ? ["a"] : toset([])` makes of it with no function."""
    if isinstance(value, Collection) and "0" in value.named:
        return Collection({}, value.members, union([value.keys, value.members]), value.is_sequence)
    return value
