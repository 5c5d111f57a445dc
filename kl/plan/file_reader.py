"""Reading a plan straight from a saved plan file, which takes no binary and no provider.

`show -json` starts every provider again to load its schema, which can take as long as the plan did. The file's format
is private to the binaries, so this reader gives up on anything that it does not recognise, and `show -json` is used.
Actions and reasons are numbered as in the binaries' `planfile.proto`.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from msgspec import Raw, Struct

from kl.core.addresses import Address
from kl.core.state.mirrors import StoredObject, stored_objects
from kl.core.state.model import State, key_order
from kl.core.text import plural
from kl.errors import InvalidInputError
from kl.plan import schema, values
from kl.plan.model import Change, Delta, Plan, assemble

# The first and last minor release of 1.x whose plans a test compares with `show -json`. OpenTofu began at 1.6.
_TESTED = {"terraform": (5, 15), "tofu": (6, 11)}
_RELEASE = re.compile(r"1\.(\d+)\.\d+")
_FORMAT = 3


_ACTIONS = {
    0: ("no-op",),
    1: ("create",),
    2: ("read",),
    3: ("update",),
    5: ("delete",),
    6: ("delete", "create"),
    7: ("create", "delete"),
    8: ("forget",),
    9: ("create", "forget"),
}
# OpenTofu 1.11 gives the number 9 another meaning, but only for ephemeral resources, which Terraform does not list.
_EPHEMERAL_ACTIONS = {0: ("no-op",), 9: ("open",)}
_REASONS = {
    0: None,
    1: "replace_because_tainted",
    2: "replace_by_request",
    3: "replace_because_cannot_update",
    4: "delete_because_no_resource_config",
    5: "delete_because_wrong_repetition",
    6: "delete_because_count_index",
    7: "delete_because_each_key",
    8: "delete_because_no_module",
    9: "replace_by_triggers",
    10: "read_because_config_unknown",
    11: "read_because_dependency_pending",
    12: "delete_because_no_move_target",
    13: "read_because_check_nested",
    14: "delete_because_enabled_false",
}
_MODES = ("ephemeral", "data", "managed")
_NOTHING = Raw()
_IMPORTING = Raw(b"{}")


class Members(NamedTuple):
    """The parts of a plan's zip that are read: `tfplan`, `tfstate` and `tfconfig/modules.json`."""

    plan: bytes
    refreshed_state: bytes
    modules: bytes


class _PackedDelta(Delta, frozen=True, gc=False):
    """Its values are msgpack, where those of `show -json` are JSON."""

    def old(self) -> dict[str, Any]:
        return values.attributes(values.from_msgpack(self.before))

    def new(self) -> dict[str, Any]:
        return values.attributes(values.from_msgpack(self.after))


class _Instance(Struct, gc=False):
    deposed: str = ""


class _Block(Struct):
    mode: str
    type: str
    instances: list[_Instance] = []


class _State(Struct):
    version: int
    resources: list[_Block]


class _Module(Struct, rename="pascal"):
    key: str


def is_tested(version: str, family: str | None) -> bool:
    """A plain binary's plan does not name its family. Terraform's range then applies, as it holds OpenTofu's."""
    first, last = _TESTED[family or "terraform"]
    match = _RELEASE.fullmatch(version)
    return match is not None and first <= int(match[1]) <= last


