"""What one module's directory declares and what refers to what. `kl.config.modules` reads it from disk."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from kl.config.references import Reference
from kl.core.slicing.units import Unit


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

    def referring_to(self, name: str) -> Sequence[str]:
        """The names whose `references` include this one."""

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
