"""Which backend a directory uses, however it was configured."""

import base64
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from kl.config.backend_block import backend_block
from kl.core import urls, workspaces
from kl.core.files import read_bytes
from kl.core.hosts import ConnectionOptions
from kl.core.names import DEFAULT
from kl.core.text import to_utf8
from kl.errors import InvalidInputError

RECORD = "terraform.tfstate"
# Beside TF_HTTP_ADDRESS, it tells a nested kl that an outer kl has set that variable, and not the user.
RUN_ADDRESS = "KL_RUN_ADDRESS"
_ADDRESS_VARIABLES = ("TF_HTTP_ADDRESS", "TF_HTTP_LOCK_ADDRESS", "TF_HTTP_UNLOCK_ADDRESS")
_LITERAL_SERVER = re.compile(rf"(?P<server>https?://.*?){urls.STATES_PATH}")


class Cloud(NamedTuple):
    """Where a `cloud` or `remote` block points. `workspace` is the server's name for the selected one, if any."""

    hostname: str
    organization: str
    prefix: str
    workspace: str
    # The block names its one workspace, so there is none to select.
    is_single: bool

    @property
    def fixed_part(self) -> str | None:
        """How the block says that its workspaces' names start. None if it selects them by tags."""
        return self.workspace if self.is_single else self.prefix or None


@dataclass(frozen=True)
class Backend:
    """Any backend. `config` is as recorded, secrets included. Addresses are the effective ones, with no credentials."""

    type: str
    config: dict[str, Any] = field(repr=False)
    data_dir: Path
    initialized: bool
    address: str | None = None
    lock_address: str | None = None
    unlock_address: str | None = None
    methods: Mapping[str, str] = field(default_factory=dict)
    server_url: str | None = None
    state_name: str | None = None
    # The token in the backend's own settings.
    password: str | None = field(default=None, repr=False)
    options: ConnectionOptions = field(default_factory=ConnectionOptions)
    cloud: Cloud | None = None
    # Before `init`, the settings that only OpenTofu can work out, such as those made from variables.
    computed: tuple[str, ...] = ()
    # What kl adds to the binary's environment, for a block that leaves its address to kl's settings.
    variables: Mapping[str, str] = field(default_factory=dict)

    @property
    def is_ours(self) -> bool:
        return isinstance(self, OurBackend)

    @property
    def is_foreign_http(self) -> bool:
        return self.address is not None and not self.is_ours

    @property
    def has_authorization_header(self) -> bool:
        return any(name.lower() == "authorization" for name in self.options.headers)

    @property
    def recipients(self) -> set[str]:
        """Everywhere that the binary sends TF_HTTP_PASSWORD. Origins for a KiloLock backend, otherwise a phrase."""
        if self.type != "http" or self.config.get("password"):
            return set()
        if not self.is_ours:
            return {f"the backend at {urls.shown(self.address)}" if self.address else "a backend of unknown address"}
        addresses = filter(None, (self.address or self.server_url, self.lock_address, self.unlock_address))
        return {urls.origin(url) or urls.shown(url) for url in addresses}


@dataclass(frozen=True)
class OurBackend(Backend):
    """A backend that a KiloLock server serves. With workspaces, `state_name` is that of the selected one.

    It is empty if none is selected, or if the binary has yet to compute the address.
    """

    server_url: str = ""
    state_name: str = ""

    @property
    def protocol(self) -> Literal["http", "cloud"]:
        """`cloud` and `backend "remote"` blocks speak the same protocol."""
        return "http" if self.type == "http" else "cloud"


def discover(directory: Path, environ: Mapping[str, str]) -> Backend | None:
    """The backend that `init` recorded, else the one the configuration declares. None means local state.

    No function here can tell whether a `cloud` or `remote` block's host is ours. `Context.resolve` does.
    """
    return recorded(directory, environ) or declared(directory, environ)


def data_directory(directory: Path, environ: Mapping[str, str]) -> Path:
    return directory / (environ.get("TF_DATA_DIR") or ".terraform")


def selected_workspace(data_dir: Path, environ: Mapping[str, str]) -> str:
    """TF_WORKSPACE, else what `workspace select` last chose, else "default"."""
    if name := environ.get("TF_WORKSPACE"):
        return name
    try:
        return (data_dir / "environment").read_text("utf-8", "replace").strip() or DEFAULT
    except OSError:
        return DEFAULT


def recorded(directory: Path, environ: Mapping[str, str]) -> Backend | None:
    path = data_directory(directory, environ) / RECORD
    try:
        data = to_utf8(read_bytes(path), str(path))
        record = (json.loads(data).get("backend") or {}) if data.strip() else {}
        kind, config = record.get("type") or "", record.get("config") or {}
        if not (isinstance(kind, str) and isinstance(config, dict)):
            raise ValueError
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, AttributeError, RecursionError):
        raise InvalidInputError(f"The backend record {path} is damaged.", "Delete it and run `kl init`.") from None
    return describe(kind, config, path.parent, environ, initialized=True) if kind else None


def declared(directory: Path, environ: Mapping[str, str]) -> Backend | None:
    block = backend_block(directory)
    if block is None:
        return None
    return describe(block.type, block.config, data_directory(directory, environ), environ, computed=block.computed)


def may_be_edited(backend: Backend, directory: Path, *, tofu: bool) -> bool:
    """Whether the block says something else than `init` recorded. So it does where -backend-config overrode it."""
    block = backend_block(directory, tofu=tofu)
    return not (block and block.type == backend.type and _is_recorded(block.config, backend.config))


