"""A state's versions and what each changed. Only the rows that a version replaced are ever opened."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

from kl.core.addresses import Address, unit_of
from kl.core.api.changes import Change
from kl.core.api.inspect import ListVersions, Page, Touched, Version, bad_cursor
from kl.core.names import StateName
from kl.core.patterns import type_of
from kl.core.state.diff import compare, tally
from kl.core.state.sensitive import Secrets
from kl.errors import InvalidInputError
from kl.server.db.database import Database, Tx
from kl.server.model.holds import DIRTY, moment
from kl.server.services.views import differences
from kl.server.services.views.differences import Entries, is_near, parsed_key
from kl.server.services.views.version_index import no_such_state, open_rows
from kl.server.store import history as stored
from kl.server.store import states

_LISTED = 20
_PAGE_BYTES = 32 * 2**20
# Rows are opened to see through noise and moves only up to this size in a version, which keeps a page quick.
_OPENED_BYTES = 256 * 2**10
_MOST_REMEMBERED = 1000
# A cursor holds the addresses that were followed, and must stay within the length of a request's text.
_FOLLOWED_CHARACTERS = 1900
_known_versions: dict[tuple[int, int, float, bool | None], Version] = {}


def history(db: Database, name: StateName, request: ListVersions) -> Page[Version]:
    """A cursor is a version's number, and after commas the addresses that the objects had before a move."""
    before, *followed = map(unquote, (str(stored.AFTER_ALL) if request.cursor is None else request.cursor).split(","))
    if not re.fullmatch("[0-9]{1,10}", before):
        raise bad_cursor()
    addresses = [] if request.address is None else [Address.parse(text) for text in (request.address, *followed)]
    with db.reading() as tx:
        state = states.find(tx, name)
        if not state.version:
            raise no_such_state(name)
        reader, page = _Reader(tx, state.id, addresses), Page[Version]([])
        for row in reader.candidates(min(int(before), stored.AFTER_ALL), request.serial, request.limit + 1):
            if len(page.items) == request.limit or reader.work > _PAGE_BYTES:
                page.next_cursor = f"{row.number + 1}{_in_cursor(addresses[1:])}"
                break
            if not addresses:
                page.items.append(_whole_version(reader, row))
            elif changes := reader.of_objects(row):
                page.items.append(_version(row, changes, changes, _addresses_after(changes, addresses)))
                page.notes += _follow_moves(changes, addresses, row.number)
        if addresses:
            page.notes += _blind_spots(tx, state)
        return page


def _in_cursor(addresses: list[Address]) -> str:
    return "".join(f",{quote(str(address))}" for address in addresses)


def _addresses_after(changes: list[Change], addresses: list[Address]) -> list[str]:
    return [str(address) for address in addresses if any(change.concerns(address) for change in changes)]


def _follow_moves(changes: list[Change], addresses: list[Address], version: int) -> list[str]:
    """Add the addresses that the objects came from. Returns a note if they are too many."""
    for change in changes:
        origin = change.ends()[-1]
        if any(address.contains(origin) for address in addresses):
            continue
        # The origin of a whole module or block is one address, however many objects moved.
        place = next(str(address) for address in addresses if change.concerns(address))
        rest = change.address.removeprefix(place)
        if rest and str(origin).endswith(rest):
            origin = parsed_key(str(origin).removesuffix(rest)) or origin
        if len(_in_cursor([*addresses[1:], origin])) > _FOLLOWED_CHARACTERS:
            return [f"Version {version} moved objects here from too many addresses to follow them all."]
        addresses.append(origin)
    return []


def _whole_version(reader: "_Reader", row: Any) -> Version:
    """A version never changes, so it is worked out once and not for every page."""
    # Pruning the version before it makes its changes unknown, and `was_encrypted` is then None.
    key = (row.state_id, row.number, row.created_at, row.was_encrypted)
    if (version := _known_versions.get(key)) is None:
        if len(_known_versions) >= _MOST_REMEMBERED:
            _known_versions.clear()
        version = _known_versions[key] = _version(row, *reader.of_version(row), [])
    return version


def _blind_spots(tx: Tx, state: states.StoredState) -> list[str]:
    notes = []
    if stored.has_encrypted(tx, state.id):
        notes.append("Versions that OpenTofu encrypted cannot be searched for an address.")
    if state.oldest_version > 1:
        notes.append(f"What changed up to version {state.oldest_version} is unknown: earlier versions were pruned.")
    return notes


def _version(row: Any, changes: list[Change] | None, objects: list[Change] | None, addresses: list[str]) -> Version:
    same = {field: getattr(row, field) for field in Version.__struct_fields__ if field in row._fields}
    same["created_at"] = moment(row.created_at)
    return Version(
        **same,
        version=row.number,
        commit=row.git_commit.removesuffix(DIRTY),
        uncommitted=row.git_commit.endswith(DIRTY),
        counts=None if changes is None else tally(changes),
        changes=[Touched(c.address, c.action, c.previous_address) for c in (changes or [])[:_LISTED]],
        object_counts=None if objects is None else tally(objects),
        growth=stored.growth(row.number, row.resources, row.had_resources),
        addresses=addresses,
    )


