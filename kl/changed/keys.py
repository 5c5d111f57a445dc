"""The key of every block: a hash of all on this machine that decides its plan.

Locals, variables, module outputs and providers pass their keys on to whatever reads them. Resources do not: their
readers depend on what the state holds for them, which is listed as sources for the server to hash.
"""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from kl.changed import aws_profile, providers
from kl.changed.code import Code
from kl.changed.facts import Facts, facts_of
from kl.changed.files import Lookup
from kl.changed.ordering import in_dependency_order
from kl.changed.paths import Found, Paths
from kl.changed.written import Written, WrittenCode
from kl.config.files import SETTINGS
from kl.config.syntax import NULL, Node, plain_string
from kl.core.api.baselines import Block, Source
from kl.core.slicing.row_hashes import WHOLE, digest
from kl.core.slicing.units import NOTICES, ModulePath, Unit
from kl.errors import InvalidInputError

# Raise this when keys are worked out in another way, so that no older key can match by chance.
_FORMAT = b"1"
_NOT_ABOUT_RESOURCES = ("backend", "cloud", "required_version", "required_providers")
_TRUE = Node("literal", "true")


@dataclass(slots=True)
class Keys:
    """The keys of a whole configuration. Blocks are named by address.

    A block in `always` is planned whatever its key. So is one in `if_stored`, but only if the state has an instance of
    it. Both give the reason. `repeated_by` gives the call or resource whose `for_each` is kept out of a block's key, so
    that its instances can be compared one by one. `lookups` has the files that each block reads.
    """

    blocks: dict[str, Block] = field(default_factory=dict)
    sources: list[Source] = field(default_factory=list)
    always: dict[str, str] = field(default_factory=dict)
    if_stored: dict[str, str] = field(default_factory=dict)
    repeated_by: dict[str, Unit] = field(default_factory=dict)
    lookups: dict[str, frozenset[Lookup]] = field(default_factory=dict)
    for_each_lookups: dict[Unit, frozenset[Lookup]] = field(default_factory=dict)


@dataclass(slots=True)
class _Value:
    """A unit's key, and what else it passes on to its readers. `parts` are hashed into the key when all are there."""

    parts: list[bytes]
    # The checksums that explain a changed key.
    code: int = 0
    variables: int = 0
    files: int = 0
    provider: int = 0
    sources: frozenset[int] = frozenset()
    lookups: frozenset[Lookup] = frozenset()
    # Why the key may miss a change, as when the code calls timestamp(). Empty if it cannot.
    doubt: str = ""
    names_path: bool = False
    ephemeral: bool = False
    # Made only of variables, locals and files, so that the binary can work it out with no provider.
    constant: bool = True
    key: bytes = b""

    def take(self, other: "_Value") -> None:
        self.parts.append(other.key)
        self.code += other.code
        self.variables += other.variables
        self.files += other.files
        self.provider += other.provider
        if other.sources:
            self.sources |= other.sources
        if other.lookups:
            self.lookups |= other.lookups
        self.doubt = self.doubt or other.doubt
        self.names_path |= other.names_path
        self.ephemeral |= other.ephemeral


def keys_of(code: Code, release: str) -> Keys:
    """Raises InvalidInputError or OSError where no key can be trusted."""
    return _Builder(code, release).build()


def _checksum(hashed: bytes) -> int:
    return int.from_bytes(hashed[:4])


@lru_cache(maxsize=256)
def _name_hash(address: str) -> bytes:
    return digest(address.encode())


