"""The warning about an apply that never finished, for a terminal and a summary."""

from collections.abc import Callable

from kl.core.api.unfinished import UnfinishedApply
from kl.core.text import one_line

_NAMED = 10


def warning(apply: UnfinishedApply, quote: Callable[[str], str] = one_line) -> str:
    """`quote` makes a user's text safe where it is shown."""
    named = ", ".join(map(quote, apply.addresses[:_NAMED]))
    more = len(apply.addresses[_NAMED:]) + apply.unlisted
    return (
        f"The apply by {quote(apply.who or apply.actor)} at {apply.started_at:%Y-%m-%d %H:%M} UTC never finished. "
        f"These objects may exist although the state lacks them: {named}{f' and {more:,} more' if more else ''}. "
        "Import or delete any that do, or an apply will build them a second time. "
        "`kl state recover` lists them all, and its `--dismiss` ends this warning."
    )
