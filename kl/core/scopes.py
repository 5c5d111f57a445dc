"""The rules between scoped runs: which claims clash, and which changes matter to a plan."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Raw

from kl.core.addresses import without_keys
from kl.core.api.slices import Scope
from kl.core.state_model import decode

# The binaries rewrite these on rows that a plan leaves alone.
_BOOKKEEPING = frozenset({"dependencies", "create_before_destroy", "identity_schema_version"})


class Claims:
    """Row addresses. One without module keys covers that row in every instance of the module."""

    def __init__(self, addresses: Iterable[str]) -> None:
        self._exact = set(addresses)
        self._keyless = {without_keys(address) for address in self._exact}

    def __contains__(self, address: str) -> bool:
        return address in self._exact or address in self._keyless or without_keys(address) in self._exact


def clash(first: Scope, second: Scope) -> str | None:
    """An address that one writes and the other reads or writes."""
    for writer, other in ((first, second), (second, first)):
        claimed = Claims([*other.reads, *other.writes])
        if found := next((address for address in writer.writes if address in claimed), None):
            return found
    return None


def object_substance(fields: dict[str, Any]) -> dict[str, Any]:
    """A decoded instance without its bookkeeping, and without the empty fields that only some releases write."""
    return {name: value for name, value in fields.items() if name not in _BOOKKEEPING and value not in (None, [])}


def substance(raw: bytes | None) -> object:
    """What a plan can depend on in a row, whichever binary wrote it. A block with no instance equals none."""
    row = decode(raw) if raw else {}
    if "name" not in row:
        return row or None
    instances = [object_substance(instance) for instance in row.get("instances") or []]
    return (row.get("provider"), instances) if instances else None


class _Check(msgspec.Struct):
    config_addr: Any = None
    status: Any = None


def merge_checks(stored: bytes | None, incoming: bytes) -> bytes | None:
    """A targeted run reports the checks that it did not reach as unknown, which says nothing. None: no news."""
    old, new = _checks(stored or b"[]"), _checks(incoming)
    news = {address: raw for address, (status, raw) in new.items() if status != "unknown"}
    if all(address in old and decode(old[address][1]) == decode(raw) for address, raw in news.items()):
        return None
    return msgspec.json.encode(list(({address: raw for address, (_, raw) in old.items()} | news).values()))


def _checks(data: bytes) -> dict[str, tuple[Any, Raw]]:
    entries = ((msgspec.convert(decode(raw), _Check), raw) for raw in msgspec.json.decode(data, type=list[Raw]))
    return {str(check.config_addr): (check.status, raw) for check, raw in entries}
