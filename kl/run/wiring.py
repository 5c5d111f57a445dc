"""Connecting the binary to its run, with no change to the user's directory.

The run token tells the server which run a request belongs to, and so which slice to serve. Only a saved plan needs
more, because the plain binary may apply it: its lock address carries the run's ticket and the soft lock's id.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from kl.client import binary_secrets, run_access
from kl.client.context import Context
from kl.config.encryption import configures_encryption
from kl.core import urls
from kl.core.api.endpoint import Role
from kl.core.api.holds import RUN_PARAM, SOFT_LOCK_PARAM, TICKET_PARAM
from kl.core.api.run_tokens import IssueRunToken
from kl.terraform import backend as backends
from kl.terraform import datadir, http_locks
from kl.terraform.backend import Backend, OurBackend
from kl.terraform.binaries.binary import Binary
from kl.terraform.driver import Terraform, without_cli_args
from kl.terraform.planfile import PlanFile

_IDENTITY = ("client_certificate_pem", "client_private_key_pem")

Settings = dict[str, Any]


@dataclass(frozen=True)
class Wiring:
    """`lock_query` goes into a saved plan's lock addresses."""

    run_id: str | None = None
    lock_query: Mapping[str, str] = field(default_factory=dict)
    sliced: bool = False


UNCHANGED = Wiring()


def whole_state(run_id: str | None, ticket: str, soft_lock_id: str | None) -> Wiring:
    query = {TICKET_PARAM: ticket}
    if soft_lock_id:
        query[SOFT_LOCK_PARAM] = soft_lock_id
    return Wiring(run_id, query)


def one_slice(run_id: str) -> Wiring:
    return Wiring(run_id, sliced=True)


@contextmanager
def for_plan(context: Context, wiring: Wiring, path: Path, *, saved: bool) -> Iterator[Terraform]:
    """The binary, set up to plan into `path`. A `saved` plan gets the backend settings of `_to_save`."""
    backend = context.our_backend
    role = Role.PLAN if wiring.run_id else Role.READ
    with _environment(context, wiring, role, context.binary) as env, ExitStack() as stack:
        if backend is None:
            yield context.terraform(env)
            return
        record = _without_credentials(backend) if _holds_credentials(backend) else {}
        # The server tells the binary's read of a slice from later reads by the lock that comes just before it.
        if _needs_lock_settings(backend, must_lock=wiring.sliced):
            locks = http_locks.settings(backend)
            if all(backend.config.get(name) is None for name in locks if name != "address"):
                env |= _as_variables({name: value for name, value in locks.items() if name != "address"})
            else:
                record |= locks
        if saved and _may_encrypt(context):
            # An encrypted plan cannot be changed afterwards.
            record |= _to_save(context, backend, wiring, encrypted=True)
        if record:
            private = stack.enter_context(datadir.private_data_dir(backend.data_dir, record))
            env = datadir.environment_for(private, context.directory, env)
        yield context.terraform(env)
    if saved and not PlanFile(path).is_encrypted():
        PlanFile(path).change_backend(_to_save(context, backend, wiring, encrypted=False))


@contextmanager
def for_apply(context: Context, wiring: Wiring, path: Path, binary: Binary) -> Iterator[Terraform]:
    """The binary, set up to apply `path`. That must be kl's own copy, since its backend may be changed."""
    backend = context.our_backend
    with _environment(context, wiring, Role.APPLY, binary) as env:
        if backend and not PlanFile(path).is_encrypted():
            _make_applicable(backend, wiring, path, env)
        elif backend and backend.protocol == "http":
            # These fill whatever the plan has left unset.
            env |= _as_variables(http_locks.settings(backend, wiring.lock_query))
        yield context.terraform(env, binary)


def for_show(context: Context, binary: Binary) -> Terraform:
    """The binary, set up to read a plan, which calls no backend."""
    return context.terraform(binary_secrets.with_no_backend(context.environ), binary)


@contextmanager
def _environment(context: Context, wiring: Wiring, role: Role, binary: Binary) -> Iterator[dict[str, str]]:
    backend = context.our_backend
    request = IssueRunToken(run_id=wiring.run_id)
    called = None
    if backend:
        # The binary will see the backend without its recorded credentials.
        config = backend.config | _without_credentials(backend)
        options = replace(backend.options, headers=config.get("headers") or {})
        called = [replace(backend, config=config, options=options)]
    with run_access.environment(context, role, request=request, backends=called, tofu=binary.family == "tofu") as env:
        if backend:
            env |= _as_variables({name: value for name in _IDENTITY if (value := backend.config.get(name))})
        yield _for_one_step(env)


