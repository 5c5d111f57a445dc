"""The Terragrunt example, run by the real Terragrunt."""

import shutil
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.processes import KL, clean_env, run
from tests.support.remote import Remote

EXAMPLE = Path(__file__).parents[3] / "examples/terragrunt"


class Tree:
    def __init__(self, root, server, tenant, release):
        self.root = shutil.copytree(EXAMPLE, root / "live")
        self.service = self.root / "prod/service"
        self.stand_in = f"kl-{release.partition('-')[0]}"
        folders = [Path(KL).parent, tools.binary(release).parent, tools.binary("terragrunt").parent]
        self.env = clean_env(root / "home", KL_API_URL=server.url, KL_TOKEN=server.token, TENANT=tenant)
        self.env["PATH"] = ":".join([*map(str, folders), self.env["PATH"]])

    def run_all(self, *words, env=None, **options):
        command = ["terragrunt", "run", "--all", "--non-interactive", "--tf-path", self.stand_in, "--", *words]
        return run(command, cwd=self.root, env=self.env | (env or {}), **options)

    def kl(self, *words, env=None, **options):
        return run([KL, *words], cwd=self.service, env=self.env | (env or {}), **options)

    def edit(self, old, new):
        path = self.service / "terragrunt.hcl"
        path.write_text(path.read_text().replace(old, new))


def test_a_tree_gets_kls_guards(tmp_path, server, tenant):
    tree = Tree(tmp_path, server, tenant, tools.TERRAFORM)
    network, service = (Remote(server, f"{tenant}/prod/{name}") for name in ("network", "service"))
    tree.run_all("apply")
    assert (network.head().resources, service.head().resources) == (1, 2)
    network_id = server.http.get(f"/v1/states/{network.name}").json()["outputs"]["id"]["value"]
    assert network_id in service.get().decode()

    server.limit(tenant, hard=4)
    tree.edit("= 2", "= 4")
    assert "Hard quota exceeded" in tree.run_all("apply", expect=3).stderr
    assert service.head().resources == 2

    tree.edit("= 4", "= 3")
    pull_request = {"KL_SOFT_LOCK_ID": "pr-7", "KL_CHANGED": "1"}
    planned = tree.run_all("plan", "-out=saved", "-detailed-exitcode", env=pull_request, expect=2)
    assert planned.stderr.count("Nothing has changed") == 1
    assert (network.holders(), service.holders()) == ([], [("soft_lock", "pr-7")])
    assert "pr-7" in tree.kl("state", "rm", "terraform_data.server", "--yes", expect=4).stderr
    tree.run_all("apply", "saved")
    assert (service.head().resources, service.holders()) == (3, [])

    # Drift must see the unit's inputs, and a variable file wins over them.
    assert tree.kl("drift", "--json").json["stacks"][0]["state_name"] == service.name
    (tree.service / "more.tfvars").write_text("replicas = 4\n")
    extra = 'extra_arguments "more" {\ncommands = ["plan"]\narguments = ["-var-file=more.tfvars"]\n}\n'
    tree.edit("  source", f"{extra}  source")
    # Terragrunt types its flags, so they win over TF_CLI_ARGS too.
    found = tree.kl("drift", "--json", env={"TF_CLI_ARGS_plan": "-var replicas=9"}, expect=2)
    (waiting,) = found.json["stacks"][0]["not_applied"]
    assert waiting["address"] == "terraform_data.server[3]"
    assert f"{service.name} has 3 resources" in tree.kl("doctor").stdout
    assert "Terragrunt unit" in tree.kl("plan", expect=1).stderr


@pytest.mark.parametrize("style", ["remote_state", "generate"])
def test_a_fresh_checkout_names_its_state(tmp_path, server, tenant, style):
    tree = Tree(tmp_path, server, tenant, tools.TOFU)
    if style == "generate":
        root = tree.root / "root.hcl"
        block = 'terraform {\n  backend "http" {\n    address = "${local.address}"\n  }\n}\n'
        generate = f'generate "backend" {{\npath = "b.tf"\nif_exists = "skip"\ncontents = <<EOT\n{block}EOT\n}}\n'
        root.write_text(root.read_text().partition("remote_state")[0] + generate)
    tree.service = tree.root / "prod/network"
    assert tree.kl("quota", "remaining", "--json").json["state_name"] == f"{tenant}/prod/network"
    if style == "generate":
        tree.run_all("apply")
        assert tree.kl("state", "status", "--json").json["resources"] == 1


@pytest.mark.parametrize("cache", [None, "elsewhere"])
def test_the_live_repositorys_settings_count_and_a_modules_never(tmp_path, server, tenant, cache):
    tree = Tree(tmp_path, server, tenant, tools.TERRAFORM)
    (tree.root / ".kl.toml").write_text('[check]\ncommand = ["false"]\n')
    (tree.root / "modules/network/.kl.toml").write_text('[check]\ncommand = ["true"]\n')
    (tree.root / "modules/network/.terraform-version").write_text("0.0.1\n")
    unit = tree.root / "prod/network/terragrunt.hcl"
    unit.write_text(
        unit.read_text().replace("  source", '  include_in_copy = ["*/.kl.toml", "*/.terraform-v*"]\n  source')
    )
    env = tree.env | {"TG_TF_PATH": tree.stand_in} | ({"TG_DOWNLOAD_DIR": tmp_path / cache} if cache else {})
    words = ["terragrunt", "run", "--working-dir", unit.parent, "--", "apply", "-auto-approve"]
    assert "`false` refused the plan" in run(words, cwd=tmp_path / "home", env=env, expect=7).stderr
    assert len(list(tmp_path.rglob("network/.kl.toml"))) == 2


@pytest.mark.parametrize("passed_as", ["input", pytest.param("generated file", marks=pytest.mark.exhaustive)])
def test_a_plan_with_a_mock_output_is_never_applied(tmp_path, server, tenant, passed_as):
    tree, service = Tree(tmp_path, server, tenant, tools.TERRAFORM), Remote(server, f"{tenant}/prod/service")
    if passed_as == "generated file":
        contents = 'contents = "network_id = \\"${dependency.network.outputs.id}\\""'
        tree.edit("  network_id = dependency.network.outputs.id\n", "")
        tree.edit(
            "inputs", f'generate "id" {{\npath = "id.auto.tfvars"\nif_exists = "overwrite"\n{contents}\n}}\ninputs'
        )
    pull_request = {"KL_SOFT_LOCK_ID": "pr-7"}
    tree.run_all("plan", "-out=saved", env=pull_request)
    assert "mock or earlier outputs" in tree.run_all("apply", "saved", expect=5).stderr
    assert not service.head().exists
    tree.run_all("plan", "-out=saved", env=pull_request)
    tree.run_all("apply", "saved")
    assert service.head().resources == 2
    assert b'"mock"' not in service.get()
