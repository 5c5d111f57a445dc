"""The key of every block: a hash of all on this machine that decides its plan.

Locals, variables, module outputs and providers pass their keys on to whatever reads them. Resources do not: their
readers depend on what the state holds for them, which is listed as sources for the server to hash. Code that nothing
reads counts as a block of its own, so every edit changes some block's key.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache

from kl.changed.dependencies import Dependencies, dependencies_of
from kl.changed.inputs import PlanInputs
from kl.changed.model import Keys
from kl.changed.ordering import in_dependency_order
from kl.changed.paths import FilesRead, Paths
from kl.changed.provider_target import target_of
from kl.changed.secret_hashes import secret_hash
from kl.changed.unit_code import UnitCode, UnitCodeReader
from kl.changed.unit_key import UnitKey
from kl.config import providers
from kl.config.declarations import SETTINGS
from kl.config.syntax import NULL, Node
from kl.config.variables import may_be_set
from kl.core.api.baselines import BlockKey, Source
from kl.core.digests import WHOLE, digest
from kl.core.slicing.units import NOTICES, ModulePath, Unit
from kl.errors import InvalidInputError

# Raise this when keys are worked out in another way, so that no older key can match by chance.
_FORMAT = b"3"
_NOT_ABOUT_RESOURCES = ("backend", "cloud", "required_version", "required_providers")
_JUDGES_EPHEMERAL = "it has a condition on an ephemeral value"


def keys_of(inputs: PlanInputs, release: str) -> Keys:
    """Raises InvalidInputError or OSError where no key can be trusted."""
    return _Builder(inputs, release).build()


def _checksum(hashed: bytes) -> int:
    return int.from_bytes(hashed[:4])


@lru_cache(maxsize=256)
def _name_hash(address: str) -> bytes:
    return digest(address.encode())


class _Builder:
    def __init__(self, inputs: PlanInputs, release: str) -> None:
        self.inputs = inputs
        self.tree = inputs.tree
        self.graph = inputs.tree.graph
        self.paths = Paths(inputs)
        self.reader = UnitCodeReader(inputs)
        self.surroundings = digest(_FORMAT, release.encode(), inputs.workspace.encode())
        self.keys = Keys()
        self.blocks: dict[Unit, str] = {}
        self.notices: defaultdict[Unit, list[Unit]] = defaultdict(list)
        self.code_and_reads: dict[Unit, tuple[UnitCode, Sequence[Unit]]] = {}
        self.values: dict[Unit, UnitKey] = {}
        self.read: set[Unit] = set()
        self.for_each: dict[Unit, UnitKey] = {}
        self.source_numbers: dict[Source, int] = {}
        self.provider_settings: dict[tuple[str, str], bytes] = {}

    def build(self) -> Keys:
        units = list(self.graph.units())
        for unit in units:
            self._note(unit)
        groups = []
        for group in in_dependency_order([*self.blocks, *units], self._passed_on_to):
            value = self._value_of(group)
            if group[0] in self.blocks:
                self._add_block(group[0], value)
            else:
                self.values.update(dict.fromkeys(group, value))
                groups.append(group)
        for group in groups:
            if self.read.isdisjoint(group) or self._may_fail_with_no_edit(group):
                self._add_unread(group)
        self._add_root_variables()
        return self.keys

    def _note(self, unit: Unit) -> None:
        kind = unit.kind
        if unit.is_stored or kind == "check":
            self.blocks[unit] = str(unit)
        elif kind in NOTICES:
            for end in self.graph.ends(unit):
                if kind == "import" and not self.graph.is_declared(end):
                    raise InvalidInputError("An import block names a resource that is not declared.")
                self.notices[end.call if end.is_whole_module else end].append(unit)
        elif kind == "var" and not unit.module and not self._has_value(unit):
            raise InvalidInputError(f"No value is given for {unit}.")

    def _has_value(self, variable: Unit) -> bool:
        return bool(self.inputs.given(variable)) or self.tree.variable(variable).default is not None

    def _passed_on_to(self, unit: Unit) -> list[Unit]:
        """The units whose keys go into this one's."""
        code, inputs = self.reader.of(unit), self.graph.reads(unit)
        more = [Unit(unit.module, name) for name in code.also_reads]
        if code.kind == "var" and unit.module:
            more += [Unit(unit.module[:-1], name) for name in self.reader.of_argument(unit).also_reads]
        if more or unit in self.notices:
            inputs = list(dict.fromkeys([*inputs, *more, *self.notices.get(unit, ())]))
        self.code_and_reads[unit] = code, inputs
        return [each for each in inputs if each not in self.blocks]

    def _value_of(self, group: Sequence[Unit]) -> UnitKey:
        """Units that read each other, as a variable and a local can through a validation, share one key."""
        value = UnitKey([])
        for unit in group:
            first = len(value.parts)
            self._add_unit(value, unit, group)
            if len(group) > 1:
                # Otherwise two calls of one module could swap their arguments and leave the shared key as it was.
                value.parts[first:] = [digest(str(unit).encode(), *sorted(value.parts[first:]))]
        if value.unrepeatable:
            value.judged_in_apply |= any(self.code_and_reads[unit][0].has_conditions for unit in group)
        if self.code_and_reads[group[0]][0].kind == "provider":
            value.provider += value.code + value.variables + value.files
            value.code = value.variables = value.files = 0
            # A provider may be given a new credential for every run.
            value.ephemeral = value.names_path = False
        return value if group[0] in self.blocks else self._finish(value)

    def _finish(self, value: UnitKey) -> UnitKey:
        if value.why_incomplete:
            value.parts.append(digest(value.why_incomplete.encode(errors="replace")))
        # The parts are hashes of one length, so they can simply be joined.
        value.key = digest(b"".join(sorted(value.parts)))
        value.parts = []
        if len(value.file_sets) > 1:
            value.file_sets = frozenset([self.keys.file_sets.number(value.file_sets)])
        if len(value.sources) > 1:
            value.sources = frozenset([self._number(Source(parts=tuple(sorted(value.sources))))])
        return value

    def _add_unit(self, value: UnitKey, unit: Unit, group: Sequence[Unit]) -> None:
        code, inputs = self.code_and_reads[unit]
        kind = code.kind
        if code.has_for_each and len(group) == 1 and self._set_for_each_apart(unit):
            code = self.reader.without_for_each(unit)
            only_there = (
                self.reader.of_for_each(unit).dependencies.references.keys() - code.dependencies.references.keys()
            )
            inputs = [each for each in inputs if each.module != unit.module or each.name not in only_there]
            value.file_sets |= self.for_each[unit].file_sets
            value.names_path |= self.for_each[unit].names_path
        self._add_code(value, unit, code, secret=self._holds_secrets(unit))
        dependencies = [code.dependencies]
        if kind == "var" and unit.module:
            argument = self.reader.of_argument(unit)
            dependencies.append(argument.dependencies)
            self._add_code(value, unit.call, argument, secret=self.tree.variable(unit).is_secret)
            value.constant &= not argument.dependencies.uses_instance
        elif kind == "var":
            self._add_given(value, unit)
        elif kind == "provider":
            self._add_provider(value, unit)
        value.ephemeral |= kind == "ephemeral"
        value.constant &= kind in ("var", "local")
        for other in inputs:
            if self.for_each and other.module and other.kind in ("output", "") and other.call in self.for_each:
                # Whoever reads a call from outside sees all of its instances.
                value.take(self.for_each[other.call])
            if other in self.blocks:
                self._add_stored(value, other, dependencies)
            elif other not in group:
                self.read.add(other)
                passed = self.values[other]
                value.take(passed)
                if value.constant and not passed.constant:
                    value.constant = bool(unit.module) and other == unit.call

    def _holds_secrets(self, unit: Unit) -> bool:
        if unit.kind == "output":
            return any(may_be_set(self.tree.body(unit), switch) for switch in ("sensitive", "ephemeral"))
        return unit.kind in ("provider", "ephemeral")

    def _add_code(self, value: UnitKey, written_in: Unit, code: UnitCode, *, secret: bool = False) -> None:
        dependencies = code.dependencies
        value.parts.append(code.hash)
        value.code += _checksum(code.hash)
        value.names_path |= dependencies.names_path
        if dependencies.unrepeatable:
            value.why_incomplete, value.unrepeatable = f"it depends on {dependencies.unrepeatable}()", True
        if dependencies.file_calls:
            self._add_files(value, written_in, self.paths.read_by_functions(written_in, dependencies, secret=secret))
        if dependencies.places:
            self._add_files(value, written_in, FilesRead(places=dependencies.places))

    def _add_files(self, value: UnitKey, unit: Unit, found: FilesRead) -> None:
        parts = []
        for lookup in found.lookups:
            if (hashed := self.inputs.files.hash(lookup)) is None:
                found.why_incomplete = f"{lookup.path} is too large to compare, or cannot be read"
            parts.append(digest(os.fsencode(lookup.path), os.fsencode(lookup.pattern), hashed or b""))
        parts += [digest(place.encode(), os.fsencode(self._place(unit.module, place))) for place in found.places]
        value.parts += parts
        value.files += sum(map(_checksum, parts))
        value.file_sets |= set(map(self.keys.file_sets.number, sorted(found.lookups)))
        value.secret |= any(each.secret for each in found.lookups)
        self.keys.depends_on_place |= not found.places <= {"path.module", "path.root"}
        value.constant &= found.places.isdisjoint(("abspath", "path.cwd"))
        value.why_incomplete = value.why_incomplete or found.why_incomplete

    def _place(self, module: ModulePath, name: str) -> str:
        if name == "path.module":
            return self.tree.module_at(module).place
        if name == "pathexpand":
            return self.inputs.environ.get("HOME", "")
        return "" if name == "path.root" else self.inputs.whereabouts

    def _add_given(self, value: UnitKey, unit: Unit) -> None:
        variable, given = self.tree.variable(unit), self.inputs.given(unit)
        default = [variable.default] if variable.default and given in ([], [NULL]) else []
        dependencies = dependencies_of(Node("tuple", "", (*given, *default)))
        value.names_path |= dependencies.names_path
        if variable.ephemeral:
            # Keys are stored, and an ephemeral value must leave no trace.
            value.ephemeral = True
            return
        hashed = digest(unit.name.encode(), dependencies.code)
        if variable.sensitive and given:
            hashed, value.secret = secret_hash(hashed, self.inputs.state_name, unit.name), True
        value.parts.append(hashed)
        value.variables += _checksum(hashed)

    def _add_provider(self, value: UnitKey, unit: Unit) -> None:
        place = (self.tree.module_at(unit.module).place, unit.name)
        if place not in self.provider_settings:
            self.provider_settings[place] = self._provider_settings(unit)
        target = target_of(self.inputs, unit)
        value.parts += [self.provider_settings[place], target.hash]
        value.provider += _checksum(self.provider_settings[place]) + _checksum(target.hash)
        value.why_incomplete = value.why_incomplete or target.why_incomplete

    def _provider_settings(self, unit: Unit) -> bytes:
        """Its entry in `required_providers`, and its locked version."""
        name = unit.name.removeprefix("provider.")
        type_ = self.tree.module_at(unit.module).provider_type(name)
        parts = []
        for body in self.tree.code(Unit(unit.module, SETTINGS)):
            parts += [each.digest() for each in body.children if each.text not in _NOT_ABOUT_RESOURCES]
        if required := self.tree.module_at(unit.module).required_providers.get(name):
            parts.append(digest(*map(str.encode, required)))
        # The lock file's checksums differ between platforms, so only its versions count.
        locked = self.inputs.locked_providers
        own = [source for source in locked if source.endswith(f"/{type_}")]
        # If no locked provider has this type, we cannot tell which one it is, so every locked version counts. The
        # built-in provider is not locked.
        for source in own if own or type_ == "terraform" else locked:
            parts.append(digest(source.encode(), locked[source].version.encode()))
        return digest(*sorted(parts))

    def _add_stored(self, value: UnitKey, block: Unit, readers: Iterable[Dependencies]) -> None:
        attributes = set()
        for dependencies in readers:
            for attribute, after_index in dependencies.references.get(block.name, ()):
                attributes.add(WHOLE if after_index and not self.reader.of(block).is_repeated else attribute)
        if not attributes or WHOLE in attributes:
            attributes = {WHOLE}
        elif block.name.startswith("data."):
            attributes = {providers.lasting_attribute(block.name.split(".")[1], each) for each in attributes}
        value.reads_outside |= self.reader.of(block).reads_outside
        address = self.blocks[block]
        value.parts.append(_name_hash(address))
        value.sources |= {self._number(Source(address, attribute)) for attribute in sorted(attributes)}
        value.constant = False

    def _number(self, source: Source) -> int:
        number = self.source_numbers.setdefault(source, len(self.keys.sources))
        if number == len(self.keys.sources):
            self.keys.sources.append(source)
        return number

    def _set_for_each_apart(self, unit: Unit) -> bool:
        """Give a `for_each` a key of its own, if the binary can work out its value with no provider."""
        if any(self.reader.of(each.call).is_repeated for each in unit.enclosing()):
            return False
        code, value = self.reader.of_for_each(unit), UnitKey([])
        names = code.dependencies.references
        self._add_code(value, unit, code)
        for other in self.code_and_reads[unit][1]:
            if other.module == unit.module and other.name in names:
                if other not in self.values or not self.values[other].constant:
                    return False
                value.take(self.values[other])
        reads_more = code.also_reads or any(name.startswith("module.") for name in names)
        # Each instance gets a quick hash of its value, from which a secret could be guessed.
        if reads_more or value.why_incomplete or value.ephemeral or value.secret or not value.constant:
            return False
        self.for_each[unit] = self._finish(value)
        self.keys.for_each_files[unit] = value.file_sets
        return True

    def _may_gain_instances(self, unit: Unit) -> bool:
        """Whether its `count` or `for_each` could change while its key stays the same.

        If not, a block with no instance need not be planned, whatever else it reads. That matters because public
        modules are full of blocks with `count = 0`.
        """
        dependencies = self.reader.of_repetition(unit).dependencies
        reads_modules = any(name.startswith("module.") for name in dependencies.references)
        deciding = [
            each
            for each in self.code_and_reads[unit][1]
            if (
                each.name in dependencies.references
                if each.module == unit.module
                else reads_modules or each.kind == "module"
            )
        ]
        reasons = (self.values[each].why_incomplete for each in deciding if each in self.values)
        return bool(dependencies.unrepeatable or dependencies.file_calls) or any(reasons)

    def _archives_modes(self, unit: Unit, code: UnitCode) -> bool:
        """An archive holds each file's permissions, so `chmod` gives it another checksum, unless it sets its own."""
        argument = providers.RECORDS_PERMISSIONS.get(code.type)
        return argument is not None and not self.tree.body(unit).string(argument)

    def _add_block(self, unit: Unit, value: UnitKey) -> None:
        keys, address, code = self.keys, self.blocks[unit], self.code_and_reads[unit][0]
        reason = code.never_settled
        if value.why_incomplete and code.type and not self._may_gain_instances(unit):
            reason = value.why_incomplete
        elif value.why_incomplete:
            keys.always[address] = value.why_incomplete
        if code.type and (value.names_path or code.has_path_argument):
            named = self.paths.named_to_provider(unit, code.dependencies, any_argument=value.names_path)
            self._add_files(value, unit, named)
            reason = reason or named.why_incomplete
            if named.why_incomplete and unit.is_managed:
                keys.needs_slice.add(address)
            if not named.why_incomplete and self._archives_modes(unit, code):
                modes = [
                    digest(os.fsencode(path), self.inputs.files.modes(path))
                    for path in {each.path for each in named.lookups}
                ]
                value.parts += modes
                value.files += sum(map(_checksum, modes))
        if code.type and value.ephemeral and not any(n.endswith("_version") for n, _ in code.dependencies.arguments):
            reason = "it reads an ephemeral value"
        if reason:
            keys.if_stored[address] = reason
        if value.unrepeatable:
            keys.unrepeatable.add(address)
        if value.judged_in_apply or code.kind == "check" or (code.never_settled and unit.is_managed):
            keys.needs_slice.add(address)
        if code.kind == "check":
            keys.checks.append(address)
        if code.has_conditions and (code.kind == "data" or value.reads_outside):
            keys.guards.add(address)
        if code.has_conditions and value.ephemeral:
            (keys.if_stored if code.type else keys.always).setdefault(address, _JUDGES_EPHEMERAL)
        if code.is_live_data and address not in keys.always and not reason:
            keys.live_data.add(address)
        if unit.is_managed:
            self._add_effects(unit, address, code)
        self._add_key(unit, address, value)

    def _add_effects(self, unit: Unit, address: str, code: UnitCode) -> None:
        if not providers.exists_only_in_state(code.type):
            self.keys.real.add(address)
        if code.has_provisioner:
            self.keys.provisioned.add(address)
        if code.creates_first:
            self.keys.creates_first.add(address)

    def _may_fail_with_no_edit(self, group: list[Unit]) -> bool:
        """Whether a variable or an output has a condition on something that no key shows."""
        passed, has_conditions = self.values[group[0]], any(self.code_and_reads[u][0].has_conditions for u in group)
        return has_conditions and (passed.reads_outside or passed.ephemeral or passed.unrepeatable)

    def _add_unread(self, group: list[Unit]) -> None:
        unit, passed = min(group), self.values[group[0]]
        code = self.code_and_reads[unit][0]
        # A notice is named by its file and line, which mean nothing.
        address = str(Unit(unit.module, f"{code.kind}.{code.hash.hex()[:8]}") if code.kind in NOTICES else unit)
        value = UnitKey([])
        value.take(passed)
        self.keys.unread.setdefault(address, []).extend(group)
        # The only use of a local that nothing reads is to fail, as `tobool("Wrong account")` does.
        asserts = code.kind == "local" or self._may_fail_with_no_edit(group)
        if value.why_incomplete or (asserts and value.ephemeral):
            self.keys.always[address] = value.why_incomplete or _JUDGES_EPHEMERAL
        elif asserts and value.reads_outside:
            self.keys.guards.add(address)
        if asserts and value.unrepeatable:
            self.keys.needs_slice.add(address)
        self._add_key(unit, address, value)

    def _add_root_variables(self) -> None:
        """Terraform also judges unused defaults and ephemeral values' types, and warns of undeclared variables."""
        for name, variable in self.tree.root.variables.items():
            if variable.ephemeral and variable.type and variable.type.text not in ("string", "any"):
                unit = Unit((), f"var.{name}")
                self.keys.unread[f"{unit}.type"] = [unit]
                self.keys.always[f"{unit}.type"] = "its ephemeral value must fit its type"
                self._add_key(unit, f"{unit}.type", UnitKey([]))
            if variable.default:
                unit, hashed = Unit((), f"var.{name}"), variable.default.digest()
                self.keys.unread[f"{unit}.default"] = [unit]
                self._add_key(unit, f"{unit}.default", UnitKey([hashed], code=_checksum(hashed)))
        for name in self.inputs.undeclared_variables:
            unit = Unit((), f"var.{name}")
            self.keys.unread[str(unit)] = []
            self.keys.always[str(unit)] = "a variable file sets it, and it is not declared"
            self._add_key(unit, str(unit), UnitKey([]))

    def _add_key(self, unit: Unit, address: str, value: UnitKey) -> None:
        keys = self.keys
        value.parts.append(self.surroundings)
        self._finish(value)
        if value.file_sets:
            (keys.files[address],) = value.file_sets
        checksums = (value.code, value.variables, value.files, value.provider, _checksum(self.surroundings))
        hints = tuple([each % 2**31 for each in checksums])
        block = keys.blocks[address] = BlockKey(address, value.key, hints, next(iter(value.sources), None))
        if self.for_each:
            for candidate in (*(each.call for each in unit.enclosing()), unit):
                if candidate in self.for_each:
                    keys.repeated_by[address] = candidate
                    block.for_each = self.for_each[candidate].key
