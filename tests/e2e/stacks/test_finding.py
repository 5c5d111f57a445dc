"""`kl stacks`, `var_files`, `init` under --all, and `kl drift --all`."""

import shutil
import zipfile

import pytest

from kl.core.workspaces import BASE_PATH
from tests.support import tools
from tests.support.estate import backend, reader
from tests.support.providers import local_file, mirror_env
from tests.support.repository import Repository, data, output, read


def listed(repo, *args, **options):
    stacks = repo.run("stacks", *args, "--json", **options).json["stacks"]
    return [
        (each["directory"], each["workspace"], [name.partition("/")[2] for name in each["after"]]) for each in stacks
    ]


def test_the_order_comes_from_the_code_and_the_settings_with_no_init(two_workspaces):
    repo = two_workspaces
    repo.write(".kl.toml", '[stacks]\nexclude = ["examples/**", "**/old"]\n[run]\nworkspaces = ["prod", "dev"]\n')
    repo.stack("net")
    repo.stack("dns")
    # Through a local module, a variable file and a local.
    link = repo.reader("net").replace('/net"', '/${local.name}"')
    repo.write("modules/link/main.tf", 'variable "of" {}\nlocals { name = var.of }\n' + link)
    repo.stack("app", 'variable "of" {}\nmodule "link" {\n  source = "../modules/link"\n  of = var.of\n}\n')
    repo.write("app/.kl.toml", '[run]\nvar_files = ["{workspace}.tfvars"]\nafter = ["../zones"]\n')
    repo.write("app/prod.tfvars", 'of = "net"')
    repo.write("app/dev.tfvars", 'of = "dns"')
    repo.workspaces = ()
    for name in ("zones/eu", "examples/demo", "deep/old/one"):
        repo.stack(name, reads=["foreign"])
    assert listed(repo) == [
        ("net", "prod", []),
        ("zones/eu", "default", ["prod/foreign"]),
        ("app", "prod", ["prod/net", "prod/zones/eu"]),
        ("dns", "prod", []),
        ("dns", "dev", []),
        ("app", "dev", ["dev/dns", "prod/zones/eu"]),
        ("net", "dev", []),
    ]
    assert (
        listed(repo, "--workspace", "dev", "net")
        == listed(repo, "net", env={"TF_WORKSPACE": "dev"})
        == [("net", "dev", [])]
    )
    assert listed(repo, "examples/demo") == [("examples/demo", "default", ["prod/foreign"])]
    assert "They have: prod, default, dev" in repo.run("stacks", "--workspace", "qa", expect=1).stderr
    assert not list(repo.root.rglob(".terraform"))


def test_what_cannot_be_run_as_a_set_is_refused_with_its_cause(repo):
    assert "no stack in or below" in repo.run("stacks", expect=1).stderr
    repo.write("unit/terragrunt.hcl", "")
    repo.write("module/main.tf", backend("s3"))
    assert "terragrunt run --all" in repo.run("plan", "--all", expect=1).stderr
    repo.write(".kl.toml", '[stacks]\nexclude = ["unit", "module"]\n')
    for name, source in ("ab", "bc", "ca"):
        repo.stack(name, reads=[source])
    assert "a -> b -> c -> a" in repo.run("apply", "--all", "-auto-approve", expect=1).stderr
    repo.stack("c")
    repo.write("c/.kl.toml", '[run]\nafter = ["../missing"]\n')
    assert "../missing, which is not a directory" in repo.run("stacks", expect=1).stderr
    repo.write("c/.kl.toml", '[run]\nafter = "../a"\n')
    assert "not a list of strings" in repo.run("stacks", expect=1).stderr
    repo.write("c/.kl.toml", "")
    assert "TF_DATA_DIR" in repo.run("stacks", env={"TF_DATA_DIR": repo.root / "data"}, expect=1).stderr
    for flags in (["--all", "--target", "a.b"], ["--all", "--jobs", "0"], ["--all", ""], ["--workspace", "dev"]):
        repo.run("plan", *flags, expect=64)
    repo.write("twin/backend.tf", (repo.root / "a/backend.tf").read_text())
    assert f"a and twin both have the state {repo.state('a')}" in repo.run("stacks", expect=1).stderr


def test_the_server_adds_workspaces_links_readers_and_unclaimed_states(two_workspaces):
    repo = two_workspaces
    repo.write(".kl.toml", '[run]\nworkspaces = ["dev"]\n')
    repo.stack("net", output("id", 1))
    repo.stack("app", output("id", read("net", "id")), reads=["net"])
    repo.stack("other", data("r", read("net", "id")), reads=["net"])
    repo.stack("gone", data("r", 1))
    repo.run("apply", "--all", "-auto-approve")
    repo.write(".kl.toml", '[stacks]\nexclude = ["other", "gone"]\n')
    repo.stack("app")
    found = repo.run("stacks", "--json").json
    assert listed(repo) == [("net", "dev", []), ("app", "dev", ["dev/net"])]
    assert found["readers_elsewhere"] == [
        {"state_name": repo.state("other", "dev"), "reads": [repo.state("net", "dev")]}
    ]
    assert repo.state("gone", "dev") in [each["state_name"] for each in found["unclaimed"]]
    # A link that the branch has turned round is no circle.
    repo.stack("net", reads=["app"])
    assert listed(repo) == [("app", "dev", []), ("net", "dev", ["dev/app"])]


