"""The variables by which a binary reaches a KiloLock server, and the other places that it would send a password to."""

import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from kl.client.context import Context
from kl.core import atomic, urls
from kl.errors import InvalidInputError
from kl.terraform import cli_config

PASSWORD = "TF_HTTP_PASSWORD"
# Linux refuses to start a program with a variable above 128 KiB, and a system's whole CA bundle is larger.
_MAX_VARIABLE = 100_000
# Where Go looks on Linux when SSL_CERT_DIR is not set.
_SYSTEM_CERTIFICATES = "/etc/ssl/certs:/etc/pki/tls/certs"


def http_credentials(context: Context, token: str) -> dict[str, str]:
    # Without a user name the binary sends no password.
    return {"TF_HTTP_USERNAME": context.environ.get("TF_HTTP_USERNAME") or "kl", PASSWORD: token}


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
        return Path(bundle.value).read_text("ascii", "ignore").replace("\0", "")
    except OSError as error:
        raise InvalidInputError(
            f"The CA bundle {bundle.value} cannot be read: {error.strerror}.", f"Correct it in {bundle.source}."
        ) from None


def hostname_of(url: str) -> str:
    """As a `cloud` or `remote` block writes it."""
    return urlsplit(url).netloc.lower().removesuffix(":443")


def needs_host_block(url: str) -> bool:
    parts = urlsplit(url)
    return parts.scheme == "http" or parts.path not in ("", "/")


def cloud_access(
    context: Context, url: str, hostname: str, token: str | None, folder: Path, *, tofu: bool
) -> dict[str, str]:
    """For `cloud` and `remote` blocks. Files that the variables name go into `folder`, which must be private."""
    variables: dict[str, str] = {}
    if token:
        names = [cli_config.token_variable(hostname), *cli_config.token_variables_in(context.environ, hostname)]
        variables |= dict.fromkeys(names, token)
    # A port puts a colon in the variable's name, and a shell script that wraps the binary may drop such a variable.
    if needs_host_block(url) or (token and ":" in hostname):
        ours = cli_config.host_block(hostname, url) + (cli_config.credentials_block(hostname, token) if token else "")
        path = folder / "cli.tfrc"
        atomic.write(path, cli_config.combined(context.environ, tofu=tofu) + ours.encode(), durable=False)
        variables[cli_config.FILE_VARIABLE] = str(path)
    if pem := _ca_bundle(context):
        # These blocks have no setting for it. A folder adds to what providers trust, where SSL_CERT_FILE would replace.
        trusted = folder / "certificates"
        trusted.mkdir(exist_ok=True)
        (trusted / "kilolock.pem").write_text(pem)
        others = context.environ.get("SSL_CERT_DIR") or _SYSTEM_CERTIFICATES
        variables["SSL_CERT_DIR"] = f"{trusted}{os.pathsep}{others}"
    return variables


def other_recipient(context: Context, url: str, recipients: Iterable[str]) -> str | None:
    """A place, other than the server at `url`, that kl can see the binary sending TF_HTTP_PASSWORD to."""
    home = urls.origin(url)
    places = set(recipients) - {home}
    for address in remote_state_addresses(context):
        if urls.origin(address) != home:
            places.add(f"the terraform_remote_state at {urls.shown(address)}")
    return min(places, default=None)


def remote_state_addresses(context: Context) -> list[str]:
    from kl.config import mentions

    if not mentions.reads_remote_state(context.directory, context.data_dir):
        return []  # without loading the parser
    from kl.config import backend_block

    return list(backend_block.remote_state_addresses(context.directory))
