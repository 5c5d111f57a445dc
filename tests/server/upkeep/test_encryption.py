import base64
import secrets
import sqlite3
import stat
from contextlib import closing

import pytest

from kl.core.api import reviews
from kl.core.names import StateName
from kl.errors import InvalidInputError
from kl.server.auth.tokens import SERVER
from kl.server.db import engines, keys
from kl.server.db.database import Database
from kl.server.db.sealing import Sealer, key_id
from kl.server.services.reviews import show
from kl.server.services.writes import whole_state as writes
from kl.server.store.uploads import Upload
from kl.server.upkeep import compaction, rotation
from tests.support import faults
from tests.support.remote import Remote, block, document
from tests.support.upkeep import database_files, dump, fill, keys_in_use, reveals, sql

OLD, NEW = (base64.b64encode(bytes([n]) * 32).decode() for n in (1, 254))


def sealer(*given):
    return Sealer(keys.parse(",".join(given), "test"))


OLD_ID, NEW_ID = key_id(sealer(OLD).first), key_id(sealer(NEW).first)


def rotate(user, *given, expect=0):
    user.set(KL_ENCRYPTION_KEY=",".join(given))
    return user.kl("server", "rotate-key", "--json", expect=expect).json


@pytest.fixture
def files(request, database_url):
    directory = None if database_url.startswith("sqlite") else request.getfixturevalue("postgres").directory
    return lambda: database_files(database_url, directory)


def test_a_planted_secret_is_nowhere_in_files_backups_or_logs(user, serve, database_url, files, postgres):
    secret = secrets.token_hex(16)
    with serve(KL_ENCRYPTION_KEY=OLD) as server:
        assert secret.encode() in fill(server, secret).get()
        report = user.kl("server", "backup", "copy.klb", "--database-url", database_url, "--json").json
        assert (report["encrypted"], report["key_ids"]) == (True, [OLD_ID])
        tables, journals = files()
        everything = [*tables, *journals, user.directory / "copy.klb", server.log, postgres.directory / "log"]
        assert not reveals(everything, secret)
        assert OLD not in server.log.read_text()


def test_the_secret_is_found_without_a_key_and_gone_once_one_is_given(user, serve, database_url, files):
    secret = secrets.token_hex(16)
    with serve() as server:
        newest = fill(server, secret).get()
        assert reveals(files()[1], secret)
        server.stop()
    user.kl("server", "backup", "copy.klb", "--database-url", database_url)
    assert reveals([user.directory / "copy.klb"], secret)
    if database_url.startswith("sqlite"):
        # Builds of SQLite differ in whether they blank what is deleted.
        with closing(sqlite3.connect(files()[0][0])) as raw:
            raw.executescript("PRAGMA secure_delete = OFF; CREATE TABLE x AS SELECT a.body FROM state_rows a, audit")
            raw.executescript("DROP TABLE x")
    else:
        sql(database_url, "ANALYZE")
    assert reveals(files()[0], secret)
    with serve(KL_ENCRYPTION_KEY_FILE=str(user.write("key", OLD))) as server:
        tables, journals = files()
        # PostgreSQL's write-ahead log is out of a client's reach.
        assert not reveals(tables + journals if database_url.startswith("sqlite") else tables, secret)
        assert keys_in_use(database_url) == {OLD_ID}
        assert Remote(server, "acme/prod/app").get() == newest


def test_a_missing_or_wrong_key_stops_the_start(user, store):
    rotate(user, OLD)
    before = dump(store)
    for given, cause in [(None, "no key was given"), (NEW, f"not among the keys given ({NEW_ID})")]:
        user.set(KL_ENCRYPTION_KEY=given)
        for command in (["serve", "--port", 0], ["server", "verify"]):
            message = user.kl(*command, expect=6).stderr
            assert f"key {OLD_ID}" in message
            assert cause in message
    assert dump(store) == before


def test_a_replica_without_the_key_stops_writing(user, store, serve):
    with serve() as server:
        rotate(user, OLD)
        fresh = Remote(server, "acme/prod/fresh")
        fresh.post(document(1, 1), expect=503)
        fresh.lock(expect=503)
        Remote(server, "acme/prod/app").request("GET", 503)
        assert server.http.get("/readyz").status_code == 503
    assert keys_in_use(store) == {OLD_ID}


def test_a_write_prepared_before_a_rotation_is_stored_under_the_new_key(user, store):
    rotate(user, OLD)
    name = StateName.parse("late")
    with Database(engines.parse_url(store), sealer=sealer(NEW, OLD)) as db:
        upload = Upload.ahead(db, name, document(1, block("r")))
        rotate(user, NEW, OLD)
        writes.post(db, SERVER, name, upload, None)
    assert keys_in_use(store) == {NEW_ID}


def test_a_reviews_values_are_rotated_backed_up_and_verified(user, store, serve):
    secret = secrets.token_hex(16)
    change = reviews.PlannedChange("t.a", "update", values=[reviews.ValueChange("size", "1", secret)])
    summary = reviews.PlanSummary(has_changes=True, headline="", counts={}, changes=[change], values="shown")
    plan = reviews.Register("acme/prod/app", plan_digest="0" * 64, base_version=3, summary=summary)
    rotate(user, OLD)
    with serve(KL_ENCRYPTION_KEY=OLD) as server:
        review = reviews.OfReview(server.api.call(reviews.REGISTER, plan).id)
    rotate(user, NEW, OLD)
    assert keys_in_use(store) == {NEW_ID}
    user.kl("server", "backup", "copy.klb")
    assert not reveals([user.directory / "copy.klb"], secret)

    restored = f"sqlite:///{user.directory}/restored.db"
    user.set(KL_DATABASE_URL=restored, KL_ENCRYPTION_KEY=f"{OLD},{NEW}")
    user.kl("server", "restore", "copy.klb")
    user.set(KL_ENCRYPTION_KEY=OLD)
    user.kl("server", "verify")
    with Database(engines.parse_url(restored), sealer=sealer(OLD)) as db:
        assert show(db, SERVER, review).summary.changes == [change]
    sql(restored, "UPDATE reviews SET changes_with_values = substr(changes_with_values, 1, 30)")
    assert f"values of its review {review.id} cannot be read" in user.kl("server", "verify", expect=1).stdout


