"""How long work says how far it is."""

from collections.abc import Callable

# Gets what is being counted, as a plural noun, the number that is done, and the total if it is known.
OnProgress = Callable[[str, int, int | None], None]


def unreported(noun: str, done: int, total: int | None) -> None:
    """For a caller that shows no progress."""