class _Builder:
    def __init__(self, code: Code, release: str) -> None:
        self.code = code
        self.graph = code.tree.graph
        self.paths = Paths(code)
        self.written = WrittenCode(code)
        self.surroundings = digest(_FORMAT, release.encode(), code.workspace.encode())
        self.keys = Keys()
        self.blocks: dict[Unit, str] = {}
        self.notices: defaultdict[Unit, list[Unit]] = defaultdict(list)
        self.inputs: dict[Unit, tuple[Written, Sequence[Unit]]] = {}
        self.values: dict[Unit, _Value] = {}
        self.for_each: dict[Unit, _Value] = {}
        self.source_numbers: dict[Source, int] = {}
        self.provider_settings: dict[tuple[str, str], bytes] = {}

    def build(self) -> Keys:
        for unit in self.graph.units():
            self._note(unit)
        for group in in_dependency_order(self.blocks, self._passed_on_to):
            value = self._value_of(group)
            if group[0] in self.blocks:
                self._add_block(group[0], value)
            else:
                self.values.update(dict.fromkeys(group, value))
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
        return bool(self.code.given(variable)) or any(body.argument("default") for body in self.code.bodies(variable))

    def _passed_on_to(self, unit: Unit) -> list[Unit]:
        """The units whose keys go into this one's."""
        written, inputs = self.written.of(unit), self.graph.reads(unit)
        more = [Unit(unit.module, name) for name in written.also_reads]
        if written.kind == "var" and unit.module:
            more += [Unit(unit.module[:-1], name) for name in self.written.of_argument(unit).also_reads]
        if more or unit in self.notices:
            inputs = list(dict.fromkeys([*inputs, *more, *self.notices.get(unit, ())]))
        self.inputs[unit] = written, inputs
        return [each for each in inputs if each not in self.blocks]

    def _value_of(self, group: Sequence[Unit]) -> _Value:
        """Units that read each other, as a variable and a local can through a validation, share one key."""
        value = _Value([])
        for unit in group:
            first = len(value.parts)
            self._add_unit(value, unit, group)
            if len(group) > 1:
                # Otherwise two calls of one module could swap their arguments and leave the shared key as it was.
                value.parts[first:] = [digest(str(unit).encode(), *sorted(value.parts[first:]))]
        if self.inputs[group[0]][0].kind == "provider":
            value.provider += value.code + value.variables + value.files
            value.code = value.variables = value.files = 0
            # A provider may be given a new credential for every run.
            value.ephemeral = value.names_path = False
        return value if group[0] in self.blocks else self._finish(value)

    def _finish(self, value: _Value) -> _Value:
        if value.doubt:
            value.parts.append(digest(value.doubt.encode(errors="replace")))
        # The parts are hashes of one length, so they can simply be joined.
        value.key = digest(b"".join(sorted(value.parts)))
        value.parts = []
        if len(value.sources) > 1:
            value.sources = frozenset([self._number(Source(parts=tuple(sorted(value.sources))))])
        return value

    def _add_unit(self, value: _Value, unit: Unit, group: Sequence[Unit]) -> None:
        written, inputs = self.inputs[unit]
        kind = written.kind
        if kind in ("output", "") and unit.module and unit.call in self.for_each:
            # Whoever reads a call from outside sees all of its instances.
            value.take(self.for_each[unit.call])
        if written.has_for_each and len(group) == 1 and self._set_for_each_apart(unit):
            written = self.written.without_for_each(unit)
            only_there = self.written.of_for_each(unit).facts.references.keys() - written.facts.references.keys()
            inputs = [each for each in inputs if each.module != unit.module or each.name not in only_there]
            value.lookups |= self.for_each[unit].lookups
            value.names_path |= self.for_each[unit].names_path
        self._add_code(value, unit, written)
        facts = [written.facts]
        if kind == "var" and unit.module:
            argument = self.written.of_argument(unit)
            facts.append(argument.facts)
            self._add_code(value, unit.call, argument)
            value.constant &= not argument.facts.uses_instance
        elif kind == "var":
            self._add_given(value, unit)
        elif kind == "provider":
            self._add_provider(value, unit)
        value.ephemeral |= kind == "ephemeral"
        value.constant &= kind in ("var", "local")
        for other in inputs:
            if other in self.blocks:
                self._add_stored(value, other, facts)
            elif other not in group:
                passed = self.values[other]
                value.take(passed)
                if value.constant and not passed.constant:
                    value.constant = bool(unit.module) and other == unit.call

    def _add_code(self, value: _Value, written_in: Unit, written: Written) -> None:
        facts = written.facts
        value.parts.append(written.hash)
        value.code += _checksum(written.hash)
        value.names_path |= facts.names_path
        if facts.unrepeatable:
            value.doubt = f"it depends on {facts.unrepeatable}()"
        if facts.file_calls:
            self._add_files(value, written_in, self.paths.read_by_functions(written_in, facts))
        if facts.places:
            self._add_files(value, written_in, Found(places=facts.places))

    def _add_files(self, value: _Value, unit: Unit, found: Found) -> None:
        parts = []
        for lookup in found.lookups:
            if (hashed := self.code.files.hash(lookup)) is None:
                found.doubt = f"{lookup.path} is too large to compare, or cannot be read"
            parts.append(digest(os.fsencode(lookup.path), os.fsencode(lookup.pattern), hashed or b""))
        parts += [digest(place.encode(), os.fsencode(self._place(unit.module, place))) for place in found.places]
        value.parts += parts
        value.files += sum(map(_checksum, parts))
        value.lookups |= found.lookups
        value.constant &= found.places.isdisjoint(("abspath", "path.cwd"))
        value.doubt = value.doubt or found.doubt

    def _place(self, module: ModulePath, name: str) -> str:
        if name == "path.module":
            return self.code.place(module)
        if name == "pathexpand":
            return self.code.environ.get("HOME", "")
        return "" if name == "path.root" else self.code.whereabouts

    def _add_given(self, value: _Value, variable: Unit) -> None:
        bodies, given = self.code.bodies(variable), list(self.code.given(variable))
        if not given or given == [NULL]:
            given += [node for body in bodies if (node := body.argument("default"))]
        facts = facts_of(Node("tuple", "", tuple(given)))
        value.names_path |= facts.names_path
        if all(body.argument("ephemeral") == _TRUE for body in bodies):
            # A saved plan holds keys, and must not let an ephemeral value be guessed.
            value.ephemeral = True
            return
        hashed = digest(variable.name.encode(), facts.code)
        value.parts.append(hashed)
        value.variables += _checksum(hashed)

    def _add_provider(self, value: _Value, unit: Unit) -> None:
        place = (self.code.place(unit.module), unit.name)
        if place not in self.provider_settings:
            self.provider_settings[place] = self._provider_settings(unit)
        value.parts.append(self.provider_settings[place])
        value.provider += _checksum(self.provider_settings[place])

    def _provider_settings(self, unit: Unit) -> bytes:
        """Its entry in `required_providers`, its locked version, and what it takes from the environment."""
        name = unit.name.removeprefix("provider.")
        type_ = self.code.module(unit.module).provider_type(name)
        parts = []
        for body in self.code.bodies(Unit(unit.module, SETTINGS)):
            parts += [each.digest() for each in body.children if each.text not in _NOT_ABOUT_RESOURCES]
            for required in (each for each in body.children if each.text == "required_providers"):
                entry = required.children[-1].argument(name) if required.kind == "block" else required
                parts += [entry.digest()] if entry else []
        locked = self.code.locked_versions
        own = [source for source in locked if source.endswith(f"/{type_}")]
        # A provider that goes by another name may be any of them. The built-in one is not locked.
        for source in own if own or type_ == "terraform" else locked:
            parts.append(digest(source.encode(), locked[source]))
        parts += map(os.fsencode, self._settings_from_outside(unit, type_))
        return digest(*sorted(parts))

    def _settings_from_outside(self, unit: Unit, type_: str) -> list[str]:
        bodies = self.code.bodies(unit)
        if unit.module and not bodies and type_ in aws_profile.PROVIDERS:
            return []  # It is inherited, so its caller's key has these.
        environments = [self.code.environ]
        if type_ in aws_profile.PROVIDERS:
            for body in bodies or [NULL]:
                if not body.argument("region"):
                    profile = plain_string(body.argument("profile"))
                    environments.append(aws_profile.with_region(self.code.environ, profile))
        return sorted({setting for environ in environments for setting in providers.settings_in(environ, type_)})

    def _add_stored(self, value: _Value, block: Unit, written: Iterable[Facts]) -> None:
        attributes = set()
        for facts in written:
            for attribute, after_index in facts.references.get(block.name, ()):
                attributes.add(WHOLE if after_index and not self.written.of(block).is_repeated else attribute)
        if not attributes or WHOLE in attributes:
            attributes = {WHOLE}
        elif block.name.startswith("data."):
            attributes = {providers.lasting_attribute(block.name.split(".")[1], each) for each in attributes}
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
        if any(self.written.of(each.call).is_repeated for each in unit.enclosing()):
            return False
        written, value = self.written.of_for_each(unit), _Value([])
        names = written.facts.references
        self._add_code(value, unit, written)
        for other in self.inputs[unit][1]:
            if other.module == unit.module and other.name in names:
                if other not in self.values or not self.values[other].constant:
                    return False
                value.take(self.values[other])
        reads_more = written.also_reads or any(name.startswith("module.") for name in names)
        if reads_more or value.doubt or value.ephemeral or not value.constant:
            return False
        self.for_each[unit] = self._finish(value)
        self.keys.for_each_lookups[unit] = value.lookups
        return True

    def _may_gain_instances(self, unit: Unit) -> bool:
        """Whether its `count` or `for_each` could change while its key stays the same.

        If not, a block with no instance need not be planned, whatever else it reads. That matters because public
        modules are full of blocks with `count = 0`.
        """
        facts = self.written.of_repetition(unit).facts
        reads_modules = any(name.startswith("module.") for name in facts.references)
        deciding = [
            each
            for each in self.inputs[unit][1]
            if (each.name in facts.references if each.module == unit.module else reads_modules or each.kind == "module")
        ]
        doubts = (self.values[each].doubt for each in deciding if each in self.values)
        return bool(facts.unrepeatable or facts.file_calls) or any(doubts)

    def _archives_modes(self, unit: Unit, written: Written) -> bool:
        """An archive holds each file's permissions, so `chmod` gives it another checksum, unless it sets its own."""
        if written.type != "archive_file":
            return False
        modes = [node for body in self.code.bodies(unit) if (node := body.argument("output_file_mode"))]
        return not (modes and plain_string(modes[-1]))

    def _add_block(self, unit: Unit, value: _Value) -> None:
        keys, address, written = self.keys, self.blocks[unit], self.inputs[unit][0]
        reason = written.never_settled
        if value.doubt and written.type and not self._may_gain_instances(unit):
            reason = value.doubt
        elif value.doubt:
            keys.always[address] = value.doubt
        if written.type and (value.names_path or written.has_path_argument):
            named = self.paths.named_to_provider(unit, written.facts, any_argument=value.names_path)
            self._add_files(value, unit, named)
            reason = reason or named.doubt
            if not named.doubt and self._archives_modes(unit, written):
                modes = [digest(os.fsencode(path), self.code.files.modes(path)) for path, _ in named.lookups]
                value.parts += modes
                value.files += sum(map(_checksum, modes))
        if written.type and value.ephemeral and not any(n.endswith("_version") for n, _ in written.facts.arguments):
            reason = "it reads an ephemeral value"
        if reason:
            keys.if_stored[address] = reason
        if value.lookups:
            keys.lookups[address] = value.lookups
        value.parts.append(self.surroundings)
        self._finish(value)
        checksums = (value.code, value.variables, value.files, value.provider, _checksum(self.surroundings))
        hints = tuple([each % 2**31 for each in checksums])
        block = keys.blocks[address] = Block(address, value.key, hints, next(iter(value.sources), None))
        if self.for_each:
            for candidate in (*(each.call for each in unit.enclosing()), unit):
                if candidate in self.for_each:
                    keys.repeated_by[address] = candidate
                    block.for_each = self.for_each[candidate].key


def blocks_by_lookup(keys: Keys, addresses: Iterable[str]) -> dict[Lookup, list[str]]:
    found = defaultdict(list)
    for address in addresses:
        for lookup in keys.lookups.get(address, ()):
            found[lookup].append(address)
    return found