def test_rotation_under_load_fails_no_write(user, store, serve):
    rotate(user, OLD)
    with serve(KL_ENCRYPTION_KEY=f"{NEW},{OLD}") as server:
        assert keys_in_use(store) == {OLD_ID}, "a start must not rotate: other replicas may lack the new key"
        writers = faults.Writers(server, store, count=2)
        with writers.running(until_failure=False):
            assert rotate(user, NEW, OLD)["retired_key_ids"] == [OLD_ID]
        assert set(writers.failures) == {None}
        writers.check()
    assert keys_in_use(store) == {NEW_ID}
    user.set(KL_ENCRYPTION_KEY=NEW)
    user.kl("server", "verify")


def test_a_stopped_rotation_needs_both_keys_until_it_is_resumed(user, store, monkeypatch):
    total, steps = rotate(user, OLD)["values_rewritten"], iter([None])

    def stop_at_the_second_step(*_):
        if next(steps, "stop"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(rotation, "_BATCH_ROWS", 3)
        patch.setattr(Database, "pause_for_writers", stop_at_the_second_step)
        user.set(KL_ENCRYPTION_KEY=f"{NEW},{OLD}")
        user.kl("server", "rotate-key", expect=130)
    assert keys_in_use(store) == {OLD_ID, NEW_ID}
    user.kl("server", "verify")
    assert OLD_ID in rotate(user, NEW, expect=6)["error"]["message"]
    assert 0 < rotate(user, NEW, OLD)["values_rewritten"] < total
    assert (rotate(user, NEW)["values_rewritten"], keys_in_use(store)) == (0, {NEW_ID})


def test_clear_remnants_that_a_reader_holds_are_reported_and_retried(user, store, monkeypatch):
    with Database(engines.parse_url(store)) as db, db.reading() as tx, monkeypatch.context() as patch:
        tx.connection.exec_driver_sql("SELECT count(*) FROM states")
        patch.setattr(compaction, "LONGEST_WAIT_SECONDS", 0)
        assert rotate(user, OLD)["compacted"] is False
    assert rotate(user, OLD)["compacted"] is True
    assert rotate(user, OLD)["compacted"] is None


def test_a_restore_with_a_key_encrypts_on_the_way_in(user, sample, database_url):
    user.set(KL_DATABASE_URL=database_url, KL_ENCRYPTION_KEY=OLD)
    user.kl("server", "restore", sample.path)
    assert keys_in_use(database_url) == {OLD_ID}
    user.kl("server", "backup", "copy.klb")
    user.set(KL_DATABASE_URL="sqlite:///new.db", KL_ENCRYPTION_KEY=NEW)
    assert OLD_ID in user.kl("server", "restore", "copy.klb", expect=6).stderr
    user.set(KL_ENCRYPTION_KEY=None)
    assert f"takes key {OLD_ID}" in user.kl("server", "restore", "copy.klb").stderr
    user.kl("server", "verify", "--encryption-key-file", user.write("key", OLD))


def test_new_keys_differ_and_never_replace_a_file(user):
    made = user.kl("server", "new-key").stdout
    assert [len(key) for key in keys.parse(made, "it")] == [32]
    user.kl("server", "new-key", "--out", "key")
    file = user.directory / "key"
    saved = file.read_text()
    user.kl("server", "new-key", "--out", "key", expect=1)
    assert (stat.S_IMODE(file.stat().st_mode), file.read_text()) == (0o600, saved)
    assert saved != made


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_key_files_as_people_save_them(user, encoding):
    text = f'# new\r\n "{NEW.replace("/", "_").replace("+", "-").rstrip("=")}" \r\n\r\n{"01" * 32} # old'
    assert keys.load(user.write("key", text.encode(encoding))) == keys.parse(f"{NEW}, {OLD}", "it")


@pytest.mark.parametrize("text", ["", " \n", "correct-horse", OLD[:-3], f"{OLD},{NEW}AAAA"])
def test_what_is_no_key_is_refused_without_being_shown(user, text):
    user.set(KL_ENCRYPTION_KEY=text)
    message = user.kl("serve", "--port", 0, "--data-dir", "data", expect=1).stderr
    assert "KL_ENCRYPTION_KEY is" in message
    assert not any(word in message for word in ("horse", OLD[:20], NEW[:20]))
    assert not (user.directory / "data").exists()


def test_an_empty_key_file_setting_does_not_mean_no_encryption(user):
    user.set(KL_ENCRYPTION_KEY_FILE="")
    assert "KL_ENCRYPTION_KEY_FILE is empty" in user.kl("serve", "--port", 0, expect=1).stderr


def test_a_key_given_as_its_file_is_not_shown(user):
    with pytest.raises(InvalidInputError) as refusal:
        keys.load(user.directory / OLD)
    assert OLD not in refusal.value.message + refusal.value.hint
