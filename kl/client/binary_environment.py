"""The environment of a binary that kl starts: which token it holds, and by which variables it finds the server."""

import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from kl.client import binary_variables, token_sources
from kl.client.binary_variables import PASSWORD
from kl.client.context import Context
from kl.config import mentions
from kl.core import urls
from kl.terraform import cli_config
from kl.terraform.backend import RUN_ADDRESS, Backend, OurBackend


class Tokens(NamedTuple):
    """`token` is for the backend, and `outputs_token` for reading other states."""

    token: str
    outputs_token: str


# Takes the server's address, its backends, and a stack that is closed when the binary has ended.
GetTokens = Callable[[str, list[OurBackend], ExitStack], Tokens | None]


@contextmanager
def with_tokens(
    context: Context,
    get_tokens: GetTokens,
    *,
    backends: Sequence[Backend] | None = None,
    tofu: bool | None = None,
    evaluates: bool,
) -> Iterator[dict[str, str]]:
    """For one start of the binary, which calls `backends`, by default the directory's.

    A command that `evaluates` the configuration may read other states.
    """
    called = list(filter(None, [context.backend])) if backends is None else backends
    ours = [each for each in called if isinstance(each, OurBackend)]
    env = dict(context.environ)
    for each in reversed(called):
        if each.variables:
            env |= {**each.variables, RUN_ADDRESS: str(each.address)}
    reads_others = evaluates and mentions.reads_remote_state(context.directory, context.data_dir)
    if ours:
        # Of two servers in one `init`, the token is for the one that takes its password from the environment.
        url = min(ours, key=lambda each: not each.recipients).server_url
    elif not (reads_others and (url := _server_of_remote_states(context))):
        yield env
        return
    ours = [each for each in ours if urls.same_server(each.server_url, url)]
    other = _other_recipient(context, url, called)
    if other and any(each.protocol == "http" for each in ours):
        context.warn(
            f"The binary is not given kl's token, because it would also send it to {other}. "
            "Give that a password of its own, even an empty one, or set TF_HTTP_USERNAME and TF_HTTP_PASSWORD."
        )
    with ExitStack() as stack:
        issued = None
        if not (other and ours and all(each.protocol == "http" for each in ours)):
            issued = get_tokens(url, ours, stack)
        _remove_users_token(context, url, env, issued)
        env |= _http_variables(context, called, None if other else issued, env)
        hostname = next((each.cloud.hostname for each in ours if each.cloud), None)
        secret = issued.token if issued else None
        if hostname is None and reads_others and issued:
            # For a `terraform_remote_state` with the `remote` backend, unless the user has given it a token.
            hostname, secret = binary_variables.hostname_of(url), issued.outputs_token
            if cli_config.token_variables_in(env, hostname):
                hostname = None
        if hostname:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="kl-run-")))
            tofu = context.binary.family == "tofu" if tofu is None else tofu
            env |= binary_variables.cloud_access(context, url, hostname, secret, folder, tofu=tofu)
        yield env


def without_token(context: Context) -> dict[str, str]:
    """The environment of a binary that calls no backend, though it may start providers."""
    own = context.environ.get("KL_TOKEN", "").strip()
    return {
        name: value
        for name, value in context.environ.items()
        if name not in ("KL_TOKEN", PASSWORD)
        and not (name.startswith("TF_TOKEN_") and (value.strip() == own or token_sources.looks_ours(value.strip())))
    }


def _server_of_remote_states(context: Context) -> str:
    """For a stack on another backend. It is never a server that only the configuration names."""
    if context.settings.url:
        return context.server_url
    from kl.client import credentials
    from kl.core.api.inspect import OUTPUTS_PATH

    for address in binary_variables.remote_state_addresses(context):
        server, found, _ = urls.shown(address).replace(OUTPUTS_PATH, urls.STATES_PATH).partition(urls.STATES_PATH)
        if not (found and urls.origin(server)):
            continue
        if urls.same_server(server, context.server_url) or credentials.load_token(server):
            return server
    return ""


def _remove_users_token(context: Context, url: str, env: dict[str, str], issued: Tokens | None) -> None:
    own = context.token_setting(url)
    if own is None or (own.source == PASSWORD and issued is None and not token_sources.looks_ours(own.value)):
        return
    for name in [PASSWORD, *(name for name in env if name.startswith("TF_TOKEN_"))]:
        if env.get(name, "").strip() == own.value:
            del env[name]
    if own.source == "KL_TOKEN":
        # A program inside the run can still read outputs through kl.
        env["KL_TOKEN"] = issued.outputs_token if issued else ""


def _other_recipient(context: Context, url: str, called: Sequence[Backend]) -> str | None:
    """A place that keeps kl from setting TF_HTTP_PASSWORD, because the binary would send it there too."""
    # The run token takes the place of a token that the user gave the binary, wherever that one would have gone.
    given, own = context.environ.get(PASSWORD, "").strip(), context.token_setting(url)
    if own is None or given == own.value or token_sources.looks_ours(given):
        return None
    if any(each.is_ours and each.password and not each.config.get("password") and not each.cloud for each in called):
        return None
    return binary_variables.other_recipient(context, url, {place for each in called for place in each.recipients})


def _http_variables(
    context: Context, called: Sequence[Backend], issued: Tokens | None, env: Mapping[str, str]
) -> dict[str, str]:
    """`env` is without the user's token already."""
    is_backend = any(each.is_ours and each.type == "http" for each in called)
    secret = ""
    # OpenTofu refuses a user name beside an Authorization header.
    if issued and not any(each.has_authorization_header for each in called):
        if is_backend:
            secret = issued.token
        elif not env.get(PASSWORD):
            secret = issued.outputs_token
    variables = binary_variables.http_credentials(context, secret) if secret else {}
    return variables | (binary_variables.http_trust(context) if is_backend or secret else {})
