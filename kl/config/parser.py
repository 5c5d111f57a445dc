"""HCL's native syntax. It accepts what Terraform accepts, up to about 200 levels of nesting."""

import re
from collections.abc import Callable
from contextlib import suppress

from kl.config.syntax import QUOTED, ConfigSyntaxError, Kind, Node, body_of, plain_string, string
from kl.core.hcl_strings import unescape

_NAME = r"(?:[A-Za-z_]|[^\x00-\x7f])(?:[\w-]+|[^\x00-\x7f])*+"
_SPACE = r"[ \t]+|/\*(?s:.*?)\*/"
_NEWLINE = r"\r?\n|(?:#|//)[^\n]*"
_TOKENS = (
    rf"(?P<name>{_NAME})|(?P<number>\d(?:\.*(?:\d|[eE][+-]?\d))*+)|(?P<heredoc><<-?{_NAME}\r?\n)"
    r"|(?P<sign>\.\.\.|=>|::|[=!<>]=|&&|\|\||~\}|/\*(?s:.*)|(?s:.)|\Z)"
)
# A line's end is a token in bodies and objects, and mere space inside any other brackets.
_WITH_LINES = re.compile(rf"(?:{_SPACE})*+(?:(?P<newline>(?:{_NEWLINE})(?:{_SPACE}|{_NEWLINE})*+)|{_TOKENS})", re.ASCII)
_WITHOUT_LINES = re.compile(rf"(?:{_SPACE}|{_NEWLINE})*+(?:{_TOKENS})", re.ASCII)
_NUMBER = re.compile(r"\d+(?:\.\d*)?(?:[eE][+-]?\d+)?")
_ESCAPE = r'\\(?:[nrt"\\]|(?:u|U0000)(?![dD][89a-fA-F])[\da-fA-F]{4}|U00(?:0[1-9a-fA-F]|10)[\da-fA-F]{4})'
_NO_SEQUENCE = r"\$\$\{|%%\{|[$%](?!\{)"
_QUOTED_TEXT = re.compile(rf'(?:[^"\\$%\r\n]+|{_ESCAPE}|{_NO_SEQUENCE})*+', re.ASCII)
_RAW_TEXT = re.compile(rf"(?:[^$%]+|{_NO_SEQUENCE})*+")
# What Go counts as white space. Terraform trims it from a heredoc's last line.
_BLANKS = r"[^\S\n\x1c-\x1f]*+"
_UNINDENTED = re.compile(r"^[A-Za-z_]", re.MULTILINE)
_OPERATORS = frozenset({"+", "-", "*", "/", "%", "==", "!=", "<", ">", "<=", ">=", "&&", "||"})
_KEYWORDS = frozenset({"true", "false", "null"})


class _MismatchError(Exception):
    """The parser's position says where."""


def parse_body(text: str, name: str) -> tuple[Node, ConfigSyntaxError | None]:
    """A file, and its first error. The body then lacks the top-level blocks that have errors."""
    parser = _Parser(text, _WITH_LINES)
    parser.end = int(text.startswith("\ufeff"))
    items: list[Node] = []
    error = None
    while True:
        resumed = parser.end
        try:
            parser.advance()
            parser.items_into(items)
            parser.expect("")
            return body_of(items, 0, len(text)), error
        except (_MismatchError, RecursionError) as caught:
            error = error or parser.error(name, caught)
        following = _UNINDENTED.search(text, max(parser.start if parser.kind == "name" else parser.end, resumed + 1))
        parser.tokens, parser.end = _WITH_LINES, following.start() if following else len(text)


def parse_expression(text: str, name: str) -> Node:
    def whole(parser: _Parser) -> Node:
        parser.advance()
        node = parser.expression()
        parser.expect("")
        return node

    return _parse(text, name, whole)


def parse_template(text: str, name: str) -> Node:
    """A template file, or a string of a JSON file."""
    return _parse(text, name, lambda parser: parser.template(""))


def unquoted(node: Node) -> Node:
    """A reference or a type that stands in quotes, as in JSON and in Terraform 0.11. Anything else stays as it is."""
    if (text := plain_string(node)) is not None:
        with suppress(ConfigSyntaxError):
            return parse_expression(text, "")
    return node


def _parse(text: str, name: str, rule: Callable[["_Parser"], Node]) -> Node:
    parser = _Parser(text, _WITHOUT_LINES)
    try:
        return rule(parser)
    except (_MismatchError, RecursionError) as caught:
        raise parser.error(name, caught) from None


