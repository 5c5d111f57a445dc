"""The variables by which a binary reaches and trusts a KiloLock server."""

import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from kl.client import binary_secrets
from kl.client.context import Context
from kl.config.remote_states import reads_remote_state
from kl.core.files import MAX_TEXT, read_bytes
from kl.errors import InvalidInputError
from kl.terraform import cli_config

# Linux refuses to start a program with a variable above 128 KiB, and a system's whole CA bundle is larger.
_MAX_VARIABLE = 100_000
# Where Go looks on Linux when SSL_CERT_DIR is not set.
_SYSTEM_CERTIFICATES = "/etc/ssl/certs:/etc/pki/tls/certs"


def http_trust(context: Context) -> dict[str, str]:
    bundle, pem = context.settings.ca_bundle, _ca_bundle(context)
    if bundle is None:
        return {}
    return {"SSL_CERT_FILE": bundle.value} if len(pem) > _MAX_VARIABLE else {"TF_HTTP_CLIENT_CA_CERTIFICATE_PEM": pem}


def _ca_bundle(context: Context) -> str:
    bundle = context.settings.ca_bundle
    if bundle is None:
        return ""
    try:
        return read_bytes(Path(bundle.value), MAX_TEXT).decode("ascii", "ignore").replace("\0", "")
    except OSError as error:
        raise InvalidInputError(
            f"The CA bundle {bundle.value} cannot be read: {error.strerror}.", f"Correct it in {bundle.source}."
        ) from None


def needs_host_block(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "http" or parts.path not in ("", "/")


def cloud_tokens(context: Context, hostname: str, token: str | None) -> dict[str, str]:
    """For `cloud` and `remote` blocks, as are the next two."""
    names = [cli_config.token_variable(hostname), *cli_config.token_variables_in(context.environ, hostname)]
    return dict.fromkeys(names, token) if token else {}


def cloud_config(context: Context, url: str, hostname: str, token: str | None, *, tofu: bool) -> bytes | None:
    """The user's CLI configuration with this host added, if variables are not enough. It holds secrets."""
    # A port puts a colon in the variable's name, and a shell script that wraps the binary may drop such a variable.
    if not (needs_host_block(url) or (token and ":" in hostname)):
        return None
    ours = cli_config.host_block(hostname, url) + (cli_config.credentials_block(hostname, token) if token else "")
    return cli_config.combined(context.environ, tofu=tofu) + ours.encode()


def cloud_trust(context: Context, folder: Path) -> dict[str, str]:
    """These blocks have no setting for a CA. A folder adds to what providers trust, which SSL_CERT_FILE replaces."""
    if not (pem := _ca_bundle(context)):
        return {}
    trusted = folder / "certificates"
    trusted.mkdir(exist_ok=True)
    (trusted / "kilolock.pem").write_text(pem)
    others = context.environ.get("SSL_CERT_DIR") or _SYSTEM_CERTIFICATES
    return {"SSL_CERT_DIR": f"{trusted}{os.pathsep}{others}"}


def other_recipient(context: Context, url: str, recipients: Iterable[str]) -> str | None:
    """A place, other than the server at `url`, that the binary would send TF_HTTP_PASSWORD to in this directory."""
    return binary_secrets.other_recipient(url, recipients, remote_state_addresses(context))


def remote_state_addresses(context: Context) -> list[str]:
    if not reads_remote_state(context.directory, context.data_dir):
        return []  # without loading the evaluator
    from kl.config import remote_addresses

    flags = context.variable_flags
    return remote_addresses.remote_state_addresses(context.directory, context.data_dir, context.environ, flags)
