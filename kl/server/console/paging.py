"""Cutting a list into pages that stay small."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from kl.core.api.inspect import Page

T = TypeVar("T")
PAGE_ITEMS = 50
# Escaping can make text five times as long, and no page may pass 500 kB.
PAGE_CHARACTERS = 60_000


def page_of(
    items: Sequence[T], start: int | None, *, limit: int = PAGE_ITEMS, length: Callable[[T], int] = lambda _: 0
) -> Page[T]:
    """`length` gives an item's characters, where items can be long."""
    first = end = start or 0
    characters = 0
    while end < min(first + limit, len(items)) and characters < PAGE_CHARACTERS:
        characters += length(items[end])
        end += 1
    return Page(list(items[first:end]), str(end) if end < len(items) else None)
