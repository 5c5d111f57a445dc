"""What a command works on: directory, binary, backend, server, state and token, each found on first use."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Literal

from kl.client import binaries, ci_identity, discovery
from kl.client.api import Api
from kl.client.run_options import read_switch
from kl.client.settings import Setting, Settings, load_settings
from kl.client.token_sources import FROM_BACKEND, inherited_run_token, stored_token
from kl.core import urls, workspaces
from kl.core.api import access, slices, states
from kl.core.api.endpoint import OfState
from kl.core.hosts import ConnectionOptions, is_loopback
from kl.core.names import WORKSPACE, StateName, split_template
from kl.errors import BinaryFailedError, BinaryNotFoundError, InvalidInputError, KlError, UnavailableError, UsageError
from kl.faststart.wrapper import FastStart
from kl.terraform import backend as backends
from kl.terraform import terragrunt
from kl.terraform.backend import Backend, OurBackend
from kl.terraform.binaries.binary import Binary
from kl.terraform.driver import Terraform

DEFAULT_SERVER = "http://127.0.0.1:8080"


@dataclass
class _Session:
    """What a context shares with the copies that its `with_` methods make. All but `warned` are by server or host."""

    show_warning: Callable[[str], None]
    warned: set[str] = field(default_factory=set)
    tokens: dict[str, Setting | None] = field(default_factory=dict)
    cloud_hosts: dict[str, str | None] = field(default_factory=dict)
    apis: dict[str, Api] = field(default_factory=dict)


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Context:
    """It never changes. Features read the environment only from `environ`, so a process can hold many contexts."""

    directory: Path
    environ: Mapping[str, str]
    _flags: Mapping[str, str | None]
    _session: _Session
    variable_flags: Sequence[str] = ()

    def __init__(
        self,
        directory: Path,
        *,
        server: str | None = None,
        state: str | None = None,
        terraform_bin: str | None = None,
        iac_version: str | None = None,
        warn: Callable[[str], None] = lambda _: None,
        environ: Mapping[str, str] | None = None,
    ) -> None:
        if not os.path.isdir(directory):
            raise InvalidInputError(f"{directory} is not a directory.", "Name the folder that holds the .tf files.")
        vars(self).update(
            directory=Path(os.path.abspath(directory)),
            environ=MappingProxyType(backends.without_outer_address(os.environ if environ is None else environ)),
            _flags={
                "--server": server,
                "--state": state,
                "--terraform-bin": terraform_bin,
                "--iac-version": iac_version,
            },
            _session=_Session(warn),
        )

    def derive(
        self,
        *,
        directory: Path | None = None,
        workspace: str | None = None,
        environ: Mapping[str, str] | None = None,
        flags: Mapping[str, str | None] | None = None,
        warn: Callable[[str], None] | None = None,
    ) -> "Context":
        """A context that finds everything afresh. `environ` replaces the environment, and `flags` only those it has."""
        variables = dict(self.environ if environ is None else environ)
        if workspace is not None:
            variables["TF_WORKSPACE"] = workspace
        derived = Context(directory or self.directory, warn=warn or self.warn, environ=variables)
        return derived._with(_flags={**self._flags, **(flags or {})})

    def with_variables(self, variables: Mapping[str, str]) -> "Context":
        """With these added to the environment. Here and below, all that has been found already is kept."""
        return self._with(environ=MappingProxyType({**self.environ, **variables}))

    def with_variable_flags(self, flags: Sequence[str]) -> "Context":
        """The command's -var and -var-file flags, which may name a host that must get no token. kl reads the files."""
        return self._with(variable_flags=flags)

    def with_backend(self, backend: Backend | None) -> "Context":
        """With this backend in place of the directory's, as when a saved plan or `init` names another."""
        return self._with(backend=backend, named_backend=backend, _backend_server=backend and backend.server_url)

    def with_binary(self, binary: Binary) -> "Context":
        return self._with(binary=binary)

    def with_fast_start(self, wanted: bool) -> "Context":
        """As a flag asks, whatever the settings say."""
        return self._with(_flags={**self._flags, "--fast-start": str(wanted)})

    def _with(self, **known: object) -> "Context":
        changed = copy.copy(self)
        vars(changed).update(known)
        return changed

    def terraform(self, env: Mapping[str, str], binary: Binary | None = None) -> Terraform:
        """The binary at work in this directory. `run_access` and `binary_secrets` give its `env`."""
        return Terraform(binary or self.binary, self.directory, env, self.fast_start())

    def fast_start(self) -> FastStart:
        return FastStart(self._stored_blocks, self.warn, is_wanted=self._wants_fast_start)

    def _wants_fast_start(self) -> bool:
        if flag := self._flags.get("--fast-start"):
            return read_switch(flag, "--fast-start")
        setting = self.settings.run["fast_start"]
        return setting is None or read_switch(*setting)

    def _stored_blocks(self, backend: Backend) -> list[str] | None:
        """Their addresses, if this context's server keeps the backend's state and can read it."""
        found = self.resolve(backend)
        if not (isinstance(found, OurBackend) and found.state_name):
            return None
        if not urls.same_server(found.server_url, self.server_url):
            return None
        graph = self.api.call(slices.GRAPH, OfState(found.state_name))
        if graph.encrypted:
            return None
        calls = slices.ListBlocks(found.state_name, graph.version, [u for u in graph.units if u.startswith("module.")])
        return [*graph.units, *(self.api.call(slices.BLOCKS, calls).blocks if calls.within else ())]

    def warn(self, message: str) -> None:
        """Each message is shown once."""
        if message not in self._session.warned:
            self._session.warned.add(message)
            self._session.show_warning(message)

    def close(self) -> None:
        while self._session.apis:
            self._session.apis.popitem()[1].close()

    @cached_property
    def settings(self) -> Settings:
        return load_settings(self.directory, self._flags, self.environ)

    @cached_property
    def binary(self) -> Binary:
        return binaries.choose(self.directory, self.settings, self.environ, self.warn)

    def exact_binary(self, family: Literal["terraform", "tofu"], version: str) -> Binary:
        """The release that made a saved plan."""
        return binaries.for_saved_plan(self.directory, self.settings, self.environ, self.warn, family, version)

    @cached_property
    def backend(self) -> Backend | None:
        return self.resolve(backends.discover(self.directory, self.environ))

    def resolve(self, backend: Backend | None) -> Backend | None:
        """Find out whether a `cloud` host is a KiloLock server, or give an empty `http` block the state's address."""
        if backend is None or backend.is_ours:
            return backend
        if backend.cloud and (server := self._server_at(backend.cloud.hostname)):
            return backends.served_by(backend, server)
        has_no_address = backend.type == "http" and not backend.address and backend.config.get("address") is None
        if has_no_address and (state := self._given_state):
            return backends.with_address(
                backend, urls.state_address(self._given_server.value, state.value), self.environ
            )
        return backend

    def _server_at(self, hostname: str) -> str | None:
        if hostname not in self._session.cloud_hosts:
            configured = self._given_server.value if self.settings.url else None
            self._session.cloud_hosts[hostname] = None
            try:
                found = discovery.server_at(
                    hostname, configured, lambda url: self._client(url, None, ConnectionOptions())
                )
                self._session.cloud_hosts[hostname] = found
            except UnavailableError as error:
                self.warn(f"kl cannot tell whether {hostname} is a KiloLock server. {error.message} {error.hint}")
        return self._session.cloud_hosts[hostname]

    @cached_property
    def named_backend(self) -> Backend | None:
        """The backend that commands such as `kl state status` use when no state is named.

        It differs from `backend` only in a Terragrunt unit, where it is the one that Terragrunt generates. kl never
        runs the binary against that one from here, since the binary would lack the unit's inputs.
        """
        if self.our_backend:
            return self.backend
        if terragrunt.is_unit(self.directory, self.environ):
            return self.resolve(terragrunt.unit_backend(self.directory, self.environ)) or self.backend
        return self.backend

    @property
    def our_backend(self) -> OurBackend | None:
        """The backend, if a KiloLock server serves it, by either protocol."""
        return self.backend if isinstance(self.backend, OurBackend) else None

    @property
    def data_dir(self) -> Path:
        """Where `init` keeps providers, modules and the backend record."""
        return backends.data_directory(self.directory, self.environ)

    @property
    def workspace(self) -> str:
        return backends.selected_workspace(self.data_dir, self.environ)

    @property
    def server_setting(self) -> Setting:
        given = self.settings.url
        if not (given and given.is_flag) and (url := self._backend_server):
            return Setting(url, FROM_BACKEND)
        return self._given_server

    @property
    def _given_server(self) -> Setting:
        given = self.settings.url
        if given is None:
            return Setting(DEFAULT_SERVER, "default")
        return given._replace(value=urls.parse_server_url(*given))

    @cached_property
    def _backend_server(self) -> str | None:
        """Terragrunt's failure stops only the commands that need the unit's state, which report it."""
        try:
            return self.named_backend.server_url if self.named_backend else None
        except (BinaryFailedError, BinaryNotFoundError):
            return None

    @property
    def server_url(self) -> str:
        return self.server_setting.value

    @property
    def state_setting(self) -> Setting | None:
        given = self.settings.state
        if not (given and given.is_flag) and (backend := self.named_backend) and backend.is_ours:
            if backend.variables:
                return self._given_state
            return Setting(backend.state_name, FROM_BACKEND) if backend.state_name else None
        return self._given_state

    @property
    def _given_state(self) -> Setting | None:
        given = self.settings.state
        if given is None:
            return None
        try:
            return given._replace(value=self.full_name(given.value))
        except InvalidInputError as error:
            raise InvalidInputError(f"In {given.source}, {error.message}", error.hint) from None

    def full_name(self, name: str) -> str:
        """A state's name as the user gave it, which may be short, or hold `{workspace}`."""
        if WORKSPACE in name:
            tenant, stack = split_template(name)
            name = f"{tenant}/{self.workspace}/{stack}"
        return str(StateName.parse(name))

    def _check_workspace_name(self, state_name: str) -> None:
        """A workspace such as `fix--prod` would choose its own environment. One that has a state stays in use."""
        backend = self.our_backend
        cloud = backend.cloud if backend and backend.state_name == state_name else None
        if not (cloud and cloud.prefix and workspaces.overrides_prefix(cloud.workspace, cloud.prefix)):
            return
        name = StateName.parse(state_name)
        if not self.api.call(states.HEAD, OfState(state_name)).exists:
            raise workspaces.misplaced(cloud.workspace, name)
        self.warn(
            f"The workspace {self.workspace} is stored as {name}, under the rules of {name.environment_path}. "
            "To change that, move it to a name with no '--' by `kl state export` and `kl state import`."
        )

    @property
    def state_name(self) -> str:
        if setting := self.state_setting:
            if setting.source == FROM_BACKEND:
                self._check_workspace_name(setting.value)
            return setting.value
        if (backend := self.our_backend) and backend.cloud and backend.initialized:
            raise KlError(
                'No workspace is selected, and a backend with workspaces has none named "default".',
                "Run `kl workspace new NAME` or `kl workspace select NAME`, or set TF_WORKSPACE.",
            )
        if self.backend is None:
            cause = "has no backend"
        elif self.backend.is_ours:
            cause = "is not initialized"
        elif self.backend.type == "http" and not self.backend.address:
            cause = "has an http backend whose address is not set yet"
        else:
            cause = f"has a backend of type {self.backend.type} that is not KiloLock's"
        raise KlError(
            f"No state is named, and {self.directory} {cause}.",
            "Pass --state NAME, set KL_STATE, or run this in an initialized directory with a KiloLock backend.",
        )

    def require_backend_agrees(self) -> None:
        """The quota checked must be that of the state written, so a flag may not point anywhere else."""
        backend = self.backend
        for flag in ("--server", "--state"):
            if self._flags[flag] is None:
                continue
            if backend is None or backend.server_url is None:
                raise UsageError(
                    f"{flag} disagrees with the directory, which has no KiloLock backend.",
                    f"Leave {flag} out, or set the backend up with `kl init --state NAME`.",
                )
            if flag == "--server":
                given, actual = self.server_url, backend.server_url
                agrees = urls.same_server(given, actual)
            else:
                given, actual = self.state_name, str(backend.state_name)
                is_template = WORKSPACE in str(self._flags[flag])
                agrees = given == actual or (is_template and not actual)
            if not agrees:
                raise UsageError(
                    f"{flag} {given} disagrees with the backend, which writes to {actual}.",
                    f"Leave {flag} out, or change the backend and run `kl init` again.",
                )

    def token_setting(self, url: str) -> Setting | None:
        """The token for this server, and where it came from."""
        if url not in self._session.tokens:
            self._session.tokens[url] = (
                stored_token(url, self.environ, self.backend)
                or self._exchange_identity(url)
                or inherited_run_token(self.environ)
            )
        return self._session.tokens[url]

    def _exchange_identity(self, url: str) -> Setting | None:
        try:
            identity = ci_identity.find(self.environ, url)
            if identity is None:
                return None
            state = self.state_setting
            with self.connect(None, url) as api:
                given = api.call(access.EXCHANGE, access.Exchange(identity.value, state.value if state else None))
        except KlError as error:
            # Only a warning: the job may have its identity for another service, and this command may need no token.
            self.warn(f"The job's identity gave no token. {error.message} {error.hint}")
            return None
        return Setting(given.token, f"OIDC, by {identity.source}")

    @property
    def token(self) -> str | None:
        setting = self.token_setting(self.server_url)
        return setting.value if setting else None

    @property
    def api(self) -> Api:
        apis, url = self._session.apis, self.server_url
        return apis.get(url) or apis.setdefault(url, self.connect(self.token))

    def connect(self, token: str | None, url: str | None = None) -> Api:
        """A client of its own, for the caller to close. It reaches the backend's server as the backend does."""
        url, backend = url or self.server_url, self.backend
        if token:
            self.warn_if_in_clear(url)
        if backend and backend.server_url and urls.same_server(backend.server_url, url):
            return self._client(url, token, backend.options)
        return self._client(url, token, ConnectionOptions())

    def _client(self, url: str, token: str | None, options: ConnectionOptions) -> Api:
        bundle = self.settings.ca_bundle
        return Api(
            url,
            token,
            ca_bundle=bundle.value if bundle else None,
            options=options,
            environ=self.environ,
        )

    def warn_if_in_clear(self, url: str) -> None:
        if url.lower().startswith("http:") and not is_loopback(url):
            self.warn(f"The token goes to {url} in clear text. Serve it over https.")
