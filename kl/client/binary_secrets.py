"""Which secret the binary gets, and in which variable. Everything here is a pure function of a `Situation`.

The binary sends TF_HTTP_PASSWORD to every `http` backend and `terraform_remote_state` that has no password of its own,
and its providers and provisioners inherit its environment. So it gets short-lived run tokens, never the user's own.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kl.client import forges
from kl.client.settings import Setting
from kl.client.token_sources import looks_ours
from kl.core import urls
from kl.terraform import cli_config
from kl.terraform.backend import Backend, OurBackend

PASSWORD = "TF_HTTP_PASSWORD"
KL_TOKEN = "KL_TOKEN"


class Tokens(NamedTuple):
    """`token` is for the backend, and `outputs_token` for reading other states."""

    token: str
    outputs_token: str


@dataclass(frozen=True)
class Situation:
    """One start of the binary, which may call the KiloLock server at `url`."""

    environ: Mapping[str, str] = field(repr=False)
    url: str
    users_token: Setting | None = field(repr=False)
    # Those that the command calls. Only `init` has two.
    backends: Sequence[Backend] = ()
    # Whether it evaluates a configuration that has a `terraform_remote_state`.
    reads_remote_state: bool = False
    # Of the remote states that have no password of their own.
    remote_addresses: Sequence[str] = ()

    @property
    def ours(self) -> list[OurBackend]:
        """The backends that this server serves."""
        served = (each for each in self.backends if isinstance(each, OurBackend))
        return [each for each in served if urls.same_server(each.server_url, self.url)]


class Assignment(NamedTuple):
    """The binary's environment. A `cloud` or `remote` block at `cloud_host` must also be given `cloud_token`."""

    env: dict[str, str]
    cloud_host: str | None = None
    cloud_token: str | None = None


def wants_tokens(situation: Situation) -> bool:
    """Whether to ask the server for run tokens."""
    own, ours = situation.users_token, situation.ours
    if own is None:
        return False
    if not ours:
        # With no backend of ours, TF_HTTP_PASSWORD may be another service's secret.
        return own.source != PASSWORD or looks_ours(own.value)
    return any(each.cloud for each in ours) or not password_would_leak_to(situation)


def password_would_leak_to(situation: Situation) -> str | None:
    """A place that keeps kl from setting TF_HTTP_PASSWORD, because the binary would send it there too."""
    # The run token takes the place of a token that the user gave the binary, wherever that one would have gone.
    given, own, backends = situation.environ.get(PASSWORD, "").strip(), situation.users_token, situation.backends
    if own is None or given == own.value or looks_ours(given):
        return None
    if any(each.is_ours and each.password and not each.config.get("password") and not each.cloud for each in backends):
        return None
    recipients = {place for each in backends for place in each.recipients}
    return other_recipient(situation.url, recipients, situation.remote_addresses)


def other_recipient(url: str, recipients: Iterable[str], remote_addresses: Iterable[str]) -> str | None:
    """A place, other than the server at `url`, that the binary would send TF_HTTP_PASSWORD to."""
    home = urls.origin(url)
    foreign = (address for address in remote_addresses if urls.origin(address) != home)
    places = {*recipients, *(f"the terraform_remote_state at {urls.shown(address)}" for address in foreign)}
    return min(places - {home}, default=None)


def assign(situation: Situation, issued: Tokens | None) -> Assignment:
    env = _without_users_token(situation, issued)
    backends = situation.backends
    # OpenTofu refuses a user name beside an Authorization header.
    if issued and not (password_would_leak_to(situation) or any(each.has_authorization_header for each in backends)):
        if any(each.is_ours and each.type == "http" for each in backends):
            env |= http_credentials(env, issued.token)
        elif issued.outputs_token and not env.get(PASSWORD):
            env |= http_credentials(env, issued.outputs_token)
    if host := next((each.cloud.hostname for each in situation.ours if each.cloud), None):
        return Assignment(env, host, issued.token if issued else None)
    # For a `terraform_remote_state` with the `remote` backend, unless the user has given it a token.
    host = cli_config.hostname_of(situation.url)
    if issued and situation.reads_remote_state and not cli_config.token_variables_in(env, host):
        return Assignment(env, host, issued.outputs_token)
    return Assignment(env)


def with_no_server(environ: Mapping[str, str]) -> dict[str, str]:
    """For a command that calls another kind of backend. What the user has set for the binary itself stays."""
    return {name: value for name, value in environ.items() if name not in (KL_TOKEN, forges.TOKEN)}


def with_no_backend(environ: Mapping[str, str]) -> dict[str, str]:
    """For a command that calls no backend, though it may start providers, or need a token for a module registry."""
    own = environ.get(KL_TOKEN, "").strip()
    return {
        name: value
        for name, value in with_no_server(environ).items()
        if name != PASSWORD and not (_is_for_a_host(name) and (value.strip() == own or looks_ours(value.strip())))
    }


def http_credentials(environ: Mapping[str, str], token: str) -> dict[str, str]:
    # Without a user name the binary sends no password.
    return {"TF_HTTP_USERNAME": environ.get("TF_HTTP_USERNAME") or "kl", PASSWORD: token}


def holds_token(name: str) -> bool:
    """Whether the binary reads a token from the variable of this name."""
    return name == PASSWORD or _is_for_a_host(name)


def _is_for_a_host(name: str) -> bool:
    return name.startswith(cli_config.TOKEN_PREFIX)


def _without_users_token(situation: Situation, issued: Tokens | None) -> dict[str, str]:
    env, own = dict(situation.environ), situation.users_token
    env.pop(forges.TOKEN, None)
    # A password that the server has not accepted may be another service's.
    if own is None or (own.source == PASSWORD and issued is None and not looks_ours(own.value)):
        return env
    env = {name: value for name, value in env.items() if not (holds_token(name) and value.strip() == own.value)}
    if own.source == KL_TOKEN:
        # A program inside the run can still read outputs through kl.
        env[KL_TOKEN] = issued.outputs_token if issued else ""
    return env
