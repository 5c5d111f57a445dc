"""A state's baseline, and the rules for comparing with it and adding to it.

Each entry records that a block needed no change when it had a certain key, certain rows of its own, and certain rows
that it reads. While all three are the same, the block need not be planned. So a plain apply or a taint need not
update the baseline: it changes rows, and the entries for those rows stop matching. After a rollback or a failed apply,
they can match although the real objects have changed, which is what `Baseline.distrust` is for.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, field

from kl.core.addresses import without_keys
from kl.core.api.baselines import INGREDIENTS, Applied, BlockKey, Compare, Converged, Difference, PinnedKeys, Source
from kl.core.digests import digest
from kl.errors import InvalidInputError
from kl.server.model.row_hashes import DEPENDENCIES, NOTHING, RowHashes, StoredContent

EVERY_BLOCK = "*"
_EARLIER_KEYS = 4
_MATCHES_NO_ROWS = b"?"
# For this long after an apply adds or removes a block, a checkout without that change is warned that it is out of date.
_RECENT_SECONDS = 30 * 86400
_MOST_EDITS = 5000


class Entry(Struct, array_like=True, gc=False):
    """An empty `key` marks a block that was removed. `earlier` has the keys before this one, newest first.

    `apply` is the number of the apply that brought this key, and `added` says that the block came with it.
    """

    key: bytes
    for_each: bytes
    hints: tuple[int, ...]
    rows: bytes
    reads: bytes
    apply: int
    added: bool = False
    earlier: tuple[bytes, ...] = ()
    dependencies: bytes = NOTHING


class Edit(Struct, array_like=True, gc=False):
    """The last change to an instance: a hash of what it took away, and the number of its apply."""

    before: bytes
    apply: int


class Author(Struct, array_like=True):
    applied: Applied
    checkout: str


class Stored(NamedTuple):
    """The hashes of a block's own rows, of those that it reads, and of its stored dependencies."""

    rows: bytes
    reads: bytes
    dependencies: bytes


def stored_for(blocks: Sequence[BlockKey], sources: Sequence[Source], content: StoredContent) -> list[Stored]:
    if any(block.reads is not None and block.reads >= len(sources) for block in blocks):
        raise InvalidInputError("A block names a source that is not listed.")
    content.read((block.address for block in blocks), sources)
    read = content.of_sources(sources)
    return [
        Stored(
            content.of_block(block.address),
            NOTHING if block.reads is None else read[block.reads],
            content.of_block(block.address, DEPENDENCIES),
        )
        for block in blocks
    ]


