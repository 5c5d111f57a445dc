"""Readers: `terraform_remote_state` blocks that would go on reading a moved state's old copy, and how to edit them."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from kl.config import hcl, objects
from kl.config.listing import config_names
from kl.config.terraform_block import json_objects
from kl.core import urls
from kl.core.api.inspect import OUTPUTS_PATH
from kl.core.names import DEFAULT, StateName
from kl.core.workspaces import ENVIRONMENT_SEPARATOR, stack_of
from kl.migrate import locations
from kl.terraform.cli_config import hostname_of

_KIND = "terraform_remote_state"
# In a setting's text, an expression that only the binary can compute is replaced by its number between these.
_UNKNOWN = re.compile("\ue000([0-9]+)\ue001")
_INTERPOLATION = re.compile(r"(?<!\$)\$\{([^{}]*)\}")


class Move(NamedTuple):
    state_name: str
    encrypted: bool = False


@dataclass
class Reader:
    """`states` are the moved states that it can mean. `replacement` is None if kl cannot tell which it means."""

    path: Path
    line: int
    address: str
    text: str
    states: list[str]
    replacement: str | None
    status: Literal["offered", "edited", "by_hand"] = "by_hand"
    reason: str = ""


@dataclass
class Block:
    """A block's settings, as far as they can be read without evaluating anything."""

    path: Path
    name: str
    line: int = 1
    source: hcl.Block | None = None
    kind: str = ""
    config: dict[str, Any] = field(default_factory=dict)
    workspace: str = DEFAULT
    expressions: list[str] = field(default_factory=list)

    def value(self, expression: str) -> Any:
        """A string with marks for what is unknown, or a dictionary of those."""
        expression = expression.strip()
        if expression.startswith("{") and (members := objects.members(expression)) is not None:
            return {name: self.value(text) for name, text in members.items()}
        if expression.startswith('"') and expression.endswith('"') and "%{" not in expression:
            text = self.template(expression[1:-1])
            if not re.search(r'["\\{]', text):
                return text
        return self._unknown(expression)

    def template(self, text: str) -> str:
        # The binary runs in the root module, so there these three are all the same folder.
        text = re.sub(r"\$\{\s*path\.(module|root|cwd)\s*\}", ".", text)
        return _INTERPOLATION.sub(lambda match: self._unknown(match[1].strip()), text)

    def _unknown(self, expression: str) -> str:
        if expression not in self.expressions:
            self.expressions.append(expression)
        return f"\ue000{self.expressions.index(expression)}\ue001"


def blocks_in(folder: Path) -> Iterator[Block]:
    for name in config_names(folder, tofu_files=True):
        path = folder / name
        source = path.read_bytes() if path.is_file() else b""
        if _KIND.encode() in source:
            yield from _json_blocks(path, source) if name.endswith(".json") else _hcl_blocks(path, source)


def _hcl_blocks(path: Path, source: bytes) -> Iterator[Block]:
    for each in hcl.parse(source, path.name, strict=False).blocks("data"):
        if len(each.labels) != 2 or each.labels[0] != _KIND:
            continue
        block = Block(path, each.labels[1], each.line, each, each.string("backend") or "")
        attributes = each.attributes()
        if "workspace" in attributes:
            block.workspace = str(block.value(attributes["workspace"].expression))
        config = block.value(attributes["config"].expression) if "config" in attributes else {}
        if isinstance(config, dict):
            block.config = config
        else:
            block.kind = ""
        yield block


def _json_blocks(path: Path, source: bytes) -> Iterator[Block]:
    try:
        tops = json_objects(json.loads(source))
    except (ValueError, RecursionError):
        return
    groups = [each for top in tops for data in json_objects(top.get("data")) for each in json_objects(data.get(_KIND))]
    for name, bodies in (pair for group in groups for pair in group.items()):
        for body in json_objects(bodies):
            block = Block(path, name, kind=str(body.get("backend")))
            block.workspace = block.template(str(body.get("workspace") or DEFAULT))
            for setting, value in next(iter(json_objects(body.get("config"))), {}).items():
                block.config[setting] = block.template(value) if isinstance(value, str) else value
            yield block


