"""What one module's directory declares and what refers to what. `kl.config.modules` reads it from disk."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, Protocol

from kl.core.addresses import Key, without_keys
from kl.core.slicing.units import Unit

_THREE_STEPS = ("data", "ephemeral", "action")
_NOT_REFERABLE = ("output", "check", "provider", "settings", "each", "count", "self", "path", "terraform")
_SPACE = re.compile(r"\s+")
_CALL_KEY = re.compile(r'[^\[.]*\.[^\[.]*\[\s*(?:(\d{1,18})|"([^"]*)")')


class Reference(NamedTuple):
    """`name` is that of a unit. A reference to a module call may go on to one instance, and to one output."""

    name: str
    output: str = ""
    key: Key = None

    @classmethod
    def parse(cls, traversal: str) -> "Reference | None":
        steps = without_keys(_SPACE.sub("", traversal)).split(".")
        if steps[0] == "resource":
            del steps[0]
        length = 3 if steps and steps[0] in _THREE_STEPS else 2
        if len(steps) < length or steps[0] in _NOT_REFERABLE:
            return None
        name = ".".join(steps[:length])
        if steps[0] != "module":
            return cls(name)
        output = steps[2] if len(steps) > 2 else ""
        if keyed := _CALL_KEY.match(traversal):
            return cls(name, output, int(keyed[1]) if keyed[1] else keyed[2])
        return cls(name, output)


class Outline(Protocol):
    """Calls of the same directory share one outline. Names are those of units."""

    @property
    def declared(self) -> Collection[str]:
        """The names that have a block of their own."""

    @property
    def pinned(self) -> Collection[str]:
        """The names that no cut of this module may drop."""

    @property
    def notices(self) -> Mapping[str, Sequence[Unit]]:
        """What each `moved`, `removed` and `import` block names, starting from this module."""

    def references(self, name: str, arguments: tuple[str, ...] | None = None) -> Sequence[Reference]:
        """What the name's block reads, or those arguments of it."""

    def mentioning(self, word: str) -> Sequence[str]:
        """The names whose text holds this word. It is a quick way to find the few that may refer to something."""

    def providers(self, name: str) -> Sequence[str]:
        """The local names of the providers that a resource uses, or that a call passes on."""

    def provider_type(self, local_name: str) -> str:
        """The last part of the provider's source, which is the same in every module."""

    def provider_names(self, type_: str) -> Sequence[str]:
        """The local names that a provider of this type may have here."""

    def creates_first(self, name: str) -> bool:
        """Whether the block sets `create_before_destroy`."""

    def is_exact(self, name: str) -> bool:
        """Whether all of `references` are real. They need not be in JSON, or when an override replaces some."""

    def is_repeated(self, name: str) -> bool:
        """Whether the block has `count`, `for_each` or `enabled`, and so may have no instance."""

    def repetition(self, name: str) -> str | None:
        """`count` or `for_each`, if the block has one and a cut can rewrite it."""
