import json

import pytest

from kl.config.remote_states import reads_remote_state
from kl.config.terraform_block import reading_the_workspace
from kl.terraform import cli_config
from tests.support import tools
from tests.support.processes import clean_env, run
from tests.support.providers import local_file, mirror_env


def test_the_files_that_each_family_reads(tmp_path):
    names = [".terraformrc", ".tofurc", ".terraform.d/a.tfrc", ".terraform.d/credentials.tfrc.json", ".terraform.d/x"]
    (tmp_path / ".terraform.d").mkdir()
    for name in names:
        (tmp_path / name).touch()

    def found(tofu, **environ):
        return [str(path.relative_to(tmp_path)) for path in cli_config.files({"HOME": tmp_path} | environ, tofu=tofu)]

    assert (found(False), found(True)) == ([names[0], *names[2:4]], names[1:4])
    assert found(True, TF_CLI_CONFIG_FILE=tmp_path / names[4]) == names[4:]


@pytest.mark.slow
def test_a_configuration_in_json_still_works_when_combined(tmp_path):
    mirror_env(tmp_path)
    settings = {
        "provider_installation": [{"filesystem_mirror": [{"path": str(tmp_path / "mirror"), "include": ["*/*/*"]}]}],
        "credentials": {"other.example": {"token": "theirs"}},
    }
    (tmp_path / ".terraformrc").write_text(json.dumps(settings))
    combined = cli_config.combined({"HOME": tmp_path}, tofu=False).decode()
    (tmp_path / "all.tfrc").write_text(combined + cli_config.credentials_block("kl.example:8443", "ours"))
    (tmp_path / "main.tf").write_text(local_file("a"))
    env = clean_env(tmp_path / "home", TF_CLI_CONFIG_FILE=tmp_path / "all.tfrc")
    said = run([tools.binary(tools.TERRAFORM), "init", "-no-color"], cwd=tmp_path, env=env)
    assert ("(unauthenticated)" in said.stdout, said.stderr) == (True, "")


def test_every_spelling_of_a_hosts_variable_is_found():
    names = ["TF_TOKEN_my__kl_example", "TF_TOKEN_my-kl.example", "TF_TOKEN_MY-KL_EXAMPLE"]
    environ = dict.fromkeys([*names, "TF_TOKEN_my_kl_example"], "t")
    assert cli_config.token_variables_in(environ, "my-kl.example") == names
    assert cli_config.token_variable("my-kl.example") == names[0]


@pytest.mark.parametrize(
    ("text", "workspace", "remote_state"),
    [
        ('locals { a = "${terraform.workspace}-db" }', True, False),
        ("locals { a = tofu . workspace }", True, False),
        ("# once terraform.workspace\nlocals { a = var.terraform_workspace }", False, False),
        ("locals {\n a = <<E\n# ${terraform.workspace}\nE\n}", True, False),
        ('data "terraform_remote_state" "a" { backend = "s3" }', False, False),
        ('data "terraform_remote_state" "a" { backend = "http" }', False, True),
        ('data "terraform_remote_state" "a" { backend = var.kind }', False, True),
        ('data "terraform_remote_state" "a" { backend = "${var.kind}" }', False, True),
    ],
)
def test_what_a_module_that_is_not_installed_yet_mentions(tmp_path, text, workspace, remote_state):
    root, module = tmp_path / "root", tmp_path / "module"
    root.mkdir(), module.mkdir()
    (root / "main.tf").write_text('module "m" { source = "../module" }\nmodule "loop" { source = "./" }')
    (module / "main.tf").write_text(text)
    assert bool(reading_the_workspace(root, root / ".terraform")) == workspace
    assert reads_remote_state(root, root / ".terraform") == remote_state
