"""The syntax tree that HCL and its JSON form are both read into.

A tree has no comments, no spacing and no order of arguments, and two texts that differ in meaning never give the same
one. So a tree's hash can stand for the code.
"""

import hashlib
import textwrap
from collections.abc import Callable, Iterator
from typing import Literal

from kl.errors import InvalidInputError

Kind = Literal[
    "body",  # Arguments sorted by name, then blocks.
    "argument",  # `text` is the name, and the child is the value.
    "block",  # `text` is the type. The children are the labels, then the body.
    "literal",  # A number, true, false or null.
    "template",  # `text` is how it opens. The children are text, interpolations, sections and directives.
    "text",
    "interpolation",  # `text` has its ~ marks.
    "section",  # From `%{ if }` or `%{ for }` to its end, both included. `text` has the names that it binds.
    "directive",  # `text` has its ~ marks and its keyword.
    "name",
    "attribute",  # `text` is the name, and the child is what has it.
    "index",
    "splat",
    "call",  # `text` is the function.
    "tuple",
    "object",  # Keys and values in turn.
    "for",  # `text` has the names that it binds. The children are the collection, the result and any condition.
    "conditional",
    "operation",  # `text` has the operators, in the order written. Precedence does not matter here.
    "brackets",
]
QUOTED = '"'


class ConfigSyntaxError(InvalidInputError):
    """The message never quotes the text, which may be a secret. `line` is 0 where it is not known."""

    def __init__(self, name: str, line: int = 0, cause: str = "") -> None:
        where, why = f" near line {line}" if line else "", f": {cause}" if cause else ""
        super().__init__(f"{name} cannot be parsed{where}{why}.", "Run `kl validate` for details.")


class Node:
    """`start` and `end` count characters of the file, and are 0 in JSON. They have no part in equality.

    The methods that look for arguments and blocks work on a body and on a block.
    """

    __slots__ = ("children", "end", "kind", "start", "text")

    def __init__(self, kind: Kind, text: str = "", children: tuple["Node", ...] = (), start: int = 0, end: int = 0):
        self.kind = kind
        self.text = text
        self.children = children
        self.start = start
        self.end = end

    def __repr__(self) -> str:
        """Without the text, which may be a secret."""
        return f"<{self.kind} at {self.start}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and self.text == other.text and self._spelling() == other._spelling()

    def __hash__(self) -> int:
        return hash(self._spelling())

    def _spelling(self) -> str:
        return "".join([f"{each.kind} {len(each.children)} {len(each.text)} {each.text}" for each in self.walk()])

    def digest(self) -> bytes:
        return hashlib.blake2b(self._spelling().encode(errors="surrogatepass"), digest_size=16).digest()

    def walk(self) -> list["Node"]:
        """This node and all below it, outer ones first."""
        nodes = [self]
        for node in nodes:
            nodes += node.children
        return nodes

    @property
    def body(self) -> "Node":
        return self.children[-1] if self.kind == "block" else self

    @property
    def value(self) -> "Node":
        """An argument's expression, or a block's body."""
        return self.children[-1]

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple([each.text for each in self.children[:-1]])

    def blocks(self, type_: str | None = None) -> list["Node"]:
        return [each for each in self.body.children if each.kind == "block" and type_ in (None, each.text)]

    def arguments(self) -> dict[str, "Node"]:
        """The `argument` nodes, whose ranges include the name."""
        return {each.text: each for each in self.body.children if each.kind == "argument"}

    def argument(self, name: str) -> "Node | None":
        """The value of one argument."""
        for each in self.body.children:
            if each.text == name and each.kind == "argument":
                return each.children[0]
        return None

    def string(self, name: str) -> str | None:
        """The value of one argument, if that is a plain string."""
        return plain_string(self.argument(name))

    def without(self, unwanted: Callable[[str], bool]) -> "Node":
        """A body without the arguments and blocks of some names."""
        return Node("body", "", tuple([each for each in self.body.children if not unwanted(each.text)]))


NULL = Node("literal", "null")


def body_of(items: list[Node], start: int = 0, end: int = 0) -> Node:
    arguments = sorted([each for each in items if each.kind == "argument"], key=lambda each: each.text)
    return Node("body", "", (*arguments, *[each for each in items if each.kind == "block"]), start, end)


def string(text: str) -> Node:
    return Node("template", QUOTED, (Node("text", text),) if text else ())


def unwrapped(node: Node) -> Node:
    """`(a)` and `"${a}"` both mean `a`."""
    while len(node.children) == 1 and node.kind in ("brackets", "template"):
        inner = node.children[0]
        if node.kind == "template" and inner.kind != "interpolation":
            break
        node = inner.children[0] if node.kind == "template" else inner
    return node


def plain_string(node: Node | None) -> str | None:
    """The text of a string or heredoc that interpolates nothing."""
    if node is None or (node := unwrapped(node)).kind != "template":
        return None
    if any(each.kind != "text" for each in node.children):
        return None
    text = "".join([each.text for each in node.children])
    return textwrap.dedent(text) if node.text == "<<-" else text


def plain_bool(node: Node | None) -> bool | None:
    """Terraform converts "true" and "false" wherever it wants a bool."""
    if node is None:
        return None
    text = node.text if (node := unwrapped(node)).kind == "literal" else plain_string(node)
    return {"true": True, "1": True, "false": False, "0": False}.get(text or "")


def pairs(node: Node) -> Iterator[tuple[Node, Node]]:
    """The keys and values of an object."""
    return zip(node.children[::2], node.children[1::2], strict=True)


def members(node: Node | None) -> dict[str, Node] | None:
    """None for anything but an object that is written out with plain keys, such as a `for` or `merge(...)`."""
    if node is None or (node := unwrapped(node)).kind != "object":
        return None
    found = {}
    for key, value in pairs(node):
        if (name := key.text if key.kind == "literal" else plain_string(key)) is None:
            return None
        found[name] = value
    return found
