"""The binaries on their own, with no kl, behind `cloud` and `remote` blocks."""

import base64
import os
import pty
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.access import events, token_with
from tests.support.certificates import self_signed
from tests.support.cloud import host, use_cloud
from tests.support.processes import wait_for
from tests.support.remote import Remote, document
from tests.support.server import Server
from tests.support.stack import resources
from tests.support.upkeep import database_files, reveals

APPLY = ("apply", "-auto-approve")
NAMED = 'name = "app--prod"'
OUTPUTS = """
output "place" { value = terraform.workspace }
output "password" {
  value     = "hunter2-${terraform.workspace}"
  sensitive = true
}
"""


@pytest.mark.parametrize("block", ["cloud", "remote"])
@pytest.mark.every_release
@pytest.mark.parametrize("binary", tools.MATRIX)
def test_a_workspaces_whole_life(make_stack, server, tenant, binary, block):
    stack = use_cloud(make_stack(binary=binary), 'tags = ["app"]' if block == "cloud" else 'prefix = "app--"', block)
    dev, prod = (f"app--{name}" if block == "cloud" else name for name in ("dev", "prod"))
    remote = Remote(server, stack.state)
    remote.sibling("app", "dev").post(document(1))
    remote.sibling("other").post(document(1))
    stack.write("main.tf", resources(3) + OUTPUTS)
    stack.tf("init", "-input=false")
    stack.tf("workspace", "new", prod)
    assert stack.tf("workspace", "list").stdout.split() == [dev, "*", prod]

    stack.tf("plan", "-out=plan.out")
    stack.tf("apply", "plan.out")
    assert stack.count() == 3
    assert stack.tf("output", "-raw", "place").stdout == prod
    earlier = stack.write("earlier.tfstate", stack.tf("state", "pull").stdout)
    stack.tf("state", "rm", "terraform_data.r[2]")
    assert stack.count() == 2

    remote.lock("stranded")
    assert "already locked" in stack.tf("plan", expect=1).stderr
    stack.tf("force-unlock", "-force", f"{tenant}/app--prod")

    server.limit(stack.state, hard=2)
    refusal = " ".join(stack.tf(*APPLY, expect=1).stderr.split())
    assert re.search("hard limit.*kept as write", refusal, re.IGNORECASE), refusal
    assert (remote.holders(), remote.head().kept_writes, stack.count()) == ([], 1, 2)
    server.limit(stack.state, hard=3)
    stack.tf("state", "push", "errored.tfstate")
    assert (remote.head().kept_writes, stack.count()) == (0, 3)
    assert "newer" in stack.tf("state", "push", earlier, expect=1).stderr
    stack.tf("state", "rm", "terraform_data.r[2]")
    forced = stack.tf("state", "push", "-force", earlier, expect=None)
    if block == "cloud":
        assert "kl state import --overwrite" in " ".join(forced.stderr.split())
    assert (stack.count(), remote.holders()) == (2 if block == "cloud" else 3, [])

    stack.tf("workspace", "select", dev)
    stack.tf("workspace", "delete", "-force", prod)
    assert stack.stored() is None
    assert stack.tf("workspace", "list").stdout.split() == ["*", dev]
    assert not remote.holders()


@pytest.mark.parametrize("binary", tools.LATEST)
def test_a_local_state_moves_in_and_another_stack_reads_its_outputs(make_stack, server, tenant, binary):
    source = make_stack(binary=binary)
    (source.directory / "backend.tf").unlink()
    source.write("main.tf", resources(2) + OUTPUTS)
    source.tf(*APPLY)
    use_cloud(source, f'{NAMED}\nproject = "platform"').tf("init", input="yes\n")
    assert source.count() == 2

    token = token_with(server, f"apply:{tenant}/prod/web", f"outputs:{tenant}/prod")
    reader = use_cloud(make_stack(binary=binary, name="web"), 'name = "web--prod"', token=token)
    settings = f'hostname = "{host(server)}", organization = "{tenant}", workspaces = {{ name = var.upstream }}'
    reader.write(
        "main.tf",
        f'variable "upstream" {{ default = "app--prod" }}\n'
        f'data "terraform_remote_state" "app" {{\nbackend = "remote"\nconfig = {{ {settings} }}\n}}\n'
        'output "seen" { value = keys(data.terraform_remote_state.app.outputs) }\n',
    )
    reader.init().tf(*APPLY)
    assert reader.stored()["outputs"]["seen"]["value"] == ["place"]
    for missing, words in [
        ("typo--prod", "There is no workspace typo--prod"),
        ("app--dev", f"outputs:{tenant}/dev/app"),
    ]:
        assert words in " ".join(reader.tf("plan", f"-var=upstream={missing}", expect=1).stderr.split())
    assert len(events(server, tenant, action="workspace.create")) == 2


