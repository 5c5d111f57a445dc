"""The variables that let the plain binary use a KiloLock server."""

from contextlib import suppress

from kl.client import binary_secrets, binary_variables, credentials, var_files
from kl.client.context import Context
from kl.config.modules import Tree
from kl.config.remote_addresses import unset_in_hosts
from kl.config.remote_states import reads_remote_state
from kl.core import atomic, urls
from kl.errors import InvalidInputError, UnauthenticatedError, UsageError
from kl.terraform import backend as backends
from kl.terraform import cli_config

_USERS_FILE = "KL_USERS_CLI_CONFIG_FILE"


def variables(context: Context) -> dict[str, str]:
    """The addresses are left out when no state is named.

    The token is the user's own, because no kl stays to renew a run token.
    """
    backend = context.backend
    if backend and backend.is_ours and backend.cloud:
        _require_same(context, backend)
        return _for_cloud(context, backend.cloud.hostname)
    addresses = _addresses(context) if context.state_setting else {}
    recipients: set[str] = set()
    if backend and backend.type == "http":
        after = backends.describe("http", backend.config, backend.data_dir, {**context.environ, **addresses})
        if after.address:
            _require_same(context, after)
            recipients = after.recipients
    _require_no_other_recipient(context, recipients)
    sign_in = binary_secrets.http_credentials(context.environ, _token(context))
    return addresses | binary_variables.http_trust(context) | sign_in


def _require_no_other_recipient(context: Context, recipients: set[str]) -> None:
    """The commands that follow are unknown, so this goes by the variables that TF_CLI_ARGS and `var_files` name."""
    for command in ("plan", "apply"):
        told = var_files.for_command(context, command)
        if other := binary_variables.other_recipient(told, context.server_url, recipients):
            raise UsageError(
                f"The binary would send the token to {other} too.",
                "Keep the locks on the state's own server, and give a remote state a password of its own.",
            )
        if command == "plan" and (unset := _unset_in_hosts(told)):
            raise UsageError(
                f"The binary would send the token to a terraform_remote_state whose host depends on var.{unset[0]}, "
                "which has no value yet.",
                f"Set TF_VAR_{unset[0]} first, or give that block a password of its own.",
            )


def _unset_in_hosts(context: Context) -> list[str]:
    if reads_remote_state(context.directory, context.data_dir):
        with suppress(InvalidInputError, OSError):
            tree = Tree(context.directory, context.data_dir, tofu_files=True)
            return unset_in_hosts(tree, context.environ, context.variable_flags)
    return []


def _token(context: Context) -> str:
    url = context.server_url
    token = context.token_setting(url)
    if token is None:
        raise UnauthenticatedError(f"There is no token for {url}.", "Set KL_TOKEN, or run `kl login`.")
    context.warn_if_in_clear(url)
    return token.value


def _for_cloud(context: Context, hostname: str) -> dict[str, str]:
    """What cannot be a variable goes into a private folder beside the saved logins, since it must outlast kl."""
    token = _token(context)
    folder = credentials.exports_folder(context.server_url)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    environ = dict(context.environ)
    # After an earlier `kl env`, the binary's configuration is that file, which must not be read into itself.
    if environ.get(cli_config.FILE_VARIABLE, "").startswith(str(folder.parent)):
        environ[cli_config.FILE_VARIABLE] = environ.get(_USERS_FILE, "")
    tofu = context.binary.family == "tofu"
    found = binary_variables.cloud_tokens(context, hostname, token) | binary_variables.cloud_trust(context, folder)
    users = context.with_variables(environ)
    if config := binary_variables.cloud_config(users, context.server_url, hostname, token, tofu=tofu):
        atomic.write(folder / "cli.tfrc", config, durable=False)
        found[cli_config.FILE_VARIABLE] = str(folder / "cli.tfrc")
        if environ.get(cli_config.FILE_VARIABLE):
            found[_USERS_FILE] = environ[cli_config.FILE_VARIABLE]
    # A shell cannot export a name with a colon. For a host with a port, the token is in that file.
    return {name: value for name, value in found.items() if name.isidentifier()}


def _addresses(context: Context) -> dict[str, str]:
    backend = context.backend
    address = urls.state_address(context.server_url, context.state_name)
    found = {"TF_HTTP_ADDRESS": address}
    for verb in ("LOCK", "UNLOCK"):
        own = getattr(backend, f"{verb.lower()}_address") if backend and _is_asked_for(context, backend) else None
        found[f"TF_HTTP_{verb}_ADDRESS"] = own or address
        if not own and context.environ.get(f"TF_HTTP_{verb}_METHOD"):  # It was meant for another address.
            found[f"TF_HTTP_{verb}_METHOD"] = verb
    return found


def _is_asked_for(context: Context, backend: backends.Backend) -> bool:
    if backend.server_url is None or not urls.same_server(backend.server_url, context.server_url):
        return False
    return context.state_setting is None or backend.state_name == context.state_name


def _require_same(context: Context, after: backends.Backend) -> None:
    """Refuse if the backend block names another server or state, since the binary would send the token there.

    `after` is the backend as the binary will see it. The exported variables fill only what the block leaves unset.
    """
    if not _is_asked_for(context, after):
        raise UsageError(
            f"The backend here is at {urls.shown(str(after.address))}, and the binary would send the token there.",
            "Run `kl env` in another directory, or change the backend with `kl init --state NAME`.",
        )
