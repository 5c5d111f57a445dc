"""Which objects a write takes out of a state, or moves inside it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct, field

from kl.core.addresses import key_suffix
from kl.core.api.rules import Removal

_NO_ID = (b"", b"null", b'""')


class _Attributes(Struct, gc=False):
    id: Raw = field(default_factory=Raw)


class _Instance(Struct, gc=False):
    index_key: int | str | None = None
    attributes: _Attributes | None = None


class _Block(Struct):
    instances: list[_Instance] | None = None


class _Object(NamedTuple):
    address: str
    id: bytes


def _objects(rows: Iterable[tuple[str, bytes]]) -> Iterator[_Object]:
    """Deposed objects too: create_before_destroy removes the old object only in a later write."""
    for key, raw in rows:
        try:
            instances = msgspec.json.decode(raw, type=_Block).instances or []
        except msgspec.ValidationError:
            # No binary writes such a block. It counts as one object, because looking at a write must not fail it.
            instances = [_Instance()]
        for instance in instances:
            own_id = bytes(instance.attributes.id) if instance.attributes else b""
            yield _Object(key + key_suffix(instance.index_key), b"" if own_id in _NO_ID else own_id)


def removals(before: Iterable[tuple[str, bytes]], after: Iterable[tuple[str, bytes]]) -> list[Removal]:
    """Compare resource blocks, each given as its address and bytes.

    An object is known by its address and `id`. So a replacement that keeps its id, such as a bucket's name, is not
    seen.
    """
    old, new = dict.fromkeys(_objects(before)), dict.fromkeys(_objects(after))
    arrived_by_id = defaultdict(list)
    arrived_at = set()
    for each in new:
        if each not in old:
            arrived_by_id[each.id].append(each.address)
            arrived_at.add(each.address)
    found = []
    for each in old:
        if each in new:
            continue
        if each.id and arrived_by_id.get(each.id):
            found.append(Removal(each.address, "move", moved_to=arrived_by_id[each.id].pop()))
        else:
            found.append(Removal(each.address, "replace" if each.address in arrived_at else "remove"))
    return found
