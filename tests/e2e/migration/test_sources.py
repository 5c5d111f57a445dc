"""Each kind of old backend, and the way back out."""

import json
import shutil

import psycopg
import pytest

from kl.core.api import links
from kl.core.api.endpoint import OfState
from tests.support import tools
from tests.support.cloud import host, use_token
from tests.support.estate import Estate, GitLab, backend, reader
from tests.support.processes import KL, run
from tests.support.runs import encryption
from tests.support.server import Server

NAMED = 'resource "terraform_data" "db" {\n  triggers_replace = terraform.workspace\n}\n'
PLAIN = 'resource "terraform_data" "db" {}\n\noutput "db" {\n  value = terraform_data.db.id\n}\n'
USES = 'resource "terraform_data" "user" {\n  triggers_replace = data.terraform_remote_state.db.outputs.db\n}\n'


def test_local_files_with_workspaces_and_variables(tmp_path, server, tenant):
    estate = Estate(tmp_path, server, tenant, "terraform-1.5.7")
    estate.build("app", NAMED, "dev", "prod")
    estate.tf("app", "workspace", "new", "empty")
    estate.write("app/more.tf", 'variable "size" {}\n\nresource "terraform_data" "new" {\n  input = var.size\n}\n')
    for workspace in ("dev", "prod", "empty"):
        estate.write(f"app/{workspace}.tfvars", f'size = "{workspace}"\n')
    before, old = (
        estate.files(),
        json.loads((estate.root / "app/terraform.tfstate.d/prod/terraform.tfstate").read_text()),
    )

    assert f"{tenant}/prod/app" in estate.migrate("app", "--dry-run").stdout
    assert "--var-file" in estate.migrate("app", "--yes", expect=1).stderr
    assert (estate.files(), estate.stored("prod/app")) == (before, None)

    estate.write("app/other.tf", 'variable "a" {}\nvariable "b" {}\n')
    in_environment = {"TF_CLI_ARGS": "-var a=1", "TF_CLI_ARGS_plan": "-var b=2"}
    estate.migrate("app", "--yes", "--var-file", "{workspace}.tfvars", env=in_environment)
    estate.kl("app", "init", "-input=false")
    assert before.items() <= estate.files().items()
    assert {key: estate.stored("prod/app")[key] for key in ("lineage", "serial", "resources")}.items() <= old.items()
    assert estate.kl("app", "workspace", "list").stdout.split() == ["dev", "*", "empty", "prod"]


def test_an_empty_plan_becomes_the_first_baseline(estate):
    estate.build("settled", NAMED + PLAIN.replace("db", "other"), "dev", "prod")
    estate.build("behind", NAMED, "prod")
    estate.write("behind/more.tf", 'resource "terraform_data" "new" {}\n')
    assert "not recorded" not in estate.migrate("settled", "behind", "--yes").stderr
    for workspace in ("dev", "prod"):
        estate.kl("settled", "workspace", "select", workspace)
        assert "Nothing has changed" in estate.kl("settled", "plan", "--changed").stderr
    estate.write("settled/more.tf", 'resource "terraform_data" "new" {}\n')
    assert list(estate.kl("settled", "plan", "--changed", "--json").json["changed"]["planned"]) == [
        "terraform_data.new"
    ]
    behind = estate.kl("behind", "plan", "--changed")
    assert "no baseline yet" in behind.stderr
    assert "1 to add" in behind.stdout


def test_postgres_and_a_default_workspace_in_use(tmp_path, server, tenant, postgres):
    estate, url = Estate(tmp_path, server, tenant, tools.TOFU), postgres.new_database()
    estate.build("app", backend("pg", f'conn_str = "{url}?sslmode=disable"') + PLAIN, "default", "dev")

    def rows():
        with psycopg.connect(url) as connection:
            return connection.execute("SELECT name, data FROM terraform_remote_state.states ORDER BY 1").fetchall()

    old = rows()
    assert "--default-as" in estate.migrate("app", "--yes", expect=1).stderr
    estate.migrate("app", "--yes", "--default-as", "prod")
    assert estate.stored("prod/app")["lineage"] == json.loads(dict(old)["default"])["lineage"]
    assert rows() == old