def _is_opaque(version: Any) -> bool:
    return bool(version.encrypted or version.was_encrypted or (version.was_encrypted is None and version.number > 1))


class _Reader:
    """`addresses` may grow while `candidates` is being read."""

    def __init__(self, tx: Tx, state_id: int, addresses: list[Address]) -> None:
        self.tx, self.state_id, self.addresses, self.work = tx, state_id, addresses, 0

    def candidates(self, before: int, serial: int | None, count: int) -> Iterator[Any]:
        """Newest first: `count` versions, or with addresses every one that replaced a row of them."""
        if not self.addresses:
            yield from stored.newest(self.tx, self.state_id, before, serial, count)
            return
        searched = list(self.addresses)
        found = stored.lifetimes(self.tx, self.state_id, {unit_of(str(each)) for each in searched})
        numbers = {number for key, *life in found if is_near(key, searched) for number in life if number < before}
        for version in stored.numbered(self.tx, self.state_id, numbers, serial):
            yield version
            if searched != self.addresses:
                yield from self.candidates(version.number, serial, count)
                return

    def of_version(self, version: Any) -> tuple[list[Change] | None, list[Change] | None]:
        """The changes by block and, unless that takes too long, by object."""
        if _is_opaque(version):
            return None, None
        old, new = stored.replaced_rows(self.tx, self.state_id, version.number)
        try:
            blocks = self._of_blocks(old, new, same_binary=version.terraform_version == version.was_written_by)
            is_small = sum(entry.size for side in (old, new) for entry in side.values()) <= 2 * _OPENED_BYTES
            return blocks, self._objects(version, old, new) if is_small else None
        except InvalidInputError:
            return self._of_blocks(old, new, opening=False), None

    def of_objects(self, version: Any) -> list[Change]:
        if _is_opaque(version):
            return []
        old, new = stored.replaced_rows(self.tx, self.state_id, version.number)
        near = [{key: entry for key, entry in side.items() if is_near(key, self.addresses)} for side in (old, new)]
        try:
            changes = self._objects(version, near[0], near[1])
            may_be_a_move = old and new and any(change.action in ("added", "removed") for change in changes)
            return self._objects(version, old, new) if may_be_a_move else changes
        except InvalidInputError:
            return self._of_blocks(near[0], near[1], opening=False)

    def _objects(self, version: Any, old: Entries, new: Entries) -> list[Change]:
        self.work += sum(entry.size for side in (old, new) for entry in side.values())
        # No value is shown in a history, so none needs masking.
        return differences.of_rows(
            self.tx, self.state_id, version.number, old, new, addresses=self.addresses, secrets=Secrets()
        )

    def _of_blocks(self, old: Entries, new: Entries, *, same_binary: bool = True, opening: bool = True) -> list[Change]:
        """Removals come first, as they are what people look for."""
        kept = sorted(old.keys() & new.keys())
        # Another release lays every row out its own way, and a refresh swaps null for empty. Neither is a change.
        if opening and (not same_binary or sum(new[key].size for key in kept) <= _OPENED_BYTES):
            kept = [key for key in kept if self._compare(old, new, [key])]
        removed, added = sorted(old.keys() - new.keys()), sorted(new.keys() - old.keys())
        origins = self._moved_blocks(old, new, removed, added) if opening else {}
        moved = {*origins, *origins.values()}
        return [
            *(Change(key, "removed", old[key].kind) for key in removed if key not in moved),
            *(Change(key, "added", new[key].kind) for key in added if key not in moved),
            *(Change(key, "moved", new[key].kind, origin) for key, origin in sorted(origins.items())),
            *(Change(key, "changed", new[key].kind) for key in kept),
        ]

    def _moved_blocks(self, old: Entries, new: Entries, removed: list[str], added: list[str]) -> dict[str, str]:
        """Added rows with the removed row that all of their objects came from, and that kept none back."""
        if not (removed and added) or sum(old[key].size for key in removed) > _OPENED_BYTES:
            return {}
        partners = defaultdict[str, set[str | None]](set)
        types = {type_of(key) for key in removed}
        for change in self._compare(old, new, [*removed, *(key for key in added if type_of(key) in types)]):
            ends = [_row_of(change.address), _row_of(change.previous_address)]
            for key, other in (ends, ends[::-1]):
                partners[key or ""].add(other)
        single = {key: others.pop() for key, others in partners.items() if len(others) == 1}
        return {key: origin for key in added if (origin := single.get(key)) and single.get(origin) == key}

    def _compare(self, old: Entries, new: Entries, keys: list[str]) -> list[Change]:
        sides = [[side[key] for key in keys if key in side] for side in (old, new)]
        self.work += sum(entry.size for side in sides for entry in side)
        return compare(*(open_rows(self.tx, side) for side in sides), secrets=Secrets())


def _row_of(address: str | None) -> str | None:
    parsed = parsed_key(address.partition(" (deposed ")[0]) if address else None
    return str(parsed.block) if parsed else None
