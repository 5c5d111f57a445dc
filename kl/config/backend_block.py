"""A root module's backend, before `init` has recorded it."""

from pathlib import Path
from typing import Any, NamedTuple

from kl.config.block_types import BACKEND_FILE
from kl.config.files import ConfigFile, files_with
from kl.config.listing import read_file
from kl.config.syntax import NULL, Node, members, plain_string, unwrapped

_KEYWORDS = {"true": True, "false": False}


class BackendBlock(NamedTuple):
    """A setting that only Terraform can compute is empty in `config`. `computed` has the text that each starts with."""

    type: str
    config: dict[str, Any]
    path: Path
    computed: dict[str, str]
    file: ConfigFile
    node: Node


def backend_block(directory: Path, *, tofu: bool = True) -> BackendBlock | None:
    """A `cloud` block counts as a backend of that type. The last override file wins."""
    found = None
    for file in files_with(directory, block="terraform", words=("backend", "cloud"), tofu=tofu):
        for block in (each for settings in file.body.blocks("terraform") for each in settings.blocks()):
            if block.text == "cloud" or (block.text == "backend" and block.labels):
                type_ = block.labels[0] if block.labels else "cloud"
                found = BackendBlock(type_, _settings(block), directory / file.name, _computed(block), file, block)
    return found


def settings_in_file(path: Path) -> dict[str, Any]:
    """Those of a -backend-config file. Raises ConfigSyntaxError or OSError."""
    return _settings(ConfigFile(path.name, read_file(path), BACKEND_FILE).checked().body)


def _settings(body: Node) -> dict[str, Any]:
    settings: dict[str, Any] = {block.text: _settings(block) for block in body.blocks()}
    for name, argument in body.arguments().items():
        if unwrapped(argument.value) != NULL:
            value = None if _is_computed(argument.value) else _constant(argument.value)
            settings[name] = "" if value is None else value
    return settings


def _constant(node: Node) -> Any:
    """None for what is not written out."""
    if (node := unwrapped(node)).kind == "literal":
        return int(node.text) if node.text.isdigit() and len(node.text) < 19 else _KEYWORDS.get(node.text)
    if node.kind == "tuple":
        return [value for value in map(_constant, node.children) if value is not None]
    if (written := members(node)) is not None:
        return {name: value for name, each in written.items() if (value := _constant(each)) is not None}
    return plain_string(node)


def _is_computed(node: Node) -> bool:
    return any(each.kind in ("name", "call") for each in node.walk())


def _computed(body: Node) -> dict[str, str]:
    return {name: _start(each.value) for name, each in body.arguments().items() if _is_computed(each.value)}


def _start(node: Node) -> str:
    node = unwrapped(node)
    return node.children[0].text if node.kind == "template" and node.children[0].kind == "text" else ""
