"""`kl serve`."""

import os
import re
from typing import TYPE_CHECKING, Annotated

import typer

from kl.cli import output
from kl.cli.database import DatabaseUrl, DataDir, open_database
from kl.client import credentials
from kl.core.durations import parse_duration
from kl.errors import UnauthenticatedError, UsageError

if TYPE_CHECKING:
    from kl.server.store.database import Database

_SHORTEST_GOOD_TOKEN = 20


def serve(
    host: Annotated[str, typer.Option(metavar="ADDRESS", envvar="KL_HOST", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 picks a free port.")] = 8080,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    max_state_size: Annotated[
        str, typer.Option(metavar="SIZE", envvar="KL_MAX_STATE_SIZE", help="The largest state to accept.")
    ] = "512MiB",
    plain_lock_ttl: Annotated[
        str | None,
        typer.Option(
            metavar="DURATION",
            envvar="KL_PLAIN_LOCK_TTL",
            help="Expire a plain client's lock this long after its last write. By default it never expires.",
        ),
    ] = None,
) -> None:
    """Run the state server."""
    from kl.server import serving
    from kl.server.settings import Settings

    ttl = parse_duration(plain_lock_ttl, "--plain-lock-ttl") if plain_lock_ttl else None
    settings = Settings(_parse_size(max_state_size), ttl or None)
    with serving.listen(host, port) as listener, open_database(data_dir, database_url, settings) as db:
        url = _url(host, listener.getsockname()[1])
        _first_admin(db, _url({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), listener.getsockname()[1]))
        serving.serve(db, listener, lambda: output.note(f"KiloLock is listening on {url}"))


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _parse_size(text: str) -> int:
    match = re.fullmatch(r"([1-9]\d{0,11}) ?(?:([kmg])(i?))?b?", text.strip().lower())
    if not match:
        raise UsageError(f"--max-state-size {text!r} is not a size.", "Write it like 512MiB or 100MB.")
    return int(int(match[1]) * (1024 if match[3] else 1000) ** " kmg".index(match[2] or " "))


def _first_admin(db: "Database", url: str) -> None:
    from kl.server.store import tokens

    given = os.environ.get("KL_ADMIN_TOKEN", "").strip()
    if not (given.isascii() and given.isprintable()):
        raise UsageError("KL_ADMIN_TOKEN holds characters that cannot go in a header.", "Use printable ASCII.")

    def make() -> str:
        secret = tokens.new_secret()
        output.note(f"The admin token is saved in {credentials.save_token(url, secret)}, where kl finds it.")
        return secret

    if tokens.add_first_admin(db, lambda: given or make()):
        if 0 < len(given) < _SHORTEST_GOOD_TOKEN:
            output.warn("KL_ADMIN_TOKEN is short enough to guess. Replace it with `kl token create`, and revoke it.")
    elif given:
        try:
            tokens.authenticate(db, given)
        except UnauthenticatedError:
            output.warn("KL_ADMIN_TOKEN is ignored: it counts at the first start only. See `kl server admin-token`.")
