"""What a piece of code depends on: files, the clock, this machine, and which attributes of other blocks."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from kl.changed.providers import has_pure_functions, may_be_a_path
from kl.config.syntax import Node
from kl.core.slicing.row_hashes import WHOLE

# These give another result each time. A template that is held in a value may call any function.
_UNREPEATABLE = frozenset({"timestamp", "plantimestamp", "uuid", "bcrypt", "templatestring"})
_READS_FILES = re.compile(r"file(?:|exists|set|base64|md5|sha1|sha256|sha512|base64sha256|base64sha512)|templatefile")
_THREE_STEPS = ("data", "ephemeral", "action")
# What these hold never reaches a provider while it plans.
_NEVER_A_PATH = frozenset({"provisioner", "connection", "lifecycle", "depends_on", "provider", "count", "for_each"})
_NEVER_A_PATH |= {"tags", "labels", "description", "default_tags"}


class Binding(NamedTuple):
    """A loop's name for the keys of `collection`, for its values, or for both as `name.key` and `name.value`."""

    name: str
    part: str
    collection: Node | None


class Access(NamedTuple):
    """The first attribute in `t.n.a` or `t.n[k].a`. In the second, k is an instance only if the block has several."""

    attribute: str
    after_index: bool


class Site(NamedTuple):
    """An expression, with the loops around it, outermost first."""

    node: Node
    bindings: tuple[Binding, ...]


@dataclass(slots=True)
class Facts:
    """`references` gives the attributes that are read of each name. `arguments` are those of a body, at any depth.

    `places` has `path.module`, `abspath` and their like. `names_path` says that a path may be handed on as a value.
    """

    code: bytes
    references: defaultdict[str, set[Access]] = field(default_factory=lambda: defaultdict(set))
    file_calls: list[Site] = field(default_factory=list)
    arguments: list[tuple[str, Site]] = field(default_factory=list)
    providers: set[str] = field(default_factory=set)
    places: set[str] = field(default_factory=set)
    unrepeatable: str = ""
    names_path: bool = False
    uses_instance: bool = False


def facts_of(node: Node) -> Facts:
    facts = Facts(node.digest())
    _Reader(facts).read(node, (), in_file_call=False, is_setting=True)
    return facts


def is_relative_path(text: str) -> bool:
    return text.startswith(("./", "../"))


def loop_bindings(loop: Node) -> tuple[Binding, ...]:
    *key, value = loop.text.split()
    return (*(Binding(name, "key", loop.children[0]) for name in key), Binding(value, "value", loop.children[0]))


class _Reader:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts

    def read(self, node: Node, bindings: tuple[Binding, ...], *, in_file_call: bool, is_setting: bool) -> None:
        facts, kind, children = self.facts, node.kind, node.children
        if kind == "text":
            facts.names_path |= not in_file_call and is_relative_path(node.text)
        elif kind in ("attribute", "index", "splat", "name"):
            children = self._traversal(node, in_file_call)
        elif kind == "call":
            in_file_call = self._call(Site(node, bindings)) or in_file_call
            is_setting = False
        elif kind == "object" and is_setting:
            # Newer providers, and all of JSON, write nested blocks as objects.
            for key, value in zip(children[::2], children[1::2], strict=True):
                if key.children and may_be_a_path(name := key.children[0].text):
                    facts.arguments.append((name, Site(value, bindings)))
        elif kind == "for":
            self.read(children[0], bindings, in_file_call=in_file_call, is_setting=False)
            children = children[1:]
            bindings += loop_bindings(node)
        elif kind == "template":
            loops = [each.text.replace("~", "").split() for each in children if each.kind == "directive"]
            bindings += tuple(Binding(name, "value", None) for words in loops for name in words[1:])
        elif kind == "argument":
            is_setting = is_setting and node.text not in _NEVER_A_PATH
            if is_setting:
                facts.arguments.append((node.text, Site(children[0], bindings)))
        elif kind == "block":
            is_setting = is_setting and node.text not in _NEVER_A_PATH
            if node.text == "dynamic":
                self._dynamic(node, bindings, is_setting)
                return
        for child in children:
            self.read(child, bindings, in_file_call=in_file_call, is_setting=is_setting)

    def _dynamic(self, block: Node, bindings: tuple[Binding, ...], is_setting: bool) -> None:
        body = block.children[-1]
        named = body.argument("iterator") or next((n for n in block.children[0].walk() if n.kind == "text"), body)
        inner = (*bindings, Binding(named.text, "both", body.argument("for_each")))
        for child in body.children:
            around = bindings if child.text == "for_each" else inner
            self.read(child, around, in_file_call=False, is_setting=is_setting)

    def _call(self, site: Site) -> bool:
        """Whether it reads files."""
        facts, name = self.facts, site.node.text
        if name in _UNREPEATABLE:
            facts.unrepeatable = name
        elif name in ("abspath", "pathexpand"):
            facts.places.add(name)
        elif name.startswith("provider::"):
            provider = name.split("::")[1]
            facts.providers.add(provider)
            if not has_pure_functions(provider):
                facts.unrepeatable = name
        elif _READS_FILES.fullmatch(name):
            facts.file_calls.append(site)
            return True
        return False

    def _traversal(self, node: Node, in_file_call: bool) -> tuple[Node, ...]:
        """Note what `a.b[0].c` reads. The expressions inside it are returned, to be read in turn."""
        steps: list[str | None] = []
        inner: list[Node] = []
        while node.kind in ("attribute", "index", "splat"):
            steps.append(node.text if node.kind == "attribute" else None)
            inner += node.children[1:]
            node = node.children[0]
        if node.kind != "name":
            return (node, *inner)
        words = [node.text, *reversed(steps)]
        if words[0] == "resource":
            del words[0]
        length = 3 if words and words[0] in _THREE_STEPS else 2
        name = ".".join(word or "" for word in words[:length])
        if words[:1] == ["path"]:
            self.facts.places.add(name)
            self.facts.names_path |= not in_file_call
        elif words[:1] in (["each"], ["count"]):
            self.facts.uses_instance = True
        first, second, *_ = [*words[length:], None, None]
        self.facts.references[name].add(Access(first or second or WHOLE, after_index=first is None))
        return tuple(inner)