def test_a_cloud_block_that_selects_by_tags_runs_the_workspaces_that_have_them(two_workspaces, server, tenant):
    repo = two_workspaces
    place = f'hostname = "{server.url.partition("://")[2]}"\norganization = "{tenant}"'
    block = f'terraform {{\ncloud {{\n{place}\nworkspaces {{ tags = ["app"] }}\n}}\n}}\n'
    repo.write("app/main.tf", block + data("r", "terraform.workspace"))
    assert "kl workspace new" in repo.run("stacks", expect=1).stderr
    for name in ("app--prod", "app--dev", "other--dev"):
        made = {"data": {"attributes": {"name": name}}}
        server.http.post(f"{BASE_PATH}organizations/{tenant}/workspaces", json=made).raise_for_status()
    assert listed(repo) == [("app", "app--dev", []), ("app", "app--prod", [])]
    assert repo.statuses("apply", "--all", "--workspace", "prod", "-auto-approve") == {"app:app--prod": "applied"}
    assert (repo.inputs("app", "prod"), repo.inputs("app", "dev")) == ({"r": "app--prod"}, None)


def test_stacks_on_another_backend_are_ordered_and_wait_too(repo):
    repo.write("net/main.tf", backend("local") + output("id", '"one"'))
    source = reader("net", "local", 'path = "../net/terraform.tfstate"')
    repo.write("app/main.tf", backend("local") + source + data("r", read("net", "id")))
    # Neither stack has a use for workspaces.
    repo.write(".kl.toml", '[run]\nworkspaces = ["dev", "prod"]\n')
    assert [each[:2] for each in listed(repo)] == [("net", "default"), ("app", "default")]
    assert repo.statuses("plan", "--all") == {"net": "planned", "app": "waiting"}
    assert set(repo.statuses("apply", "--all", "-auto-approve").values()) == {"applied"}


def test_var_files_reach_every_kind_of_run_and_give_way_to_flags(two_workspaces):
    repo = two_workspaces
    repo.write(".kl.toml", '[run]\nvar_files = ["{workspace}.tfvars"]\n')
    repo.stack("app", 'variable "v" { default = "default" }\n' + data("r", "var.v"))
    repo.write("app/dev.tfvars", 'v = "file"')

    def kl(*args, workspace="dev", env=None, **options):
        return repo.run(*args, folder="app", env={"TF_WORKSPACE": workspace} | (env or {}), **options)

    kl("init")
    kl("plan", "--out", "saved")
    kl("apply", "saved")
    assert repo.inputs("app", "dev") == {"r": "file"}
    kl("drift")
    kl("drift", env={"TF_CLI_ARGS_plan": "-var v=other"}, expect=2)
    assert '"file"' in kl("exec", "--", "console", input="var.v\n").stdout
    kl("apply", "-auto-approve", env={"TF_CLI_ARGS": "-var v=environment"})
    assert repo.inputs("app", "dev") == {"r": "environment"}
    assert "no prod.tfvars" in kl("plan", workspace="prod", expect=1).stderr


@pytest.mark.parametrize("release", [tools.TERRAFORM, pytest.param(tools.TOFU, marks=pytest.mark.exhaustive)])
def test_stacks_share_one_provider_and_drift_counts_what_it_ignores(tmp_path, server, tenant, release):
    repo = Repository(tmp_path, server, tenant, release)
    repo.env |= mirror_env(tmp_path)
    # From an unpacked mirror, Terraform would only make links, with or without a cache.
    for package in list(tmp_path.glob("mirror/*/hashicorp/local/*/*")):
        name = f"terraform-provider-local_{package.parent.name}_{package.name}.zip"
        with zipfile.ZipFile(package.parents[1] / name, "w") as archive:
            for program in package.iterdir():
                archive.write(program, program.name)
        shutil.rmtree(package.parent)
    for name in "ab":
        repo.stack(name, local_file("kept") + local_file("scratch"))
    assert repo.run("apply", "--all", "-auto-approve").stderr.count("initializing") == 2
    installed = list(repo.root.glob("*/.terraform/providers/*/*/local/*/*"))
    assert (len(installed), len({each.resolve() for each in installed})) == (2, 1)
    repo.stack("b", local_file("kept") + local_file("scratch") + "# An edit that needs no init.\n")
    assert "initializing" not in repo.run("plan", "--all").stderr

    repo.check_out_afresh()
    repo.write(".kl.toml", '[drift]\nignore = ["local_file.scr*", "local_file.kept:content"]\n')
    for path in repo.root.glob("a/scratch*"):
        path.unlink()
    checked = repo.run("drift", "--all", "--json")
    assert [(each["status"], len(each["ignored"])) for each in checked.json["stacks"]] == [("clean", 1), ("clean", 0)]
    assert "Ignored 1 outside change" in checked.stderr
    assert repo.statuses("plan", "--all", "--changed") == {"a": "planned", "b": "unchanged"}
    for path in repo.root.glob("b/kept*"):
        path.unlink()
    assert repo.statuses("drift", "--all", expect=2) == {"a": "clean", "b": "drifted"}
