"""Attribute values in a plan, in the one form that both plan readers give.

They are for comparing only. A plan file does not say which of them a provider calls sensitive, so what is shown
comes from `masking`.
"""

from enum import Enum
from typing import Any

import msgspec


class _Unknown(Enum):
    UNKNOWN = "known after apply"


UNKNOWN = _Unknown.UNKNOWN

# Every msgpack extension in a plan stands for a value that only the apply will know.
_PACKED = msgspec.msgpack.Decoder(ext_hook=lambda code, data: UNKNOWN)


def from_json(raw: msgspec.Raw, unknown: msgspec.Raw | None = None) -> Any:
    """`unknown` has the value's shape, with `true` wherever the value is not known yet. What is unreadable is None."""
    try:
        value = msgspec.json.decode(raw) if raw else None
        return with_unknowns(value, msgspec.json.decode(unknown)) if unknown else value
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def with_unknowns(value: Any, unknown: Any) -> Any:
    if unknown is True:
        return UNKNOWN
    if isinstance(unknown, dict) and isinstance(value, dict):
        return value | {name: with_unknowns(value.get(name), inner) for name, inner in unknown.items() if inner}
    if isinstance(unknown, list) and isinstance(value, list) and len(unknown) == len(value):
        return list(map(with_unknowns, value, unknown))
    return value


def from_msgpack(raw: msgspec.Raw) -> Any:
    try:
        return _without_types(_PACKED.decode(raw)) if raw else None
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def _without_types(node: Any) -> Any:
    """An attribute of no fixed type is packed as a pair: its type in bytes, then its value."""
    if isinstance(node, dict):
        return {name: _without_types(child) for name, child in node.items()}
    if not isinstance(node, list):
        return node
    if len(node) == 2 and isinstance(node[0], bytes):
        return _without_types(node[1])
    return [_without_types(child) for child in node]


def attributes(value: Any) -> dict[str, Any]:
    """An object's attributes by name. An object that does not exist has none."""
    return value if isinstance(value, dict) else {}
