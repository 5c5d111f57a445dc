"""The options and the opening that `kl serve` and `kl server` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import platformdirs
import typer

from kl.errors import UnavailableError

if TYPE_CHECKING:
    from kl.server.settings import Settings
    from kl.server.store.database import Database

DataDir = Annotated[
    Path | None,
    typer.Option("--data-dir", metavar="DIR", envvar="KL_DATA_DIR", help="The folder of the SQLite database."),
]
DatabaseUrl = Annotated[
    str | None,
    typer.Option("--database-url", metavar="URL", envvar="KL_DATABASE_URL", help="Use PostgreSQL: postgresql://..."),
]


def open_database(data_dir: Path | None, database_url: str | None, settings: "Settings | None" = None) -> "Database":
    from kl.server.store import engines
    from kl.server.store.database import Database, DatabaseDownError

    folder = data_dir or platformdirs.user_data_path("kilolock", appauthor=False) / "server"
    url = engines.parse_url(database_url) if database_url else engines.sqlite_url(folder)
    try:
        return Database(url, settings)
    except DatabaseDownError as error:
        raise UnavailableError(
            f"Cannot open the database {url.database}: {error.cause}", "Check --database-url or --data-dir."
        ) from None
