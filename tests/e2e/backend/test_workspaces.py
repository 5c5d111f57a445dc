"""One directory with several states: workspaces, and an empty `http` block that KL_STATE fills."""

import signal
import tomllib
import zipfile

import pytest

from tests.support import tools
from tests.support.access import token_with
from tests.support.processes import run
from tests.support.providers import with_local_provider
from tests.support.remote import Remote, document
from tests.support.runs import GATED, at_gate, encryption, holders, read_until
from tests.support.server import Server
from tests.support.stack import resources

NAMED = """
resource "terraform_data" "db" { triggers_replace = "${terraform.workspace}-db" }
output "workspace" { value = terraform.workspace }
"""


@pytest.fixture
def fresh(make_stack, server):
    """A directory with no backend, whose user has only the server's address and a token."""

    def make(binary=tools.TERRAFORM):
        stack = make_stack(binary=binary)
        (stack.directory / "backend.tf").unlink()
        stack.write("main.tf", NAMED)
        del stack.env["TF_HTTP_PASSWORD"], stack.env["TF_HTTP_USERNAME"]
        stack.env |= {"KL_API_URL": server.url, "KL_TOKEN": server.token, "TF_INPUT": "0"}
        return stack

    return make


def workspace_in(server, state):
    return server.http.get(f"/v1/states/{state}").raise_for_status().json()["outputs"]["workspace"]["value"]


@pytest.mark.parametrize("binary", [tools.MATRIX[0], *tools.LATEST])
def test_each_workspace_has_its_state(fresh, server, tenant, binary):
    stack, template = fresh(binary), f"{tenant}/{{workspace}}/net/vpc"
    assert "kl workspace new" in stack.kl("init", "--state", template).stderr
    del stack.env["KL_API_URL"]
    assert tomllib.loads((stack.directory / ".kl.toml").read_text())["backend"]["state"] == template
    assert "kl workspace new" in stack.kl("plan", expect=1).stderr
    stack.kl("workspace", "new", "prod")
    stack.kl("apply", "-auto-approve", "--target", "terraform_data.db")
    stack.kl("plan", "-out=prod.plan", "--soft-lock-id=pr")
    dev = {"TF_WORKSPACE": "dev"}
    assert "kl workspace select prod" in stack.kl("apply", "prod.plan", env=dev, expect=1).stderr
    stack.kl("apply", "-auto-approve", env=dev)
    stack.kl("apply", "prod.plan")
    assert [workspace_in(server, f"{tenant}/{name}/net/vpc") for name in ("dev", "prod")] == ["dev", "prod"]
    assert stack.kl("workspace", "list").stdout.split() == ["dev", "*", "prod"]
    stack.kl("workspace", "delete", "-force", "dev")
    assert not Remote(server, f"{tenant}/dev/net/vpc").head().exists
    assert Remote(server, f"{tenant}/prod/net/vpc").holders() == []


def test_a_narrow_token_a_provider_mirror_and_the_plain_binary(fresh, server, tenant):
    stack = fresh()
    with_local_provider(stack, NAMED)
    stack.env["KL_TOKEN"] = token_with(server, f"apply:{tenant}/prod/app")
    stack.kl("init", "--state", f"{tenant}/{{workspace}}/app")
    assert not (stack.directory / ".terraform/environment").exists()
    assert f"--grant plan:{tenant}/dev/app" in stack.kl("plan", env={"TF_WORKSPACE": "dev"}, expect=6).stderr
    stack.env["TF_WORKSPACE"] = "prod"
    stack.kl("apply", "-auto-approve")
    assert stack.kl("doctor", "--json").json["ok"]
    assert stack.kl("drift", "--json").json["stacks"][0]["status"] == "clean"
    for _ in range(2):
        stack.env |= stack.kl("env", "--json").json
    assert run([stack.binary, "output", "-raw", "workspace"], cwd=stack.directory, env=stack.env).stdout == "prod"
    stack.kl("state", "mv", "terraform_data.db", "terraform_data.moved", "--dry-run")
    stack.kl("taint", "terraform_data.db")
    assert stack.kl("state", "history", "--json").json["versions"][0]["operation"] == "taint"


def test_local_workspaces_move_in_with_their_names_or_not_at_all(fresh, server, tenant):
    stack, template = fresh(), f"{tenant}/{{workspace}}/app"
    stack.tf("apply", "-auto-approve")
    stack.tf("workspace", "new", "prod")
    stack.tf("apply", "-auto-approve")
    one_state = stack.kl("init", "--state", stack.state, "-force-copy", expect=1).stderr
    assert ('from "prod" to "default"' in one_state, template in one_state) == (True, True)
    assert f"--state {tenant}/default/app" in stack.kl("init", "--state", template, "-force-copy", expect=1).stderr
    assert not (stack.directory / "backend.tf").exists()

    (stack.directory / "terraform.tfstate").unlink()
    stack.kl("init", "--state", template, "-force-copy")
    assert workspace_in(server, stack.state) == "prod"
    stack.kl("plan", "-detailed-exitcode")
    assert holders(stack) == []


def test_a_host_is_recognised_by_asking_it_and_the_binarys_own_token_is_used(make_stack, server):
    stack = make_stack(NAMED, style="cloud", binary=tools.TOFU)
    del stack.env["KL_API_URL"], stack.env["TF_HTTP_PASSWORD"]
    saved = f'{{"credentials": {{"{stack.hostname}": {{"token": "{server.token}"}}}}}}'
    stack.write(f"{stack.env['HOME']}/.terraform.d/credentials.tfrc.json", saved)
    server.limit(stack.state, hard=0)
    stack.kl("apply", "-auto-approve", expect=3)
    assert "Hard quota" in stack.kl("exec", "--", "apply", "-auto-approve", expect=1).output
    assert (holders(stack), Remote(server, stack.state).head().kept_writes) == ([], 1)