def test_gitlab_with_a_reader_and_back_out(estate, tenant):
    with GitLab() as gitlab:
        job = gitlab.variables("db")
        estate.env |= job
        estate.build("db", backend("http") + PLAIN)
        address = f'address = "{gitlab.address("db")}"'
        own = backend("http", f'address = "{gitlab.address("app")}"')
        estate.build("app", own + reader("db", "http", address) + USES)
        old, passwords = dict(gitlab.states), set(gitlab.passwords)

        gitlab.locked.add(job["TF_HTTP_LOCK_ADDRESS"].partition(str(gitlab.http.server_port))[2])
        estate.migrate("db", "--yes", expect=4)
        gitlab.locked.clear()
        moved = estate.migrate("db", "--yes", "--name", "prod/{dir}", "--json")
        assert "TF_HTTP_*" in moved.stderr
        assert [(each["status"], each["states"]) for each in moved.json["readers"]] == [
            ("by_hand", [f"{tenant}/prod/db"])
        ]
        assert (gitlab.states, gitlab.passwords) == (old, passwords)

        # A stack that has not moved learns from the server where the other one went.
        estate.migrate("app", "--yes", "--readers-only")
        estate.env |= dict.fromkeys(job)
        estate.kl("db", "apply", "--auto-approve", "-replace=terraform_data.db")
        assert estate.kl("app", "plan", "--json", env=job).json["counts"]["replace"] == 1
        assert gitlab.passwords == passwords

    (estate.root / "db/main.tf").write_text(backend("local") + PLAIN)
    estate.kl("db", "init", "-migrate-state", "-force-copy")
    assert estate.tf("db", "output", "-raw", "db").stdout == estate.stored("prod/db")["outputs"]["db"]["value"]


def test_a_cloud_block_keeps_its_workspace_names(estate, tmp_path):
    with Server(tmp_path / "old") as old:
        holder = type("Holder", (), {"server": old, "env": estate.env, "write": staticmethod(estate.write)})
        use_token(holder, old.token)
        block = f'hostname = "{host(old)}"\norganization = "hosted"\nworkspaces {{\nname = "app-prod"\n}}'
        estate.build("app", f"terraform {{\ncloud {{\n{block}\n}}\n}}\n{NAMED}")
        estate.migrate("app", "--yes")
    assert estate.stored("app-prod/app")["resources"]
    estate.kl("app", "plan", "-detailed-exitcode")


def test_an_encrypted_state_stays_encrypted(tmp_path, server, tenant):
    estate = Estate(tmp_path, server, tenant, tools.TOFU)
    estate.build("app", f"terraform {{\nencryption {{\n{encryption('state')}\n}}\n}}\n{PLAIN}")
    old = estate.files("terraform.tfstate")
    estate.migrate("app", "--yes")
    assert "encrypted_data" in estate.stored("default/app")
    assert old.items() <= estate.files().items()
    estate.kl("app", "plan", "-detailed-exitcode")


def test_readers_are_linked_at_once_or_reported_and_generated_files_stay(estate, server, tenant):
    header, read = "// GENERATED AUTOMATICALLY DO NOT EDIT\n", reader("db", "local", 'path = "../db/terraform.tfstate"')
    estate.build("db", PLAIN)
    estate.write(".vendor/lookup/main.tf", read.replace('"db"', '"hidden"'))
    estate.build("app", read + USES + 'module "lookup" {\n  source = "../.vendor/lookup"\n}\n')
    estate.build("generated", header + backend("local") + read)
    generated = estate.files("generated/*")

    moved = estate.migrate(".", "--yes", "--json", expect=1)
    assert [stack["status"] for stack in moved.json["stacks"]] == ["moved", "moved", "failed"]
    assert "is written by a generator" in moved.stderr
    assert estate.files("generated/*") == generated
    assert [(each["address"], each["status"]) for each in moved.json["readers"]] == [
        ("data.terraform_remote_state.db", "edited"),
        ("data.terraform_remote_state.db", "by_hand"),
        ("module.lookup.data.terraform_remote_state.hidden", "by_hand"),
    ]
    (link,) = server.api.call(links.READERS, OfState(f"{tenant}/default/db")).links
    assert (link.reader, link.outdated) == (f"{tenant}/default/app", [])
    estate.kl("app", "plan", "-detailed-exitcode")


@pytest.mark.parametrize("workspaces", [["dev", "prod"], ["prod"]])
def test_a_pipeline_still_runs_init_before_it_selects(estate, workspaces):
    estate.build("app", NAMED, *workspaces)
    estate.migrate("app", "--yes", "--no-proof")
    fresh = shutil.copytree(estate.root / "app", estate.root / "fresh", ignore=shutil.ignore_patterns("*terraform*"))
    steps = [["init", "-input=false"], ["workspace", "select", "prod"], ["plan", "-detailed-exitcode"]]
    if len(workspaces) == 1:
        del steps[1]
    for words in steps:
        run([f"{KL}-terraform", *words], cwd=fresh, env=estate.env)
