import pytest

from tests.support.upkeep import sql

APP = "state_id = (SELECT id FROM states WHERE name = 'acme/prod/app')"
OLD = f"{APP} AND key = 'terraform_data.old'"
DAMAGE = {
    f"UPDATE state_rows SET body = substr(body, 1, 30) WHERE {OLD}": "version 1: terraform_data.old cannot be read",
    f"UPDATE state_rows SET body = (SELECT body FROM state_rows WHERE key = 'output.password') WHERE {OLD}": "digest",
    f"UPDATE state_rows SET unit = 'other' WHERE {OLD}": "is indexed wrongly",
    f"UPDATE state_rows SET died = 3 WHERE {OLD}": "version 2 counts other resources",
    "DELETE FROM state_rows WHERE key = 'output.password'": "version 3 cannot be put together",
    f"UPDATE versions SET md5 = NULL WHERE {APP} AND number = 2": "version 2 does not match its MD5",
    f"UPDATE versions SET frame = NULL WHERE {APP} AND number = 2": "version 2 cannot be put together",
    f"DELETE FROM versions WHERE {APP} AND number = 2": "version 2 is missing",
    "UPDATE states SET resources = 1 WHERE name = 'acme/prod/app'": "quota counter",
    "UPDATE states SET oldest_version = 2 WHERE name = 'acme/prod/app'": "outside its history",
    f"DELETE FROM units WHERE {APP} AND unit = 'terraform_data.web'": "index of units",
    f"UPDATE units SET needs = '[\"x\"]' WHERE {APP}": "index of units",
    "UPDATE kept_writes SET body = substr(body, 1, 30)": "kept write 1 cannot be read",
    "UPDATE kept_writes SET fingerprint = body": "kept write 1 does not match",
}


def test_a_sound_store_passes(user, store):
    assert user.kl("server", "verify").stdout == "Checked 8 versions and 1 kept write of 4 states: no problems.\n"
    assert "no state under prod" in user.kl("server", "verify", "--prefix", "prod", expect=1).stderr


@pytest.mark.parametrize(("statement", "finding"), DAMAGE.items(), ids=range(len(DAMAGE)))
def test_damage_is_named_with_its_state(user, sample, statement, finding):
    user.set(KL_DATA_DIR=".")
    user.kl("server", "restore", sample.path)
    assert sql("sqlite:///kilolock.db", statement)
    problems = user.kl("server", "verify", "--json", expect=1).json["problems"]
    assert {each["state_name"] for each in problems} == {"acme/prod/app"}
    assert any(finding in each["problem"] for each in problems), problems


def test_damage_to_the_file_is_reported(user, sample):
    user.set(KL_DATA_DIR=".")
    user.kl("server", "restore", sample.path)
    [(page,)] = sql("sqlite:///kilolock.db", "SELECT rootpage FROM sqlite_master WHERE name = 'ix_audit_path'")
    data = bytearray((user.directory / "kilolock.db").read_bytes())
    data[data.index(b"acme", (page - 1) * 4096)] = ord("b")
    user.write("kilolock.db", bytes(data))
    assert "SQLite: " in user.kl("server", "verify", expect=1).stdout


def test_a_damaged_webhook_is_reported(user, sample):
    user.set(KL_DATA_DIR=".")
    user.kl("server", "restore", sample.path)
    columns = "id, name, origin, events, format, created_by, prefix, allow_private, created_at, busy_until, target"
    values = "'1', 'ops', '', '[]', 'json', 'ann', 'acme', 0, 0, 0, x'0001'"
    sql("sqlite:///kilolock.db", f"INSERT INTO webhooks ({columns}) VALUES ({values})")
    assert "The webhook ops (1) cannot be read" in user.kl("server", "verify", expect=1).stdout


def test_a_wrong_counter_by_type_is_reported_for_the_state_and_the_levels_above(user, sample):
    user.set(KL_DATA_DIR=".")
    user.kl("server", "restore", sample.path)
    sql("sqlite:///kilolock.db", "UPDATE counters SET type = 'x' WHERE path = 'acme/prod/app' AND type != '*'")
    report = user.kl("server", "verify", expect=1).stdout
    assert all(part in report for part in ("counters by type differ", "of acme/prod are not", "of acme are not"))


def test_a_damaged_baseline_drift_finding_or_single_sign_on_is_reported(user, sample):
    user.set(KL_DATA_DIR=".")
    user.kl("server", "restore", sample.path)
    sql("sqlite:///kilolock.db", "INSERT INTO sso VALUES (1, x'0001')")
    for table in ("baselines", "unaccepted_drift"):
        sql(
            "sqlite:///kilolock.db", f"REPLACE INTO {table} SELECT id, x'0001' FROM states WHERE name = 'acme/prod/app'"
        )
    report = user.kl("server", "verify", expect=1).stdout
    assert "acme/prod/app: its unaccepted outside changes cannot be read" in report
    assert "its baseline cannot be read" in report
    assert "single sign-on cannot be read" in report
