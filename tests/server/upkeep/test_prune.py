import pytest

from kl.cli.terminal import output
from kl.core.api import reviews
from kl.server.upkeep import pruning
from tests.support.access import new_token
from tests.support.processes import KL, clean_env, run
from tests.support.remote import block, document
from tests.support.slices import Slices
from tests.support.upkeep import dump, sql

DAY = 86400


def version(number):
    return document(number, block("fixed"), block("r", number))


@pytest.fixture
def app(user, remote, tenant):
    """Five versions on a running server, with `kl` for the state, and `prune` and `sql` for its database."""
    server = remote.server
    url = server.args[1] if server.args else f"sqlite:///{server.data_dir}/kilolock.db"
    user.set(KL_DATABASE_URL=url)
    env = clean_env(user.home, KL_API_URL=server.url, KL_TOKEN=server.token, KL_STATE=remote.name)
    remote.kl = lambda *args, **options: run([KL, *args], cwd=user.directory, env=env, **options)

    def prune(*flags):
        done = user.kl("server", "prune", "--prefix", tenant, "--yes", "--json", *flags).json
        user.kl("server", "verify", "--prefix", tenant)
        return done

    remote.prune, remote.sql = prune, lambda text: sql(url, text)
    remote.here = f"state_id = (SELECT id FROM states WHERE name = '{remote.name}')"
    remote.versions = lambda: sorted(n for (n,) in remote.sql(f"SELECT number FROM versions WHERE {remote.here}"))
    for number in range(1, 6):
        remote.post(version(number))
    return remote


def test_the_newest_versions_stay_whole_and_writing_goes_on(app, monkeypatch):
    monkeypatch.setattr(pruning, "_VERSIONS_A_STEP", 2)
    assert app.prune("--keep-versions", 2)["versions"] == 3
    assert app.versions() == [4, 5]
    assert app.sql(f"SELECT count(*) FROM state_rows WHERE {app.here}") == [(3,)]
    assert app.get() == version(5)
    app.kl("state", "history")
    assert "pruned" in app.kl("state", "diff", 3, 5, expect=1).stderr
    app.kl("state", "rollback", "--to", 4, "--yes")
    app.prune("--older-than", 0)
    assert app.versions() == [6]


def test_age_counts_from_when_a_version_was_replaced(app):
    app.sql(f"UPDATE versions SET created_at = created_at - {40 * DAY} WHERE {app.here} AND number < 5")
    app.prune("--older-than", "30d", "--keep-versions", 3)
    assert app.versions() == [3, 4, 5]
    app.prune("--older-than", "30d", "--keep-versions", 1)
    assert app.versions() == [4, 5]


def test_a_kept_write_keeps_its_base(app):
    app.server.limit(app.name, hard=7)
    app.post(version(9), expect=402)
    app.post(version(6))
    assert app.prune("--keep-versions", 1)["states"][0]["held_by"].startswith("kept write")
    assert app.versions() == [5, 6]


def test_a_kept_write_of_unknown_base_keeps_everything(app):
    app.post(document(2, block("elsewhere")), expect=409)
    assert app.prune("--keep-versions", 1)["versions"] == 0


def test_a_lock_that_was_forced_open_keeps_its_base_for_two_weeks(app):
    app.lock()
    app.request("UNLOCK")
    app.lock("two")
    app.post(version(6), "two")
    app.unlock("two")
    app.post(version(7))
    assert app.prune("--keep-versions", 1)["states"][0]["held_by"] == "lost lock one"
    assert app.versions() == [5, 6, 7]
    app.sql(f"UPDATE holds SET ended_at = ended_at - {15 * DAY} WHERE {app.here} AND id = 'one'")
    app.prune("--keep-versions", 1)
    assert app.versions() == [7]


@pytest.mark.parametrize("kind", ["run", "soft lock"])
def test_a_scoped_hold_keeps_the_version_of_its_slice(app, kind):
    other = app.sibling("sliced")
    slices = Slices(app.server, other.name)
    for value in "12":
        slices.store({"@a": value, "@b": "0"})
    scope = slices.scope("@a", writes="@a")
    slices.apply("@b", {"@b": "1"}, writes="@b")
    run = slices.run(scope) if kind == "run" else other.soft_lock(scope=scope, for_plan=True)
    slices.apply("@b", {"@b": "2"}, writes="@b")
    cut = app.prune("--keep-versions", 1)["states"][1]
    assert (cut["oldest_version"], cut["held_by"]) == (2, f"{kind} {run.id}")
    with run if kind == "run" else slices.run(scope, soft_lock_id="soft") as run:
        assert slices.values(run.read()) == {"@a": "2"}
        run.save({"@a": "3"})
    assert slices.values() == {"@a": "3", "@b": "2"}


def test_what_happens_after_the_preview_is_respected(app, monkeypatch):
    growing = app.sibling("growing")
    for number in (1, 2):
        growing.post(version(number))

    def meanwhile(*_, **__):
        app.post(document(2, block("elsewhere")), expect=409)
        growing.post(version(3))

    monkeypatch.setattr(output, "confirm", meanwhile)
    assert [cut["versions"] for cut in app.prune("--keep-versions", 1)["states"]] == [0, 1]


