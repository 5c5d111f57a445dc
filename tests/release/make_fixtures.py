"""Make the fixtures of a new release: `python -m tests.release.make_fixtures COMMIT PYTHON`.

PYTHON is the interpreter of an environment in which that commit is installed. The files stand for what users have on
disk, so an earlier release's are never made again.
"""

import gzip
import hashlib
import json
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import zipfile
from contextlib import closing, contextmanager
from pathlib import Path

import httpx

from tests.support import release, tools
from tests.support.postgres import Postgres
from tests.support.processes import clean_env, run, wait_for
from tests.support.release import ADMIN_TOKEN, ENCRYPTION_KEY, PORT, Release
from tests.support.remote import block, document, encrypted
from tests.support.sso_provider import SsoProvider

URL = f"http://127.0.0.1:{PORT}"
YEARS = "3650d"
REPORTS = [
    "state list --deleted",
    "state history --state acme/prod/app",
    "state diff 1 3 --state acme/prod/app",
    "state query --prefix acme",
    "state impact module.net --state acme/prod/app",
    "state status --state acme/prod/app",
    "state recover --state acme/prod/app",
    "state locks",
    "quota list",
    "quota remaining --state acme/prod/app",
    "token list --all",
    "oidc list",
    "audit --action token",
    "rule list",
    "review list --all",
    "sso show",
    "webhook list",
]
# A fixed name and user keep the machine that made the fixtures out of them.
LAUNCHER = """#!{python} -P
import kl.client.identity
kl.client.identity.who = lambda: "ann@laptop"
from kl.__main__ import main
main()
"""
STACK = """module "net" {
  source   = "./net"
  for_each = toset(["east", "west"])
}

resource "terraform_data" "web" {
  count = %d
  input = module.net["east"].id
}

resource "terraform_data" "other" {
  input = "%s"
}
"""
MODULE = 'resource "terraform_data" "vpc" {}\n\noutput "id" {\n  value = terraform_data.vpc.id\n}\n'


