"""Which states read which, from their stored `terraform_remote_state` rows.

A caller sees a link only with the read role on the reader and at least the outputs role on the source.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from kl.core.api.endpoint import Role
from kl.core.api.inspect import Page
from kl.core.api.links import Link
from kl.core.names import StateName
from kl.core.state.model import ResourceBlock, bounded_depth, canonical, decode
from kl.core.state.remote_state import RemoteRead, remote_reads
from kl.errors import InvalidInputError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.services.views import masking
from kl.server.store import remote_states, rows, states


class _Sources:
    """The outputs of the states that are read, as far as the caller may know them. Each state is opened once."""

    def __init__(self, tx: Tx, caller: Caller) -> None:
        self._tx, self._caller = tx, caller
        self.outputs = cache(self._outputs)
        self.secret_outputs = cache(self._secret_outputs)

    def _outputs(self, name: str) -> dict[str, Any] | None:
        """None for a state that the caller may not see, that was never stored here, or that OpenTofu encrypts."""
        if not self._caller.can(Role.OUTPUTS, name):
            return None
        state = states.find(self._tx, StateName.parse(name))
        if not state.version or state.encrypted:
            return None
        found = rows.outputs(self._tx, state.id, state.version)
        return {key.removeprefix("output."): decode(raw) for key, raw in found.items()}

    def _secret_outputs(self, name: str) -> set[str]:
        return masking.secret_outputs(self._tx, states.find(self._tx, StateName.parse(name)))

    def link(self, reader: str, read: RemoteRead) -> Link | None:
        if read.source is None or read.source == reader or not self._caller.can(Role.OUTPUTS, read.source):
            return None
        if (outputs := self.outputs(read.source)) is None:
            encrypted = states.find(self._tx, StateName.parse(read.source)).encrypted
            return Link(reader, read.address, read.source, sorted(read.outputs), []) if encrypted else None
        withheld = set() if self._caller.can(Role.READ, read.source) else self.secret_outputs(read.source)

        def is_outdated(name: str) -> bool:
            if name not in outputs:
                return name not in read.defaulted
            # Otherwise someone who can write the reader could test guesses at a sensitive value.
            if name in withheld:
                return False
            now = outputs[name].get("value") if isinstance(outputs[name], dict) else outputs[name]
            return canonical(now) != canonical(read.outputs[name])

        held = sorted(read.outputs)
        return Link(reader, read.address, read.source, held, list(filter(is_outdated, held)))


def _reads(tx: Tx, caller: Caller, readers: Collection[str] | None = None) -> Iterator[tuple[str, RemoteRead]]:
    for reader, raw in remote_states.of_readers(tx, caller, readers):
        try:
            yield from ((reader, read) for read in remote_reads([ResourceBlock(raw)]))
        except InvalidInputError:
            continue  # One damaged row must not hide every other link.


@bounded_depth()
def _links(tx: Tx, caller: Caller, reads: Collection[tuple[str, RemoteRead]]) -> list[Link]:
    sources = _Sources(tx, caller)
    found = (sources.link(reader, read) for reader, read in reads)
    return sorted(filter(None, found), key=lambda link: (link.reader, link.address))


def listing(db: Database, caller: Caller, contains: str, after: str, most_readers: int) -> Page[Link]:
    """The links with `contains` in the name of either end, from the first reader whose name comes after `after`."""
    by_reader = defaultdict[str, list[Link]](list)
    with db.reading() as tx:
        while len(by_reader) <= most_readers:
            if not (batch := remote_states.readers(tx, caller, after, most_readers + 1)):
                break
            reads = _reads(tx, caller, batch)
            wanted = [
                (reader, read) for reader, read in reads if contains.lower() in f"{reader}\0{read.source or ''}".lower()
            ]
            for link in _links(tx, caller, wanted):
                by_reader[link.reader].append(link)
            after = batch[-1]
    readers = list(by_reader)[:most_readers]
    links = [link for reader in readers for link in by_reader[reader]]
    return Page(links, readers[-1] if len(by_reader) > most_readers else None)


def downstream(tx: Tx, caller: Caller, name: StateName) -> list[Link]:
    """The links to a state's readers, then to their readers, and so on."""
    by_source = defaultdict(list)
    for reader, read in _reads(tx, caller):
        by_source[read.source].append((reader, read))
    found, queue = [], [str(name)]
    for source in queue:
        links = _links(tx, caller, by_source[source])
        found += links
        queue += [reader for reader in dict.fromkeys(link.reader for link in links) if reader not in queue]
    return found


def outdated_sources(tx: Tx, caller: Caller, readers: Collection[str]) -> dict[str, list[str]]:
    """For each of these states, those whose outputs have changed since it read them."""
    found = defaultdict[str, set[str]](set)
    for link in _links(tx, caller, list(_reads(tx, caller, readers))):
        if link.outdated:
            found[link.reader].add(link.source)
    return {reader: sorted(sources) for reader, sources in found.items()}