def read_members(members: Members, family: str | None, source: str, warn: Callable[[str], None]) -> Plan | None:
    """The plan, or None if only `show -json` can say what it is."""
    try:
        message = _known(schema.Plan.FromString(members.plan), "Plan")
        if message.format != _FORMAT or not is_tested(message.release, family):
            return None
        plan = assemble(
            terraform_version=message.release,
            changes=_changes(message.changes),
            drift=_changes(message.drift),
            output_changes=dict(sorted((each.name, _ACTIONS[each.change.action]) for each in message.outputs)),
            invocations=[each.address for each in message.invocations],
            applyable=message.applyable,
            refreshed_counts=_counts(members.refreshed_state),
            module_calls=_root_calls(members.modules),
            refreshed_objects=partial(_objects, members.refreshed_state),
        )
    except (ValueError, LookupError, RecursionError, DecodeError, msgspec.DecodeError, InvalidInputError):
        return None
    if message.errored:
        raise InvalidInputError(
            f"{source} is an errored plan: planning failed, so its changes are incomplete.",
            "Fix the error that `plan` printed, and plan again.",
        )
    if deferred := message.deferred:
        warn(f"{source} defers {plural(len(deferred), 'change')} to a later plan; they are not counted.")
    return plan


def _known(message: Any, kind: str) -> Any:
    """A field that no tested release writes might change the meaning of the others."""
    unknown: Any = UnknownFieldSet(message)
    if not schema.IGNORED[kind].issuperset([field.field_number for field in unknown]):
        raise LookupError("unknown field")
    return message


def _changes(entries: Iterable[Any]) -> list[Change]:
    """In the order of `show -json`. The file has them in the order in which they were planned."""
    found = []
    for entry in entries:
        address = Address.parse(_known(entry, "Instance").address)
        change = _change(entry, address)
        # Dropping a data source from the state is bookkeeping, which `show -json` hides too.
        if (change.mode, change.kind) != ("data", "delete"):
            found.append((_order(address), change.deposed or "", change))
    found.sort(key=lambda item: item[:2])
    return [change for _, _, change in found]


def _order(address: Address) -> tuple[object, ...]:
    module = [(step.name, key_order(step.key)) for step in address.module]
    return len(module), module, _MODES.index(address.mode), address.type, address.name, key_order(address.key)


def _change(entry: Any, address: Address) -> Change:
    change = _known(entry.change, "Change")
    actions = (_EPHEMERAL_ACTIONS if address.mode == "ephemeral" else _ACTIONS)[change.action]
    before, after = _sides(actions, [Raw(value.msgpack) for value in change.values])
    delta = _PackedDelta(
        actions=actions,
        before=before,
        after=after,
        importing=_IMPORTING if change.importing else _NOTHING,
        # Only the first step of each path is kept. Later ones can be map keys, which can be secret.
        replace_paths=tuple((path.steps[0].attribute,) for path in entry.replace_paths if path.steps),
    )
    text, previous = entry.address, entry.previous_address
    return Change(
        address=text,
        mode=address.mode,
        change=delta,
        type=address.type,
        name=address.name,
        module_address=address.module_path,
        index=address.key,
        previous_address=previous if previous and previous != text else None,
        deposed=entry.deposed or None,
        action_reason=_REASONS[entry.reason],
    )


def _sides(actions: tuple[str, ...], stored: list[Raw]) -> tuple[Raw, Raw]:
    """The values before and after. The file holds only the ones that the action needs."""
    match actions, stored:
        case ("no-op",), [value]:
            return value, value
        case ("create",), [after]:
            return _NOTHING, after
        case ("delete",) | ("forget",), [before]:
            return before, _NOTHING
        case ("open",), _:
            return _NOTHING, _NOTHING
        case _, [before, after]:
            return before, after
    raise ValueError("the values do not fit the action")


def _counts(refreshed_state: bytes) -> Counter[str]:
    state = msgspec.json.decode(refreshed_state, type=_State)
    if state.version != 4:
        raise ValueError("unknown state format")
    managed = (block for block in state.resources if block.mode == "managed")
    return Counter(block.type for block in managed for each in block.instances if not each.deposed)


def _root_calls(modules: bytes) -> list[str]:
    keys = (module.key for module in msgspec.json.decode(modules, type=list[_Module]))
    return [key for key in keys if key and "." not in key]


def _objects(refreshed_state: bytes) -> Iterator[StoredObject]:
    return stored_objects(State.parse(refreshed_state).blocks)
