"""HCL and its JSON form as one kind of tree, without comments, spacing or the order of arguments.

Two texts that differ in meaning never give the same tree, so a tree's hash can stand for the code. The grammar that
cuts files into blocks cannot promise that: it drops spaces inside strings, and has no form for template files.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Literal

import msgspec
from msgspec import Struct

from kl.core.hcl_strings import unescape
from kl.core.slicing.row_hashes import digest
from kl.errors import InvalidInputError

Kind = Literal[
    "body",  # Arguments sorted by name, then blocks.
    "argument",  # `text` is the name.
    "block",  # `text` is the type. The children are the labels, then the body.
    "literal",  # A number, true, false or null.
    "template",  # `text` is how it opens. The children are text, interpolations and directives.
    "text",
    "interpolation",  # `text` has its ~ marks.
    "directive",  # `text` has its ~ marks and its words.
    "name",
    "attribute",  # `text` is the name, and the child is what has it.
    "index",
    "splat",
    "call",
    "tuple",
    "object",  # Keys and values in turn.
    "for",  # `text` has the names that it binds. The children are the collection, the result and any condition.
    "conditional",
    "operation",  # `text` has the operators, in the order written. Precedence does not matter here.
    "brackets",
]
QUOTED = '"'

_TOKEN = re.compile(
    r"(?P<gap>(?:\s+|(?:#|//)[^\n]*|/\*(?s:.*?)\*/)*+)"
    r"(?:(?P<name>[^\W\d][\w-]*(?:::[\w-]+)*)|(?P<number>\d+(?:\.\d+)?(?:[eE][+-]?\d+)?)"
    r"|(?P<heredoc><<-?[\w-]+\r?\n)|(?P<sign>\.\.\.|=>|[=!<>]=|&&|\|\||~\}|\S|\Z))"
)
_BLOCK_COMMENT = re.compile(r"(#|//)[^\n]*|/\*(?s:.*?)\*/")
_QUOTED_TEXT = re.compile(r'(?:[^"\\$%\n]+|\\.|\$\$\{|%%\{|[$%](?!\{))*+')
_RAW_TEXT = re.compile(r"(?:[^$%]+|\$\$\{|%%\{|[$%](?!\{))*+")
_OPERATORS = frozenset({"+", "-", "*", "/", "%", "==", "!=", "<", ">", "<=", ">=", "&&", "||"})
_KEYWORDS = frozenset({"true", "false", "null"})


class Node(Struct, array_like=True, frozen=True, gc=False):
    kind: Kind
    text: str = ""
    children: tuple["Node", ...] = ()

    def digest(self) -> bytes:
        return digest(msgspec.msgpack.encode(self))

    def walk(self) -> Iterator["Node"]:
        pending = [self]
        while pending:
            node = pending.pop()
            pending += node.children
            yield node

    def argument(self, name: str) -> "Node | None":
        """The value of one of a body's arguments."""
        return next((each.children[0] for each in self.children if each.kind == "argument" and each.text == name), None)

    def without(self, unwanted: Callable[[str], bool]) -> "Node":
        """A body without the arguments and blocks of some names."""
        return Node("body", "", tuple([each for each in self.children if not unwanted(each.text)]))


NULL = Node("literal", "null")


class UnreadableError(InvalidInputError):
    """The message never quotes the text, which may be a secret."""

    def __init__(self) -> None:
        super().__init__("It holds syntax that kl cannot read.")


def string(text: str) -> Node:
    return Node("template", QUOTED, (Node("text", text),) if text else ())


def plain_string(node: Node | None) -> str | None:
    """The text of a string that interpolates nothing."""
    if node is None or node.kind != "template" or any(each.kind != "text" for each in node.children):
        return None
    return "".join(each.text for each in node.children)


def parse_body(source: str) -> Node:
    return _parse(source.removeprefix("\ufeff"), _Parser.body)


def parse_expression(source: str) -> Node:
    return _parse(source, _Parser.enclosed)


