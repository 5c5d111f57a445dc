"""`kl state recover`, after real applies that lost their write."""

import shutil
import sys

import pytest

from tests.support import tools
from tests.support.remote import Remote, block, document
from tests.support.stack import STYLES, resources

APPLY = ("apply", "-auto-approve")
ENCRYPTION = """
key_provider "pbkdf2" "key" {
  passphrase = "a passphrase for the tests"
  iterations = 200000
}
method "aes_gcm" "main" { keys = key_provider.pbkdf2.key }
state { method = method.aes_gcm.main }
"""


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("binary", tools.LATEST)
def test_an_apply_refused_for_quota_survives_its_working_directory(make_stack, server, binary, style):
    lost = make_stack(resources(6), binary=binary, style=style)
    server.limit(lost.state, soft=3, hard=5)
    assert "402" in lost.tf(*APPLY, expect=1).stderr
    assert lost.stored() is None
    shutil.rmtree(lost.directory)
    server.limit(lost.state, hard=6)
    stack = make_stack(resources(6), binary=binary, style=style)
    assert "+ terraform_data.r[5]" in stack.kl("state", "recover", "--accept", "latest", "--yes").stdout
    stack.tf("plan", "-detailed-exitcode")


@pytest.mark.parametrize("encrypt", [False, True], ids=["clear", "encrypted"])
@pytest.mark.parametrize("reaches_server", [False, True], ids=["file alone", "kept too"])
def test_errored_tfstate_is_taken(make_stack, server, encrypt, reaches_server):
    stack = make_stack(binary=tools.TOFU, style="env")
    stack.env |= {"TF_ENCRYPTION": ENCRYPTION} if encrypt else {}
    remote = Remote(server, stack.state)
    stack.write("main.tf", resources(1))
    stack.init().tf(*APPLY)
    # The provisioner forces the lock open, so that the final write comes from a holder who has lost it.
    script = f"import httpx, os; httpx.request('UNLOCK', '{server.address(stack.state)}', "
    script += "auth=('kl', os.environ['TF_HTTP_PASSWORD'])).raise_for_status()"
    provisioner = f'provisioner "local-exec" {{\ninterpreter = ["{sys.executable}", "-c"]\ncommand = "{script}"\n}}'
    stack.write("more.tf", f'resource "terraform_data" "more" {{\n{provisioner}\n}}\n')
    stack.tf(*APPLY, expect=1, env={} if reaches_server else {"TF_HTTP_UPDATE_METHOD": "PATCH"})
    assert remote.head().kept_writes == reaches_server
    report = stack.kl("state", "recover", "--file", "errored.tfstate", "--yes", "--json").json
    assert (report["outcome"], report["applied"]) == ("exact", True)
    unmatched = encrypt and reaches_server
    assert (remote.head().kept_writes, "looks like the same write" in str(report["notes"])) == (unmatched, unmatched)
    stack.tf("plan", "-detailed-exitcode")


def test_listing_asking_exporting_and_discarding(make_stack, server):
    stack = make_stack("")
    remote, late = Remote(server, stack.state), document(1, block("a", 1, "hunter2"), block("[bold]b"))
    assert "errored.tfstate" in stack.kl("state", "recover", "--accept", "latest", expect=1).stderr
    remote.post(document(1, block("a")))
    remote.post(late, expect=409)

    listing = stack.kl("state", "recover").output
    assert "+ terraform_data.[bold]b[0]" in listing
    assert "! terraform_data.a[0]" in listing
    assert "hunter2" not in listing
    (entry,) = stack.kl("state", "recover", "--json").json["kept_writes"]
    assert (entry["code"], entry["preview"]["clashes"]) == ("conflict", ["terraform_data.a[0]"])
    assert stack.kl("state", "recover", "--export", entry["id"]).stdout == late.decode()

    assert "--prefer" in stack.kl("state", "recover", "--accept", entry["id"], "--yes", expect=1).stderr
    stack.kl("state", "recover", "--accept", "latest", "--prefer", "kept", input="no\n", expect=1)
    stack.kl("state", "recover", "--accept", "latest", "--discard", "latest", expect=64)
    assert (remote.head().version, remote.head().kept_writes) == (1, 1)
    stack.kl("state", "recover", "--discard", "latest", input="yes\n")
    assert (remote.head().version, remote.head().kept_writes) == (1, 0)
