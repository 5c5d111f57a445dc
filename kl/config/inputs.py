"""The root module's variables: the values that flags give them, and those that the binary would ask for."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kl.config import hcl
from kl.config.listing import automatic_variable_files, config_names, read_source
from kl.config.terraform_block import json_objects
from kl.errors import InvalidInputError

_DECLARES = re.compile(rb'(?m)^[ \t\xef\xbb\xbf]*variable\b|"variable"\s*:')


class Input(NamedTuple):
    name: str
    description: str
    secret: bool
    has_default: bool


def without_value(directory: Path, flags: Sequence[str], environ: Mapping[str, str], *, tofu: bool) -> list[Input]:
    """In the order in which the binary asks. Empty when a file cannot be read: the binary's message is the better."""
    try:
        declared = list(_declared(directory, tofu))
        # An override file may add the default.
        optional = {each.name for each in declared if each.has_default or f"TF_VAR_{each.name}" in environ}
        required = {each.name: each for each in declared if each.name not in optional}
        if not required:
            return []
        given = set(given_values(flags, directory))
        for path in automatic_variable_files(directory):
            if not path.is_file():  # Reading a pipe would take its content away from the binary.
                return []
            given.update(_file_values(path))
    except (OSError, ValueError, RecursionError, InvalidInputError):
        return []
    return [required[name] for name in sorted(required.keys() - given)]


def given_values(flags: Sequence[str], directory: Path, *, strict: bool = True) -> dict[str, str | None]:
    """What repeatable flags set, the last one winning. A value from a file is None unless it is a plain string.

    Raises OSError, ValueError or InvalidInputError if a file cannot be read.
    Without `strict`, bad syntax is skipped.
    """
    values: dict[str, str | None] = {}
    for flag in flags:
        if flag.startswith("-var="):
            name, _, text = flag.removeprefix("-var=").partition("=")
            values[name] = text
        else:
            values |= _file_values(directory / flag.removeprefix("-var-file="), strict=strict)
    return values


def _file_values(path: Path, *, strict: bool = True) -> dict[str, str | None]:
    if path.suffix != ".json":
        return {name: each.string for name, each in hcl.parse_file(path, strict=strict).attributes().items()}
    try:
        members = json.loads(path.read_bytes())
        return {name: value if isinstance(value, str) else None for name, value in members.items()}
    except (ValueError, AttributeError):
        if strict:
            raise ValueError("not a JSON object") from None
        return {}


def _declared(directory: Path, tofu: bool) -> Iterator[Input]:
    for name in config_names(directory, tofu_files=tofu):
        source = read_source(directory, name)
        if not _DECLARES.search(source):
            continue
        if name.endswith(".json"):
            yield from _from_json(source)
            continue
        for block in hcl.parse(source, name).blocks("variable"):
            settings = block.attributes()
            secret = any(key in settings and settings[key].expression != "false" for key in ("sensitive", "ephemeral"))
            for label in block.labels[:1]:
                yield Input(label, block.string("description") or "", secret, has_default="default" in settings)


def _from_json(source: bytes) -> Iterator[Input]:
    for top in json_objects(json.loads(source)):
        for group in json_objects(top.get("variable")):
            for name, bodies in group.items():
                for body in json_objects(bodies):
                    secret = bool(body.get("sensitive") or body.get("ephemeral"))
                    yield Input(name, str(body.get("description") or ""), secret, has_default="default" in body)
