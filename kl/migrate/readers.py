"""Readers: `terraform_remote_state` blocks that would go on reading a moved state's old copy, and how to edit them."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from kl.config.files import Edit, to_bytes
from kl.config.remote_states import RemoteState, remote_states
from kl.config.syntax import QUOTED, Node, members, plain_string, unwrapped
from kl.core import urls
from kl.core.api.inspect import OUTPUTS_PATH
from kl.core.names import DEFAULT, StateName
from kl.core.workspaces import ENVIRONMENT_SEPARATOR, stack_of
from kl.stacks import locations
from kl.terraform.cli_config import hostname_of

# In a setting's text, an expression that only Terraform can compute is replaced by its number between these.
_UNKNOWN = re.compile("\ue000([0-9]+)\ue001")
# Terraform runs in the root module, so there these are all the same folder.
_THIS_FOLDER = [Node("attribute", name, (Node("name", "path"),)) for name in ("module", "root", "cwd")]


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


class ReaderSettings:
    """A block's settings, as far as they can be read without evaluating anything. `kind` is empty if they cannot."""

    def __init__(self, source: RemoteState) -> None:
        self.source = source
        self.path = source.directory / source.file.name
        self.expressions: list[Node] = []
        workspace, config = source.body.argument("workspace"), source.body.argument("config")
        self.workspace = str(self._value(workspace)) if workspace else DEFAULT
        settings = self._value(config) if config else {}
        self.config: dict[str, Any] = settings if isinstance(settings, dict) else {}
        self.kind = (source.backend or "") if isinstance(settings, dict) else ""

    def _value(self, expression: Node) -> Any:
        """A string with marks for what is unknown, or a dictionary of those."""
        node = unwrapped(expression)
        if (written := members(node)) is not None:
            return {name: self._value(each) for name, each in written.items()}
        if (text := plain_string(node)) is not None:
            return text
        if (node.kind, node.text) == ("template", QUOTED) and all(each.kind != "section" for each in node.children):
            return "".join(each.text if each.kind == "text" else self._unknown(each.value) for each in node.children)
        return self._unknown(node)

    def _unknown(self, expression: Node) -> str:
        if expression in _THIS_FOLDER:
            return "."
        if expression not in self.expressions:
            self.expressions.append(expression)
        return f"\ue000{self.expressions.index(expression)}\ue001"


def blocks_in(folder: Path) -> list[ReaderSettings]:
    return list(map(ReaderSettings, remote_states(folder)))


def match(block: ReaderSettings, moves: Mapping[str, Move], server_url: str, *, by_http: bool = True) -> Reader | None:
    """None if the block reads no state that has moved. `moves` is keyed by the old location.

    Without `by_http`, the edit uses the `remote` backend, which has a token of its own for each host.
    """
    source, file = block.source, block.source.file
    text, line, address = file.text_of(source.block), file.line_of(source.block), source.address
    if not block.kind or _UNKNOWN.fullmatch(str(block.config.get("address") or block.config.get("path"))):
        reason = "its backend or config is computed, so kl cannot tell what it reads"
        return Reader(block.path, line, address, text, [], None, reason=reason)
    found = list(_matches(block, moves))
    if not found:
        return None
    reader = Reader(block.path, line, address, text, sorted({move.state_name for move, _ in found}), None)
    name = _name_expression(block, found)
    if name is None:
        reader.reason = "it computes which state to read, in a way that kl cannot carry over"
    elif file.is_json:
        reader.reason = "kl does not edit JSON"
    elif source.body is not source.block.body:
        reader.reason = "an override file changes it"
    else:
        encrypted = any(move.encrypted for move, _ in found)
        settings = _http_settings(server_url, name, encrypted) if by_http else _remote_settings(server_url, name)
        filled = _UNKNOWN.sub(lambda mark: f"${{{file.text_of(block.expressions[int(mark[1])])}}}", settings)
        reader.replacement = _edited(source, filled)
    return reader


def _matches(block: ReaderSettings, moves: Mapping[str, Move]) -> Iterator[tuple[Move, dict[int, str]]]:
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


def _name_expression(block: ReaderSettings, found: list[tuple[Move, dict[int, str]]]) -> str | None:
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


def _edited(source: RemoteState, settings: str) -> str:
    """The block with a new `backend` and `config`, and no `workspace`. All else in it stays."""
    file, arguments = source.file, source.block.arguments()
    replaced = [arguments[name] for name in ("backend", "workspace", "config") if name in arguments]
    first, *others = sorted(replaced, key=lambda argument: argument.start)
    edits = [Edit(first.start, first.end, settings.replace("\n", file.newline))]
    edits += [Edit(len(file.text[: each.start].rstrip()), each.end, "") for each in others]
    return file.text_of(source.block, edits)


def with_edits(content: bytes, readers: list[Reader]) -> bytes:
    for reader in readers:
        content = content.replace(to_bytes(reader.text), to_bytes(str(reader.replacement)), 1)
    return content
