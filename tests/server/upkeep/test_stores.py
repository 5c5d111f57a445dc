"""Making, finding and migrating a store."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgspec
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import MetaData
from sqlalchemy.schema import CreateIndex, CreateTable

from kl.core.api.reviews import PlanSummary
from kl.server.db import engines, keys, schema, tables
from kl.server.db.database import Database
from kl.server.db.tables import metadata
from tests.support.processes import free_port
from tests.support.remote import Remote, document
from tests.support.upkeep import connection, dump, sql

COMMANDS = ["backup copy.klb", "verify", "prune --keep-versions 1 --yes", "rotate-key", "admin-token"]


def shape(open_one):
    """What the database says of its own tables, with what Alembic's comparison overlooks."""
    found = MetaData()
    found.reflect(open_one, only=list(metadata.tables))
    parts = [part for table in found.tables.values() for part in (CreateTable(table), *map(CreateIndex, table.indexes))]
    lines = sorted(sorted(line.strip(", ") for line in str(part.compile(open_one)).splitlines()) for part in parts)
    counters = "SELECT name FROM sqlite_master WHERE sql LIKE '%AUTOINCREMENT%' ORDER BY name"
    return lines, open_one.dialect.name == "sqlite" and open_one.exec_driver_sql(counters).all()


def test_the_migrations_make_exactly_the_declared_tables(database_url):
    Database(engines.parse_url(database_url)).close()
    with connection(database_url) as open_one:
        assert compare_metadata(MigrationContext.configure(open_one), metadata) == []
        migrated = shape(open_one)
        metadata.drop_all(open_one)
        metadata.create_all(open_one)
        assert shape(open_one) == migrated


def test_revisions_are_named_by_their_files():
    scripts = ScriptDirectory(str(schema._MIGRATIONS)).walk_revisions()
    assert [script.revision for script in scripts] == schema.REVISIONS[::-1]


def test_replicas_that_start_at_once_make_one_store(serve, database_url):
    key = keys.generate()
    with ExitStack() as stack:
        with ThreadPoolExecutor(3) as pool:
            replicas = list(pool.map(lambda name: stack.enter_context(serve(name, KL_ENCRYPTION_KEY=key)), "abc"))
        for serial, replica in enumerate(replicas, 1):
            Remote(replica, "app").post(document(serial, 1))
        assert Remote(replicas[0], "app").get() == document(3, 1)
    tables = dump(database_url)
    assert [len(tables[name]) for name in ("meta", "tokens", "state_rows")] == [1, 1, 1]


def test_a_later_release_s_database_is_refused_by_name_even_by_a_running_replica(user, store, serve):
    with serve() as server:
        sql(store, "UPDATE alembic_version SET version_num = '9999'")
        Remote(server, "app").post(document(1, 1), expect=503)
        assert server.http.get("/readyz").status_code == 503
    for command in (["serve", "--port", 0], ["server", "backup", "copy.klb"]):
        assert "schema 9999, from a later release" in user.kl(*command, expect=6).stderr


def test_another_program_s_tables_are_left_alone(user, database_url):
    sql(database_url, "CREATE TABLE states (name text)")
    message = user.kl("serve", "--port", 0, "--database-url", database_url, expect=1).stderr
    assert "another program's table named states" in message


@pytest.mark.parametrize("command", COMMANDS)
def test_a_mistyped_place_never_becomes_an_empty_store(user, postgres, command):
    user.set(KL_ENCRYPTION_KEY=keys.generate())
    for place in (["--data-dir", "typo"], ["--database-url", postgres.url("postgres")], []):
        assert "no KiloLock store" in user.kl("server", *command.split(), *place, expect=1).stderr
    assert list(user.directory.iterdir()) == list(user.home.iterdir()) == []


def test_an_unclear_place_is_refused(user):
    user.set(KL_DATABASE_URL="sqlite:///one.db")
    assert "two different stores" in user.kl("server", "verify", "--data-dir", "two", expect=64).stderr
    user.set(KL_DATABASE_URL="", KL_DATA_DIR="two")
    assert "URL is empty" in user.kl("serve", "--port", 0, expect=64).stderr


def test_a_database_that_is_down_is_named_without_its_password(user):
    place = f"127.0.0.1:{free_port()}/kl"
    url = f"postgresql://kl:hunter2@{place}?password=hunter2"
    message = user.kl("server", "verify", "--database-url", url, expect=6).stderr
    assert place in message
    assert "hunter2" not in message


def test_a_locked_out_operator_gets_a_token_without_a_restart(user, store, serve):
    with serve() as server:
        sql(store, "UPDATE tokens SET revoked_at = 1")
        assert server.http.get("/v1/api/platform/iac-versions").status_code == 401
        token = user.kl("server", "admin-token", "--expires", "1h").stdout.strip()
        assert server.http.get("/v1/api/platform/iac-versions", auth=("", token)).status_code == 200
    [(seconds,)] = sql(store, "SELECT expires_at - created_at FROM tokens WHERE revoked_at IS NULL")
    assert round(seconds) == 3600


def test_an_upgrade_marks_the_stored_reviews_that_have_no_changes(database_url):
    with connection(database_url) as old:
        schema.upgrade(old, "0009")
        old.execute(tables.states.insert(), {"id": 1, "name": "a/b/c", "tenant": "a", "environment": "b"})
        texts = dict.fromkeys(("token_id", "actor", "who", "git_commit", "link", "changes"), "")
        for has_changes in (True, False):
            summary = msgspec.json.encode(PlanSummary(has_changes=has_changes, headline="", counts={}, changes=[]))
            numbers = {"state_id": 1, "base_version": 0, "created_at": 0, "expires_at": 0}
            named = {"id": str(has_changes), "plan_digest": str(has_changes), "summary": summary.decode()}
            old.execute(tables.reviews.insert(), texts | numbers | named)
        schema.upgrade(old)
    assert dict(sql(database_url, "SELECT id, has_changes FROM reviews")) == {"True": True, "False": False}