class _Parser:
    """`token` is the next one to be taken, and lies from `start` to `end`. The one before it ended at `taken`."""

    __slots__ = ("end", "kind", "source", "start", "taken", "token", "tokens")

    def __init__(self, source: str, tokens: re.Pattern[str]) -> None:
        self.source = source
        self.tokens = tokens
        self.token = self.kind = ""
        self.start = self.end = self.taken = 0

    def error(self, name: str, caught: Exception) -> ConfigSyntaxError:
        cause = "it is nested too deeply" if isinstance(caught, RecursionError) else ""
        return ConfigSyntaxError(name, self.source.count("\n", 0, self.start) + 1, cause)

    def advance(self) -> str:
        """Take the token."""
        match = self.tokens.match(self.source, self.end)
        assert match and match.lastgroup  # noqa: PT018
        taken, self.taken = self.token, self.end
        self.kind = kind = match.lastgroup
        self.token = match[kind]
        self.start, self.end = match.span(kind)
        return taken

    def expect(self, *tokens: str) -> str:
        if self.token not in tokens:
            raise _MismatchError
        return self.advance()

    def skip(self, token: str) -> bool:
        return self.token == token and bool(self.advance())

    def skip_newline(self) -> bool:
        return self.kind == "newline" and bool(self.advance())

    def name(self) -> str:
        if self.kind != "name" or not (self.token.isascii() or self.token.replace("-", "_").isidentifier()):
            raise _MismatchError
        return self.advance()

    def open(self, tokens: re.Pattern[str]) -> re.Pattern[str]:
        """Take an opening bracket. The result is for `close`."""
        outer, self.tokens = self.tokens, tokens
        self.advance()
        return outer

    def close(self, bracket: str, outer: re.Pattern[str]) -> None:
        self.tokens = outer
        self.expect(bracket)

    def items_into(self, items: list[Node]) -> None:
        """The arguments and blocks of a body, one to a line."""
        names = set()
        self.skip_newline()
        while self.token not in ("", "}"):
            item = self.item()
            if item.kind == "argument":
                if item.text in names:
                    raise _MismatchError
                names.add(item.text)
            if not self.skip_newline() and self.token:
                raise _MismatchError
            items.append(item)

    def item(self) -> Node:
        start, name = self.start, self.name()
        if self.skip("="):
            return Node("argument", name, (self.expression(),), start, self.taken)
        labels = []
        while not self.skip("{"):
            labels.append(Node("text", self.label()))
        inside = self.taken
        items: list[Node] = []
        if self.kind == "newline":
            self.items_into(items)
        elif self.token != "}":
            items.append(self.item())
            if items[0].kind != "argument":
                raise _MismatchError
        body = body_of(items, inside, self.start)
        self.expect("}")
        return Node("block", name, (*labels, body), start, self.taken)

    def label(self) -> str:
        if self.token != QUOTED:
            return self.name()
        parts = self.term().children
        if any(each.kind != "text" for each in parts):
            raise _MismatchError
        return parts[0].text if parts else ""

    def expression(self) -> Node:
        start, node = self.start, self.operand()
        if self.token in _OPERATORS:
            operators, operands = [], [node]
            while self.token in _OPERATORS:
                operators.append(self.advance())
                operands.append(self.operand())
            node = Node("operation", " ".join(operators), tuple(operands), start, self.taken)
        if self.token != "?":
            return node
        self.advance()
        if_true = self.expression()
        self.expect(":")
        return Node("conditional", "", (node, if_true, self.expression()), start, self.taken)

    def operand(self) -> Node:
        start = self.start
        if self.token in ("-", "!"):
            return Node("operation", self.advance(), (self.operand(),), start, self.taken)
        node, in_splat = self.term(), False
        while self.token in (".", "["):
            if self.token == "[":
                outer, in_splat = self.open(_WITHOUT_LINES), False
                children = (node,) if self.skip("*") else (node, self.expression())
                self.close("]", outer)
                node = Node("index" if children[1:] else "splat", "[", children, start, self.taken)
                continue
            self.advance()
            if not in_splat and self.skip("*"):
                node, in_splat = Node("splat", ".", (node,), start, self.taken), True
            elif self.kind == "number" and "." not in self.token:
                node = Node("index", ".", (node, self.term()), start, self.taken)
            else:
                node = Node("attribute", self.name(), (node,), start, self.taken)
        return node

    def term(self) -> Node:
        start, token = self.start, self.token
        if self.kind == "name":
            name = self.name()
            if self.token in ("(", "::"):
                return self.call(name, start)
            return Node("literal" if name in _KEYWORDS else "name", name, (), start, self.taken)
        if token == QUOTED or self.kind == "heredoc":
            node = self.template(token)
            self.advance()
            return node
        if self.kind == "number" and _NUMBER.fullmatch(token):
            return Node("literal", self.advance(), (), start, self.taken)
        if token == "(":
            outer = self.open(_WITHOUT_LINES)
            inner = self.expression()
            self.close(")", outer)
            return Node("brackets", "", (inner,), start, self.taken)
        if token not in ("[", "{"):
            raise _MismatchError
        outer = self.open(_WITHOUT_LINES)
        if self.token == "for":
            node = self.loop(token)
        else:
            node = Node("tuple", "", self.elements("]")) if token == "[" else self.object()
        self.close("]" if token == "[" else "}", outer)
        node.start, node.end = start, self.taken
        return node

    def call(self, name: str, start: int) -> Node:
        while self.skip("::"):
            name += f"::{self.name()}"
        if self.token != "(":
            raise _MismatchError
        outer = self.open(_WITHOUT_LINES)
        arguments = self.elements(")")
        self.close(")", outer)
        return Node("call", name.removeprefix("core::"), arguments, start, self.taken)

    def elements(self, closing: str) -> tuple[Node, ...]:
        elements: list[Node] = []
        while self.token != closing:
            element = self.expression()
            if closing == ")" and self.skip("..."):
                return (*elements, Node("operation", "...", (element,), element.start, self.taken))
            elements.append(element)
            if self.token != closing:
                self.expect(",")
        return tuple(elements)

    def object(self) -> Node:
        self.tokens = _WITH_LINES
        children = []
        while self.token != "}":
            key = self.expression()
            self.expect("=", ":")
            is_word = key.kind == "name" or (key.kind == "literal" and key.text in _KEYWORDS)
            children += [string(key.text) if is_word else key, self.expression()]
            has_comma = self.skip(",")
            if not (self.skip_newline() or has_comma or self.token == "}"):
                raise _MismatchError
        return Node("object", "", tuple(children))

    def loop_names(self) -> str:
        names = [self.name()]
        if self.skip(","):
            names.append(self.name())
        self.expect("in")
        return " ".join(names)

    def loop(self, opening: str) -> Node:
        self.advance()
        names, collection = self.loop_names(), self.expression()
        self.expect(":")
        result = self.expression()
        if opening == "[":
            result = Node("tuple", "", (result,))
        else:
            self.expect("=>")
            value = self.expression()
            result = Node("object", "", (result, Node("operation", "...", (value,)) if self.skip("...") else value))
        condition = (self.expression(),) if self.skip("if") else ()
        return Node("for", names, (collection, result, *condition))

    def template(self, opening: str) -> Node:
        """`opening` is a quote, a heredoc's first line, or empty for a whole text. Leaves `end` after the template."""
        source, start, position = self.source, self.start, self.end
        marker = opening.removeprefix("<<").removeprefix("-").rstrip() if opening.startswith("<<") else ""
        last_line = re.compile(rf"^{_BLANKS}{re.escape(marker)}{_BLANKS}$(?=\n)", re.MULTILINE) if marker else None
        pattern = _QUOTED_TEXT if opening == QUOTED else _RAW_TEXT
        limit, after = -1 if marker else len(source), len(source)
        parts = []
        while True:
            # A line that holds only the marker may have been inside the last interpolation.
            if last_line and limit < position:
                if not (closing := last_line.search(source, position)):
                    self.end = len(source)
                    raise _MismatchError
                limit, after = closing.start(), closing.end() - closing[0].endswith("\r")
            match = pattern.match(source, position, limit)
            assert match
            if text := match[0]:
                if not text.isascii() and any("\ud800" <= each <= "\udfff" for each in text):
                    raise _MismatchError  # These stand for bytes that are not UTF-8, which only a comment may hold.
                plain = unescape(text) if opening == QUOTED else text.replace("$${", "${").replace("%%{", "%{")
                parts.append(Node("text", plain, (), position, match.end()))
            self.end = position = match.end()
            if not source.startswith(("${", "%{"), position):
                break
            parts.append(self.sequence(position))
            position = self.end
        if not (source.startswith(QUOTED, position) if opening == QUOTED else position == limit):
            raise _MismatchError
        self.end = position + 1 if opening == QUOTED else after
        return Node("template", opening[: opening.index(marker)] if marker else QUOTED, _nested(parts), start, self.end)

    def sequence(self, position: int) -> Node:
        """`${...}` or `%{...}`. Leaves `end` after it."""
        mark = "~" if self.source.startswith("~", position + 2) else ""
        self.end = position + 2 + len(mark)
        outer = self.open(_WITHOUT_LINES)
        kind: Kind = "interpolation"
        words = ""
        if self.source[position] == "%":
            kind, words = "directive", self.expect("for", "if", "else", "endif", "endfor")
            if words == "for":
                words += f" {self.loop_names()}"
        children = () if words in ("else", "endif", "endfor") else (self.expression(),)
        if self.token not in ("}", "~}"):
            raise _MismatchError
        self.tokens = outer
        return Node(kind, f"{mark} {words} {self.token[:-1]}", children, position, self.end)


def _nested(parts: list[Node]) -> tuple[Node, ...]:
    """Gather what lies between the directives of an `if` or a `for` into a section."""
    if len(parts) == 1 and parts[0].kind != "directive":
        return (parts[0],)
    top: list[Node] = []
    # Each open section has the directives that may come next, its names and its parts.
    sections: list[tuple[tuple[str, ...], str, list[Node]]] = [((), "", top)]
    for part in parts:
        keyword, *names = part.text.replace("~", "").split() if part.kind == "directive" else [""]
        expected, bound, inside = sections[-1]
        if keyword in ("if", "for"):
            sections.append((("else", "endif") if keyword == "if" else ("endfor",), " ".join(names), [part]))
            continue
        if keyword and keyword not in expected:
            raise _MismatchError
        inside.append(part)
        if keyword == "else":
            sections[-1] = (("endif",), bound, inside)
        elif keyword:
            sections.pop()
            sections[-1][2].append(Node("section", bound, tuple(inside), inside[0].start, part.end))
    if len(sections) > 1:
        raise _MismatchError
    return tuple(top)
