"""The options and the opening that `kl serve` and `kl server` share."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import platformdirs
import typer
from sqlalchemy import URL

from kl.core.text import plural
from kl.errors import KlError, UnavailableError, UsageError
from kl.server.auth.tokens import SERVER
from kl.server.db import database, engines, keys, schema
from kl.server.db.database import Database
from kl.server.db.sealing import CLEAR, Sealer, key_id
from kl.server.settings import ServerSettings
from kl.server.upkeep import rotation

log = logging.getLogger(__name__)
NOT_COMPACTED = (
    "The database's files were not rewritten, so old content may remain in them: a long transaction was open, or "
    "this role does not own the tables. Run `kl server prune --compact` later."
)

DataDir = Annotated[
    Path | None,
    typer.Option("--data-dir", metavar="DIR", envvar="KL_DATA_DIR", help="The folder of the SQLite database."),
]
DatabaseUrl = Annotated[
    str | None,
    typer.Option("--database-url", metavar="URL", envvar="KL_DATABASE_URL", help="Use PostgreSQL: postgresql://..."),
]
KeyFile = Annotated[
    Path | None,
    typer.Option(
        "--encryption-key-file",
        metavar="FILE",
        envvar="KL_ENCRYPTION_KEY_FILE",
        help="The keys that encrypt stored content, newest first. KL_ENCRYPTION_KEY can hold them instead.",
    ),
]


def locate(data_dir: Path | None, database_url: str | None) -> URL:
    inherited = os.environ.get("KL_DATA_DIR")
    by_flag = data_dir is not None and not (inherited and data_dir == Path(inherited))
    if database_url == "" or (not database_url and not by_flag and os.environ.get("KL_DATABASE_URL") == ""):
        # A secret that failed to arrive must not turn a replica into a new, empty SQLite store.
        raise UsageError("The database URL is empty.", "Set it, or unset KL_DATABASE_URL to use SQLite.")
    if by_flag and database_url and database_url == os.environ.get("KL_DATABASE_URL"):
        raise UsageError("--data-dir and KL_DATABASE_URL name two different stores.", "Leave one of them out.")
    if database_url:
        return engines.parse_url(database_url)
    return engines.sqlite_url(data_dir or platformdirs.user_data_path("kilolock", appauthor=False) / "server")


def load_keys(key_file: Path | None) -> Sealer:
    return Sealer(keys.load(key_file))


@contextmanager
def _explained(url: URL) -> Iterator[None]:
    """Show an operator the driver's own error, which callers of the API never see, and do not log it a second time."""

    def silent(_: logging.LogRecord) -> bool:
        return False

    database.log.addFilter(silent)
    try:
        yield
    except database.DatabaseDownError as error:
        raise UnavailableError(
            f"Cannot use the database {engines.shown(url)}: {error.cause}",
            "Check --database-url or --data-dir, and that the database is up and has room.",
        ) from None
    finally:
        database.log.removeFilter(silent)


def open_database(
    data_dir: Path | None,
    database_url: str | None,
    settings: ServerSettings | None = None,
    key_file: Path | None = None,
) -> Database:
    """For serving: the store is made, migrated and encrypted as need be."""
    url, sealer = locate(data_dir, database_url), load_keys(key_file)
    with _explained(url):
        db = Database(url, settings, sealer)
        try:
            if sealer.first != CLEAR and rotation.holds_clear_content(db):
                log.warning("Encrypting what the store holds. If this is stopped, the next start goes on with it.")
                done = rotation.rotate(db, SERVER, only_if_clear=True)
                log.info("Encrypted %s.", plural(done.values_rewritten, "value"))
                if done.compacted is False:
                    log.warning(NOT_COMPACTED)
            if sealer.header != CLEAR:
                log.info("Content is encrypted with key %s.", key_id(sealer.header))
            if sealer.header != sealer.first:
                log.info("Key %s takes over at `kl server rotate-key`.", key_id(sealer.first))
        except BaseException:
            db.close()
            raise
    return db


@contextmanager
def open_store(
    url: URL, sealer: Sealer | None = None, *, expect: Literal["store", "nothing"] = "store"
) -> Iterator[Database]:
    """For upkeep, which neither makes a store nor migrates one. Without a `sealer`, content cannot be read."""
    missing = KlError(f"There is no KiloLock store in {engines.shown(url)}.", "Check --data-dir or --database-url.")
    if expect == "store" and url.get_backend_name() == "sqlite" and not Path(url.database or "").exists():
        raise missing
    with _explained(url), Database(url, sealer=sealer, for_upkeep=True) as db:
        if expect == "store":
            if not (found := db.revision()):
                raise missing
            schema.require_known(found)
            if found != schema.HEAD:
                raise KlError(
                    f"The database has schema {found}, from an earlier release.",
                    "Use that release's kl, or start this release's `kl serve` first to upgrade it.",
                )
            if sealer:
                db.unlock()
        yield db