class Maker:
    def __init__(self, root, fixtures, python, issuer):
        self.root, self.fixtures, self.python, self.issuer = root, fixtures, python, issuer
        self.program = root / "kl"
        self.program.write_text(LAUNCHER.format(python=python))
        self.program.chmod(0o755)
        self.env = clean_env(root / "home", KL_API_URL=URL, KL_TOKEN=ADMIN_TOKEN, KL_ADMIN_TOKEN=ADMIN_TOKEN)
        self.env["PATH"] += f":{tools.binary(tools.TERRAFORM).parent}"
        self.http = httpx.Client(base_url=URL, auth=("kl", ADMIN_TOKEN), trust_env=False)

    def kl(self, words, *more, cwd=None, env=None, **options):
        return run([self.program, *words.split(), *more], cwd=cwd or self.root, env=self.env | (env or {}), **options)

    def send(self, method, state, content=None, expect=200):
        response = self.http.request(method, f"/v1/states/{state}", content=content)
        assert response.status_code == expect, response.text

    @contextmanager
    def serving(self):
        log = self.root / "log"
        with log.open("w") as file:
            command = [self.program, "serve", "--port", str(PORT), "--data-dir", self.root / "data"]
            server = subprocess.Popen(command, env=self.env, stdout=file, stderr=file)
        try:
            wait_for(lambda: "listening on" in log.read_text())
            yield
        finally:
            server.terminate()
            server.wait()

    def write_states(self):
        vpc = block("vpc", 2, module='module.net["east"]')
        subnet = block("subnet", 2, needs=["module.net.terraform_data.vpc"], module='module.net["east"].module.zone[0]')
        web = block("web", 2, needs=["module.net.module.zone.terraform_data.subnet"])
        self.send("POST", "acme/prod/app", document(1, block("old"), vpc))
        self.send("POST", "acme/prod/app", document(2, block("old"), vpc, subnet))
        self.send("POST", "acme/prod/app", document(3, web, vpc, subnet, outputs={"url": "café"}))
        self.send("POST", "acme/prod/app", document(9, block("stray"), lineage="other"), expect=409)
        self.send("POST", "acme/dev/gone", document(1, 2))
        self.send("DELETE", "acme/dev/gone")
        self.send("POST", "acme/dev/opaque", encrypted(1))
        self.send("POST", "globex/prod/locked", document(1, 3))
        self.send("LOCK", "globex/prod/locked", json.dumps({"ID": "plain", "Who": "ann@laptop"}))
        self.kl(f"state lock freeze --state acme/dev/opaque --ttl {YEARS} --reason audit")
        self.kl("quota set --tenant acme --soft 80 --hard 100")
        self.kl("quota set --env acme/prod --each-state --hard 20")
        self.kl("quota set --state acme/prod/app --hard 12 --forbid-encrypted")
        reserve = {"state_name": "acme/prod/app", "planned_resource_delta": 2, "reserve": True, "ttl_seconds": 3e8}
        self.http.post("/v1/api/quota/check", json=reserve).raise_for_status()
        self.kl("quota set --env acme/prod --type terraform_* --hard 90")
        self.kl("rule set --tenant globex --max-destroy 1 --protect terraform_data.db --require-approval")
        # Where the workspace `fix--prod` of the stack `app` was stored.
        self.send("POST", "acme/prod/app--fix", document(1, 1))

    def grant_access(self):
        wanted = {"deploy": "apply --scope acme/prod", "viewer": "outputs --scope acme", "left": "admin --scope acme"}
        tokens = {name: self.kl(f"token create {name} --role {role}").stdout.strip() for name, role in wanted.items()}
        self.kl("token revoke left")
        self.kl("token create mixed --grant apply:acme/dev --grant read:globex")
        self.kl("webhook add chat http://127.0.0.1:1/hook --format slack --event rule.* --scope initech")
        group = ("--group", "platform=admin:acme")
        self.kl(f"sso set --issuer {self.issuer} --client-id kl --client-secret-file -", *group, input="fixture-secret")
        self.kl("oidc add ci --issuer github --role plan --scope acme/prod --claim repository=acme/infra")
        self.kl(f"login {URL}", env={"KL_TOKEN": None}, input=tokens["deploy"])
        shutil.copytree(self.root / "home/.config/kilolock", self.fixtures / "config/kilolock")
        return tokens

    def save_plan(self, name, *flags):
        stack = self.root / name
        (stack / "net").mkdir(parents=True)
        (stack / "net/main.tf").write_text(MODULE)
        (stack / "main.tf").write_text(STACK % (1, "before"))
        self.kl(f"init --state acme/prod/{name} --server {URL} --iac-version 1.15.5", cwd=stack)
        self.kl("apply --auto-approve", cwd=stack)
        (stack / "main.tf").write_text(STACK % (2, "before"))
        self.kl("apply --auto-approve --target terraform_data.web", cwd=stack)
        self.kl("drift", cwd=stack)
        (stack / "main.tf").write_text(STACK % (3, "after"))
        self.kl("plan --out saved.tfplan", *flags, cwd=stack)
        shutil.copytree(stack, self.fixtures / name, ignore=shutil.ignore_patterns(".terraform*"))

    def digests(self):
        """Of every version's bytes."""
        found = {}
        for state in (each["state_name"] for each in self.kl("state list --json").json["states"]):
            for version in range(1, self.kl(f"state status --json --state {state}").json["version"] + 1):
                content = self.kl(f"state export --state {state} --version {version}").stdout
                found[f"{state} {version}"] = hashlib.sha256(content.encode()).hexdigest()
        return found

    def save_database(self, name):
        copy = self.root / name
        with closing(sqlite3.connect(self.root / "data/kilolock.db")) as database:
            database.execute("VACUUM INTO ?", [str(copy)])
        self.require_anonymous(copy.read_bytes())
        (self.fixtures / f"{name}.gz").write_bytes(gzip.compress(copy.read_bytes(), mtime=0))

    def save_postgres_dump(self):
        with Postgres() as postgres:
            url = postgres.new_database()
            backup = self.fixtures / "encrypted.backup"
            self.kl("server restore", backup, "--database-url", url, env={"KL_ENCRYPTION_KEY": ENCRYPTION_KEY})
            dump = run([tools.prefix("postgresql") / "bin/pg_dump", url], cwd=self.root, env=self.env).stdout
        (self.fixtures / "postgres.sql.gz").write_bytes(gzip.compress(dump.encode(), mtime=0))

    def write_json(self, name, value):
        (self.fixtures / name).write_text(json.dumps(value, indent=1) + "\n")

    def hide_host(self):
        """The binary itself puts this machine's name into its locks."""
        with closing(sqlite3.connect(self.root / "data/kilolock.db")) as database, database:
            for table, column in ("holds", "who"), ("versions", "who"), ("audit", "detail"):
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, '@laptop')", [_AT_HOST])

    def require_anonymous(self, content):
        for private in (str(self.root), str(tools.ROOT), str(release.REPOSITORY), _AT_HOST):
            assert private.encode() not in content, private

    def make(self):
        with self.serving():
            self.write_states()
            tokens = self.grant_access()
            self.save_plan("whole", "--soft-lock-id", "pr-1", "--soft-lock-ttl", YEARS)
            self.save_plan("scoped", "--target", "terraform_data.web")
            self.save_plan("changed", "--changed")
            self.write_json("openapi.json", self.http.get("/openapi.json").json())
        self.hide_host()
        with self.serving():
            reports = {words: self.kl(words, "--json").json for words in REPORTS}
            self.write_json("store.json", {"tokens": tokens, "versions": self.digests(), "reports": reports})
        self.save_database("clear.db")
        self.kl("server backup --data-dir data", self.fixtures / "clear.backup")
        self.kl("server rotate-key --data-dir data", env={"KL_ENCRYPTION_KEY": ENCRYPTION_KEY})
        self.save_database("encrypted.db")
        self.kl("server backup --data-dir data", self.fixtures / "encrypted.backup")
        self.save_postgres_dump()
        described = run([self.python, Path(__file__).with_name("interface.py")], cwd=self.root, env=self.env)
        self.write_json("interface.json", described.json)
        for path in filter(Path.is_file, self.fixtures.rglob("*")):
            self.require_anonymous(path.read_bytes())
            if path.suffix == ".tfplan":
                with zipfile.ZipFile(path) as plan:
                    self.require_anonymous(b"".join(map(plan.read, plan.namelist())))


_AT_HOST = f"@{socket.gethostname()}"


if __name__ == "__main__":
    commit, python = sys.argv[1:]
    fixtures = Release(commit).fixtures
    fixtures.mkdir()
    with tempfile.TemporaryDirectory() as scratch, SsoProvider() as provider:
        Maker(Path(scratch), fixtures, python, provider.url).make()