def _for_one_step(env: Mapping[str, str]) -> dict[str, str]:
    """kl has read TF_CLI_ARGS already, and the binary's hints on next steps would name a temporary file."""
    return without_cli_args(env) | {"TF_IN_AUTOMATION": "1"}


def _holds_credentials(backend: Backend) -> bool:
    """Whether its own settings would keep the binary from using the run token."""
    return any(backend.config.get(name) != value for name, value in _without_credentials(backend).items())


def _without_credentials(backend: Backend) -> Settings:
    if backend.cloud:
        return {"token": None}
    settings: Settings = {"password": None, "username": backend.config.get("username") or None}
    if backend.has_authorization_header:
        headers = backend.options.headers
        settings["headers"] = {name: headers[name] for name in headers if name.lower() != "authorization"} or None
    return settings


def _slice_address(backend: OurBackend, wiring: Wiring) -> Settings:
    """It tells a retry of the backend's read from a `terraform_remote_state`, which sends the same token.

    A plan goes without, because it would need a private data folder. It is made again instead.
    """
    if not wiring.sliced or backend.cloud:
        return {}
    address = urls.state_address(backend.server_url, backend.state_name)
    return {"address": f"{address}?{urlencode({RUN_PARAM: wiring.run_id})}"}


def _needs_lock_settings(backend: Backend, *, must_lock: bool) -> bool:
    if backend.cloud:
        return False
    return bool(http_locks.mistakes(backend)) or (must_lock and not http_locks.are_set(backend))


def _may_encrypt(context: Context) -> bool:
    return context.binary.can_encrypt and configures_encryption(context.directory, context.environ)


def _to_save(context: Context, backend: OurBackend, wiring: Wiring, *, encrypted: bool) -> Settings:
    """The backend settings of a plan that is passed around. They hold no secret that the .tf files do not."""
    settings = _without_credentials(backend)
    secret = "token" if backend.cloud else "password"
    if backend.protocol == "http":
        settings |= dict.fromkeys(_IDENTITY)
        locks = http_locks.settings(backend, wiring.lock_query)
        # With no address, the plain binary cannot take a scoped plan for one of the whole state.
        settings |= dict.fromkeys([*locks, "update_method"]) if wiring.sliced else locks
    if not (backend.password or backend.options.private_key_pem or backend.options.headers):
        return settings
    declared = backends.declared(context.directory, {})
    if backend.options.headers and not encrypted:
        in_files = declared.options.headers if declared else {}
        kept = {name: value for name, value in backend.options.headers.items() if in_files.get(name) == value}
        settings["headers"] = {name: value for name, value in kept.items() if name.lower() != "authorization"} or None
        if len(kept) < len(backend.options.headers):
            context.warn(
                "The backend's headers are left out of the plan. Apply it with kl, in an initialized directory."
            )
    if declared and declared.password and not declared.has_authorization_header:
        context.warn(f"The plan holds the backend's {secret}, since the .tf files do. Use KL_TOKEN instead.")
        if backend.protocol == "http":
            settings |= {"password": declared.password, "username": settings["username"] or "kl"}
    elif backend.password or backend.config.get("client_private_key_pem"):
        context.warn(
            "The backend's credentials are left out of the plan. `kl apply` supplies them; "
            "the plain binary needs them in its environment, as `kl env` prints them."
        )
    return settings


def _make_applicable(backend: OurBackend, wiring: Wiring, path: Path, env: Mapping[str, str]) -> None:
    """Have the plan use the run token and lock its own state, whoever made it and wherever."""
    config = PlanFile(path).backend_settings()
    if backend.cloud:
        settings = _without_credentials(backend)
    else:
        planned = backends.describe("http", config, backend.data_dir, env)
        settings = _without_credentials(planned)
        if backend.options.headers:
            settings["headers"] = _without_credentials(backend).get("headers", dict(backend.options.headers))
        if planned.state_name != backend.state_name or _needs_lock_settings(planned, must_lock=True):
            settings |= http_locks.settings(backend)
        settings |= _slice_address(backend, wiring)
    if any(config.get(name) != value for name, value in settings.items()):
        PlanFile(path).change_backend(settings)


def _as_variables(settings: Mapping[str, str]) -> dict[str, str]:
    return {f"TF_HTTP_{name.upper()}": value for name, value in settings.items()}
