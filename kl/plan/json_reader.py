"""Reading a plan from the output of `show -json`, which defines what a plan means."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeVar

import msgspec
from msgspec import Raw, Struct, field

from kl.core.addresses import without_keys
from kl.core.state.mirrors import StoredObject
from kl.core.text import one_line, plural
from kl.errors import InvalidInputError
from kl.plan import values
from kl.plan.configuration import Configuration
from kl.plan.model import KINDS, Change, Delta, Plan, assemble
from kl.plan.reading import REMAKE, Sections, find_plan

T = TypeVar("T")

_MODES = ("managed", "data", "ephemeral")
_KNOWN_FORMAT = re.compile(r"0\.[12]|1\.\d+")
_UPGRADE = "Upgrade kl, or make the plan with a version that `kl iac which` calls supported."


class _Instance(Struct):
    mode: str
    address: str = ""
    type: str = ""
    deposed_key: str | None = None
    values: Raw = field(default_factory=Raw)
    depends_on: list[str] = []


class _Module(Struct):
    resources: list[_Instance] = []
    child_modules: "list[_Module]" = []

    def instances(self) -> Iterator[_Instance]:
        pending = [self]
        while pending:
            module = pending.pop()
            pending += module.child_modules
            yield from (each for each in module.resources if each.mode == "managed" and not each.deposed_key)


class _Values(Struct):
    root_module: _Module | None = None


class _State(Struct):
    values: _Values = field(default_factory=_Values)


class _Checked(Struct):
    kind: str = ""
    to_display: str = ""


class _Check(Struct):
    address: _Checked
    status: str = ""


class _Invocation(Struct):
    address: str = ""


class _Reader:
    def __init__(self, sections: Sections, source: str) -> None:
        self.sections, self.source = sections, source

    def get(self, name: str, shape: type[T]) -> T | None:
        """One top-level member, or None when it is missing or null."""
        raw = self.sections.get(name)
        if raw is None or (len(raw) == 4 and bytes(raw) == b"null"):
            return None
        try:
            return msgspec.json.decode(raw, type=shape)
        except (msgspec.DecodeError, RecursionError) as error:
            # These messages give types and paths only, as no shape here holds an enum.
            cause = str(error).replace("`$", f"`{name}") if isinstance(error, msgspec.DecodeError) else "too deep"
            raise InvalidInputError(f"{self.source} has a malformed `{name}`: {cause}.", REMAKE) from None

    def changes(self, name: str) -> list[Change]:
        changes = self.get(name, list[Change]) or []
        for change in changes:
            if change.change.actions not in KINDS:
                actions = ", ".join(map(_word, change.actions[:4])) or "none"
                what = f"an unknown action ({actions}) for {one_line(change.address)}"
            elif change.mode not in _MODES:
                what = f"an unknown resource mode ({_word(change.mode)}) for {one_line(change.address)}"
            else:
                continue
            raise InvalidInputError(f"{self.source} has {what}, so it cannot be counted.", _UPGRADE)
        return changes

    def outputs(self) -> dict[str, tuple[str, ...]]:
        outputs = {name: delta.actions for name, delta in (self.get("output_changes", dict[str, Delta]) or {}).items()}
        if not all(actions in KINDS for actions in outputs.values()):
            raise InvalidInputError(f"{self.source} has an unknown action for an output.", _UPGRADE)
        return outputs


def _word(text: str) -> str:
    """Quote the input only where it looks like a keyword or a version."""
    return text if re.fullmatch(r"[a-z_-]{1,24}|[\d.]{1,12}", text) else "unreadable"


def read_plan(
    data: bytes, source: str, warn: Callable[[str], None] = lambda _: None, *, unedited: bool = False
) -> Plan:
    """Read the output of `show -json`. `source` names it in messages.

    Pass `unedited` when the bytes come straight from the binary. A missing `prior_state` then means an empty
    state and not a stripped one, so the count is always exact.
    """
    # What the binary, or a wrapper installed in its place, prints around its JSON is no reason to warn.
    reader = _Reader(find_plan(data, source, (lambda _: None) if unedited else warn), source)
    _require_known_format(reader)
    errored = reader.get("errored", bool)
    if errored:
        raise InvalidInputError(
            f"{source} is an errored plan: planning failed, so its changes are incomplete.",
            "Fix the error that `plan` printed, and plan again.",
        )
    changes, drift = reader.changes("resource_changes"), reader.changes("resource_drift")
    if errored is None:
        _look_for_failure(reader, changes, warn, unedited)
    if not changes and not unedited:
        _require_nothing_planned(reader)
    if deferred := reader.get("deferred_changes", list[Raw]):
        warn(f"{source} defers {plural(len(deferred), 'change')} to a later plan; they are not counted.")

    existing = sum(change.counted and change.kind not in ("create", "forget") for change in changes)
    return assemble(
        terraform_version=one_line(reader.get("terraform_version", str) or "", 40),
        changes=changes,
        drift=drift,
        output_changes=reader.outputs(),
        invocations=[each.address for each in reader.get("action_invocations", list[_Invocation]) or []],
        applyable=bool(reader.get("applyable", bool)),
        refreshed_counts=_prior_counts(reader, at_least=existing, unedited=unedited),
        module_calls=_module_calls(reader),
        refreshed_objects=partial(_refreshed_objects, reader),
    )


def _require_known_format(reader: _Reader) -> None:
    version = reader.get("format_version", str)
    if version is None:
        raise InvalidInputError(f"{reader.source} has no `format_version`, so it is not a whole plan.", REMAKE)
    if not _KNOWN_FORMAT.fullmatch(version):
        raise InvalidInputError(
            f"{reader.source} has an unknown plan format version ({_word(version)}); kl reads 1.x.", _UPGRADE
        )


def _prior_counts(reader: _Reader, *, at_least: int, unedited: bool) -> Counter[str] | None:
    """The refreshed state's counts by type. One with fewer objects than the plan acts on has been emptied by hand."""
    module = (reader.get("prior_state", _State) or _State()).values.root_module
    if module is None:
        return Counter() if unedited else None
    counts = Counter(each.type for each in module.instances())
    return counts if unedited or counts.total() >= max(at_least, 1) else None