def test_tags_with_values(make_stack, server, tenant):
    Remote(server, f"{tenant}/prod/app").post(document(1))
    stack = use_cloud(make_stack(), 'tags = { team = "web" }')
    stack.tf("init", input="site--dev\n")
    stack.tf("workspace", "new", "site--test")
    assert stack.tf("workspace", "list").stdout.split() == ["site--dev", "*", "site--test"]
    other = use_cloud(make_stack(), 'tags = { team = "data" }')
    assert "no existing workspaces" in other.tf("init", "-input=false", expect=1).output.lower()


@pytest.mark.parametrize("block", ["cloud", "remote"])
def test_the_clear_copies_beside_an_encrypted_state_are_dropped(make_stack, server, tenant, block):
    stack = use_cloud(make_stack(binary=tools.TOFU), NAMED, block)
    secret = f"hush-{tenant}"
    stack.env["TF_ENCRYPTION"] = """
        key_provider "pbkdf2" "k" {
          passphrase = "correct horse battery staple"
          iterations = 200000
        }
        method "aes_gcm" "m" { keys = key_provider.pbkdf2.k }
        state { method = method.aes_gcm.m }
    """
    stack.write(
        "main.tf", f'resource "terraform_data" "r" {{ input = "{secret}" }}\noutput "o" {{ value = "{secret}" }}'
    )
    stack.init().tf(*APPLY)
    assert "encrypted_data" in stack.stored()
    assert stack.tf("output", "-raw", "o").stdout == secret
    files, log = database_files(f"sqlite:///{server.data_dir}/kilolock.db")
    # Base64 spells a text in one of three ways, by where it starts.
    spellings = [base64.b64encode(secret[start : start + 12].encode()).decode() for start in range(3)]
    assert not any(reveals([*files, *log, server.log], text) for text in [secret, *spellings])


@pytest.mark.parametrize("binary", [tools.TERRAFORM, pytest.param(tools.TOFU, marks=pytest.mark.exhaustive)])
def test_the_first_apply_saves_snapshots(make_stack, binary):
    """Without the server's header these two save nothing until the end. The binary's own pace is one in 20 s."""
    stack = use_cloud(make_stack(binary=binary), NAMED)
    waits = {"slow": ("first", "sleep 21"), "last": ("slow", "while [ ! -e go ]; do sleep 0.2; done")}
    blocks = [
        f'resource "terraform_data" "{name}" {{\ninput = terraform_data.{after}.id\n'
        f'provisioner "local-exec" {{ command = "{command}" }}\n}}\n'
        for name, (after, command) in waits.items()
    ]
    stack.write("main.tf", 'resource "terraform_data" "first" {}\n' + "".join(blocks))
    with stack.init().spawn(stack.binary, *APPLY) as apply:
        try:
            wait_for(lambda: stack.count() == 2, "a snapshot", 90)
        finally:
            stack.write("go", "")
        assert "Apply complete" in apply.communicate()[0]
    assert stack.count() == 3


@pytest.mark.parametrize("binary", tools.LATEST)
def test_over_tls_the_hostname_and_a_login_are_all_it_takes(make_stack, tmp_path, tenant, binary):
    self_signed(tmp_path)
    with Server(tmp_path / "tls", "--tls-cert", tmp_path / "ca.pem", "--tls-key", tmp_path / "key.pem") as server:
        stack = use_cloud(make_stack(binary=binary, server=server), NAMED)
        del stack.env["TF_CLI_CONFIG_FILE"]
        # On this PATH, `login` finds no browser to open.
        (tmp_path / "stty").symlink_to(shutil.which("stty"))
        Path(stack.env["HOME"], ".terraform.d").mkdir()
        stack.env |= {"SSL_CERT_FILE": str(tmp_path / "ca.pem"), "PATH": str(tmp_path)}
        terminal, its_end = pty.openpty()
        command = [stack.binary, "login", "-no-color", host(server)]
        with subprocess.Popen(command, env=stack.env, stdin=its_end, stdout=subprocess.PIPE) as login:
            seen = b""
            for answer in ("yes", server.token):
                while b"Enter a value" not in seen:
                    seen += (more := os.read(login.stdout.fileno(), 4096))
                    assert more, seen
                os.write(terminal, f"{answer}\n".encode())
                seen = b""
            assert "Retrieved token for user admin" in login.communicate()[0].decode()
        os.close(terminal)
        os.close(its_end)
        stack.write("main.tf", resources(1))
        stack.init().tf(*APPLY)
        assert stack.count() == 1
