"""The configuration files of a directory, each split into the parts that a cut keeps or drops."""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from kl.config import hcl
from kl.config.listing import read_source
from kl.config.outline import Reference
from kl.core.addresses import Address
from kl.errors import InvalidInputError

SETTINGS = "settings.terraform"
# The arguments by which a notice names other blocks.
_NOTICES = {"moved": ("from", "to"), "removed": ("from",), "import": ("to",)}
_PREFIXES = {
    "resource": ("", 2),
    "data": ("data.", 2),
    "ephemeral": ("ephemeral.", 2),
    "action": ("action.", 2),
    "module": ("module.", 1),
    "output": ("output.", 1),
    "check": ("check.", 1),
    "variable": ("var.", 1),
    "provider": ("provider.", 1),
}
_LITERAL_ADDRESS = re.compile(r'[\w-]+(?:\s*\.\s*[\w-]+|\s*\[\s*(?:\d+|"(?:[^"\\$%]|\\.|[$%](?!\{))*")\s*\])*')
_WORD = re.compile(r"(?:[\w-]|[^\x00-\x7f])+")
_DOTTED = re.compile(r"[^\W\d][\w-]*(?:\s*\.\s*[\w-]+)+")


@dataclass(slots=True)
class Part:
    """One top-level block or one local value. It stays when any of `names` does.

    A part of a JSON file has `members` and no `item`. A notice has the `addresses` that it names.
    """

    type: str
    names: tuple[str, ...]
    item: hcl.Block | hcl.Attribute | None = None
    members: Any = None
    addresses: tuple[str, ...] = ()

    def references(self, arguments: Collection[str] | None = None) -> list[Reference]:
        if self.item is None:
            # JSON does not mark its expressions, so every dotted name counts, wherever it starts.
            names = [each for text in json_strings(self.members) for each in _DOTTED.findall(text)]
            traversals = [name.split(".", skip)[-1] for name in names for skip in range(name.count("."))]
        elif isinstance(self.item, hcl.Attribute):
            traversals = self.item.traversals()
        else:
            traversals = _block_traversals(self.item, arguments)
        return [reference for reference in map(Reference.parse, traversals) if reference]

    def words(self) -> set[str]:
        """Every name that the part could refer to, and more, at a fraction of the cost of `references`."""
        return set(_WORD.findall(self.item.text if self.item else " ".join(json_strings(self.members))))

    def has(self, *words: str) -> bool:
        """Whether an argument or a nested block, at any depth, has one of these names."""
        if self.item is None:
            return any(text in words for text in json_strings(self.members))
        if not any(self.item.mentions(word.encode()) for word in words):
            return False
        blocks = self.item.blocks() if isinstance(self.item, hcl.Block) else []
        return any(each.type in words for each in blocks) or any(
            each.name in words for each in self.item.nested_attributes()
        )


def _block_traversals(block: hcl.Block, arguments: Collection[str] | None) -> list[str]:
    if arguments is None:
        traversals = block.traversals()
    else:
        chosen: list[hcl.Block | hcl.Attribute] = [each for each in block.blocks() if each.type in arguments]
        chosen += [each for name, each in block.attributes().items() if name in arguments]
        traversals = [traversal for each in chosen for traversal in each.traversals()]
    if block.mentions(b"depends_on") and (arguments is None or "depends_on" in arguments):
        # Terraform 0.11 put these references in quotes, and the binaries still accept that.
        lists = [each for each in block.nested_attributes() if each.name == "depends_on"]
        traversals += [text for each in lists for text in each.strings()]
    return traversals


class Edit(NamedTuple):
    """Text that takes the place of a range of a file's bytes."""

    start: int
    end: int
    text: bytes


@dataclass(frozen=True, slots=True)
class ConfigFile:
    name: str
    source: bytes
    parts: list[Part]

    @property
    def is_json(self) -> bool:
        return self.name.endswith(".json")

    def cut(self, kept: Collection[str], edits: Iterable[Edit] = ()) -> bytes:
        """The file with dropped parts blanked, so that line numbers hold. `edits` must lie in the kept parts."""
        dropped = [part.item for part in self.parts if part.item and not any(name in kept for name in part.names)]
        if dropped and len(dropped) == len(self.parts):
            return b""
        blanks = [
            Edit(item.start, item.end, b"\n" * self.source.count(b"\n", item.start, item.end)) for item in dropped
        ]
        pieces = []
        position = 0
        for edit in sorted([*blanks, *edits], key=lambda edit: edit.start):
            pieces += [self.source[position : edit.start], edit.text]
            position = edit.end
        return b"".join([*pieces, self.source[position:]])