def parse_template(source: str) -> Node:
    """A template file, or a string of a `.tf.json` file."""
    with _bounded_depth():
        return _Parser(source).template(QUOTED, 0, in_quotes=False)


def from_json(value: Any, *, templates: bool) -> Node:
    """An object is a dict, or a list of pairs. Without `templates`, strings are plain text."""
    if isinstance(value, Node):
        return value
    if isinstance(value, str):
        return parse_template(value) if templates else string(value)
    if isinstance(value, dict) or (isinstance(value, list) and type(value) is not list):
        pairs = value.items() if isinstance(value, dict) else value
        return Node("object", "", tuple(from_json(each, templates=templates) for pair in pairs for each in pair))
    if isinstance(value, list):
        return Node("tuple", "", tuple(from_json(each, templates=templates) for each in value))
    return Node("literal", msgspec.json.encode(value).decode())


def _parse(source: str, rule: Callable[["_Parser"], Node]) -> Node:
    parser = _Parser(source)
    with _bounded_depth():
        parser.advance()
        node = rule(parser)
    if parser.token:
        raise UnreadableError
    return node


@contextmanager
def _bounded_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise UnreadableError from None


class _Parser:
    """`token` is the next one to be taken, and `end` is where it ends."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.token = ""
        self.kind: str | None = None
        self.gap = ""
        self.end = 0
        self.lines_matter = True

    def advance(self) -> str:
        match = _TOKEN.match(self.source, self.end)
        assert match
        assert match.lastgroup
        taken = self.token
        self.kind = match.lastgroup
        self.token = match[match.lastgroup]
        self.gap = match["gap"]
        self.end = match.end()
        return taken

    def expect(self, *tokens: str) -> str:
        if self.token not in tokens:
            raise UnreadableError
        return self.advance()

    def skip(self, token: str) -> bool:
        return self.token == token and bool(self.advance())

    def name(self) -> str:
        if self.kind != "name":
            raise UnreadableError
        return self.advance()

    def at_line_end(self) -> bool:
        return self.lines_matter and "\n" in self.gap and "\n" in _BLOCK_COMMENT.sub("", self.gap)

    def body(self) -> Node:
        arguments, blocks = [], []
        while self.token not in ("", "}"):
            name = self.name()
            if self.skip("="):
                arguments.append(Node("argument", name, (self.expression(),)))
                continue
            labels = []
            while not self.skip("{"):
                labels.append(self.term() if self.token == QUOTED else string(self.name()))
            blocks.append(Node("block", name, (*labels, self.body())))
            self.expect("}")
        arguments.sort(key=lambda argument: argument.text)
        return Node("body", "", (*arguments, *blocks))

    def enclosed(self, *, lines_matter: bool = False) -> Node:
        """An expression inside brackets, where it may run over several lines."""
        before = self.lines_matter
        self.lines_matter = lines_matter
        node = self.expression()
        self.lines_matter = before
        return node

    def expression(self) -> Node:
        node = self.operand()
        if self.token in _OPERATORS:
            operators, operands = [], [node]
            while self.token in _OPERATORS and not self.at_line_end():
                operators.append(self.advance())
                operands.append(self.operand())
            node = Node("operation", " ".join(operators), tuple(operands))
        if not self.skip("?"):
            return node
        if_true = self.expression()
        self.expect(":")
        return Node("conditional", "", (node, if_true, self.expression()))

    def operand(self) -> Node:
        if self.token in ("-", "!"):
            return Node("operation", self.advance(), (self.operand(),))
        node = self.term()
        while self.token in (".", "[") and not self.at_line_end():
            if self.advance() == "[":
                node = Node("splat", "[", (node,)) if self.skip("*") else Node("index", "", (node, self.enclosed()))
                self.expect("]")
            elif self.skip("*"):
                node = Node("splat", ".", (node,))
            elif self.kind == "number":
                for number in self.advance().split("."):
                    node = Node("index", ".", (node, Node("literal", number)))
            else:
                node = Node("attribute", self.name(), (node,))
        return node

    def term(self) -> Node:
        if self.kind == "name":
            name = self.advance()
            if self.token == "(" and not self.at_line_end():
                self.advance()
                return Node("call", name.removeprefix("core::"), self.items(")"))
            return Node("literal" if name in _KEYWORDS else "name", name)
        if self.kind == "number":
            return Node("literal", self.advance())
        if self.token == QUOTED or self.kind == "heredoc":
            node = self.template(self.token, self.end, in_quotes=self.token == QUOTED)
            self.advance()
            return node
        opening = self.expect("(", "[", "{")
        if opening == "(":
            node = Node("brackets", "", (self.enclosed(),))
            self.expect(")")
            return node
        if self.token == "for":
            return self.loop(opening)
        return Node("tuple", "", self.items("]")) if opening == "[" else self.pairs()

    def items(self, closing: str) -> tuple[Node, ...]:
        items = []
        while not self.skip(closing):
            item = self.enclosed()
            items.append(Node("operation", "...", (item,)) if self.skip("...") else item)
            if self.token != closing:
                self.expect(",")
        return tuple(items)

    def pairs(self) -> Node:
        children = []
        while not self.skip("}"):
            key = self.enclosed(lines_matter=True)
            self.expect("=", ":")
            children += [string(key.text) if key.kind == "name" else key, self.enclosed(lines_matter=True)]
            self.skip(",")
        return Node("object", "", tuple(children))

    def loop_names(self) -> str:
        self.expect("for")
        names = [self.name()]
        if self.skip(","):
            names.append(self.name())
        self.expect("in")
        return " ".join(names)

    def loop(self, opening: str) -> Node:
        names = self.loop_names()
        collection = self.enclosed()
        self.expect(":")
        result = self.enclosed()
        if opening == "[":
            result = Node("tuple", "", (result,))
        else:
            self.expect("=>")
            value = self.enclosed()
            result = Node("object", "", (result, Node("operation", "...", (value,)) if self.skip("...") else value))
        condition = (self.enclosed(),) if self.skip("if") else ()
        self.expect("]" if opening == "[" else "}")
        return Node("for", names, (collection, result, *condition))

    def template(self, opening: str, position: int, *, in_quotes: bool) -> Node:
        """Leaves `end` just after the template."""
        marker = opening.lstrip("<-").strip() if opening.startswith("<<") else ""
        last_line = re.compile(rf"^[^\S\n]*{re.escape(marker)}[^\S\n]*$", re.MULTILINE) if marker else None
        children = []
        while True:
            match = (_QUOTED_TEXT if in_quotes else _RAW_TEXT).match(self.source, position)
            assert match
            closing = last_line.search(self.source, position) if last_line else None
            if closing and closing.start() > match.end():
                closing = None
            if text := self.source[position : closing.start() if closing else match.end()]:
                plain = unescape(text) if in_quotes else text.replace("$${", "${").replace("%%{", "%{")
                children.append(Node("text", plain))
            position = match.end()
            if closing or not self.source.startswith(("${", "%{"), position):
                break
            children.append(self.sequence(position))
            position = self.end
        if (last_line and not closing) or (in_quotes and not self.source.startswith(QUOTED, position)):
            raise UnreadableError
        self.end = closing.end() if closing else position + 1
        return Node("template", opening[: opening.index(marker)] if marker else QUOTED, tuple(children))

    def sequence(self, position: int) -> Node:
        """`${...}` or `%{...}`. Leaves `end` just after it."""
        marks = "~" if self.source.startswith("~", position + 2) else ""
        self.end = position + 2 + len(marks)
        self.advance()
        kind: Kind = "interpolation"
        words = ""
        if self.source[position] == "%":
            kind = "directive"
            words = f"for {self.loop_names()}" if self.token == "for" else self.expect("if", "else", "endif", "endfor")
        children = () if words in ("else", "endif", "endfor") else (self.enclosed(),)
        if self.token not in ("}", "~}"):
            raise UnreadableError
        return Node(kind, f"{marks} {words} {self.token[:-1]}", children)
