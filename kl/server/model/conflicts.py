"""The rules between scoped runs: which scopes clash, and which changes matter to a plan."""

from enum import Enum, auto
from typing import Any

import msgspec
from msgspec import Raw

from kl.core.addresses import Address
from kl.core.api.slices import Scope, Slice
from kl.core.digests import digest
from kl.core.slicing.units import AddressSet, Unit
from kl.core.state.model import canonical, decode

# The binaries rewrite these on rows that a plan leaves alone.
_BOOKKEEPING = frozenset({"dependencies", "create_before_destroy", "identity_schema_version"})


def clash(first: Scope, second: Scope) -> str | None:
    """An address that one writes and the other reads or writes."""
    for writer, other in ((first, second), (second, first)):
        used = AddressSet([*other.reads, *other.writes])
        if found := next((address for address in writer.writes if address in used), None):
            return found
    return None


class RowAction(Enum):
    """What becomes of a row that a snapshot changes."""

    WRITE = auto()
    REFRESH = auto()  # Stored, but no plan goes stale over it.
    IGNORE = auto()
    CLASH = auto()


def row_action(growth: int, *, written: bool, in_slice: bool, untouched: bool, wanted: bool) -> RowAction:
    """What to do with one row that a scoped run's snapshot has changed.

    `growth` is how many objects the row gains. `written`: the run's scope writes the row. `wanted`: another hold's
    scope has it. `untouched`: nobody else has changed it.
    """
    if written:
        return RowAction.WRITE
    # The row is outside the scope. A new object in it really exists, so it is stored or reported as a clash, and never
    # dropped. An object is removed only from a row that the scope writes.
    if growth > 0:
        return RowAction.WRITE if untouched and not wanted else RowAction.CLASH
    return RowAction.REFRESH if untouched and in_slice and growth == 0 else RowAction.IGNORE


def may_depend(row: str, on: str) -> bool:
    """Stored dependencies have no keys, but one instance of a module call never depends on another."""
    for mine, theirs in zip(Unit.parse(row).module, Unit.parse(on).module, strict=False):
        if mine != theirs:
            return mine.name != theirs.name or None in (mine.key, theirs.key)
    return True


def without_bookkeeping(fields: dict[str, Any]) -> dict[str, Any]:
    """A decoded instance without its bookkeeping, and without the empty fields that only some releases write."""
    return {name: value for name, value in fields.items() if name not in _BOOKKEEPING and value not in (None, [])}


def plan_relevant_content(raw: bytes | None) -> object:
    """What a plan can depend on in a row, whichever binary wrote it. A block with no instance equals none."""
    row = decode(raw) if raw else {}
    if "name" not in row:
        return row or None
    instances = [without_bookkeeping(instance) for instance in row.get("instances") or []]
    return (row.get("provider"), instances) if instances else None


def check_statuses(stored: bytes | None) -> dict[str, str]:
    return {address: str(check.get("status")) for address, check in _checks(stored or b"[]").items()}


def check_hashes(stored: bytes | None) -> dict[str, str]:
    """Of each check's status and its objects'. Their messages may hold values, and are left out."""
    hashes = {}
    for address, check in _checks(stored or b"[]").items():
        statuses = {name: each.get("status") for name, each in _objects(check).items()}
        hashes[address] = digest(canonical([check.get("status"), statuses])).hex()
    return hashes


def merge_checks(stored: bytes | None, incoming: bytes, slice_: Slice) -> bytes | None:
    """The stored check results with a run's own on top, or None if that changes nothing.

    A targeted run reports the checks that it did not reach as unknown, which says nothing. It does not report the
    instances that its slice leaves out.
    """
    old, dropped, units = _checks(stored or b"[]"), set(slice_.dropped_checks), AddressSet(slice_.units)
    merged = {address: check for address, check in old.items() if address not in dropped}
    for address, check in _checks(incoming).items():
        if check.get("status") != "unknown":
            earlier = _objects(old.get(address, {}))
            if (keys := slice_.instances.get(address)) is not None:
                left_out = [each for each in earlier if Address.parse(each).key not in keys]
            else:
                left_out = [each for each in earlier if each.startswith("module.") and not _module_in(each, units)]
            merged[address] = _with_other_instances(check, {each: earlier[each] for each in left_out})
    return msgspec.json.encode(list(merged.values())) if merged != old else None


def _checks(data: bytes) -> dict[str, dict[str, Any]]:
    return {str(check.get("config_addr")): check for check in map(decode, msgspec.json.decode(data, type=list[Raw]))}


def _with_other_instances(check: dict[str, Any], others: dict[str, dict[str, Any]]) -> dict[str, Any]:
    if not others:
        return check
    objects = [each for _, each in sorted((others | _objects(check)).items())]
    statuses = [each.get("status") for each in objects]
    worst = next((status for status in ("error", "fail", "unknown") if status in statuses), "pass")
    return check | {"status": worst, "objects": objects}


def _module_in(address: str, in_slice: AddressSet) -> bool:
    """Variables and outputs have checks but no rows, so it is their module instance that counts."""
    return str(Unit(Unit.parse(address).module)) in in_slice


def _objects(check: dict[str, Any]) -> dict[str, dict[str, Any]]:
    listed = check.get("objects")
    objects = [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    return {str(each.get("object_addr")): each for each in objects}
