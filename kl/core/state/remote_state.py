"""What a stored `terraform_remote_state` says: which state it read, and the outputs that it found there."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from kl.core import urls, workspaces
from kl.core.api.inspect import OUTPUTS_PATH
from kl.core.names import StateName
from kl.core.state.model import ResourceBlock
from kl.core.state.noise import Path, scalars
from kl.errors import InvalidInputError

TYPE = "terraform_remote_state"
# For a state's name, the names of its outputs that are not sensitive. None if the caller may not know.
PublicOutputs = Callable[[str], list[str] | None]

_HCP_HOSTS = (None, "", "app.terraform.io", "app.eu.terraform.io")
IDENTIFIER = re.compile(
    r"arn:aws\S*|[a-z]+(-[a-z]+)*-[0-9a-f]{8}([0-9a-f]{9})?|/subscriptions/\S+|projects/\S+"
    r"|\d{1,3}(\.\d{1,3}){3}(/\d+)?|[a-z]{2}(-[a-z]+)+-\d[a-z]?"
)
_CREDENTIAL = re.compile(
    r"://[^/@\s]*:[^/@\s]+@"  # A URL with a password.
    r"|-----BEGIN [A-Z ]*PRIVATE KEY"
    r"|\A(?=\S*[a-z])(?=\S*[A-Z])(?=\S*\d)\S{8,}\Z"
    r"|[A-Za-z0-9+]{24}"
)


class RemoteRead(NamedTuple):
    """`source` is a KiloLock state's name, or None for another kind of backend.

    The `defaulted` outputs equal the data source's own `defaults`, so the source need not have them.
    """

    address: str
    source: str | None
    outputs: dict[str, Any]
    defaulted: frozenset[str]


def remote_reads(blocks: Iterable[ResourceBlock]) -> Iterator[RemoteRead]:
    for block in blocks:
        for instance in block.instances if (block.mode, block.type) == ("data", TYPE) else ():
            attributes = _mapping(instance.get("attributes"))
            outputs = dynamic_map(attributes, "outputs")
            defaults = dynamic_map(attributes, "defaults")
            defaulted = frozenset(name for name in outputs if name in defaults and defaults[name] == outputs[name])
            source = source_of(attributes)
            yield RemoteRead(block.address_of(instance), str(source) if source else None, outputs, defaulted)


def dynamic_map(attributes: dict[str, Any], name: str) -> dict[str, Any]:
    """The value of `outputs`, `defaults` or `config`, which a state stores beside its type."""
    return _mapping(_mapping(attributes.get(name)).get("value"))


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def source_of(attributes: dict[str, Any], *, on_server: str | None = None) -> StateName | None:
    """The KiloLock state that was read. With `on_server`, only one that was read at that address.

    A server has many addresses behind proxies, and cannot tell by itself which are its own.
    """
    config = dynamic_map(attributes, "config")
    try:
        if attributes.get("backend") == "http" and isinstance(address := config.get("address"), str):
            found = urls.split_address(address.replace(OUTPUTS_PATH, urls.STATES_PATH))
            if found and (on_server is None or urls.same_server(found[0], on_server)):
                return found[1]
        elif attributes.get("backend") in ("remote", "cloud") and config.get("hostname") not in _HCP_HOSTS:
            host = str(config["hostname"]).lower()
            if on_server is None or host == urlsplit(on_server).netloc.lower():
                return _workspace_state(config, attributes.get("workspace"))
    except InvalidInputError:
        pass
    return None


def _workspace_state(config: dict[str, Any], workspace: Any) -> StateName | None:
    match config:
        case {"organization": str(organization), "workspaces": {"name": str(name)} | [{"name": str(name)}]}:
            return workspaces.state_of(organization, name)
        case {"organization": str(organization), "workspaces": {"prefix": str(start)} | [{"prefix": str(start)}]}:
            return workspaces.state_of(organization, start + workspace) if isinstance(workspace, str) else None
    return None


def secret_values(
    read: RemoteRead, public_outputs: PublicOutputs, is_secret_name: Callable[[str], object]
) -> list[Any]:
    """The values to treat as secret. `terraform_remote_state` drops the sensitive marks, so the source has to say.

    If the source is a KiloLock state that cannot be asked, every string but a plain cloud identifier is secret. Another
    backend can never be asked, and masking every "production" read from S3 would hide half of a state. So there a value
    is secret only if its name suggests that, or if it looks like a credential.
    """
    public = public_outputs(read.source) if read.source else None
    if public is not None:
        return [value for name, value in read.outputs.items() if name not in public and name not in read.defaulted]
    named = {value for path, value in _texts(read) if any(is_secret_name(str(step)) for step in path)}
    return [text for text in possible_secrets(read) if read.source or text in named or _CREDENTIAL.search(text)]


def possible_secrets(read: RemoteRead) -> list[str]:
    """Every string that was read, other than plain cloud identifiers."""
    return [text for _, text in _texts(read) if not IDENTIFIER.fullmatch(text)]


def _texts(read: RemoteRead) -> Iterator[tuple[Path, str]]:
    return ((path, value) for path, value in scalars(read.outputs) if isinstance(value, str))
