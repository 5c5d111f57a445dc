"""Opening many rows without holding them all in memory."""

from collections.abc import Iterable, Iterator

from kl.server.db.database import Tx
from kl.server.store.rows import Entry, bodies


def opened(tx: Tx, entries: Iterable[Entry]) -> Iterator[tuple[Entry, bytes]]:
    """Each entry with its bytes, in the order given."""
    listed = list(entries)
    for entry, (_, body) in zip(listed, bodies(tx, (entry.id for entry in listed)), strict=True):
        yield entry, body
