"""What users stored with any release opens today, whole."""

import hashlib
import json
import shlex

import pytest

from kl.client.api import Api
from tests.support import tools
from tests.support.processes import KL, clean_env, run
from tests.support.release import ADMIN_TOKEN, ENCRYPTION_KEY, LATEST, RELEASES
from tests.support.server import Server

KEY = {"KL_ENCRYPTION_KEY": ENCRYPTION_KEY}
# These move with the clock, or with each use of a token.
VARYING = {"age_seconds", "last_used_at"}


def differences(then, now, place=""):
    """Where `now` lacks or changes something that `then` has. It may have more keys."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key in then:
            if key not in now:
                yield f"{place}.{key} is gone"
            elif key not in VARYING:
                yield from differences(then[key], now[key], f"{place}.{key}")
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{place}[{index}]")
    elif then != now:
        yield f"{place} was {then!r} and is {now!r}"


@pytest.fixture
def user(user, monkeypatch):
    """A real kl leaves its connection to the end of its process. These commands run in the test's."""
    opened, open_one = [], Api.__init__

    def remember(api, *args, **options):
        open_one(api, *args, **options)
        opened.append(api)

    monkeypatch.setattr(Api, "__init__", remember)
    yield user
    for api in opened:
        api.close()


def open_sqlite(request, release, tmp_path, kind, env):
    release.unpack_database(f"{kind}.db.gz", tmp_path / "data")
    return ["--data-dir", tmp_path / "data"]


def restore(release, place, tmp_path, kind, env):
    command = [KL, "server", "restore", release.fixtures / f"{kind}.backup", *place]
    run(command, cwd=tmp_path, env=clean_env(tmp_path / "home", **env))
    return place


def restore_to_sqlite(request, release, tmp_path, kind, env):
    return restore(release, ["--data-dir", tmp_path / "data"], tmp_path, kind, env)


def restore_to_postgres(request, release, tmp_path, kind, env):
    return restore(release, ["--database-url", request.getfixturevalue("postgres").new_database()], tmp_path, kind, env)


def open_postgres(request, release, tmp_path, kind, env):
    url = request.getfixturevalue("postgres").new_database()
    psql = [tools.prefix("postgresql") / "bin/psql", "--set=ON_ERROR_STOP=1", url]
    run(psql, cwd=tmp_path, env=clean_env(tmp_path / "home"), input=release.unpacked("postgres.sql.gz").decode())
    return ["--database-url", url]


@pytest.mark.parametrize("release", RELEASES, ids=str)
@pytest.mark.parametrize(
    ("prepare", "kind"),
    [
        (open_sqlite, "clear"),
        pytest.param(open_sqlite, "encrypted", marks=pytest.mark.exhaustive),
        (restore_to_sqlite, "encrypted"),
        pytest.param(restore_to_postgres, "clear", marks=pytest.mark.exhaustive),
        (open_postgres, "encrypted"),
    ],
)
def test_a_released_store_opens_whole(request, tmp_path, user, release, prepare, kind):
    env = KEY if kind == "encrypted" else {}
    store = release.recorded("store.json")
    place = prepare(request, release, tmp_path, kind, env)
    with Server(tmp_path, *place, env=env, token=ADMIN_TOKEN) as server:
        user.set(KL_API_URL=server.url, KL_TOKEN=ADMIN_TOKEN, **env)
        for words, then in store["reports"].items():
            for review in then.get("reviews", []):
                del review["status"]  # A review expires.
            assert list(differences(then, user.kl(*shlex.split(words), "--json").json)) == [], words
        for name, digest in store["versions"].items():
            state, version = name.split()
            content = user.kl("state", "export", "--state", state, "--version", version).stdout
            assert hashlib.sha256(content.encode()).hexdigest() == digest, name

        def status(token, method, state, **options):
            auth = ("kl", store["tokens"][token])
            return server.http.request(method, f"/v1/states/{state}", auth=auth, **options).status_code

        assert status("deploy", "GET", "acme/prod/app") == 200
        assert status("deploy", "GET", "acme/dev/opaque") == 403
        assert status("viewer", "GET", "acme/prod/app") == 403
        assert status("left", "GET", "acme/prod/app") == 401
        assert status("deploy", "LOCK", "acme/prod/whole", json={"ID": "new"}) == 423
        assert server.http.request("LOCK", "/v1/states/globex/prod/locked", json={"ID": "new"}).status_code == 423

        kept = user.kl("state", "recover", "--state", "acme/prod/app", "--export", "latest").json
        assert [block["name"] for block in kept["resources"]] == ["stray"]
        user.kl("state", "rollback", "--state", "acme/prod/app", "--to", "2", "--yes")
        user.kl("state", "undelete", "--state", "acme/dev/gone", "--yes")
        user.kl("server", "verify", *place)


@pytest.mark.parametrize("release", RELEASES, ids=str)
def test_released_plans_settings_and_credentials_still_apply(tmp_path, release):
    plans = {"whole": "after", "scoped": "before"} | ({"changed": "after"} if release == LATEST else {})
    release.unpack_database("clear.db.gz", tmp_path / "data")
    with Server(tmp_path, token=ADMIN_TOKEN) as server:
        env = clean_env(tmp_path / "user", KL_IAC_BIN=tools.binary(tools.TERRAFORM))
        release.copy_for_port("config", tmp_path / "user/.config", server.port)
        for name, other in plans.items():
            stack = tmp_path / name
            release.copy_for_port(name, stack, server.port)
            run([KL, "init"], cwd=stack, env=env)
            run([KL, "apply", "saved.tfplan"], cwd=stack, env=env)

            stored = json.loads(server.http.get(f"/v1/states/acme/prod/{name}").content)["resources"]
            blocks = {block["name"]: block["instances"] for block in stored}
            assert len(blocks["web"]) == 3
            assert blocks["other"][0]["attributes"]["input"]["value"] == other
            assert sum(block["name"] == "vpc" for block in stored) == 2
            assert run([KL, "state", "locks", "acme/prod", "--json"], cwd=stack, env=env).stdout.count("pr-1") == 0
            run([KL, "apply", "saved.tfplan"], cwd=stack, env=env, expect=5)
            left = 2 if other == "before" else 0
            run([KL, "plan", "--changed", "--detailed-exitcode"], cwd=stack, env=env, expect=left)
