"""A platform engineer's week: move in, review a rename, find drift, break a state and repair it."""

import json
import shutil

import pytest

from tests.support import tools
from tests.support.providers import local_file, with_local_provider

SECRET = "planted-4f9c1e"
# `vault.output` is an unmarked copy of the secret. The binaries' own plan would print it if `vault` were destroyed.
CONFIG = f"""
variable "password" {{ sensitive = true }}
resource "terraform_data" "vault" {{ input = {{ login = var.password }} }}
resource "terraform_data" "database" {{
  input            = {{ engine = "postgres", size = 20 }}
  triggers_replace = var.password
}}
resource "terraform_data" "app" {{ input = terraform_data.database.id }}
{local_file("motd")}
output "login" {{
  value     = var.password
  sensitive = true
}}
"""


def old_stack(make_stack, release, environment, bucket):
    """Applied on the local backend, with its state then laid out as in an S3 bucket."""
    stack = with_local_provider(make_stack(binary=release, environment=environment))
    stack.env["TF_VAR_password"] = SECRET
    stack.env["KL_API_URL"] = stack.server.url
    (stack.directory / "backend.tf").unlink()
    stack.write("main.tf", CONFIG)
    stack.init().tf("apply", "-auto-approve")
    (bucket / "env:" / environment).mkdir(parents=True)
    shutil.copy(stack.directory / "terraform.tfstate", bucket / "env:" / environment / "app.tfstate")
    return stack


@pytest.mark.parametrize("release", [tools.TERRAFORM, pytest.param(tools.TOFU, marks=pytest.mark.exhaustive)])
def test_the_week(release, make_stack, tenant, tmp_path):
    bucket, seen = tmp_path / "bucket", []
    dev, prod = (old_stack(make_stack, release, environment, bucket) for environment in ("dev", "prod"))
    before = json.loads((bucket / "env:/prod/app.tfstate").read_text())

    def kl(*args, **options):
        result = prod.kl(*args, **options)
        seen.append(result.output)
        return result

    # Move in.
    assert kl("state", "import", bucket, "--tenant", tenant, "--yes", "--json").json["counts"] == {"imported": 2}
    for stack in dev, prod:
        seen.append(stack.kl("init", "--state", stack.state, "-reconfigure").output)
    assert prod.stored() == before
    kl("plan", "--detailed-exitcode")

    # A rename is caught in review, and its moved block makes it harmless.
    renamed = CONFIG.replace('"database"', '"db"').replace(".database.", ".db.")
    prod.write("main.tf", renamed)
    moved = "moved {\n  from = terraform_data.database\n  to   = terraform_data.db\n}"
    assert moved in kl("plan", "--summary", "summary.md").stderr
    seen.append((prod.directory / "summary.md").read_text())
    assert moved in seen[-1]
    prod.write("main.tf", renamed + moved)
    kl("apply", "--auto-approve")
    after = prod.stored()
    assert (after["lineage"], after["serial"]) == (before["lineage"], before["serial"] + 1)
    assert "> terraform_data.database -> terraform_data.db" in kl("state", "diff", "1", "2").stdout

    # Drift.
    (dev.directory / "motd.txt").unlink()
    assert "local_file.motd" in kl("drift", dev.directory, prod.directory, expect=2).stdout
    listed = kl("state", "list", tenant, "--json").json["states"]
    assert {s["state_name"]: s["drift"]["status"] for s in listed} == {dev.state: "drifted", prod.state: "clean"}

    # A bad rm, found and undone.
    assert "terraform_data.app" in kl("state", "impact", "terraform_data.db").stdout
    kl("state", "rm", "terraform_data.db", "--yes")
    kl("plan", "--detailed-exitcode", expect=2)
    culprit = kl("state", "history", "--address", "terraform_data.db", "--json").json["versions"][0]
    assert (culprit["operation"], culprit["changes"]) == ("rm", [{"address": "terraform_data.db", "action": "removed"}])
    assert "triggers_replace = (sensitive)" in kl("state", "diff", "--full").stdout
    kl("state", "rollback", "--to", culprit["version"] - 1, "--address", "terraform_data.db", input="yes\n")
    kl("plan", "--detailed-exitcode")
    assert prod.stored()["resources"] == after["resources"]

    # The secret is there, and only export shows it.
    assert "input.login" in kl("state", "secrets", "--prefix", tenant).stdout
    assert (
        "output.login = (sensitive)" in kl("state", "diff", "0", "--full", "--address", "terraform_data.vault").stdout
    )
    assert "postgres" in kl("state", "query", "--prefix", tenant, "--show", "*", "--csv").stdout
    assert [text for text in [*seen, prod.server.log.read_text()] if SECRET in text] == []
    assert SECRET in kl("state", "export").stdout
