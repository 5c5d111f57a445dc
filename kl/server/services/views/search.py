"""Searching the rows of many states, a bounded amount of work at a time.

A cursor names a state, its version, a row and a place in that row,
so a write between pages repeats or skips nothing.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from kl.core.api.endpoint import Role
from kl.core.api.inspect import FindResources, ItemT, Page, Resource, Search, Secret, bad_cursor
from kl.core.names import StateName, parse_prefix
from kl.core.state.model import Instance, ResourceBlock, bounded_depth
from kl.core.state.query import Query, provider_source
from kl.core.state.sensitive import Secrets, Values
from kl.errors import InvalidInputError, NotFoundError
from kl.server.caller import Caller
from kl.server.db.database import Database, Tx
from kl.server.model.secret_places import places
from kl.server.services.views import masking
from kl.server.services.views.version_index import no_such_state
from kl.server.store import audit, rows, states, summaries, versions
from kl.server.store.opening import opened
from kl.server.store.rows import Entry

_PAGE_BYTES = 32 * 2**20
_PAGE_STATES = 200


class _Place(NamedTuple):
    state: str = ""
    version: int = 0
    row: int = 0
    # The next page starts `result` results after the start of this instance.
    result: int = 0
    instance: int = 0

    @classmethod
    def parse(cls, cursor: str | None) -> "_Place":
        if cursor is None:
            return cls()
        if not (match := re.fullmatch(r"([^:]+):([0-9]{1,9}):([0-9]{1,9}):([0-9]{1,9})(?::([0-9]{1,9}))?", cursor)):
            raise bad_cursor()
        return cls(match[1], *map(int, match.groups("0")[1:]))

    def __str__(self) -> str:
        return ":".join(map(str, self))


@dataclass
class _Row:
    state_name: str
    entry: Entry
    raw: bytes
    secrets: Callable[[], Secrets]
    # The position of the instance that is being searched. It starts where the last page stopped.
    instance: int = 0

    def instances(self, block: ResourceBlock) -> Iterator[Instance]:
        for position, instance in block.instances_from(self.instance):
            self.instance = position
            yield instance


def resources(db: Database, caller: Caller, request: FindResources) -> Page[Resource]:
    query = Query(
        types=request.types,
        module=request.module,
        provider=request.provider,
        address=request.address,
        mode=request.mode,
        conditions=request.conditions,
        show=request.show,
    )
    read = set[str]()

    def admits(entry: Entry) -> bool:
        return entry.kind in ("managed", "data") and query.admits(entry.key)

    def results(row: _Row) -> Iterator[Resource]:
        read.add(row.state_name)
        block = ResourceBlock(row.raw)
        for instance, values in query.matches(block, row.secrets, row.instances(block)):
            address, provider = block.address_of(instance), provider_source(block.provider_of(instance))
            yield Resource(row.state_name, address, block.mode, block.type, block.module, provider, values)

    page = _search(db, caller, request, admits, results)
    for name in sorted(read) if request.conditions or request.show else ():
        audit.record_later(db, caller, "state.query", name)
    return page


def secrets(db: Database, caller: Caller, request: Search) -> Page[Secret]:
    def results(row: _Row) -> Iterator[Secret]:
        for address, values in _objects(row):
            for path, reason, write_only in places(values, row.secrets()):
                yield Secret(row.state_name, address, path, reason, write_only)

    return _search(db, caller, request, lambda entry: entry.kind != "checks", results)


def _objects(row: _Row) -> Iterator[tuple[str, Values]]:
    if row.entry.kind == "output":
        yield row.entry.key, Values.of_output(row.entry.key.removeprefix("output."), row.raw)
    else:
        block = ResourceBlock(row.raw)
        yield from (
            (block.address_of(instance), Values.of_instance(block, instance)) for instance in row.instances(block)
        )


def _search(
    db: Database,
    caller: Caller,
    request: Search,
    admits: Callable[[Entry], bool],
    results: Callable[[_Row], Iterator[ItemT]],
) -> Page[ItemT]:
    start = _Place.parse(request.cursor)
    page = Page[ItemT]([])
    work = 0
    with db.reading() as tx:
        for count, state in enumerate(_states(tx, caller, request, start.state)):
            place = start if state.name == start.state else _Place(state.name, state.version)
            if count == _PAGE_STATES:
                return Page(page.items, str(place), page.notes)
            if place.version != state.version:
                _require_version(tx, state.id, place)
            elif state.encrypted:
                page.notes.append(f"{state.name} is encrypted by OpenTofu, and was not searched.")
            try:
                with bounded_depth():
                    for number, row in _rows(tx, caller, state.id, place, admits):
                        here = place if number == place.row else place._replace(row=number, result=0, instance=0)
                        if work > _PAGE_BYTES:
                            return Page(page.items, str(here), page.notes)
                        work += row.entry.size
                        if stopped_at := _fill(page, request.limit, row, results, here):
                            return Page(page.items, str(stopped_at), page.notes)
            except InvalidInputError:
                page.notes.append(f"{state.name} holds something that no binary writes, and was not fully searched.")
    return page


def _fill(
    page: Page[ItemT], limit: int, row: _Row, results: Callable[[_Row], Iterator[ItemT]], start: _Place
) -> _Place | None:
    """Add a row's results from `start` on. If the page fills up, say where the next one starts."""
    row.instance = instance = start.instance
    of_this_instance = 0
    for count, item in enumerate(results(row)):
        if row.instance != instance:
            instance, of_this_instance = row.instance, 0
        if count >= start.result:
            if len(page.items) == limit:
                return start._replace(instance=instance, result=of_this_instance)
            page.items.append(item)
        of_this_instance += 1
    return None


def _states(tx: Tx, caller: Caller, request: Search, first: str) -> Sequence[Any]:
    only = None if request.state is None else StateName.parse(request.state)
    if only:
        caller.require(Role.READ, str(only))
        if not states.find(tx, only).exists:
            raise no_such_state(only)
    return summaries.to_search(tx, caller, parse_prefix(request.prefix), only, first, _PAGE_STATES + 1)


def _require_version(tx: Tx, state_id: int, place: _Place) -> None:
    if versions.stamp(tx, states.StoredState(StateName.parse(place.state), state_id), place.version) is None:
        raise NotFoundError(
            f"The version of {place.state} that this cursor is in is gone.", "Start from the first page."
        )


def _rows(
    tx: Tx, caller: Caller, state_id: int, place: _Place, admits: Callable[[Entry], bool]
) -> Iterator[tuple[int, _Row]]:
    entries = [entry for _, entry in sorted(rows.entries(tx, state_id, place.version).items())]
    numbers = {entry: number for number, entry in enumerate(entries) if number >= place.row and admits(entry)}

    @cache
    def known() -> Secrets:
        return masking.secrets(tx, caller, states.find(tx, StateName.parse(place.state)), place.version)

    return ((numbers[entry], _Row(place.state, entry, raw, known)) for entry, raw in opened(tx, numbers))
