"""Loading a file in either syntax, editing its text, and merging override files."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from kl.config.block_types import CONFIGURATION, BlockType
from kl.config.json_syntax import parse_json
from kl.config.listing import config_names, is_override, read_file, read_source
from kl.config.parser import parse_body
from kl.config.syntax import ConfigSyntaxError, Node, body_of

_UNICODE_ESCAPE = re.compile(rb"\\(?:u|U0000)00[2-7]")


class Edit(NamedTuple):
    """Text that takes the place of a range of a file's characters."""

    start: int
    end: int
    text: str


class ConfigFile:
    """A parsed file. If it has an `error`, its `body` has only the top-level blocks that have none."""

    __slots__ = ("body", "error", "is_json", "name", "source", "text")

    def __init__(
        self, name: str, source: bytes, file_type: BlockType = CONFIGURATION, *, is_json: bool | None = None
    ) -> None:
        self.name = name
        self.source = source
        # Terraform takes any bytes in a comment, and an edit must leave them as they were.
        self.text = source.decode(errors="surrogateescape")
        self.is_json = name.endswith(".json") if is_json is None else is_json
        self.body, self.error = Node("body"), None
        try:
            if self.is_json:
                self.body = parse_json(self.text, name, file_type)
            else:
                self.body, self.error = parse_body(self.text, name)
        except ConfigSyntaxError as error:
            self.error = error

    @classmethod
    def of_settings(cls, name: str, source: bytes, file_type: BlockType) -> "ConfigFile":
        """For TF_ENCRYPTION and the CLI configuration, which are JSON if they start with a brace."""
        return cls(name, source, file_type, is_json=source.lstrip().startswith(b"{"))

    def checked(self) -> "ConfigFile":
        if self.error:
            raise self.error
        return self

    @property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"

    def line_of(self, node: Node) -> int:
        return self.text.count("\n", 0, node.start) + 1

    def text_of(self, node: Node, edits: Iterable[Edit] = ()) -> str:
        """As it is written, or with edits that lie inside it. Not for JSON, which has no ranges."""
        pieces, position = [], node.start
        for edit in sorted(edits, key=lambda edit: edit.start):
            pieces += [self.text[position : edit.start], edit.text]
            position = edit.end
        return "".join([*pieces, self.text[position : node.end]])

    def edited(self, edits: Iterable[Edit]) -> bytes:
        return to_bytes(self.text_of(self.body, edits))


def read_hcl(path: Path) -> Node:
    """The body of another program's file, such as Terragrunt's, as far as it can be parsed."""
    return ConfigFile(path.name, read_file(path)).body


def to_bytes(text: str) -> bytes:
    """Text of a ConfigFile, as it was on disk."""
    return text.encode(errors="surrogateescape")


# One command reads a file for several purposes, and each call of a registry module has its own copy of the same files.
_parsed = lru_cache(maxsize=4096)(ConfigFile)


def read_config(directory: Path, name: str) -> ConfigFile:
    """Raises ConfigSyntaxError or OSError."""
    return _parsed(name, read_source(directory, name)).checked()


def files_with(directory: Path, *, block: str = "", words: Iterable[str] = ("",), tofu: bool) -> Iterator[ConfigFile]:
    """Those that may hold a top-level block of this type and one of the words, with override files last.

    The others are not parsed. What cannot be read is passed over: Terraform reports it, with the better message.
    """
    type_, wanted = block.encode(), [word.encode() for word in words]
    opening = re.compile(rb'(?m)(?:^|\*/|\xbf)[ \t]*%b\b|"%b"' % (type_, type_))
    for name in config_names(directory, tofu_files=tofu):
        try:
            source = read_source(directory, name)
        except OSError:
            continue
        has_word = type_ in source and any(word in source for word in wanted)
        if (has_word and (not block or opening.search(source))) or _UNICODE_ESCAPE.search(source):
            yield _parsed(name, source)


class LocatedBlock(NamedTuple):
    """`block` is as it is written in `file`. `body` has what override files make of it."""

    file: ConfigFile
    block: Node
    body: Node


def merged_blocks(files: Iterable[ConfigFile], type_: str) -> dict[tuple[str, ...], LocatedBlock]:
    """The top-level blocks of one type, by their labels. Each is located in the last file that has a part of it."""
    found: dict[tuple[str, ...], LocatedBlock] = {}
    for file in files:
        for block in file.body.blocks(type_):
            earlier = found.get(block.labels)
            body = merged(earlier.body, block.body) if earlier and is_override(file.name) else block.body
            found[block.labels] = LocatedBlock(file, block, body)
    return found


def merged(base: Node, override: Node) -> Node:
    """An override replaces arguments one by one, and nested blocks type by type. `lifecycle` is merged in turn."""
    replaced = set(map(_slot, override.children))
    items = [each for each in base.children if _slot(each) not in replaced]
    for item in override.children:
        earlier = base.blocks("lifecycle") if (item.kind, item.text) == ("block", "lifecycle") else []
        items.append(Node("block", item.text, (merged(earlier[0].body, item.body),)) if earlier else item)
    return body_of(items)


def _slot(item: Node) -> str:
    return item.labels[0] if item.text == "dynamic" and item.labels else item.text
