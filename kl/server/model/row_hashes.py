"""Hashes of what a state holds for each block, by meaning and not by bytes.

Binaries and releases write one object in different ways, and rewrite bookkeeping on objects that they leave alone.
None of that may make a block look changed. Reading a row is costly, so its hashes are kept under its bytes' digest.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import Struct

from kl.core.addresses import without_keys
from kl.core.api.baselines import Source
from kl.core.digests import WHOLE, digest
from kl.core.state.model import bounded_depth, canonical, decode
from kl.errors import InvalidInputError
from kl.server.model.conflicts import without_bookkeeping

NOTHING = b""
# In place of an attribute: the blocks that a row's objects are stored as depending on.
DEPENDENCIES = " dependencies"


class StoredRow(NamedTuple):
    id: int
    key: str
    digest: bytes


class RowHashes(Struct, array_like=True, gc=False):
    """For the row whose bytes have `digest`: the hash of each attribute that was asked for, and of the WHOLE."""

    digest: bytes
    attributes: dict[str, bytes]


Loader = Callable[[Sequence[int]], Iterator[tuple[int, bytes]]]


class StoredContent:
    """One version of a state. `known` has the hashes of rows that were read before, and `load` reads others by id."""

    def __init__(self, rows: Iterable[StoredRow], known: Mapping[str, RowHashes], load: Loader, salt: bytes) -> None:
        self._load = load
        self._salt = salt
        self.rows: defaultdict[str, list[StoredRow]] = defaultdict(list)
        self.hashes: dict[str, RowHashes] = {}
        for row in rows:
            self.rows[without_keys(row.key)].append(row)
            earlier = known.get(row.key)
            self.hashes[row.key] = earlier if earlier and earlier.digest == row.digest else RowHashes(row.digest, {})

    def read(self, blocks: Iterable[str], sources: Iterable[Source]) -> None:
        """Work out the hashes that `of_block` and `of_sources` will need, opening each row at most once."""
        wanted = {address: {WHOLE, DEPENDENCIES} for address in blocks}
        for source in sources:
            wanted.setdefault(source.address, set()).add(source.attribute)
        lacking = {
            row.id: (row.key, attributes)
            for address, attributes in wanted.items()
            for row in self.rows.get(address, ())
            if not attributes <= self.hashes[row.key].attributes.keys()
        }
        for row_id, content in self._load(list(lacking)):
            key, attributes = lacking[row_id]
            self.hashes[key].attributes.update(_hash_row(key, content, attributes, self._salt))

    def of_block(self, address: str, attribute: str = WHOLE) -> bytes:
        """NOTHING for a block with no instance."""
        found = [hashed for row in self.rows.get(address, ()) if (hashed := self.hashes[row.key].attributes[attribute])]
        return digest(*sorted(found)) if len(found) > 1 else found[0] if found else NOTHING

    def of_sources(self, sources: Sequence[Source]) -> list[bytes]:
        hashes: list[bytes] = []
        for source in sources:
            if source.address:
                hashes.append(self.of_block(source.address, source.attribute))
            elif all(part < len(hashes) for part in source.parts):
                hashes.append(digest(*sorted([hashes[part] for part in source.parts])))
            else:
                raise InvalidInputError("A source names one that does not come before it.")
        return hashes


@bounded_depth()
def _hash_row(key: str, content: bytes, attributes: Collection[str], salt: bytes) -> dict[str, bytes]:
    row = decode(content)
    if key.startswith("output."):
        output = [row.get("value"), row.get("type"), bool(row.get("sensitive"))]
        return dict.fromkeys(attributes, digest(salt, key.encode(), canonical(output)))
    objects = [_meaning(instance) for instance in row.get("instances") or ()]
    if not objects:
        return dict.fromkeys(attributes, NOTHING)
    objects.sort(key=lambda each: (str(each.get("index_key")), str(each.get("deposed"))))
    hashes = {}
    dependencies = sorted({str(on) for instance in row["instances"] for on in instance.get("dependencies") or ()})
    of_row = {WHOLE: [row.get("provider"), objects], DEPENDENCIES: dependencies}
    for name in attributes:
        seen = of_row[name] if name in of_row else [_attribute(each, name) for each in objects]
        hashes[name] = digest(salt, key.encode(), canonical(seen))
    return hashes


def _meaning(instance: dict[str, Any]) -> dict[str, Any]:
    fields = without_bookkeeping(instance)
    # Older releases list these in a random order.
    if isinstance(marks := fields.get("sensitive_attributes"), list):
        fields["sensitive_attributes"] = sorted(canonical(mark).decode() for mark in marks)
    return fields


def _attribute(instance: dict[str, Any], name: str) -> object:
    """In `t.n.x`, x may be an instance's key and no attribute at all. Then all of the object counts."""
    values = instance.get("attributes")
    if not isinstance(values, dict) or name not in values or instance.get("index_key") == name:
        return instance
    return [instance.get(field) for field in ("index_key", "deposed", "status", "sensitive_attributes")], values[name]