def _is_recorded(written: Any, stored: Any) -> bool:
    if isinstance(written, dict):
        return isinstance(stored, dict) and all(_is_recorded(each, stored.get(name)) for name, each in written.items())
    # A computed setting is empty. The binary converts between text, numbers and booleans, and sorts sets.
    return written == "" or isinstance(written, list) or str(written).lower() == str(stored).lower()


def describe(
    kind: str,
    config: dict[str, Any],
    data_dir: Path,
    environ: Mapping[str, str],
    *,
    initialized: bool = False,
    computed: Mapping[str, str] | None = None,
) -> Backend:
    """`computed` has the text that each computed setting starts with."""
    backend = Backend(kind, config, data_dir, initialized, computed=tuple(computed or ()))
    if kind in ("cloud", "remote"):
        return replace(backend, cloud=_cloud(backend, environ), password=config.get("token") or None)
    if kind != "http":
        return backend
    backend = _http(backend, environ)
    if backend.address and (place := urls.split_address(backend.address)):
        return _ours(backend, server_url=place[0], state_name=str(place[1]))
    if known := _LITERAL_SERVER.match((computed or {}).get("address", "")):
        return _ours(backend, server_url=urls.without_credentials(known["server"]), state_name="")
    return backend


def _ours(backend: Backend, **changes: Any) -> OurBackend:
    return OurBackend(**{each.name: getattr(backend, each.name) for each in fields(backend)} | changes)


def _http(backend: Backend, environ: Mapping[str, str]) -> Backend:
    config = backend.config

    def effective(name: str) -> str:
        # The environment fills only what is null: an empty string blocks it.
        value = config.get(name)
        return environ.get(f"TF_HTTP_{name.upper()}", "") if value is None else str(value)

    headers = config["headers"] if isinstance(config.get("headers"), dict) else {}
    options = ConnectionOptions(
        ca_pem=effective("client_ca_certificate_pem"),
        certificate_pem=effective("client_certificate_pem"),
        private_key_pem=effective("client_private_key_pem"),
        skip_verification=str(config.get("skip_cert_verification")).lower() in ("true", "1"),
        headers={name: str(value) for name, value in headers.items()},
    )
    usual_methods = {"lock": "LOCK", "unlock": "UNLOCK", "update": "POST"}
    return replace(
        backend,
        address=urls.without_credentials(effective("address")) or None,
        lock_address=urls.without_credentials(effective("lock_address")) or None,
        unlock_address=urls.without_credentials(effective("unlock_address")) or None,
        methods={verb: effective(f"{verb}_method") or usual for verb, usual in usual_methods.items()},
        password=config.get("password") or urls.password_in(effective("address")) or _token_in(options.headers),
        options=options,
    )


def _token_in(headers: Mapping[str, str]) -> str | None:
    value = next((value for name, value in headers.items() if name.lower() == "authorization"), "")
    scheme, _, secret = value.strip().partition(" ")
    if scheme.lower() != "basic":
        return secret or None
    try:
        return base64.b64decode(secret).decode().partition(":")[2] or None
    except ValueError:
        return None


def _cloud(backend: Backend, environ: Mapping[str, str]) -> Cloud:
    config, is_cloud_block = backend.config, backend.type == "cloud"

    def setting(name: str) -> str:
        from_environment = environ.get(f"TF_CLOUD_{name.upper()}") if is_cloud_block else None
        return str(config.get(name) or from_environment or "")

    block = config.get("workspaces")
    block = block[0] if isinstance(block, list) and block else block  # JSON syntax allows a list of one.
    choice = block if isinstance(block, dict) else {}
    name, prefix = str(choice.get("name") or ""), str(choice.get("prefix") or "")
    selected = selected_workspace(backend.data_dir, environ)
    workspace = name
    if not name and selected != DEFAULT:
        # The binary does not add the prefix to a name that already starts with it.
        workspace = prefix + selected.removeprefix(prefix)
    hostname = setting("hostname").lower().removesuffix(":443") or "app.terraform.io"
    return Cloud(hostname, setting("organization"), prefix, workspace, is_single=bool(name))


def served_by(backend: Backend, server_url: str) -> OurBackend:
    """A `cloud` or `remote` backend whose host has turned out to be this server."""
    assert backend.cloud
    organization, workspace = backend.cloud.organization, backend.cloud.workspace
    if not (organization and workspace):
        return _ours(backend, server_url=server_url, state_name="")
    name = str(workspaces.state_of(organization, workspace))
    return _ours(backend, server_url=server_url, state_name=name, address=urls.state_address(server_url, name))


def with_address(backend: Backend, address: str, environ: Mapping[str, str]) -> Backend:
    """An `http` backend that has no address of its own, pointed at this one through the environment."""
    variables = dict.fromkeys(_ADDRESS_VARIABLES, address)
    described = describe("http", backend.config, backend.data_dir, {**environ, **variables})
    return replace(described, initialized=backend.initialized, computed=backend.computed, variables=variables)


def without_outer_address(environ: Mapping[str, str]) -> dict[str, str]:
    """A program inside a run may call kl on another stack with an empty block, which must not get that run's state."""
    outer = environ.get(RUN_ADDRESS)
    return {name: value for name, value in environ.items() if not (name in _ADDRESS_VARIABLES and value == outer)}