def _require_nothing_planned(reader: _Reader) -> None:
    module = (reader.get("planned_values", _Values) or _Values()).root_module
    if module is not None and next(module.instances(), None) is not None:
        raise InvalidInputError(
            f"{reader.source} plans resources but has no `resource_changes`, so it cannot be counted.",
            "Keep `resource_changes` and `resource_drift` when you trim plan JSON.",
        )


def _look_for_failure(reader: _Reader, changes: list[Change], warn: Callable[[str], None], unedited: bool) -> None:
    """Terraform 1.5 saves a failed plan, but its JSON has no `errored`."""
    # To a refresh-only plan, which lists no changes, a failed condition is only a warning.
    for check in reader.get("checks", list[_Check]) or []:
        if check.status in ("fail", "error") and check.address.kind != "check" and (changes or not unedited):
            raise InvalidInputError(
                f"{reader.source} is an errored plan: a condition of {one_line(check.address.to_display)} failed, "
                "so its changes are incomplete.",
                "Fix the error that `plan` printed, and plan again. If it printed none, check the binary plan file.",
            )
    if unedited:
        return
    planned = {without_keys(change.address) for change in changes}
    root = (reader.get("configuration", Configuration) or Configuration()).root_module
    if missing := next((address for address in root.certain_blocks() if address not in planned), None):
        warn(
            f"{reader.source} leaves out {one_line(missing)}, and its JSON cannot say whether planning failed. "
            "Unless it was made with -target, -destroy or -refresh-only, check that `plan` succeeded."
        )


def _module_calls(reader: _Reader) -> list[str]:
    """Only advice rests on these, so a trimmed or malformed `configuration` is no error."""
    try:
        return list((reader.get("configuration", Configuration) or Configuration()).root_module.module_calls)
    except InvalidInputError:
        return []


def _refreshed_objects(reader: _Reader) -> Iterator[StoredObject]:
    module = (reader.get("prior_state", _State) or _State()).values.root_module
    for each in module.instances() if module else ():
        yield StoredObject(each.address, each.type, values.attributes(values.from_json(each.values)), each.depends_on)