def test_a_deleted_state_can_be_undeleted_until_it_is_purged(app, monkeypatch):
    monkeypatch.setattr(pruning, "_VERSIONS_A_STEP", 1)
    app.sibling("live").post(version(1))
    app.request("DELETE")
    app.prune("--keep-versions", 1, "--deleted-older-than", "1h")
    app.kl("state", "undelete", "--yes")
    assert app.head().resources == 6
    app.request("DELETE")
    app.lock()
    assert app.prune("--deleted-older-than", 0)["versions"] == 0
    app.unlock()
    [cut] = app.prune("--deleted-older-than", 0)["states"]
    assert (cut["versions"], cut["whole_state"], app.versions()) == (4, True, [])
    app.request("GET", 404)
    app.post(version(1))
    assert app.versions() == [1]


def test_old_audit_events_go_under_the_prefix_only(user, store):
    old = sql(store, f"UPDATE audit SET at = at - {40 * DAY} WHERE action = 'state.write' AND path LIKE '%%/app'")
    sql(store, f"UPDATE audit SET at = at - {40 * DAY} WHERE path = ''")
    before = len(dump(store)["audit"])
    done = user.kl("server", "prune", "--audit-older-than", "30d", "--prefix", "acme", "--yes", "--compact", "--json")
    assert (done.json["audit_events"], done.json["compacted"], old) == (3, True, 3)
    events = dump(store)["audit"]
    assert (len(events), events[-1].action) == (before - old + 1, "audit.prune")


def test_nothing_goes_without_a_rule_and_consent(user, store, monkeypatch):
    before = dump(store)
    user.kl("server", "prune", "--yes", expect=64)
    user.kl("server", "prune", "--yes", "--keep-versions", 0, expect=64)
    assert "acme/prod/sliced" in user.kl("server", "prune", "--keep-versions", 1, "--dry-run", "--yes").stdout
    monkeypatch.setattr("sys.stdin", None)
    assert "--yes" in user.kl("server", "prune", "--keep-versions", 1, expect=1).stderr
    assert dump(store) == before


def test_a_review_that_stays_loses_its_values_with_their_version_or_long_after_its_rejection(app):
    def register(number, base_version):
        change = reviews.PlannedChange("t.a", "update", values=[reviews.ValueChange("size", "1", "2")])
        summary = reviews.PlanSummary(has_changes=True, headline="", counts={}, changes=[change], values="shown")
        plan = reviews.Register(app.name, plan_digest=f"{number:064}", base_version=base_version, summary=summary)
        return app.api.call(reviews.REGISTER, plan).id

    def shown():
        summaries = [app.api.call(reviews.SHOW, reviews.OfReview(each)).summary for each in (old, rejected, pending)]
        return [(each.values, len(each.changes[0].values)) for each in summaries]

    old, rejected, pending = register(1, 1), register(2, 5), register(3, 5)
    app.api.call(reviews.REJECT, reviews.Decide(rejected))
    app.sql(f"UPDATE reviews SET expires_at = 1 WHERE id = '{rejected}'")
    app.prune("--keep-versions", 3)
    assert shown() == [("pruned", 0), ("shown", 1), ("shown", 1)]
    app.prune("--older-than", "1d")
    assert shown() == [("pruned", 0), ("pruned", 0), ("shown", 1)]


def test_closed_reviews_and_ended_tokens_go_and_those_still_of_use_stay(app, tenant):
    def register(number, base_version=5, has_changes=True):
        summary = reviews.PlanSummary(has_changes=has_changes, headline="", counts={}, changes=[])
        plan = reviews.Register(app.name, plan_digest=f"{number:064}", base_version=base_version, summary=summary)
        return app.api.call(reviews.REGISTER, plan).id

    pending, rejected, in_history, of_pruned_version = register(1), register(2), register(3, 4), register(4, 1)
    register(5, has_changes=False)
    app.api.call(reviews.REJECT, reviews.Decide(rejected))
    app.sql(f"UPDATE reviews SET expires_at = 1 WHERE id = '{rejected}'")
    for number, review_id in [(5, in_history), (2, of_pruned_version)]:
        app.sql(f"UPDATE versions SET review_id = '{review_id}' WHERE number = {number} AND {app.here}")
    for name in ("active", "revoked", "just revoked", "just expired"):
        new_token(app.server, "read", tenant, name.replace(" ", "-"))
    for name, ended in [
        ("revoked", "revoked_at = 1"),
        ("just-revoked", "revoked_at = created_at"),
        ("just-expired", f"expires_at = created_at - {2 * DAY}"),
    ]:
        app.sql(f"UPDATE tokens SET {ended} WHERE name = '{name}' AND scope = '{tenant}'")
    for table in ("reviews", "versions"):
        app.sql(f"UPDATE {table} SET created_at = created_at - {2 * DAY} WHERE {app.here}")

    done = app.prune("--older-than", "1d")
    assert (done["versions"], done["reviews"], done["tokens"]) == (4, 2, 1)
    assert {each for (each,) in app.sql(f"SELECT id FROM reviews WHERE {app.here}")} == {pending, rejected, in_history}
    assert "revoked" not in {name for (name,) in app.sql(f"SELECT name FROM tokens WHERE scope = '{tenant}'")}
