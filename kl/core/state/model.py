"""A state document, opened for viewing and editing. Whatever is not edited keeps its bytes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import msgspec
from msgspec import Raw

from kl.core.addresses import Address, Key, Step, block_address, key_suffix
from kl.errors import InvalidInputError

Fields = dict[str, Raw]
Parts = Sequence[bytes | Raw]
T = TypeVar("T")

# A float cannot hold the numbers that states do, so fractions stay as their text.
_EXACT = msgspec.json.Decoder(float_hook=Raw)
_ENCODER = msgspec.json.Encoder()


def decode(raw: bytes | Raw) -> Any:
    try:
        return _EXACT.decode(raw)
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise _malformed() from None


def canonical(value: Any) -> bytes:
    """Bytes by which to compare decoded values. Python's own == would take 1 and true for equal."""
    return msgspec.json.encode(value, order="sorted")


@contextmanager
def bounded_depth() -> Iterator[None]:
    """Turn a RecursionError into bad input: a value that the decoder accepts may be nested too deeply for our code."""
    try:
        yield
    except RecursionError:
        raise _malformed() from None


@bounded_depth()
def same_json(first: bytes | Raw, second: bytes | Raw) -> bool:
    return first == second or canonical(decode(first)) == canonical(decode(second))


def _typed(raw: bytes | Raw, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(raw, type=shape)
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise _malformed() from None


def _malformed() -> InvalidInputError:
    # The decoder's own message is left out, because it may quote a secret from the state.
    return InvalidInputError(
        "The state holds a value of a shape that neither Terraform nor OpenTofu writes.",
        "`kl state export` gives the document, and `kl state import --overwrite` takes a corrected one.",
    )


def _field(fields: Fields, name: str, shape: Any) -> Any:
    return _typed(fields[name], shape | None) if name in fields else None


def with_fields(fields: Fields, **values: object) -> Fields:
    """None removes a field. A new field goes first, which is where the binaries write `module` and `index_key`."""
    merged = {name: Raw() for name in values if name not in fields} | fields
    for name, value in values.items():
        if value is None:
            del merged[name]
        else:
            merged[name] = Raw(_go_json(value))
    return merged


def _go_json(value: object) -> bytes:
    """Escape as Go does, so that the binary's next write leaves an edited block's bytes alone."""
    data = _ENCODER.encode(value)
    if isinstance(value, str):
        for char in "<>&\u2028\u2029":
            data = data.replace(char.encode(), f"\\u{ord(char):04x}".encode())
    return data


@dataclass(frozen=True)
class Instance:
    """One object: an instance's current one, or a deposed one."""

    fields: Fields

    @cached_property
    def key(self) -> Key:
        key: Key = _field(self.fields, "index_key", int | str)
        return key

    @cached_property
    def deposed(self) -> str:
        return _field(self.fields, "deposed", str) or ""

    @property
    def dependencies(self) -> list[str]:
        return _field(self.fields, "dependencies", list[str]) or []

    def get(self, name: str) -> Any:
        return decode(self.fields[name]) if name in self.fields else None

    def edited(self, **values: object) -> "Instance":
        return Instance(with_fields(self.fields, **values))


class _Header(msgspec.Struct):
    type: str
    name: str
    mode: str = "managed"
    module: str | None = None
    provider: str | None = None


class ResourceBlock:
    """One resource block in one module instance."""

    def __init__(self, raw: bytes, *, edited: bool = False) -> None:
        header = _typed(raw, _Header)
        self.raw, self.is_edited = raw, edited
        self.mode, self.type, self.name = header.mode, header.type, header.name
        self.module, self.provider = header.module or "", header.provider or ""
        self.address = block_address(self.module, self.mode, self.type, self.name)

    @cached_property
    def parsed(self) -> Address:
        steps: tuple[Step, ...] = Address.parse(self.module).module if self.module else ()
        return Address(steps, self.mode, self.type, self.name)

    @cached_property
    def fields(self) -> Fields:
        return _typed(self.raw, Fields)

    @cached_property
    def instances(self) -> list[Instance]:
        return [Instance(fields) for fields in _field(self.fields, "instances", list[Fields]) or []]

    def instances_from(self, first: int) -> Iterator[tuple[int, Instance]]:
        """With their positions. Each is decoded only when it is reached, so a page of a huge block is cheap."""
        listed = _field(self.fields, "instances", list[Raw]) or []
        return ((position, Instance(_typed(listed[position], Fields))) for position in range(first, len(listed)))

    def address_of(self, instance: Instance) -> str:
        return self.address + key_suffix(instance.key) + (f" (deposed {instance.deposed})" if instance.deposed else "")

    def provider_of(self, instance: Instance) -> str:
        """OpenTofu records the provider on each instance when the provider has `for_each`."""
        return _field(instance.fields, "provider", str) or self.provider

    def holding(self, instances: Iterable[Instance]) -> "ResourceBlock":
        """This block with other instances."""
        ordered = sorted(instances, key=lambda instance: (key_order(instance.key), instance.deposed))
        return self.edited(instances=[instance.fields for instance in ordered])

    def at(self, address: Address) -> "ResourceBlock":
        return self.edited(module=address.module_path or None, name=address.name)

    def edited(self, **values: object) -> "ResourceBlock":
        return ResourceBlock(_ENCODER.encode(with_fields(self.fields, **values)), edited=True)


def key_order(key: Key) -> tuple[int, int, str]:
    return (0, 0, "") if key is None else (1, key, "") if isinstance(key, int) else (2, 0, key)


@dataclass(frozen=True)
class State:
    fields: Fields
    blocks: list[ResourceBlock]
    outputs: Fields
    indented: bool

    @classmethod
    def parse(cls, data: bytes) -> "State":
        fields = _typed(data, Fields)
        blocks = [ResourceBlock(bytes(raw)) for raw in _field(fields, "resources", list[Raw]) or []]
        return cls(fields, blocks, _field(fields, "outputs", Fields) or {}, data[1:2] in b"\r\n")

    @classmethod
    def of_rows(cls, rows: Iterable[tuple[str, str, bytes]]) -> "State":
        """Part of a state, from stored rows given as key, kind and bytes."""
        state = cls.empty()
        for key, kind, raw in rows:
            if kind == "output":
                state.outputs[key.removeprefix("output.")] = Raw(raw)
            elif kind != "checks":
                state.blocks.append(ResourceBlock(raw))
        return state

    @classmethod
    def empty(cls) -> "State":
        return cls({}, [], {}, indented=True)

    @property
    def encrypted(self) -> bool:
        return "encrypted_data" in self.fields

    @property
    def serial(self) -> int:
        return _field(self.fields, "serial", int) or 0

    @property
    def lineage(self) -> str:
        return _field(self.fields, "lineage", str) or ""

    def objects(self) -> Iterator[tuple[ResourceBlock, Instance]]:
        return ((block, instance) for block in self.blocks for instance in block.instances)

    def holds_the_same_as(self, other: "State") -> bool:
        """Whether resources and outputs are equal in every field, however they are laid out."""
        mine, theirs = ({block.address: block.raw for block in state.blocks} for state in (self, other))
        pairs: list[tuple[Mapping[str, bytes | Raw], ...]] = [(mine, theirs), (self.outputs, other.outputs)]
        return all(a.keys() == b.keys() and all(same_json(a[key], b[key]) for key in a) for a, b in pairs)

    def holding(self, blocks: Iterable[ResourceBlock]) -> "State":
        """This state with other blocks, in the order that the binaries write them."""
        return replace(self, blocks=sorted(blocks, key=lambda b: (b.module, b.mode, b.type, b.name)))

    def following(self, serial: int, lineage: str) -> bytes:
        """This content as the document that comes after `serial` in `lineage`."""
        # Everything is a list of parts until the end, so that a large state is copied once.
        blocks = [[self._laid_out(block.raw) if block.is_edited else block.raw] for block in self.blocks]
        fields = with_fields(self.fields, serial=serial + 1, lineage=lineage)
        top: dict[str, Parts] = {name: [raw] for name, raw in fields.items()}
        top["outputs"] = self._enclosed(b"{}", [self._member(name, [raw]) for name, raw in self.outputs.items()], 2)
        top["resources"] = self._enclosed(b"[]", blocks, 2)
        document = self._enclosed(b"{}", [self._member(name, parts) for name, parts in top.items()], 1)
        return b"".join([*document, b"\n"])

    def _laid_out(self, block: bytes) -> bytes:
        return msgspec.json.format(block, indent=2 if self.indented else -1).replace(b"\n", b"\n    ")

    def _member(self, name: str, value: Parts) -> Parts:
        return [_go_json(name), b": " if self.indented else b":", *value]

    def _enclosed(self, brackets: bytes, items: Sequence[Parts], depth: int) -> Parts:
        inner, outer = (b"\n" + b"  " * depth, b"\n" + b"  " * (depth - 1)) if self.indented and items else (b"", b"")
        separated = [part for item in items for part in (b"," + inner, *item)][1:]
        return [brackets[:1] + inner, *separated, outer + brackets[1:]]