class Baseline(Struct):
    """Its hashes of stored values are salted, since a plain hash of a weak password could be guessed.

    `drift` has the blocks that the last drift check found, which was at `drift_at`. `version` is the state's
    version when an apply was last recorded. `unsettled` has the blocks that an apply may have left in need of another,
    each with the time of that apply. `checks` has a hash of each check result, as the last apply left it.
    """

    salt: bytes = field(default_factory=lambda: os.urandom(16))
    entries: dict[str, Entry] = {}
    instances: dict[bytes, dict[str, bytes]] = {}
    applies: dict[int, Author] = {}
    rows: dict[str, RowHashes] = {}
    drift: set[str] = set()
    drift_at: float = 0
    version: int = 0
    unsettled: dict[str, float] = {}
    edits: dict[str, Edit] = {}
    checks: dict[str, str] = {}
    warns: bool = False
    pinned: PinnedKeys | None = None

    @property
    def last(self) -> Applied | None:
        return self.applies[max(self.applies)].applied if self.applies else None

    def compare(self, request: Compare, content: StoredContent, now: float) -> Iterator[Difference]:
        blocks, wanted = request.blocks, set(request.report_stored)
        for block, stored in zip(blocks, stored_for(blocks, request.sources, content), strict=True):
            if difference := self._difference(block, stored):
                yield difference
            elif stored.rows and block.address in wanted:
                yield Difference(block.address, "stored")
        undeclared = sorted(content.rows.keys() - {block.address for block in blocks})
        content.read(undeclared, ())
        for address in filter(content.of_block, undeclared):
            yield Difference(address, "gone", undoes=self._added_elsewhere(address, request.checkout, now))

    def _difference(self, block: BlockKey, stored: Stored) -> Difference | None:
        address, entry = block.address, self.entries.get(block.address)
        if entry is None:
            return Difference(address, "new")
        key, for_each = self._salted(block.key), self._salted(block.for_each)
        same_rows = entry.rows == stored.rows and entry.reads == stored.reads
        drifted = address in self.drift or EVERY_BLOCK in self.drift
        # Another checkout's apply may have stored other dependencies, which decide the order of a later destroy.
        unsettled = bool(stored.rows) and (address in self.unsettled or entry.dependencies != stored.dependencies)
        if entry.key != key or entry.for_each != for_each:
            undoes = self.applies[entry.apply].applied if digest(key, for_each) in entry.earlier else None
            if not entry.key:
                return Difference(address, "new", undoes=undoes)
            all_else_matches = entry.key == key and same_rows and not drifted and not unsettled
            if all_else_matches and for_each and entry.for_each in self.instances:
                return Difference(address, "for_each", undoes=undoes, for_each=entry.for_each)
            pairs = zip(INGREDIENTS, entry.hints, _salted_hints(self.salt, block.hints), strict=False)
            return Difference(address, "edited", [name for name, old, new in pairs if old != new], undoes)
        if not same_rows:
            return Difference(address, "rows" if entry.rows != stored.rows else "reads")
        return Difference(address, "drift" if drifted else "unsettled") if drifted or unsettled else None

    def _added_elsewhere(self, address: str, checkout: str, now: float) -> Applied | None:
        entry = self.entries.get(address)
        return self._recent_elsewhere(entry.apply, checkout, now) if entry and entry.added else None

    def _recent_elsewhere(self, apply: int, checkout: str, now: float) -> Applied | None:
        author = self.applies[apply]
        return author.applied if author.checkout != checkout and now - author.applied.at < _RECENT_SECONDS else None

    def undone_by(self, edits: Mapping[str, bytes], checkout: str, now: float) -> dict[str, Applied]:
        found = {}
        for address in edits.keys() & self.edits.keys():
            before, apply = self.edits[address].before, self.edits[address].apply
            if before == self._salted(edits[address]) and (applied := self._recent_elsewhere(apply, checkout, now)):
                found[address] = applied
        return found

    def rewritten_checks(self, stored: Mapping[str, str]) -> list[str]:
        """A result that another writer has changed or dropped says nothing about the code that was applied."""
        return sorted(each for each in stored.keys() | self.checks.keys() if stored.get(each) != self.checks.get(each))

    def changed_instances(self, recorded: bytes, values: Mapping[str, bytes]) -> list[str] | None:
        if (before := self.instances.get(recorded)) is None:
            return None
        after = {key: self._salted(value) for key, value in values.items()}
        return sorted(key for key in before.keys() | after.keys() if before.get(key) != after.get(key))

    def record(
        self, converged: Converged, stored: Mapping[str, Stored], gone: Iterable[str], author: Author, planned_at: float
    ) -> None:
        """A block that `stored` lacks is left as it was."""
        number = max(self.applies, default=0) + 1
        self.applies[number] = author
        for block in converged.blocks:
            if block.address in stored:
                key, for_each = self._salted(block.key), self._salted(block.for_each)
                hints, (rows, reads, dependencies) = _salted_hints(self.salt, block.hints), stored[block.address]
                self._replace(
                    block.address, Entry(key, for_each, hints, rows, reads, number, dependencies=dependencies)
                )
        for address in gone:
            if address in self.entries:
                self._replace(address, Entry(b"", b"", (), NOTHING, NOTHING, number))
        for each in converged.instances:
            self.instances[self._salted(each.for_each)] = {k: self._salted(v) for k, v in each.values.items()}
        # A plan that is older than the drift check, or that did not refresh, has not seen what the check found.
        if converged.refreshed and planned_at >= self.drift_at:
            self.drift = set() if converged.whole else self.drift - stored.keys()
        if converged.refreshed:
            planned = self.unsettled.keys() if converged.whole else stored.keys()
            self.unsettled = {each: at for each, at in self.unsettled.items() if each not in planned or at > planned_at}
        self.unsettled |= dict.fromkeys(converged.unsettled, author.applied.at)
        self.warns = self.warns if converged.warns is None else converged.warns
        self.pinned = converged.pinned
        # No checkout is older than a stack's first apply.
        for address, before in converged.edits.items() if number > 1 else ():
            self.edits.pop(address, None)
            self.edits[address] = Edit(self._salted(before), number)
        self._tidy(author.applied.at)

    def _replace(self, address: str, entry: Entry) -> None:
        old = self.entries.get(address)
        if old and (old.key, old.for_each) == (entry.key, entry.for_each):
            entry.apply, entry.added, entry.earlier = old.apply, old.added, old.earlier
        elif old and old.key:
            entry.earlier = (digest(old.key, old.for_each), *old.earlier)[:_EARLIER_KEYS]
        else:
            entry.added = entry.apply > 1
        self.entries[address] = entry

    def _tidy(self, now: float) -> None:
        self.entries = {
            address: entry
            for address, entry in self.entries.items()
            if entry.key or now - self.applies[entry.apply].applied.at < _RECENT_SECONDS
        }
        self.edits = dict(list(self.edits.items())[-_MOST_EDITS:])
        numbers = {entry.apply for entry in self.entries.values()} | {edit.apply for edit in self.edits.values()}
        numbers.add(max(self.applies))
        self.applies = {number: self.applies[number] for number in numbers}
        used = {entry.for_each for entry in self.entries.values()}
        self.instances = {for_each: values for for_each, values in self.instances.items() if for_each in used}

    def distrust(self, addresses: Iterable[str] | None) -> None:
        """These blocks, or with None all, differ until they are recorded again, whatever their rows hold."""
        for address in self.entries if addresses is None else self.entries.keys() & addresses:
            self.entries[address].rows = _MATCHES_NO_ROWS

    def note_drift(self, addresses: Collection[str], now: float) -> None:
        self.drift = set(map(without_keys, addresses))
        self.drift_at = now

    def _salted(self, value: bytes) -> bytes:
        return digest(self.salt, value) if value else b""


def _salted_hints(salt: bytes, hints: tuple[int, ...]) -> tuple[int, ...]:
    return tuple([_salted_hint(salt, hint) for hint in hints])


@lru_cache(maxsize=4096)
def _salted_hint(salt: bytes, hint: int) -> int:
    return int.from_bytes(digest(salt, b"%d" % hint)[:3])