def test_a_token_in_the_backends_settings_stays_out_of_plans_encrypted_or_not(make_stack, server):
    stack = make_stack(style="remote", binary=tools.TOFU)
    del stack.env["TF_HTTP_PASSWORD"]
    stack.write("main.tf", NAMED)
    stack.kl("init", f"-backend-config=token={server.token}")
    assert "left out of the plan" in stack.kl("plan", "-out=plan.out", "--target=terraform_data.db").stderr
    with zipfile.ZipFile(stack.directory / "plan.out") as archive:
        assert server.token.encode() not in archive.read("tfplan")
    stack.kl("apply", "plan.out")
    stack.env["TF_ENCRYPTION"] = encryption("plan")
    stack.kl("plan", "-destroy", "-out=plan.out", "--soft-lock-id=pr")
    stack.kl("apply", "plan.out")
    assert (stack.stored()["serial"], stack.count(), holders(stack)) == (2, 0, [])


def test_an_outage_and_a_lost_lock_lose_nothing_behind_a_remote_block(make_stack, tmp_path):
    with Server(tmp_path / "own") as server:
        stack = make_stack(GATED + resources(1), style="remote", server=server)
        with at_gate(stack, "--target=terraform_data.gated") as process:
            server.stop(signal.SIGKILL)
            stack.write("go", "")
            read_until(process, "There was an error connecting")
            server.start()
            assert process.wait() == 0
        assert (stack.count(), holders(stack)) == (2, [])

        for name in ("go", "started"):
            (stack.directory / name).unlink()
        with at_gate(stack, "-replace=terraform_data.gated") as process:
            stack.kl("state", "force-unlock", holders(stack)[0].id, "--yes")
            stack.write("go", "")
            process.communicate()
        assert (process.returncode, stack.count(), holders(stack)) == (4, 2, [])
        assert "kl state recover --file" in stack.kl("plan", expect=1).stderr
        stack.kl("state", "recover", "--accept", "latest", "--yes")
        assert Remote(server, stack.state).head().kept_writes == 0
        assert "unsaved state:" not in stack.kl("plan").stderr


def test_an_empty_http_block_takes_its_state_from_the_settings(fresh, server, tenant):
    stack = fresh()
    block = stack.write("backend.tf", 'terraform {\n  backend "http" {}\n}\n').read_text()
    one, two, three = (f"{tenant}/prod/{name}" for name in ("one", "two", "three"))
    stack.kl("init", env={"KL_STATE": one})
    stack.kl("apply", "-auto-approve", env={"KL_STATE": one})
    stack.kl("plan", "-out=two.plan", "--state", two)
    assert "another state" in stack.kl("apply", "two.plan", env={"KL_STATE": one}, expect=1).stderr
    stack.kl("apply", "two.plan")
    assert stack.kl("output", "-raw", "workspace", env={"KL_STATE": two}).stdout == "default"
    assert [path.rpartition("/")[2] for path in stack.kl("init", "--state", one, "--json").json["written"]] == [
        ".kl.toml"
    ]
    assert (stack.directory / "backend.tf").read_text() == block
    stack.kl("plan", "-detailed-exitcode")
    stack.kl("init", "--state", three, "-force-copy")
    assert [Remote(server, name).head().resources for name in (one, two, three)] == [1, 1, 1]


def test_a_workspace_cannot_choose_another_environment(fresh, server, tenant):
    stack = fresh()
    stack.kl("init", "--state", f"{tenant}/{{workspace}}/app")
    for name in ("fix--prod", "prod--eu", "-prod", "fix--default"):
        assert "last '--'" in stack.kl("apply", "-auto-approve", env={"TF_WORKSPACE": name}, expect=1).stderr
    assert "last '--'" in " ".join(stack.kl("workspace", "new", "-no-color", "fix--prod", expect=1).stderr.split())
    stack.write("old.tfstate", document(1, 1).decode())
    assert "last '--'" in stack.kl("state", "import", "old.tfstate", env={"TF_WORKSPACE": "a--prod"}, expect=1).stderr
    assert stack.kl("state", "list", tenant, "--json").stdout.count(tenant) == 0

    stored = Remote(server, f"{tenant}/prod/app--fix")
    stored.post(document(1, 0))
    assert f"stored as {stored.name}" in stack.kl("apply", "-auto-approve", env={"TF_WORKSPACE": "fix--prod"}).stderr
    assert workspace_in(server, stored.name) == "fix--prod"


def test_a_job_deletes_the_workspace_that_it_has_emptied(fresh, server, tenant):
    stack = fresh()
    stack.env["KL_TOKEN"] = token_with(server, f"apply:{tenant}")
    stack.kl("init", "--state", f"{tenant}/{{workspace}}/my--app")
    stack.kl("workspace", "new", "main")
    stack.kl("apply", "-auto-approve", env={"TF_WORKSPACE": "pr-12"})
    assert "admin" in stack.kl("workspace", "delete", "-force", "pr-12", expect=1).stderr
    stack.kl("destroy", "-auto-approve", env={"TF_WORKSPACE": "pr-12"})
    stack.kl("workspace", "delete", "pr-12")
    assert stack.kl("workspace", "list").stdout.split() == ["*", "main"]
