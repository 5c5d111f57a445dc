import io
import json
import stat
import subprocess

import pytest

from kl.errors import InvalidInputError
from kl.server.db.tables import metadata
from kl.server.upkeep import archive, backups
from tests.support import faults
from tests.support.processes import KL, clean_env
from tests.support.remote import Remote, document
from tests.support.upkeep import dump, sql


def test_a_restore_has_every_row_of_every_table(user, sample, store):
    restored = dump(store)
    assert restored["audit"].pop().action == "server.restore"
    assert restored == sample.tables
    assert user.kl("server", "verify", "--json").json["ok"]


def test_a_backup_of_either_database_is_private_and_restores_into_sqlite(user, store):
    before = dump(store)
    report = user.kl("server", "backup", "copy.klb", "--json").json
    assert report["rows"] == {name: len(before[name]) for name in metadata.tables}
    assert stat.S_IMODE((user.directory / "copy.klb").stat().st_mode) == 0o600
    assert dump(store)["audit"][-1].action == "server.backup"
    user.set(KL_DATABASE_URL=None)
    assert "revoked after the backup" in user.kl("server", "restore", "copy.klb", "--data-dir", "new").stderr
    copy = dump("sqlite:///new/kilolock.db")
    copy["audit"].pop()
    assert copy == before


def test_a_restored_store_serves_and_never_gives_an_id_twice(user, sample, store, serve):
    with serve() as server:
        app, fresh = Remote(server, "acme/prod/app"), Remote(server, "acme/prod/fresh")
        assert app.get() == sample.newest
        fresh.lock()
        fresh.post(document(1, 1), "one")
        assert app.post(document(7, 1, lineage="third"), expect=409).json()["error"]["details"]["kept_write"] == 2
    sql(store, "DELETE FROM kept_writes")
    user.kl("server", "backup", "copy.klb")
    user.kl("server", "restore", "copy.klb", "--database-url", "sqlite:///new.db")
    assert sql("sqlite:///new.db", "SELECT seq FROM sqlite_sequence WHERE name = 'kept_writes'") == [(2,)]


def test_a_backup_is_one_moment_while_writes_go_on(user, store, serve, monkeypatch):
    """A write lands between every two tables."""
    batches, serials = backups._batches, iter(range(1, 100))
    with serve() as server:
        busy = Remote(server, "acme/prod/busy")

        def interrupted(tx, table):
            busy.post(faults.content(next(serials)))
            return batches(tx, table)

        busy.post(faults.content(next(serials)))
        monkeypatch.setattr(backups, "_batches", interrupted)
        user.kl("server", "backup", "copy.klb")
        assert busy.head().version == len(metadata.tables) + 1
    user.set(KL_DATABASE_URL="sqlite:///new.db")
    user.kl("server", "restore", "copy.klb")
    assert user.kl("server", "verify", "--prefix", "acme/prod/busy", "--json").json["versions"] == 1


def test_backup_pipes_into_restore(tmp_path, store, sample):
    env = clean_env(tmp_path / "home")
    with subprocess.Popen(
        [KL, "server", "backup", "-", "--database-url", store], env=env, stdout=subprocess.PIPE
    ) as out:
        command = [KL, "server", "restore", "-", "--data-dir", tmp_path / "new", "--json"]
        report = json.loads(subprocess.run(command, env=env, stdin=out.stdout, capture_output=True).stdout)
    assert (out.returncode, report["rows"]["versions"]) == (0, len(sample.tables["versions"]))


def test_every_cut_and_every_changed_byte_is_noticed(sample):
    data = sample.path.read_bytes()
    places = [*range(200), *range(200, len(data) - 100, 17), *range(len(data) - 100, len(data))]
    flipped = (data[:n] + bytes([data[n] ^ 1]) + data[n + 1 :] for n in places)
    for broken in [*(data[:n] for n in places), *flipped, data + b"\n"]:
        with pytest.raises(InvalidInputError):
            list(archive.read(io.BytesIO(broken), "it"))


def test_a_cut_off_backup_leaves_nothing_and_a_good_one_can_follow(user, sample, database_url):
    user.set(KL_DATABASE_URL=database_url)
    user.write("cut.klb", sample.path.read_bytes()[:-1])
    assert "cut off or damaged" in user.kl("server", "restore", "cut.klb", expect=1).stderr
    assert "no KiloLock store" in user.kl("server", "verify", expect=1).stderr
    user.kl("server", "restore", sample.path)


def later_schema():
    stream = io.BytesIO()
    archive.Writer(stream).add(archive.Start("9999", "9.0", 0))
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a KiloLock backup"),
        (document(1, 1), "not a KiloLock backup"),
        (b"KiloLock backup 2\n", "backup format 2"),
        (later_schema(), "schema 9999, from a later release"),
    ],
    ids=["empty", "state", "format", "schema"],
)
def test_other_files_are_refused_before_a_database_is_made(user, content, cause):
    result = user.kl("server", "restore", user.write("file", content), "--data-dir", "new", expect=None)
    assert result.returncode
    assert cause in result.stderr
    assert not (user.directory / "new").exists()


def test_a_restore_replaces_nothing(user, sample, store):
    before = dump(store)
    assert "already holds a store" in user.kl("server", "restore", sample.path, expect=1).stderr
    assert dump(store) == before


def test_a_backup_replaces_only_a_backup_and_only_when_told(user, sample):
    user.set(KL_DATA_DIR="data")
    user.kl("server", "restore", sample.path)
    user.kl("server", "backup", "copy.klb")
    assert "--overwrite" in user.kl("server", "backup", "copy.klb", expect=1).stderr
    user.kl("server", "backup", "copy.klb", "--overwrite")
    for path in ("data/kilolock.db", "data"):
        assert "not a backup" in user.kl("server", "backup", path, "--overwrite", expect=1).stderr
    assert "no folder" in user.kl("server", "backup", "missing/copy.klb", expect=1).stderr
    user.kl("server", "backup", "-", "--json", expect=64)


def test_a_failed_backup_leaves_the_earlier_one_and_no_part(user, sample):
    user.set(KL_DATABASE_URL="sqlite:///data/kilolock.db")
    user.kl("server", "restore", sample.path)
    earlier = user.write("out/copy.klb", sample.path.read_bytes())
    sql("sqlite:///data/kilolock.db", "DROP TABLE units")
    assert "no such table: units" in user.kl("server", "backup", earlier, "--overwrite", expect=6).stderr
    assert [path.read_bytes() for path in earlier.parent.iterdir()] == [sample.path.read_bytes()]
