"""Input variables: how they are declared, and the values that the environment, files and flags give them.

`flags` are always the `-var=...` and `-var-file=...` flags, in the order in which Terraform takes them.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kl.config.block_types import VALUES
from kl.config.files import ConfigFile, files_with, merged_blocks
from kl.config.listing import automatic_variable_files, read_file
from kl.config.parser import parse_expression, unquoted
from kl.config.syntax import NULL, ConfigSyntaxError, Node, plain_bool, plain_string, string, unwrapped
from kl.errors import InvalidInputError

Read = Callable[[Path], bytes]

_SAME_AS_TEXT = re.compile(r"0|[1-9]\d{0,14}|true|false")


class Variable(NamedTuple):
    """`sensitive` and `ephemeral` are set unless they are plainly false."""

    name: str
    description: str
    type: Node | None
    default: Node | None
    sensitive: bool
    ephemeral: bool

    @classmethod
    def of(cls, name: str, body: Node) -> "Variable":
        type_ = body.argument("type")
        return cls(
            name,
            body.string("description") or "",
            type_ and unwrapped(unquoted(type_)),
            body.argument("default"),
            sensitive=may_be_set(body, "sensitive"),
            ephemeral=may_be_set(body, "ephemeral"),
        )

    @property
    def is_secret(self) -> bool:
        return self.sensitive or self.ephemeral


def may_be_set(body: Node, switch: str) -> bool:
    value = body.argument(switch)
    return value is not None and plain_bool(value) is not False


def declared_variables(directory: Path, *, tofu: bool) -> dict[str, Variable]:
    """Raises ConfigSyntaxError."""
    files = [file.checked() for file in files_with(directory, block="variable", tofu=tofu)]
    blocks = merged_blocks(files, "variable")
    return {"".join(labels): Variable.of("".join(labels), each.body) for labels, each in blocks.items()}


def variable_values(
    declared: Mapping[str, Variable],
    directory: Path,
    flags: Sequence[str],
    environ: Mapping[str, str],
    read: Read = read_file,
) -> dict[str, Node]:
    """Each from the source that Terraform takes it from, defaults aside. Raises InvalidInputError or OSError.

    A variable file may also set a variable that is not declared.
    """
    for flag in flags:
        name, equals, _ = flag.removeprefix("-var=").partition("=")
        if flag.startswith("-var=") and not (equals and name in declared):
            raise InvalidInputError("A -var names no declared variable.")
    given = _given(declared, directory, flags, environ, read)
    return {name: _typed(declared[name], value) if name in declared else NULL for name, value in given.items()}


def without_value(directory: Path, flags: Sequence[str], environ: Mapping[str, str], *, tofu: bool) -> list[Variable]:
    """In the order in which Terraform asks. Empty when a file cannot be read: Terraform's message is the better."""
    try:
        required = {name: each for name, each in declared_variables(directory, tofu=tofu).items() if not each.default}
        given = _given(required, directory, flags, environ, read_file) if required else {}
    except (OSError, InvalidInputError):
        return []
    return [required[name] for name in sorted(required.keys() - given.keys())]


def strings_in_flags(directory: Path, flags: Sequence[str]) -> dict[str, str]:
    """The variables that flags leave set to a plain string. A file that cannot be read is for Terraform to report."""
    values: dict[str, Node | str] = {}
    for flag in flags:
        with suppress(OSError, InvalidInputError):
            values |= _flag_values(directory, flag, read_file)
    texts = {name: value if isinstance(value, str) else plain_string(value) for name, value in values.items()}
    return {name: text for name, text in texts.items() if text is not None}


def as_environment(directory: Path, flags: Sequence[str], key_variables: Collection[str]) -> dict[str, str]:
    """For releases that refuse these flags beside a saved plan. Raises if the encryption key would be another one."""
    texts = {name: text for name, text in strings_in_flags(directory, flags).items() if "\0" not in text}
    for name, value in _given((), directory, (), {}, read_file).items():
        if name in key_variables and name in texts and isinstance(value, Node) and plain_string(value) != texts[name]:
            raise InvalidInputError(
                f"var.{name} makes the encryption key, and is set both by a flag and in an automatic variable file. "
                "This release would apply the plan with the file's value.",
                "Set it in one place only, or use OpenTofu 1.11 or later.",
            )
    return {f"TF_VAR_{name}": text for name, text in texts.items()}


def _given(
    names: Iterable[str], directory: Path, flags: Sequence[str], environ: Mapping[str, str], read: Read
) -> dict[str, Node | str]:
    """A `str` is from the environment or from -var, and what it means depends on the variable's type."""
    found: dict[str, Node | str] = {name: environ[f"TF_VAR_{name}"] for name in names if f"TF_VAR_{name}" in environ}
    for path in automatic_variable_files(directory):
        if not path.is_file():  # Reading a pipe would take its content away from Terraform.
            raise InvalidInputError(f"{path.name} is not a regular file.")
        found |= _file_values(path, read)
    for flag in flags:
        found |= _flag_values(directory, flag, read)
    return found


def _flag_values(directory: Path, flag: str, read: Read) -> Mapping[str, Node | str]:
    kind, _, rest = flag.partition("=")
    if kind == "-var-file":
        return _file_values(directory / rest, read)
    name, _, text = rest.partition("=")
    return {name: text}


def _file_values(path: Path, read: Read) -> dict[str, Node]:
    body = ConfigFile(path.name, read(path), VALUES).checked().body
    if body.blocks():
        raise ConfigSyntaxError(path.name, cause="a variable file takes only `name = value` lines")
    return {name: each.value for name, each in body.arguments().items()}


def _typed(variable: Variable, value: Node | str) -> Node:
    """`-var size=3` and `size = 3` in a file are one value when the variable's type makes them so."""
    type_ = variable.type
    is_primitive = type_ is not None and type_.kind == "name" and type_.text in ("string", "number", "bool")
    if isinstance(value, Node):
        as_text = is_primitive and value.kind == "literal" and _SAME_AS_TEXT.fullmatch(value.text)
        return string(value.text) if as_text else value
    try:
        return string(value) if is_primitive or type_ is None else parse_expression(value, variable.name)
    except ConfigSyntaxError:
        raise InvalidInputError(f"The value of var.{variable.name} cannot be read.") from None