def read_config(directory: Path, name: str) -> ConfigFile:
    return _split(name, read_source(directory, name))


# Each call of a registry module has its own copy of the same files.
@lru_cache(maxsize=256)
def _split(name: str, source: bytes) -> ConfigFile:
    parts = _json_parts(name, source) if name.endswith(".json") else _hcl_parts(name, source)
    return ConfigFile(name, source, list(parts))


def _hcl_parts(file: str, source: bytes) -> Iterator[Part]:
    body = hcl.parse(source, file)
    line, position = 1, 0
    for block in body.blocks():
        line += source.count(b"\n", position, block.start)
        position = block.start
        if block.type == "locals":
            yield from (Part("locals", (f"local.{name}",), each) for name, each in block.attributes().items())
        elif block.type in _NOTICES:
            written = {name: each.expression for name, each in block.attributes().items()}
            yield _notice(file, Part(block.type, (f"{block.type}.{file}:{line}",), block), written)
        elif block.type == "check":
            nested = [_name("data", each.labels) for each in block.blocks("data")]
            yield Part("check", (_name("check", block.labels), *nested), block)
        else:
            yield Part(block.type, (_name(block.type, block.labels),), block)


def _name(type_: str, labels: tuple[str, ...]) -> str:
    """A block of a type that we do not know counts as a setting, which is always kept."""
    prefix, count = _PREFIXES.get(type_, ("", -1))
    return prefix + ".".join(labels) if len(labels) == count else SETTINGS


def _notice(file: str, part: Part, written: dict[str, Any]) -> Part:
    try:
        part.addresses = tuple(_literal_address(str(written.get(argument))) for argument in _NOTICES[part.type])
    except InvalidInputError:
        raise hcl.HclSyntaxError(
            f"{file} has a `{part.type}` block whose address cannot be read.", "Run `kl exec -- validate` for details."
        ) from None
    return part


def _literal_address(expression: str) -> str:
    """Up to the first computed key, which leaves the block or the module call around it."""
    match = _LITERAL_ADDRESS.search(expression)
    return str(Address.parse(match[0] if match else expression))


class _Object(list[tuple[str, Any]]):
    """A JSON object as pairs, because Terraform lets a key repeat."""


def _json_parts(file: str, source: bytes) -> Iterator[Part]:
    try:
        for _, document in _bodies(json.loads(source, object_pairs_hook=_Object), 0):
            for type_, value in document:
                if type_ != "//":
                    for labels, body in _bodies(value, _PREFIXES.get(type_, ("", 0))[1]):
                        yield from _json_block(file, type_, labels, body)
    except (ValueError, RecursionError):
        raise hcl.HclSyntaxError(f"{file} cannot be parsed.", "Run `kl exec -- validate` for details.") from None


def _json_block(file: str, type_: str, labels: tuple[str, ...], body: _Object) -> Iterator[Part]:
    if type_ == "locals":
        yield from (Part(type_, (f"local.{name}",), members=value) for name, value in body if name != "//")
    elif type_ in _NOTICES:
        yield _notice(file, Part(type_, (f"{type_}.{file}",), members=body), dict(body))
    else:
        inner = [value for key, value in body if key == "data" and type_ == "check"]
        nested = [_name("data", each) for value in inner for each, _ in _bodies(value, 2)]
        yield Part(type_, (_name(type_, labels), *nested), members=body)


def _bodies(value: Any, depth: int, labels: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], _Object]]:
    if isinstance(value, _Object):
        if not depth:
            yield labels, value
        for label, inner in value if depth else ():
            if label != "//":
                yield from _bodies(inner, depth - 1, (*labels, label))
    elif isinstance(value, list):
        for inner in value:
            yield from _bodies(inner, depth, labels)
    elif value is not None:
        raise ValueError


def json_strings(value: Any) -> Iterator[str]:
    """Every key and string of a JSON part."""
    pending = [value]
    while pending:
        each = pending.pop()
        if isinstance(each, str):
            yield each
        elif isinstance(each, list | tuple):
            pending += each
