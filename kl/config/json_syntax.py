"""HCL's JSON form, read into the tree that the same code has in native syntax."""

import json
from collections.abc import Callable, Iterator
from typing import Any

from kl.config.block_types import ANY, BlockType
from kl.config.parser import parse_template, unquoted
from kl.config.syntax import ConfigSyntaxError, Node, body_of, string, unwrapped

_COMMENT = "//"
_KEYWORDS = {None: "null", True: "true", False: "false"}


class _Object(list[tuple[str, Any]]):
    """A JSON object as pairs, because a block's type or label may be repeated."""


def parse_json(text: str, name: str, file_type: BlockType) -> Node:
    try:
        # A float would lose digits that Terraform keeps.
        document = json.loads(
            text, object_pairs_hook=_Object, parse_int=_number, parse_float=_number, parse_constant=_refuse
        )
        return _body(_Object(pair for _, each in _bodies(document, 0) for pair in each), file_type)
    except json.JSONDecodeError as error:
        raise ConfigSyntaxError(name, error.lineno) from None
    except (ValueError, RecursionError):
        raise ConfigSyntaxError(name) from None


def _number(text: str) -> Node:
    return Node("operation", "-", (_number(text[1:]),)) if text.startswith("-") else Node("literal", text)


def _refuse(_: str) -> None:
    raise ValueError


def _body(properties: _Object, type_: BlockType) -> Node:
    items = []
    for name, value in properties:
        if nested := type_.nested.get(name):
            for labels, inner in _bodies(value, nested.labels):
                items.append(Node("block", name, (*(Node("text", each) for each in labels), _body(inner, nested))))
        elif name != _COMMENT:
            is_verbatim = name in type_.verbatim or ANY in type_.verbatim
            read = _reference if name in type_.unquoted else string if is_verbatim else _template
            items.append(Node("argument", name, (_expression(value, read),)))
    return body_of(items)


def _bodies(value: Any, depth: int, labels: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], _Object]]:
    """Each label is one level of objects, and at any level a list stands for several."""
    if isinstance(value, _Object):
        if not depth:
            yield labels, value
        for label, inner in value if depth else ():
            if label != _COMMENT:
                yield from _bodies(inner, depth - 1, (*labels, label))
    elif isinstance(value, list):
        for inner in value:
            yield from _bodies(inner, depth, labels)
    elif value is not None:
        raise ValueError


def _expression(value: Any, read: Callable[[str], Node]) -> Node:
    if isinstance(value, Node):
        return value
    if isinstance(value, str):
        # Terraform replaces what is not valid Unicode, where native syntax would refuse it.
        return read(value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    if isinstance(value, _Object):
        return Node("object", "", tuple([_expression(each, read) for pair in value for each in pair]))
    if isinstance(value, list):
        return Node("tuple", "", tuple([_expression(each, read) for each in value]))
    return Node("literal", _KEYWORDS[value])


def _reference(text: str) -> Node:
    return unquoted(_template(text))


def _template(text: str) -> Node:
    """Terraform finds a broken template only if it evaluates it. In a provider's block, it may be a comment."""
    if "{" not in text:
        return string(text)
    try:
        return unwrapped(parse_template(text, ""))
    except ConfigSyntaxError:
        return Node("template", "broken", string(text).children)
