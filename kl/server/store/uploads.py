"""Turning a whole document into the rows that it changes. The slow part runs before the write's transaction."""

import hashlib
from collections.abc import Mapping
from functools import cached_property

from kl.core.names import StateName
from kl.core.state import document
from kl.core.state.document import CHECKS, Document
from kl.server.db.database import Database, Tx
from kl.server.model.admission import Stamp
from kl.server.model.holds import Hold
from kl.server.store import rows, states, versions
from kl.server.store.rows import Entry, NewRow
from kl.server.store.states import StoredState
from kl.server.store.versions import NewVersion


class Upload:
    """A well-formed state. Only rows that the store lacks are decoded and sealed."""

    def __init__(self, db: Database, data: bytes | bytearray, md5: bytes | None = None) -> None:
        self.document: Document = document.split(data)
        self.stamp = Stamp(self.document.serial, self.document.lineage)
        self.md5 = md5 or hashlib.md5(data, usedforsecurity=False).digest()
        self._db = db
        self._digests = [rows.digest_of(db, piece) for piece in self.document.pieces]
        self._made: dict[bytes, NewRow] = {}
        self._prepared: tuple[int, NewVersion] | None = None

    @classmethod
    def ahead(cls, db: Database, name: StateName, data: bytes | bytearray, md5: bytes | None = None) -> "Upload":
        """Compare it with the newest version now, outside the lock. That is done again only if a rival writes."""
        upload = cls(db, data, md5)
        with db.reading() as tx:
            state = states.find(tx, name)
            stored = rows.entries(tx, state.id, state.version)
        upload._prepared = state.version, upload._against(stored)
        return upload

    @classmethod
    def of_part(cls, db: Database, state: StoredState, data: bytes, replaced: Mapping[str, Entry]) -> "Upload":
        """For a dry run only: `data` holds just what takes the place of some rows of the newest version."""
        upload = cls(db, data)
        new = upload._against(replaced)
        new.resources += state.resources - sum(entry.resources for entry in replaced.values())
        new.size = state.size + sum(row.size for row in new.added) - sum(entry.size for entry in new.removed)
        upload._prepared = state.version, new
        return upload

    def as_version(self, tx: Tx, state: StoredState, lock: Hold | None = None) -> NewVersion:
        if self._prepared is None or self._prepared[0] != state.version:
            self._prepared = state.version, self._against(rows.entries(tx, state.id, state.version))
        new = self._prepared[1]
        if new.encrypted:
            # Its resources cannot be counted, so assume that its apply does what its plan was admitted for.
            allowance = lock.allowance() if lock else None
            expected = allowance.growth - allowance.used if allowance else 0
            new.resources = max(0, state.resources + expected)
            new.terraform_version = lock.label.binary_version if lock else ""
        return new

    def _against(self, stored: Mapping[str, Entry]) -> NewVersion:
        known = {entry.digest: entry for entry in stored.values()}
        found: list[Entry | NewRow] = []
        for piece, digest in zip(self.document.pieces, self._digests, strict=True):
            if digest not in known and digest not in self._made:
                self._made[digest] = rows.sealed(self._db, document.describe(piece), digest)
            found.append(known.get(digest) or self._made[digest])
        keys = [row.key for row in found]
        present = set(self._digests)
        whole = self.document
        document.require_distinct(keys)
        return NewVersion(
            serial=whole.serial,
            lineage=whole.lineage,
            terraform_version=whole.terraform_version,
            resources=sum(row.resources for row in found),
            size=len(whole.data),
            encrypted=whole.encrypted,
            md5=self.md5,
            layout=self._db.sealer.seal(document.layout_of(whole, keys)),
            removed=[entry for entry in stored.values() if entry.digest not in present],
            added=[row for row in found if isinstance(row, NewRow)],
        )

    def is_stored(self, tx: Tx, state: StoredState) -> bool:
        return state.stamp == self.stamp and versions.read(tx, state, state.version).data == self.document.data

    @cached_property
    def fingerprint(self) -> bytes:
        """A digest of the resources and outputs alone: `state push` changes the serial, and may change the lineage."""
        if self.document.encrypted:
            return self._db.digest(self.document.data)
        pairs = zip(self.document.pieces, self._digests, strict=True)
        return self._db.digest(*sorted(digest for piece, digest in pairs if piece.key != CHECKS))
