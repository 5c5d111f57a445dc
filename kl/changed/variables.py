"""The value of each root variable, from whichever source the binary would take it."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from kl.config.listing import automatic_variable_files
from kl.config.syntax import Node, UnreadableError, from_json, parse_body, parse_expression, string
from kl.errors import InvalidInputError

# JSON writes a type as a string.
_PRIMITIVE = {node for name in ("string", "number", "bool") for node in (Node("name", name), string(name))}
_SAME_AS_TEXT = re.compile(r"0|[1-9]\d{0,14}|true|false")


def given_values(
    declared: Mapping[str, Sequence[Node]],
    flags: Sequence[str],
    directory: Path,
    environ: Mapping[str, str],
    read: Callable[[Path], bytes],
) -> dict[str, Node]:
    """`declared` has the bodies of each variable's blocks. `flags` are `-var=...` and `-var-file=...`, in order."""
    found: dict[str, Node | str] = {name: environ[f"TF_VAR_{name}"] for name in declared if f"TF_VAR_{name}" in environ}
    for path in automatic_variable_files(directory):
        found |= _file_values(path, read(path))
    for flag in flags:
        kind, _, rest = flag.partition("=")
        if kind == "-var-file":
            found |= _file_values(directory / rest, read(directory / rest))
            continue
        name, equals, text = rest.partition("=")
        if not equals or name not in declared:
            raise InvalidInputError("A -var names no declared variable.")
        found[name] = text
    return {name: _typed(name, value, declared[name]) for name, value in found.items() if name in declared}


def _file_values(path: Path, content: bytes) -> dict[str, Node]:
    try:
        if not path.name.endswith(".json"):
            arguments = [each for each in parse_body(content.decode()).children if each.kind == "argument"]
            return {each.text: each.children[0] for each in arguments}
        # A float would lose digits that the binary keeps.
        members = json.loads(content, parse_float=lambda text: Node("literal", text))
        return {name: from_json(value, templates=False) for name, value in members.items()}
    except (UnreadableError, ValueError, AttributeError, RecursionError):
        raise InvalidInputError(f"The variables in {path.name} cannot be read.") from None


def _typed(name: str, value: Node | str, bodies: Sequence[Node]) -> Node:
    """`-var size=3` and `size = 3` in a file are one value when the variable's type makes them so."""
    types = [node for body in bodies if (node := body.argument("type"))]
    is_primitive = [node in _PRIMITIVE for node in types]
    if len(set(is_primitive)) > 1:
        raise InvalidInputError(f"The type of var.{name} is overridden.")
    if isinstance(value, Node):
        as_text = any(is_primitive) and value.kind == "literal" and _SAME_AS_TEXT.fullmatch(value.text)
        return string(value.text) if as_text else value
    try:
        return string(value) if all(is_primitive) else parse_expression(value)
    except UnreadableError:
        raise InvalidInputError(f"The value of var.{name} cannot be read.") from None
