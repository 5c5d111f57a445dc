"""A root module's backend before `init` has recorded it, and the other states that its configuration reads."""

import json
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kl.config import hcl
from kl.config.listing import config_names
from kl.config.terraform_block import json_objects, terraform_blocks

_HEREDOC = re.compile(r"<<(?P<indented>-?)(?P<mark>[\w-]+)\r?\n(?P<text>.*\n)\s*(?P=mark)\s*", re.DOTALL)
_STRING = r'"(?:[^"\\$%]|\\["\\]|[$%](?!\{))*"'
_MEMBER = re.compile(rf"\s*(?P<name>{_STRING}|[\w-]+)\s*[=:]\s*(?P<value>{_STRING})\s*,?")


class BackendBlock(NamedTuple):
    """A value that only the binary can compute is an empty string in `config`. `computed` has its expression."""

    type: str
    config: dict[str, Any]
    path: Path
    computed: dict[str, str]


def backend_block(directory: Path, *, tofu: bool = True) -> BackendBlock | None:
    """A `cloud` block counts as a backend of that type. The last override file wins."""
    found = None
    for path, block in terraform_blocks(directory, tofu, b"backend", b"cloud"):
        if isinstance(block, hcl.Block):
            for each in block.blocks():
                if each.type == "cloud" or (each.type == "backend" and each.labels):
                    found = BackendBlock(
                        each.labels[0] if each.labels else "cloud", literals(each), path, _computed(each)
                    )
        else:
            bodies = [pair for each in json_objects(block.get("backend")) for pair in each.items()]
            if "cloud" in block:
                bodies = [("cloud", block["cloud"])]
            for kind, body in bodies:
                for config in json_objects(body):
                    found = BackendBlock(kind, config, path, {})
    return found


def literals(body: hcl.Body) -> dict[str, Any]:
    """The settings of a backend block or of a -backend-config file."""
    settings: dict[str, Any] = {block.type: literals(block) for block in body.blocks()}
    for name, attribute in body.attributes().items():
        if attribute.expression != "null":
            value = _literal(attribute)
            settings[name] = "" if value is None else value
    return settings


def _computed(body: hcl.Body) -> dict[str, str]:
    return {name: each.expression for name, each in body.attributes().items() if each.traversals() or each.calls()}


def _literal(attribute: hcl.Attribute) -> str | bool | dict[str, str] | None:
    text = attribute.expression.strip()
    if text in ("true", "false"):
        return text == "true"
    if attribute.traversals() or attribute.calls():
        return None
    if heredoc := _HEREDOC.fullmatch(text):
        return textwrap.dedent(heredoc["text"]) if heredoc["indented"] else heredoc["text"]
    return string_map(text) if text.startswith("{") else attribute.string


def string_map(text: str) -> dict[str, str]:
    """The members of an object such as `{ "X-Team" = "web" }` that are plain strings."""
    members = _MEMBER.finditer(re.sub(r"(?m)^\s*(#|//).*", "", text))
    return {each["name"].strip('"'): json.loads(each["value"], strict=False) for each in members}


def remote_state_addresses(directory: Path) -> Iterator[str]:
    """The literal addresses of `terraform_remote_state` blocks that take their password from the environment."""
    for name in config_names(directory, tofu_files=True):
        try:
            source = (directory / name).read_bytes()
        except OSError:
            continue
        if b"terraform_remote_state" not in source or name.endswith(".json"):
            continue
        for block in hcl.parse(source, name, strict=False).blocks("data"):
            config = block.attributes().get("config")
            is_http = block.labels[:1] == ("terraform_remote_state",) and block.string("backend") == "http"
            if is_http and config and config.expression.startswith("{") and not config.mentions(b"password"):
                # An object with one member a line reads as a body.
                members = hcl.parse(config.expression[1:-1].replace(",", "\n").encode(), name, strict=False)
                if address := members.string("address"):
                    yield address
