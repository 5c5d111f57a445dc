"""The one walk over a piece of code, which finds what it refers to and which functions it calls."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kl.config.block_types import TOP_LEVEL
from kl.config.parser import unquoted
from kl.config.syntax import Node, pairs, plain_string
from kl.core.addresses import Key

_STEPS = ("attribute", "index", "splat")
# The first word of a name such as `data.t.n`.
_THREE_WORDS = tuple(each.prefix[:-1] for each in TOP_LEVEL.values() if each.prefix and each.labels == 2)
# What these hold is not given to a provider while it plans.
_META_ARGUMENTS = frozenset({"provisioner", "connection", "lifecycle", "depends_on", "provider", "count", "for_each"})


class Binding(NamedTuple):
    """A loop's name for the keys of `collection`, for its values, or for both as `name.key` and `name.value`."""

    name: str
    part: str
    collection: Node | None


class Site(NamedTuple):
    """An expression, with the loops around it and the names of the blocks, arguments and calls around it.

    Both go from the outside in.
    """

    node: Node
    bindings: tuple[Binding, ...] = ()
    within: tuple[str, ...] = ()


class Reference(NamedTuple):
    """`name` is a unit's, or one such as `path.module`. `steps` are the attributes and indexes after it."""

    name: str
    steps: tuple[Node, ...] = ()

    @property
    def key(self) -> Key:
        """The index right after the name, if it is a constant."""
        if not self.steps or self.steps[0].kind != "index":
            return None
        index = self.steps[0].children[1]
        if index.kind == "literal":
            return int(index.text) if index.text.isdigit() and len(index.text) < 19 else None
        return plain_string(index) if index.kind == "template" else None

    @property
    def is_indexed(self) -> bool:
        return bool(self.steps) and self.steps[0].kind != "attribute"

    @property
    def attribute(self) -> str:
        """The `a` of `t.n.a`, `t.n[k].a` or `t.n[*].a`. Empty if all of the object is read."""
        return next((step.text for step in self.steps[:2] if step.kind == "attribute"), "")

    @property
    def output(self) -> str:
        """The one output of a module call that Terraform waits for. After a computed index, it waits for all."""
        return "" if self.is_indexed and self.key is None else self.attribute


@dataclass(slots=True)
class Usage:
    """`settings` are the arguments that a provider gets, at any depth, and `members` those of objects in their values.

    Newer providers, and all of JSON, write nested blocks as objects. `texts` are the pieces of text in strings.
    """

    references: list[tuple[Reference, Site]] = field(default_factory=list)
    calls: list[Site] = field(default_factory=list)
    settings: list[tuple[str, Site]] = field(default_factory=list)
    members: list[tuple[str, Site]] = field(default_factory=list)
    texts: list[Site] = field(default_factory=list)


def loop_bindings(names: str, collection: Node) -> tuple[Binding, ...]:
    *key, value = names.split()
    return (*(Binding(name, "key", collection) for name in key), Binding(value, "value", collection))


def references_in(node: Node) -> list[Reference]:
    return [reference for reference, _ in usage_of(node).references]


def usage_of(code: Node) -> Usage:
    """`code` is a body, an expression, or a tuple of those."""
    usage = Usage()
    pending = [(Site(code), True)]
    for site, is_setting in pending:
        node, bindings, within = site
        kind, children = node.kind, node.children
        if kind == "text":
            usage.texts.append(site)
        elif kind == "name" or kind in _STEPS:
            reference, children = _traversal(node, bindings)
            if reference:
                usage.references.append((reference, site))
        elif kind == "call":
            usage.calls.append(site)
            within, is_setting = (*within, f"{node.text}()"), False
        elif kind == "object" and is_setting:
            for key, value in pairs(node):
                if name := plain_string(key):
                    usage.members.append((name, Site(value, bindings, within)))
        elif kind == "for" or (kind == "section" and node.text):
            collection = children[0] if kind == "for" else children[0].children[0]
            pending.append((Site(collection, bindings, within), False))
            children, bindings = children[1:], bindings + loop_bindings(node.text, collection)
        elif kind in ("argument", "block"):
            within, is_setting = (*within, node.text), is_setting and node.text not in _META_ARGUMENTS
            children = children[-1:]
            if kind == "block" and node.text == "dynamic":
                pending += [(each, is_setting) for each in _dynamic(node, bindings, within)]
                continue
            if kind == "argument" and node.text == "depends_on":
                children = tuple(map(unquoted, node.value.children)) if node.value.kind == "tuple" else children
            elif kind == "argument" and is_setting:
                usage.settings.append((node.text, Site(node.value, bindings, within)))
        for child in children:
            if child.kind != "literal":
                pending.append((Site(child, bindings, within), is_setting))
    return usage


def _dynamic(block: Node, bindings: tuple[Binding, ...], within: tuple[str, ...]) -> Iterator[Site]:
    iterator = block.argument("iterator")
    name = iterator.text if iterator else "".join(block.labels)
    inner = (*bindings, Binding(name, "both", block.argument("for_each")))
    for item in block.body.children:
        yield Site(item, bindings if item.text == "for_each" else inner, within)


def _traversal(node: Node, bindings: tuple[Binding, ...]) -> tuple[Reference | None, tuple[Node, ...]]:
    """What `a.b[0].c` refers to, and the expressions inside it."""
    steps: list[Node] = []
    inner: list[Node] = []
    while node.kind in _STEPS:
        steps.append(node)
        inner += node.children[1:]
        node = node.children[0]
    if node.kind != "name":
        return None, (node, *inner)
    if any(binding.name == node.text for binding in bindings):
        return None, tuple(inner)
    steps.reverse()
    length = 2 if node.text in (*_THREE_WORDS, "resource") else 1
    words = [node.text, *(step.text if step.kind == "attribute" else "" for step in steps[:length])]
    return Reference(".".join(words).removeprefix("resource."), tuple(steps[length:])), tuple(inner)
