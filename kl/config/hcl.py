"""The outline of an HCL file: its blocks and attributes, with their byte ranges. Nothing is evaluated."""

import codecs
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

import tree_sitter_hcl
from tree_sitter import Language, Node, Parser, Query, QueryCursor

from kl.core.hcl_strings import unescape
from kl.errors import InvalidInputError

_SMALL_FILE = 2048
_BARE_EXPONENT = re.compile(rb"(?<![\w.])\d+[eE][+-]?\d+")
_HEREDOC = re.compile(rb"<<-?([\w\x80-\xff-]+)\r?\n")
# What Go counts as white space besides ASCII's, in UTF-8. The binary trims it from a heredoc's last line.
_WIDE_SPACE = re.compile(
    rb"\xc2[\x85\xa0]|\xe1\x9a\x80|\xe2\x80[\x80-\x8a\xa8\xa9\xaf]|\xe2\x81\x9f|\xe3\x80\x80|[\v\f]"
)

_COMMENT = rb"#[^\n]*\n|//[^\n]*\n|/\*(?s:.*?)\*/"
_GAP = rb"(?>\s|%b)*+" % _COMMENT
_NAME = rb"[\w\x80-\xff-]+"
_KEY = rb'\d+|"[^"\\$%]*"'
# Read on from a variable, because the grammar hangs later steps on whatever operation surrounds it.
_TRAVERSAL = re.compile(rb"%b(?:%b\.%b%b|%b\[%b(?:%b)%b\])*" % (_NAME, _GAP, _GAP, _NAME, _GAP, _GAP, _KEY, _GAP))
_STRING_OR_COMMENT = re.compile(rb'("[^"]*")|%b' % _COMMENT)


class HclSyntaxError(InvalidInputError):
    """The binary may still accept the file: its parser is not ours."""


class _Item:
    __slots__ = ("_node", "source")

    def __init__(self, node: Node, source: bytes) -> None:
        self._node, self.source = node, source

    @property
    def start(self) -> int:
        return self._node.start_byte

    @property
    def end(self) -> int:
        return self._node.end_byte

    @property
    def line(self) -> int:
        return self.source.count(b"\n", 0, self.start) + 1

    @property
    def text(self) -> str:
        return self._text(self._node)

    def mentions(self, word: bytes) -> bool:
        """A quick test, which comments and strings pass too."""
        return self.source.find(word, self.start, self.end) >= 0

    def traversals(self) -> list[str]:
        """Every `a.b[0].c` that is evaluated, up to its first computed step."""
        found = (_TRAVERSAL.match(self.source, node.start_byte) for node in self._find("variable_expr"))
        return [_without_comments(match[0]).decode(errors="replace") for match in found if match]

    def calls(self) -> list["Call"]:
        """Every function call, outer ones first."""
        return [Call(node, self.source) for node in self._find("function_call")]

    def strings(self) -> list[str]:
        """Every quoted string that has no interpolation."""
        return [self._string(node) for node in self._find("string_lit")]

    def nested_attributes(self) -> list["Attribute"]:
        return [Attribute(node, self.source) for node in self._find("attribute")]

    def _find(self, kind: str) -> list[Node]:
        nodes = QueryCursor(_query(kind)).captures(self._node).get("it", [])
        return sorted(nodes, key=lambda node: node.start_byte)

    def _text(self, node: Node) -> str:
        return self.source[node.start_byte : node.end_byte].decode(errors="replace")

    def _string(self, node: Node) -> str:
        return unescape(self._text(node)[1:-1])


class Expression(_Item):
    __slots__ = ()

    def branches(self) -> "list[Expression] | None":
        """The two results of a conditional, or None for any other expression."""
        node = _innermost(self._node)
        if node.type != "conditional":
            return None
        return [Expression(each, self.source) for each in _operands(node)[1:]]

    def pieces(self) -> "list[str | Expression] | None":
        """The text and the interpolations of a quoted string, or None for any other expression."""
        node = _innermost(self._node)
        if node.type == "string_lit":
            return [self._string(node)]
        if node.type != "quoted_template":
            return None
        pieces: list[str | Expression] = []
        position = node.start_byte + 1
        for child in _operands(node):
            if child.type in ("template_interpolation", "template_directive"):
                # The grammar counts spaces before an interpolation as part of it, or of nothing.
                opening = re.compile(rb"[$%]\{").search(self.source, child.start_byte)
                assert opening
                inner = next((each for each in child.children if each.type == "expression"), child)
                pieces.append(unescape(self.source[position : opening.start()].decode(errors="replace")))
                pieces.append(Expression(inner, self.source))
                position = child.end_byte
        return [*pieces, unescape(self.source[position : node.end_byte - 1].decode(errors="replace"))]

    def first_element(self) -> "Expression":
        """That of a list which is written out. Any other expression gives itself."""
        node = _innermost(self._node)
        if node.type == "collection_value" and node.children[0].type == "tuple":
            node = next((each for each in node.children[0].children if each.type == "expression"), node)
        return Expression(node, self.source)

    def call(self) -> "Call | None":
        """The function call that is the whole expression, if it is one."""
        node = _innermost(self._node)
        return Call(node, self.source) if node.type == "function_call" else None


