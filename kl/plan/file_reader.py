"""Reading a plan straight from a saved plan file, which takes no binary and no provider.

`show -json` starts every provider again to load its schema, which can take as long as the plan did. The file's format
is private to the binaries, so this reader gives up on anything that it does not recognise, and `show -json` is used.
The numbers here are those of `planfile.proto` in the binaries' source.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from kl.core.addresses import Address
from kl.core.state.mirrors import StoredObject, stored_objects
from kl.core.state.model import State, key_order
from kl.core.text import plural
from kl.errors import InvalidInputError
from kl.plan import values
from kl.plan.model import Change, Delta, Plan, assemble
from kl.plan.protobuf import Message

# The first and last minor release of 1.x whose plans a test compares with `show -json`. OpenTofu began at 1.6.
_TESTED = {"terraform": (5, 15), "tofu": (6, 11)}
_RELEASE = re.compile(r"1\.(\d+)\.\d+")
_FORMAT = 3


class PlanField:
    FORMAT = 1
    CHANGES = 3
    OUTPUTS = 4
    BACKEND = 13
    VERSION = 14
    DRIFT = 18
    ERRORED = 20
    APPLYABLE = 25
    DEFERRED = 27
    INVOCATIONS = 30
    KNOWN = frozenset({*range(1, 7), *range(13, 23), *range(25, 33)})


class _EntryField:
    DEPOSED = 7
    CHANGE = 9
    REPLACE_PATHS = 11
    REASON = 12
    ADDRESS = 13
    PREVIOUS_ADDRESS = 14
    KNOWN = frozenset(range(7, 15))


class _ChangeField:
    ACTION = 1
    VALUES = 2
    IMPORTING = 5
    KNOWN = frozenset(range(1, 9))


_OUTPUT_NAME, _OUTPUT_CHANGE = 1, 2
_PATH_STEPS = _STEP_ATTRIBUTE = VALUE_MSGPACK = 1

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
        message = _known(Message(members.plan), PlanField.KNOWN)
        version = message.text(PlanField.VERSION)
        if message.number(PlanField.FORMAT) != _FORMAT or not is_tested(version, family):
            return None
        plan = assemble(
            terraform_version=version,
            changes=_changes(message, PlanField.CHANGES),
            drift=_changes(message, PlanField.DRIFT),
            output_changes=_outputs(message),
            invocations=len(message.repeated(PlanField.INVOCATIONS)),
            applyable=bool(message.number(PlanField.APPLYABLE)),
            refreshed_counts=_counts(members.refreshed_state),
            module_calls=_root_calls(members.modules),
            refreshed_objects=partial(_objects, members.refreshed_state),
        )
    except (ValueError, LookupError, RecursionError, msgspec.DecodeError, InvalidInputError):
        return None
    if message.number(PlanField.ERRORED):
        raise InvalidInputError(
            f"{source} is an errored plan: planning failed, so its changes are incomplete.",
            "Fix the error that `plan` printed, and plan again.",
        )
    if deferred := message.repeated(PlanField.DEFERRED):
        warn(f"{source} defers {plural(len(deferred), 'change')} to a later plan; they are not counted.")
    return plan


def _known(message: Message, fields: frozenset[int]) -> Message:
    """A field that no tested release writes might change the meaning of the others."""
    if not message.fields() <= fields:
        raise LookupError("unknown field")
    return message


def _changes(plan: Message, field: int) -> list[Change]:
    """In the order of `show -json`. The file has them in the order in which they were planned."""
    found = []
    for entry in plan.messages(field):
        address = Address.parse(_known(entry, _EntryField.KNOWN).text(_EntryField.ADDRESS))
        change = _change(entry, address)
        # Dropping a data source from the state is bookkeeping, which `show -json` hides too.
        if (change.mode, change.kind) != ("data", "delete"):
            found.append((_order(address), change.deposed or "", change))
    found.sort(key=lambda item: item[:2])
    return [change for _, _, change in found]


def _order(address: Address) -> tuple[object, ...]:
    module = [(step.name, key_order(step.key)) for step in address.module]
    return len(module), module, _MODES.index(address.mode), address.type, address.name, key_order(address.key)


def _change(entry: Message, address: Address) -> Change:
    change = _known(entry.message(_EntryField.CHANGE), _ChangeField.KNOWN)
    actions = (_EPHEMERAL_ACTIONS if address.mode == "ephemeral" else _ACTIONS)[change.number(_ChangeField.ACTION)]
    before, after = _sides(actions, [Raw(value.data(VALUE_MSGPACK)) for value in change.messages(_ChangeField.VALUES)])
    # Only the first step of each path is kept. Later ones can be map keys, which can be secret.
    first_steps = (next(path.messages(_PATH_STEPS), None) for path in entry.messages(_EntryField.REPLACE_PATHS))
    delta = _PackedDelta(
        actions=actions,
        before=before,
        after=after,
        importing=_IMPORTING if change.repeated(_ChangeField.IMPORTING) else _NOTHING,
        replace_paths=tuple((step.text(_STEP_ATTRIBUTE),) for step in first_steps if step),
    )
    text, previous = entry.text(_EntryField.ADDRESS), entry.text(_EntryField.PREVIOUS_ADDRESS)
    return Change(
        address=text,
        mode=address.mode,
        change=delta,
        type=address.type,
        name=address.name,
        module_address=address.module_path,
        index=address.key,
        previous_address=previous if previous and previous != text else None,
        deposed=entry.text(_EntryField.DEPOSED) or None,
        action_reason=_REASONS[entry.number(_EntryField.REASON)],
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


def _outputs(plan: Message) -> dict[str, tuple[str, ...]]:
    actions = {
        output.text(_OUTPUT_NAME): _ACTIONS[output.message(_OUTPUT_CHANGE).number(_ChangeField.ACTION)]
        for output in plan.messages(PlanField.OUTPUTS)
    }
    return dict(sorted(actions.items()))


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
