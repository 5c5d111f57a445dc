"""Differences between two readings of an object that nobody made: providers and their APIs produce them."""

import json
import re
from collections.abc import Iterator
from typing import Any

Path = tuple[str | int, ...]

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[\d.]* ?(Z|[+-][\d:]+)?( UTC)?")
_CONTENT_HASH = re.compile(r'"?[0-9a-f]{32}(-\d+)?"?')
_KUBERNETES_COUNTERS = ("resource_version", "generation")
_PROTOCOL_NAMES = ("protocol", "ip_protocol")
_PROTOCOL_NUMBERS = {"all": "-1", "icmp": "1", "tcp": "6", "udp": "17", "icmpv6": "58"}
_PORTS = ("from_port", "to_port")


def with_canonical_rule(node: Any) -> Any:
    """A firewall rule in one spelling, and anything else as it is.

    AWS takes a protocol by name or by number. It drops the ports of a protocol that has none, so a rule resource keeps
    the -1 or 65535 that it was given while its group lists 0.
    """
    name = next((name for name in _PROTOCOL_NAMES if name in node), None) if isinstance(node, dict) else None
    if name is None or not all(port in node for port in _PORTS):
        return node
    protocol = str(node[name]).lower()
    protocol = _PROTOCOL_NUMBERS.get(protocol, protocol)
    has_ports = protocol in ("1", "6", "17", "58")
    return node | {name: protocol} | ({} if has_ports else dict.fromkeys(_PORTS))


def scalars(node: Any) -> Iterator[tuple[Path, Any]]:
    """Every value that is not a collection, with its path."""
    pending: list[tuple[Path, Any]] = [((), node)]
    while pending:
        path, value = pending.pop()
        if isinstance(value, dict):
            pending += [((*path, name), child) for name, child in value.items()]
        elif isinstance(value, list):
            pending += [((*path, index), child) for index, child in enumerate(value)]
        else:
            yield path, value


def without_blanks(node: Any, *, zeros: bool = False) -> Any:
    """The value with null, "" and empty collections left out at every depth, or None if nothing is left.

    Providers swap one of these for another when they read an object back. Inside a block, many also turn an unset
    number or switch into 0 or false, which `zeros` leaves out too.
    """
    if isinstance(node, dict):
        children = ((name, without_blanks(child, zeros=zeros)) for name, child in node.items())
        return {name: child for name, child in children if child is not None and (child or not zeros)} or None
    if isinstance(node, list):
        # An element stays even when it is blank: `allow {}` and no `allow` block are different settings.
        return [without_blanks(child, zeros=zeros) for child in node] or None
    return None if node == "" else node


def same(first: Any, second: Any) -> bool:
    return bool(first == second or without_blanks(first) == without_blanks(second))


def comparable(value: Any) -> Any:
    """A scalar, with JSON text such as a policy reduced to what it says. APIs reorder it and unwrap lists of one."""
    if not (isinstance(value, str) and value.lstrip().startswith("{")):
        return value
    try:
        return _unordered(json.loads(value))
    except (ValueError, RecursionError):
        return value


def _unordered(node: Any) -> Any:
    if isinstance(node, dict):
        return frozenset((name, _unordered(child)) for name, child in node.items() if child != "")
    if isinstance(node, list):
        return _unordered(node[0]) if len(node) == 1 else frozenset(map(_unordered, node))
    return node


def differing_attributes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The names of the attributes that differ by more than blanks and spelling."""
    old, new = with_canonical_rule(old), with_canonical_rule(new)
    return sorted(
        name
        for name in old | new
        if old.get(name) != new.get(name)
        and without_blanks(old.get(name), zeros=True) != without_blanks(new.get(name), zeros=True)
    )


def is_bookkeeping(name: str, old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether an attribute changed only in what the API keeps about the object: times, revisions and status."""
    before, after = old.get(name), new.get(name)
    if _is_kubernetes(new) and name == "status":
        return True
    if _is_kubernetes(new) and name == "metadata" and _is_kubernetes(old):
        return not differing_attributes(without_counters(old)[name][0], without_counters(new)[name][0])
    if not (isinstance(before, str) and isinstance(after, str)):
        return False
    if name == "etag":
        # A stored file's etag is the hash of its content, and may be the only sign that it was overwritten.
        return not _CONTENT_HASH.fullmatch(after)
    return bool(_TIMESTAMP.fullmatch(before) and _TIMESTAMP.fullmatch(after))


def without_counters(attributes: dict[str, Any]) -> dict[str, Any]:
    """Without the numbers that Kubernetes raises at every write."""
    if not _is_kubernetes(attributes):
        return attributes
    return attributes | {"metadata": [attributes["metadata"][0] | dict.fromkeys(_KUBERNETES_COUNTERS)]}


def _is_kubernetes(attributes: dict[str, Any]) -> bool:
    match attributes.get("metadata"):
        case [{"resource_version": _}]:
            return True
    return False