class Call(_Item):
    __slots__ = ()

    @property
    def name(self) -> str:
        return self._text(self._node.children[0]).removeprefix("core::")

    @property
    def arguments(self) -> list[Expression]:
        lists = [child for child in self._node.children if child.type == "function_arguments"]
        return [Expression(node, self.source) for each in lists for node in each.children if node.type == "expression"]


class Attribute(_Item):
    __slots__ = ()

    @property
    def name(self) -> str:
        return self._text(self._node.children[0])

    @property
    def expression(self) -> str:
        """The value as it is written."""
        return self._text(self._value)

    @property
    def string(self) -> str | None:
        """The value, if it is a quoted string with no interpolation."""
        node = _innermost(self._value)
        return self._string(node) if node.type == "string_lit" else None

    @property
    def value(self) -> Expression:
        return Expression(self._value, self.source)

    @property
    def _value(self) -> Node:
        return next(child for child in reversed(self._node.children) if child.type != "comment")


class Body(_Item):
    """A file, or the inside of a block. `source` is the whole file, and ranges count its bytes."""

    __slots__ = ()

    def blocks(self, type_: str | None = None) -> list["Block"]:
        found = (Block(node, self.source) for node in self._members("block"))
        return [block for block in found if type_ in (None, block.type)]

    def attributes(self) -> dict[str, Attribute]:
        found = (Attribute(node, self.source) for node in self._members("attribute"))
        return {attribute.name: attribute for attribute in found}

    def string(self, name: str) -> str | None:
        """The named attribute, if it is set to a literal string."""
        attribute = self.attributes().get(name)
        return attribute.string if attribute else None

    def _members(self, kind: str) -> Iterator[Node]:
        for body in self._node.children:
            if body.type == "body":
                yield from (node for node in body.children if node.type == kind)


class Block(Body):
    __slots__ = ("labels", "type")

    def __init__(self, node: Node, source: bytes) -> None:
        super().__init__(node, source)
        words = []
        for child in node.children:
            kind = child.type
            if kind == "block_start":
                break
            if kind != "comment":
                words.append(self._string(child) if kind == "string_lit" else self._text(child))
        self.type: str = words[0]
        self.labels: tuple[str, ...] = tuple(words[1:])


def parse(source: bytes, name: str, *, strict: bool = True) -> Body:
    """With `strict` off, a file with errors gives the blocks that could be made out."""
    root, error = _parse_small(source) if len(source) <= _SMALL_FILE else _parse(source)
    if strict and error:
        raise _unreadable(name, source, error)
    return Body(root, source)


def _parse(source: bytes) -> tuple[Node, Node | None]:
    """The tree, and where it first goes wrong."""
    # Text that the grammar cannot read is replaced by text of the same length, so that byte ranges still fit the
    # original.
    readable = b"   " + source[3:] if source.startswith(codecs.BOM_UTF8) else source
    has_heredoc = _HEREDOC.search(source) is not None
    if has_heredoc:
        readable = _WIDE_SPACE.sub(lambda match: b" " * len(match[0]), readable)
    parser = Parser(_language())
    root = parser.parse(readable).root_node
    if root.has_error:  # The grammar lacks numbers like 1e3.
        root = parser.parse(_BARE_EXPONENT.sub(lambda match: b"1" * len(match[0]), readable)).root_node
    if root.has_error or any(child.type == "object" for child in root.children):
        return root, _first_error(root)
    return root, _misread_heredoc(root, readable) if has_heredoc else None


# One run reads the module calls twice, to choose the binary and to cut. Large trees would hold too much memory.
_parse_small = lru_cache(maxsize=4096)(_parse)


def _unreadable(name: str, source: bytes, node: Node) -> HclSyntaxError:
    line = source.count(b"\n", 0, node.start_byte) + 1
    return HclSyntaxError(f"{name} cannot be parsed near line {line}.", "Run `kl validate` for details.")


def _misread_heredoc(root: Node, source: bytes) -> Node | None:
    """The binary ends a heredoc at the first line that holds only its marker.

    If the grammar ended one anywhere else, it took blocks for text or text for blocks.
    """
    for node in QueryCursor(_query("heredoc_template")).captures(root).get("it", []):
        opening = _HEREDOC.search(source, node.start_byte, node.end_byte)
        if opening is None:
            return node
        last_line = re.compile(rb"^[ \t\r]*(%b)[ \t\r]*$" % re.escape(opening[1]), re.MULTILINE)
        closing = last_line.search(source, opening.end())
        if closing is None or not closing.end(1) <= node.end_byte <= closing.end():
            return node
    return None


def parse_file(path: Path, *, strict: bool = True) -> Body:
    return parse(path.read_bytes(), path.name, strict=strict)


@cache
def _language() -> Language:
    return Language(tree_sitter_hcl.language())


@cache
def _query(kind: str) -> Query:
    return Query(_language(), f"({kind}) @it")


def _first_error(node: Node) -> Node:
    while not node.is_error and (broken := next((child for child in node.children if child.has_error), None)):
        node = broken
    return node


def _operands(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def _innermost(node: Node) -> Node:
    """Past brackets, and the grammar's own layers."""
    while node.type in ("expression", "literal_value", "template_expr") and len(inner := _operands(node)) == 1:
        node = inner[0]
    return node


def _without_comments(traversal: bytes) -> bytes:
    if b"#" in traversal or b"/" in traversal:
        return _STRING_OR_COMMENT.sub(lambda match: match[1] or b"", traversal)
    return traversal
