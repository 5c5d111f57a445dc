"""The environment of a binary that kl starts: finding the facts that `binary_secrets` decides on, and acting on it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from kl.client import binary_secrets, binary_variables, credentials
from kl.client.binary_secrets import KL_TOKEN, PASSWORD, Situation, Tokens
from kl.client.context import Context
from kl.config import remote_states
from kl.core import urls
from kl.core.api.inspect import OUTPUTS_PATH
from kl.terraform import cli_config, scratch
from kl.terraform.backend import RUN_ADDRESS, Backend, OurBackend

# Also takes a stack that is closed when the binary has ended.
GetTokens = Callable[[Situation, ExitStack], Tokens | None]


@contextmanager
def with_tokens(
    context: Context,
    get_tokens: GetTokens,
    *,
    backends: Sequence[Backend] | None = None,
    tofu: bool | None = None,
    evaluates: bool,
    remote_addresses: Sequence[str] = (),
) -> Iterator[dict[str, str]]:
    """For one start of the binary, which calls `backends`, by default the directory's.

    A command that `evaluates` the configuration may read other states.
    """
    called = list(filter(None, [context.backend])) if backends is None else backends
    addresses: dict[str, str] = {}
    for each in reversed(called):
        if each.variables:
            addresses |= {**each.variables, RUN_ADDRESS: str(each.address)}
    situation = _situation(context, called, remote_addresses, evaluates=evaluates)
    if situation is None:
        yield binary_secrets.with_no_server(context.environ) | addresses
        return
    is_http_backend = any(each.protocol == "http" for each in situation.ours)
    if is_http_backend and (other := binary_secrets.password_would_leak_to(situation)):
        context.warn(
            f"The binary is not given kl's token, because it would also send it to {other}. "
            "Give that a password of its own, even an empty one, or set TF_HTTP_USERNAME and TF_HTTP_PASSWORD."
        )
    with ExitStack() as stack:
        issued = get_tokens(situation, stack) if binary_secrets.wants_tokens(situation) else None
        env, host, token = binary_secrets.assign(situation, issued)
        env |= addresses
        if is_http_backend or (issued and env.get(PASSWORD) in issued):
            env |= binary_variables.http_trust(context)
        if host:
            env |= binary_variables.cloud_tokens(context, host, token)
            tofu = context.binary.family == "tofu" if tofu is None else tofu
            if config := binary_variables.cloud_config(context, situation.url, host, token, tofu=tofu):
                env[cli_config.FILE_VARIABLE] = str(stack.enter_context(scratch.secret_file(config)))
            if context.settings.ca_bundle:
                env |= binary_variables.cloud_trust(context, stack.enter_context(scratch.folder("kl-trust-")))
        yield env


def _situation(
    context: Context, called: Sequence[Backend], also_read: Sequence[str], *, evaluates: bool
) -> Situation | None:
    """None if the binary has nothing to do with a KiloLock server."""
    reads_remote_state = evaluates and remote_states.reads_remote_state(context.directory, context.data_dir)
    ours = [each for each in called if isinstance(each, OurBackend)]
    if ours:
        # Of two servers in one `init`, the token is for the one that takes its password from the environment.
        url = min(ours, key=lambda each: not each.recipients).server_url
    elif context.settings.url and (reads_remote_state or (evaluates and context.environ.get(KL_TOKEN))):
        url = context.server_url  # A program inside the run may read outputs with what takes KL_TOKEN's place.
    elif not (reads_remote_state and (url := _server_of_remote_states(context))):
        return None
    remote_addresses = [*binary_variables.remote_state_addresses(context), *also_read]
    return Situation(context.environ, url, context.token_setting(url), called, reads_remote_state, remote_addresses)


def _server_of_remote_states(context: Context) -> str:
    """For a stack on another backend. It is never a server that only the configuration names."""
    for address in binary_variables.remote_state_addresses(context):
        server, found, _ = urls.shown(address).replace(OUTPUTS_PATH, urls.STATES_PATH).partition(urls.STATES_PATH)
        if not (found and urls.origin(server)):
            continue
        if urls.same_server(server, context.server_url) or credentials.load_token(server):
            return server
    return ""