def match(block: Block, moves: Mapping[str, Move], server_url: str, *, by_http: bool = True) -> Reader | None:
    """None if the block reads no state that has moved. `moves` is keyed by the old location.

    Without `by_http`, the edit uses the `remote` backend, which has a token of its own for each host.
    """
    text = block.source.text if block.source else ""
    address = f"data.{_KIND}.{block.name}"
    if not block.kind or _UNKNOWN.fullmatch(str(block.config.get("address") or block.config.get("path"))):
        reason = "its backend or config is computed, so kl cannot tell what it reads"
        return Reader(block.path, block.line, address, text, [], None, reason=reason)
    found = list(_matches(block, moves))
    if not found:
        return None
    reader = Reader(block.path, block.line, address, text, sorted({move.state_name for move, _ in found}), None)
    name = _name_expression(block, found)
    if name is None:
        reader.reason = "it computes which state to read, in a way that kl cannot carry over"
    elif block.source is None:
        reader.reason = "kl does not edit JSON"
    else:
        encrypted = any(move.encrypted for move, _ in found)
        settings = _http_settings(server_url, name, encrypted) if by_http else _remote_settings(server_url, name)
        filled = _UNKNOWN.sub(lambda mark: f"${{{block.expressions[int(mark[1])]}}}", settings)
        reader.replacement = _edited(block.source, filled)
    return reader


def _matches(block: Block, moves: Mapping[str, Move]) -> Iterator[tuple[Move, dict[int, str]]]:
    """Each move that the block can mean, with the value that each unknown expression would then have."""
    directory = Path(os.path.abspath(block.path.parent))
    candidates: list[tuple[str, dict[int, str]]] = [(block.workspace, {})]
    if computed := _UNKNOWN.fullmatch(block.workspace):
        # Most backends keep the default workspace in a place of another shape.
        candidates.append((DEFAULT, {int(computed[1]): DEFAULT}))
    for workspace, assumed in candidates:
        pieces = _UNKNOWN.split(locations.location(block.kind, block.config, workspace, directory))
        numbers = [int(number) for number in pieces[1::2]]
        pattern = re.compile("(.*?)".join(map(re.escape, pieces[::2])))
        for location, move in moves.items():
            if fits := pattern.fullmatch(_with_database_of(pieces[0], location)):
                values = list(zip(numbers, fits.groups(), strict=True)) + list(assumed.items())
                if len(set(values)) == len(dict(values)):
                    yield move, dict(values)


def _with_database_of(wanted: str, location: str) -> str:
    """A `pg` backend's database is often given by PG_CONN_STR. Where either side leaves it out, any will do."""
    both = [re.match(r"pg://([^/]*)/", text) for text in (wanted, location)]
    if both[0] and both[1] and not (both[0][1] and both[1][1]):
        return both[0][0] + location[both[1].end() :]
    return location


def _name_expression(block: Block, found: list[tuple[Move, dict[int, str]]]) -> str | None:
    """The new name, with marks for expressions, as in `acme/${terraform.workspace}/network`.

    Each expression that chose among the old states must choose among the new. If `${var.env}` were dropped because
    only dev has moved so far, production would read dev's outputs.
    """
    containers = {block.config.get(name) for name in locations.CONTAINERS if isinstance(block.config.get(name), str)}
    names = set()
    for move, values in found:
        tenant, _, rest = move.state_name.partition("/")
        for number, value in values.items():
            mark = f"\ue000{number}\ue001"
            if mark in containers and len({each.get(number) for _, each in found}) == 1:
                continue
            rest, count = re.subn(rf"(?<![^/]){re.escape(value)}(?![^/])", mark, rest, count=1)
            if not count:
                return None
        names.add(f"{tenant}/{rest}")
    return names.pop() if len(names) == 1 else None


def _http_settings(server_url: str, name: str, encrypted: bool) -> str:
    # An encrypted state cannot be served without its resources.
    route = urls.STATES_PATH if encrypted else OUTPUTS_PATH
    return f'backend = "http"\n  config = {{\n    address = "{server_url}{route}{name}"\n  }}'


def _remote_settings(server_url: str, name: str) -> str:
    state = StateName(*name.split("/", 2))
    lines = [
        f'hostname     = "{hostname_of(server_url)}"',
        f'organization = "{state.tenant}"',
        f'workspaces   = {{ name = "{stack_of(state)}{ENVIRONMENT_SEPARATOR}{state.environment}" }}',
    ]
    return 'backend = "remote"\n  config = {\n' + "".join(f"    {line}\n" for line in lines) + "  }"


def _edited(block: hcl.Block, settings: str) -> str:
    """The block with a new `backend` and `config`, and no `workspace`. All else in it stays."""
    newline = "\r\n" if b"\r\n" in block.source else "\n"
    attributes = block.attributes()
    new = settings.replace("\n", newline)
    source = block.source[: block.end]
    replaced = [attributes[name] for name in ("backend", "workspace", "config") if name in attributes]
    first, *others = sorted(replaced, key=lambda attribute: attribute.start)
    for attribute in reversed(others):
        source = source[: attribute.start].rstrip() + source[attribute.end :]
    return (source[block.start : first.start] + new.encode() + source[first.end :]).decode(errors="replace")


def with_edits(content: bytes, readers: list[Reader]) -> bytes:
    for reader in readers:
        content = content.replace(reader.text.encode(), str(reader.replacement).encode(), 1)
    return content
