"""`kl serve`."""

import logging
import os
import re
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from kl.cli.server.database import DatabaseUrl, DataDir, KeyFile, open_database
from kl.client import credentials
from kl.core.durations import parse_duration
from kl.core.hosts import is_loopback
from kl.errors import UnauthenticatedError, UsageError
from kl.server import logs
from kl.server.auth import tokens
from kl.server.db.database import Database
from kl.server.http import serving
from kl.server.model.trust import parse_issuer
from kl.server.services.webhooks.delivery import Deliverer
from kl.server.settings import ServerSettings

log = logging.getLogger(__name__)
_SHORTEST_GOOD_TOKEN = 20


def serve(
    host: Annotated[str, typer.Option(metavar="ADDRESS", envvar="KL_HOST", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free port.")] = 8080,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    key_file: KeyFile = None,
    tls_cert: Annotated[
        Path | None, typer.Option(metavar="FILE", envvar="KL_TLS_CERT", help="Serve https with this PEM chain.")
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(metavar="FILE", envvar="KL_TLS_KEY", help="Its key, if that is in another file.")
    ] = None,
    max_state_size: Annotated[
        str, typer.Option(metavar="SIZE", envvar="KL_MAX_STATE_SIZE", help="The largest state to accept.")
    ] = "512MiB",
    plain_lock_ttl: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            envvar="KL_PLAIN_LOCK_TTL",
            help="Expire a plain binary's lock this long after its last write. By default it never expires.",
        ),
    ] = None,
    stalled_write_timeout: Annotated[
        str,
        typer.Option(
            metavar="DURATION",
            envvar="KL_STALLED_WRITE_TIMEOUT",
            help="Have PostgreSQL end a write that has been idle this long, as in a frozen replica.",
        ),
    ] = "30s",
    oidc_issuer: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", envvar="KL_OIDC_ISSUERS", help="Let tenants' admins trust this issuer too."),
    ] = None,
    log_format: Annotated[
        Literal["auto", "json", "text"],
        typer.Option(envvar="KL_LOG_FORMAT", help="auto is JSON, except on a terminal."),
    ] = "auto",
    log_level: Annotated[
        Literal["debug", "info", "warning"], typer.Option(envvar="KL_LOG_LEVEL", help="info has a line per request.")
    ] = "info",
) -> None:
    """Run the state server."""
    ttl = parse_duration(plain_lock_ttl, "--plain-lock-ttl") if plain_lock_ttl else None
    stalled_write_seconds = parse_duration(stalled_write_timeout, "--stalled-write-timeout")
    if not 1 <= stalled_write_seconds <= 3600:
        raise UsageError("--stalled-write-timeout is not between 1s and 1h.", "Keep it well below a run's lease.")
    settings = ServerSettings(
        max_state_bytes=_parse_size(max_state_size),
        plain_lock_ttl=ttl or None,
        oidc_issuers=tuple(map(parse_issuer, oidc_issuer or ())),
        stalled_write_seconds=stalled_write_seconds,
    )
    if tls_key and not tls_cert:
        raise UsageError("--tls-key needs --tls-cert.", "Give both, or one file that holds both in --tls-cert.")
    tls = serving.tls_context(tls_cert, tls_key or tls_cert) if tls_cert else None
    as_json = not sys.stderr.isatty() if log_format == "auto" else log_format == "json"
    with (
        logs.to_stderr(json=as_json, level=log_level),
        serving.listen(host, port) as listener,
        open_database(data_dir, database_url, settings, key_file) as db,
        Deliverer(db),
    ):
        scheme = "https" if tls else "http"
        bound, port = listener.getsockname()[:2]
        _first_admin(db, _url(scheme, {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port))
        if warning := clear_text_warning(_url(scheme, bound, port)):
            log.warning(warning)
        # Scripts read the address up to the next space.
        greeting = f"KiloLock is listening on {_url(scheme, host, port)} (process {os.getpid()})"
        serving.serve(db, listener, lambda: logs.announce(greeting), tls)


def clear_text_warning(url: str) -> str | None:
    if url.startswith("https:") or is_loopback(url):
        return None
    return "Tokens and states cross the network in clear text. Give --tls-cert, unless a proxy in front adds TLS."


def _url(scheme: str, host: str, port: int) -> str:
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d{0,11}) ?(?:([kmg])(i?))?b?", text.strip().lower())
    if not match:
        raise UsageError(f"--max-state-size {text!r} is not a size.", "Write it like 512MiB or 100MB.")
    number, unit, binary = match.groups()
    power = {None: 0, "k": 1, "m": 2, "g": 3}[unit]
    return int(int(number) * (1024 if binary else 1000) ** power)


def _first_admin(db: Database, url: str) -> None:
    given = os.environ.get("KL_ADMIN_TOKEN", "").strip()
    if not (given.isascii() and given.isprintable()):
        raise UsageError("KL_ADMIN_TOKEN holds characters that cannot go in a header.", "Use printable ASCII.")

    def make() -> str:
        secret = tokens.new_secret()
        logs.announce(f"The admin token is saved in {credentials.save_token(url, secret)}, where kl finds it.")
        return secret

    if tokens.add_first_admin(db, lambda: given or make()):
        if 0 < len(given) < _SHORTEST_GOOD_TOKEN:
            log.warning("KL_ADMIN_TOKEN is short enough to guess. Replace it with `kl token create`, and revoke it.")
    elif given:
        try:
            tokens.authenticate(db, given)
        except UnauthenticatedError:
            log.warning("KL_ADMIN_TOKEN is ignored: it counts at the first start only. See `kl server admin-token`.")
